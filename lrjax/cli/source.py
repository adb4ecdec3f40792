"""What the commands take from their arguments: a file's data, a model, a penalty and a device."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import lrjax
from lrjax import checks
from lrjax.devices import as_devices, default_device
from lrjax.models import for_classes
from lrjax.penalties import Penalty
from lrjax.studies.weights import RowWeights
from lrjax.tables.dialect import Dialect
from lrjax.tables.encoding import Columns, Indices
from lrjax.tables.learning import Roles, learn_encoding
from lrjax.tables.reading import read_table
from lrjax.tables.table import LIBSVM_TARGET, Table
from lrjax.tables.target import Target


def read(path: Path, arguments: Namespace, like: Columns | Indices | None = None) -> Table:
    """A file's table. With `like`, it has a header if that encoding's training file had one."""
    dialect = Dialect(
        separator=arguments.separator,
        decimal=arguments.decimal,
        header=arguments.header,
        skip=arguments.skip,
        sheet=arguments.sheet,
        encoding=arguments.encoding,
        gaps=tuple(arguments.gap),
        known_names=tuple(filter(None, [vars(arguments).get("target")])),
    )
    if isinstance(like, Columns):
        header = like.layout is None if dialect.header is None else dialect.header
        names = tuple(column.column for column in like.columns)
        dialect = replace(dialect, header=header, known_names=names)
    return read_table(path, dialect)


def check_levels(table: Table, arguments: Namespace) -> list[str]:
    """Apply --unseen-levels to an encoded table, and return the warnings."""
    return table.check_levels(arguments.unseen_levels == "baseline", "--unseen-levels baseline")


@dataclass(frozen=True)
class Source:
    """A table with its target.

    Attributes:
        weights: Each row's weight, which is zero if it has no label.
        are_counts: Whether a weight of 2 stands for two observations, and not for one that
            matters twice as much.
    """

    table: Table
    target: Target
    weights: np.ndarray
    are_counts: bool

    @classmethod
    def of(cls, arguments: Namespace) -> "Source":
        table = read(arguments.file, arguments)
        if arguments.target is None and table.sparse is None:
            columns = checks.describe_columns(range(len(table.columns)), list(table.columns))
            raise ValueError(
                f"Say which column holds the classes, with --target. It has {columns}."
            )
        name = table.find(arguments.target or LIBSVM_TARGET)
        for option in "drop", "numeric", "categorical", "gap", "weights", "cluster":
            if table.sparse is not None and vars(arguments).get(option):
                raise ValueError(f"--{option} is for a table with columns, not for LIBSVM text.")
        for entry in arguments.gap:
            if column := entry.rpartition("=")[0]:
                table.named(column)
        not_numbers = {name, *map(table.find, arguments.drop + arguments.categorical)}
        table = table.with_decimal(column for column in table.columns if column not in not_numbers)
        source = cls.with_classes(table, name, arguments.classes, arguments)
        source.target.require_classes(are_declared=arguments.classes is not None)
        return source

    @classmethod
    def with_classes(
        cls, table: Table, name: str, classes: list[str] | None, arguments: Namespace
    ) -> "Source":
        target = Target.of(table, name, classes, arguments.keep_case)
        is_labelled = target.y >= 0
        if not arguments.drop_unlabelled:
            target.require_labels()
        elif n_dropped := np.count_nonzero(~is_labelled):
            table.notes.append(f"Left out {checks.counted(n_dropped, 'row')} with no label.")
        if vars(arguments).get("weights") is None:
            return cls(table, target, is_labelled.astype(float), are_counts=False)
        weights = _read_weights(table, arguments.weights, is_labelled)
        counts = RowWeights.from_sample_weight(weights, arguments.sampling_weights).counts
        target = replace(target, row_counts=weights > 0 if counts is None else counts)
        target = target.without_empty_classes() if classes is None else target
        return cls(table, target, weights, are_counts=counts is not None)

    def describe_weights(self, arguments: Namespace) -> list[str]:
        """Lines that say how --weights was interpreted."""
        if arguments.weights is None:
            return []
        name, rows = self.table.find(arguments.weights), checks.counted(self.table.n_rows, "row")
        if arguments.sampling_weights or not (self.are_counts or (self.weights == 1).all()):
            reason = "" if arguments.sampling_weights else ", since they are not all counts"
            return [f"{name}, read as sampling weights{reason}: each row is one observation"]
        total = checks.counted(self.target.counts.sum(), "observation")
        return [
            f"{name}, read as counts: {rows} stand for {total}",
            "If they are survey or other sampling weights, pass --sampling-weights.",
        ]

    def encoding(
        self, weights: np.ndarray, arguments: Namespace
    ) -> tuple[Columns | Indices, dict[str, str]]:
        """The encoding that rows with these weights give, and what it does to each column."""
        others = [vars(arguments).get(option) for option in ("weights", "cluster")]
        drop, numeric, categorical = (
            set(map(self.table.find, names))
            for names in (
                [*arguments.drop, *filter(None, others)],
                arguments.numeric,
                arguments.categorical,
            )
        )
        roles = Roles(
            drop, numeric, categorical, arguments.max_levels, arguments.keep_case, self.are_counts
        )
        return learn_encoding(self.table, self.target, weights, roles)


def _read_weights(table: Table, column: str, is_labelled: np.ndarray) -> np.ndarray:
    cells = table.columns[table.find(column)]
    weights = np.where(is_labelled, cells.numbers(table.with_decimal([cells.name]).decimal), 0)
    if (invalid := np.flatnonzero(~(weights >= 0))).size:
        raise ValueError(f"The weight in data row {invalid[0] + 1} is missing or negative.")
    if not weights.any():
        raise ValueError("The weight is zero in every row.")
    return weights


def model_for(target: Target, arguments: Namespace) -> lrjax.Model:
    n_classes = len(target.classes)
    if arguments.ordinal and arguments.classes is None and not target.is_numeric:
        raise ValueError(
            f"The labels {checks.listed(target.classes)} have no order of their own. "
            "List them in --classes, lowest first."
        )
    return for_classes(n_classes, arguments.link, arguments.ordinal)


def penalty_for(strength: float, arguments: Namespace) -> Penalty | None:
    l1_ratio = 0.5 if arguments.l1_ratio is None else arguments.l1_ratio
    penalties: dict[str, Penalty] = {
        "l2": lrjax.L2(strength),
        "l1": lrjax.L1(strength),
        "elasticnet": lrjax.ElasticNet(strength, l1_ratio),
    }
    return penalties.get(arguments.penalty)


def device_for(arguments: Namespace) -> Any:
    return as_devices(arguments.device)[0] if arguments.device else default_device()

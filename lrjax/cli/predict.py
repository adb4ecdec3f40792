"""`lrjax predict`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lrjax.atomic import replacing
from lrjax.batches import read_ahead
from lrjax.cli.destinations import require_predictions_path
from lrjax.cli.output import as_inert
from lrjax.cli.source import check_levels, read
from lrjax.storage import load
from lrjax.tables.encoding import Columns, Numeric
from lrjax.tables.large import LargeTable
from lrjax.tables.model import TableModel
from lrjax.tables.table import Table
from lrjax.tables.words import key


def run(arguments: Namespace) -> None:
    require_predictions_path(arguments.out, [arguments.model, arguments.file])
    model = _as_table_model(load(arguments.model), arguments)
    if arguments.threshold is not None:
        if len(model.classes) > 2:
            raise ValueError(f"--threshold is for two classes. The model has {len(model.classes)}.")
        model = replace(model, threshold=arguments.threshold)
    table = read(arguments.file, arguments, like=model.encoding)
    _require_unambiguous_layout(model, table)
    kept = [table.find(name) for name in arguments.keep]
    frames: Iterable[pd.DataFrame]
    if isinstance(table, LargeTable) and isinstance(model.encoding, Columns):
        model.encoding.review(table)  # so that a bad cell is met before any row is written
        frames = (_rows(model, part, kept) for _, part in model.encoding.in_parts(table, *kept))
    else:
        frames = [_rows(model, table, kept)]
    for message in check_levels(table, arguments):
        warnings.warn(message, stacklevel=1)
    for note in table.notes + table.filled:
        print(f"lrjax: note: {note}", file=sys.stderr)
    output = nullcontext(sys.stdout.buffer) if arguments.out is None else replacing(arguments.out)
    with output as file:
        for number, frame in enumerate(read_ahead(iter(frames))):
            frame.to_csv(file, header=number == 0, index=False, mode="wb", lineterminator="\n")


def _require_unambiguous_layout(model: TableModel, table: Table) -> None:
    """A sheet does not store an empty last column, so it can look as if it lacked the target."""
    layout = getattr(model.encoding, "layout", None)
    if layout is None or table.has_header or table.dialect.separator is not None:
        return
    width, target_number = layout
    if len(table.columns) == width - 1 >= target_number:
        labels = table.columns[f"column{target_number}"].words()[1]
        if {*map(key, labels)} <= {*map(key, model.classes)}:
            raise ValueError(
                f"The sheet has {width - 1} columns, and column {target_number} may be the target "
                f"or a feature. Give it all {width} columns, with NA in those that are empty."
            )


def _rows(model: TableModel, table: Table, kept: list[str]) -> pd.DataFrame:
    proba = model.model.predict_proba(model.params, model.encoding.matrix(table))
    labels = np.array([*map(as_inert, model.classes)])[model.decide(proba)]
    columns = [
        *(
            pd.Series(map(as_inert, c.written.to_pylist()), name=as_inert(c.name), dtype=object)
            for c in map(table.columns.__getitem__, kept)
        ),
        pd.Series(labels, name="prediction"),
        pd.DataFrame(proba, columns=[f"p_{label}" for label in model.classes]),
    ]
    return pd.concat(columns, axis=1)


def _as_table_model(stored: Any, arguments: Namespace) -> TableModel:
    """An estimator takes its columns by name, as numbers with no gaps."""
    if isinstance(stored, TableModel):
        return stored
    if not hasattr(stored, "feature_names_in_"):
        raise ValueError(
            f"{arguments.model} holds a {type(stored).__name__} with no names for its columns. "
            "Open it with lrjax.load in Python."
        )
    columns = Columns([Numeric(name.strip(), None) for name in stored.feature_names_in_])
    classes = [str(label) for label in getattr(stored, "order_", stored.classes_)]
    return TableModel(stored.model_, stored.params_, "", classes, columns)

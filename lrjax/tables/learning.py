"""Decide from the training rows what each column is, and say what was decided."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from lrjax import checks
from lrjax.tables.cells import Cells, NotNumbers
from lrjax.tables.encoding import GAP, OTHER, Categorical, Columns, Indices, Numeric
from lrjax.tables.identifiers import MIN_ROW_COUNT, is_identifier
from lrjax.tables.levels import Levels
from lrjax.tables.table import Table
from lrjax.tables.target import Target
from lrjax.tables.units import is_optional


@dataclass(frozen=True)
class Roles:
    """What the user says of the columns, by their names in the table.

    Attributes:
        max_levels: A text column keeps this many levels, and pools the rest.
        are_counts: Whether the weights count observations.
    """

    drop: Collection[str] = ()
    numeric: Collection[str] = ()
    categorical: Collection[str] = ()
    max_levels: int = 100
    keep_case: bool = False
    are_counts: bool = False


def count_observations(weights: np.ndarray, are_counts: bool) -> int:
    """The sum of counts, or the number of rows that have a sampling weight."""
    return int(weights.sum() if are_counts else np.count_nonzero(weights))


class _LeftOut(Exception):
    """A column makes no features. The message says why."""


def learn_encoding(
    table: Table, target: Target, weights: np.ndarray, roles: Roles
) -> tuple[Columns | Indices, dict[str, str]]:
    """The encoding, and what it does to each column that is not simply numbers.

    `weights` says how many times each of the table's rows counts in training.
    """
    rows = np.flatnonzero(weights)
    if table.sparse is not None:
        training = table.sparse[rows]
        indices = np.unique(training.indices[training.data != 0])
        if not len(indices):
            raise ValueError("Every feature is zero in the training rows.")
        return Indices(indices), {}
    columns, done = [], {}
    for name, cells in table.columns.items():
        if name == target.name or name in roles.drop:
            continue
        try:
            column, done[name] = _learn(table, cells, target.y, weights, roles)
            columns.append(column)
        except _LeftOut as reason:
            done[name] = f"left out: {reason}"
    if not columns:
        reasons = "".join(f" {name!r} is {what}." for name, what in list(done.items())[:5])
        raise ValueError(f"No column beside the target can be a feature.{reasons}")
    names = list(table.columns)
    layout = None if table.has_header else (len(names), names.index(target.name) + 1)
    return Columns(columns, layout, table.dialect.gaps, table.decimal), {
        name: what for name, what in done.items() if what
    }


def _learn(
    table: Table, cells: Cells, y: np.ndarray, weights: np.ndarray, roles: Roles
) -> tuple[Numeric | Categorical, str]:
    name = cells.name
    if name in roles.categorical:
        return _categorical(table, cells, y, weights, roles)
    if name in roles.numeric:
        return _numeric(cells, cells.numbers(table.decimal), weights, roles)
    if cells.is_dates():
        raise _LeftOut("dates; turn them into numbers, or pass it as --categorical")
    if not cells.is_numeric():
        return _categorical(table, cells, y, weights, roles)
    try:
        numbers = cells.numbers(table.decimal)
    except NotNumbers as error:
        raise ValueError(
            f"{error} If it is no numeric column, use --categorical or --drop."
        ) from None
    # A currency or a unit marks a measurement, but capitals may be a code's suffix, as in 1001A.
    has_unit = cells.unit is not None and (is_optional(cells.unit) or not cells.unit.isupper())
    if not has_unit and is_identifier(cells, numbers, y, name in table.unnamed):
        raise _LeftOut("an identifier; --numeric keeps it")
    return _numeric(cells, numbers, weights, roles)


def _numeric(
    cells: Cells, numbers: np.ndarray, weights: np.ndarray, roles: Roles
) -> tuple[Numeric, str]:
    is_present = ~np.isnan(numbers) & (weights > 0)
    present, counts = numbers[is_present], weights[is_present]
    if len(present) == 0 or present.min() == present.max():
        raise _LeftOut("one value only" if len(present) else "empty")
    column = Numeric(cells.name, _median(present, counts), cells.unit)
    n_gaps = count_observations(weights[~is_present], roles.are_counts)
    gaps = f"{checks.counted(n_gaps, 'gap')} filled with the median, {column.fill:.6g}"
    unit = f"numbers in {cells.unit!r}" * bool(cells.unit)
    return column, "; ".join(filter(None, [unit, gaps * bool(n_gaps)]))


def _median(numbers: np.ndarray, weights: np.ndarray) -> float:
    if np.ptp(weights) == 0:
        return float(np.median(numbers))
    order = np.argsort(numbers)
    totals = weights[order].cumsum()
    middle = [totals.searchsorted(totals[-1] / 2), totals.searchsorted(totals[-1] / 2, "right")]
    return float(numbers[order[middle]].mean())


def _categorical(
    table: Table, cells: Cells, y: np.ndarray, weights: np.ndarray, roles: Roles
) -> tuple[Categorical, str]:
    rows = np.flatnonzero(weights)
    n_levels, n_present = cells.count_distinct(rows)
    has_many = n_levels > max(n_present / 2, MIN_ROW_COUNT / 2)
    if has_many and roles.are_counts:
        # A table of counts has few rows for each level, but only an identifier has about one.
        has_many = n_levels > min(weights[~cells.are_gaps()].sum() / 2, 0.9 * n_present)
    if has_many and cells.name not in roles.categorical:
        raise _LeftOut(
            f"an identifier or free text, with {n_levels:,} values in {n_present:,} rows; "
            "--categorical keeps it"
        )
    found = Levels.of(cells, roles.keep_case)
    counts = found.counts(weights)
    n_gaps = count_observations(weights[found.codes < 0], roles.are_counts)
    n_levels = int(np.count_nonzero(counts))
    table.notes.extend(filter(None, [found.note]))
    if n_levels + bool(n_gaps) < 2:
        raise _LeftOut("one value only" if n_levels else "empty")
    commonest = np.argsort(-counts, kind="stable")[: min(n_levels, roles.max_levels)]
    levels = [found.names[place] for place in (commonest[0], *np.sort(commonest[1:]))]
    n_pooled = n_levels - len(levels)
    done = f"{checks.counted(n_levels, 'level')}, one-hot against {levels[0]!r}"
    done += f"; the rarest {n_pooled:,} pooled as {OTHER}" * bool(n_pooled)
    done += f"; {n_gaps:,} missing, as the level {GAP}" * bool(n_gaps)
    # A level that only unlabelled rows have may be a recoding, which prediction must refuse.
    is_unfitted = (counts == 0) & (found.counts(y >= 0) > 0) & (n_pooled == 0)
    unfitted = [found.names[index] for index in np.flatnonzero(is_unfitted)]
    if unfitted:
        done += f"; {checks.quoted(unfitted)} only outside the training rows, read as {levels[0]!r}"
    column = Categorical(
        cells.name, levels, bool(n_pooled), bool(n_gaps), roles.keep_case, unfitted
    )
    return column, done

"""How each column becomes features: learnt from the training rows, and applied to any rows."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lrjax import checks
from lrjax.tables.cells import Cells
from lrjax.tables.levels import Levels
from lrjax.tables.table import Table
from lrjax.tables.units import is_optional
from lrjax.tables.words import key

GAP, OTHER = "(gap)", "(other)"
_DENSE_ENTRIES = 2**24
_DENSE_GROWTH = 10  # features for each column, up to which a dense matrix is the quicker


@dataclass(frozen=True)
class Numeric:
    """One feature. A gap becomes `fill`, the training rows' median, or with None is refused.

    Attributes:
        unit: What the training file wrote with each number, such as $ or %.
    """

    column: str
    fill: float | None
    unit: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.column]

    def entries(self, cells: Cells, table: Table) -> tuple[Any, np.ndarray]:
        """For each row, which of `names` it sets, and to what."""
        numbers = cells.numbers(table.decimal)
        self._require_unit(cells, numbers)
        if self.fill is None:
            checks.require_finite(numbers, f"Column {cells.name!r}")
        _note_gaps(table, cells, np.isnan(numbers), f"{self.fill or 0:.6g}")
        return 0, np.where(np.isnan(numbers), self.fill or 0.0, numbers)

    def _require_unit(self, cells: Cells, numbers: np.ndarray) -> None:
        if cells.unit == self.unit or not (abs(numbers) > 0).any():
            return
        if not (cells.unit and self.unit) and is_optional(cells.unit or self.unit or ""):
            return
        actual, expected = (
            "with no unit" if unit is None else f"in {unit!r}" for unit in (cells.unit, self.unit)
        )
        raise ValueError(
            f"Column {cells.name!r} has numbers {actual}, but the model was fitted on numbers "
            f"{expected}. Write them as the training file does."
        )


@dataclass(frozen=True)
class Categorical:
    """A feature of 0 or 1 for each level but the first, which is the commonest.

    Attributes:
        has_other: Whether a further feature marks every level that is not listed.
        has_gap: Whether a last feature marks a gap. If not, a gap is the first level.
        unfitted_levels: Levels that the training file has only in rows that were not fitted.
            They count as the first level, whereas any other new level is refused.
    """

    column: str
    levels: Sequence[str]
    has_other: bool
    has_gap: bool
    keep_case: bool
    unfitted_levels: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        levels = [*self.levels[1:], *[OTHER] * self.has_other, *[GAP] * self.has_gap]
        return [f"{self.column}={level}" for level in levels]

    def entries(self, cells: Cells, table: Table) -> tuple[Any, np.ndarray]:
        found = Levels.of(cells, self.keep_case)
        known = {key(level, self.keep_case): place for place, level in enumerate(self.levels)}
        keys = [key(word, self.keep_case) for word in found.names]
        other, gap = len(self.levels) * self.has_other, len(self.names) * self.has_gap
        self._note_new_levels(
            table, cells, {k: w for k, w in zip(keys, found.names, strict=True) if k not in known}
        )
        if not self.has_gap or not found.names:
            _note_gaps(table, cells, found.codes < 0, GAP if self.has_gap else repr(self.levels[0]))
        places = np.array([*(known.get(k, other) for k in keys), gap])[found.codes]
        return np.maximum(places - 1, 0), (places > 0).astype(float)

    def _note_new_levels(self, table: Table, cells: Cells, levels_by_key: dict[str, str]) -> None:
        def describe(levels: list[str]) -> str:
            return (
                f"Column {cells.name!r} has {checks.listed([*map(repr, levels)])}, for which the "
                "model has no coefficient"
            )

        unfitted_keys = {key(level, self.keep_case) for level in self.unfitted_levels}
        accepted: list[str] = []
        unknown: list[str] = []
        for level_key, level in levels_by_key.items():
            (accepted if self.has_other or level_key in unfitted_keys else unknown).append(level)
        if accepted:
            substitute = OTHER if self.has_other else repr(self.levels[0])
            table.unseen.append(f"{describe(accepted)}. Those rows count as {substitute}.")
        if unknown:
            table.unknown_levels.append(
                f"{describe(unknown)}: its levels are {checks.quoted(self.levels)}."
            )


def _note_gaps(table: Table, cells: Cells, are_gaps: np.ndarray, stand_in: str) -> None:
    if are_gaps.any():
        table.filled.append(
            f"Column {cells.name!r} has no value in {are_gaps.sum():,} of "
            f"{checks.counted(len(are_gaps), 'row')}. Those count as {stand_in}."
        )


@dataclass(frozen=True)
class Columns:
    """The features of a table.

    Attributes:
        layout: For a file with no header, its width and the target's number from 1. Else None.
        gaps: The user's own words for a missing value.
        decimal: The training file's decimal mark.
    """

    columns: Sequence[Numeric | Categorical]
    layout: Sequence[int] | None = None
    gaps: Sequence[str] = ()
    decimal: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def are_numeric(self) -> np.ndarray:
        """Which features are measured in units of their own."""
        return np.array([isinstance(c, Numeric) for c in self.columns for _ in c.names])

    def matrix(self, table: Table) -> Any:
        """Shape (rows, features): dense, unless levels make it wide and mostly zero."""
        starts = np.cumsum([0, *(len(column.names) for column in self.columns)])
        shape, rows = (table.n_rows, int(starts[-1])), np.arange(table.n_rows)
        entries = self._entries(self._settled(table))
        is_small = (table.n_in_whole or table.n_rows) * shape[1] <= _DENSE_ENTRIES
        if is_small or shape[1] <= _DENSE_GROWTH * len(self.columns):
            X = np.zeros(shape, order="F")
            for start, (places, values) in zip(starts, entries, strict=False):
                X[rows if np.ndim(places) else slice(None), start + places] = values
            return X
        own, values = zip(*entries, strict=True)
        places = [s + np.broadcast_to(p, len(rows)) for s, p in zip(starts, own, strict=False)]
        where = np.tile(rows, len(places)), np.concatenate(places)
        X = sparse.csr_array((np.concatenate(values), where), shape)
        X.eliminate_zeros()
        return X

    def review(self, table: Table) -> None:
        """Raise or note what `matrix` would, with one column in memory at a time."""
        deque(self._entries(self._settled(table)), maxlen=0)

    def in_parts(self, table: Table, *others: str) -> Iterator[tuple[slice, Table]]:
        """The table's `parts`, with these other columns too, each ready for `matrix`."""
        return self._settled(table).parts([*self._sources(table), *others])

    def _settled(self, table: Table) -> Table:
        pairs = zip(self.columns, self._sources(table), strict=True)
        return table.with_decimal([n for c, n in pairs if isinstance(c, Numeric)], self.decimal)

    def _entries(self, table: Table) -> Iterator[tuple[Any, np.ndarray]]:
        for column, name in zip(self.columns, self._sources(table), strict=True):
            yield column.entries(table.columns[name].with_gaps(self.gaps), table)

    def _sources(self, table: Table) -> list[str]:
        """The table's name for each column. With no header, the target may have been left out."""
        if table.sparse is not None:
            raise ValueError("The model was fitted on a table with columns, not on LIBSVM text.")
        if self.layout is None or table.has_header:
            return [table.named(column.column) for column in self.columns]
        (width, target), found = self.layout, len(table.columns)
        has_spare = found == width + 1 and table.columns[f"column{found}"].is_empty
        # A sheet's table need not begin in column A.
        margin = 0 if has_spare else max(found - width, 0)
        if all(table.columns[f"column{index + 1}"].is_empty for index in range(margin)):
            found -= margin
        if found not in (width, width - 1) and not has_spare:
            raise ValueError(
                f"The table has {found} columns. The model needs {width}, as in its training "
                f"file, or {width - 1} without the target."
            )
        numbers = [int(column.column.removeprefix("column")) for column in self.columns]
        return [f"column{margin + n - (found < width and n > target)}" for n in numbers]


@dataclass(frozen=True)
class Indices:
    """The features of a LIBSVM file: the rising indices that the training rows use."""

    indices: np.ndarray

    @property
    def names(self) -> list[str]:
        return [f"feature {index}" for index in self.indices]

    @property
    def are_numeric(self) -> np.ndarray:
        """None is: the features of such a file are scaled by whoever makes it."""
        return np.zeros(len(self.indices), bool)

    def matrix(self, table: Table) -> Any:
        X = table.sparse
        if X is None:
            raise ValueError("The model was fitted on LIBSVM text, not on a table with columns.")
        checks.require_finite(X, "The file")
        places = np.searchsorted(self.indices, X.indices).clip(max=len(self.indices) - 1)
        is_known = self.indices[places] == X.indices
        if len(new := np.unique(X.indices[~is_known & (X.data != 0)])):
            table.unseen.append(
                f"The model has no coefficient for index {checks.listed(new)}, so ignores it."
            )
        starts = np.append(0, is_known.cumsum())[X.indptr]
        shape = table.n_rows, len(self.indices)
        return sparse.csr_array((X.data[is_known], places[is_known], starts), shape)

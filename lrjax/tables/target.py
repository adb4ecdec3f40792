"""The column that holds the classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from lrjax import checks
from lrjax.tables.cells import is_number
from lrjax.tables.levels import Levels
from lrjax.tables.table import Table
from lrjax.tables.words import key

MAX_CLASSES = 1000
_FEW_CLASSES = 10


@dataclass(frozen=True)
class Target:
    """The classes, and each row's index among them, which is -1 for a gap.

    Attributes:
        row_counts: How many observations each row stands for. None is one each.
    """

    name: str
    classes: list[str]
    y: np.ndarray
    row_counts: np.ndarray | None = None

    @classmethod
    def of(
        cls, table: Table, name: str, classes: Sequence[str] | None, keep_case: bool = False
    ) -> "Target":
        """With `classes` None, they are the column's values in sorted order."""
        cells, declared = table.columns[name], {label.lower() for label in classes or ()}
        cells = replace(cells, gaps=tuple(word for word in cells.gaps if word not in declared))
        levels = Levels.of(cells, keep_case)
        table.notes.extend(filter(None, [levels.note]))
        labels = [_shortest(word) for word in levels.names]
        if len(set(labels)) < len(labels):
            table.notes.append(
                f"In {name!r}, equal numbers are one class: {checks.listed(levels.names)}."
            )
        if classes is None:
            classes = sorted(set(labels), key=_rank if all(map(is_number, labels)) else key)
        place = {key(_shortest(label), keep_case): number for number, label in enumerate(classes)}
        if len(place) < len(classes):
            raise ValueError(f"--classes lists a class twice: {checks.listed(classes)}.")
        if unknown := [label for label in labels if key(label, keep_case) not in place]:
            raise ValueError(
                f"The target {name!r} has {checks.quoted(unknown)}, but the classes are "
                f"{checks.quoted(classes)}."
            )
        y = np.array([*(place[key(label, keep_case)] for label in labels), -1])[levels.codes]
        return cls(name, list(classes), y)

    @property
    def counts(self) -> np.ndarray:
        """The number of observations in each class."""
        return np.bincount(self.y + 1, self.row_counts, len(self.classes) + 1)[1:].astype(int)

    def without_empty_classes(self) -> "Target":
        """Without the classes whose rows all have a count of zero. Those rows lose their label."""
        is_present = self.counts > 0
        indices = np.append(np.where(is_present, is_present.cumsum() - 1, -1), -1)
        return replace(self, classes=list(compress(self.classes, is_present)), y=indices[self.y])

    @property
    def is_numeric(self) -> bool:
        return all(map(is_number, self.classes))

    def require_labels(self) -> None:
        if (missing := np.flatnonzero(self.y < 0)).size:
            raise ValueError(
                f"The target {self.name!r} is missing in {len(missing):,} of {len(self.y):,} rows, "
                f"first in data row {missing[0] + 1}. Fill them in, or pass --drop-unlabelled. "
                "If a word such as NA is a class, name it in --classes."
            )

    def require_classes(self, are_declared: bool) -> None:
        """Refuse what looks like a measurement, an identifier or a slip of the hand."""
        counts, n_classes = self.counts, len(self.classes)
        if np.count_nonzero(counts) < 2:
            found = (
                f"only one class, {self.classes[counts.argmax()]!r}"
                if counts.any()
                else "no labels"
            )
            raise ValueError(f"The target {self.name!r} has {found}. A fit needs at least two.")
        if are_declared:
            return
        has_fractions = self.is_numeric and any(_rank(label) % 1 for label in self.classes)
        most = min(20 if has_fractions else MAX_CLASSES, max(2, counts.sum() // 2))
        if n_classes > most:
            raise ValueError(
                f"The target {self.name!r} has {n_classes:,} different values in {counts.sum():,} "
                f"rows, so it does not look like classes, of which there may be {MAX_CLASSES:,}."
            )
        if 2 < n_classes <= _FEW_CLASSES and counts.min() == 1:
            raise ValueError(
                f"The target {self.name!r} has {self.classes[counts.argmin()]!r} only once, in "
                f"data row {np.argmax(self.y == counts.argmin()) + 1}. Correct it, remove a row of "
                "units or totals, or if it is a class, list all the classes in --classes."
            )


def _rank(number: str) -> float:
    return float(re.sub(r"[^\d.eE+-]", "", _shortest(number)))


def _shortest(label: str) -> str:
    """One spelling for each number, so that 1, +1, 1.000 and 1e0 are one class."""
    try:
        value = float(label.replace(",", ".").replace("\u2212", "-")) if is_number(label) else None
    except ValueError:
        value = None
    # Digits may be too many for a float or begin with a zero, and 1,000 may be a thousand.
    is_code = re.fullmatch(r"\d+|[1-9]\d{0,2},\d{3}", label)
    return label if value is None or is_code else f"{value + 0:.15g}"

"""A column's distinct words, with the spellings of each taken together."""

from dataclasses import dataclass

import numpy as np

from lrjax import checks
from lrjax.tables.cells import Cells
from lrjax.tables.words import key, tidy


@dataclass(frozen=True)
class Levels:
    """The words of a column, sorted, each in its commonest spelling.

    Attributes:
        codes: Each row's place in `names`, or -1 for a gap.
        note: Which spellings were merged, if any.
    """

    names: list[str]
    codes: np.ndarray
    note: str | None

    @classmethod
    def of(cls, cells: Cells, keep_case: bool) -> "Levels":
        places, spellings = cells.words()
        keys = [key(spelling, keep_case) for spelling in spellings]
        counts = np.bincount(places[places >= 0], minlength=len(spellings))
        usual: dict[str, str] = {}
        for place in np.argsort(-counts, kind="stable"):
            usual.setdefault(keys[place], tidy(spellings[place]))
        number = {word: place for place, word in enumerate(sorted(usual))}
        merged = [
            f"{spelling!r} as {usual[word]!r}"
            for spelling, word in zip(spellings, keys, strict=True)
            if tidy(spelling) != usual[word]
        ]
        note = f"In {cells.name!r}, read {checks.listed(merged)}." if merged else None
        codes = np.array([*(number[word] for word in keys), -1])[places]
        return cls([usual[word] for word in number], codes, note)

    def counts(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes + 1, weights, len(self.names) + 1)[1:]

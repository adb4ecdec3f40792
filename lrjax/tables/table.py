"""A file's contents: named columns of cells, or the sparse rows of a LIBSVM file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from lrjax.alignment import check_row_alignment
from lrjax.tables.cells import Cells, extract_numbers, format_cell
from lrjax.tables.dialect import Dialect
from lrjax.tables.words import find_column, tidy

LIBSVM_TARGET = "label"


@dataclass(frozen=True)
class Table:
    """Columns by name. With no header they are `column1` and so on.

    Attributes:
        unnamed: Columns that the header leaves blank.
        sparse: For LIBSVM, a CSR array with a column for each index.
        notes: What was skipped or assumed in reading, for the user to see.
        unseen: Values that an encoding has met here and had not met in training.
        unknown_levels: Messages that name those of them that have no `(other)` level to go to.
        filled: Gaps that an encoding has filled here.
        n_in_whole: If it is one of the `parts` of a larger table, that one's rows.
        missing_column_hint: Ends the error for an absent column, with a likely cause.
    """

    columns: Mapping[str, Cells]
    n_rows: int
    dialect: Dialect
    has_header: bool = True
    unnamed: tuple[str, ...] = ()
    sparse: Any = None
    notes: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    unknown_levels: list[str] = field(default_factory=list)
    filled: list[str] = field(default_factory=list)
    n_in_whole: int | None = None
    missing_column_hint: str = ""

    @classmethod
    def of(
        cls,
        names: list[str],
        columns: list[Any],
        dialect: Dialect,
        typed_numbers: list[Any] | None = None,
        **facts: Any,
    ) -> "Table":
        """From Arrow arrays. A name may be empty, but may not come twice."""
        given, filled = set(names), filled_names(names)
        triples = zip(filled, columns, typed_numbers or [None] * len(names), strict=True)
        cells = {
            name: Cells.of(name, values, numbers).with_gaps(dialect.gaps)
            for name, values, numbers in triples
        }
        unnamed = [name for name in filled if name not in given] * facts.get("has_header", True)
        return cls(cells, len(columns[0]), dialect, unnamed=tuple(unnamed), **facts)

    @classmethod
    def from_frame(cls, frame: Any, required: Iterable[str]) -> "Table":
        """From the `required` columns of a pandas, polars or Arrow frame, or of a dict."""
        if not (isinstance(frame, dict) or hasattr(frame, "columns")):
            raise TypeError(f"Expected a frame with named columns, not {type(frame).__name__}.")
        labels = frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else None
        labels = list(labels or getattr(frame, "columns", frame))
        given = {tidy(str(label)): label for label in labels}
        names = list(
            dict.fromkeys(n if n in given else find_column(n, list(given)) for n in required)
        )
        selected = set(names)
        filled_names([name for label in labels if (name := tidy(str(label))) in selected])
        series = [frame[given[name]] for name in names]
        if isinstance(frame, dict):
            _require_same_rows(names, series)
        columns, numbers = zip(*map(_convert_series, series), strict=True)
        return cls.of(names, list(columns), Dialect(), list(numbers))

    def check_levels(self, use_baseline: bool, option: str) -> list[str]:
        """Refuse `unknown_levels` unless `use_baseline`, and return the warnings on new values.

        Args:
            option: How the user asks for the baseline.
        """
        if self.unknown_levels and not use_baseline:
            raise ValueError(
                f"{' '.join(self.unknown_levels[:5])} Recode those values, or pass {option} to "
                "treat them as the baseline, which is the first level."
            )
        suffix = " Those rows count as the first."
        return [message + suffix for message in self.unknown_levels] + self.unseen

    def parts(self, names: Iterable[str]) -> Iterator[tuple[slice, "Table"]]:
        """Runs of rows that fit in memory, each with at least these columns."""
        yield slice(None), self

    def find(self, name: str) -> str:
        """A column's name, given that name, its number from 1, `first` or `last`."""
        names = list(self.columns)
        place = {"first": "1", "last": "-1"}.get(name, name)
        if name not in names and re.fullmatch(r"-?[1-9]\d*", place):
            if abs(int(place)) > len(names):
                raise ValueError(f"The table has {len(names)} columns, so no column {name}.")
            return names[int(place) - (int(place) > 0)]
        return self.named(name)

    def named(self, name: str) -> str:
        if name in self.columns:
            return name
        if not self.has_header:
            raise ValueError(
                f"The table has no column {name!r}, since it has no header: its columns go by "
                "number, 'first' or 'last'. If the first row does name them, pass --header."
            )
        try:
            return find_column(name, list(self.columns))
        except ValueError as error:
            raise ValueError(f"{error} {self.missing_column_hint}".rstrip()) from None

    def with_decimal(self, names: Iterable[str], usual: str | None = None) -> "Table":
        """With its decimal mark settled: the one that some number in these columns needs.

        Args:
            usual: The mark of the file that a model was fitted on.
        """
        mark = self.dialect.decimal or self._find_decimal(names, usual)
        return replace(self, dialect=replace(self.dialect, decimal=mark))

    @property
    def decimal(self) -> str:
        return self.dialect.decimal or "."

    def _find_decimal(self, names: Iterable[str], usual: str | None) -> str:
        signs: dict[str, tuple[str, str]] = {}
        for name in names:
            found = self.columns[name].decimal_signs()
            signs = {sign: (name, text) for sign, text in found.items()} | signs
            if "." in signs:
                return "."
        if "," in signs:
            self.notes.append(f"Commas are decimal marks, as in {signs[','][1]}.")
            return ","
        if "?" not in signs:
            return "."
        (name, text), separator = signs["?"], self.dialect.separator
        mark = "," if "," in text else "."
        if mark == usual and separator != {",": ",", ".": ";"}[mark]:
            return mark
        is_plain = separator != ";" and usual is None and "bare" not in signs
        if mark == "." and (separator in (",", None) or is_plain):
            return mark
        raise ValueError(
            f"Column {name!r} has {text}, whose mark may stand for decimals or for thousands. "
            "Say which mark is the decimal one: --decimal . or --decimal ,"
        )


def _require_same_rows(names: list[str], columns: list[Any]) -> None:
    """A dict's columns, unlike a frame's, can differ in length or in index."""
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"Column {name!r} has length {len(column)}, but {names[0]!r} has {len(columns[0])}."
            )
    series = [
        (f"frame[{n!r}]", c) for n, c in zip(names, columns, strict=True) if hasattr(c, "iloc")
    ]
    for other in series[1:]:  # each against the first, since all pairs would take quadratic time
        check_row_alignment(**dict([series[0], other]))


def _convert_series(series: Any) -> tuple[Any, Any]:
    """An Arrow array, and the `typed_numbers` of one whose objects mix numbers with text."""
    if isinstance(series, pa.Array | pa.ChunkedArray):
        return series, None
    try:
        return pa.array(series, from_pandas=True), None
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(list(map(format_cell, series)), pa.string()), extract_numbers(series)


def filled_names(names: list[str]) -> list[str]:
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise ValueError(f"{times} columns are named {name!r}. Rename or remove some.")
    given = set(names)
    return [name or _spare_name(number, given) for number, name in enumerate(names, 1)]


def _spare_name(number: int, taken: set[str]) -> str:
    name = f"column{number}"
    while name in taken:
        name += "_"
    return name

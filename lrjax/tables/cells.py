"""What the text in a column means: a gap, a number or a word."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrjax.tables.units import CURRENCY, is_optional, split_units

GAPS = ("", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", r"\n")

_MARKS = {".": (r"\.", "[,' \u00a0\u202f]"), ",": (",", "[.' \u00a0\u202f]")}  # decimal, thousands
_SIGN = "[-+\u2212]?"
_NUMBER = {
    mark: rf"{_SIGN}((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
    for mark, (point, group) in _MARKS.items()
}
_EITHER = f"{_NUMBER['.']}|{_NUMBER[',']}"
_DRESSED = r"[^\pL\pN]*\pN[\pN\p{Zs}.,']*([dDeE][+-]?\d+)?[^\pL\pN]*"  # such as $5, 12% and <0.1
_WITH_UNIT = (
    rf"[-\x{{2212}}(]?({CURRENCY}|[A-Z]{{3}} )?[^\pL\pN]*\pN[\pN\p{{Zs}}.,':)]*"
    r"(\pL[\pL\p{Zs}°/%.²³]{0,15}[\d:]*)?"
)
_BIN = (  # such as <30, 3+, 30-50, (30, 50] and 3 or more
    r"(?i:([<>≤≥]|(under|over|below|above|up to|(less|fewer|more) than) )\D{0,4}\d.*"
    r"|.*\d[^\d]{0,3}\+( \pL+)?|.*\d.* (or|and) (more|less|fewer|over|under|above|below|older|up)"
    r"|[^\pL\d]*\d[\d.,]*[%k]? ?([-\x{2013}\x{2014}]|to) ?[^\pL\d]*\d[\d.,]*\D*"
    r"|[(\[][-\w.]+, [-\w.]+[)\]])"
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|(\d\d?[- ]?{_MONTH}|{_MONTH} \d\d?),?[- ]?\d{{2,4}})([ T:]\d.*)?"
)
_ANY_DIGIT = r"(?s:.*\pN.*)"
_FEW_LEVELS = 12


def is_number(text: str) -> bool:
    return re.fullmatch(_EITHER, text) is not None


def format_cell(cell: Any) -> str:
    """A Python value as text, with None as an empty cell."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else str(cell)
    return "" if cell is None else str(cell).strip()


def extract_numbers(cells: Sequence[Any]) -> Any:
    """The Python values that are numbers or durations as Arrow floats, with null for the others."""
    numbers = [cell if type(cell) is float else _get_number(cell) for cell in cells]
    return pa.array(numbers, pa.float64())


def _get_number(cell: Any) -> float | None:
    if isinstance(cell, str):
        return None
    if isinstance(cell, float | int | Decimal | np.number) and not isinstance(cell, bool):
        return float(cell)
    return cell.total_seconds() if isinstance(cell, timedelta) else None


@dataclass(frozen=True)
class Cells:
    """A column.

    Attributes:
        written: An Arrow array: numbers in the file's own type, or else trimmed text.
        gaps: The words, in lower case, that mean a missing value.
        typed_numbers: Where each cell has its own type, as in a workbook, the numeric cells as
            floats, with null for the others. Their text in `written` is never parsed.
    """

    name: str
    written: Any
    gaps: tuple[str, ...] = GAPS
    typed_numbers: Any = None

    @classmethod
    def of(cls, name: str, values: Any, typed_numbers: Any = None) -> "Cells":
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        is_number_type = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(test(values.type) for test in is_number_type):
            return cls(name, values)
        if pa.types.is_duration(values.type):
            per_second = 1000 ** ["s", "ms", "us", "ns"].index(values.type.unit)
            ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
            return cls(name, pc.divide(ticks, per_second))
        try:
            text = values.cast(pa.string())
        except pa.ArrowException:  # lists and records, which are then words like any others
            text = pa.array([v if v is None else str(v) for v in values.to_pylist()], pa.string())
        return cls(name, pc.utf8_trim_whitespace(text), typed_numbers=typed_numbers)

    def with_gaps(self, more: Iterable[str]) -> "Cells":
        """With more words for a gap. `COLUMN=WORD` counts only for that column."""
        parts = (entry.lower().rpartition("=") for entry in more)
        words = {word.strip() for column, _, word in parts if column in ("", self.name.lower())}
        new = sorted(words - set(self.gaps))
        return replace(self, gaps=(*self.gaps, *new)) if new else self

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.written.type)

    @property
    def is_empty(self) -> bool:
        return self.values.null_count == len(self.values)

    @cached_property
    def values(self) -> Any:
        """With null for each gap."""
        values = self.written
        if self.is_text:
            is_gap = pc.is_in(pc.utf8_lower(values), pa.array(self.gaps, pa.string()))
        else:
            floats = values.cast(pa.float64(), safe=False)
            is_gap = pc.is_in(floats, pa.array([np.nan, *self._gap_numbers]))
            values = values if pa.types.is_integer(values.type) else floats
        return pc.if_else(is_gap, None, values) if pc.any(is_gap).as_py() else values

    @property
    def _gap_numbers(self) -> list[float]:
        return _parse_gap_numbers(self.gaps, self.written.type)

    @cached_property
    def _as_points(self) -> Any:
        """The values as floats, if all are plain numbers with a decimal point. The quick case."""
        try:
            return self._merge_typed(self._untyped(self.values).cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            return None

    def _untyped(self, text: Any) -> Any:
        """With null for each cell that the file stores as a number."""
        typed = self.typed_numbers
        return text if typed is None else pc.if_else(typed.is_valid(), None, text)

    def _merge_typed(self, floats: Any) -> Any:
        if self.typed_numbers is None:
            return floats
        return pc.if_else(self.values.is_valid(), pc.coalesce(self.typed_numbers, floats), None)

    @cached_property
    def _distinct_quantities(self) -> tuple[Any, Any]:
        return split_units(self._distinct)

    @cached_property
    def unit(self) -> str | None:
        """The commonest unit, such as $ or %, that is written with the numbers."""
        if self._as_points is not None or self._share(_EITHER) == 1:
            return None
        counts = Counter(filter(None, self._distinct_quantities[1].to_pylist()))
        unit, count = counts.most_common(1)[0] if counts else ("", 0)
        # One letter after a number is more often a typo than a unit.
        is_usual = 2 * count >= self._share(".*[1-9].*") * len(self._distinct)
        return unit if count and (is_usual or is_optional(unit)) else None

    @cached_property
    def _without_unit(self) -> Any:
        """The values, with `unit` removed from those that have it."""
        if self.unit is None:
            return self.values
        numbers, units = self._distinct_quantities
        distinct = pc.if_else(pc.equal(units, self.unit), numbers, self._distinct)
        return distinct.take(pc.index_in(self.values, self._distinct))

    @cached_property
    def _distinct(self) -> Any:
        return pc.unique(self.values).drop_null()

    @cached_property
    def _shares(self) -> dict[str, float]:
        return {}

    def _share(self, pattern: str) -> float:
        """The share of the distinct values that match `pattern`, which must require a digit."""
        if pattern not in self._shares:
            may_match = pattern == _ANY_DIGIT or self._share(_ANY_DIGIT) > 0
            share = may_match and pc.mean(_matches(self._distinct, pattern)).as_py()
            self._shares[pattern] = share or 0.0
        return self._shares[pattern]

    def is_numeric(self) -> bool:
        """Whether it is meant as numbers, though `numbers` may yet find fault with some."""
        if not self.is_text or self._as_points is not None:
            return True
        if self.is_dates() or not self._share(_ANY_DIGIT):
            return False
        if self._share(_EITHER) == 1:
            return True
        of_rows = pc.mean(_matches(self.values, _DRESSED)).as_py()
        has_many = len(self._distinct) > _FEW_LEVELS
        looks_numeric = max(of_rows, self._share(_DRESSED)) >= 0.5 or (
            self._share(_WITH_UNIT) >= 0.5 and (has_many or is_optional(self.unit or ""))
        )
        return looks_numeric and not self._is_binned()

    def _is_binned(self) -> bool:
        """Whether it holds ranges, as <30 and 30-50 or as 0, 1 and 2+, and no measurements.

        A measurement beside a detection limit, such as <0.1, has fractions or many values.
        """
        distinct = self._distinct
        are_bins = pc.and_not(_matches(distinct, _BIN), _matches(distinct, _EITHER))
        numbers = distinct.filter(pc.and_not(_matches(distinct, _WITH_UNIT), are_bins))
        if len(numbers) == 0:
            return pc.any(are_bins).as_py()
        return (
            pc.any(are_bins).as_py()
            and len(numbers) <= _FEW_LEVELS
            and pc.all(_matches(numbers, r"\d+")).as_py()
            and 2 * len(distinct) <= len(self.values) - self.values.null_count
        )

    def is_dates(self) -> bool:
        return self.is_text and self._as_points is None and self._share(_DATE) > 0.5

    def _has_numbers(self) -> bool:
        if self._share(_EITHER) >= 0.5:
            return True
        return max(self._share(_DRESSED), self._share(_WITH_UNIT)) >= 0.5 and self.unit is not None

    def decimal_signs(self) -> dict[str, str]:
        """For each decimal mark that some value needs, that value. Under "?", one like 1,234, which
        is under "bare" too if other values have no mark."""
        if not self.is_text or (self._as_points is None and not self._has_numbers()):
            return {}
        present = self._untyped(self._without_unit).drop_null()
        values = present.filter(pc.or_(*(pc.match_substring(present, mark) for mark in ".,")))
        if self._as_points is not None and len(values):  # one look is enough, as a rule
            first = values[0].as_py()
            if not re.fullmatch(_NUMBER[","], first):
                return {".": first}
        point, comma = (_matches(values, _NUMBER[mark]) for mark in ".,")
        found = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
        found["?"] = pc.and_(point, comma)
        firsts = {sign: pc.index(mask, True).as_py() for sign, mask in found.items()}
        signs = {sign: values[row].as_py() for sign, row in firsts.items() if row >= 0}
        return (
            signs | {"bare": signs["?"]} if "?" in signs and len(values) < len(present) else signs
        )

    def numbers(self, decimal: str) -> np.ndarray:
        """Floats, with NaN for a gap. An error names the first cell that is neither."""
        if not self.is_text and not self._gap_numbers:
            numbers = self.written.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not np.isinf(numbers).any():
                return numbers
        floats = self._as_points if decimal == "." or not self.is_text else None
        if floats is None:
            text = pc.replace_substring(self._untyped(self._without_unit), "\u2212", "-")
            self._refuse(pc.invert(_matches(text, _NUMBER[decimal])), decimal)
            text = pc.replace_substring_regex(text, _MARKS[decimal][1], "")
            floats = self._merge_typed(pc.replace_substring(text, ",", ".").cast(pa.float64()))
        self._refuse(pc.is_inf(floats), decimal)
        numbers = floats.to_numpy(zero_copy_only=False)
        numbers = np.where(np.isin(numbers, self._gap_numbers), np.nan, numbers)
        if self.unit is not None and not is_optional(self.unit):
            lacks_unit = np.asarray(pc.equal(self._without_unit, self.values).fill_null(False))
            self._refuse(pa.array(lacks_unit & (abs(numbers) > 0)), decimal)
        return numbers

    def _refuse(self, are_bad: Any, decimal: str) -> None:
        row = pc.index(are_bad, True).as_py()
        if row < 0:
            return
        others, text = pc.sum(are_bad).as_py() - 1, str(self.values[row].as_py())
        mark = f" with {decimal!r} for decimals" * is_number(text)
        mark = mark if self.unit is None else f" in {self.unit!r}"
        raise NotNumbers(
            f"Column {self.name!r} should hold numbers{mark}, but data row {row + 1} has "
            f"{text[:50]!r}{f', and {others:,} more rows are no numbers' * bool(others)}. "
            f"{'Remove that row if it gives units. ' * (row == 0 and not others)}"
            "Correct the file, or pass --gap with a word that means a missing value."
        )

    def are_gaps(self) -> np.ndarray:
        are_null = self.values.is_null().to_numpy(zero_copy_only=False)
        floats = self._as_points
        return (
            are_null
            if floats is None
            else are_null | np.isin(np.asarray(floats), self._gap_numbers)
        )

    def count_distinct(self, rows: np.ndarray) -> tuple[int, int]:
        """The number of distinct values in these rows, and of the rows that are no gap."""
        values = self.values.take(rows)
        return pc.count_distinct(values).as_py(), len(values) - values.null_count

    def words(self) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the distinct values, or -1 for a gap, and those values."""
        places = pc.index_in(self.values, self._distinct).fill_null(-1)
        return places.to_numpy(zero_copy_only=False), list(map(str, self._distinct.to_pylist()))


class NotNumbers(ValueError):
    """A cell of a numeric column holds something else."""


@cache
def _parse_gap_numbers(words: tuple[str, ...], column_type: Any) -> list[float]:
    """The numbers among `words`, both as given and as a column of `column_type` rounds them."""
    numbers = []
    for word in words:
        # The comma of 1,000 may group thousands, so that word matches as text only.
        if not re.fullmatch(r"[+-]?(\d+(\.\d*|,\d\d?|,\d{4,})?|\.\d+)(e[+-]?\d{1,3})?", word):
            continue
        exact = Decimal(word.replace(",", "."))
        numbers.append(number := float(exact))
        if pa.types.is_decimal(column_type):
            with suppress(pa.ArrowInvalid):  # the type cannot hold it
                numbers.append(pa.array([exact], column_type).cast(pa.float64())[0].as_py())
        elif pa.types.is_floating(column_type):
            # A float64 column may have been widened from float32, but a whole number could then
            # round to a real value: 99999999 is 100000000 in float32.
            is_widened = column_type == pa.float64() and not number.is_integer()
            stored = pa.array([number]).cast(
                pa.float32() if is_widened else column_type, safe=False
            )
            numbers.append(stored.cast(pa.float64())[0].as_py())
    return numbers


def _matches(values: Any, pattern: str) -> Any:
    return pc.match_substring_regex(values, f"^({pattern})$")

"""From a grid of text to a table: where it begins, and whether its first row names the columns."""

import re
from functools import reduce
from itertools import compress
from typing import Any

import pyarrow.compute as pc

from lrjax import checks
from lrjax.tables.cells import GAPS, is_number
from lrjax.tables.dialect import Dialect
from lrjax.tables.table import Table
from lrjax.tables.words import key, tidy

SAMPLE_ROWS = 100
_MAX_TITLES = 30
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|gesamt|summe")


def count_titles(rows: list[list[str]], dialect: Dialect) -> int:
    """Top rows that are remarks, or begin with a word and fill at most half of the columns."""
    filled = [[cell for cell in row if cell] for row in rows]
    typical = sorted(map(len, filled))[len(filled) * 3 // 4]
    for number, cells in enumerate(filled[: min(_MAX_TITLES, len(rows) - 1)]):
        is_ragged = len(rows[number]) != len(rows[-1])
        is_remark = cells[0].startswith("#") and is_ragged
        is_short = len(cells) <= typical / 2 and not is_number(cells[0])
        # Where there is known to be no header, a row with gaps must not be taken for a title.
        if not (is_remark or (is_short and (is_ragged or dialect.header is not False))):
            return number
    return len(rows) - 1 if len(rows) <= _MAX_TITLES else 0


def as_table(
    grid: list[Any], titles: list[str], dialect: Dialect, typed_numbers: list[Any] | None = None
) -> Table:
    """`grid` holds columns of text, with the header, if there is one, in its first row.

    Args:
        typed_numbers: For a workbook, the numeric cells of each column of `grid`, or None.
    """
    numbers = typed_numbers or [None] * len(grid)
    notes = [f"Skipped a line above the table: {tidy(title)[:60]!r}." for title in titles]
    blanks = [pc.equal(pc.utf8_trim_whitespace(column), "") for column in grid]
    are_used = [not pc.all(blank).as_py() for blank in blanks]
    is_empty = reduce(pc.and_, blanks)
    if len(grid) > 1 and (n_empty := pc.sum(is_empty).as_py()):
        grid = [column.filter(pc.invert(is_empty)) for column in grid]
        numbers = [None if n is None else n.filter(pc.invert(is_empty)) for n in numbers]
        notes.append(f"Skipped {checks.counted(n_empty, 'empty row')}.")
    tops = [[cell.strip() for cell in column[:SAMPLE_ROWS].to_pylist()] for column in grid]
    has_header = _has_header(tops, dialect) if dialect.header is None else dialect.header
    if has_header:
        grid, tops, numbers = (list(compress(each, are_used)) for each in (grid, tops, numbers))
    elif dialect.header is None:  # a column goes by its place, so only those at the end are spare
        width = len(grid) - are_used[::-1].index(True)
        grid, tops, numbers = grid[:width], tops[:width], numbers[:width]
        notes.append(f"There is no header, so the columns are column1 to column{width}.")
    if len(grid[0]) == has_header:
        raise ValueError("It has a header and no rows of data.")
    if dialect.header is None:
        _refuse_totals(grid)
    names = [tidy(top[0]) * has_header for top in tops]
    columns = [column[int(has_header) :] for column in grid]
    numbers = [None if column is None else column[int(has_header) :] for column in numbers]
    return Table.of(names, columns, dialect, numbers, has_header=has_header, notes=notes)


def _has_header(tops: list[list[str]], dialect: Dialect) -> bool:
    """Whether the first row is unlike those below it."""
    firsts = [top[0] for top in tops]
    if len(tops) > 2 and firsts == [str(number) for number in range(len(tops))]:
        return True  # as pandas names columns
    if dialect.count_names(firsts):
        return True
    over_numbers, recurs = [], False
    for first, *rest in tops:
        values = [value for value in rest if value.lower() not in GAPS]
        if first.lower() in GAPS:
            continue
        if sum(map(is_number, values)) > len(values) / 2 or (not values and is_number(first)):
            over_numbers.append(first)
        else:
            recurs |= key(first) in set(map(key, values))
    words = [first for first in over_numbers if not is_number(first)]
    if len(words) > len(over_numbers) / 2:
        return True
    if words:
        raise ValueError(
            f"Its first row has numbers, and also {words[0]!r} above a column of numbers. "
            "Say whether it names the columns, with --header or --no-header."
        )
    return not (over_numbers or recurs)


def _refuse_totals(grid: list[Any]) -> None:
    for column in grid[:2]:
        last = column[-1].as_py()
        if _TOTAL.fullmatch(key(last)) and pc.sum(pc.equal(column, last)).as_py() == 1:
            raise ValueError(
                f"Its last row, {last!r}, looks like a row of totals. Remove it, or if it is data, "
                "pass --header or --no-header."
            )

"""Delimited text as a grid of cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lrjax import checks
from lrjax.tables.cells import is_number
from lrjax.tables.dialect import Dialect
from lrjax.tables.header import count_titles

_SEPARATORS = "\t", ";", "|", ",", " "  # those least likely to be inside a cell come first
_SAMPLE_LINES = 100
_BLOCK_BYTES = 2**24  # which is also the longest row


def find_separator(text: str, dialect: Dialect) -> str:
    """Of those that bring out the known names, the first that splits about as evenly as any."""
    evenness, numbers, names = {}, {}, {}
    for separator in _SEPARATORS:
        rows = [row for _, row in _top_rows(_plain(_top(text), separator), separator)] or [[""]]
        width, times = Counter(map(len, rows)).most_common(1)[0]
        evenness[separator] = times / len(rows) * (width > 1)
        numbers[separator] = sum(map(is_number, rows[-1])) / len(rows[-1])
        names[separator] = max((dialect.count_names(row), len(row) > 1) for row in rows[:10])
    n_names, is_split = max(names.values())
    if n_names and not is_split:  # a single column
        return "\t"
    if n_names:
        evenness = {key: share * (names[key] == (n_names, True)) for key, share in evenness.items()}
    best = max(evenness.values())
    first = next(key for key, share in evenness.items() if share >= 0.8 * best) if best else ","
    has_decimal_commas = evenness[" "] >= evenness[","] > 0 and numbers[" "] > max(
        numbers[","], 0.5
    )
    return " " if first == "," and has_decimal_commas else first


def split_cells(text: str, separator: str, dialect: Dialect) -> tuple[list[Any], list[str]]:
    """The columns of text from the header on, and the title lines above it."""
    text = _plain(text, separator)
    if text.startswith("# ") and dialect.count_names(text[2 : text.find("\n")].split(separator)):
        text = text[2:]  # as NumPy writes a header
    top = _top_rows(_top(text), separator)
    if not top:
        raise ValueError("It is empty.")
    rows = [row for _, row in top]
    n_titles = count_titles(rows, dialect)
    start, table = top[n_titles][0], rows[n_titles:]
    width = Counter(len(row) for row in reversed(table)).most_common(1)[0][0]
    body = text.split("\n", start)[-1]
    if len(table[0]) != width:
        head, rest = body.split("\n", 1)
        if _is_padding(table):  # a separator ends the header and not the rows, or the reverse
            body = f"{head.rstrip(separator)}{separator * (width - _filled(table[0]))}\n{rest}"
        elif len(table[0]) == width - 1 and head[0] == rest[0] == '"':  # R's row names
            body = f'""{separator}{body}'
    try:
        columns = _parse(body, separator, width)
    except pa.ArrowInvalid as error:
        first_line = dialect.skip + 1 + start
        raise ValueError(_explain(body, separator, width, first_line) or error) from None
    _refuse_open_quotes(body, separator, columns)
    return columns, [" ".join(filter(None, row)) for row in rows[:n_titles]]


def _top(text: str) -> str:
    end = 0
    for _ in range(_SAMPLE_LINES):
        end = text.find("\n", end) + 1
        if end == 0:
            return text
    return text[:end]


def _plain(text: str, separator: str) -> str:
    """With one separator between cells, and no space before a quote."""
    if separator != " ":
        return text.replace(f'{separator} "', f'{separator}"')
    parts = text.split('"')
    parts[::2] = [re.sub(r"[ \t]{2,}|\t", " ", outside) for outside in parts[::2]]
    return '"'.join(parts).replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _numbered_rows(text: str, separator: str) -> Any:
    """Each row with anything in it, after the number of lines above it."""
    reader, above = csv.reader(io.StringIO(text), delimiter=separator), 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield above, cells
            above = reader.line_num
    except csv.Error:  # a cell longer than the csv module takes; Arrow will judge the file
        return


def _top_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    return list(islice(_numbered_rows(text, separator), _SAMPLE_LINES))


def _filled(row: list[str]) -> int:
    return max(number for number, cell in enumerate(row, 1) if cell)


def _is_padding(rows: list[list[str]]) -> bool:
    return all(_filled(row) <= _filled(rows[0]) <= len(row) for row in rows)


def _parse(body: str, separator: str, width: int) -> list[Any]:
    names = [str(number) for number in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader((body.rstrip("\n") + "\n").encode()),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,  # alone in its row, a gap is an empty line
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f" \t{separator}") else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).columns


def _refuse_open_quotes(body: str, separator: str, columns: list[Any]) -> None:
    """A stray quote swallows the rows up to the next one, and Arrow says nothing."""
    if '"' not in body:
        return
    cells = [text for c in columns for text in c.filter(pc.match_substring(c, "\n")).to_pylist()]
    edge = f"[{re.escape(separator)}\n]"
    closed = f'(?:^|(?<={edge}))"((?:[^"]++|"")*+)" *(?={edge}|$)'
    quoted = set(re.findall(closed, body)) if cells else set()
    for cell in cells:
        lines, n_separators = cell.split("\n"), len(columns) - 1
        holds_rows = {line.count(separator) for line in lines[1:-1]} == {n_separators} != {0}
        # Swallowed text ends at a quote inside a later cell, or at the end of the file.
        if holds_rows or cell.replace('"', '""') not in quoted:
            raise ValueError(
                f"A quote is never closed before {lines[0][:40]!r}, so the rows after it would be "
                "read as part of that cell. Close it, or remove it."
            )


def _explain(body: str, separator: str, width: int, first_line: int) -> str | None:
    for above, row in _numbered_rows(body, separator):
        if len(row) != width:
            advice = (
                "If it is the header, it must name every column. If not, pass --skip to go past it."
                if above == 0
                else "Look for a stray separator or quote, or a note below the table."
            )
            return (
                f"Line {first_line + above} has {checks.counted(len(row), 'cell')} where the "
                f"other rows have {width}, split at {separator!r}: "
                f"{separator.join(row)[:60]!r}. {advice}"
            )
    return None

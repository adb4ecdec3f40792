"""A workbook's sheet as a table, with its numeric cells kept as numbers."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from lrjax import checks
from lrjax.tables.cells import extract_numbers, format_cell
from lrjax.tables.dialect import Dialect
from lrjax.tables.header import SAMPLE_ROWS, as_table, count_titles
from lrjax.tables.table import Table
from lrjax.tables.xlsx_formulas import find_uncalculated_cells

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # inclusive (row, column) corners

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_UNCALCULATED = "#UNCALCULATED!"


def read_workbook(path: Path, dialect: Dialect) -> Table:
    is_ods = path.suffix.lower() == ".ods"
    with path.open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            name = _select_sheet(book, dialect.sheet)
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            rows: list[list[Any]] = [
                [cell.value if type(cell) is CellError else cell for cell in row]
                for row in sheet.to_python(preserve_errors=True)
            ]
            is_xlsx = path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path)
            uncalculated = find_uncalculated_cells(path, name) if is_xlsx else []
            ranges = list(_read_ods_ranges(path, name)) if is_ods else sheet.merged_cell_ranges
        except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
            raise ValueError(f"It is not a whole workbook: {error}") from None
    # `rows` begins at the first cell in use, but --skip and column numbers count from A1.
    first_row, first_column = sheet.start or (0, 0)
    sample: dict[int, list[str]] = {}
    for index in range(max(dialect.skip - first_row, 0), len(rows)):
        if any(row := list(map(format_cell, rows[index]))):
            sample[index] = row
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        raise ValueError(f"Its sheet {name!r} is empty. Choose another with --sheet.")
    title_count = count_titles(list(sample.values()), dialect)
    titles = [" ".join(filter(None, row)) for row in list(sample.values())[:title_count]]
    start = list(sample)[title_count]
    marked_count = _mark_uncalculated_cells(rows, uncalculated, (first_row, first_column), start)
    filled_count = _fill_merged_cells(rows, ranges, (first_row, first_column), start)

    columns = list(zip(*rows[start:], strict=True))
    grid = [pa.repeat("", len(rows) - start)] * first_column
    grid += [pa.array(list(map(format_cell, column)), pa.string()) for column in columns]
    numbers = [None] * first_column + list(map(extract_numbers, columns))
    table = as_table(grid, titles, dialect, numbers)
    if marked_count:
        table.notes.append(
            f"Read {checks.counted(marked_count, 'formula')} with no stored result as "
            f"{_UNCALCULATED} To calculate formulas, open and save the workbook in a spreadsheet."
        )
    if filled_count:
        table.notes.append(f"Gave {checks.counted(filled_count, 'merged cell')} the merged value.")
    if len(book.sheet_names) == 1:
        return table
    table.notes.insert(0, f"Read the sheet {name!r}, of {len(book.sheet_names)}.")
    others = checks.quoted([other for other in book.sheet_names if other != name])
    return replace(table, missing_column_hint=f"--sheet chooses another sheet: {others}.")


def _select_sheet(book: CalamineWorkbook, name: str | None) -> str:
    if name in book.sheet_names:
        return name
    for sheet in book.sheets_metadata if name is None else []:
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet:
            return sheet.name
    missing = "visible worksheet" if name is None else f"sheet {name!r}"
    raise ValueError(f"It has no {missing}, only {checks.listed(book.sheet_names)}.")


def _mark_uncalculated_cells(
    rows: list[list[Any]], cells: list[tuple[int, int]], origin: tuple[int, int], start: int
) -> int:
    """Turn `cells` into error cells, so that they are not imputed, and return how many were."""
    indices = [
        (row, column)
        for row, column in ((row - origin[0], column - origin[1]) for row, column in cells)
        if start <= row < len(rows) and 0 <= column < len(rows[0])
    ]
    for row, column in indices:
        rows[row][column] = _UNCALCULATED
    return len(indices)


def _fill_merged_cells(
    rows: list[list[Any]], ranges: list[CellRange], origin: tuple[int, int], start: int
) -> int:
    """Copy each merged value to the rest of its range, and return the number of cells filled.

    Args:
        origin: The sheet's row and column of `rows[0][0]`.
        start: The index of the table's first row, which may be a header.
    """
    filled_count = 0
    for corners in ranges:
        (top, left), (bottom, right) = ((row - origin[0], col - origin[1]) for row, col in corners)
        if not (0 <= top < len(rows) and 0 <= left < len(rows[0])) or rows[top][left] == "":
            continue
        if top <= start and isinstance(rows[top][left], str):
            right = left  # a name cannot stand for two columns
        for row in rows[max(top, start) : bottom + 1]:
            if all(cell == "" for cell in row):  # a record two rows high is still one record
                continue
            for column in range(left, min(right + 1, len(row))):
                filled_count += row[column] == ""
                row[column] = rows[top][left]
    return filled_count


def _read_ods_ranges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    """The merged ranges of an OpenDocument sheet, which calamine does not report."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"-spanned=" not in content:
        return
    for sheet in ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table"):
        if sheet.get(f"{_ODS_TABLE}name") != sheet_name:
            continue
        top = 0
        for row in sheet.iter(f"{_ODS_TABLE}table-row"):
            left = 0
            for cell in row:
                height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
                if height * width > 1:
                    yield (top, left), (top + height - 1, left + width - 1)
                left += get_count(cell, "columns-repeated")
            top += get_count(row, "rows-repeated")

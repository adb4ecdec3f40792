"""Formulas that a script wrote into an .xlsx file, and that nothing has calculated."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

_CELL_REFERENCE = re.compile(r"([A-Z]+)(\d+)")


def find_uncalculated_cells(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """The zero-based row and column of each such formula. calamine reports them as empty, or 0."""
    with zipfile.ZipFile(path) as archive:
        try:
            workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            content = archive.read(_find_sheet_member(archive, workbook, sheet_name))
        except KeyError:  # another format under this extension
            return []
    # XlsxWriter stores 0 as each formula's result, and asks for a calculation on loading.
    is_stale = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    has_result = rb"<v>(?!0<)[^<]" if is_stale else rb"<v>[^<]"
    if not re.search(rb"</f>(?!%b)" % has_result, content):  # much faster than parsing
        return []
    placeholders = ("", "0") if is_stale else ("",)
    return [
        _parse_reference(reference)
        for cell in ElementTree.fromstring(content).iterfind(".//{*}c[{*}f]")
        if cell.get("t") != "str"  # an empty string is a result
        and cell.findtext("{*}v", "") in placeholders
        and (reference := _CELL_REFERENCE.fullmatch(cell.get("r", "")))
    ]


def _find_sheet_member(
    archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str
) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    identifiers = {
        sheet.get("name"): value
        for sheet in workbook.iterfind(".//{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    }
    target = targets[identifiers[sheet_name]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _parse_reference(reference: re.Match[str]) -> tuple[int, int]:
    column = 0
    for letter in reference[1]:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(reference[2]) - 1, column - 1

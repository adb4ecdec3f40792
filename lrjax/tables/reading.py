"""`read_table`: delimited text, LIBSVM text, Parquet and workbooks."""

import io
import re
import tarfile
import zlib
from dataclasses import replace
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

import chardet
import pyarrow as pa
from pandas.io.common import get_handle

from lrjax.tables.delimited import find_separator, split_cells
from lrjax.tables.dialect import Dialect
from lrjax.tables.header import as_table
from lrjax.tables.large import LargeTable
from lrjax.tables.parquet import SUFFIXES, ParquetFiles
from lrjax.tables.table import LIBSVM_TARGET, Table
from lrjax.tables.words import tidy

_MOST_CELLS = 2**26  # of a Parquet table that is read whole
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "cp1252"
# A list of labels counts too, so that a multi-label file is refused and not read as CSV.
_LIBSVM_LABEL = r"([-+]?[\d.]+([eE][-+]?\d+)?|\d{1,6}(,\d{1,6})+)"
_LIBSVM_LINE = re.compile(
    rf"^[ \t]*{_LIBSVM_LABEL}([ \t]+(\d+|qid):[-+.\deE]+)+[ \t]*(#.*)?$", re.MULTILINE
)
_SNIFFED_CHARACTERS = 2**20


def read_table(path: Path, dialect: Dialect) -> Table:
    """Parquet, workbooks and compression go by the extension; the rest by what the text holds."""
    try:
        if path.suffix.lower() in SUFFIXES or path.is_dir():
            return _read_parquet(path, dialect)
        if path.suffix.lower() in _WORKBOOKS:
            from lrjax.tables.workbook import read_workbook

            return read_workbook(path, dialect)
        text, encoding_notes = _read_text(path, dialect.encoding)
        table = _parse_text(text.split("\n", dialect.skip)[-1], dialect)
        table.notes[:0] = encoding_notes
        return replace(table, missing_column_hint=" ".join(encoding_notes))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None


def _parse_text(text: str, dialect: Dialect) -> Table:
    if dialect.separator is None and _is_libsvm(text[:_SNIFFED_CHARACTERS]):
        return _read_libsvm(text, dialect)
    separator = dialect.separator or find_separator(text, dialect)
    grid, titles = split_cells(text, separator, dialect)
    return as_table(grid, titles, replace(dialect, separator=separator))


def _read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note on its encoding if that was detected and is not UTF-8."""
    content, notes = _read_bytes(path), []
    if encoding is None:
        detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = detected["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf-8"):
            notes.append(f"Read the text as {encoding}; --encoding names another encoding.")
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise ValueError(
            f"It is not {encoding} text. Save it as CSV in UTF-8, or pass its --encoding, "
            "such as cp1250 or shift_jis."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), notes


def _read_bytes(path: Path) -> bytes:
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as file:
            return file.handle.read()
    except (EOFError, LZMAError, BadZipFile, tarfile.TarError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"It is a damaged archive: {error}") from None
    except ImportError as error:
        raise ValueError(str(error)) from None


def _is_libsvm(text: str) -> bool:
    """Whether it begins with a label and not a header, and some line has index:value pairs."""
    first_line = re.search(r"^[ \t]*[^#\s].*", text, re.MULTILINE)
    has_label = first_line and re.match(rf"[ \t]*{_LIBSVM_LABEL}(\s|$)", first_line[0])
    return bool(has_label and _LIBSVM_LINE.search(text))


def _read_libsvm(text: str, dialect: Dialect) -> Table:
    from scipy import sparse
    from sklearn.datasets import load_svmlight_file

    try:
        # Whether a file counts from 0 or from 1, index j is column j, so two files always agree.
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"It is not LIBSVM text, 'label index:value ...': {error}") from None
    return Table.of([LIBSVM_TARGET], [pa.array(y)], dialect, sparse=sparse.csr_array(X))


def _read_parquet(path: Path, dialect: Dialect) -> Table:
    files = ParquetFiles.at(path)
    if not (files.n_rows and files.names):
        raise ValueError("It is empty.")
    names = ["" if name.startswith("__index_level_") else tidy(name) for name in files.names]
    if files.n_rows * len(names) > _MOST_CELLS:
        return LargeTable.over(files, names, dialect)
    return Table.of(names, files.read().columns, dialect)

"""Typed cells, units, ranges, identifiers and encodings give the features of the clean file."""

import gzip
import re
import zipfile
from datetime import timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import lrjax
from lrjax.tables.dialect import Dialect
from lrjax.tables.reading import read_table
from tests import test_tables
from tests.test_tables import BASE, CLEAN, ROWS, assert_clean

read = test_tables.read
SORTED = BASE.assign(ill=ROWS // 100)
INCREASING = np.cumsum(ROWS % 7 + 1)
SCATTERED = ROWS * 7919 % 10007


def write_workbook(path, rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    book.save(path)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rownames", INCREASING),
        ("row.names", SCATTERED),
        ("...1", SCATTERED),
        ("CustomerNumber", ROWS + 1001),
        ("invoice_no", SCATTERED + 50000),
        ("account", INCREASING + 7000),
        ("account", -INCREASING),
        ("account", np.r_[ROWS[:100][::-1], ROWS[100:]] + 1001),
        ("account", pd.array([None, *(ROWS[1:] + 1001)], "Int64")),
        ("account", ROWS + 10**17),
        ("sample", [f"{row + 1001}A" for row in ROWS]),
        ("userID", SCATTERED + 10**18),
        ("patient_id", ROWS // 4),
    ],
)
def test_identifier_is_left_out_and_reported(read, name, values):
    frame = SORTED.assign(**{name: values})
    names, _, _, actions = read(frame)
    assert names == ["x"]
    assert actions[name].startswith("left out: an identifier")
    assert read(frame, f"--target ill --numeric {name}")[0] == ["x", name]


@pytest.mark.parametrize(
    ("frame", "name", "values"),
    [
        (BASE, "income", INCREASING),
        (SORTED, "income", SCATTERED),
        (SORTED, "height", INCREASING / 8),
        (BASE, "year", ROWS + 1800),
        (BASE, "cell_number", SCATTERED),
        (BASE, "NumberOfChildren", ROWS % 5),
        (BASE, "body_mass_index", ROWS % 25 + 15),
        (BASE, "lipid", SCATTERED),
    ],
)
def test_measurement_is_not_an_identifier(read, frame, name, values):
    assert read(frame.assign(**{name: values}))[0] == ["x", name]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("column_type", "word"),
    [
        (pa.float32(), "999.9"),
        (pa.float32(), "999,9"),
        (pa.float32(), "-3.4028235e38"),
        (pa.float32(), "99999999"),
        (pa.float16(), "99.9"),
        (pa.decimal128(10, 1), "999.9"),
        (pa.decimal128(38, 18), "-99.99"),
        (pa.decimal256(50, 30), "999.9"),
    ],
    ids=str,
)
def test_gap_matches_in_parquet_column_type(
    read, tmp_path, monkeypatch, column_type, word, is_streamed
):
    if is_streamed:
        monkeypatch.setattr("lrjax.tables.reading._MOST_CELLS", 0)
    convert = Decimal if pa.types.is_decimal(column_type) else float
    values = pa.array([convert(text) for text in ("1", "2", "4", word.replace(",", "."))])
    table = pa.table({"x": values.cast(column_type, safe=False), "ill": [0, 1, 0, 1]})
    parquet.write_table(table, tmp_path / "a.parquet")
    assert_allclose(read(None, f"--target ill --gap={word}", "a.parquet")[1][:, 0], [1, 2, 4, 2])


def test_gap_matches_widened_float32_but_no_other_number(read, tmp_path):
    frame = pd.DataFrame({"x": [1, 999.89, 1e8, float(np.float32(999.9))], "ill": [0, 1, 0, 1]})
    frame.to_parquet(tmp_path / "a.parquet")
    X = read(None, "--target ill --gap 999.9 99999999", "a.parquet")[1]
    assert_array_equal(X[:, 0], [1, 999.89, 1e8, 999.89])


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_parquet_directory_with_transaction_log_is_refused(read, tmp_path, marker, table_format):
    for path in tmp_path / "lake/table/data/0.parquet", tmp_path / "lake/table" / marker:
        path.parent.mkdir(parents=True)
        BASE.to_parquet(path)
    for directory in "lake", "lake/table", "lake/table/data":
        with pytest.raises(ValueError, match=f"{table_format} format"):
            read(None, name=directory)
        with pytest.raises(ValueError, match=f"{table_format} format"):
            lrjax.parquet_batches(tmp_path / directory, "ill")
    assert read(None, name="lake/table/data/0.parquet")[0] == ["x"]


def test_workbook_numbers_ignore_decimal_mark_of_text(read, tmp_path):
    rows = [
        ["typed", "text", "mixed", "spent", "ill"],
        [1.125, "0,1", 1.125, timedelta(minutes=90), 0],
        [2, "0,2", "2,5", timedelta(hours=30), 1],
        [3.375, "1.000,5", "NA", timedelta(seconds=5), 0],
        [4, "7", 3.375, timedelta(seconds=6), 1],
    ]
    write_workbook(tmp_path / "a.xlsx", rows)
    expected = [[1.125, 2, 3.375, 4], [0.1, 0.2, 1000.5, 7], [1.125, 2.5, 2.5, 3.375]]
    for options in "", "--decimal ,":
        X = read(None, f"--target ill {options}", "a.xlsx")[1]
        assert_array_equal(X.T, [*expected, [5400, 108000, 5, 6]])


def test_workbook_numbers_do_not_settle_ambiguous_text(read, tmp_path):
    rows = [["x", "ill"], [1.5, 0], ["1,250", 1], [2, 0], [3, 1]]
    write_workbook(tmp_path / "a.xlsx", rows)
    with pytest.raises(ValueError, match="decimals or for thousands"):
        read(None, name="a.xlsx")


@pytest.mark.parametrize("seed", range(5))
def test_workbook_with_random_text_cells_gives_exact_numbers(read, tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 10**5, (30, 3)) / 10.0 ** rng.integers(4, size=(30, 3))
    values[0] = 0.5
    cells, is_text = values.astype(object), rng.random(values.shape) < [0, 0.5, 1]
    cells[is_text] = [str(value).replace(".", ".,"[seed % 2]) for value in values[is_text]]
    margin = [None] * seed
    rows = [[*margin, *row, index % 2] for index, row in enumerate(cells)]
    write_workbook(tmp_path / "a.xlsx", [*[[]] * seed, [*margin, "a", "b", "c", "ill"], *rows])
    assert_array_equal(read(None, name="a.xlsx")[1], values)


def test_workbook_merged_cells_fill_their_rows(read, tmp_path):
    rows = [
        [None, "Trial results"],
        [None, "dose", "site", "score", "ill"],
        [None, 10, "a", 1, "no"],
        [None, None, None, 2, None],
        [None, None, "b", 3, "yes"],
        [None, 20, None, 4, "yes"],
        [],
        [None, 70, "b", 5, "no"],
    ]
    merged_ranges = "B1:E1", "B3:B5", "C3:C4", "C5:C6", "E3:E4", "B6:B7", "B8:B30"
    write_workbook(tmp_path / "a.xlsx", rows, merged_ranges)
    names, X, target, _ = read(None, name="a.xlsx")
    assert names == ["dose", "site=a", "score"]
    assert_array_equal(X.T, [[10, 10, 10, 20, 70], [1, 1, 0, 0, 0], [1, 2, 3, 4, 5]])
    assert target.y.tolist() == [0, 0, 1, 1, 0]


def test_ods_merged_cells_fill_their_rows(read, tmp_path):
    def format_number(value, attributes=""):
        return f'<table:table-cell office:value-type="float" office:value="{value}" {attributes}/>'

    rows = [
        format_number(0) + format_number(10, 'table:number-rows-spanned="2"'),
        format_number(1) + "<table:covered-table-cell/>",
        format_number(0) + format_number(20),
        format_number(1) + format_number(70),
    ]
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>'
    body += "".join(f"<table:table-row>{margin}{row}</table:table-row>" for row in rows)
    namespace = "urn:oasis:names:tc:opendocument:xmlns"
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{namespace}:office:1.0" '
            f'xmlns:table="{namespace}:table:1.0"><office:body><office:spreadsheet>'
            f'<table:table table:name="data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert_array_equal(read(None, "--target 3", "a.ods")[1][:, 0], [10, 10, 20, 70])


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_workbook_default_sheet_is_first_visible(read, tmp_path, state):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        BASE[:9].to_excel(book, sheet_name="old", index=False)
        BASE[:20].to_excel(book, sheet_name="data", index=False)
        book.sheets["old"].sheet_state = state
    assert len(read(None, name="a.xlsx")[1]) == 20
    assert len(read(None, "--target ill --sheet old", "a.xlsx")[1]) == 9
    with pytest.raises(ValueError, match="--sheet chooses another sheet: 'old'"):
        read(None, "--target outcome", "a.xlsx")


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("time", ["2024-01-01 12:30", "01.02.2024 12:30", "20240101 12:30"])
def test_csv_ending_in_time_is_not_libsvm(tmp_path, time, has_header):
    frame = BASE[["ill", "x"]].assign(seen=time)
    frame.to_csv(tmp_path / "a.csv", index=False, header=has_header)
    table = read_table(tmp_path / "a.csv", Dialect())
    assert_array_equal(table.columns[table.find("2")].numbers("."), BASE.x)


def test_libsvm_with_several_labels_is_refused(read):
    with pytest.raises(ValueError, match="not LIBSVM"):
        read("1,2 3:1\n0 1:1\n", "")


@pytest.mark.parametrize(
    "levels",
    [
        ["<30", "30-50", ">50"],
        ["0", "1", "2", "3+"],
        ["0", "1", "2", "3 or more", "unknown"],
        ["<=50K", ">50K"],
        ["≤ 1.5", "> 1.5"],
        ["<$10,000", "$10,000-$20,000", "$20,000+"],
        ["(0.0, 0.5]", "(0.5, 1.0]"],
        ["0%", "1-10%", "11\u201350%", ">50%"],
        [*(f"{age}-{age + 4}" for age in range(0, 85, 5)), "85+"],
        [f"{age} to {age + 4} years" for age in range(0, 85, 5)],
    ],
    ids=lambda levels: levels[-1],
)
def test_ranges_are_categories(read, levels):
    frame = BASE.assign(band=np.resize(levels, 200))
    names, X, *_ = read(frame)
    assert len(names) == len(levels)
    for name, column in zip(names[1:], X.T[1:], strict=True):
        assert_array_equal(column, frame.band == name.removeprefix("band="))


@pytest.mark.parametrize(
    ("texts", "unit", "expected"),
    [
        (
            ["$7,360.53", "-$5.00", "$-6", "($1,200.50)", "$ (7)", "8"],
            "$",
            [7360.53, -5, -6, -1200.5, -7, 8],
        ),
        (["12%", "-0.5 %", "0", "100%"], "%", [12, -0.5, 0, 100]),
        (["1.234,50 €", "7\u00a0000\u00a0€", "\u22123,25€"], "€", [1234.5, 7000, -3.25]),
        (["-R$ 5", "(R$ 6)", "R$ 7"], "R$", [-5, -6, 7]),
        (["Rs. 5", "Rs. 7.5"], "Rs.", [5, 7.5]),
        (["USD 5", "7 USD"], "USD", [5, 7]),
        ([f"{mass}.5 kg" for mass in range(20)], "kg", np.arange(20) + 0.5),
    ],
)
def test_numbers_with_unit_are_read_and_reported(read, texts, unit, expected):
    frame = pd.DataFrame({"x": np.resize(texts, 200), "ill": ROWS % 2})
    _, X, _, actions = read(frame)
    assert_array_equal(X[:, 0], np.resize(expected, 200))
    assert actions == {"x": f"numbers in {unit!r}"}


def test_number_with_unit_can_be_ambiguous_or_missing(read):
    frame = pd.DataFrame({"x": ["$1,200", "$950", "$-999", "NA"], "ill": [0, 1, 0, 1]})
    with pytest.raises(ValueError, match="decimals or for thousands"):
        read(frame)
    X = read(frame, "--target ill --decimal . --gap -999")[1]
    assert_array_equal(X[:, 0], [1200, 950, 1075, 1075])


@pytest.mark.parametrize(
    ("content", "name", "encoding"),
    [
        (CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), "a.txt", "utf-16"),
        (("\ufeff" + CLEAN).encode("utf-16-be"), "a.csv", "utf-16"),
        (CLEAN.encode("cp1252"), "a.csv", "windows-1252"),
        (gzip.compress(CLEAN.encode("cp1252")), "a.csv.gz", "windows-1252"),
        (CLEAN.encode("utf-8-sig"), "a.csv", None),
        (CLEAN.encode(), "a.csv", None),
    ],
    ids=["unicode text", "big-endian", "cp1252", "compressed", "utf-8-sig", "utf-8"],
)
def test_encoding_is_detected_and_reported(read, tmp_path, content, name, encoding):
    assert_clean(read(content, name=name))
    notes = read_table(tmp_path / name, Dialect()).notes
    assert [encoding in note.lower() for note in notes] == [True] * bool(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_detection_reads_whole_file(read, encoding):
    text = "town,ill\n" + "Oslo,0\nOslo,1\n" * 20000 + "Genève,1\n"
    assert read(text.encode(encoding))[0] == ["town=Genève"]


def test_explicit_encoding_is_not_replaced(read):
    with pytest.raises(ValueError, match="not utf-8 text"):
        read(CLEAN.encode("cp1252"), "--target ill --encoding utf-8")


@pytest.mark.parametrize(
    ("cell", "text"), [("#DIV/0!", "#DIV/0!"), ("#REF!", "#REF!"), ("=1+1", "#UNCALCULATED!")]
)
def test_workbook_error_cell_is_not_imputed(read, tmp_path, cell, text):
    values = [1, cell, 3, "#N/A", 8, 9]
    rows = [[None, value, index % 2] for index, value in enumerate(values)]
    write_workbook(tmp_path / "a.xlsx", [[], [None, "x", "ill"], *rows])
    with pytest.raises(ValueError, match=f"data row 2 has '{text}'"):
        read(None, name="a.xlsx")
    X = read(None, f"--target ill --gap {text}", "a.xlsx")[1]
    assert_array_equal(X[:, 0], [1, 5.5, 3, 5.5, 8, 9])


@pytest.mark.parametrize(
    ("cell", "is_stale", "expected"),
    [
        ("><f>1-1</f><v>0</v>", True, "#UNCALCULATED!"),
        ("><f>1-1</f>", False, "#UNCALCULATED!"),
        ("><f>1-1</f><v>0</v>", False, "0"),
        ("><f>1/2</f><v>0.5</v>", True, "0.5"),
        (' t="str"><f>""</f><v></v>', False, ""),
    ],
)
def test_workbook_formula_has_its_stored_result(tmp_path, cell, is_stale, expected):
    write_workbook(tmp_path / "source.xlsx", [["x", "ill"], [1, 0], ["=1-1", 1]])
    with (
        zipfile.ZipFile(tmp_path / "source.xlsx") as source,
        zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive,
    ):
        for name in source.namelist():
            text = re.sub("><f>1-1</f><v ?(/|></v)>", cell, source.read(name).decode())
            archive.writestr(name, text if is_stale else text.replace('fullCalcOnLoad="1"', ""))
    table = read_table(tmp_path / "a.xlsx", Dialect())
    assert table.columns["x"].written.to_pylist() == ["1", expected]
    assert any("no stored result" in note for note in table.notes) == expected.startswith("#")


def test_missing_column_error_names_detected_encoding(read):
    frame = pd.DataFrame({"город": ["Москва", "Казань"] * 2, "диагноз": [0, 1, 1, 0]})
    content = frame.to_csv(index=False).encode("cp1251")
    with pytest.raises(ValueError, match="as Windows-1252; --encoding names another"):
        read(content, "--target диагноз --header")
    assert read(content, "--target диагноз --encoding cp1251")[0] == ["город=Москва"]

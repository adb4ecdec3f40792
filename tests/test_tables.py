"""Files as people save them give the clean file's features, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from lrjax.cli.options import parse
from lrjax.cli.source import Source

CLEAN = """dose,pay,town,ill
1.5,1200.5,Genève,yes
2,41,Oslo,no
-0.25,,Oslo,yes
3,63000,San Remo,no
4.125,7,,no
5,8,Oslo,yes
"""
NAMES = ["dose", "pay", "town=Genève", "town=San Remo", "town=(gap)"]
MATRIX = [
    [1.5, 1200.5, 1, 0, 0],
    [2, 41, 0, 0, 0],
    [-0.25, 41, 0, 0, 0],
    [3, 63000, 0, 1, 0],
    [4.125, 7, 0, 0, 1],
    [5, 8, 0, 0, 0],
]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def rewritten(gap="", **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(
        [c or gap for c in r] for r in csv.reader(CLEAN.splitlines())
    )
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, options="--target ill", name="data.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = parse(["fit", str(tmp_path / name), *options.split()])
        source = Source.of(arguments)
        encoding, done = source.encoding(source.weights, arguments)
        return encoding.names, encoding.matrix(source.table), source.target, done

    return read


def assert_clean(found, names=NAMES):
    assert found[0] == names
    assert_array_equal(found[1], MATRIX)
    assert (found[2].classes, found[2].y.tolist()) == (["no", "yes"], [1, 0, 1, 0, 0, 1])


RESAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "dots for thousands": EUROPEAN.replace("1200", "1.200").replace("63000", "63.000"),
    "commas for thousands": CLEAN.replace("1200.5", '"1,200.5"').replace("63000", '"63,000"'),
    "spaces": rewritten("NA", delimiter=" ")
    .replace(" ", " \t ")
    .replace("San \t Remo", "San Remo"),
    "quoted": rewritten(quoting=csv.QUOTE_ALL),
    "quoted and spaced": rewritten(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n2,", "\n\n,,,\n  \n2,") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing in the header": HEADER + ",\n" + BODY,
    "title": "Trial results\n\n" + CLEAN,
    "padded title": "Trial results,,,\nExported,2020-01-01,,\n,,,\n" + CLEAN,
    "remarks": "# from the trial, second part, draft\n" + CLEAN,
    "NumPy's header": "# " + rewritten("NA", delimiter=" "),
    "R's row names": "\n".join(
        f'"{number}" ' * (number > 0) + line
        for number, line in enumerate(rewritten(delimiter=" ", quoting=csv.QUOTE_ALL).splitlines())
    ),
    "a line break in a cell": CLEAN.replace("San Remo", '"San\nRemo"'),
    "sep line": "sep=;\n" + EUROPEAN,
    "spellings": CLEAN.replace("8,Oslo,yes", "8, OSLO.,Yes ").replace("ève", "e\u0300ve"),
    "signs": CLEAN.replace("-", "\u2212").replace("41", "+4.1e1"),
    **{f"gap {gap}": rewritten(gap) for gap in ("?", "NA", "n/a", "NaN", "NULL", ".")},
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_gives_the_clean_one_s_features(read, form):
    assert_clean(read(RESAVED[form]))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(read, suffix, module):
    packed = module.compress(EUROPEAN.encode())
    assert_clean(read(packed, name=f"data.txt.{suffix}"))
    for damaged in packed[:40], b"plain text":
        with pytest.raises(ValueError, match="damaged archive"):
            read(damaged, name=f"data.txt.{suffix}")


def test_parquet_and_workbooks(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.set_axis([9, 3, 4, 7, 1, 0]).astype({"town": "category"}).to_parquet(
        tmp_path / "a.parquet"
    )
    assert_clean(read(None, name="a.parquet"))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="cover")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Trial results"
    assert_clean(read(None, "--target ill --sheet data", "a.xlsx"))
    for options, message in ("", "'cover' is empty"), ("--sheet x", "only cover, data"):
        with pytest.raises(ValueError, match=message):
            read(None, f"--target ill {options}", "a.xlsx")
    for name in "a.parquet", "a.xlsx":
        with pytest.raises(ValueError, match="not a whole"):
            read((tmp_path / name).read_bytes()[:-30], name=name)


@pytest.mark.parametrize("target", ["last", "4", "-1", "column4"])
def test_no_header(read, target):
    names = ["column1", "column2", *(name.replace("town", "column3") for name in NAMES[2:])]
    assert_clean(read(BODY, f"--target {target}"), names)


def test_a_header_is_told_from_data_with_no_numbers_or_with_numbers_for_names(read):
    words = "red,yes\nblue,no\nred,no\nred,yes\n"
    assert len(read(words, "--target last")[1]) == len(read("hue,ill\n" + words)[1]) == 4
    assert read("400,410,ill\n1,2,0\n4,1,1\n3,3,1\n2,7,0\n")[0] == ["400", "410"]
    assert read("0,1,2\n1,2,0\n4,1,1\n3,3,1\n2,7,0\n", "--target 2")[0] == ["0", "1"]
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("about 1,2,0\n4,1,1\n3,3,1\n2,7,0\n", "--target last")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.replace(",", ":"), "--separator :"),
        ("a,b,c,d\n" + CLEAN, "--skip 1"),
        (CLEAN.replace("-0.25,", "-0.25,-999.0"), "--gap -999"),
        (CLEAN.replace("-0.25,", "-0.25,5"), "--gap PAY=5"),
        (CLEAN.replace("-0.25,", "-0.25,unknown"), "--gap Unknown"),
    ],
)
def test_options_settle_what_the_file_does_not(read, content, options):
    assert_clean(read(content, f"--target ill {options}"))


def test_a_mark_that_may_be_either_is_asked_about(read):
    text = "x;ill\n1,500;a\n2,250;b\n3;a\n4;b\n"
    for either in text, text.replace(",", "."), text.replace(",", ".").replace(";", "\t"):
        with pytest.raises(ValueError, match="decimals or for thousands"):
            read(either)
    assert read(text, "--target ill --decimal ,")[1][0] == 1.5
    assert read(text, "--target ill --decimal .")[1][0] == 1500


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("ill", "illl"), "Did you mean 'illl'?"),
        (CLEAN.replace("pay", "ill"), "2 columns are named 'ill'"),
        (CLEAN.replace("41", "4l"), "'pay' should hold numbers, but data row 2 has '4l'"),
        (CLEAN.replace("41", "#DIV/0!"), "data row 2 has '#DIV/0!'"),
        (CLEAN.replace("41", "inf"), "data row 2 has 'inf'"),
        (CLEAN.replace("41", '"4,1"'), "with '.' for decimals"),
        (CLEAN.replace("Oslo,no", "Oslo,"), "missing in 1 of 6 rows, first in data row 2"),
        (CLEAN.replace("8,Oslo,yes", "8,Oslo,yse"), "'yse' only once, in data row 6"),
        (CLEAN.replace("no", "yes"), "only one class"),
        (CLEAN.replace("41,", "41,7,"), "Line 3 has 5 cells where the other rows have 4"),
        (CLEAN.replace("41,", ""), "Line 3 has 3 cells"),
        (CLEAN[:-8], "Line 7 has 3 cells"),
        (CLEAN.replace("dose,", ""), "Line 1 has 3 cells"),
        (CLEAN.replace("Remo,no", 'Remo,"no'), "never closed"),
        (CLEAN.replace("41,Oslo", '41,"Oslo').replace("Remo", 'Remo 12" x'), "never closed"),
        (CLEAN.replace("41,Oslo", '41,"Oslo').replace("Remo", 'Remo"'), "never closed"),
        (CLEAN + "Total,5,,3\n", "row of totals"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("x,ill\n" + "".join(f"{i},{i / 7}\n" for i in range(50)), "does not look like classes"),
        (HEADER, "no rows of data"),
        ("", "empty"),
        ("1 3:1 2:1\n0 1:1\n", "not LIBSVM"),
    ],
)
def test_a_message_names_the_cause(read, content, message):
    with pytest.raises(ValueError) as caught:
        read(content)
    assert message in str(caught.value)


ROWS = np.arange(200)
BASE = pd.DataFrame({"x": np.sin(ROWS), "ill": ROWS % 2})


@pytest.mark.parametrize(
    "column",
    [
        [f"{'$€'[row % 2]}{row % 7}" for row in ROWS],
        [f"{row % 7}%" if row else "0.5" for row in ROWS],
        [f"{row % 30 + 1} {'kg' if row else 'lb'}" for row in ROWS],
        [f"{row % 30 + 1}{'k' if row > 5 else ''}" for row in ROWS],
        [f"({row % 7})" for row in ROWS],
        *([form.format(row % 30 + 10) for row in ROWS] for form in ("0:{}:00", "{}.0D+00")),
        ["below limit" if row % 10 else row for row in ROWS],
        [row % 5 / 4 or "<0.1" for row in ROWS],
        [row % 40 or "<1" for row in ROWS],
    ],
)
def test_numbers_never_silently_become_categories(read, column):
    with pytest.raises(ValueError, match=r"'odd' should hold numbers.*--categorical or --drop"):
        read(BASE.assign(odd=column))
    names = read(BASE.assign(odd=column), "--target ill --categorical odd")[0]
    assert len(names) == len(set(column))


def test_identifiers_free_text_and_dates_are_left_out_and_said_to_be(read):
    frame = BASE.assign(
        row=ROWS + 1,
        patient_id=ROWS * 7919 % 10007,
        paid=ROWS * 7919 % 10007,
        code=[f"P-{row}" for row in ROWS],
        remark=[f"Seen on ward {row}, and well" for row in ROWS],
        seen=[f"2020-01-{row % 9 + 10}" for row in ROWS],
        left=[f"{row % 20 + 1}-Jan-21" for row in ROWS],
        same="word",
    )
    names, _, _, done = read(frame)
    assert names == ["x", "paid"]
    assert [name for name in frame if done.get(name, "").startswith("left out")] == list(done)
    assert len(done) == 7
    assert read(frame, "--target ill --numeric row --drop x paid")[0] == ["row"]


def test_many_levels_are_pooled_and_a_wide_matrix_is_sparse(read, monkeypatch):
    frame = BASE.assign(word=[f"w{min(row, 199 - row) % 80}" for row in ROWS])
    names, dense, _, done = read(frame, "--target ill --max-levels 40")
    assert (len(names), names[-1]) == (41, "word=(other)")
    assert "rarest 40 pooled" in done["word"]
    assert dense[:, -1].sum() == 80
    monkeypatch.setattr("lrjax.tables.encoding._DENSE_ENTRIES", 0)
    wide = read(frame, "--target ill --max-levels 40")[1]
    assert sparse.issparse(wide)
    assert_array_equal(wide.toarray(), dense)


def test_the_target_s_name_picks_the_separator_and_the_header(read):
    frame = BASE.assign(tags=["a|b", "c|d"] * 100, none=np.nan).rename(columns={"x": "#"})
    assert read(frame)[0] == ["#", "tags=c|d"]


def test_durations_are_seconds_in_any_unit(read, tmp_path):
    for unit in "s", "ns":
        spent = (ROWS % 7).astype("m8[s]").astype(f"m8[{unit}]")
        BASE.assign(spent=spent).to_parquet(tmp_path / "a.parquet")
        assert_array_equal(read(None, name="a.parquet")[1][:, 1], ROWS % 7)


def test_case_can_be_kept_and_a_gap_word_can_be_a_class(read):
    frame = BASE.assign(gene=np.array(["AA", "Aa", "aa"])[ROWS % 3], ill=["NA", "EU"] * 100)
    names, _, target, _ = read(frame, "--target ill --keep-case --classes NA EU")
    assert names == ["x", "gene=Aa", "gene=aa"]
    assert target.y[:2].tolist() == [0, 1]


def test_numeric_classes_are_sorted_as_numbers_however_they_are_spelt(read):
    target = read(BASE.assign(ill=["10", "2", "+2.000", "1e1", "-1"] * 40))[2]
    assert (target.classes, target.y[:5].tolist()) == (["-1", "2", "10"], [2, 1, 1, 2, 0])


def test_libsvm_keeps_only_the_indices_in_use(read):
    names, X, target, _ = read("# remark\n-1\n+1 2:0.5 2000000000:1\n1 2:3\n-1 7:1\n", "", "a.txt")
    assert names == ["feature 2", "feature 7", "feature 2000000000"]
    assert X.toarray().tolist() == [[0, 0, 0], [0.5, 0, 1], [3, 0, 0], [0, 1, 0]]
    assert target.y.tolist() == [0, 1, 1, 0]


def test_any_floats_survive_any_dialect_exactly(read):
    rng = np.random.default_rng(0)
    for _ in range(30):
        values = rng.normal(size=(30, 3)) * 10.0 ** rng.integers(-8, 9, 3)
        separator, decimal = rng.choice([",.", ";,", ";.", "\t,", "\t.", " .", " ,", "|."])
        header = bool(rng.integers(2))
        frame = pd.DataFrame(values, columns=list("abc")).assign(ill=ROWS[:30] % 2)
        text = frame.to_csv(index=False, sep=separator, decimal=decimal, header=header)
        assert_array_equal(read(text, "--target last")[1], values, f"{separator!r} {decimal!r}")

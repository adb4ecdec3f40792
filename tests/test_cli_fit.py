"""`lrjax fit` and `lrjax predict`."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import lrjax
from lrjax.cli import main
from lrjax.cli.fit_report import OUTPUT_FILES
from lrjax.cli.rows import hold_out
from tests.reference import base_data, class_data, newton

pytestmark = pytest.mark.filterwarnings("ignore:Column 'age' has no value")  # FRAME has gaps

X, Y = base_data()
FRAME = pd.DataFrame(
    {
        "id": np.arange(600) + 1,
        "dose": X[:, 0] / 1000,
        "age": np.where(np.arange(600) % 10 == 0, np.nan, 50 + 10 * X[:, 1]),
        "sex": np.where(X[:, 2] > 0.3, "f", "m"),
        "ill": np.array(["no", "yes"])[Y],
    }
)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)

    def run(words, status=0):
        assert main(words.split()) == status, capfd.readouterr().err
        return capfd.readouterr()

    return run


def table(output):
    return pyarrow.csv.read_csv(io.BytesIO(output.out.encode())).to_pandas()  # exact floats


def metric(output, name):
    return float(re.search(rf"\b{name} +(\S+)", output.out)[1])


@pytest.mark.parametrize("raw_units", [False, True])
def test_the_fit_is_the_optimum_on_imputed_and_encoded_columns(run, raw_units):
    said = run(
        f"fit data.csv --target ILL --test-size 0 --C 0.1 --save m {'--raw-units' * raw_units}"
    )
    features = np.c_[FRAME.dose, FRAME.age.fillna(FRAME.age.median()), FRAME.sex == "f"]
    scale = 1 if raw_units else np.r_[features.std(axis=0)[:2], 1]
    expected = newton(features / scale, Y, 10 / 600)[1]
    predicted = table(run("predict m data.csv --keep id"))
    assert predicted.columns.tolist() == ["id", "prediction", "p_no", "p_yes"]
    assert_allclose(predicted[["p_no", "p_yes"]], expected, atol=1e-7)
    assert_array_equal(predicted.prediction == "yes", expected[:, 1] > 0.5)
    assert_array_equal(lrjax.load("m").predict_proba(FRAME), predicted[["p_no", "p_yes"]])
    for words in "id: left out", "age: 60 gaps filled", "sex: 2 levels", "training rows", "sex=f":
        assert words in said.out
    assert metric(said, "log_loss") == pytest.approx(log_loss(Y, expected), abs=1e-4)


def test_held_out_rows_take_no_part_in_the_model(run):
    held_out = np.flatnonzero(hold_out(Y, np.ones(600), 0.2, 0))
    assert (
        FRAME.ill[held_out].value_counts().to_dict()
        == round(FRAME.ill.value_counts() / 5).to_dict()
    )
    changed = FRAME.copy()
    changed.loc[held_out, ["dose", "age", "sex"]] = [9, 1000, "x"]
    changed.to_csv("changed.csv", index=False)
    said = run("fit data.csv --target ill --threshold f1 --save a")
    run("fit changed.csv --target ill --threshold f1 --save b")
    assert run("predict a data.csv").out == run("predict b data.csv").out
    expected = log_loss(Y[held_out], lrjax.load("a").predict_proba(FRAME.iloc[held_out]))
    assert metric(said, "log_loss") == pytest.approx(expected, abs=1e-4)


def test_a_test_file_weights_and_balance(run):
    weights = np.arange(600) % 3
    FRAME.assign(w=weights).to_csv("train.csv", index=False)
    FRAME.assign(w=1)[::-1][:99].to_csv("test.csv", index=False)
    options = "--target ill --weights w --balanced --penalty none --drop age --numeric id --save m"
    said, model = run(f"fit train.csv --test test.csv {options}"), lrjax.load("m")
    balanced = weights / np.bincount(Y, weights)[Y]
    expected = newton(np.c_[FRAME.id, FRAME.dose, FRAME.sex == "f"], Y, 0, balanced)[1]
    assert_allclose(model.predict_proba(FRAME), expected, atol=1e-7)
    assert metric(said, "log_loss") == pytest.approx(log_loss(Y[-99:], expected[-99:]), abs=1e-4)


def test_counts_equal_repeated_rows_and_are_held_out_in_part(run):
    frame, counts = FRAME.drop(columns="id"), np.where(FRAME.sex == "f", 3, 1) + (FRAME.age > 60)
    frame.assign(n=counts).to_csv("counts.csv", index=False)
    frame.loc[frame.index.repeat(counts)].to_csv("repeats.csv", index=False)
    run("fit counts.csv --target ill --weights n --test-size 0 --alpha 30 --save a")
    run("fit repeats.csv --target ill --test-size 0 --alpha 30 --save b")
    assert_allclose(*(lrjax.load(name).predict_proba(FRAME) for name in "ab"), atol=1e-7)
    held = hold_out(np.arange(8) % 2, np.full(8, 1000.0), 0.2, 0, are_counts=True)
    assert abs(held - 200).max() < 50


def test_predict_says_what_it_fills_in_and_never_guesses_another_decimal_mark(run, tmp_path):
    FRAME.to_csv("german.tsv", index=False, sep="\t", decimal=",")
    run("fit german.tsv --target ill --test-size 0 --save m")

    def predict(*rows, status=0):
        (tmp_path / "new.tsv").write_text(
            "\n".join(["dose age sex version", *rows]).replace(" ", "\t")
        )
        return run("predict m new.tsv", status)

    assert predict("0 49,500 m 1.2").out == predict("0 49.5 m Total").out
    assert "--decimal" in predict("0 49.500 m 1", status=1).err
    said = predict("0 NA NA 1", "0 50 m 1").err
    assert "'age' has no value in 1 of 2 rows" in said
    assert "'sex' has no value in 1 of 2 rows. Those count as 'm'" in said


def test_a_threshold_is_stored_and_can_be_replaced(run):
    run("fit data.csv --target ill --test-size 0 --threshold 0.2 --save m")
    for options, threshold in ("", 0.2), ("--threshold 0.7", 0.7):
        predicted = table(run(f"predict m data.csv {options}"))
        assert_array_equal(predicted.prediction == "yes", predicted.p_yes >= threshold)
    run("fit data.csv --target ill --test-size 0 --costs 9 1 --save m")
    assert lrjax.load("m").threshold > 0.75


def test_predict_matches_columns_by_name_and_names_a_new_level(run):
    run("fit data.csv --target ill --test-size 0 --gap -1 --save m")
    clean = table(run("predict m data.csv"))
    other = FRAME[["sex", "age", "dose"]].assign(extra="?").rename(columns=str.upper).fillna(-1)
    other.to_csv("other.csv", index=False, sep=";", decimal=",")
    pd.testing.assert_frame_equal(table(run("predict m other.csv")), clean)
    other[:1].to_csv("one.csv", index=False)
    pd.testing.assert_frame_equal(table(run("predict m one.csv")), clean[:1])
    other.assign(SEX="x").to_csv("new.csv", index=False)
    assert (
        "'SEX' has 'x', for which the model has no coefficient" in run("predict m new.csv", 1).err
    )
    other.rename(columns={"AGE": "ages"}).to_csv("typo.csv", index=False)
    assert "Did you mean 'ages'?" in run("predict m typo.csv", 1).err


def test_with_no_header_the_target_may_be_left_out(run):
    frame = FRAME[["dose", "ill", "sex", "age"]]
    frame.to_csv("all.txt", index=False, header=False, sep="\t")
    run("fit all.txt --target 2 --test-size 0 --save m")
    clean = table(run("predict m all.txt"))
    frame.drop(columns="ill")[:1].to_csv("one.txt", index=False, header=False)  # its age is a gap
    pd.testing.assert_frame_equal(table(run("predict m one.txt")), clean[:1])
    frame[["sex", "dose", "age", "ill"]].to_csv("words.txt", index=False, header=False)
    run("fit words.txt --target last --test-size 0 --save w")
    Path("gaps.txt").write_text("m,,\nf,0.001,40\nm,0,50\n")
    assert len(table(run("predict w gaps.txt"))) == 3
    frame[["dose", "age"]].to_csv("few.txt", index=False, header=False)
    assert "The model needs 4" in run("predict m few.txt", 1).err


@pytest.mark.slow
def test_ordinal_and_softmax(run):
    features, y = class_data(600, 3, 3)
    pd.DataFrame(features, columns=list("abc")).assign(k=np.array(["lo", "mid", "hi"])[y]).to_csv(
        "k.csv"
    )
    assert "--classes, lowest first" in run("fit k.csv --target k --ordinal", 1).err
    assert "two classes" in run("fit k.csv --target k --threshold 0.3", 1).err
    options = "--target k --classes lo mid hi --raw-units --test-size 0 --save m"
    for flag, kind in ("", lrjax.LogisticRegression), ("--ordinal", lrjax.OrdinalRegression):
        said = run(f"fit k.csv {options} {flag}")
        predicted = table(run("predict m k.csv"))[["p_lo", "p_mid", "p_hi"]]
        assert_allclose(predicted, kind().fit(features, y).predict_proba(features), atol=1e-9)
        assert ("(lo | mid)" in said.out) == ("quadratic_kappa" in said.out) == bool(flag)


@pytest.mark.slow
def test_cross_validation_and_the_figures_that_apply(run, tmp_path):
    said = run("fit data.csv --target ill --drop sex --cv 3 --out report")
    assert "chosen on 3 folds" in said.out
    figures = {path.stem: imread(path).std() for path in tmp_path.glob("report/*.png")}
    assert {path.name for path in tmp_path.glob("report/*")} == set(OUTPUT_FILES)
    assert {"cross-validation", "path", "boundary", "odds-ratios"} < figures.keys()
    assert min(figures.values()) > 0
    assert pd.read_csv("report/coefficients.csv").feature.tolist() == ["dose", "age", "(intercept)"]


def test_summary_is_that_of_regress(run):
    FRAME.assign(ward=np.arange(600) % 40).to_csv("data.csv", index=False)
    said = run("fit data.csv --target ill --summary --cluster ward --out report --save m")
    frame = FRAME.assign(ward=np.arange(600) % 40)
    expected = lrjax.regress("ill ~ dose + age + I(sex == 'f')", frame, cluster="ward")
    assert_allclose(pd.read_csv("report/coefficients.csv", index_col=0), expected.table, rtol=1e-8)
    assert "Left out 60 rows with a gap" in said.out
    assert "540 observations in 36 clusters" in said.out
    complete = FRAME.dropna()
    assert_allclose(
        lrjax.load("m").predict_proba(complete)[:, 1], expected.predict(complete).probability
    )


def test_users_text_stays_text_in_a_spreadsheet(run):
    FRAME.assign(ill=np.array(["-1", "=1+1"])[Y], id="@x").to_csv("odd.csv", index=False)
    run("fit odd.csv --target ill --test-size 0 --save m")
    run("predict m odd.csv --keep id --out p.csv")
    written = pd.read_csv("p.csv")
    assert (set(written.prediction), set(written.id)) == ({"-1", "'=1+1"}, {"'@x"})


def test_predict_takes_a_saved_estimator(run):
    frame = FRAME[["dose", "id", "age"]].fillna(50)
    model = lrjax.LogisticRegression().fit(frame, FRAME.ill)
    lrjax.save(model, "m")
    frame.to_csv("whole.csv", index=False)
    assert_allclose(table(run("predict m whole.csv")).p_yes, model.predict_proba(frame)[:, 1])
    assert "'age' has 60 missing" in run("predict m data.csv", 1).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit absent.csv --target y", "absent.csv: No such file"),
        ("fit . --target y", "directory"),
        ("fit data.csv", "with --target. It has columns 'id', 'dose'"),
        ("fit data.csv --target il", "Did you mean 'ill'?"),
        ("fit data.csv --target ill --drop doze", "Did you mean 'dose'?"),
        ("fit data.csv --target ill --weights age", "weight in data row 1 is missing"),
        ("fit data.csv --target ill --classes no maybe", "has 'yes', but the classes are"),
        ("fit data.csv --target ill --save data.csv", "would be overwritten"),
        ("fit metrics.csv --target ill --out .", "would be overwritten"),
        ("fit data.csv --target ill --gap doze=0", "Did you mean 'dose'?"),
        ("fit data.csv --target ill --save absent/m", "no such directory"),
        ("predict data.csv data.csv", "not a model that lrjax saved"),
    ],
)
def test_a_mistake_gets_a_message(run, words, message):
    FRAME.to_csv("metrics.csv")
    assert message in run(words, 1).err
    assert len(pd.read_csv("data.csv")) == 600


@pytest.mark.parametrize(
    "words",
    [
        "--alpha 1 --cv",
        "--penalty none --C 1",
        "--test-size 1",
        "--threshold 2",
        "--encoding zip",
        "--summary --cv",
        "--firth",
        "--sampling-weights",
    ],
)
def test_bad_usage_exits_with_two(words):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "data.csv", "--target", "y", *words.split()])


@pytest.mark.slow
def test_a_closed_pipe_ends_predict_quietly(run):
    run("fit data.csv --target ill --test-size 0 --save m")
    command = [sys.executable, "-m", "lrjax", "predict", "m", "/dev/stdin"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        _, errors = process.communicate(FRAME.dropna().to_csv().encode())
    assert (process.returncode, errors) == (141, b"")


@pytest.mark.parametrize(
    ("name", "options", "n_rows", "accuracy"),
    [
        ("titanic.csv", "--target Survived", 891, 0.77),
        ("adult.csv.gz", "--target income", 48842, 0.84),
        ("horseColicTraining.txt", "--target last", 299, 0.6),
        ("a9a.svm.bz2", "", 32561, 0.84),
    ],
)
@pytest.mark.slow
def test_public_files_as_they_are(run, data_folder, monkeypatch, name, options, n_rows, accuracy):
    saved, save = [], lrjax.save
    monkeypatch.setattr(lrjax, "save", lambda *given: (saved.append(given[0]), save(*given)))
    said = run(f"fit {data_folder / name} {options} --save m")
    assert "converged" in said.out
    assert metric(said, "accuracy") > accuracy
    reloaded = run(f"predict m {data_folder / name}")
    assert len(table(reloaded)) == n_rows
    monkeypatch.setattr("lrjax.cli.predict.load", lambda _: saved[0])
    assert run(f"predict m {data_folder / name}").out == reloaded.out

"""Prediction refuses, or reports, input that does not mean what the training file meant."""

import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import lrjax
from lrjax.cli.rows import hold_out
from tests import test_cli_fit
from tests.test_cli_fit import FRAME, table

run = test_cli_fit.run
FIT = "fit data.csv --target ill --test-size 0 --save m"
COMPLETE = FRAME.fillna(50)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_predict_refuses_recoded_levels(run, monkeypatch, is_streamed):
    run(FIT)
    if is_streamed:
        monkeypatch.setattr("lrjax.tables.reading._MOST_CELLS", 0)
    FRAME.replace({"m": "male", "f": "female"}).to_parquet("recoded.parquet")
    FRAME.assign(sex="m").to_csv("baseline.csv")
    error = run("predict m recoded.parquet --out p.csv", 1).err
    for text in "'female', 'male'", "levels are 'm', 'f'", "--unseen-levels baseline":
        assert text in error
    assert not Path("p.csv").exists()
    output = run("predict m recoded.parquet --unseen-levels baseline")
    assert "warning: Column 'sex' has 'female', 'male'" in output.err
    assert output.out == run("predict m baseline.csv").out


def test_predict_pools_new_level_if_model_has_other(run):
    run(f"{FIT} --max-levels 1")
    FRAME.replace({"f": "x"}).to_csv("new.csv")
    output = run("predict m new.csv")
    assert "count as (other)" in output.err
    assert output.out == run("predict m data.csv").out


def test_fit_refuses_recoded_levels_in_test_file(run):
    FRAME.replace({"f": "female"}).to_csv("test.csv")
    command = "fit data.csv --target ill --test test.csv"
    assert "In test.csv: Column 'sex' has 'female'" in run(command, 1).err
    assert "count as the first" in run(f"{command} --unseen-levels baseline").err


def test_predict_accepts_level_that_fit_held_out(run):
    frame = FRAME.copy()
    frame.loc[hold_out(test_cli_fit.Y, np.ones(600), 0.2, 0).argmax(), "sex"] = "x"
    frame.to_csv("data.csv", index=False)
    assert "'x' only outside the training rows" in run("fit data.csv --target ill --save m").out
    frame.replace({"x": "m"}).to_csv("baseline.csv", index=False)
    output = run("predict m data.csv")
    assert "has 'x', for which the model has no coefficient. Those rows count as 'm'" in output.err
    assert output.out == run("predict m baseline.csv").out
    frame.replace({"f": "female"}).to_csv("recoded.csv", index=False)
    assert "has 'female', for which" in run("predict m recoded.csv", 1).err


def test_predict_refuses_level_that_only_unlabelled_rows_have(run):
    pd.concat([FRAME, FRAME[:1].assign(sex="female", ill=None)]).to_csv("data.csv", index=False)
    run(f"{FIT} --drop-unlabelled")
    assert "has 'female', for which" in run("predict m data.csv", 1).err


def test_table_model_refuses_new_levels_and_reports_imputation(run):
    run(FIT)
    model = lrjax.load("m")
    for predict in model.predict, model.predict_proba:
        with pytest.raises(ValueError, match=r"has 'x'.*unseen_levels=\"baseline\""):
            predict(COMPLETE.assign(sex="x"))
        with pytest.raises(ValueError, match="unseen_levels must be"):
            predict(COMPLETE, unseen_levels="ignore")
        with pytest.warns(UserWarning, match="has 'x'"):
            actual = predict(COMPLETE.assign(sex="x"), unseen_levels="baseline")
        assert_array_equal(actual, predict(COMPLETE.assign(sex="m")))
        for name, missing in ("age", np.nan), ("age", None), ("sex", None):
            with pytest.warns(UserWarning, match=f"'{name}' has no value in 600 of 600") as caught:
                predict(COMPLETE.assign(**{name: missing}))
            assert caught[0].filename == __file__


def test_table_model_matches_any_frame_by_name(run):
    run(FIT)
    model, reversed_frame = lrjax.load("m"), COMPLETE.iloc[:, ::-1]
    mixed = COMPLETE.astype(object)
    mixed.loc[0, "age"] = "50"
    with warnings.catch_warnings(action="error"):
        expected = model.predict_proba(COMPLETE)
    for frame in (
        pa.table(reversed_frame),
        pl.from_pandas(reversed_frame),
        dict(reversed_frame),
        COMPLETE.astype("category"),
        mixed,
    ):
        assert_array_equal(model.predict_proba(frame), expected)
    for frame, message in (
        (dict(COMPLETE) | {"age": COMPLETE.age[::-1]}, r"frame\['age'\] have different indexes"),
        (dict(COMPLETE) | {"age": [50]}, "'age' has length 1"),
        (COMPLETE.rename(columns={"id": "age"}), "2 columns are named 'age'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict_proba(frame)


def test_predict_requires_unit_of_training_file(run):
    plain = COMPLETE.round({"age": 2, "dose": 6})
    frame = plain.assign(age=plain.age.map("${}".format), dose=plain.dose.map("{:f}%".format))
    frame.to_csv("units.csv", index=False)
    plain.to_csv("data.csv", index=False)
    run(FIT)
    assert "age: numbers in '$'" in run("fit units.csv --target ill --test-size 0 --save u").out
    expected = run("predict m data.csv").out
    assert run("predict u units.csv").out == expected
    frame.assign(age=plain.age).to_csv("bare.csv")
    assert run("predict u bare.csv").out == expected
    frame.assign(age="€5").to_csv("euros.csv")
    assert "in '€', but the model was fitted on numbers in '$'" in run("predict u euros.csv", 1).err
    assert "'dose' has numbers with no unit" in run("predict u data.csv", 1).err
    assert "'dose' has numbers in '%'" in run("predict m units.csv", 1).err


def test_predict_keeps_positions_in_headerless_workbook(run):
    frame = COMPLETE[["age", "dose", "sex", "ill"]]
    frame.to_csv("train.csv", index=False, header=False)
    run("fit train.csv --target last --test-size 0 --save m")
    rows = frame[:9].assign(age=None)
    rows.to_csv("rows.csv", index=False, header=False)
    expected = table(run("predict m rows.csv"))
    for cells, options in (rows, {}), (rows.iloc[:, :3], {}), (rows, {"startcol": 2}):
        cells.to_excel("rows.xlsx", index=False, header=False, **options)
        pd.testing.assert_frame_equal(table(run("predict m rows.xlsx")), expected)


def test_predict_refuses_workbook_whose_last_column_may_be_empty(run):
    frame = COMPLETE.assign(ill=test_cli_fit.Y, sex=1 * (FRAME.sex == "f"))
    frame = frame[["ill", "dose", "sex", "age"]]
    frame.to_csv("train.csv", index=False, header=False)
    run("fit train.csv --target first --test-size 0 --save m")
    frame[:9].assign(age=None).to_excel("rows.xlsx", index=False, header=False)
    assert "may be the target or a feature" in run("predict m rows.xlsx", 1).err
    frame.iloc[:9, 1:].to_excel("rows.xlsx", index=False, header=False)
    expected = table(run("predict m train.csv"))[:9]
    pd.testing.assert_frame_equal(table(run("predict m rows.xlsx")), expected)


def test_predict_keeps_every_digit_of_decimal_column(run):
    run(FIT)
    COMPLETE[:1].assign(id=[Decimal(10**25 + 1)]).to_parquet("row.parquet")
    assert f"\n{10**25 + 1}," in run("predict m row.parquet --keep id").out


def test_summary_names_columns_that_cost_rows(run):
    note = np.where(FRAME.id % 3 == 0, np.sin(FRAME.id), -9.5)
    FRAME.assign(note=note).to_csv("data.csv", index=False, sep=";", decimal=",")
    output = run("fit data.csv --target ill --summary --drop sex --gap -9.5").out
    assert "Left out 420 rows with a gap, in 'note' (400), 'age' (60). --drop" in output
    FRAME.assign(note=FRAME.dose.where(FRAME.age.isna())).to_csv("data.csv", index=False)
    error = run("fit data.csv --target ill --summary", 1).err
    assert "No row is complete" in error
    assert "'note' (540), 'age' (60)" in error


@pytest.mark.slow
def test_predict_refuses_recoded_titanic(run, data_folder):
    run(f"fit {data_folder / 'titanic.csv'} --target Survived --save m")
    frame = pd.read_csv(data_folder / "titanic.csv").replace({"male": "M", "female": "F"})
    frame.to_csv("recoded.csv")
    assert "'Sex' has 'F', 'M'" in run("predict m recoded.csv", 1).err

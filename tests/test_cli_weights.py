"""`lrjax fit --weights`: counts equal repeated rows, and sampling weights stay with their rows."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import lrjax
from lrjax.cli.rows import hold_out
from tests import test_cli_fit, test_tables
from tests.test_cli_fit import FRAME, Y

run, read = test_cli_fit.run, test_tables.read

# Admissions to the six largest departments at Berkeley in 1973 (Bickel, Hammel and O'Connell).
ADMISSIONS = pd.MultiIndex.from_product(
    [list("ABCDEF"), ["Male", "Female"], ["Admitted", "Rejected"]],
    names=["Dept", "Gender", "Admit"],
).to_frame(index=False)
ADMISSIONS["Freq"] = [
    *(512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391),
    *(138, 279, 131, 244, 53, 138, 94, 299, 22, 351, 24, 317),
]
WEIGHTS = 100.0 * (np.arange(600) % 7 + 1)


def assert_counts_equal_repeated_rows(run, frame, options):
    """Compare the models and everything printed, and return the output for the counts."""
    frame.to_csv("rows.csv", index=False)
    counted = run(f"fit rows.csv --weights Freq --save counted {options}").out
    frame.loc[frame.index.repeat(frame.Freq)].drop(columns="Freq").to_csv("rows.csv", index=False)
    repeated = run(f"fit rows.csv --save repeated {options}").out
    assert_allclose(*(lrjax.load(name).params.coef for name in ("counted", "repeated")), atol=1e-6)
    without_weights = re.sub(r"Weights: .*\n.*\n", "", counted)
    assert without_weights.partition("Saved")[0] == repeated.partition("Saved")[0]
    return counted


def test_counts_give_split_and_output_of_repeated_rows(run):
    frame = FRAME.drop(columns="id").assign(Freq=np.arange(600) % 4)
    frame.loc[::17, "sex"] = None
    frame.loc[0, "ill"] = "never observed"
    output = assert_counts_equal_repeated_rows(run, frame, "--target ill")
    assert "Freq, read as counts: 600 rows stand for 900 observations" in output
    assert "720 rows to fit, 180 held out" in output


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--test-size 0", "--seed 3", "--balanced"])
def test_counts_give_cross_validation_of_repeated_rows(run, options):
    output = assert_counts_equal_repeated_rows(run, ADMISSIONS, f"--target Admit --cv {options}")
    assert "Admitted (1,755), Rejected (2,771)" in output
    assert 20 < np.exp(lrjax.load("counted").coefficients.loc["Dept=F", "coefficient"]) < 32


def test_counts_decide_what_is_rare(read):
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "ill": list("abca"), "n": 50})
    assert read(frame, "--target ill --weights n")[2].counts.tolist() == [100, 50, 50]
    rows = np.arange(1, 60)
    frame = pd.DataFrame({"state": rows // 2, "name": rows}).map("s{}".format)
    names = read(frame.assign(ill=rows % 2, n=50), "--target ill --weights n")[0]
    assert [name.partition("=")[0] for name in names] == ["state"] * 29


@pytest.mark.parametrize("scale", [1, 10**9])
def test_hold_out_divides_counts_but_not_sampling_weights(scale):
    weights = WEIGHTS * scale
    counts = hold_out(Y, weights, 0.2, 0, are_counts=True)
    assert ((counts > 0) & (counts < weights)).all()
    assert_allclose(np.bincount(Y, counts), np.bincount(Y, weights) / 5, rtol=1e-4)
    assert_array_equal(hold_out(Y, weights, 0.2, 0), weights * hold_out(Y, np.ones(600), 0.2, 0))


def test_summary_with_sampling_weights_gives_sandwich_errors(run, monkeypatch):
    monkeypatch.setattr("lrjax.cli.fit_report.FitReport._figures", lambda *_: [])
    frame = FRAME.assign(w=WEIGHTS).dropna()
    frame.to_csv("data.csv", index=False)
    X = np.c_[frame.dose, frame.age, frame.sex == "f", np.ones(len(frame))]
    model = sm.GLM(1 * (frame.ill == "yes"), X, sm.families.Binomial(), freq_weights=frame.w).fit()
    scores = X * (frame.w * model.resid_response).to_numpy()[:, None]
    bread = model.cov_params().to_numpy()
    command = "fit data.csv --target ill --weights w --summary --out report"
    for option, expected, message in (
        ("", model.bse, r"read as counts.*\n.*pass --sampling-weights"),
        ("--sampling-weights", np.diag(bread @ scores.T @ scores @ bread) ** 0.5, "540 rows to"),
    ):
        assert re.search(message, run(f"{command} {option}").out)
        errors = pd.read_csv("report/coefficients.csv", index_col=0).se
        assert_allclose(errors[["dose", "age", "sex=f"]], expected[:3], rtol=1e-5)


@pytest.mark.slow
def test_sampling_weights_give_cross_validation_of_fractional_weights(run):
    FRAME.assign(w=WEIGHTS).to_csv("integers.csv", index=False)
    FRAME.assign(w=WEIGHTS / 1024).to_csv("fractions.csv", index=False)
    options = "--target ill --weights w --cv 3"
    integers = run(f"fit integers.csv {options} --sampling-weights --save a").out
    fractions = run(f"fit fractions.csv {options} --save b").out
    for output in integers, fractions:
        assert "480 rows to fit, 120 held out" in output
        assert "w, read as sampling weights" in output
    assert_allclose(lrjax.load("a").params.coef, lrjax.load("b").params.coef, rtol=1e-6)


def test_hold_out_of_large_counts_is_stratified_exactly():
    y, weights = np.array([0, 0, 1, 1, 2, -1]), np.array([3e6, 2e6, 4, 6, 1, 0])
    for seed in range(5):
        counts = hold_out(y, weights, 0.2, seed, are_counts=True)
        assert np.bincount(y + 1, counts).tolist() == [0, 10**6, 2, 0]

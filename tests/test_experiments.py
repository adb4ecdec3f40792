"""Each experiment's finding, at a small size, and the published numbers that they reproduce."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "experiments"


@pytest.fixture
def load(monkeypatch):
    """Import from the folder, as a script in it would."""
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.fixture
def run(load, tmp_path):
    """Run an experiment as a command, check its figures, and return its findings."""

    def run(name, options="", file=None):
        out = tmp_path / "new" / "folder"
        argv = [*([str(file)] if file else []), *options.split(), "--out", str(out)]
        findings = load("command_line").run(load(name).main, argv)
        saved = sorted(out.iterdir())
        shown = sorted((ROOT / "docs" / "experiments").glob(f"{name}*"))
        assert [path.name for path in saved] == [path.name for path in shown]
        assert all(matplotlib.image.imread(path)[..., :3].std() > 0.05 for path in saved)
        return findings

    return run


def test_six_points(run, capsys):
    probabilities, fits = run("six_points")
    assert probabilities.round(6).tolist() == [0.304323, 0.880161]
    assert fits.loc["penalised intercept"].round(5).tolist() == [0.73462, 0.69479, -0.03643]
    assert "at (0, -1) is 0.304323" in capsys.readouterr().out


def test_iris(run):
    reports = run("iris")
    assert reports["Two species"].classes == ["setosa", "versicolor"]
    assert reports["Two species"].metrics["accuracy"] == 1
    assert reports["Softmax"].confusion.to_numpy().tolist() == [[10, 0, 0], [0, 8, 2], [0, 2, 8]]
    assert reports["One against the rest"].metrics["accuracy"] == pytest.approx(0.8)


def test_diagnosis_of_breast_cancer(run):
    optimum, peer = (row for _, row in run("diagnosis").iterrows())
    assert optimum["confusion"] == [[84, 3], [2, 54]]
    assert peer["steps"] == 100
    assert peer["objective"] > 1.1 * optimum["objective"]


def test_diagnosis_of_diabetes(run, data_folder):
    optimum, peer = (row for _, row in run("diagnosis", file=data_folder / "pima.csv").iterrows())
    assert optimum["confusion"] == [[106, 21], [30, 35]]
    assert round(optimum["roc_auc"], 4) == 0.7813
    assert peer["confusion"] == [[107, 20], [29, 36]]
    assert peer["steps"] == 100
    assert peer["objective"] > optimum["objective"]


@pytest.mark.slow
def test_l1_keeps_the_features_and_drops_the_noise(run):
    _, table = run("feature_selection", "--repeats 10")
    best, weakest = table.loc[table["balanced accuracy"].idxmax()], table.iloc[-1]
    assert best["features kept"] == 1
    assert best["noise kept"] < 0.35
    assert weakest["noise kept"] > 0.6
    assert best["balanced accuracy"] > weakest["balanced accuracy"] + 0.03


@pytest.mark.slow
def test_l1_on_harringtons_points(run, data_folder):
    fits, _ = run("feature_selection", "--repeats 2", data_folder / "testSet.txt")
    assert fits.loc["free intercept", ["x1", "x2"]].round(4).tolist() == [1.0659, -1.7857]
    assert round(fits.loc["free intercept", "intercept"], 3) == 13.051
    assert round(fits.loc["penalised intercept", "intercept"], 2) == 9.04
    np.testing.assert_allclose(fits.loc["LIBLINEAR"], fits.loc["penalised intercept"], 1e-5)


@pytest.mark.slow
def test_scaling_allows_larger_steps_and_smaller_gaps_at_every_batch_size(run):
    raw, scaled = run("batch_and_step_size", "--epochs 20 --seeds 2").values()
    assert raw.optimum.value == scaled.optimum.value
    assert (scaled.table["step_size"] > 1e4 * raw.table["step_size"]).all()
    assert (scaled.table["final_gap"] < raw.table["final_gap"] / 5).all()
    for race in raw, scaled:
        assert race.table["final_gap"].idxmax() == "Full-batch"
        assert race.table["step_size"]["SGD"] < race.table["step_size"]["Mini-batch of 32"]


@pytest.mark.slow
def test_crosses_and_polynomials_bend_the_boundary_and_bins_withstand_outliers(run):
    accuracy = run("nonlinear_features", "--repeats 6")["mean"]
    clean, lost = accuracy["Clean"], accuracy["Clean"] - accuracy["Outliers"]
    assert (np.diff(clean[["Linear", "Bins", "Crossed bins", "Cubic"]]) > 0.02).all()
    assert (lost[["Bins", "Crossed bins"]].abs() < 0.015).all()
    assert lost["Cubic"] > 0.03


@pytest.mark.slow
def test_each_other_loss_fails_in_its_own_way(run, capsys):
    table, slices, histories = run("why_cross_entropy", "--repeats 4")
    clean, right, wrong = (table["mean"][data] for data in table.index.unique(0))
    best_possible = norm.cdf(np.sqrt(2))
    np.testing.assert_allclose(clean.drop("Perceptron"), best_possible, atol=0.015)
    assert clean.idxmin() == "Perceptron"
    assert right["Linear regression"] < right["Cross-entropy"] - 0.1
    assert wrong["Cross-entropy"] < wrong["Squared sigmoid"] - 0.03

    is_concave_somewhere = (slices.diff().diff() < -1e-3).any()
    assert list(slices.columns[is_concave_somewhere]) == ["Squared sigmoid"]
    assert capsys.readouterr().out.count("not convex") == 1
    assert slices.idxmin()["Cross-entropy"] == 1  # so descent ran for long enough
    assert list(slices.columns[slices.idxmin() == 0]) == ["Perceptron"]
    assert histories.loc[100, "Cross-entropy"] > 0.9
    assert histories.loc[100, "Squared sigmoid"] < 0.2


def test_more_negatives_move_precision_but_not_roc(run):
    table = run("class_imbalance", "--positives 500 --repeats 5").xs("mean", axis=1, level=1)
    few, many = table["1 negative to 1"], table["10 negatives to 1"]
    np.testing.assert_allclose(table.loc["roc_auc"], norm.cdf(1), atol=0.015)
    assert many["average_precision"] < few["average_precision"] - 0.3
    hits, false_alarms = few["recall"], 10 * (1 - few["specificity"])
    assert many["precision"] == pytest.approx(hits / (hits + false_alarms), abs=0.02)


@pytest.mark.slow
def test_the_ordinal_model_wins_only_where_its_assumption_holds(run):
    difference = run("ordered_ratings", "--rows 250 --repeats 4")["Difference"].droplevel("rows")
    standard_errors = difference["mean"] / difference["sem"]
    assert standard_errors["Proportional odds"] < -3
    assert standard_errors["A polarising feature"] > 3


@pytest.mark.slow
def test_a_penalty_for_each_feature_beats_any_one_but_flatters_its_validation_rows(load):
    script, rng = load("penalty_per_feature"), np.random.default_rng(0)
    (X, y), test = script.generate(rng, 400), script.generate(rng, 5000)
    untuned = [script.tune(np.full(40, one), X, y, test, 0)[1] for one in script.STRENGTHS]
    strengths, curve = script.tune(np.full(40, 0.02), X, y, test, 40)
    assert curve["Test"].iloc[-1] < pd.concat(untuned)["Test"].min() - 0.02
    assert np.median(strengths[5:]) > 50 * np.median(strengths[:5])
    fall = curve.iloc[0] - curve.iloc[-1]
    assert fall["Validation"] > fall["Test"] + 0.02


@pytest.mark.slow
def test_a_penalty_for_each_feature_lies_between_one_l2_and_one_l1(run):
    table, _, _ = run("penalty_per_feature", "--repeats 10")
    assert (np.diff(table["mean"][["One L1", "L2 per feature", "One L2"]]) > 0.003).all()


@pytest.mark.slow
def test_influence_finds_the_mistakes_that_the_fit_has_learnt(run):
    options = "--rows 300 --trusted-rows 300 --repeats 2"  # one shape, so one compilation
    table = run("mislabelled_rows", options).xs("mean", axis=1, level=1)
    found, accuracy = (table[name].xs(10, level="checked") for name in ["found", "accuracy"])
    scattered, one_digit = found["Scattered mistakes"], found["One digit always wrong"]
    assert (scattered.drop("Random order") > 0.5).all()
    assert (found[:, "Random order"] < 0.2).all()
    assert one_digit["Influence"] > one_digit["Own loss"] + 0.3
    mended = accuracy["One digit always wrong"]
    assert mended["Influence"] > mended["Own loss"] + 0.03


@pytest.mark.slow
def test_confidences_lower_the_error_and_reveal_the_noise_rate(run, load, monkeypatch):
    script = load("label_noise")
    two = {name: script.OBJECTIVES[name] for name in ["Cross-entropy", script.LEARNT]}
    monkeypatch.setattr(script, "OBJECTIVES", two)  # each of the others would compile
    _, gains, rates = run("label_noise", "--percent-flipped 10 30 --repeats 5")
    np.testing.assert_allclose(rates["mean"], [10, 30], atol=2.5)
    assert gains.loc[30, (script.LEARNT, "mean")] > 1


@pytest.mark.slow
def test_of_the_shipped_losses_only_the_bounded_one_withstands_flips(run):
    _, gains, _ = run("label_noise", "--percent-flipped 25")
    saved = gains.loc[25].xs("mean", level=1)
    assert (saved[["Focal", "Label smoothing"]].abs() < 0.3).all()
    assert saved["Generalised cross-entropy"] > 0.5
    assert saved["Cross-entropy weighted by confidence"] > 0.5
    assert saved.idxmax() == "Confidence and a learnt rate"


@pytest.mark.parametrize("text", ["x1,x2,y\n1.5,2,0\n3,-4,1\n", "1.5\t2\t0\n3\t-4\t1\n"])
def test_a_data_file_may_lack_names(load, tmp_path, text):
    (tmp_path / "rows").write_text(text)
    X, y = load("data_file").read(tmp_path / "rows")
    pd.testing.assert_frame_equal(X, pd.DataFrame({"x1": [1.5, 3], "x2": [2.0, -4]}))
    assert y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("", "Cannot read"),
        ("a,y\nred,0\nblue,1\n", "table of numbers"),
        ("a,y\n1,1\n2,2\n", "labels 0 and 1"),
    ],
)
def test_a_bad_data_file_gets_a_message(load, tmp_path, text, message):
    if text is not None:
        (tmp_path / "rows").write_text(text)
    with pytest.raises(SystemExit, match=message):
        load("data_file").read(tmp_path / "rows")


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [path.name for path in sorted(FOLDER.glob("*.py")) if '"__main__"' in path.read_text()],
)
def test_a_script_runs_with_no_arguments_from_any_folder(script, tmp_path):
    command = [sys.executable, "-W", "error::UserWarning", FOLDER / script]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    assert list((tmp_path / "lrjax-experiments").glob("*.png"))

"""Metrics, callbacks and checkpoints."""

import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import brier_score_loss, log_loss

import lrjax
from lrjax import Status, train
from tests.reference import base_data, objective_for

X, Y = base_data()
RIDGE = objective_for(2, lrjax.L2(0.01))


def run(features=X, rate=0.05, **options):
    return train(RIDGE, features, Y, optax.adam(rate), **{"batch_size": 32, "epochs": 9} | options)


def test_metrics_are_weighted_means_on_both_sets_of_rows():
    metrics = {"nll": "log_loss", "brier": "brier_score", "sure": lambda p, truth: p @ truth > 0.8}
    weights = np.arange(600) % 3
    found = run(metrics=metrics, sample_weight=weights, validation=(X[:520], Y[:520]))
    last, p = found.history.iloc[-1], RIDGE.model.predict_proba(found.params, X)
    assert last["nll"] == pytest.approx(log_loss(Y, p, sample_weight=weights))
    assert last["validation_brier"] == pytest.approx(brier_score_loss(Y[:520], p[:520, 1]))
    assert last["sure"] == pytest.approx(np.average(p[range(600), Y] > 0.8, weights=weights))
    for bad, message in (
        ({"epoch": "log_loss"}, "own column"),
        ("auc", "AUC"),
        (lambda p, t: p, "one number"),
    ):
        with pytest.raises(ValueError, match=message):
            run(metrics=bad)


def test_a_callback_sees_each_epoch_and_may_end_the_run():
    seen = []
    stopped = run(record_every=500, callback=lambda so_far: seen.append(so_far) or len(seen) == 4)
    assert [so_far.n_iter for so_far in seen] == [19, 38, 57, 76]
    assert stopped.status == Status.STOPPED_EARLY
    assert_array_equal(stopped.params.coef, run(epochs=4).params.coef)


def test_results_record_their_settings():
    settings = run(seed=7).settings
    assert (settings["seed"], settings["batch_size"], settings["jax"]) == (7, 32, jax.__version__)
    assert lrjax.solve(RIDGE, X, Y, tol=1e-5).settings["device"] == jax.devices()[0].device_kind


@pytest.mark.parametrize("record_every", [None, 7])
def test_an_interrupted_run_resumes_bit_for_bit(tmp_path, record_every):
    def interrupt(so_far):
        if so_far.n_iter == 57:
            raise KeyboardInterrupt

    options = {"checkpoint": tmp_path / "run.npz", "record_every": record_every}
    with pytest.raises(KeyboardInterrupt):
        run(**options, callback=interrupt)
    seen, whole = [], run(record_every=record_every, callback=lambda _: None)
    for resumed in run(**options, callback=seen.append), run(**options, callback=seen.append):
        assert_array_equal(resumed.params.coef, whole.params.coef)
        assert resumed.history.equals(whole.history)
    assert len(seen) == 6


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_parameters(tmp_path):
    script = (
        "import os, signal, sys, tests.conftest, tests.test_long_runs as t\n"
        "def die(so_far): so_far.n_iter == 57 and os.kill(os.getpid(), signal.SIGKILL)\n"
        "t.run(checkpoint=sys.argv[1], checkpoint_seconds=0, callback=die)"
    )
    path, seen = tmp_path / "run.npz", []
    done = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parent.parent)
    assert done.returncode == -9
    assert_array_equal(run(checkpoint=path, callback=seen.append).params.coef, run().params.coef)
    assert len(seen) == 6


def test_another_run_s_file_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "run.npz"
    run(checkpoint=path)
    before = path.read_bytes()
    for change in {"seed": 1}, {"rate": 0.051}, {"epochs": 10}, {"features": X[::-1]}:
        with pytest.raises(ValueError, match="another run"):
            run(checkpoint=path, **change)
    with pytest.raises(ValueError, match="another run"):
        other = objective_for(2, lrjax.L2(0.01 + 1e-8))
        train(other, X, Y, optax.adam(0.05), batch_size=32, epochs=9, checkpoint=path)
    assert path.read_bytes() == before
    for other in before[:500], b"notes":
        path.write_bytes(other)
        with pytest.raises(ValueError, match="damaged, or is not"):
            run(checkpoint=path)
        assert path.read_bytes() == other


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_format_still_resumes(version, tmp_path):
    """Each was written after three epochs, when its format was new. Never write it again."""
    path, seen = (
        shutil.copy(Path(__file__).parent / f"saved/{version}-checkpoint.npz", tmp_path),
        [],
    )
    assert_allclose(run(checkpoint=path, callback=seen.append).params.coef, run().params.coef)
    assert len(seen) == 6

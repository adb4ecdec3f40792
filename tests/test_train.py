import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from scipy.stats import chisquare

import lrjax
from lrjax.training import intervals
from lrjax.training.shuffle import shuffled
from tests import reference
from tests.reference import base_data, class_data, draw_labels, objective_for

RIDGE = objective_for(2, lrjax.L2(0.01))


def gap(result, objective, X, y, **options):
    return float(result.value) / lrjax.solve(objective, X, y, **options).value - 1


def epoch_order(n_rows, seed, epoch):
    key = np.uint32(seed)
    return np.asarray(shuffled(jnp.arange(n_rows), n_rows, key, epoch))


@pytest.mark.parametrize("batch_size", [None, 1, 16])
@pytest.mark.parametrize(("n_classes", "shuffle"), [(2, False), (2, True), (3, True)])
def test_textbook_sgd_matches_numpy_step_for_step(batch_size, n_classes, shuffle):
    X, y = class_data(50, 3, n_classes)
    X = X * [1, 3, 0.5] + 1
    rate, l2, size = 0.05, 0.1, batch_size or 50
    targets = y if n_classes == 2 else np.eye(n_classes)[y]
    coef, intercept = np.zeros((3, *targets.shape[1:])), np.zeros(targets.shape[1:])
    values = [np.log(n_classes)]
    for epoch in range(3):
        order = epoch_order(50, 7, epoch) if shuffle else np.arange(50)
        for start in range(0, 50, size):
            rows = order[start : start + size]
            scores = X[rows] @ coef + intercept
            residual = (expit(scores) if n_classes == 2 else softmax(scores, axis=1)) - targets[
                rows
            ]
            coef = coef - rate * (X[rows].T @ residual + len(rows) * l2 * coef) / size
            intercept = intercept - rate * residual.sum(axis=0) / size
            values.append(reference.value(lrjax.Params(coef, intercept), X, y, l2))
    options = {"batch_size": batch_size, "epochs": 3, "seed": 7, "shuffle": shuffle}
    objective = objective_for(n_classes, lrjax.L2(l2))
    run = lrjax.train(
        objective, X, y, optax.sgd(rate), standardize=False, record_every=1, **options
    )
    assert_allclose(run.history["objective"], values, rtol=1e-12)
    assert_allclose(run.params.coef, coef, rtol=1e-11)
    assert_allclose(run.params.intercept, intercept, rtol=1e-11)
    assert (run.status, run.n_iter, run.converged) == (
        lrjax.Status.FINISHED,
        len(values) - 1,
        False,
    )


@pytest.mark.parametrize("n_rows", [2, 3, 17, 1025, 65_537])
def test_each_epoch_is_a_permutation(n_rows):
    assert_array_equal(np.sort(epoch_order(n_rows, 0, 5)), np.arange(n_rows))


@pytest.mark.parametrize("n_rows", [7, 30])
def test_neighbouring_rows_land_independently(n_rows):
    orders = jax.vmap(lambda epoch: shuffled(jnp.arange(2), n_rows, 1, epoch))(jnp.arange(30_000))
    counts = np.bincount(orders[:, 0] * n_rows + orders[:, 1], minlength=n_rows**2)
    assert chisquare(counts[~np.eye(n_rows, dtype=bool).ravel()]).pvalue > 1e-3


@pytest.mark.parametrize("batch_size", [1, 700])
@pytest.mark.filterwarnings("ignore:The coefficients barely moved")
def test_every_row_counts_once_an_epoch_by_its_weight(batch_size):
    X, y = base_data(5003)
    weights, rate = np.arange(5003) % 5, 1e-9
    options = {"batch_size": batch_size, "epochs": 1, "standardize": False}
    run = lrjax.train(RIDGE, X, y, optax.sgd(rate), sample_weight=weights, **options)
    expected = rate * X.T @ (weights / weights.mean() * (y - 0.5)) / batch_size
    assert_allclose(run.params.coef, expected, rtol=1e-5)


def test_the_seed_alone_decides_the_run(monkeypatch):
    def fit(seed, **options):
        return lrjax.train(RIDGE, *base_data(), batch_size=32, epochs=9, seed=seed, **options)

    first = fit(1).params.coef
    assert not np.array_equal(fit(2).params.coef, first)
    assert_array_equal(fit(1, record_every=7).params.coef, first)
    monkeypatch.setattr(intervals, "_FIRST_INTERVAL_MULTIPLICATIONS", 1)
    assert_array_equal(fit(1).params.coef, first)


@pytest.mark.parametrize("batch_size", [None, 1, 32])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_the_default_gets_near_the_optimum_on_raw_columns(batch_size, n_classes):
    X, y = class_data(600, 5, n_classes)
    X = X * [12, 4e4, 1e-5, 1e5, 0] + [40, 6e4, 0, 1.7e9, 3]
    objective = objective_for(n_classes, lrjax.L2(1e-3))
    run = lrjax.train(objective, X, y, batch_size=batch_size)
    assert gap(run, objective, X, y) < 1e-3
    assert run.value == pytest.approx(reference.value(run.params, X, y, 1e-3), rel=1e-9)


def test_sorted_rows_with_a_short_last_batch():
    X, y = base_data(1025)
    X, y = X[np.argsort(y)], np.sort(y)
    assert gap(lrjax.train(RIDGE, X, y, batch_size=128), RIDGE, X, y) < 1e-4


def test_weights_offsets_and_no_intercept_reach_their_optimum():
    X, y = base_data()
    objective = objective_for(2, lrjax.L2(0.01), fit_intercept=False)
    extras = {"sample_weight": np.arange(600) % 4, "offset": X[:, 1] ** 2}
    run = lrjax.train(objective, X + 1, y, batch_size=32, **extras)
    assert run.params.intercept == 0
    assert gap(run, objective, X + 1, y, **extras) < 1e-4


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15)),
        optax.chain(optax.clip(1.0), optax.adam(optax.cosine_decay_schedule(0.2, 100))),
        optax.inject_hyperparams(optax.sgd)(learning_rate=2.0),
        optax.chain(optax.sgd(2.0), optax.contrib.reduce_on_plateau()),
        optax.chain(optax.add_noise(1e-12, 0.5, jax.random.key(0)), optax.sgd(2.0)),
    ],
)
@pytest.mark.slow
def test_any_optimiser_works(optimizer):
    X, y = base_data()
    assert gap(lrjax.train(RIDGE, X, y, optimizer), RIDGE, X, y) < 1e-4


@pytest.mark.parametrize("convert", [np.float32, jnp.asarray])
def test_float32_stays_float32(convert):
    X, y = base_data()
    run = lrjax.train(RIDGE, convert(X), y, optax.lbfgs(), epochs=20)
    assert type(run.params.coef) is type(convert(X))
    assert run.params.coef.dtype == np.float32
    assert abs(gap(run, RIDGE, X, y)) < 1e-6


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [
        (None, None),
        (None, 1),
        (optax.sgd(0.02), 1),
        (optax.adam(0.01), 1),
        (optax.adam(0.01), 32),
        (optax.adam(0.05), None),
        (optax.lbfgs(), None),
    ],
)
@pytest.mark.slow
def test_l1_ends_at_the_optimum_with_its_zeros(optimizer, batch_size, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 30))
    y = draw_labels(rng, X[:, :3] @ [2, -1.5, 1])
    X *= np.geomspace(0.5, 2, 30)
    objective = objective_for(2, lrjax.ElasticNet(0.03 / l1_ratio, l1_ratio))
    run = lrjax.train(objective, X, y, optimizer, batch_size=batch_size, epochs=30)
    best = lrjax.solve(objective, X, y).params
    assert np.count_nonzero(best.coef) < 15
    assert_array_equal(run.params.coef == 0, best.coef == 0)
    assert_allclose(run.params.coef, best.coef, atol=1e-3)
    last = run.history.iloc[-1]
    assert (last["objective"], last["step"]) == (run.value, run.n_iter)
    assert last["epoch"] == len(run.history) - 1  # closing steps count as passes


@pytest.mark.slow
def test_full_batch_adam_needs_no_closing_steps_to_find_the_l1_optimum():
    X, y = class_data(600, 12, 3)
    objective = objective_for(3, lrjax.L1(0.04))
    run = lrjax.train(objective, X, y, optax.adam(0.02), epochs=500, closing_steps=0)
    best = lrjax.solve(objective, X, y).params
    assert_array_equal(run.params.coef == 0, best.coef == 0)
    assert_allclose(run.params.coef, best.coef, atol=1e-4)
    assert run.params.intercept.sum() == pytest.approx(0, abs=1e-12)


def test_history_starts_at_step_zero_and_describes_the_run():
    X, y = base_data()
    held_X, held_y = base_data(200, seed=1)
    start = lrjax.Params(np.array([0.1, 0.2, 0.3]), 0.4)
    options = {"batch_size": 250, "epochs": 2, "record_every": 4, "init": start}
    run = lrjax.train(RIDGE, X + 5, y, validation=(held_X + 5, held_y), **options)
    history = run.history
    assert history["step"].tolist() == [0, 4, 6]
    assert_allclose(history["epoch"], [0, 1 + 250 / 600, 2])
    for (_, row), params in zip(history.iloc[[0, -1]].iterrows(), [start, run.params], strict=True):
        p = expit((X + 5) @ params.coef + params.intercept)
        gradient = np.r_[(X + 5).T @ (p - y) / 600 + 0.01 * params.coef, np.mean(p - y)]
        assert row["objective"] == pytest.approx(reference.value(params, X + 5, y, 0.01))
        assert row["optimality"] == pytest.approx(abs(gradient).max())
        assert row["accuracy"] == pytest.approx(np.mean((p > 0.5) == y))
        assert row["validation_loss"] == pytest.approx(reference.value(params, held_X + 5, held_y))


def test_early_stopping_returns_the_best_parameters():
    X, y = class_data(260, 30, 2)
    options = {"validation": (X[60:], y[60:]), "patience": 5, "epochs": 1000}
    run = lrjax.train(objective_for(2), X[:60], y[:60], optax.sgd(0.5), **options)
    losses = run.history["validation_loss"]
    assert run.status == lrjax.Status.STOPPED_EARLY
    assert 0 < losses.idxmin() == len(losses) - 6
    assert reference.value(run.params, X[60:], y[60:]) == pytest.approx(losses.min())
    assert run.value == run.history["objective"][losses.idxmin()]


@pytest.mark.parametrize(("rate", "batch_size"), [(3.0, None), (3.0, 1), (1e300, None)])
def test_a_diverging_run_stops_and_keeps_finite_parameters(rate, batch_size):
    X, y = base_data()
    objective, options = objective_for(2, lrjax.L2(1.0)), {"standardize": False, "epochs": 1000}
    with pytest.warns(lrjax.ConvergenceWarning, match="diverged"):
        run = lrjax.train(objective, X, y, optax.sgd(rate), batch_size=batch_size, **options)
    assert run.status == lrjax.Status.DIVERGED
    assert len(run.history) < 100
    assert np.isfinite(run.history).all(axis=None)
    assert run.value == run.history["objective"].iloc[-1]
    assert run.value == pytest.approx(reference.value(run.params, X, y, 1.0))


def test_a_run_that_bounces_far_above_its_start_has_diverged():
    X, y = base_data()
    with pytest.warns(lrjax.ConvergenceWarning, match="diverged"):
        run = lrjax.train(objective_for(2), X, y, optax.sgd(1e3))
    assert run.status == lrjax.Status.DIVERGED


@pytest.mark.slow
def test_early_stopping_under_l1_closes_from_the_best_parameters():
    X, y = class_data(600, 12, 2)
    objective = objective_for(2, lrjax.L1(0.04))
    run = lrjax.train(objective, X, y, optax.adam(0.01), batch_size=16, patience=3)
    assert run.status == lrjax.Status.STOPPED_EARLY
    assert_array_equal(run.params.coef == 0, lrjax.solve(objective, X, y).params.coef == 0)


def test_ctrl_c_interrupts_with_the_run_so_far(capsys):
    X, y = base_data()
    lrjax.train(RIDGE, X, y, batch_size=1, epochs=1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(1.0, signal.raise_signal, [signal.SIGINT])
    began = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:  # left alone, this runs for minutes
            lrjax.train(RIDGE, X, y, batch_size=1, epochs=3_000_000, progress=True)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - began < 20
    partial = caught.value.result
    assert partial.status == lrjax.Status.INTERRUPTED
    assert partial.value == partial.history["objective"].iloc[-1] < np.log(2)
    assert "epoch" in capsys.readouterr().err


def test_new_numbers_and_an_equal_optimiser_do_not_compile_again(compilations):
    X, y = base_data()

    def fit(n, strength, seed):
        objective = objective_for(2, lrjax.L2(strength))
        for optimizer in None, optax.adam(0.01):
            lrjax.train(
                objective, X[:n], y[:n], optimizer, batch_size=32, epochs=n // 100, seed=seed
            )

    fit(600, 0.1, 0)
    before = compilations()
    fit(530, 2, 2**40)
    assert compilations() == before


def test_a_schedule_that_reads_a_changed_global_is_not_stale():
    rate = 0.5
    optimizer = optax.sgd(lambda count: rate)
    first = lrjax.train(RIDGE, *base_data(), optimizer, epochs=1)
    rate = 1.0
    second = lrjax.train(RIDGE, *base_data(), optimizer, epochs=1)
    assert_allclose(second.params.coef, 2 * first.params.coef)

"""`sweep`, `bootstrap`, and the further methods of `compare`."""

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lrjax
from lrjax import L1, L2, Objective, bootstrap, sweep, train
from lrjax.studies.bootstrap import _draws
from tests.reference import base_data, class_data, newton

X, Y = base_data()
RAW = X * [1, 1e-2, 1e3] + [0, 0, 1e6]
PLAIN, RIDGE = Objective(lrjax.logistic()), Objective(lrjax.logistic(), penalty=L2(0.01))


def test_each_member_is_its_own_run_and_one_that_diverges_spoils_none(monkeypatch, compilations):
    monkeypatch.setattr("lrjax.studies.members._CHUNK_BLOCKS", 0.1)  # several uneven chunks

    def focal(strength=1.0, gamma=2.0):
        return Objective(
            lrjax.logistic(), lrjax.focal_loss, L2(strength), loss_params={"gamma": gamma}
        )

    options = {
        "batch_size": 32,
        "epochs": 4,
        "validation": (RAW[:520], Y[:520]),
        "metrics": "log_loss",
    }
    grid = {"learning_rates": [0.1, 1e9, 0.5], "strengths": [0.1, 1e-3, 0], "seeds": [4, 9]}
    table = sweep(
        focal(),
        RAW,
        Y,
        optax.sgd,
        loss_params={"gamma": [1, 3]},
        **grid,
        **options,
        keep_params=True,
    )
    assert len(table) == 36
    assert_array_equal(table["status"] == "diverged", table["learning_rate"] == 1e9)
    assert_array_equal(table["value"].isna(), table["learning_rate"] == 1e9)
    for row in table[table["learning_rate"] == 0.5].itertuples():
        alone = train(
            focal(row.strength, row.gamma), RAW, Y, optax.sgd(0.5), seed=row.seed, **options
        )
        assert_allclose(row.params.coef, alone.params.coef, rtol=1e-9)
        assert row.validation_log_loss == pytest.approx(
            alone.history["validation_log_loss"].iloc[-1]
        )
    before = compilations()
    sweep(
        focal(), RAW, Y, optax.sgd, loss_params={"gamma": [2, 5]}, **grid, **options | {"epochs": 7}
    )
    assert compilations() == before


@pytest.mark.slow
def test_named_objectives_over_seeds_with_the_default_optimiser():
    lasso = Objective(lrjax.logistic(), penalty=L1(0.1))
    table = sweep({"plain": PLAIN, "lasso": lasso}, X, Y, seeds=2, batch_size=32, keep_params=True)
    assert table[["objective", "seed"]].to_numpy().tolist() == [
        ["plain", 0],
        ["plain", 1],
        ["lasso", 0],
        ["lasso", 1],
    ]
    assert_allclose(table["value"][1], train(PLAIN, X, Y, batch_size=32, seed=1).value, rtol=1e-12)
    assert table["value"][0] != table["value"][1]
    assert_allclose(table["params"][3].coef, lrjax.solve(lasso, X, Y).params.coef, rtol=1e-3)


def test_a_loss_keeps_numbers_named_as_the_sweep_s_and_takes_row_data_from_a_frame():
    def loss(score, y, strength, learning_rate, cost):
        return strength * learning_rate * cost * lrjax.logistic_loss(score, y)

    own = Objective(lrjax.logistic(), loss, loss_params={"strength": 3.0, "learning_rate": 0.5})
    options = {"row_data": pd.DataFrame({"cost": 1.0 + Y}), "epochs": 3}
    table = sweep(own, X, Y, optax.sgd, learning_rates=[0.1], **options)
    assert table["value"][0] == pytest.approx(train(own, X, Y, optax.sgd(0.1), **options).value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rates": [0.1]}, "go together"),
        ({"optimizer": optax.adam(0.1), "learning_rates": [0.1]}, "not optax.adam"),
        ({"loss_params": {"gamma": [1]}}, "Cannot sweep 'gamma'"),
        ({"row_data": {"trust": Y}}, "No loss takes"),
        ({"strengths": [-1]}, "valid numbers"),
        ({"schedule": "cosine"}, "needs an optimizer"),
        ({"metrics": {"value": "log_loss"}}, "own column 'value'"),
        ({"metrics": [lambda p, y: p @ y, lambda p, y: p[0]]}, "same name"),
    ],
)
def test_a_bad_sweep_is_explained(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(RIDGE, X, Y, **options)


@pytest.mark.parametrize("is_small", [True, False])
def test_each_resample_is_the_optimum_of_its_weights(is_small, monkeypatch):
    monkeypatch.setattr("lrjax.solvers.refits.is_small", lambda _: is_small)
    found = bootstrap(RIDGE, RAW, Y, n_resamples=4, seed=3, tol=1e-13)
    for member, weights in enumerate(next(_draws(np.ones(600), None, 4, 3))[:4]):
        params = lrjax.Params(found.params.coef[member], found.params.intercept[member])
        assert weights.sum() == 600
        assert_allclose(
            RIDGE.model.predict_proba(params, RAW), newton(RAW, Y, 0.01, weights)[1], atol=1e-5
        )


@pytest.mark.parametrize("is_small", [True, False])
def test_rows_of_weight_zero_are_as_if_dropped(is_small, monkeypatch):
    monkeypatch.setattr("lrjax.solvers.refits.is_small", lambda _: is_small)
    kept = np.arange(600) < 150
    weighted = bootstrap(RIDGE, X, Y, sample_weight=kept, n_resamples=4)
    for member, weights in enumerate(next(_draws(kept * 1.0, None, 4, 0))[:4]):
        alone = lrjax.solve(RIDGE, X[kept], Y[kept], sample_weight=weights[kept])
        assert_allclose(weighted.params.coef[member], alone.params.coef, rtol=1e-3)
    with pytest.raises(ValueError, match="NaN"):
        bootstrap(RIDGE, np.where(kept[:, None], X, np.nan), Y, sample_weight=kept)


def test_the_spread_matches_the_sandwich_with_counts_and_with_groups():
    counts, twins = np.arange(600) % 4, np.arange(600) // 2 * 2
    for rows, ours, theirs in [
        (slice(None), {}, {"covariance": "robust"}),
        (slice(None), {"sample_weight": counts}, {"sample_weight": counts, "covariance": "robust"}),
        (twins, {"groups": twins}, {"cluster": twins}),
    ]:
        found = bootstrap(PLAIN, X[rows], Y[rows], **ours)
        expected = lrjax.summarize(PLAIN, X[rows], Y[rows], **theirs).table["se"]
        assert_allclose(found.table["se"], np.roll(expected, -1), rtol=0.1)
    assert_allclose(
        found.interval(lambda params: params.coef), found.table[["ci_low", "ci_high"]][:3].T
    )


def test_failed_resamples_are_counted_and_left_out():
    y = (X[:, 0] > 0) ^ (np.arange(600) == np.argsort(X[:, 0])[100])  # one row prevents separation
    with pytest.warns(lrjax.ConvergenceWarning, match="resamples failed"):
        found = bootstrap(PLAIN, X, y, n_resamples=100)
    lacks_it = next(_draws(np.ones(600), None, 100, 0))[:100, np.argsort(X[:, 0])[100]] == 0
    assert found.failures == {"separated": lacks_it.sum()}
    assert len(found.params.coef) == 100 - found.n_failed
    with pytest.warns(lrjax.ConvergenceWarning, match="lacked a class"):
        bootstrap(RIDGE, X, np.arange(600) == 0, n_resamples=20)
    rare = np.isin(np.arange(600), [Y.argmin(), Y.argmax()])
    with pytest.warns(lrjax.ConvergenceWarning, match="lacked a class or a column"):
        found = bootstrap(PLAIN, np.c_[X[:, :2], rare], Y, n_resamples=60)
    assert (
        len(found.params.coef)
        == next(_draws(np.ones(600), None, 60, 0))[:60, rare].all(axis=1).sum()
    )


@pytest.mark.slow
def test_further_methods_reach_the_optimum_within_their_budget_of_passes():
    features, y = class_data(600, 3, 2)
    methods = ["averaged SGD", "SVRG", "L-BFGS", "exact"]
    race = lrjax.compare(RIDGE, features, y, methods, epochs=30, seeds=1, record_every=75)
    assert race.history["epoch"].max() <= 30
    assert (race.table["final_gap"][["SVRG", "exact"]] < 1e-10).all()
    assert race.table["final_gap"]["averaged SGD"] < 1e-4
    runs = dict(list(race.history.groupby("method")))
    assert runs["SVRG"]["epoch"].tolist() == list(range(0, 31, 3))
    # Each of the solver's steps needs a gradient, and the first a Hessian too.
    assert (runs["exact"]["epoch"][1:] >= runs["exact"]["step"][1:] + 2).all()
    searched = lrjax.compare(RIDGE, features, y, ["L-BFGS"], epochs=30, seeds=1).history
    assert (searched["epoch"] >= 2 * searched["step"]).all()
    assert searched["gap"].iloc[-1] < 1e-10


def test_compare_takes_a_custom_model():
    model = lrjax.custom_model(lambda _, d: np.zeros(d), lambda coef, x: x @ coef, lrjax.logistic())
    race = lrjax.compare(Objective(model, penalty=L2(0.01)), X, Y, ["full-batch"], seeds=1)
    assert race.optimum is None
    assert race.settings["baseline"] == pytest.approx(newton(X, Y, 0.01)[0])

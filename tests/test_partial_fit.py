import pickle

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lrjax
from lrjax import LogisticRegression, OrdinalRegression
from tests.reference import base_data, class_data

X, Y = base_data(4000)
RAW = X * [1e-1, 1e4, 1e6] + [0, 6e4, 1.7e9]


def streamed(model, features, y, size=50, weights=None):
    for at in range(0, len(y), size):
        rows = slice(at, at + size)
        model.partial_fit(
            features[rows], y[rows], np.unique(y), None if weights is None else weights[rows]
        )
    return model


def excess_loss(model, features, y, weights=None):
    """How far the log-loss lies above that of the exact fit."""
    exact = type(model)(class_weight=model.class_weight).fit(features, y, weights)
    gaps = exact.predict_log_proba(features) - model.predict_log_proba(features)
    return np.average(gaps[np.arange(len(y)), y], weights=weights)


@pytest.mark.parametrize(
    ("kind", "features", "y", "size"),
    [
        (LogisticRegression, RAW, Y, 50),
        pytest.param(LogisticRegression, RAW[:2500], Y[:2500], 1, marks=pytest.mark.slow),
        (LogisticRegression, sparse.csr_array(X * (X > 0)), Y, 50),
        (LogisticRegression, *class_data(4000, 3, 3), 50),
        (
            OrdinalRegression,
            RAW,
            Y + (X[:, 0] + np.random.default_rng(0).normal(size=4000) > 1),
            50,
        ),
    ],
    ids=["raw units", "row by row", "sparse", "softmax", "ordinal"],
)
def test_one_pass_comes_near_the_exact_fit(kind, features, y, size):
    assert abs(excess_loss(streamed(kind(random_state=0), features, y, size), features, y)) < 3e-3


def test_first_rows_that_barely_differ_leave_no_huge_coefficient():
    features = np.r_[X[:50] * 1e-6, X[50:]]
    model = streamed(LogisticRegression(alpha=0, random_state=0), features, Y)
    assert excess_loss(model, features, Y) < 3e-3


def test_weights_keep_their_scale_from_batch_to_batch():
    is_noise = np.arange(4000) // 50 % 2 == 1
    y, weights = np.where(is_noise, 1 - Y, Y), np.where(is_noise, 1e-3, 1)
    weights[150:200] = 0
    model = streamed(LogisticRegression(random_state=0), X, y, weights=weights)
    assert excess_loss(model, X, y, weights) < 5e-3
    assert model.weight_seen_ == pytest.approx(weights.sum())


def test_the_optimiser_keeps_its_state_through_calls_and_pickling():
    """With the same batch each time, the calls are the steps of one full-batch run."""
    optimizer, rows, y = optax.adam(optax.linear_schedule(0.3, 0, 8)), X[:50], Y[:50]
    model = LogisticRegression(alpha=0, optimizer=optimizer)
    for _ in range(6):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows, y, [0, 1])))
    run = lrjax.train(lrjax.Objective(lrjax.logistic()), rows, y, optimizer, epochs=6)
    assert_allclose(model.coef_[0], run.params.coef, rtol=1e-9)


def test_it_goes_on_from_fit_or_from_a_saved_model_and_fit_starts_afresh(tmp_path):
    model = LogisticRegression(random_state=0).fit(RAW[:3000], Y[:3000])
    first = model.coef_
    lrjax.save(model, tmp_path / "model")
    for going_on in model, lrjax.load(tmp_path / "model"):
        streamed(going_on, RAW[3000:3100], Y[3000:3100], size=2)
        assert 0 < abs(going_on.coef_ / first - 1).max() < 0.1
        assert going_on.n_samples_seen_ == 3100
    assert_array_equal(model.fit(RAW[:3000], Y[:3000]).coef_, first)


def test_one_row_after_a_fit_moves_no_coefficient_far():
    model = LogisticRegression(alpha=1e-4).fit(RAW[:3000], Y[:3000])
    model.set_params(optimizer=optax.adam(0.01))
    for row in range(3000, 3005):
        model.partial_fit(RAW[row : row + 1], Y[row : row + 1])
        assert excess_loss(model, RAW[:3000], Y[:3000]) < 0.02


def test_a_batch_that_blows_up_is_left_out():
    model = LogisticRegression(optimizer=optax.sgd(np.inf))
    with pytest.warns(lrjax.ConvergenceWarning, match="diverged"):
        model.partial_fit(X[:50], Y[:50], [0, 1])
    assert not model.coef_.any()


def test_errors_name_the_cause_and_lose_nothing():
    with pytest.raises(ValueError, match="classes must be passed"):
        LogisticRegression().partial_fit(X, Y)
    with pytest.raises(ValueError, match="balanced"):
        LogisticRegression(class_weight="balanced").partial_fit(X, Y, [0, 1])
    model = LogisticRegression().partial_fit(X[:50], Y[:50], [0, 1])
    before = model.coef_
    for arguments, message in [
        ((X, Y + 1), "y has 2, but classes has only 0, 1"),
        ((X, Y, [0, 1, 2]), "differs"),
        ((X * np.nan, Y), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    assert_array_equal(model.coef_, before)

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression

import lrjax
from tests import reference
from tests.reference import base_data, class_data, objective_for

RIDGE = objective_for(2, lrjax.L2(1e-2))


def assert_matches_scikit_learn(X, y, weights=None, fit_intercept=True):
    total = len(y) if weights is None else weights.sum()
    objective = objective_for(y.max() + 1, lrjax.L2(1 / total), fit_intercept=fit_intercept)
    best = lrjax.solve(objective, X, y, sample_weight=weights, tol=1e-13)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12, fit_intercept=fit_intercept)
    peer.fit(X, y, weights)
    assert best.converged
    assert best.certificate == "curvature"
    assert_allclose(objective.model.predict_proba(best.params, X), peer.predict_proba(X), atol=1e-6)
    assert_allclose(best.params.coef, peer.coef_.T.squeeze(), atol=1e-5)
    assert_allclose(best.params.intercept, peer.intercept_.squeeze(), atol=1e-4)


@pytest.mark.parametrize("load", [load_iris, pytest.param(load_digits, marks=pytest.mark.slow)])
def test_matches_scikit_learn_on_bundled_data(load):
    assert_matches_scikit_learn(*load(return_X_y=True))


def test_matches_scikit_learn_on_pima(data_folder):
    table = pd.read_csv(data_folder / "pima.csv")
    assert_matches_scikit_learn(table.drop(columns="Outcome"), table["Outcome"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_matches_scikit_learn_with_weights_and_no_intercept(n_classes):
    X, y = class_data(600, 3, n_classes)
    assert_matches_scikit_learn(X + 2, y, np.arange(600) % 4.0, fit_intercept=False)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_data_reaches_a_zero_gradient(n_classes):
    X, y = class_data(40, 3000, n_classes)
    X = (X + 3) * np.geomspace(0.01, 100, 3000)
    objective = objective_for(n_classes, lrjax.L2(0.1))
    best = lrjax.solve(objective, X, y)
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(objective)(best.params, X, y)
    assert best.converged
    assert best.value == pytest.approx(float(value), rel=1e-9)
    assert np.abs(np.asarray(gradient.coef)).max() < 1e-8
    assert lrjax.solve(objective, X, y, init=best.params).n_iter <= 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_l1_matches_saga_with_exact_zeros(n_classes, l1_ratio):
    X, y = class_data(600, 12, n_classes)
    best = lrjax.solve(objective_for(n_classes, lrjax.ElasticNet(0.04, l1_ratio)), X, y)
    peer = LogisticRegression(
        alpha=0.04 * 600, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10_000
    )
    expected = peer.fit(X, y).coef_.T.squeeze()
    assert best.converged
    assert 0 < np.count_nonzero(expected) < expected.size
    assert_array_equal(best.params.coef == 0, expected == 0)
    assert_allclose(best.params.coef, expected, atol=1e-6)


def test_strong_l1_leaves_the_intercept_unshrunk():
    X, y = base_data()[0], (np.arange(600) < 48).astype(int)
    best = lrjax.solve(objective_for(2, lrjax.L1(1.0)), X, y)
    assert not best.params.coef.any()
    assert best.params.intercept == pytest.approx(np.log(0.08 / 0.92))


def test_a_penalty_weight_is_a_change_of_units():
    X, y = base_data()
    weighted = lrjax.solve(objective_for(2, lrjax.L2(0.1, weights=np.array([1, 4, 0]))), X, y)
    rescaled = lrjax.solve(objective_for(2, lrjax.L2(0.1)), X * [1, 0.5, 1e8], y)
    assert_allclose(weighted.params.coef, rescaled.params.coef * [1, 0.5, 1e8], rtol=1e-8)


def test_integer_weights_equal_repeated_rows():
    X, y = base_data()
    counts = np.arange(600) % 3
    weighted = lrjax.solve(RIDGE, X, y, sample_weight=counts)
    repeated = lrjax.solve(RIDGE, X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.params.coef, repeated.params.coef, rtol=1e-9)


def test_proportions_with_counts_equal_their_trials():
    X, y = base_data()
    grouped = lrjax.solve(RIDGE, X, (y + 1) / 3)
    trials = lrjax.solve(RIDGE, X.repeat(3, axis=0), np.c_[y, 0 * y, 0 * y + 1].ravel())
    assert_allclose(grouped.params.coef, trials.params.coef, rtol=1e-9)


def test_an_offset_is_taken_out_of_the_fit():
    X, y = base_data()
    plain = lrjax.solve(objective_for(2), X, y).params
    shifted = lrjax.solve(objective_for(2), X, y, offset=1e4 + 2 * X[:, 0]).params
    assert_allclose(shifted.coef, plain.coef - [2, 0, 0], rtol=1e-8)
    assert shifted.intercept == pytest.approx(plain.intercept - 1e4, abs=1e-8)


@pytest.mark.parametrize("n", [600, 40_000])
@pytest.mark.slow
def test_a_softmax_offset_is_taken_out_of_the_fit(n):
    X, y = class_data(n, 4, 4)
    known = np.outer([1, 0, 0, 0], [3.0, -3, 1, -1])
    plain = lrjax.solve(objective_for(4), X, y).params
    shifted = lrjax.solve(objective_for(4), X, y, offset=X @ known).params
    assert_allclose(shifted.coef, plain.coef - known, atol=1e-3)


def test_a_wild_start_is_recovered_from():
    X, y = base_data()
    best = lrjax.solve(objective_for(2), X, y, init=lrjax.Params(np.full(3, 1e3), 50.0))
    assert best.value == pytest.approx(reference.newton(X, y)[0], rel=1e-12)


def test_running_out_of_iterations_is_reported():
    with pytest.warns(lrjax.ConvergenceWarning, match="Raise max_iter"):
        result = lrjax.solve(RIDGE, *base_data(), max_iter=1)
    assert (result.converged, result.status, result.n_iter) == (False, lrjax.Status.MAX_ITER, 1)


def test_optimality_is_the_largest_gradient_entry_in_the_users_units():
    X, y = base_data()
    X = X * [1, 50, 0.1] + 7
    with pytest.warns(lrjax.ConvergenceWarning), jax.enable_x64(True):
        result = lrjax.solve(RIDGE, X, y, max_iter=1)
        gradient = np.hstack(jax.tree.leaves(jax.grad(RIDGE)(result.params, X, y)))
    assert result.optimality == pytest.approx(abs(gradient).max(), rel=1e-9)


@pytest.mark.parametrize(
    ("convert", "kind", "dtype"),
    [
        (np.asarray, np.ndarray, np.float64),
        (np.float32, np.ndarray, np.float32),
        (np.asfortranarray, np.ndarray, np.float64),
        (np.ndarray.tolist, np.ndarray, np.float64),
        (lambda X: pd.DataFrame(X).convert_dtypes(), np.ndarray, np.float64),
        (lambda X: X.astype(object), np.ndarray, np.float64),
        (jnp.asarray, jax.Array, np.float32),
    ],
)
def test_results_follow_the_input(convert, kind, dtype):
    X, y = base_data()
    X.flags.writeable = False
    coef = lrjax.solve(RIDGE, convert(X), y.astype(bool)).params.coef
    assert isinstance(coef, kind)
    assert coef.dtype == dtype
    assert_allclose(coef, lrjax.solve(RIDGE, X, y).params.coef, rtol=1e-5)
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_large_jax_input_matches_host_input():
    X, y = class_data(50_001, 12, 2)
    on_device, on_host = (lrjax.solve(RIDGE, data, y) for data in (jnp.asarray(X), X))
    assert on_device.converged
    assert on_device.tol > 1e-8  # float32 cannot resolve the default, and the result shows it
    assert reference.value(jax.device_get(on_device.params), X, y, 1e-2) <= on_host.value * (
        1 + on_device.tol
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_solve_works_under_jit_and_vmap(n_classes):
    X, y = class_data(600, 3, n_classes)
    X[:, 0] = 1.7e9 + 1e5 * X[:, 0]

    def fit(strength):
        return lrjax.solve(objective_for(n_classes, lrjax.L2(strength)), X, y)

    results = jax.jit(jax.vmap(fit))(jnp.array([1e-3, 1.0, -0.01]))
    assert results.converged.tolist() == [True, True, False]
    for found, strength in zip(results.params.coef[:2], [1e-3, 1.0], strict=True):
        assert_allclose(found, fit(strength).params.coef, rtol=1e-3, atol=1e-6)


def test_solve_takes_traced_data():
    X, y = base_data()
    fit = jax.jit(lambda X, y, w: lrjax.solve(RIDGE, X, y, sample_weight=w))
    weights = np.linspace(0, 2, 600)
    expected = lrjax.solve(RIDGE, X, y, sample_weight=weights)
    assert_allclose(fit(X, y, weights).params.coef, expected.params.coef, rtol=1e-4)
    assert fit(X, y, -weights).status == lrjax.Status.NOT_FINITE
    assert fit(X, 0 * y, weights).status == lrjax.Status.NOT_FINITE
    assert fit(X, y + 1, weights).status == lrjax.Status.NOT_FINITE


def test_new_numbers_do_not_compile_again(compilations):
    X, y = base_data()
    lrjax.solve(RIDGE, X, y, sample_weight=np.ones(600))
    before = compilations()
    for n, strength in (590, 0.3), (555, 2), (520, np.float32(0.1)):
        objective = objective_for(2, lrjax.L2(strength))
        lrjax.solve(objective, X[:n], y[:n], sample_weight=np.arange(n), tol=1e-5, max_iter=n)
    assert compilations() == before


def test_small_problems_of_other_shapes_share_a_compilation(compilations):
    lrjax.solve(objective_for(2, lrjax.L2(0.1)), *class_data(600, 3, 2))
    before = compilations()
    for n, d, weights in (20, 1, None), (90, 8, np.arange(90) % 3), (1024, 5, None):
        X, y = class_data(n, d, 2)
        best = lrjax.solve(objective_for(2, lrjax.L2(0.1)), X, y, sample_weight=weights)
        assert best.value == pytest.approx(reference.newton(X, y, 0.1, weights)[0], rel=1e-12)
    assert compilations() == before

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import lrjax
from tests.cases import GROUPS, N_FEATURES, Case, tame_data
from tests.reference import base_data, objective_for


def test_a_softmax_group_counts_every_class():
    coef = np.array([[3.0, 0, 4, 0], [0, 0, 0, 0], [1, 1, 1, 1]])
    assert lrjax.GroupLasso(0.5).value(coef) == pytest.approx(0.5 * 2 * (5 + 2))
    gradient = jax.grad(lrjax.GroupLasso(0.5).value)(coef)
    assert_allclose(gradient, [[0.6, 0, 0.8, 0], [0, 0, 0, 0], [0.5] * 4], rtol=1e-6)


@pytest.mark.parametrize("is_bounded", [False, True])
def test_no_nearby_point_beats_the_proximal_map(is_bounded):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        coef, step = rng.normal(size=N_FEATURES), 10 ** rng.uniform(-3, 1, N_FEATURES)
        penalty = lrjax.GroupLasso(
            10 ** rng.uniform(-2, 1), GROUPS, rng.choice([0, 0.01, 1, 5], 12)
        )
        bounds = rng.choice([-np.inf, -0.2, 0, 0.1], 12), rng.choice([np.inf, 0.3], 12)
        objective = objective_for(2, penalty, bounds=bounds if is_bounded else None).checked()
        terms = objective.penalty_terms(coef)
        found = terms.shrink(coef, step) if is_bounded else penalty.prox(coef, step)
        nudges = rng.normal(size=(300, 12)) * (rng.random((300, 12)) < 0.3) * 1e-4
        points = np.r_[[found], terms.clip(found + nudges)]
        sizes = np.sqrt(np.bincount(GROUPS))
        norms = np.sqrt((penalty.weights * points) ** 2 @ np.eye(5)[GROUPS])
        costs = ((points - coef) ** 2 / (2 * step)).sum(axis=1) + penalty.strength * norms @ sizes
        assert costs[0] <= costs.min() + 1e-12, seed
        assert_array_equal(found, terms.clip(found))


@pytest.mark.parametrize(
    ("model", "penalty", "optimizer", "batch_size"),
    [("softmax", "group", optax.adam(0.02), 64), ("ordinal", "L1+", None, None)],
)
def test_training_ends_with_the_optimum_s_zeros_and_bounds(model, penalty, optimizer, batch_size):
    X, y = tame_data(model)
    case = Case(model, penalty, 0.03, None, (0.0, 0.25))
    run = lrjax.train(case.objective, X, y, optimizer, batch_size=batch_size)
    coef = case.spec.optimum(X, y)[1]
    assert case.gap(run.params, X, y) < 1e-4
    assert_array_equal(run.params.coef == 0, abs(coef) < 1e-7)
    assert_array_equal(run.params.coef == 0.25, abs(coef - 0.25) < 1e-7)


def test_bounds_for_each_class_that_exclude_zero_match_scipy():
    X, y = tame_data("softmax")
    lower = np.where(np.arange(36).reshape(12, 3) % 5 == 0, 0.3, -np.inf)
    objective = objective_for(3, lrjax.L2(0.01), bounds=(lower, np.maximum(lower, 0.1)))
    best, spec = lrjax.solve(objective, X, y), Case("softmax", "L2", 0.01).spec
    limits = [*zip(lower.ravel(), np.maximum(lower, 0.1).ravel(), strict=True), *[(None, None)] * 3]
    found = optimize.minimize(
        lambda v: spec.value(v[:36].reshape(12, 3), v[36:], X, y),
        np.r_[best.params.coef.ravel(), best.params.intercept],
        bounds=limits,
        options={"maxiter": 5},
    )
    assert best.converged
    assert (best.params.coef[lower == 0.3] == 0.3).all()
    assert best.value == pytest.approx(found.fun, rel=1e-9)


def test_a_bound_stops_a_separation_on_its_own_side_only():
    X = base_data()[0]
    objective = objective_for(2, bounds=(0, None))
    held = lrjax.solve(objective, X, X[:, 0] < 0)
    assert held.converged
    assert held.params.coef[0] == 0
    with pytest.warns(lrjax.ConvergenceWarning, match="separation: column 0 can"):
        assert not lrjax.solve(objective, X, X[:, 0] > 0).converged


@pytest.mark.slow
def test_a_custom_loss_works_with_groups_and_bounds():
    X, y = tame_data("softmax")
    case = Case("softmax", "group+", 0.03, None, (-0.2, np.inf))
    penalty = case.objective.penalty
    objective = objective_for(3, penalty, loss=optax.softmax_cross_entropy, bounds=(-0.2, None))
    best = lrjax.solve(objective, X, y)
    assert best.converged
    assert case.gap(best.params, X, y) < 1e-8


@pytest.mark.slow
def test_strengths_and_bounds_can_be_traced():
    X, y = tame_data("logit")

    def fit(strength, upper):
        objective = objective_for(2, lrjax.GroupLasso(strength, GROUPS), bounds=(None, upper))
        return lrjax.solve(objective, X, y, tol=1e-5)

    fits = jax.vmap(fit)(np.array([0.01, 0.05]), np.array([0.2, 0.1]))
    expected = [
        Case("logit", "group+", s, None, (-np.inf, upper)).spec.optimum(X, y)[0]
        for s, upper in [(0.01, 0.2), (0.05, 0.1)]
    ]
    assert fits.converged.all()
    assert_allclose(fits.value, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"bounds": 0}, r"tuple \(lower, upper\)"),
        (lambda: {"bounds": [(0, None)] * 3}, r"tuple \(lower, upper\)"),
        (lambda: {"bounds": [(0, 1), (0, 1)]}, r"tuple \(lower, upper\)"),
        (lambda: {"bounds": ([0, 0], None)}, r"one entry for each feature, not shape \(2,\)"),
        (lambda: {"bounds": ([0, 2, None], 1)}, "leave none in column 1"),
        (lambda: {"bounds": (np.nan, None)}, "must not be NaN"),
        (lambda: {"penalty": lrjax.GroupLasso(1, [0, 1])}, "one group for each"),
        (lambda: {"penalty": lrjax.GroupLasso(1, [[0, 1], [2]])}, "one number or name for each"),
        (lambda: {"penalty": lrjax.GroupLasso(1, [0, np.nan, 1])}, "one number or name for each"),
    ],
)
def test_the_error_names_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lrjax.solve(objective_for(2, **options()), *base_data())

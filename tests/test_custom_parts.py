"""Learnt numbers, values for each row, and users' own links, penalties and models."""

from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.special import expit

import lrjax
from lrjax import L2, CustomPenalty, Objective, solve, train
from lrjax.custom_terms import treats_each_alone
from tests.reference import base_data, class_data, draw_labels

X, Y = base_data()
X3, Y3 = class_data(600, 3, 3)
RNG = np.random.default_rng(4)
TRUST = RNG.uniform(0.2, 2, 600)
RIDGE = Objective(lrjax.logistic(), penalty=L2(0.01))


def scipy_minimum(function, size):
    return optimize.minimize(function, np.zeros(size), method="Powell", tol=1e-14).x


def test_the_shipped_losses_match_optax_and_their_limits():
    z, y, logits, one_hot = (
        jnp.float32(-0.7),
        jnp.float32(1),
        jnp.array([2.0, -1, 0]),
        jnp.eye(3)[1],
    )
    assert_allclose(lrjax.focal_loss(z, y, 2.0), optax.sigmoid_focal_loss(z, y, gamma=2), rtol=1e-6)
    smoothed = optax.softmax_cross_entropy(logits, optax.smooth_labels(one_hot, 0.2))
    assert_allclose(lrjax.label_smoothing_loss(logits, one_hot, 0.2), smoothed, rtol=1e-6)
    plain = lrjax.softmax_loss(logits, one_hot)
    assert_allclose(lrjax.generalized_cross_entropy(logits, one_hot, 1e-6), plain, rtol=1e-5)
    assert np.isfinite(jax.grad(lrjax.focal_loss, (0, 2))(1e4, y, 0.5)).all()


def divided(score, label, doubt):  # NaN wherever a padding row's zero would reach it
    return lrjax.logistic_loss(score, label) / doubt


@pytest.mark.slow
def test_values_follow_their_rows_through_batches_folds_and_sparse_layouts():
    """A factor on each row's loss, with a mean of one, is a sample weight."""
    weights = TRUST / TRUST.mean()
    given, objective = (
        {"row_data": {"doubt": 1 / weights}},
        Objective(lrjax.logistic(), divided, L2(0.01)),
    )
    best = solve(RIDGE, X, Y, sample_weight=weights)
    for features in X, sparse.csr_array(X):
        assert_allclose(solve(objective, features, Y, **given).params.coef, best.params.coef)
    assert objective(best.params, X, Y, **given) == pytest.approx(best.value)
    options = {"batch_size": 32, "epochs": 2, "standardize": False}
    own = train(
        objective,
        X,
        Y,
        optax.sgd(0.1),
        validation=(X, Y, None, None, given["row_data"]),
        **given,
        **options,
    )
    assert_allclose(
        own.params.coef,
        train(RIDGE, X, Y, optax.sgd(0.1), sample_weight=weights, **options).params.coef,
    )
    rows = np.arange(600)
    found = lrjax.cross_validate(
        objective, X, Y, strengths=[0.01], cv=[(rows[200:], rows[:200])], scoring="loss", **given
    )
    fold = solve(objective, X[200:], Y[200:], row_data={"doubt": 1 / weights[200:]}).params
    held_out = Objective(lrjax.logistic(), divided)(
        fold, X[:200], Y[:200], row_data={"doubt": 1 / weights[:200]}
    )
    assert found.table["loss"][0] == pytest.approx(held_out)
    estimator = lrjax.LogisticRegression(alpha=6, loss=divided).fit(X, Y, **given)
    assert_allclose(estimator.coef_[0], best.params.coef)


def flipped(score, label, noise):
    rate, p = jax.nn.sigmoid(noise), jax.nn.sigmoid((2 * label - 1) * score)
    return -jnp.log((1 - rate) * p + rate * (1 - p))


def test_a_learnt_number_reaches_the_joint_optimum():
    y = draw_labels(np.random.default_rng(0), 5 * X[:, 0]) ^ (np.arange(600) % 8 == 0)
    objective = Objective(
        lrjax.logistic(), flipped, L2(1e-3), loss_params={"noise": -4}, learn="noise"
    )

    def value(theta):
        p, rate = expit((2 * y - 1) * (X @ theta[:3] + theta[3])), expit(theta[4] - 3)
        return -np.log((1 - rate) * p + rate * (1 - p)).mean() + 1e-3 / 2 * theta[:3] @ theta[:3]

    expected, best = scipy_minimum(value, 5), solve(objective, X, y)
    assert (best.converged, best.certificate) == (True, "stationarity")
    assert best.value == pytest.approx(value(expected), rel=1e-8) == objective(best.params, X, y)
    on_a_plateau = lrjax.Params(best.params.coef, best.params.intercept, {"noise": -22.0})
    assert solve(objective, X, y, init=on_a_plateau).value == pytest.approx(best.value, rel=1e-8)
    along = lrjax.path(objective, X, y, strengths=[0.1, 1e-3]).results[1].params
    run = train(objective, X, y, optax.adam(0.1), epochs=600).params
    model = lrjax.LogisticRegression(
        alpha=0.6, loss=flipped, loss_params={"noise": -4}, learn=["noise"]
    )
    for params in best.params, along, run, model.fit(X, y).params_:
        assert_allclose(
            [*params.coef, params.extra["noise"]], [*expected[:3], expected[4] - 3], atol=1e-3
        )


def cauchy(z):
    return jnp.log(0.5 + jnp.arctan(z) / jnp.pi)


@pytest.mark.slow
def test_a_user_s_link_gives_the_loss_and_the_probabilities():
    objective = Objective(lrjax.logistic(link=cauchy))
    best = solve(objective, X, Y)
    expected = scipy_minimum(
        lambda t: -stats.cauchy.logcdf((2 * Y - 1) * (X @ t[:3] + t[3])).sum(), 4
    )
    assert_allclose(best.params.coef, expected[:3], atol=1e-5)
    assert best.certificate == "stationarity"
    proba = objective.model.predict_proba(best.params, X)
    assert_allclose(proba[:, 1], stats.cauchy.cdf(X @ best.params.coef + best.params.intercept))
    assert_array_equal(objective.model.predict(best.params, X), proba.argmax(axis=1))
    own = lrjax.ordinal(3, link=(jax.nn.log_sigmoid, lambda z: jax.nn.log_sigmoid(-z)))
    found, usual = (solve(Objective(model), X3, Y3).params for model in (own, lrjax.ordinal(3)))
    assert_allclose(own.predict_proba(found, X3), lrjax.ordinal(3).predict_proba(usual, X3))


def soft_threshold(coef, step):
    return jnp.sign(coef) * jnp.maximum(abs(coef) - step, 0)


def shrink_whole(coef, step):
    return coef * jnp.maximum(1 - step / jnp.linalg.norm(coef), 0)


PENALTIES = {
    "ridge": (CustomPenalty(lambda c: (c**2).sum() / 2, strength=0.05), {"penalty": L2(0.05)}),
    "lasso": (
        CustomPenalty(lambda c: abs(c).sum(), soft_threshold, 0.05),
        {"penalty": lrjax.L1(0.05)},
    ),
    "one group": (
        CustomPenalty(
            lambda c: jnp.linalg.norm(c) * 3**0.5, lambda c, t: shrink_whole(c, t * 3**0.5), 0.05
        ),
        {"penalty": lrjax.GroupLasso(0.05, [0, 0, 0])},
    ),
    "positive": (
        CustomPenalty(lambda c: 0.0, lambda c, _: jnp.maximum(c, 0)),
        {"bounds": (0, None)},
    ),
}


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.slow
def test_a_penalty_written_by_hand_gives_the_built_in_fit(name):
    penalty, built_in = PENALTIES[name]
    features = X * ([1, 3, 0.5] if name == "one group" else [1, 1e4, 1e-2]) + [0, 1e5, 0]
    expected = solve(Objective(lrjax.logistic(), **built_in), features, Y)
    objective = Objective(lrjax.logistic(), penalty=penalty)
    best, run = solve(objective, features, Y), train(objective, features, Y, epochs=300)
    assert best.converged
    for fit in best, run:
        assert fit.value == pytest.approx(expected.value, rel=1e-8)
        assert_array_equal(fit.params.coef == 0, expected.params.coef == 0)
    assert objective(best.params, features, Y) == pytest.approx(best.value)


def test_any_coupled_pair_is_noticed():
    assert treats_each_alone(soft_threshold, (10,))
    for a, b in permutations(range(6), 2):
        assert not treats_each_alone(lambda c, _, a=a, b=b: c.at[a].add(c[b]), (6,))


@pytest.mark.slow
def test_a_nuclear_norm_meets_its_optimality_conditions_along_a_path():
    class Nuclear:
        def value(self, coef):
            return jnp.linalg.norm(coef, "nuc")

        def prox(self, coef, step):
            left, sizes, right = jnp.linalg.svd(coef, full_matrices=False)
            return left * jnp.maximum(sizes - step, 0)[None] @ right

    model = lrjax.softmax(3)
    fits = lrjax.path(Objective(model, penalty=Nuclear()), X3, Y3, strengths=[0.3, 0.01])
    for strength, fit, rank in zip(fits.strengths, fits.results, (1, 2), strict=True):
        gradient = X3.T @ (model.predict_proba(fit.params, X3) - np.eye(3)[Y3]) / 600
        assert np.linalg.matrix_rank(fit.params.coef, 1e-9) == rank
        assert np.linalg.norm(gradient, 2) == pytest.approx(strength, rel=1e-5)
        assert -(gradient * fit.params.coef).sum() == pytest.approx(
            strength * np.linalg.norm(fit.params.coef, "nuc"), rel=1e-5
        )


def init(key, n_features):
    return {"hidden": jax.random.normal(key, (n_features, 12)), "out": np.zeros(12)}


def score(coef, x):
    return jax.nn.relu(x @ coef["hidden"]) @ coef["out"]


@pytest.mark.slow
def test_a_network_takes_the_textbook_steps_and_learns_what_no_line_can():
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    objective = Objective(lrjax.custom_model(init, score, lrjax.logistic()), penalty=L2(1e-4))
    with jax.enable_x64(True):
        params = objective.model.init(3)
        for _ in range(3):
            params = jax.tree.map(
                lambda p, g: p - 0.5 * g, params, jax.grad(objective)(params, X, y)
            )
    stepped = train(objective, X, y, optax.sgd(0.5), epochs=3).params
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-12), stepped, params)
    run = train(objective, sparse.csr_array(X), y, batch_size=32, epochs=40)
    assert (objective.model.predict(run.params, X) == y).mean() == pytest.approx(
        run.history["accuracy"].iloc[-1]
    )
    assert run.history["accuracy"].iloc[-1] > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(Objective(lrjax.logistic(), divided), X, Y), "argument: 'doubt'"),
        (
            lambda: solve(Objective(lrjax.logistic(), divided), X, Y, row_data={"doubt": [1]}),
            "600 rows",
        ),
        (lambda: solve(RIDGE, X, Y, row_data={"doubt": TRUST}), "for a custom loss"),
        (lambda: Objective(lrjax.logistic(), flipped, learn=["noise"]), "give a start"),
        (lambda: solve(Objective(lrjax.ordinal(3), lrjax.focal_loss), X3, Y3), "is for logistic"),
        (lambda: lrjax.logistic(link=jax.nn.sigmoid), "logarithm of F"),
        (lambda: solve(Objective(lrjax.logistic(), penalty=abs), X, Y), "one number"),
        (lambda: lrjax.path(Objective(lrjax.logistic(), penalty=jnp.sum), X, Y), "List strengths"),
        (
            lambda: solve(Objective(lrjax.custom_model(init, score, lrjax.logistic())), X, Y),
            "linear",
        ),
        (
            lambda: train(Objective(lrjax.custom_model(init, score, lrjax.softmax(3))), X3, Y3),
            r"shape \(3,\)",
        ),
    ],
)
def test_the_error_names_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

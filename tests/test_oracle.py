"""The reference optimum, checked against what it does not itself compute."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from tests.oracle import Spec

CDFS = {"logit": stats.logistic.cdf, "probit": stats.norm.cdf, "cloglog": stats.gumbel_l.cdf}
MODELS = [
    Spec("softmax", 3),
    *(Spec("logistic", 2, link) for link in CDFS),
    *(Spec("ordinal", 4, link) for link in CDFS),
]
each_model = pytest.mark.parametrize("spec", MODELS, ids=lambda spec: f"{spec.kind}-{spec.link}")


def draw(spec, n=200):
    """X, y, weights and offset. The last two columns are noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    latent = X[:, :3] @ [1, -0.8, 0.5] + rng.logistic(size=n)
    y = np.digitize(latent, np.linspace(-2, 3, spec.n_classes + 1)[1:-1])
    offset = 0.3 * rng.normal(size=(n, spec.n_classes) if spec.kind == "softmax" else n)
    return X, y, rng.lognormal(0, 0.5, n), offset


def finite_differences(function, point, h=1e-5):
    steps = h * np.eye(np.size(point)).reshape(-1, *np.shape(point))
    slopes = [(function(point + step) - function(point - step)) / (2 * h) for step in steps]
    return np.reshape(slopes, np.shape(point))


@pytest.mark.parametrize("link", CDFS)
def test_probabilities_follow_the_link(link):
    X, _, _, offset = draw(Spec("logistic", 2))
    coef, cuts = np.linspace(-1, 1, 5), np.array([-1, 0.2, 2])
    linear = X @ coef + offset
    binary = Spec("logistic", 2, link).probabilities(coef, 0.4, X, offset)
    np.testing.assert_allclose(binary[:, 1], CDFS[link](linear + 0.4), rtol=1e-12)
    ordinal = Spec("ordinal", 4, link).probabilities(coef, cuts, X, offset)
    below = CDFS[link](np.r_[cuts, np.inf] - linear[:, None])
    np.testing.assert_allclose(ordinal.cumsum(axis=1), below, rtol=1e-12)


@pytest.mark.parametrize(
    ("spec", "intercept", "label", "loss"),
    [
        (Spec("logistic", 2), 100, 1, np.exp(-100)),
        (Spec("logistic", 2), 1000, 0, 1000),
        (Spec("logistic", 2, "probit"), 50, 0, -stats.norm.logsf(50)),
        (Spec("logistic", 2, "cloglog"), -1000, 1, 1000),
        (Spec("logistic", 2, "cloglog"), 50, 0, np.exp(50)),
        (Spec("ordinal", 3), [1000, 1001], 1, 1000 - np.log(1 - 1 / np.e)),
        (Spec("ordinal", 3), [-100, 100], 1, 2 * np.exp(-100)),
        (Spec("softmax", 3), [0, 100, 0], 1, 2 * np.exp(-100)),
    ],
)
def test_losses_are_exact_in_the_tails(spec, intercept, label, loss):
    coef = np.zeros((1, 3) if spec.kind == "softmax" else 1)
    np.testing.assert_allclose(spec.value(coef, intercept, [[0]], [label]), loss, rtol=1e-13)


def test_penalty_of_a_worked_example():
    spec = Spec("softmax", 2, l1=1, l2=10, group=100, groups=[7, 3, 7], penalty_weights=[2, 1, 0])
    coef = np.array([[3, -4], [0, 1], [9, 9]])
    expected = np.log(2) + (2 * 7 + 1) + 5 * (2 * 25 + 1) + 100 * (2 * 10 + np.sqrt(2))
    assert spec.value(coef, [0, 0], np.zeros((1, 3)), [0]) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("spec", MODELS[:2], ids=lambda spec: spec.kind)
def test_agrees_with_scikit_learn(spec, l1_ratio, fit_intercept):
    X, y, weights, _ = draw(spec)
    spec = replace(spec, l1=0.05 * l1_ratio, l2=0.05 * (1 - l1_ratio), fit_intercept=fit_intercept)
    peer = LogisticRegression(
        alpha=0.05 * weights.sum(),
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        solver="saga" if l1_ratio else "newton-cg",
        tol=1e-11,
        max_iter=10_000,
        random_state=0,
    ).fit(X, y, weights)
    value, coef, intercept = spec.optimum(X, y, weights)
    theirs = spec.value(peer.coef_.T.squeeze(), peer.intercept_.squeeze(), X, y, weights)
    np.testing.assert_allclose(value, theirs, rtol=1e-12)
    ours = spec.probabilities(coef, intercept, X)
    np.testing.assert_allclose(ours, peer.predict_proba(X), atol=1e-7)


@each_model
@pytest.mark.parametrize("bounded", [False, True])
def test_a_proximal_gradient_step_stays_at_the_optimum(spec, bounded):
    data = draw(spec)
    groups, w = np.array([0, 0, 1, 2, 2]), np.array([1, 1, 0, 2, 2])
    smooth = replace(spec, l2=0.01, penalty_weights=w)
    if bounded:
        lower, upper = np.array([[-np.inf, -0.1, 0.2, 0.05, 0], [0.1, np.inf, 0.2, 1, np.inf]])
        full = replace(smooth, l1=0.01, lower=lower, upper=upper)
    else:
        full = replace(smooth, l1=0.005, group=0.02, groups=groups)
    _, coef, intercept = full.optimum(*data)
    assert abs(finite_differences(lambda b: smooth.value(coef, b, *data), intercept)).max() < 1e-8

    moved = (coef - finite_differences(lambda c: smooth.value(c, intercept, *data), coef)).T
    moved = np.sign(moved) * np.maximum(abs(moved) - full.l1 * w, 0)
    for label in range(3):
        block = moved[..., groups == label]
        shrink = full.group * np.sqrt(block.size) * w[groups == label][0]
        moved[..., groups == label] *= max(1 - shrink / (np.linalg.norm(block) + 1e-300), 0)
    np.testing.assert_allclose(coef.T, np.clip(moved, full.lower, full.upper), rtol=0, atol=1e-8)
    assert np.all((full.lower <= coef.T) & (full.upper >= coef.T))


@each_model
def test_units_offsets_and_collinearity_leave_the_value_alone(spec):
    X, *rest = draw(spec)
    # On a binary grid, none of the changes below rounds the data.
    X = np.round(X * 64) / 64
    nasty = np.c_[X, X[:, 2] - X[:, 3], np.ones(len(X))]
    nasty[:, 1] = X[:, 0] + 2.0**-20 * X[:, 1]
    nasty = (nasty + 1000) * 2.0 ** np.array([20, -13, 0, 10, -5, 15, 3])
    np.testing.assert_allclose(spec.optimum(nasty, *rest)[0], spec.optimum(X, *rest)[0], rtol=1e-12)


def test_proportions_equal_weighted_rows():
    spec = Spec("logistic", 2, l2=0.1)
    X, *_ = draw(spec)
    share = stats.norm.cdf(X[:, 0])
    doubled = spec.optimum(np.r_[X, X], np.repeat([1, 0], len(X)), np.r_[share, 1 - share])
    np.testing.assert_allclose(spec.optimum(X, share)[1], doubled[1], atol=1e-9)

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_expit

import lrjax
from tests.reference import base_data, class_data, objective_for

PENALTY = lrjax.L2(0.01)


def focal(score, label, gamma):
    log_p = jax.nn.log_sigmoid((2 * label - 1) * score)
    return -((-jnp.expm1(log_p)) ** gamma) * log_p


@pytest.mark.parametrize(
    ("n_classes", "loss", "labels"),
    [
        (2, lambda z, y: jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-abs(z))), "probability"),
        (2, lambda z, y: jax.nn.softplus(-y * z), "sign"),
        (3, optax.softmax_cross_entropy, "probability"),
        (3, lambda z, y: jax.nn.logsumexp(z) - z[y], "index"),
    ],
)
def test_a_rewritten_cross_entropy_gives_the_built_in_fit(n_classes, loss, labels):
    X, y = class_data(600, 3, n_classes)
    custom = objective_for(n_classes, PENALTY, loss=loss, labels=labels)
    built_in = objective_for(n_classes, PENALTY)
    found, expected = lrjax.solve(custom, X, y), lrjax.solve(built_in, X, y)
    assert (found.converged, found.certificate) == (True, "stationarity")
    assert_allclose(found.params.coef, expected.params.coef, atol=1e-7)
    assert_allclose(found.params.intercept, expected.params.intercept, atol=1e-7)
    zeros = custom.model.init(3)  # where autodiff of abs and maximum goes wrong
    assert_allclose(
        jax.grad(custom)(zeros, X, y).coef, jax.grad(built_in)(zeros, X, y).coef, atol=1e-6
    )


def test_a_loss_that_sees_a_shift_keeps_its_intercepts():
    X, y = class_data(600, 3, 3)
    one_vs_rest = objective_for(
        3, PENALTY, loss=lambda z, y: optax.sigmoid_binary_cross_entropy(z, y).sum()
    )
    separate = [lrjax.solve(objective_for(2, PENALTY), X, y == k).params for k in range(3)]
    found = lrjax.solve(one_vs_rest, X, y).params
    assert_allclose(found.intercept, [params.intercept for params in separate], atol=1e-7)


def test_loss_params_are_traced_and_the_fit_matches_scipy(compilations):
    X, y = base_data()
    lrjax.solve(objective_for(2, loss=focal, loss_params={"gamma": 1.0}), X, y)
    before = compilations()
    objective = objective_for(2, loss=focal, loss_params={"gamma": 2.0})
    best = lrjax.solve(objective, X, y)
    assert compilations() == before

    def in_numpy(theta):
        log_p = log_expit((2 * y - 1) * (X @ theta[:3] + theta[3]))
        return np.mean(-(np.expm1(log_p) ** 2) * log_p)

    assert_allclose(best.params.coef, minimize(in_numpy, np.zeros(4), tol=1e-12).x[:3], atol=1e-6)
    assert lrjax.train(objective, X, y).value == pytest.approx(best.value, rel=1e-6)


@pytest.mark.parametrize("make", [float, lambda factor: np.array([0.0, factor])])
@pytest.mark.slow
def test_a_changed_global_never_runs_stale_code(make, compilations):
    X, y = base_data()
    factor = make(1)
    objective = objective_for(2, loss=lambda z, y: jnp.sum(factor) * lrjax.logistic_loss(z, y))
    first = lrjax.solve(objective, X, y)
    before = compilations()
    lrjax.solve(objective, X, y)
    assert compilations() == before
    assert objective(first.params, X, y) == pytest.approx(first.value)
    factor = make(3)
    assert lrjax.solve(objective, X, y).value == pytest.approx(3 * first.value)
    assert objective(first.params, X, y) == pytest.approx(3 * first.value)


def test_hinge_trains_and_is_not_called_converged():
    X, y = base_data()
    hinge = objective_for(2, PENALTY, loss=optax.hinge_loss, labels="sign")
    run = lrjax.train(hinge, X, y, batch_size=32)
    with pytest.warns(lrjax.ConvergenceWarning, match="kinks"):
        solved = lrjax.solve(hinge, X, y)
    assert not solved.converged
    assert run.value <= solved.value * 1.001
    assert run.history["accuracy"].iloc[-1] > 0.7


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (optax.hinge_loss, 'constant for class 0.*labels="sign"'),
        (lambda z, y: jnp.stack([z, y]), r"returns one number.*shape \(2,\)"),
        (lambda z, y: jnp.log(z - 1) + z * y, "not finite at the starting point.*custom loss"),
    ],
)
@pytest.mark.parametrize("fit", [lrjax.solve, lrjax.train])
def test_a_broken_loss_is_refused(fit, loss, message):
    with pytest.raises(ValueError, match=message):
        fit(objective_for(2, loss=loss), *base_data())

"""A loss that was written for a batch is refused, and every loss of one row is accepted."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import sigmoid_binary_cross_entropy as binary_ce
from optax import softmax_cross_entropy as softmax_ce

import lrjax
from lrjax import Objective
from tests.reference import base_data

X, Y = base_data()
GROUPS = {"g": 1.0 * (X[:, 0] > 0)}
BINARY, SOFTMAX = lrjax.logistic(), lrjax.softmax(3)


def compute_fairness_loss(s, y, g, strength=10):
    return binary_ce(s, y).mean() + strength * jnp.mean((g - g.mean()) * s) ** 2


def compute_parity_loss(s, y, g):
    means = [(s * (g == k)).sum() / ((g == k).sum() + 1e-9) for k in (0, 1)]
    return binary_ce(s, y).mean() + (means[0] - means[1]) ** 2


def compute_marginal_entropy_loss(s, y, g):
    marginal = jax.nn.softmax(s).mean(axis=0)
    return softmax_ce(s, y).mean() + (marginal * jnp.log(marginal)).sum()


BATCH_LOSSES = {
    "covariance": (BINARY, compute_fairness_loss),
    "row vector": (BINARY, lambda s, y, g: binary_ce(s, y) + jnp.mean((g - g.mean()) * s) ** 2),
    "summed": (BINARY, lambda s, y, g: binary_ce(s, y).sum() + jnp.var(s)),
    "normalized": (BINARY, lambda s, y, g: (binary_ce(s, y) * g).sum() / g.sum()),
    "worst row": (BINARY, lambda s, y, g: binary_ce(s, y).max()),
    "parity": (BINARY, compute_parity_loss),
    "softmax": (SOFTMAX, lambda s, y, g: (softmax_ce(s, y) * g / g.mean()).mean()),
    "marginal entropy": (SOFTMAX, compute_marginal_entropy_loss),
}
ROW_LOSSES = {
    "mean": (BINARY, lambda s, y, g: (binary_ce(s, y) * g).mean()),
    "sum": (BINARY, lambda s, y, g: jnp.sum(binary_ce(s, y)) + jnp.sum(g * s**2)),
    "product of sums": (BINARY, lambda s, y, g: binary_ce(s, y).sum() * jnp.sum(1 + g)),
    "stacked": (BINARY, lambda s, y, g: jnp.stack([0 * s, 1 - (2 * y - 1) * s]).max()),
    "scalar only": (BINARY, lambda s, y, g: jax.nn.logsumexp(jnp.array([0, s])) - (y * s).sum()),
    "unused row data": (BINARY, lambda s, y, g: binary_ce(s, y).mean()),
    "softmax mean": (SOFTMAX, lambda s, y, g: softmax_ce(s, y).mean()),
    "all classes": (SOFTMAX, lambda s, y, g: (jax.nn.logsumexp(s) - (s * y).sum()).mean()),
    "centered scores": (SOFTMAX, lambda s, y, g: softmax_ce(s, y) + jnp.var(s - s.mean())),
}


def check_loss(model, loss, **options):
    """Evaluate abstractly, which runs the check without compiling the objective."""
    objective = Objective(model, loss, **options)
    return jax.eval_shape(lambda: objective(model.init(3), X, Y, row_data=GROUPS))


def mark_slow(names, fast_name):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != fast_name)) for name in names]


@pytest.mark.parametrize("name", mark_slow(BATCH_LOSSES, "covariance"))
def test_objective_rejects_a_batch_loss(name):
    with pytest.raises(ValueError, match="written for a batch"):
        check_loss(*BATCH_LOSSES[name])


@pytest.mark.parametrize("name", mark_slow(ROW_LOSSES, "mean"))
def test_objective_accepts_a_row_loss(name):
    assert check_loss(*ROW_LOSSES[name]).shape == ()


@pytest.mark.parametrize(
    "fit",
    [
        lrjax.solve,
        lrjax.train,
        lrjax.path,
        lrjax.cross_validate,
        lrjax.bootstrap,
        lambda *arguments, **options: lrjax.compare(*arguments, ["Adam"], **options),
        lambda *arguments, **options: lrjax.sweep(
            *arguments, optax.sgd, learning_rates=[0.1], **options
        ),
        lambda objective, *data, **options: objective(
            lrjax.Params(np.zeros(3), np.zeros(())), *data, **options
        ),
    ],
)
def test_fits_reject_a_batch_loss(fit):
    with pytest.raises(ValueError, match="written for a batch"):
        fit(Objective(BINARY, compute_fairness_loss, lrjax.L2(1e-3)), X, Y, row_data=GROUPS)


def test_objective_rejects_a_batch_loss_whose_strength_is_zero_or_traced():
    def check_strength(strength):
        return check_loss(BINARY, compute_fairness_loss, loss_params={"strength": strength})

    for check in check_strength, jax.jit(check_strength):
        with pytest.raises(ValueError, match="written for a batch"):
            check(0.0)


def test_objective_check_leaves_loss_params_concrete():
    def compute_loss(s, y, g, reduction, power):
        return getattr(binary_ce(s, y) ** (power if power > 1 else 1), reduction)()

    loss_params = {"reduction": "mean", "power": 2}
    assert check_loss(BINARY, compute_loss, loss_params=loss_params).shape == ()

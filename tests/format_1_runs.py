"""Runs whose course differs between checkpoint formats 1 and 2."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lrjax
from tests.reference import base_data, objective_for

X, Y = base_data()
X = X + 2
RIDGE = objective_for(2, lrjax.L2(0.01))
NETWORK = lrjax.custom_model(
    lambda key, d: jax.random.normal(key, (d, 2)) / 4,
    lambda coef, x: jnp.tanh(x @ coef).sum(),
    lrjax.logistic(),
)
FROZEN_ADAM = optax.chain(
    optax.adam(0.02), optax.masked(optax.set_to_zero(), lrjax.Params(False, True))
)
RUNS = {
    "frozen": (RIDGE, FROZEN_ADAM, {"init": lrjax.Params(np.zeros(3), np.array(-2.0))}),
    "network": (lrjax.Objective(NETWORK), optax.adam(0.02), {"seed": 3}),
    "schedule-free": (RIDGE, optax.contrib.schedule_free_sgd(1.0), {}),
}


def train_run(name, **more):
    objective, optimizer, options = RUNS[name]
    return lrjax.train(objective, X, Y, optimizer, batch_size=32, epochs=9, **options | more)

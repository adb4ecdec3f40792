"""An optimiser that keeps an average of its parameters, far less noisy than the last ones."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from lrjax.arrays import Array, pytree
from lrjax.models import Params

_RECENCY = 4  # a step's weight grows as its number to the power of one less than this


@pytree
class Average:
    """The mean of `params` over `n_steps`, of which the late count most, and the inner state."""

    params: Params
    n_steps: Array
    inner: Any


def averaged(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    inner = optax.with_extra_args_support(optimizer)

    def init(params: Params) -> Average:
        return Average(params, jnp.zeros((), params.coef.dtype), inner.init(params))

    def update(
        gradient: Params, old: Average, params: Params, **more: Any
    ) -> tuple[Params, Average]:
        step, state = inner.update(gradient, old.inner, params, **more)
        share = _RECENCY / (old.n_steps + _RECENCY)
        mean = jax.tree.map(
            lambda mean, now, move: mean + share * (now + move - mean), old.params, params, step
        )
        return step, Average(mean, old.n_steps + 1, state)

    return optax.GradientTransformationExtraArgs(init, update)


def averaged_sgd(step_size: Array) -> optax.GradientTransformation:
    return averaged(optax.sgd(step_size))

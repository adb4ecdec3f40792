"""A loop over a traced range of steps, unrolled for a GPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from lrjax.arrays import Array, choose


def run_steps[T](
    step: Callable[..., T],
    get_inputs: Callable[[Array], tuple],
    state: T,
    start: Array,
    end: Array,
    unroll: int,
) -> T:
    """Apply `step(state, *get_inputs(index))` for each index in `range(start, end)`.

    A GPU waits for the host after each iteration of a loop, so there an iteration takes `unroll`
    steps, and discards those outside the range. `start` must be below `unroll`.
    """
    if unroll == 1:
        return lax.fori_loop(start, end, lambda i, state: step(state, *get_inputs(i)), state)

    def step_if_active(state: T, inputs: tuple) -> tuple[T, None]:
        is_active, *arguments = inputs
        # The barrier makes all steps compile to the same few kernels.
        return lax.optimization_barrier(choose(is_active, step(state, *arguments), state)), None

    def run_unrolled(iteration: Array, state: T) -> T:
        indices = iteration * unroll + jnp.arange(unroll, dtype=jnp.int32)
        inputs = jax.vmap(get_inputs)(jnp.minimum(indices, end - 1))
        inputs = lax.optimization_barrier(((start <= indices) & (indices < end), *inputs))
        return lax.scan(step_if_active, state, inputs, unroll=True)[0]

    return lax.fori_loop(jnp.int32(0), -(-end // unroll), run_unrolled, state)

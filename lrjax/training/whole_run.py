"""A whole run as one traceable function, for the caller's `jit` and `vmap`."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax

from lrjax.arrays import Array, choose
from lrjax.design import Design
from lrjax.problem import Problem
from lrjax.result import Result, Status
from lrjax.training import loop
from lrjax.training.closing import closed
from lrjax.training.intervals import RecordSchedule
from lrjax.training.preparation import Setup
from lrjax.training.recipe import Recipe, Settings
from lrjax.training.steps import step_until

_MAX_RECORD_COUNT = 2**22


def whole_run(
    setup: Setup, recipe: Recipe, settings: Settings, record_at: RecordSchedule, closing_steps: int
) -> Result:
    """Every step is taken, even after the run has ended. Its records are NaN from there on."""
    problem, validation = setup.problem, setup.validation
    stops = record_at.get_steps_after(0, _MAX_RECORD_COUNT + 1)
    if len(stops) > _MAX_RECORD_COUNT:
        raise ValueError(
            f"Under jit or vmap the whole history is allocated, up to a limit of "
            f"{_MAX_RECORD_COUNT:,} records. Lower epochs, or raise record_every."
        )

    def run_to_stop(state: loop.RunState, stop: Array) -> tuple[loop.RunState, tuple[Array, Array]]:
        state = replace(state, position=step_until(problem, recipe, settings, state.position, stop))
        end_step = jnp.where(state.status == Status.RUNNING, stop, 0)
        state, row = record_if_running(problem, validation, settings, state)
        return state, (row, end_step)

    state = loop.start(problem.model, recipe, settings, setup.first)
    state, (table, end_steps) = lax.scan(run_to_stop, state, stops.astype(np.int32))
    kept, status, closing_count = finish_run(setup, settings, state, closing_steps)
    table = jnp.vstack([jnp.stack(loop.as_row(setup.first.record))[None], table])
    records = setup.history(np.append(0, stops), table, recipe.batch_size)
    return replace(setup.result(kept, status, end_steps.max() + closing_count), records=records)


def record_if_running(
    problem: Problem, validation: Design | None, settings: Settings, state: loop.RunState
) -> tuple[loop.RunState, Array]:
    """`loop.recorded`, which leaves a run that has ended as it is and gives it a row of NaN."""
    new, row = loop.recorded(problem, validation, settings, state)
    is_running = state.status == Status.RUNNING
    state = replace(choose(is_running, new, state), position=state.position)
    return state, jnp.where(is_running & (new.status != Status.DIVERGED), row, jnp.nan)


def finish_run(
    setup: Setup, settings: Settings, state: loop.RunState, closing_steps: int
) -> tuple[loop.Kept, Array, Array]:
    """The parameters to return, the final status, and the number of closing steps taken."""
    status = jnp.where(state.status == Status.RUNNING, setup.ending(state.kept), state.status)
    outcome = state.kept, jnp.int32(0)
    if closing_steps:
        stops_early = settings.patience > 0
        refined = closed(setup.problem, setup.validation, state.kept, closing_steps, stops_early)
        outcome = choose(status != Status.DIVERGED, refined, outcome)
    return outcome[0], status, outcome[1]

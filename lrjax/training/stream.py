"""Learning from batches that arrive one at a time and are not seen again."""

import operator
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lrjax.arrays import by_feature, jit_deterministic, to_host
from lrjax.dataset import Dataset
from lrjax.models import Params
from lrjax.placement import place_problem
from lrjax.problem import Problem
from lrjax.result import ConvergenceWarning
from lrjax.training.averaging import Average, averaged_sgd
from lrjax.training.defaults import stream_step_size
from lrjax.training.moments import Moments
from lrjax.training.optimizers import get_evaluation_params
from lrjax.training.preparation import keep_intercept_fixed
from lrjax.training.recipe import Recipe, Scheduled, Settings, steps_per_epoch
from lrjax.training.steps import Position, step_until

_DEFAULT_BATCH_SIZE = 16


@dataclass(frozen=True)
class _Progress:
    """What a stream has learnt, in coordinates that follow the columns' running moments.

    Held in those, a spread that was misjudged on the first few rows leaves no huge coefficient.

    Attributes:
        weight: Of the rows behind `moments`.
        typical: A row's weight in the batches that hold most of that.
        moved: The optimiser's parameters less the stream's start.
        state: The optimiser's. For the default one, its average less its parameters.
    """

    recipe: Recipe
    moments: Moments
    weight: float
    typical: float
    moved: Params
    state: Any


@dataclass(frozen=True)
class Stream:
    """A model that learns from one batch after another.

    Attributes:
        optimizer: An optax optimiser. None is averaged descent with a falling step size.
        batch_size: Rows in each step. None is all that arrive together, if there is an optimiser.
        start: Parameters from an earlier fit, or None for untrained ones.
        n_rows: Rows seen, those of the earlier fit included.
        weight: Their total weight.
        params: The model so far.
    """

    optimizer: Any
    batch_size: int | None
    start: Params | None = None
    n_rows: int = 0
    weight: float = 0.0
    params: Any = None
    progress: _Progress | None = None

    def learn(self, data: Dataset, weight: float, seed: int) -> "Stream":
        """One pass over host data with weights, which add up to `weight` on the stream's scale."""
        data.require_finite()
        past, n_rows, total = self.progress, self.n_rows + data.n_rows, self.weight + weight
        with data.scope():
            problem, row_weight = place_problem(data), weight / data.n_rows
            moments, covered, typical = Moments.of(problem), weight, row_weight
            if past:
                covered += past.weight
                moments = past.moments.joined(moments, weight / covered)
                typical = past.typical + (row_weight - past.typical) * weight / covered
            recipe = past.recipe if past else self._new_recipe(_to_free(problem, problem.untrained))
            scaling: Any = moments
            if recipe.freezes_intercept:
                problem, scaling = keep_intercept_fixed(problem, moments)
            problem, mean_weight = scaling.standardise(problem), total / n_rows
            start = problem.untrained if self.start is None else problem.from_user(self.start)
            start = _to_free(problem, start)
            now = _add(start, past.moved) if past else start
            step_size = 0.0
            if self.optimizer is None:  # the same for a light batch as for a heavy one
                step_size = stream_step_size(problem, recipe.batch_size or 1, n_rows)
                step_size *= min(1, mean_weight / typical)
            problem = _heavier(problem, row_weight / mean_weight)
            now, best, state = self._pass(problem, recipe, now, step_size, seed)
            # Until a column has varied, nothing says how large a step in it may be.
            has_varied = by_feature(moments.spread > 0, start.coef)
            now, best = (
                replace(p, coef=np.where(has_varied, p.coef, start.coef)) for p in (now, best)
            )
            state = state if self.optimizer is not None else _subtract(best, now)
            params = problem.to_user(_from_free(problem, best))
            if not (np.isfinite(params.coef).all() and np.isfinite(params.intercept).all()):
                message = "Training diverged on this batch, so it is left out. Lower the step size."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
                untouched = self.params or problem.to_user(_from_free(problem, start))
                return replace(self, params=untouched)
        progress = _Progress(recipe, moments, covered, typical, _subtract(now, start), state)
        return replace(self, n_rows=n_rows, weight=total, params=params, progress=progress)

    def _new_recipe(self, params: Params) -> Recipe:
        if self.optimizer is None:
            return Recipe(Scheduled(averaged_sgd), self.batch_size or _DEFAULT_BATCH_SIZE)
        return Recipe.of(self.optimizer, self.batch_size, True, params)

    def _pass(
        self, problem: Problem, recipe: Recipe, now: Params, step_size: float, seed: int
    ) -> tuple[Params, Params, Any]:
        """The optimiser's parameters after the batch, those to predict with, and optax's state."""
        past, n_rows = self.progress, int(problem.design.count)
        steps = steps_per_epoch(n_rows, recipe.batch_size)
        settings = Settings.of(step_size, now.coef.dtype, steps, seed, 0)
        if self.optimizer is not None:
            state = past.state if past else to_host(recipe.optimizer(settings).init(now))
            now, state = to_host(_steps(problem, recipe, settings, now, state))
            return now, to_host(get_evaluation_params(state, now)), state
        steps_so_far = np.asarray(self.n_rows / n_rows * steps, now.coef.dtype)
        average = Average(
            _add(now, past.state) if past else now, steps_so_far, optax.sgd(1).init(now)
        )
        now, average = to_host(_steps(problem, recipe, settings, now, average))
        return now, average.params, None


_add, _subtract = partial(jax.tree.map, operator.add), partial(jax.tree.map, operator.sub)


def _to_free(problem: Problem, params: Params) -> Params:
    return to_host(problem.model.to_free(params))


def _from_free(problem: Problem, free: Params) -> Params:
    return to_host(problem.model.from_free(free))


def _heavier(problem: Problem, factor: float) -> Problem:
    return problem.on(problem.design.with_weights(problem.design.rows.weight * factor))


@partial(jit_deterministic, static_argnames="recipe")
def _steps(
    problem: Problem, recipe: Recipe, settings: Settings, free: Params, state: Any
) -> tuple[Params, Any]:
    position = Position(free, state, jnp.int32(0))
    position = step_until(problem, recipe, settings, position, settings.total_steps)
    return position.params, position.optimizer_state

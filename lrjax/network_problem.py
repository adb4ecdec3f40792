"""A `Problem` for a custom model. Its internal coefficients are the user's pytree as one vector."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import jax
import numpy as np

from lrjax.arrays import Array, cast, flat, pytree, static
from lrjax.design import HeldDesign, Rows
from lrjax.models import Params
from lrjax.problem import Evaluation, Metrics, Problem


@pytree
class NetworkProblem(Problem):
    """On columns as they are.

    Attributes:
        start: The untrained coefficients.
        structure: Of the user's pytree, whose leaves have `shapes`.
    """

    start: Array = None
    structure: Any = static(default=None)
    shapes: tuple[tuple[int, ...], ...] = static(default=())

    @property
    def untrained(self) -> Params:
        return self.from_user(Params(self._as_tree(self.start), self.model.untrained_intercept()))

    @property
    def scale(self) -> Array:
        return np.ones(len(self.start), self.design.dtype)

    def evaluate(self, params: Params, metrics: Metrics = ()) -> Evaluation:
        def trip(coef: Array, respond: Callable[..., Any]) -> Any:
            return self.design.sum_blocks(lambda Z, rows: self._trip(Z, rows, coef, respond), 0)

        return self._evaluate(params, trip, self.design.count, metrics)

    def _batch_trip(
        self, part: HeldDesign, batch: Array, rows: Rows, coef: Array, respond: Callable[..., Any]
    ) -> Any:
        return self._trip(part.dense_batch(batch), rows, coef, respond)

    def user_slope(self, params: Params, gradient: Params) -> Params:
        return replace(gradient, coef=self.penalty.steepest(params.coef, gradient.coef))

    def to_user(self, params: Params) -> Params:
        return replace(params, coef=self._as_tree(params.coef))

    def from_user(self, params: Params) -> Params:
        leaves, structure = jax.tree.flatten(getattr(params, "coef", None))
        if (structure, tuple(map(np.shape, leaves))) != (self.structure, self.shapes):
            raise ValueError(
                "init must be Params whose coef is shaped as the model's init gives it."
            )
        extra = self.objective.with_learnt(params.extra).learnt
        intercept = params.intercept * self.objective.fit_intercept
        return cast(Params(self.terms.clip(flat(params.coef)), intercept, extra), self.design.dtype)

    def _trip(self, Z: Array, rows: Rows, coef: Array, respond: Callable[..., Any]) -> Any:
        network: Any = self.model.network
        products, pull_back = jax.vjp(lambda coef: network.products(self._as_tree(coef), Z), coef)
        totals, residual = respond(products, rows)
        return totals, pull_back(residual)[0]

    def _as_tree(self, vector: Array) -> Any:
        ends = np.cumsum([0, *map(prod, self.shapes)])
        parts = (
            vector[ends[i] : ends[i + 1]].reshape(shape) for i, shape in enumerate(self.shapes)
        )
        return jax.tree.unflatten(self.structure, parts)

"""The softmax model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from lrjax import checks
from lrjax.arrays import Array, namespace
from lrjax.losses import softmax_loss
from lrjax.models.base import Model


@dataclass(frozen=True)
class Softmax(Model):
    n_classes: int

    @property
    def score_shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    @property
    def loss(self) -> Callable[[Array, Array], Array]:
        return softmax_loss

    @property
    def max_curvature(self) -> float:
        return 0.5

    def log_proba(self, scores: Array) -> Array:
        xp, below_top = namespace(scores), _below_top(scores)
        return (below_top - xp.log(xp.exp(below_top).sum(axis=0, keepdims=True))).T

    def proba(self, scores: Array) -> Array:
        odds = namespace(scores).exp(_below_top(scores))
        odds /= odds.sum(axis=0, keepdims=True)
        return odds.T

    def most_probable(self, scores: Array) -> Array:
        return scores.argmax(axis=1)

    def intercept_for(self, shares: Array) -> Array:
        logits = namespace(shares).log(shares)
        return logits - logits.mean()

    def valid_labels(self, y: Array) -> tuple[Array, str]:
        rule = (
            f"softmax({self.n_classes}) takes the classes 0 to {self.n_classes - 1}, "
            f"or rows of {self.n_classes} probabilities that sum to 1."
        )
        if y.ndim == 2:
            return (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1.0) <= 1e-4), rule
        return self._is_class(y), rule

    def label_shapes(self, n_rows: int) -> list[tuple[int, ...]]:
        return [(n_rows,), (n_rows, self.n_classes)]

    def as_probability(self, y: Array, dtype: Any) -> Array:
        return y.astype(dtype) if y.ndim == 2 else super().as_probability(y, dtype)

    def agreement(self, scores: Array, y: Array) -> Array:
        predicted = jax.nn.one_hot(self.most_probable(scores), self.n_classes, dtype=scores.dtype)
        return (predicted * self.as_probability(y, scores.dtype)).sum(axis=1)

    def class_shares(self, y: Array, weights: Array | None) -> Array:
        if y.ndim == 2:
            return namespace(y, weights).average(y, axis=0, weights=weights)
        return super().class_shares(y, weights)


def _below_top(scores: Array) -> Array:
    """Each score less its row's highest, shape (K, n): NumPy is slow along short rows."""
    by_class = scores.T.copy()
    by_class -= by_class.max(axis=0, keepdims=True)
    return by_class


def softmax(n_classes: int) -> Model:
    """Multinomial regression: `P(y = k) = softmax(x @ coef + intercept)[k]`.

    `coef` has shape (d, K) and `intercept` shape (K,). Labels are classes 0 to K - 1, shape (n,),
    or rows of probabilities, shape (n, K).

    >>> import numpy as np, lrjax
    >>> model = lrjax.softmax(4)
    >>> model.predict_proba(model.init(3), np.ones((1, 3)))
    array([[0.25, 0.25, 0.25, 0.25]])
    """
    return Softmax(checks.as_count(n_classes, "n_classes", minimum=2))

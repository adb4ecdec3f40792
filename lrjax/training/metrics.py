"""Means over the rows that a run records beside its objective."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lrjax import checks
from lrjax.arrays import Array
from lrjax.models import Model
from lrjax.pinning import pin
from lrjax.problem import Metrics

_RESERVED = "step", "epoch", "objective", "optimality", "accuracy", "loss", "seed", "gap", "seconds"


def accuracy(model: Model, scores: Array, y: Array) -> Array:
    return model.agreement(scores, y)


def _truth(model: Model, y: Array, dtype: Any) -> Array:
    shares = model.as_probability(y, dtype)
    return jnp.stack([1 - shares, shares], axis=1) if shares.ndim == 1 else shares


def _log_loss(model: Model, scores: Array, y: Array) -> Array:
    return -(_truth(model, y, scores.dtype) * model.log_proba(scores)).sum(axis=1)


def _brier_score(model: Model, scores: Array, y: Array) -> Array:
    squares = (_truth(model, y, scores.dtype) - model.proba(scores)) ** 2
    return squares[:, 1] if model.n_classes == 2 else squares.sum(axis=1)


_NAMED = {"log_loss": _log_loss, "brier_score": _brier_score}


@dataclass(frozen=True)
class _OfEachRow:
    function: Callable[[Array, Array], Array]

    def __call__(self, model: Model, scores: Array, y: Array) -> Array:
        rows = model.proba(scores), _truth(model, y, scores.dtype)
        return jax.vmap(self.function)(*rows).astype(scores.dtype)


def as_metrics(given: Any, model: Model, dtype: Any) -> Metrics:
    """From a name, a list of names, or a dict from names to those or to functions of one row."""
    if not isinstance(given, Mapping):
        names = [given] if isinstance(given, str) or callable(given) else given or ()
        given = {getattr(name, "__name__", name): name for name in names if name != "accuracy"}
        if len(given) < len({*names} - {"accuracy"}):
            raise ValueError("Two metrics have the same name. Pass a dict from names to metrics.")
    if taken := [name for name in given if name in _RESERVED or name.startswith("validation_")]:
        raise ValueError(
            f"The history has its own column {checks.quoted(taken)}. Rename that metric."
        )
    return tuple((name, _as_metric(name, metric, model, dtype)) for name, metric in given.items())


def _as_metric(name: str, metric: Any, model: Model, dtype: Any) -> Callable[..., Array]:
    if not callable(metric):
        if metric not in _NAMED:
            raise ValueError(
                f"A metric is {checks.quoted(list(_NAMED))} or a function, not {metric!r}. For a "
                "score of all rows at once, such as the AUC, use callback= or lrjax.evaluate."
            )
        return _NAMED[metric]

    def exercise(proba: Array, truth: Array) -> Array:
        if np.shape(value := metric(proba, truth)) != ():
            raise ValueError(
                f"The metric {name!r} takes one row's probabilities and its one-hot label, each of "
                f"shape {proba.shape}, and must return one number, not shape {np.shape(value)}."
            )
        return value

    row = jax.ShapeDtypeStruct((model.n_classes,), dtype)
    return _OfEachRow(pin(metric, exercise, row, row))

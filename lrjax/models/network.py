"""A user's own function in the place of `x @ coef`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from lrjax.arrays import Array
from lrjax.pinning import pin

if TYPE_CHECKING:
    from lrjax.models.base import Model


@dataclass(frozen=True)
class Network:
    """See `custom_model`."""

    init: Callable[[Array, int], Any]
    score: Callable[[Any, Array], Array]
    seed: int

    def start(self, n_features: int, run_seed: Array = 0) -> Any:
        return self.init(jax.random.key(self.seed + run_seed), n_features)

    def products(self, coef: Any, X: Array) -> Array:
        return jax.vmap(self.score, (None, 0))(coef, X)

    def pinned(self, coef: Any, n_features: int, shape: tuple[int, ...], dtype: Any) -> "Network":
        """Safe to pass to a cached compilation, which needs no `init`. Checks the score's shape."""

        def exercise(coef: Any, x: Array) -> Array:
            score = self.score(coef, x)
            if np.shape(score) != shape:
                raise ValueError(
                    f"Under this head, score(coef, x) takes one row and returns shape {shape}, "
                    f"not {np.shape(score)}."
                )
            return score.sum()

        row = jax.ShapeDtypeStruct((n_features,), dtype)
        return Network(_unused, pin(self.score, jax.value_and_grad(exercise), coef, row), 0)


def _unused(*_: Any) -> None:
    pass


def custom_model(
    init: Callable[[Array, int], Any],
    score: Callable[[Any, Array], Array],
    head: "Model",
    seed: int = 0,
) -> "Model":
    """A model for `train`, `compare` and `sweep`, in which `score(coef, x)` replaces `x @ coef`.

    `Params.coef` is then any pytree of floats, and a penalty applies to all of it, as one vector.
    The columns are not standardised, since that would change the model.

    Args:
        init: From a random key and the number of features to the starting `coef`.
        score: From `coef` and one row, shape (d,), to shape (K,) under `softmax`, or else ().
        head: `logistic`, `softmax` or `ordinal`, which adds its intercepts and its link.
        seed: For the key. A training run adds its own `seed` to it.

    >>> import jax, numpy as np, lrjax
    >>> def init(key, d):
    ...     return jax.random.normal(key, (d, 8)), np.zeros((8, 3))
    >>> def score(coef, x):
    ...     return jax.nn.tanh(x @ coef[0]) @ coef[1]
    >>> model = lrjax.custom_model(init, score, lrjax.softmax(3))
    >>> model.predict_proba(model.init(2), np.ones((1, 2))).round(3)
    array([[0.333, 0.333, 0.333]])
    """
    if not (callable(init) and callable(score) and hasattr(head, "network")):
        raise TypeError(
            "custom_model takes init(key, d), score(coef, x) and a head, such as logistic()."
        )
    return replace(head, network=Network(init, score, seed))

"""`CustomPenalty`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lrjax.arrays import Array, by_feature, pytree, static
from lrjax.custom_terms import CustomTerms, treats_each_alone
from lrjax.penalties import Penalty
from lrjax.pinning import pin


@pytree
class CustomPenalty(Penalty):
    """Your own penalty, `strength * function(coef)`.

    `Objective` also takes a bare function, or any object with `value` and `prox` methods.

    Attributes:
        function: A JAX function from `coef`, shape (d,) or (d, K), to one number.
        proximal: None if the function is smooth. Otherwise `proximal(coef, step)`, the x that
            minimises `sum((x - coef)**2 / (2 * step)) + function(x)`. If it treats each coefficient
            alone, `step` is shaped as `coef`; otherwise it is one number.

    >>> import jax.numpy as jnp, numpy as np, lrjax
    >>> roughness = lrjax.CustomPenalty(lambda coef: (jnp.diff(coef) ** 2).sum(), strength=0.5)
    >>> float(roughness.value(np.array([1.0, 3.0, 3.0])))
    2.0
    """

    l1_ratio = 0.0
    weights = None
    function: Callable[[Array], Array] = static()
    proximal: Callable[[Array, Array], Array] | None = static(default=None)
    strength: Array = 1.0

    @property
    def smooth(self) -> bool:  # type: ignore[override]
        return self.proximal is None

    def prox(self, coef: Array, step: Array) -> Array:
        if self.proximal is None:
            raise TypeError("This penalty was given no proximal map.")
        return super().prox(coef, step)

    def terms(self, coef: Array) -> CustomTerms:
        function, proximal, dtype = self.function, self.proximal, np.result_type(coef.dtype, "f")

        def checked(coef: Array) -> Array:
            if np.shape(value := function(coef)) != ():
                raise ValueError(
                    f"A penalty takes coefficients of shape {coef.shape} and returns one number, "
                    f"not shape {np.shape(value)}."
                )
            return jnp.asarray(value, coef.dtype)

        like = jax.ShapeDtypeStruct(coef.shape, jax.dtypes.canonicalize_dtype(dtype))
        ones, is_separable = by_feature(np.ones(len(coef), dtype), coef), True
        if proximal is not None:
            is_separable = treats_each_alone(proximal, coef.shape)
            step = like if is_separable else jax.ShapeDtypeStruct((), like.dtype)
            proximal = pin(proximal, lambda *given: self.proximal(*given), like, step)  # type: ignore[misc]
        return CustomTerms(
            l2=0 * ones,
            strength=self.strength,
            scale=ones,
            function=pin(checked, jax.value_and_grad(checked) if self.smooth else checked, like),
            proximal=proximal,
            is_separable=is_separable,
            product_shape=coef.shape[1:],
        )


def as_penalty(given: Any) -> Any:
    """A function, or an object with `value` and `prox`, as a `CustomPenalty`."""
    if isinstance(given, Penalty | type):
        return given
    if callable(getattr(given, "value", None)):
        return CustomPenalty(given.value, getattr(given, "prox", None))
    return CustomPenalty(given) if callable(given) else given

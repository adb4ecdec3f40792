"""Penalties on the coefficients, as users write them. `terms` gives the form that solvers see."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np

from lrjax.arrays import Array, by_feature, is_traced, namespace, pytree, static
from lrjax.group_terms import GroupTerms
from lrjax.terms import PenaltyTerms


class Penalty:
    """What `L1`, `L2`, `ElasticNet` and `GroupLasso` share."""

    smooth: ClassVar[bool] = False
    strength: Array
    l1_ratio: Array
    weights: Array | None

    def value(self, coef: Array) -> Array:
        """The penalty of `coef`, which has shape (d,) or (d, K)."""
        return self.terms(coef).value(coef)

    def prox(self, coef: Array, step: Array) -> Array:
        """`argmin_x sum((x - coef)**2 / (2 * step)) + value(x)`; `step` may be shaped as `coef`."""
        terms = self.terms(coef)
        return terms.shrink(coef, step) / (1 + step * terms.l2)

    def terms(self, coef: Array) -> PenaltyTerms:
        """The strengths of the two parts, shaped to broadcast against `coef`."""
        weights = np.ones(len(coef), np.float32 if coef.dtype == np.float32 else float)
        if self.weights is not None:
            weights = namespace(self.weights).asarray(self.weights)
            _require_one_each(weights.shape, "weight", len(coef))
        strength = self.strength * by_feature(weights, coef)
        l1 = None if self.smooth else strength * self.l1_ratio
        return PenaltyTerms(strength * (1 - self.l1_ratio), l1)

    def at(self, strength: Array) -> Self:
        """The same penalty at another strength."""
        return type(self)(**vars(self) | {"strength": strength}).checked()

    def checked(self) -> Self:
        """This penalty with its numbers as float arrays, if they define a convex penalty.

        Not done on construction, since a gradient with respect to a penalty is a penalty too.
        """
        if np.ndim(self.strength) or np.ndim(self.l1_ratio):
            raise ValueError(
                "A penalty's strength and l1_ratio are single numbers. "
                "Use weights= for one factor for each feature."
            )
        limits = {"strength": np.inf, "l1_ratio": 1, "weights": np.inf}
        given = {name: value for name in limits if (value := vars(self).get(name)) is not None}
        numbers = {name: _within(given[name], limits[name], name) for name in given}
        return type(self)(**vars(self) | numbers)


def _require_one_each(shape: tuple[int, ...], noun: str, n_features: int) -> None:
    if shape != (n_features,):
        raise ValueError(
            f"The penalty's {noun}s have shape {shape}, "
            f"but there are {n_features} features. Give one {noun} for each."
        )


def _within(given: Array, top: float, name: str) -> Array:
    """A float array, since an int or a list would compile anew. Bad traced values become NaN."""
    values = jnp.asarray(given) if is_traced(given) else np.asarray(given, float)
    valid = (values >= 0) & (values <= top) & (values < np.inf)
    if is_traced(values):
        return jnp.where(valid, values, np.nan)
    if not valid.all():
        allowed = "between 0 and 1" if top == 1 else "finite and not negative"
        raise ValueError(f"The penalty's {name} must be {allowed}, not {given}.")
    return values


@pytree
class L2(Penalty):
    """The ridge penalty, `strength / 2 * sum(weights * coef**2)`.

    `weights` has shape (d,), and 0 leaves a feature unpenalised.

    >>> import numpy as np, lrjax
    >>> float(lrjax.L2(0.5).value(np.array([2.0, -4.0])))
    5.0
    """

    smooth: ClassVar[bool] = True
    l1_ratio = 0.0
    strength: Array
    weights: Array | None = None


@pytree
class L1(Penalty):
    """The lasso penalty, `strength * sum(weights * abs(coef))`.

    `weights` has shape (d,), and 0 leaves a feature unpenalised.

    >>> import numpy as np, lrjax
    >>> lrjax.L1(0.5).prox(np.array([2.0, 0.3]), step=1.0)
    array([1.5, 0. ])
    """

    l1_ratio = 1.0
    strength: Array
    weights: Array | None = None


@pytree
class ElasticNet(Penalty):
    """`l1_ratio` times `L1(strength, weights)` plus `1 - l1_ratio` times `L2(strength, weights)`.

    >>> import numpy as np, lrjax
    >>> float(lrjax.ElasticNet(0.5, l1_ratio=0.5).value(np.array([2.0, -4.0])))
    4.0
    """

    strength: Array
    l1_ratio: Array = 0.5
    weights: Array | None = None


class _GroupNames(tuple[Hashable, ...]):
    """Hashable, as structure must be. `series` is the user's, whose index is checked against X."""

    series: object = None


@pytree
class GroupLasso(Penalty):
    """`strength * sum_g sqrt(size_g) * norm(weights_g * coef_g)`, which zeroes whole groups.

    `groups` names each feature's group, shape (d,); None puts each feature in its own. Under
    softmax a group holds its features' coefficients in all K classes, and `size_g` counts them all.

    >>> import numpy as np, lrjax
    >>> penalty = lrjax.GroupLasso(0.5, groups=["a", "b", "b", "b", "b"])
    >>> float(penalty.value(np.array([2.0, 3.0, 0.0, -4.0, 0.0])))
    6.0
    """

    l1_ratio = 1.0
    strength: Array
    groups: Sequence[Hashable] | None = static(default=None)
    weights: Array | None = None

    def __post_init__(self) -> None:
        if self.groups is not None:
            names = np.asarray(self.groups, object)
            if names.ndim != 1 or not all(np.isscalar(name) and name == name for name in names):
                raise ValueError(
                    "groups must hold one number or name for each feature, such as [0, 0, 1] "
                    "for a group of two columns and a group of one."
                )
            groups = _GroupNames(names)
            groups.series = self.groups if hasattr(self.groups, "iloc") else None
            object.__setattr__(self, "groups", groups)

    def terms(self, coef: Array) -> PenaltyTerms:
        groups = np.arange(len(coef), dtype=np.int32)
        if self.groups is not None:
            _require_one_each((len(self.groups),), "group", len(coef))
            numbers: dict[Hashable, int] = {}
            groups[:] = [numbers.setdefault(name, len(numbers)) for name in self.groups]
        sizes = np.bincount(groups)[groups] * prod(coef.shape[1:])
        alone = super().terms(coef)
        roots = by_feature(np.sqrt(sizes).astype(alone.l2.dtype), coef)
        return GroupTerms(alone.l2, roots * alone.l1, groups=groups)

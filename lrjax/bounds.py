"""Bounds on the coefficients, from what users write to one pair of arrays."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from lrjax import checks
from lrjax.arrays import Array, by_feature, is_traced, namespace


def checked_bounds(bounds: Any) -> tuple[Array, Array] | None:
    """`(lower, upper)` as float arrays, with an infinity for each None."""
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2 or _is_list_of_pairs(bounds):
        raise TypeError(
            "bounds must be a tuple (lower, upper), such as (0, None) for coefficients that are "
            "not negative. Each side may be None, a number, or an array with one for each feature."
        )
    return _side(bounds[0], -np.inf), _side(bounds[1], np.inf)


def _is_list_of_pairs(bounds: Any) -> bool:
    """SciPy's form. For two features it has the shape of ours and another meaning."""
    return isinstance(bounds, list) and any(np.shape(side) == (2,) for side in bounds)


def _side(given: Any, absent: float) -> Array:
    if is_traced(given):
        return jnp.asarray(given, float)
    if given is None or isinstance(given, tuple | list):
        entries = np.asarray(given, object)
        given = np.where(np.equal(entries, np.array(None)), absent, entries).astype(float)
    return np.asarray(checks.as_numbers(given, "bounds"), float)


def bounds_for(bounds: tuple[Array, Array], coef: Array) -> tuple[Array, Array]:
    """Checked bounds with a row for each feature, to broadcast against `coef`."""
    for side in bounds:
        if side.shape not in ((), coef.shape[:1], coef.shape):
            raise ValueError(
                f"coef has shape {coef.shape}, so a bound must be a number or have one entry for "
                f"each feature, not shape {side.shape}."
            )
    xp = namespace(bounds)
    ones = by_feature(np.ones(len(coef), bool), coef)
    lower, upper = xp.broadcast_arrays(*(by_feature(side, coef) * ones for side in bounds))
    valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if is_traced(valid):
        return jnp.where(valid, lower, np.nan), upper
    if not valid.all():
        raise ValueError(
            "Bounds must not be NaN, and must leave room for a finite value, but they leave none "
            f"in {checks.describe_columns(np.unique(np.nonzero(~valid)[0]), None)}."
        )
    return lower, upper

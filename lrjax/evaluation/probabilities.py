"""Check predicted probabilities, and tell them from labels and raw scores."""

from typing import Any

import numpy as np

from lrjax import checks

_SUM_TOLERANCE = 1e-3  # lets through probabilities that were rounded for a file
_RANGE_TOLERANCE = 1e-6
_USE_PREDICT_PROBA = "Pass the probabilities from predict_proba."


def as_probabilities(proba: Any, name: str = "proba") -> np.ndarray:
    """Shape (n, K), from that or from (n,) for the later of two classes.

    float32 stays float32, so a threshold divides the rows just as the user's own `>=` would.
    """
    try:
        given = np.asarray(checks.as_numbers(proba, name))
    except TypeError as error:
        raise TypeError(f"{name} must be a dense array of numbers. {_USE_PREDICT_PROBA}") from error
    if given.ndim not in (1, 2) or given.size == 0:
        raise ValueError(
            f"{name} must have shape (rows, classes), or (rows,) for the later of two classes, "
            f"with at least one row, not {given.shape}."
        )
    values: np.ndarray = given if given.dtype == np.float32 else np.asarray(given, np.float64)
    checks.require_finite(values, name)
    if values.shape[1:] in [(), (1,)]:
        return _of_two_classes(values.ravel(), name)
    values = _in_range(values, name)
    sums = np.einsum("nk->n", values, dtype=np.float64)
    is_half_precision = given.dtype.itemsize == 2
    if (wrong := abs(sums - 1) > _SUM_TOLERANCE * (10 if is_half_precision else 1)).any():
        raise ValueError(
            f"Each row of {name} must sum to 1, but {wrong.sum()} of {len(sums)} do not: row "
            f"{wrong.argmax()} sums to {sums[wrong.argmax()]:.4g}. Pass a column for every class, "
            "or divide each row by its sum."
        )
    return values


def _of_two_classes(later: np.ndarray, name: str) -> np.ndarray:
    if (later == later.round()).all():
        raise ValueError(
            f"{name} holds only whole numbers, which look like labels. {_USE_PREDICT_PROBA} "
            "If they really are all 0 or 1, pass a column for each class."
        )
    later = _in_range(later, name)
    return np.column_stack([1 - later, later])


def _in_range(values: np.ndarray, name: str) -> np.ndarray:
    low, high = values.min(), values.max()
    if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
        raise ValueError(
            f"{name} must lie between 0 and 1, but runs from {low:.4g} to {high:.4g}, like raw "
            f"scores or logarithms. {_USE_PREDICT_PROBA}"
        )
    return values.clip(0, 1) if low < 0 or high > 1 else values

"""Labels of any type as class numbers, and the weights that go with them."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from lrjax import checks
from lrjax.labels import factorized
from lrjax.studies.weights import RowWeights


def distinct_labels(y: Any, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if len(getattr(y, "shape", ())) == 2:
        y = column_or_1d(y, warn=True)
    codes, found = factorized(y, name)
    if found.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if found.dtype == object and all(isinstance(label, Real | np.bool_) for label in found):
        found = np.array(found.tolist())
    try:
        order = np.argsort(found)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in found})
        raise TypeError(
            f"{name} mixes labels of types {checks.listed(kinds)}. Give them one type."
        ) from None
    is_word_list = isinstance(y, list | tuple) and all(isinstance(label, str) for label in found)
    labels = found[order].astype(str) if is_word_list else found[order]
    return labels, np.argsort(order)[codes]


def require_discrete(labels: np.ndarray, advice: str) -> None:
    if labels.dtype.kind != "f":
        return
    if (odd := labels[~np.isfinite(labels) | (labels != np.round(labels))]).size:
        raise ValueError(f"Unknown label type: y is continuous, with {odd[0]} in it. {advice}")


def row_weights(
    sample_weight: Any, class_weight: Any, classes: np.ndarray, y: np.ndarray
) -> np.ndarray | None:
    """Each row's own weight times its class's, on the user's scale. None if neither is given."""
    weights = RowWeights(factors=as_sample_weight(sample_weight, len(y)))
    return weights.with_class_weight(class_weight, classes.tolist(), y).total


def as_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray | None:
    """Checked weights of shape (n,), from an array or from one number for all rows."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    return checks.as_plain_weights(sample_weight, row_count)

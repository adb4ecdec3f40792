"""Labels of any type, as numbers."""

from typing import Any

import numpy as np
import pandas as pd

from lrjax import checks


def factorized(y: Any, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct labels, and those, in the order in which they appear."""
    column = y if isinstance(y, pd.Series) else _as_vector(y, name)
    codes, distinct = pd.factorize(column)
    if (missing := np.flatnonzero(codes < 0)).size:
        raise ValueError(
            f"{name} has {checks.counted(len(missing), 'missing label')} (NaN or None) in "
            f"{len(codes):,} rows, the first in row {missing[0]}. Drop those rows first."
        )
    return codes, np.asarray(distinct)


def _as_vector(y: Any, name: str) -> np.ndarray:
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    # NumPy would turn a list's numbers and NaNs into text if it also held text.
    array = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if array.ndim == 0 or array.shape[1:] not in [(), (1,)]:
        raise ValueError(
            f"{name} must be a 1d array with one label for each row, not of shape {array.shape}. "
            f"For one-hot rows, pass {name}.argmax(axis=1)."
        )
    return array.ravel()


def declared_order(y: Any) -> list[Any] | None:
    """The levels of an ordered Categorical, Arrow dictionary or polars Enum, lowest first."""
    if getattr(getattr(y, "type", None), "ordered", False) is True:
        y = y.to_pandas()
    dtype = getattr(y, "dtype", None)
    is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")
    return list(dtype.categories) if dtype is not None and is_ordered else None


def places_in(classes: list[Any], labels: list[Any], source: str) -> np.ndarray:
    """Where each of y's distinct `labels` stands in `classes`, which came from `source`."""
    place = {label: number for number, label in enumerate(classes)}
    if unknown := [label for label in labels if label not in place]:
        raise ValueError(
            f"y has {checks.quoted(unknown)}, but {source} has only {checks.quoted(classes)}. "
            "Check their types and spelling."
        )
    return np.array([place[label] for label in labels], int)

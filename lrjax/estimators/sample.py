"""The checked data of one call to an estimator."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from sklearn.utils import check_array

from lrjax import checks


@dataclass(frozen=True)
class Sample:
    """A call's data.

    Attributes:
        X: Something that the functional core takes.
        levels: The labels, in the order of the model's classes.
        y: Each row's place in `levels`.
        sample_weight: The checked argument of that name, shape (n,).
        weights: Each row's own weight times its class's, on the user's scale.
    """

    X: Any
    levels: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None
    weights: np.ndarray | None
    row_data: Any = None

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())


def as_features(X: Any) -> Any:
    """What the core reads itself goes as it is. scikit-learn converts or refuses the rest."""
    is_array = isinstance(X, np.ndarray | jax.Array) and X.dtype.kind in "biuf"
    is_table = is_array or checks.is_sparse(X) or checks.column_names(X) is not None
    if is_table and len(X.shape) == 2 and 0 not in X.shape:
        return X
    return check_array(
        X, accept_sparse=True, dtype=[np.float64, np.float32], ensure_all_finite=False
    )

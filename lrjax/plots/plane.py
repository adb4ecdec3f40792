"""A model's probabilities over the plane of two features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lrjax import checks
from lrjax.evaluation.probabilities import as_probabilities

_MARGIN = 0.1


@dataclass(frozen=True)
class Plane:
    """Probabilities on a grid that covers the rows and the new points.

    Attributes:
        points: The rows of X, shape (n, 2).
        new_points: Shape (m, 2).
        new_proba: Shape (m, K).
        across: The grid's values of the first feature, shape (R,).
        up: Those of the second.
        proba: Shape (R, R, K), with the second feature along the first axis.
    """

    points: np.ndarray
    new_points: np.ndarray
    new_proba: np.ndarray
    across: np.ndarray
    up: np.ndarray
    proba: np.ndarray

    @classmethod
    def of(cls, predict: Any, X: Any, new_points: Any, resolution: int) -> "Plane":
        function = getattr(predict, "predict_proba", predict)
        if not callable(function):
            raise TypeError(
                "predict must have predict_proba, or be a function from X to probabilities, such "
                f"as lambda X: model.predict_proba(params, X), not {type(predict).__name__}."
            )
        points, columns = _as_points(X, "X"), checks.column_names(X)
        new = points[:0] if new_points is None else _convert_new_points(new_points, columns)
        across, up = (_span(values, resolution) for values in np.vstack([points, new]).T)
        asked = np.vstack([np.dstack(np.meshgrid(across, up)).reshape(-1, 2), new])
        create_frame = getattr(X, "from_pydict", type(X))  # Arrow's constructors take no dict
        table = create_frame(dict(zip(columns, asked.T, strict=True))) if columns else asked
        proba = as_probabilities(function(table), "predict's result")
        if len(proba) != len(asked):
            raise ValueError(f"predict was given {len(asked)} rows, but returned {len(proba)}.")
        on_grid, at_new = np.split(proba, [resolution**2])
        return cls(points, new, at_new, across, up, on_grid.reshape(resolution, resolution, -1))

    @property
    def extent(self) -> tuple[float, float, float, float]:
        return self.across[0], self.across[-1], self.up[0], self.up[-1]

    def place(self, points: np.ndarray) -> np.ndarray:
        """Where the points lie, from 0 to 1 along each feature."""
        low, high = np.reshape(self.extent, (2, 2)).T
        return (points - low) / (high - low)


def _as_points(values: Any, name: str) -> np.ndarray:
    matrix = checks.as_matrix(np.atleast_2d(values) if np.shape(values) == (2,) else values, name)
    if matrix.shape[1] != 2 or matrix.shape[0] == 0:
        raise ValueError(
            f"{name} must have shape (rows, 2) to be drawn, not {matrix.shape}. Fit on two "
            "features, or pass two along with a function that fills in the others."
        )
    checks.require_finite(matrix, name, checks.column_names(values))
    return checks.as_dense(matrix)


def _convert_new_points(new_points: Any, columns: list[Any] | None) -> np.ndarray:
    """The new points, with their labelled coordinates in the order of X's columns."""
    points = _as_points(new_points, "new_points")
    is_series = hasattr(new_points, "iloc") and new_points.ndim == 1
    names = new_points.index.tolist() if is_series else checks.column_names(new_points)
    if columns and names == columns[::-1] != columns:
        return points[:, ::-1]
    if columns not in (None, [0, 1]) and names not in (None, [0, 1], columns):
        raise ValueError(f"new_points has the columns {names}, but X has {columns}.")
    return points


def _span(values: np.ndarray, resolution: int) -> np.ndarray:
    margin = _MARGIN * (np.ptp(values) or abs(values[0]) or 1)
    return np.linspace(values.min() - margin, values.max() + margin, resolution)

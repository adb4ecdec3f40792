"""The checked rows that a report is made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lrjax import checks
from lrjax.alignment import check_row_alignment
from lrjax.evaluation.labels import Labels
from lrjax.evaluation.probabilities import as_probabilities


@dataclass(frozen=True)
class Predictions:
    """Labels, probabilities and weights, without the rows of weight zero.

    Attributes:
        actual: Each row's class as a column number, shape (n,).
        proba: Shape (n, K).
        weight: Shape (n,), in the user's units. None if there are no weights.
        classes: The label of each column.
        levels: Each column's place in the order. None unless the classes are ordinal.
    """

    actual: np.ndarray
    proba: np.ndarray
    weight: np.ndarray | None
    classes: list[Any]
    levels: np.ndarray | None

    @classmethod
    def of(
        cls, y: Any, proba: Any, classes: Any, sample_weight: Any, ordinal: Any
    ) -> "Predictions":
        check_row_alignment(y=y, proba=proba, sample_weight=sample_weight)
        labels, matrix = Labels.of(y), as_probabilities(proba)
        n_rows, n_classes = matrix.shape
        if len(labels.codes) != n_rows:
            raise ValueError(f"y has {len(labels.codes)} rows, but proba has {n_rows}.")
        headings = checks.column_names(proba)
        classes = labels.classes(classes, headings, n_classes)
        actual, weight = labels.columns(classes), _as_weights(sample_weight, n_rows)
        if weight is not None and not (counts := weight > 0).all():
            actual, matrix, weight = actual[counts], matrix[counts], weight[counts]
        return cls(actual, matrix, weight, classes, labels.levels(classes, ordinal))

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of one value for each row."""
        return float(np.average(values, weights=self.weight))


def _as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Checked but not rescaled, so that the confusion matrix counts in the user's units."""
    if sample_weight is None:
        return None
    weight = np.asarray(checks.as_numbers(sample_weight, "sample_weight"), np.float64)
    if weight.shape != (n_rows,):
        raise ValueError(
            f"y has {n_rows} rows, so sample_weight must have shape {(n_rows,)}, "
            f"not {weight.shape}."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero in every row, so there is nothing to score.")
    return checks.as_plain_weights(weight, n_rows)

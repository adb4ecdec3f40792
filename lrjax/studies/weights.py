"""What the weights of rows mean: counts of repeated rows, sampling weights and class weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lrjax import checks
from lrjax.dataset import Dataset

_MAX_TOTAL_COUNT = 2**53  # every float64 above this is an integer, whatever it stands for


@dataclass(frozen=True)
class RowWeights:
    """Weights on the user's scale. A row's total weight is its count times its factor.

    Attributes:
        counts: How many times each row occurs, shape (n,). None is once each.
        factors: The weight of one occurrence, shape (n,). None is 1.
    """

    counts: np.ndarray | None = None
    factors: np.ndarray | None = None

    @classmethod
    def from_sample_weight(cls, weights: np.ndarray | None, sampling_weights: bool) -> "RowWeights":
        """Checked `weights` are counts if all are integers and `sampling_weights` is false."""
        checks.validate_flags(sampling_weights=sampling_weights)
        if (
            weights is None
            or sampling_weights
            or (weights == 1).all()
            or (weights % 1).any()
            or weights.max() * len(weights) > _MAX_TOTAL_COUNT
        ):
            return cls(factors=weights)
        return cls(counts=weights.astype(np.int64))

    @property
    def total(self) -> np.ndarray | None:
        """Each row's total weight, shape (n,). None is 1."""
        if self.counts is None:
            return self.factors
        return self.counts * (1.0 if self.factors is None else self.factors)

    def count_observations(self, row_count: int) -> int:
        """The sum of the counts, or else how many of the `row_count` rows have a weight."""
        if self.counts is not None:
            return int(self.counts.sum())
        return row_count if self.factors is None else int(np.count_nonzero(self.factors))

    def with_class_weight(self, class_weight: Any, classes: list[Any], y: Any) -> "RowWeights":
        """Multiply each row's factor by the weight of its class. `y` indexes `classes`."""
        if class_weight is None:
            return self
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(y, self.total, len(classes))
            by_class = totals.sum() / ((totals > 0).sum() or 1) / np.where(totals, totals, 1)
        else:
            by_class = _lookup_class_weights(class_weight, classes)
        return replace(self, factors=by_class[y] * (1 if self.factors is None else self.factors))


def _lookup_class_weights(class_weight: Any, classes: list[Any]) -> np.ndarray:
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be None, "balanced" or a dict from labels to weights, '
            f"not {class_weight!r}."
        )
    # A fold may lack a class, so an unknown key is a typo only if some class has no key.
    unknown = [label for label in class_weight if label not in classes]
    if unknown and any(label not in class_weight for label in classes):
        raise ValueError(
            f"class_weight names {checks.quoted(unknown)}, but the classes are "
            f"{checks.quoted(classes)}."
        )
    factors = np.array([class_weight.get(label, 1) for label in classes], float)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, not {class_weight}.")
    return factors


def has_soft_labels(data: Dataset) -> bool:
    """Whether some row's label is a probability strictly between 0 and 1."""
    return bool((np.asarray(data.rows.label) % 1.0).any())


def expand_proportions(data: Dataset, weights: RowWeights) -> tuple[Dataset, RowWeights]:
    """Rewrite proportions of counted trials as one counted row for each observed class.

    Cross-entropy is linear in the label, so the objective is unchanged, and a fold can then hold
    out some of a row's successes. Any other data is returned as it is.
    """
    if weights.counts is None or not data.objective.has_default_loss or not has_soft_labels(data):
        return data, weights
    y = np.asarray(data.rows.label, float)
    class_counts = weights.counts[:, None] * (y if y.ndim == 2 else np.c_[1 - y, y])
    if not np.allclose(class_counts, class_counts.round(), rtol=1e-6, atol=1e-6):
        return data, weights
    indices, classes = class_counts.round().nonzero()
    weights = RowWeights(class_counts[indices, classes].round().astype(np.int64))
    data = data.of_rows(indices)
    return with_weights(replace(data, rows=replace(data.rows, label=classes)), weights), weights


def with_weights(data: Dataset, weights: RowWeights) -> Dataset:
    """`data` under the total of `weights`, which must not be None."""
    normalized = checks.as_weights(weights.total, data.n_rows)
    return replace(data, rows=replace(data.rows, weight=normalized))

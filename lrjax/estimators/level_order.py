"""A test of whether an ordinal fit contradicts the order of its levels."""

import numpy as np
from scipy import stats

from lrjax.studies.weights import RowWeights

# Both must be met: the first rules out chance, and the second a slight misfit on many rows.
_SIGNIFICANCE_LEVEL = 1e-4
_MIN_EFFECT_SIZE = 0.2  # Cohen's d


def find_inverted_levels(
    products: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None
) -> tuple[int, int] | None:
    """Two adjacent levels between which the mean of `products = X @ coef` clearly falls, or None.

    Under a cumulative link with a log-concave density, that mean rises from each level to the
    next. Each step gets a one-sided t-test with pooled variance and a Bonferroni correction.
    """
    are_counts = RowWeights.from_sample_weight(sample_weight, False).counts is not None
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    is_counted = weights > 0
    products, y, weights = products[is_counted], y[is_counted], weights[is_counted]
    levels = np.flatnonzero(np.bincount(y))
    y = np.searchsorted(levels, y)
    totals = np.bincount(y, weights)
    fractions = weights / totals[y]
    sizes = totals if are_counts else 1 / np.bincount(y, fractions**2)  # Kish's effective size
    means = np.bincount(y, fractions * products)
    squares = sizes @ np.bincount(y, fractions * (products - means[y]) ** 2)
    degrees_of_freedom = sizes.sum() - len(levels)
    if degrees_of_freedom < 1 or np.ptp(products) == 0:
        return None
    critical = stats.t.isf(_SIGNIFICANCE_LEVEL / (len(levels) - 1), degrees_of_freedom)
    threshold = np.maximum(critical * np.sqrt(1 / sizes[1:] + 1 / sizes[:-1]), _MIN_EFFECT_SIZE)
    excess = -np.diff(means) - threshold * np.sqrt(squares / degrees_of_freedom)
    step = excess.argmax()
    return (int(levels[step]), int(levels[step + 1])) if excess[step] > 0 else None

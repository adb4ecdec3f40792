"""How `LogisticRegressionCV` splits its rows, and what it gives a scorer in each fold."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from lrjax.dataset import Dataset
from lrjax.estimators.logistic import LogisticRegression
from lrjax.estimators.sample import Sample
from lrjax.models import Params, logistic
from lrjax.studies.folds import Fold, Subset, make_folds
from lrjax.studies.scored_fit import HeldOutScorer
from lrjax.studies.scoring import Scorers
from lrjax.studies.weights import RowWeights

_MIN_DISTINCT_FRACTION = 0.75  # a full table of two classes has 0.5
_MAX_COMPARED_ROWS = 10_000


def split_sample(
    estimator: Any, data: Dataset, sample: Sample, groups: Any, metadata: dict[str, Any]
) -> list[Fold]:
    """The folds of `estimator.cv`. `metadata` holds the scorer's arguments."""
    weights = RowWeights.from_sample_weight(sample.sample_weight, estimator.sampling_weights)
    if metadata.get("sample_weight") is not sample.weights:
        # Weights that the scorer declines do not stand for repeated rows.
        weights = RowWeights(factors=sample.sample_weight)
    weights = weights.with_class_weight(estimator.class_weight, sample.levels.tolist(), sample.y)
    largest_class_size = int(np.bincount(sample.y, weights.counts).max())
    cv = max(2, min(5, largest_class_size)) if estimator.cv is None else estimator.cv
    if not isinstance(cv, Integral):
        cv = check_cv(cv, sample.y, classifier=True)
    elif groups is None:
        # Consecutive folds would hold out entire cells, and favour too strong a penalty.
        must_shuffle = weights.counts is not None and _is_contingency_table(data)
        cv = cv if must_shuffle else check_cv(cv, sample.y, classifier=True)
    return make_folds(data, cv, groups, 0, weights)


def _is_contingency_table(data: Dataset) -> bool:
    """Whether many rows share their features, which one random projection shows."""
    direction = np.random.default_rng(0).normal(size=data.X.shape[1])
    with data.scope():
        products = logistic().scores(Params(direction, np.zeros(())), data.X[:_MAX_COMPARED_ROWS])
    return len(np.unique(products)) < _MIN_DISTINCT_FRACTION * len(products)


def select_metadata(metadata: dict[str, Any], sample: Sample, test: Subset) -> dict[str, Any]:
    """The scorer's arguments on the held-out rows. A value of any other length is passed as is."""

    def select(value: Any) -> Any:
        if value is not None and value is sample.weights:
            return test.weights
        is_per_row = np.shape(value)[:1] == sample.y.shape
        return _safe_indexing(value, test.indices) if is_per_row else value

    return {name: select(value) for name, value in metadata.items()}


def bind_scorer(
    estimator: Any, scorers: Scorers, test: Dataset, metadata: dict[str, Any]
) -> Callable[[Params, float, float], float]:
    """The function that scores a fold's parameters, given their `alpha` and `l1_ratio`."""
    if not scorers.is_higher_better:
        compute_losses = scorers.on(test)
        return lambda params, *_: compute_losses(params)[scorers.deciding]
    scorer = HeldOutScorer(scorers.named[scorers.deciding], test, metadata)
    shared = {"fit_intercept": estimator.fit_intercept, "link": estimator.link}

    def score(params: Params, alpha: float, l1_ratio: float) -> float:
        fitted = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, **shared)
        fitted._adopt(test.X, scorer.classes, params)
        return scorer(fitted)

    return score

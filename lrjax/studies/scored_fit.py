"""A fit and its held-out rows, in the form in which scikit-learn's scorers take them."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from lrjax.arrays import Array, to_host
from lrjax.dataset import Dataset
from lrjax.models import Model, Params
from lrjax.studies.weights import has_soft_labels


@dataclass(eq=False, repr=False)
class ScoredFit(ClassifierMixin, BaseEstimator):
    """Predicts for the held-out rows, to which `offset` belongs."""

    model: Model
    params: Params
    offset: Array | None
    classes_: np.ndarray

    @property
    def coef_(self) -> np.ndarray:
        return np.atleast_2d(self.params.coef.T)

    @property
    def intercept_(self) -> np.ndarray:
        return np.atleast_1d(self.params.intercept)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.model.predict(self.params, X, self.offset)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.model.predict_proba(self.params, X, self.offset)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self.model.predict_log_proba(self.params, X, self.offset)

    def decision_function(self, X: Any) -> np.ndarray:
        """Log-odds, which still rank rows whose probabilities round to 0 or 1."""
        log_proba = self.predict_log_proba(X)
        return log_proba[:, 1] - log_proba[:, 0] if len(self.classes_) == 2 else log_proba


class HeldOutScorer:
    """A scikit-learn scorer, bound to held-out rows.

    Attributes:
        classes: The `classes_` that a scored estimator must have.
    """

    def __init__(self, scorer: Callable[..., float], data: Dataset, metadata: dict[str, Any]):
        self._data, self._metadata = data, metadata
        self._X = data.X if data.on_host else np.asarray(data.X)
        self._y = to_host(data.rows.label)
        self.classes = np.arange(data.objective.model.n_classes)
        if data.classes is not None and _refers_to_labels(scorer, data.classes):
            self.classes = np.array(data.classes)
            self._y = self.classes[self._y]
        # Without `labels`, a metric infers the classes from the held-out rows, which may lack one.
        scorer = _with_default(scorer, "labels", self.classes)
        self._scorer = with_positive_class(scorer, self.classes)

    def __call__(self, estimator: Any) -> float:
        try:
            return float(self._scorer(estimator, self._X, self._y, **self._metadata))
        except (TypeError, ValueError) as error:
            if "sample_weight" in self._metadata:
                error.add_note("Since the rows have weights, a scorer must take sample_weight=.")
            if self._y.ndim == 2 or has_soft_labels(self._data):
                error.add_note('y holds probabilities, which "log_loss" and "loss" can score.')
            raise


def with_positive_class(scorer: Any, classes: np.ndarray) -> Any:
    """`scorer` with the later of two classes as `pos_label`, unless it chooses one itself."""
    is_binary = len(classes) == 2 and _get_arguments(scorer).get("average", "binary") == "binary"
    if not is_binary or _get_defaults(scorer).get("pos_label") not in (None, 1):
        return scorer
    return _with_default(scorer, "pos_label", classes[1])


def _refers_to_labels(scorer: Any, classes: list[Any]) -> bool:
    """Whether the scorer's `pos_label` or `labels` refers to the user's labels.

    Any other scorer gets class indices, as in scikit-learn's `LogisticRegressionCV`.
    """
    arguments, default = _get_arguments(scorer), _get_defaults(scorer).get("pos_label")
    pos_label = arguments.get("pos_label", None if default == 1 else default)
    labels = arguments.get("labels")
    named = {pos_label, *(() if labels is None else np.asarray(labels).tolist())} - {None}
    return bool(named) and (named <= set(classes) or not named <= set(range(len(classes))))


def _with_default(scorer: Any, name: str, value: Any) -> Any:
    """A copy of `scorer` that passes `name` to its metric, if that takes it."""
    if name not in _get_defaults(scorer):
        return scorer
    scorer = copy(scorer)
    scorer._kwargs = {name: value} | scorer._kwargs
    return scorer


# What `make_scorer` was given has no public accessor. A plain function has neither attribute.


def _get_arguments(scorer: Any) -> dict[str, Any]:
    return getattr(scorer, "_kwargs", {})


def _get_defaults(scorer: Any) -> dict[str, Any]:
    """The metric's parameters after the labels and the predictions, with their defaults."""
    if not hasattr(scorer, "_score_func"):
        return {}
    parameters = list(signature(scorer._score_func).parameters.values())[2:]
    return {p.name: None if p.default is p.empty else p.default for p in parameters}

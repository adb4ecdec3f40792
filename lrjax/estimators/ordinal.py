"""`OrdinalRegression`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Tags

from lrjax import checks
from lrjax.arrays import Array
from lrjax.estimators.fixed_penalty import FixedPenaltyClassifier
from lrjax.estimators.labels import distinct_labels, require_discrete
from lrjax.estimators.level_order import find_inverted_levels
from lrjax.estimators.sample import Sample
from lrjax.estimators.warning import warn_user
from lrjax.labels import declared_order, places_in
from lrjax.models import Model, Params, logistic, ordinal


@dataclass(eq=False, repr=False, kw_only=True)
class OrdinalRegression(FixedPenaltyClassifier):
    """Ordinal regression: `P(y <= order_[j]) = F(intercept_[j] - x @ coef_[0])`.

    A positive coefficient favours the higher levels. The other arguments and attributes are those
    of `LogisticRegression`, and `link` names F for any number of levels.

    Args:
        order: The labels, lowest first. Numbers, an ordered pandas Categorical and a polars Enum
            have an order of their own; words need this.

    Attributes:
        order_: The labels, lowest first, shape (K,).
        classes_: The same labels sorted, which is how scikit-learn's metrics read the columns of
            `predict_proba`. For numbers it equals `order_`.
        coef_: Shape (1, d).
        intercept_: The rising cutpoints, shape (K - 1,).

    >>> import lrjax
    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["low", "low", "mid", "mid", "high", "high"]
    >>> model = lrjax.OrdinalRegression(order=["low", "mid", "high"]).fit(X, y)
    >>> model.predict([[0], [3.5], [7]]).tolist(), model.classes_.tolist()
    (['low', 'mid', 'high'], ['high', 'low', 'mid'])
    """

    order: Sequence[Any] | None = None

    def decision_function(self, X: Any) -> Array:
        """Log-probabilities, shape (n, K). For two levels, the log-odds of `classes_[1]`, (n,)."""
        log_proba = self.predict_log_proba(X)
        return log_proba[:, 1] - log_proba[:, 0] if log_proba.shape[1] == 2 else log_proba

    def _model_for(self, n_classes: int) -> Model:
        return ordinal(max(2, n_classes), self.link)  # `Dataset` refuses a single class

    def _encode(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        labels, numbers = distinct_labels(y)
        order = declared_order(y) if self.order is None else self.order
        if order is None:
            if len(labels) > 1 and isinstance(labels[0], str | bytes):
                raise ValueError(
                    f"The labels {checks.quoted(labels.tolist())} have no "
                    "order of their own. Pass order=[lowest, ..., highest], or an ordered "
                    "Categorical."
                )
            require_discrete(labels, "If these are levels, list them in order=.")
            return labels, numbers
        if isinstance(order, str | set | frozenset):
            raise ValueError(f"order must be a list of the labels, lowest first, not {order!r}.")
        declared, places = distinct_labels(order, "order")
        if len(declared) < len(places):
            raise ValueError(f"order must list each label once, not {order!r}.")
        levels = declared[places]
        if labels.dtype.kind in "iu" and isinstance(levels[0], str):
            raise ValueError(
                "order lists words, but y holds numbers. Wrappers such as VotingClassifier and "
                "cross_val_predict number the words alphabetically: give those numbered levels."
            )
        return levels, places_in(levels.tolist(), labels.tolist(), "order")[numbers]

    def _check_fit(self, y: Any, sample: Sample) -> None:
        """A wrapper may have numbered the levels alphabetically, so test an undeclared order."""
        if self.order is not None or declared_order(y) is not None or len(sample.levels) < 3:
            return
        products = logistic().scores(Params(self.coef_[0], np.zeros(())), sample.X)
        inverted = find_inverted_levels(np.asarray(products, float), sample.y, sample.sample_weight)
        if inverted is not None:
            lower, higher = sample.levels[list(inverted)].tolist()
            warn_user(
                f"The data contradict the order of the levels: the fit ranks the rows of level "
                f"{higher} clearly below those of level {lower}. Wrappers such as VotingClassifier "
                "number words alphabetically, even those of an ordered Categorical: give them "
                "numbered levels, such as y.cat.codes. If the order is right, state it in order=."
            )

    def _stream_levels(self, y: Any, classes: Any) -> np.ndarray:
        if self.order is None and declared_order(y) is None:
            return super()._stream_levels(y, classes)
        return self._encode(y)[0]

    @property
    def _levels(self) -> np.ndarray:
        return np.asarray(self._fitted("order_"))

    def _set_levels(self, levels: np.ndarray) -> None:
        self.order_, self.classes_ = levels, np.sort(levels)

    def _by_class(self, by_level: Array) -> Array:
        return by_level[:, np.argsort(self.order_)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that have no order
        return tags

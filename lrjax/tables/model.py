"""`TableModel`: what `lrjax fit` makes and `lrjax predict` uses."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lrjax.models import Model, Params
from lrjax.tables.encoding import Columns, Indices
from lrjax.tables.table import Table


@dataclass(frozen=True, eq=False)
class TableModel:
    """A fitted model together with the way from a table's columns to its features.

    `lrjax.load` returns one for a file that `lrjax fit --save` wrote.

    Attributes:
        model: `logistic`, `softmax` or `ordinal`.
        params: For the features in their own units, in the order of `feature_names`.
        classes: The labels as text, in the order of the probabilities' columns.
        threshold: For two classes, the probability from which the second is predicted. None
            predicts the most probable class.
    """

    model: Model
    params: Params
    target: str
    classes: Sequence[str]
    encoding: Columns | Indices
    threshold: float | None = None

    @property
    def feature_names(self) -> list[str]:
        return self.encoding.names

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row for each feature, and under softmax a column for each class."""
        columns = self.classes if self.model.product_shape else ["coefficient"]
        return pd.DataFrame(self.params.coef, self.feature_names, columns)

    def predict_proba(self, frame: Any, *, unseen_levels: str = "error") -> np.ndarray:
        """Probabilities, shape (n, K). Imputed and pooled values are reported as warnings.

        Args:
            frame: A pandas, polars or Arrow frame, or a dict, whose columns are matched by name.
            unseen_levels: What to do with a level that training did not see, in a column with no
                `(other)` level: `"error"`, or `"baseline"` to treat it as the commonest level.
        """
        return self._compute_proba(frame, unseen_levels)

    def predict(self, frame: Any, *, unseen_levels: str = "error") -> np.ndarray:
        """Labels, shape (n,): integers if every class is one, and otherwise text.

        The arguments are those of `predict_proba`.
        """
        are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in self.classes)
        labels = np.array(self.classes).astype(int if are_whole else str)
        return labels[self.decide(self._compute_proba(frame, unseen_levels))]

    def _compute_proba(self, frame: Any, unseen_levels: str) -> np.ndarray:
        if unseen_levels not in ("error", "baseline"):
            raise ValueError(f'unseen_levels must be "error" or "baseline", not {unseen_levels!r}.')
        if not isinstance(self.encoding, Columns):
            raise TypeError("This model is for LIBSVM files, which lrjax predict reads.")
        table = Table.from_frame(frame, [column.column for column in self.encoding.columns])
        X = self.encoding.matrix(table)
        unseen = table.check_levels(unseen_levels == "baseline", 'unseen_levels="baseline"')
        for message in unseen + table.filled:
            warnings.warn(message, stacklevel=3)
        return self.model.predict_proba(self.params, X)

    def decide(self, proba: np.ndarray) -> np.ndarray:
        """The place in `classes` that each row of probabilities leads to."""
        if self.threshold is None:
            return proba.argmax(axis=1)
        return (proba[:, 1] >= self.threshold).astype(int)

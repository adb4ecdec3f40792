"""What `evaluate` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from lrjax.evaluation import printing
from lrjax.evaluation.ranking import Curve


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The outcome of `evaluate`. It prints as its three main tables. What is undefined is NaN.

    Attributes:
        metrics: By name. Those that `by_class` also has are the positive class's if there are two
            classes, and otherwise the plain mean over the classes for which they are defined.
        confusion: The weight of the rows of each `actual` and `predicted` class, shape (K, K).
        by_class: For each class against the rest: `support` (its rows' weight), `precision`,
            `recall`, `specificity`, `f1`, `roc_auc` and `average_precision`.
        threshold: The positive class is predicted from this probability up. None means that the
            most probable class is.
        classes: The labels, in the order of the columns. Of two, the later is positive.
        calibration: For each bin that has rows: the mean `predicted` probability, the `observed`
            frequency and the `support`. It is of the positive class, or with more than two
            classes of each row's most probable one.
        curves: For each class, arrays of `thresholds`, `recall`, `precision` and
            `false_positive_rate`, as attributes.
    """

    metrics: pd.Series
    confusion: pd.DataFrame
    by_class: pd.DataFrame
    threshold: float | None
    classes: list[Any]
    calibration: pd.DataFrame
    curves: dict[Any, Curve]

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)

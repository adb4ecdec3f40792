"""Choose the probability from which the positive class is predicted."""

from numbers import Real
from typing import Any

import numpy as np

from lrjax.evaluation.ranking import Curve

_TIE = 1e-12  # merits lie between -1 and 1, and rounding must not decide between equal ones


def check_rule(threshold: Any, costs: Any, n_classes: int) -> None:
    if threshold is None and costs is None:
        return
    if threshold is not None and costs is not None:
        raise ValueError("Pass threshold or costs, not both: the costs choose the threshold.")
    if n_classes != 2:
        raise ValueError(
            f"threshold and costs are for two classes, but proba has {n_classes}. Leave them out, "
            "or score one class against the rest: evaluate(y == label, proba[:, column], ...)."
        )
    if costs is not None and not _are_costs(costs):
        raise ValueError(
            "costs must be (false_positive, false_negative): two numbers of zero or more, not "
            f"both zero, not {costs!r}."
        )
    if threshold is not None and not _is_threshold(threshold):
        raise ValueError(
            f'threshold must be a number from 0 to 1, "f1" or "youden", not {threshold!r}.'
        )


def _are_costs(costs: Any) -> bool:
    pair = np.asarray(costs)
    is_pair = pair.shape == (2,) and pair.dtype.kind in "iuf"
    return is_pair and pair.min() >= 0 and 0 < pair.max() < np.inf


def _is_threshold(threshold: Any) -> bool:
    if isinstance(threshold, str):
        return threshold in ("f1", "youden")
    number: Any = np.asarray(threshold).tolist()
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    return is_number and (0 <= number <= 1 or number == np.inf)


def chosen_threshold(curve: Curve, threshold: Any, costs: Any) -> float | None:
    """The number given, or the best by the rule; of equals, the highest."""
    if costs is None and not isinstance(threshold, str):
        return None if threshold is None else float(threshold)
    if not curve.has_both_sides:
        raise ValueError(
            "y holds only one class, so no threshold can be chosen on it. Pass a number as "
            "threshold, or rows of both classes."
        )
    hits, false_alarms = curve.true_positives, curve.false_positives
    misses = hits[-1] - hits
    if costs is not None:
        per_false_alarm, per_miss = np.asarray(costs, float)
        cost = per_false_alarm * false_alarms + per_miss * misses
        merit = -cost / cost.max()
    elif threshold == "f1":
        merit = 2 * hits / (2 * hits + false_alarms + misses)
    else:
        merit = curve.recall - curve.false_positive_rate
    return float(curve.thresholds[np.argmax(merit >= merit.max() - _TIE)])

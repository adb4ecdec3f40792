"""What a falling threshold trades: the ROC and precision-recall curves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.evaluation.wording import short_names, shortened
from lrjax.plots import inputs, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lrjax.evaluation.ranking import Curve
    from lrjax.evaluation.report import Report

_MOST_NAMED = 6  # with more classes, only the worst few are named
_N_WORST = 3


@dataclass(frozen=True)
class _Kind:
    """A kind of curve. Its `points` are joined by straight lines, and x never falls."""

    area: str
    abbreviation: str
    points: Callable[["Curve"], tuple[np.ndarray, np.ndarray]]
    at_threshold: Callable[[Any], tuple[float, float]]


def _precision_steps(curve: "Curve") -> tuple[np.ndarray, np.ndarray]:
    return curve.recall.repeat(2)[1:-1], curve.precision[1:].repeat(2)


_ROC = _Kind(
    "roc_auc",
    "AUC",
    lambda curve: (curve.false_positive_rate, curve.recall),
    lambda metrics: (1 - metrics["specificity"], metrics["recall"]),
)
_PRECISION_RECALL = _Kind(
    "average_precision",
    "AP",
    _precision_steps,
    lambda metrics: (metrics["recall"], metrics["precision"]),
)


def roc(report: "Report", *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the true positive rate against the false positive rate, and mark the threshold.

    With more than two classes, each is drawn against the rest, along with their mean.

    Args:
        report: From `evaluate`.
        label: The report's name in the legend. It then draws one curve, the mean if there are
            more than two classes, so that several reports can share one axes.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> report = lrjax.evaluate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> lrjax.plots.roc(report, label="Ridge").get_legend().get_texts()[0].get_text()
    'Ridge (AUC 0.750)'
    """
    ax = _draw(_ROC, report, label, ax)
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    style.key(ax, "Chance", **style.GUIDE)
    style.legend(ax)
    return ax


def precision_recall(
    report: "Report", *, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw precision against recall, in steps whose area is the average precision.

    Chance is the positive class's share of the rows. The arguments are those of `roc`.

    >>> import lrjax
    >>> report = lrjax.evaluate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], threshold=0.3)
    >>> lrjax.plots.precision_recall(report).get_legend().get_texts()[0].get_text()
    'Class 1 (AP 0.833), threshold 0.3'
    """
    ax = _draw(_PRECISION_RECALL, report, label, ax)
    ax.set(xlabel="Recall", ylabel="Precision")
    if len(report.classes) == 2:
        support = report.by_class["support"]
        dashes = style.stroke(style.n_series(ax) - 1)["linestyle"]  # reports may differ in chance
        ax.axhline(support.iloc[1] / support.sum(), linestyle=dashes, **style.GUIDE)
        style.key(ax, "Chance", **style.GUIDE)
    style.legend(ax)
    return ax


def _draw(kind: _Kind, report: "Report", label: str | None, ax: "Axes | None") -> "Axes":
    inputs.require(report, "curves", "evaluate")
    if np.isnan(report.metrics[kind.area]):
        raise ValueError("The report's rows are all of one class, and this curve needs two.")
    is_binary = len(report.classes) == 2
    ax = style.axes(ax, 5, 5.3 if is_binary or label else 6)
    name = None if label is None else shortened(label, style.NAME_WIDTH)
    if is_binary:
        _draw_positive(kind, report, name or _class_names(report)[1], ax)
    else:
        _draw_classes(kind, report, name, ax)
    style.tidy(ax, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def _draw_positive(kind: _Kind, report: "Report", name: str, ax: "Axes") -> None:
    entry, look = _entry(kind, name, report.metrics[kind.area]), {}
    if report.threshold is not None:
        number = style.n_series(ax)
        dot: dict[str, Any] = {"marker": style.marker(number), "markeredgecolor": "black"}
        ax.plot(*kind.at_threshold(report.metrics), color=style.colour(number), zorder=3, **dot)
        entry, look = f"{entry}, threshold {report.threshold:.3g}", {**dot, "markevery": []}
    style.series(ax, *kind.points(report.curves[report.classes[1]]), entry, **look)


def _draw_classes(kind: _Kind, report: "Report", name: str | None, ax: "Axes") -> None:
    areas, curves = report.by_class[kind.area].to_numpy(), list(report.curves.values())
    points = {k: kind.points(curves[k]) for k in np.flatnonzero(~np.isnan(areas))}
    grid = np.linspace(0, 1, 1001)
    mean = np.mean([np.interp(grid, x, y) for x, y in points.values()], axis=0)
    start = np.mean([y[0] for _, y in points.values()])
    entry = _entry(kind, name or f"Mean of {len(points):,} classes", report.metrics[kind.area])
    look = {} if name else {"color": "black", "linewidth": 2.2, "zorder": 2.5}
    style.series(ax, np.r_[0, grid], np.r_[start, mean], entry, **look)
    if name:
        return
    are_few, names = len(points) <= _MOST_NAMED, _class_names(report)
    for rank, k in enumerate(list(points) if are_few else inputs.largest(-areas, _N_WORST)):
        entry = _entry(kind, names[k] if are_few else f"Worst: {names[k]}", areas[k])
        style.series(ax, *points.pop(k), entry, color=style.colour(rank))
    if points:
        style.background(ax, list(points.values()), f"Other classes ({len(points):,})")


def _class_names(report: "Report") -> list[str]:
    names = (label if isinstance(label, str) else f"Class {label}" for label in report.classes)
    return short_names(names, style.NAME_WIDTH)


def _entry(kind: _Kind, name: str, area: float) -> str:
    return f"{name} ({kind.abbreviation} {area:.3f})"

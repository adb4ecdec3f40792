"""Whether predicted probabilities come true as often as they say."""

from typing import TYPE_CHECKING

from lrjax.evaluation.wording import shortened
from lrjax.plots import inputs, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lrjax.evaluation.report import Report


def calibration(report: "Report", *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw each bin's observed frequency against its mean predicted probability.

    The probability is the positive class's, or with more than two classes that of each row's most
    probable one. A vertical line marks the threshold.

    Args:
        report: From `evaluate`, whose `bins` sets the number of points.
        label: The report's name in the legend, so that several can share one axes.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> report = lrjax.evaluate([0, 0, 0, 1], [0.25] * 4)
    >>> lrjax.plots.calibration(report).get_legend().get_texts()[0].get_text()
    'Model (error 0.000)'
    """
    inputs.require(report, "calibration", "evaluate")
    ax, table = style.axes(ax, 5, 5.5), report.calibration
    number, points = style.n_series(ax), (table["predicted"], table["observed"])
    colour, marker = style.colour(number), style.marker(number)
    name = shortened("Model" if label is None else label, style.NAME_WIDTH)
    entry = f"{name} (error {report.metrics['calibration_error']:.3f})"
    style.series(ax, *points, entry, marker=marker, markevery=[])
    areas = 10 + 110 * table["support"] / table["support"].max()
    ax.scatter(*points, areas, colour, marker=marker, edgecolors="white", zorder=3, clip_on=False)
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    style.key(ax, "Perfectly calibrated", **style.GUIDE)
    if report.threshold is not None and report.threshold <= 1:
        look = {**style.stroke(number), "linewidth": 0.8}
        ax.axvline(report.threshold, **look)
        style.key(ax, f"Threshold {report.threshold:.3g}", **look)
    if len(report.classes) == 2:
        xlabel = f"Predicted probability of class {shortened(report.classes[1], 24)}"
        ylabel = "Observed frequency"
    else:
        xlabel, ylabel = "Probability of the most probable class", "Share predicted correctly"
    ax.set_xlabel(xlabel, parse_math=False)
    style.tidy(ax, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    style.legend(ax, "Larger markers hold more rows")
    return ax

"""Which classes are taken for which."""

from typing import TYPE_CHECKING

import numpy as np

from lrjax import checks
from lrjax.evaluation.wording import count, short_names
from lrjax.plots import inputs, style
from lrjax.plots.heat_map import HeatMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lrjax.evaluation.report import Report

_MOST_WITH_ZEROS = 10


def confusion(
    report: "Report", *, top: int = style.MOST_CLASSES, ax: "Axes | None" = None
) -> "Axes":
    """Draw the confusion matrix. A cell holds its count, and is shaded by its share of its row.

    Args:
        report: From `evaluate`.
        top: The most classes to show. Beyond that, those in the most mistakes are shown.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> ax = lrjax.plots.confusion(lrjax.evaluate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]))
    >>> [text.get_text() for text in ax.texts]
    ['2', '0', '1', '1']
    """
    inputs.require(report, "confusion", "evaluate")
    counts = report.confusion.to_numpy(float)
    support = counts.sum(axis=1)
    mistakes = support + counts.sum(axis=0) - 2 * counts.diagonal()
    shown = np.sort(inputs.largest(mistakes, checks.as_count(top, "top")))
    cells = counts[np.ix_(shown, shown)]
    texts = np.vectorize(count)(cells)
    if len(shown) > _MOST_WITH_ZEROS:
        texts[cells == 0] = ""
    names = np.array(short_names(report.classes, style.NAME_WIDTH))[shown].tolist()
    table = HeatMap(cells / np.where(support > 0, support, 1)[shown, None], texts, names, names)
    ax = table.axes(ax)
    note = f"\n(the {top} of {len(counts):,} in the most mistakes)" * (top < len(counts))
    ax.set(xlabel=f"Predicted class{note}", ylabel="Actual class")
    table.draw(ax, "Share of the actual class", cmap="Blues", vmin=0, vmax=1)
    return ax

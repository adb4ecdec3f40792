"""Each feature's effect, as a coefficient or as an odds ratio."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.plots import style
from lrjax.plots.coefficient_table import CoefficientTable
from lrjax.plots.heat_map import HeatMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AS_DOTS = 4  # classes; more go in a heat map
_MOST_WITH_NUMBERS = 12  # classes; with more, a cell shows only its sign
_EXTREME_ODDS = 1e9


def coefficients(
    coef: Any,
    names: Any = None,
    *,
    classes: Any = None,
    intervals: Any = None,
    top: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the largest coefficients: as dots, or as a heat map if there are five classes or more.

    Their sizes compare only if the features share a scale.

    Args:
        coef: A Series, an array of shape (d,) or (d, K), a DataFrame of features by classes, a
            `Params` or `Result`, or a fitted estimator, Pipeline or `TableModel`. A `Summary`, a
            `Bootstrap` or the table of either also supplies the intervals.
        names: The d features' names. None takes those that `coef` has.
        classes: The K classes' names. None takes those that `coef` has.
        intervals: `(low, high)`, each of the coefficients' shape, or a DataFrame of those two.
        top: The most features to show.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> ax = lrjax.plots.coefficients([0.5, -2.0, 0.1], ["age", "dose", "mass"], top=2)
    >>> [name.get_text() for name in ax.get_yticklabels()], ax.get_ylabel()
    (['dose', 'age'], 'Feature (the 2 largest of 3)')
    """
    return _draw(CoefficientTable.of(coef, names, classes, intervals, top), _Scale(False), ax)


def odds_ratios(
    coef: Any,
    names: Any = None,
    *,
    classes: Any = None,
    intervals: Any = None,
    top: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw `exp(coef)` on a log scale: the factor by which one unit multiplies the odds.

    The arguments are those of `coefficients`, so `intervals` too are of the coefficients.

    >>> import lrjax
    >>> ax = lrjax.plots.odds_ratios([0.7, -0.2], intervals=([0.4, -0.6], [1.0, 0.2]))
    >>> ax.get_xscale(), ax.get_xlabel()
    ('log', 'Odds ratio')
    """
    fit = None if hasattr(coef, "shape") else coef  # a table's labels are attributes too
    fit = fit[-1] if fit is not None and hasattr(fit, "steps") else fit
    if (link := getattr(getattr(fit, "model", fit), "link", "logit")) != "logit":
        raise ValueError(
            f"exp(coef) is an odds ratio only under the logit link, not under {link!r}. "
            "Use plots.coefficients."
        )
    return _draw(CoefficientTable.of(coef, names, classes, intervals, top), _Scale(True), ax)


@dataclass(frozen=True)
class _Scale:
    """How a coefficient is shown: as it is, or as an odds ratio."""

    is_odds: bool

    def __call__(self, coef: Any) -> Any:
        limit = np.log(_EXTREME_ODDS)
        return np.exp(np.clip(coef, -limit, limit)) if self.is_odds else coef

    def label(self, values: np.ndarray) -> str:
        if not self.is_odds:
            return "Coefficient"
        is_cut = bool((abs(values) > np.log(_EXTREME_ODDS)).any())
        return "Odds ratio (cut off at a factor of $10^9$)" if is_cut else "Odds ratio"

    def tick(self, axis: Any) -> None:
        """Give a log axis round, plain numbers, also where it spans less than a power of ten."""
        from matplotlib import ticker

        if not self.is_odds:
            return
        decades = np.ptp(np.log10(axis.get_view_interval()))
        if decades < 0.5:
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        else:
            steps = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 3 else (1,)
            axis.set_major_locator(ticker.LogLocator(subs=steps))
        if decades < 6:
            axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())


def _draw(table: CoefficientTable, scale: _Scale, ax: "Axes | None") -> "Axes":
    return (_dots if len(table.classes) <= _MOST_AS_DOTS else _cells)(table, scale, ax)


def _dots(table: CoefficientTable, scale: _Scale, ax: "Axes | None") -> "Axes":
    n_features, n_classes = table.values.shape
    width = 4.8 + style.LETTER_INCHES * max(map(len, table.features))
    height = max(n_features * (0.15 + 0.09 * n_classes), 1.8) + 0.8 + 0.5 * (n_classes > 1)
    ax = style.axes(ax, width, height)
    ax.set_xscale("log" if scale.is_odds else "linear")
    ax.axvline(scale(0), **style.GUIDE)
    for k, name in enumerate(table.classes):
        heights = np.arange(n_features) + 0.7 * (k - (n_classes - 1) / 2) / n_classes
        look = {"marker": style.marker(k), "markersize": 5, "color": style.colour(k)}
        style.series(ax, scale(table.values[:, k]), heights, name, linestyle="none", **look)
        if table.intervals is not None:
            low, high = scale(table.intervals[..., k])
            ax.hlines(heights, low, high, style.colour(k), linewidth=1.2)
    ax.update_datalim([(scale(0), 0)])
    ax.autoscale_view()
    ax.set_yticks(range(n_features), table.features, parse_math=False, fontsize=9)
    labels = {"xlabel": scale.label(table.values), "ylabel": table.heading(0)}
    style.tidy(ax, "both" if n_classes == 1 else "x", ylim=(n_features - 0.5, -0.5), **labels)
    scale.tick(ax.xaxis)
    if n_classes > 1:
        for row in range(0, n_features, 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
        style.legend(ax, "Class")
    return ax


def _cells(table: CoefficientTable, scale: _Scale, ax: "Axes | None") -> "Axes":
    from matplotlib.colors import LogNorm, Normalize

    values, label = table.values, scale.label(table.values)
    reach = abs(values[np.isfinite(values)]).max() or 1.0
    if len(table.classes) <= _MOST_WITH_NUMBERS:
        texts = np.vectorize(_two_figures)(scale(values))
    else:
        texts = np.select([values > 0, values < 0], ["+", "\N{MINUS SIGN}"], "")
    if table.intervals is not None:
        low, high = table.intervals
        texts[~((low > 0) | (high < 0))] = ""
        label += f"\n(marked where its interval excludes {scale(0):g})"
    cells = HeatMap(scale(values), texts, table.features, table.classes)
    ax = cells.axes(ax)
    ax.set(xlabel=table.heading(1), ylabel=table.heading(0))
    norm = (LogNorm if scale.is_odds else Normalize)(scale(-reach), scale(reach))
    scale.tick(cells.draw(ax, label, cmap="RdBu_r", norm=norm).ax.yaxis)
    return ax


def _two_figures(value: float) -> str:
    return (f"{value:.0f}" if 10 <= abs(value) < 1e5 else f"{value:.2g}").replace(
        "-", "\N{MINUS SIGN}", int(value < 0)
    )

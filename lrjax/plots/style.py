"""What the figures share: colours that never stand alone, axes, and legends of plain text."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, with dashes and markers to tell series apart where colour does not.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (7, 5)))
_MARKERS = "os^Dv<>PXp"

GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "zorder": 1.8}
_BACKGROUND: dict[str, Any] = {"color": "0.78", "linewidth": 0.6, "zorder": 1.6}
NAME_WIDTH = 32
MOST_CLASSES = 30
LETTER_INCHES = 0.075  # of an average letter, in small text

_SERIES, _KEY = "lrjax-series-", "lrjax-key-"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def stroke(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": _DASHES[number % len(_DASHES)]}


def axes(ax: "Axes | None", width: float, height: float) -> "Axes":
    """The given axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def tidy(ax: "Axes", grid: Any = "both", **settings: Any) -> None:
    ax.set(axisbelow=True, **settings)
    ax.grid(axis=grid, alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)


def n_series(ax: "Axes") -> int:
    """How many series earlier calls drew here, so that the next can look different."""
    return sum(str(line.get_gid()).startswith(_SERIES) for line in ax.lines)


def series(ax: "Axes", x: Any, y: Any, label: str, **look: Any) -> None:
    """Draw a line for the legend, in the next colour and dashes."""
    number = n_series(ax)
    ax.plot(x, y, label=label, gid=f"{_SERIES}{number}", **stroke(number) | look)


def key(ax: "Axes", label: str, **look: Any) -> None:
    """Add an entry to the legend, once, for something that is drawn separately."""
    if not any(line.get_label() == label for line in ax.lines):
        ax.plot([], [], label=label, gid=f"{_KEY}{len(ax.lines)}", **look)


def background(ax: "Axes", lines: list[tuple[Any, Any]], label: str) -> None:
    """Draw the pairs of x and y that are too many to name, in grey under one label."""
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection([np.column_stack(line) for line in lines], **_BACKGROUND))
    ax.autoscale_view()
    key(ax, label, **_BACKGROUND)


def legend(ax: "Axes", title: str | None = None) -> None:
    """List the series, the keys and the user's own labelled artists.

    It goes under the axes, where it hides nothing, unless the figure would not make room for it.
    """
    ours = [line for kind in (_SERIES, _KEY) for line in ax.lines if kind in str(line.get_gid())]
    handles = ours + [artist for artist in ax.get_legend_handles_labels()[0] if artist not in ours]
    labels = [str(handle.get_label()) for handle in handles]
    figure: Any = ax.get_figure(root=True)
    if figure.get_layout_engine() is None:
        place: dict[str, Any] = {"loc": "best", "framealpha": 0.9, "ncols": 1 + len(labels) // 12}
    else:
        entry_inches = 0.55 + 0.9 * LETTER_INCHES * max(map(len, labels))
        n_columns = max(int(ax.bbox.width / figure.dpi / entry_inches), 1)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
        place |= {"frameon": False, "ncols": n_columns}
    look = {"fontsize": "small", "title_fontsize": "small", "handlelength": 3, "columnspacing": 1}
    plain_legend(ax, handles, labels, title=title, **look, **place)


def plain_legend(ax: "Axes", handles: list[Any], labels: list[str], **options: Any) -> None:
    """A legend that neither drops labels that start with `_` nor reads `$` as mathematics."""
    drawn = ax.legend(handles, [" "] * len(handles), **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)

"""Make and save the experiments' figures."""

from matplotlib.figure import Figure

# Safe for the colour-blind, and in the order that lrjax.plots uses.
_LOOKS = [
    ("#0072B2", "o", "-"),
    ("#D55E00", "s", "--"),
    ("#009E73", "^", "-."),
    ("#CC79A7", "D", ":"),
    ("#E69F00", "v", (0, (7, 2))),
    ("#000000", "X", (0, (5, 1, 1, 1, 1, 1))),
]


def new(width, height):
    """An empty figure of this size in inches. It needs no display."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
    return figure


def look(number, **changes):
    """A series' colour, with a marker and dashes so that colour never stands alone."""
    colour, marker, dashes = _LOOKS[number]
    return {"color": colour, "marker": marker, "linestyle": dashes, "markersize": 4.5} | changes


def label(ax, x, y, **settings):
    """Name the axes, and match the figures of lrjax.plots."""
    ax.set(xlabel=x, ylabel=y, axisbelow=True, **settings)
    ax.grid(alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)


def save(figure, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")

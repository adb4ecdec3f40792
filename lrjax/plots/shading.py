"""Probabilities over a plane as tints, with lines between the classes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.plots import style
from lrjax.plots.plane import Plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEEPEST_TINT = 0.45
_BORDER: dict[str, Any] = {"colors": "black", "linewidths": 1.1}


def _tint(colours: Any, depth: Any) -> np.ndarray:
    """Colours mixed with white, so that markers of the full colour stand out on them."""
    return 1 - _DEEPEST_TINT * depth * (1 - np.asarray(colours))


def shade_two(ax: "Axes", plane: Plane, positive: str) -> None:
    from matplotlib.colors import to_rgb

    levels, proba = np.linspace(0, 1, 11), plane.proba[..., 1]
    leanings = levels[:-1] + levels[1:] - 1
    tints = [_tint(to_rgb(style.colour(int(lean > 0))), abs(lean)) for lean in leanings]
    bands = ax.contourf(plane.across, plane.up, proba, levels, colors=tints)
    bar = ax.figure.colorbar(bands, ax=ax, aspect=30, pad=0.02)
    bar.set_label(f"Probability of class {positive}", parse_math=False)
    if proba.min() < 0.5 < proba.max():
        bar.add_lines(ax.contour(plane.across, plane.up, proba, [0.5], **_BORDER))


def shade_regions(ax: "Axes", plane: Plane) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize, to_rgb

    n_classes, winner = plane.proba.shape[2], plane.proba.argmax(axis=2)
    second, first = np.moveaxis(np.sort(plane.proba, axis=2)[..., -2:], 2, 0)
    palette = np.array([to_rgb(style.colour(k)) for k in range(n_classes)])
    depth = Normalize(1 / n_classes, 1, clip=True)
    image = _tint(palette[winner], np.asarray(depth(first))[..., None])
    ax.imshow(image, extent=plane.extent, origin="lower", aspect="auto", interpolation="bilinear")
    greys = ListedColormap(_tint([0.2] * 3, np.linspace(0, 1, 256)[:, None]))
    label = "Probability of the most probable class"
    ax.figure.colorbar(ScalarMappable(depth, greys), ax=ax, aspect=30, pad=0.02, label=label)
    for k in np.unique(winner):
        lead = plane.proba[..., k] - np.where(winner == k, second, first)
        if lead.min() < 0 < lead.max():
            ax.contour(plane.across, plane.up, lead, [0], **_BORDER)

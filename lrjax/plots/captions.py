"""Words on a plane: the names of regions, and the probabilities of new points."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.plots import style
from lrjax.plots.plane import Plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CAPTIONS = 10
_STAR: dict[str, Any] = {"marker": "*", "color": "white", "mec": "black", "linestyle": "none"}
_BOX = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
_TEXT: dict[str, Any] = {"fontsize": "small", "bbox": _BOX, "parse_math": False, "zorder": 5}
_CAPTION_REACH = np.array([0.16, 0.06])  # across and up, as shares of the axes
_TAG_REACH = 0.015


def tag_regions(ax: "Axes", plane: Plane, tags: list[str]) -> None:
    """Name each region where it has the most room, so that colour is not the only clue."""
    from scipy.ndimage import distance_transform_edt

    winner, size = plane.proba.argmax(axis=2), len(plane.across)
    is_empty, is_free = np.ones((2, size, size), bool)
    columns, rows = (plane.place(plane.points) * (size - 1)).astype(int).T
    is_empty[rows, columns] = False
    grid = np.dstack(np.meshgrid(*[np.linspace(0, 1, size)] * 2))
    for place in plane.place(plane.new_points[:_MOST_CAPTIONS]):
        is_free &= (abs(grid - place) > _CAPTION_REACH).any(axis=2)
    for k in np.unique(winner[winner < style.MOST_CLASSES]):
        for allowed in is_free & is_empty, is_free:  # over the rows only if it must be
            room = distance_transform_edt(np.pad(allowed & (winner == k), 1))[1:-1, 1:-1]
            if room.max() >= _TAG_REACH * size * max(len(tags[k]) / 2.5, 1):
                row, column = np.unravel_index(room.argmax(), room.shape)
                x, y = plane.across[column], plane.up[row]
                ax.text(x, y, tags[k], ha="center", va="center", **_TEXT)
                break


def star_new_points(ax: "Axes", plane: Plane, tags: list[str]) -> None:
    """Mark the new points. A few get the positive class's probability, or the likeliest one's."""
    points, places = plane.new_points, plane.place(plane.new_points)
    if len(points) == 0:
        return
    ax.plot(*points.T, markersize=14, zorder=4, **_STAR)
    style.key(ax, "New point", markersize=11, **_STAR)
    if len(points) > _MOST_CAPTIONS:
        return
    for point, place, proba in zip(points, places, plane.new_proba, strict=True):
        best = proba.argmax()
        caption = f"p = {proba[1]:.2f}" if len(tags) == 2 else f"{tags[best]}: {proba[best]:.2f}"
        # Away from any neighbours, and otherwise up and towards the middle.
        neighbours = places[(abs(places - place) < 2 * _CAPTION_REACH).all(axis=1)]
        across, up = place - neighbours.mean(axis=0)
        is_left = across < 0 if across and abs(place[0] - 0.5) < 0.3 else place[0] > 0.5
        ax.annotate(
            caption,
            point,
            xytext=(-9 if is_left else 9, -7 if up < 0 else 7),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="top" if up < 0 else "bottom",
            **_TEXT,
        )

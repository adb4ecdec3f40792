"""The decision boundary of a model of two features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax import checks
from lrjax.alignment import check_row_alignment
from lrjax.evaluation.wording import short_names
from lrjax.plots import captions, inputs, shading, style
from lrjax.plots.plane import Plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 3000


def decision_boundary(
    predict: Any,
    X: Any,
    y: Any,
    *,
    new_points: Any = None,
    names: Any = None,
    classes: Any = None,
    resolution: int = 200,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rows over the model's probabilities, with lines where the likeliest class changes.

    Args:
        predict: Anything with `predict_proba`, such as an estimator or a Pipeline, or a function
            from X to probabilities. If X is a DataFrame, it is given one with the same columns.
        X: Two features, shape (n, 2).
        y: Labels, shape (n,).
        new_points: Shape (m, 2). Each is starred, and up to ten are given their probability.
        names: The two features' names. None takes a DataFrame's.
        classes: The label of each column of the probabilities. None takes `predict.classes_`, or
            else follows `evaluate`.
        resolution: The number of grid points along each feature.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> from scipy.special import expit
    >>> X, y = [[-1, -2], [-2, -1], [1, 3], [2, 1]], [0, 0, 1, 1]
    >>> ax = lrjax.plots.decision_boundary(lambda X: expit(X.sum(1)), X, y, new_points=[[0, -1]])
    >>> ax.texts[0].get_text()
    'p = 0.27'
    """
    from lrjax.evaluation.labels import Labels

    check_row_alignment(X=X, y=y)
    plane = Plane.of(predict, X, new_points, checks.as_count(resolution, "resolution", 2))
    labels, n_classes = Labels.of(y), plane.proba.shape[2]
    if len(labels.codes) != len(plane.points):
        raise ValueError(f"X has {len(plane.points)} rows, but y has {len(labels.codes)}.")
    given = getattr(predict, "classes_", None) if classes is None else classes
    classes = labels.classes(given, None, n_classes)
    actual, shown = labels.columns(classes), short_names(classes, 24)
    names = inputs.as_names(checks.column_names(X) if names is None else names, 2, "names", "x{}")
    are_many = n_classes > len(style.COLOURS)
    ax = style.axes(ax, *((8, 8) if are_many else (6.2, 5.2)))
    tags = entries = shown
    if n_classes > 2 and max(map(len, shown)) > (3 if are_many else 12):
        tags = [str(k + 1) for k in range(n_classes)]
        entries = [f"{tag}: {name}" for tag, name in zip(tags, shown, strict=True)]
    if n_classes == 2:
        shading.shade_two(ax, plane, shown[1])
    else:
        shading.shade_regions(ax, plane)
        captions.tag_regions(ax, plane, tags)
    _draw_rows(ax, plane.points, actual, entries)
    captions.star_new_points(ax, plane, tags)
    ax.axis(plane.extent)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    notes = [f"{_MOST_POINTS:,} of {len(actual):,} rows, at random"] * (len(actual) > _MOST_POINTS)
    if n_classes > style.MOST_CLASSES:
        notes.append(f"the first {style.MOST_CLASSES} of {n_classes:,} classes")
    style.legend(ax, f"Class ({'; '.join(notes)})" if notes else "Class")
    return ax


def _draw_rows(ax: "Axes", points: np.ndarray, actual: np.ndarray, entries: list[str]) -> None:
    drawn = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    size = float(np.clip(18 / len(drawn) ** 0.22, 3, 8))
    for k, entry in enumerate(entries):
        look: dict[str, Any] = {"marker": style.marker(k), "color": style.colour(k), "ls": "none"}
        rows = drawn[actual[drawn] == k]
        ax.plot(*points[rows].T, markersize=size, mec="0.15", mew=size / 15, **look)
        if k < style.MOST_CLASSES:
            style.key(ax, entry, **look)

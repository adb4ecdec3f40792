"""What the penalty's strength does to the coefficients and to the held-out score."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax import checks
from lrjax.evaluation.wording import shortened
from lrjax.plots import inputs, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regularization_path(
    path: Any, names: Any = None, *, top: int = 7, ax: "Axes | None" = None
) -> "Axes":
    """Draw each feature's coefficient against the strength, and mark the best strength, if any.

    For softmax, a feature's line is the Euclidean norm of its K coefficients.

    Args:
        path: From `lrjax.path`.
        names: The features' names.
        top: How many features to name: those that are largest on average. The rest are grey.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> from types import SimpleNamespace
    >>> params = lrjax.Params([[0, 0], [0.2, -1]], [0, 0])
    >>> fits = SimpleNamespace(strengths=[1, 0.1], params=params, best_strength=None)
    >>> ax = lrjax.plots.regularization_path(fits, ["age", "dose"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['dose', 'age']
    """
    inputs.require(path, "strengths", "path")
    strengths, coef = np.asarray(path.strengths), np.asarray(path.params.coef)
    lines = coef.T if coef.ndim == 2 else np.linalg.norm(coef, axis=2).T
    names = inputs.as_names(names, len(lines), "names", "x{}")
    sizes = abs(lines).mean(axis=1)
    named = inputs.largest(sizes, checks.as_count(top, "top"))
    ax = style.axes(ax, 6.5, 5)
    ylabel = "Coefficient" if coef.ndim == 2 else "Norm of the classes' coefficients"
    _strength_axis(ax, ylabel)
    ax.axhline(0, **style.GUIDE)
    look = {"marker": "o"} if len(strengths) == 1 else {}
    for feature in named:
        style.series(ax, strengths, lines[feature], names[feature], **look)
    if len(named) < len(lines):
        others = np.setdiff1d(np.flatnonzero(sizes), named)  # the rest lie on the line at zero
        label = f"Other features ({len(lines) - len(named):,})"
        style.background(ax, [(strengths, lines[feature]) for feature in others], label)
    if path.best_strength is not None:
        _mark(ax, path.best_strength, "Best", "--")
    style.legend(ax)
    return ax


def cross_validation(result: Any, *, score: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the mean held-out score and its standard error against the strength, with the choices.

    Args:
        result: From `lrjax.cross_validate`.
        score: Which of its scores to draw. None is the first, which made the choices.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax, pandas as pd
    >>> from types import SimpleNamespace
    >>> table = pd.DataFrame({"strength": [1, 0.1], "loss": [0.5, 0.4], "loss_se": [0.1, 0.2]})
    >>> found = SimpleNamespace(table=table, best_strength=0.1, one_se_strength=1)
    >>> lrjax.plots.cross_validation(found).get_ylabel()
    'Held-out loss'
    """
    inputs.require(result, "one_se_strength", "cross_validate")
    table = result.table
    scores = [name for name in table if f"{name}_se" in table]
    score = scores[0] if score is None else score
    if score not in scores:
        raise ValueError(f"There is no score {score!r}. The result has {checks.listed(scores)}.")
    strengths, mean, error = table["strength"], table[score], table[f"{score}_se"]
    ax = style.axes(ax, 6, 4.6)
    _strength_axis(ax, f"Held-out {shortened(score, style.NAME_WIDTH).replace('_', ' ')}")
    number = style.n_series(ax)
    band: dict[str, Any] = {"color": style.colour(number), "alpha": 0.2, "linewidth": 0}
    ax.fill_between(strengths, mean - error, mean + error, **band)
    label = "Mean \N{PLUS-MINUS SIGN} standard error"
    style.series(ax, strengths, mean, label, marker=style.marker(number), markersize=3.5)
    _mark(ax, result.best_strength, "Best", "--")
    _mark(ax, result.one_se_strength, "One standard error", ":")
    style.legend(ax)
    return ax


def _strength_axis(ax: "Axes", ylabel: str) -> None:
    style.tidy(ax, xscale="log", xlabel="Penalty strength")
    ax.set_ylabel(ylabel, parse_math=False)


def _mark(ax: "Axes", strength: float, name: str, dashes: str) -> None:
    look: dict[str, Any] = {"color": "0.3", "linestyle": dashes, "linewidth": 1}
    ax.axvline(strength, **look)
    style.key(ax, f"{name}: {strength:.3g}", **look)

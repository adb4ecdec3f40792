"""How fast training methods close the gap to the optimum."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lrjax.plots import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def convergence(history: "pd.DataFrame", ax: Any = None) -> "Figure":
    """Draw each method's gap on a log scale, against epochs and against seconds.

    Lines are medians over the seeds, and bands span the lowest to the highest.

    Args:
        history: A comparison's history: `method`, `step`, `epoch`, `seconds` and `gap`.
        ax: Two matplotlib axes to draw on. None makes a new figure.

    Returns:
        The figure, since it has two axes.

    >>> import pandas as pd, lrjax.plots
    >>> history = pd.DataFrame(
    ...     {"method": "SGD", "step": [0, 9], "epoch": [0, 1], "seconds": [0, 2], "gap": [1, 0.1]}
    ... )
    >>> len(lrjax.plots.convergence(history).axes)
    2
    """
    import matplotlib.pyplot as plt

    if ax is None:
        _, ax = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    if np.shape(ax) != (2,):
        raise ValueError("ax must be two axes, for epochs and for seconds: plt.subplots(1, 2)[1].")
    by_epoch, by_time = ax
    lines, names = [], []
    for number, (name, runs) in enumerate(history.groupby("method", sort=False)):
        steps = runs.groupby("step")
        middle = steps[["epoch", "seconds", "gap"]].median()
        low, high = steps["gap"].min(), steps["gap"].max()
        for panel, x in (by_epoch, middle["epoch"]), (by_time, middle["seconds"]):
            panel.fill_between(x, low, high, color=style.colour(number), alpha=0.2, linewidth=0)
            (line,) = panel.plot(x, middle["gap"], **style.stroke(number))
        lines.append(line)
        names.append(str(name))
    for panel in ax:
        style.tidy(panel, yscale="log")
    by_epoch.set(xlabel="Epochs", ylabel="Relative gap to the optimum")
    by_epoch.set_xlim(left=0)
    by_time.set_xscale("log", nonpositive="mask")
    by_time.set_xlabel("Seconds")
    style.plain_legend(by_time, lines, names, frameon=False, loc="lower left")
    return by_epoch.get_figure(root=True)

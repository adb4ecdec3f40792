"""The curve that turns a score into a probability."""

from typing import TYPE_CHECKING

import numpy as np

from lrjax.custom_link import checked_link
from lrjax.links import link_for
from lrjax.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def sigmoid(link: str = "logit", *, ax: "Axes | None" = None) -> "Axes":
    """Draw a link's `P(y = 1)` against the score: `1 / (1 + exp(-score))` for the logit.

    Args:
        link: `"logit"`, `"probit"` or `"cloglog"`. Several can share one axes.
        ax: The axes to draw on. None makes a new figure.

    >>> import lrjax
    >>> ax = lrjax.plots.sigmoid("probit", ax=lrjax.plots.sigmoid())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['logit', 'probit']
    """
    scores = np.linspace(-6, 6, 241)
    proba = np.exp(link_for(checked_link(link)).log_cdf(scores))
    ax = style.axes(ax, 5.5, 4)
    if style.n_series(ax) == 0:
        ax.axhline(0.5, **style.GUIDE)
        ax.axvline(0, **style.GUIDE)
    style.series(ax, scores, proba, link)
    style.tidy(ax, xlabel="Score", ylabel="Probability", xlim=(-6, 6), ylim=(-0.02, 1.02))
    ax.set_yticks(np.linspace(0, 1, 5))
    style.legend(ax)
    return ax

"""Figures. Each draws on `ax=` or on a new figure, and matplotlib is imported only then."""

from lrjax.plots.boundary import decision_boundary
from lrjax.plots.effects import coefficients, odds_ratios
from lrjax.plots.gaps import convergence
from lrjax.plots.link_curve import sigmoid
from lrjax.plots.mistakes import confusion
from lrjax.plots.reliability import calibration
from lrjax.plots.strengths import cross_validation, regularization_path
from lrjax.plots.tradeoffs import precision_recall, roc

__all__ = [
    "calibration",
    "coefficients",
    "confusion",
    "convergence",
    "cross_validation",
    "decision_boundary",
    "odds_ratios",
    "precision_recall",
    "regularization_path",
    "roc",
    "sigmoid",
]

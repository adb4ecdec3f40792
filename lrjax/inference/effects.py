"""Probabilities and average marginal effects, with gradients for the delta method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp

from lrjax.inference.estimate import Estimate
from lrjax.inference.likelihood import Features


@dataclass(frozen=True)
class Change:
    """How the rows respond to one variable. Just one of the three ways is given.

    Attributes:
        column: The one column that moves with it, one for one.
        slopes: The derivatives of the features by it.
        ends: The features with it at one level, and at its reference level.
    """

    name: str
    column: int | None = None
    slopes: Features | None = None
    ends: tuple[Features, Features] | None = None


def average_effect(estimate: Estimate, change: Change) -> tuple[np.ndarray, np.ndarray]:
    """The mean change in each class's probability, (K,), and its gradient, (K, parameters).

    Both are NaN if the change needs an aliased column.
    """
    likelihood = estimate.likelihood
    shares = likelihood.weights[:, None] / likelihood.weights.sum()
    of_chunk, lift = _slope, np.eye(likelihood.layout.size)
    if change.ends is not None:  # rotating each level's rows would cost d times as much
        of_chunk, (layout, lift) = _contrast, likelihood.layout.unrotated()
        point = replace(estimate.point, theta=lift @ estimate.point.theta)
        estimate = replace(estimate, likelihood=replace(likelihood, layout=layout), point=point)
    parts = [
        of_chunk(estimate, change, rows, shares[rows]) for rows in likelihood.chunks(len(shares))
    ]
    effect, gradient = (
        np.sum([part[0] for part in parts], 0),
        np.sum([part[1] for part in parts], 0),
    )
    return effect, gradient @ lift + 0 * effect[:, None]


def _contrast(estimate: Estimate, change: Change, rows: slice, shares: np.ndarray) -> tuple:
    assert change.ends is not None
    likelihood, ends = estimate.likelihood, [end[rows] for end in change.ends]

    def mean(features: Features) -> tuple[np.ndarray, np.ndarray]:
        Z, scores = likelihood.scored(estimate.point.theta, features)
        log_p, slopes, _ = likelihood.rows.log_proba(scores)
        weighted = shares * np.exp(log_p)
        return weighted.sum(axis=0), likelihood.layout.pull_back(Z, weighted[:, :, None] * slopes)

    (there, its_gradient), (here, gradient) = map(mean, ends)
    is_off = likelihood.layout.basis.are_off(ends[0].dense() - ends[1].dense()).any()
    return (there - here) * (np.nan if is_off else 1), its_gradient - gradient


def _slope(estimate: Estimate, change: Change, rows: slice, shares: np.ndarray) -> tuple:
    likelihood, layout, theta = (
        estimate.likelihood,
        estimate.likelihood.layout,
        estimate.point.theta,
    )
    Z, scores = likelihood.scored(theta, likelihood.features[rows])
    if change.slopes is None:
        dX, offset = (np.arange(len(layout.basis.centre)) == change.column)[None], None
    else:
        dX, offset = change.slopes[rows].dense(), change.slopes[rows].offset
    dZ = np.broadcast_to(layout.basis.moves(dX), Z.shape)
    moves = layout.score_moves(theta, dZ, offset)
    log_p, slopes, bends = likelihood.rows.log_proba(scores, moves)
    weighted, rates = (shares * np.exp(log_p))[:, :, None], slopes @ moves[:, :, None]
    gradient = layout.pull_back(Z, weighted * (rates * slopes + bends))
    gradient += layout.pull_back(dZ, weighted * slopes, constant=0)
    is_off = layout.basis.are_off(dX / (abs(dZ).max(initial=0) or 1e-300)).any()
    return (weighted * rates).sum(axis=0)[:, 0] * (np.nan if is_off else 1), gradient


def probabilities(
    estimate: Estimate, covariance: np.ndarray, features: Features, z: float
) -> np.ndarray:
    """Each class's probability and its limits, shape (3, n, K), symmetric in the log-odds."""
    likelihood, layout = estimate.likelihood, estimate.likelihood.layout
    found = np.empty((3, len(features), layout.model.n_classes))
    for rows in likelihood.chunks(len(features)):
        Z, scores = likelihood.scored(estimate.point.theta, features[rows])
        log_p, slopes, _ = likelihood.rows.log_proba(scores)
        for k in range(layout.model.n_classes):
            others, their_slopes = np.delete(log_p, k, axis=1), np.delete(slopes, k, axis=1)
            rest = logsumexp(others, axis=1, keepdims=True)
            slope = slopes[:, k] - (np.exp(others - rest)[:, :, None] * their_slopes).sum(axis=1)
            gradients = layout.pull_back_rows(Z, slope)
            se = np.sqrt(np.maximum((gradients @ covariance * gradients).sum(axis=1), 0))
            se[estimate.runaway.are_undetermined(gradients)] = np.nan
            log_odds = log_p[:, k] - rest[:, 0]
            found[:, rows, k] = expit([log_odds, log_odds - z * se, log_odds + z * se])
        found[:, rows][:, layout.basis.are_off(features[rows].dense() - layout.basis.centre)] = (
            np.nan
        )
    return found

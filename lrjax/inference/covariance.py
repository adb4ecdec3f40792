"""Sandwich covariances, which hold where the model, or the rows' independence, does not."""

import numpy as np
from scipy import sparse

from lrjax.inference.estimate import Estimate
from lrjax.inference.likelihood import Likelihood


def sandwich(estimate: Estimate, are_counts: bool, clusters: np.ndarray | None) -> np.ndarray:
    """`H^-1 (sum_u g_u g_u') H^-1`, over independent units u with gradients g.

    Args:
        are_counts: Whether a weight of 2 is two units. Otherwise a row is one unit.
        clusters: Each row's unit, numbered from 0. Then the result is scaled by
            `G / (G - 1) * (n - 1) / (n - p)`, for G clusters, n rows and p parameters.
    """
    likelihood, size = estimate.likelihood, len(estimate.point.theta)
    n_clusters = 0 if clusters is None else clusters.max() + 1
    meat, totals = np.zeros((size, size)), np.zeros((n_clusters, size))
    for rows, Z, scores in likelihood.each_chunk(estimate.point.theta):
        weights, slopes = (
            likelihood.weights[rows],
            likelihood.rows.losses(scores, likelihood.y[rows])[1],
        )
        gradients = likelihood.layout.pull_back_rows(Z, slopes)
        if clusters is None:
            meat += (gradients.T * (weights if are_counts else weights**2)) @ gradients
        else:
            present, places = np.unique(clusters[rows], return_inverse=True)
            totals[present] += sparse.csr_array((weights, (places, np.arange(len(Z))))) @ gradients
    if clusters is not None:
        n = likelihood.weights.sum() if are_counts else len(clusters)
        meat = totals.T @ totals * n_clusters / (n_clusters - 1) * (n - 1) / max(n - size, 1)
    return estimate.inverse_information @ meat @ estimate.inverse_information


def in_one_cluster(likelihood: Likelihood, clusters: np.ndarray) -> np.ndarray:
    """Columns that leave their usual value in one cluster only. Its residuals then sum to zero."""
    features, basis = likelihood.features, likelihood.layout.basis
    usual = np.median(features[:: len(features) // 512 + 1].dense(), axis=0)
    low, high = np.full(len(usual), np.inf), np.full(len(usual), -np.inf)
    for rows in likelihood.chunks(len(clusters)):
        seen = np.where(features[rows].dense() != usual, clusters[rows, None], np.nan)
        low, high = np.fmin(low, np.fmin.reduce(seen)), np.fmax(high, np.fmax.reduce(seen))
    return np.flatnonzero((low == high) & basis.are_kept)

"""Firth's penalty for the logit model: minus half the log-determinant of the information."""

import numpy as np
from scipy import linalg
from scipy.special import expit

from lrjax.inference.likelihood import Likelihood, Point


def with_firth(likelihood: Likelihood, theta: np.ndarray) -> Point:
    """The penalised value and gradient. The Hessian leaves out a term that would cost n * p**3."""
    layout, plain = likelihood.layout, likelihood.at(theta)
    try:
        root = np.linalg.cholesky(plain.hessian)
    except np.linalg.LinAlgError:
        return Point(theta, np.inf, plain.gradient, plain.hessian)
    gradient, hessian = plain.gradient.copy(), plain.hessian.copy()
    for rows, Z, scores in likelihood.each_chunk(theta):
        p, variance = expit(scores), expit(scores) * expit(-scores)
        whitened = linalg.solve_triangular(
            root, layout.pull_back_rows(Z, variance**0.5).T, lower=True
        )
        leverage = (likelihood.weights[rows] * (whitened**2).sum(axis=0))[:, None]
        # It is as if each row had `leverage` more trials, of which half were events.
        gradient += layout.pull_back(Z, leverage * (p - 0.5))
        hessian += layout.gram(Z, (leverage * variance)[:, None])
    return Point(theta, plain.value - np.log(np.diag(root)).sum(), gradient, hessian)

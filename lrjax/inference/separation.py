"""Directions in which the likelihood rises for ever, found from the rows' geometry.

A margin is a row's score for its own class over a rival's. The optimum is infinite just if some
direction raises a margin and lowers none. A far-pushed fit tells which margins could be rising.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from lrjax.inference.likelihood import Likelihood, Point

_FADED = np.log(1e-3)  # a rival's probability, below which its margin may be running away
_PLAINLY_CURVED = 1e-6  # of the loss
_MOST_FOR_SIGNS = 2**18  # entries of the margins


@dataclass(frozen=True)
class Runaway:
    """The directions that leave every bounded margin as it is.

    Attributes:
        basis: Orthonormal columns; none if there is no separation.
        margins: The other margins' rates along those columns.
    """

    basis: np.ndarray
    margins: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Runaway":
        return cls(np.zeros((size, 0)), np.zeros((0, 0)))

    @classmethod
    def of(cls, likelihood: Likelihood, point: Point) -> "Runaway":
        size = len(point.theta)
        none = cls.none(size)
        if size == 0 or np.linalg.eigvalsh(point.hessian)[0] > _PLAINLY_CURVED * max(
            abs(point.value), 100
        ):
            return none
        basis = _unpinned(likelihood, point.theta)
        if basis.shape[1] == 0:
            return none
        margins = _faded_margins(likelihood, point.theta, basis)
        if not (margins @ (point.theta @ basis) > 1e-6).all():  # the fit itself is no proof
            can_rise = _can_rise(margins)
            within = linalg.null_space(margins[~can_rise], 1e-7)
            basis, margins = basis @ within, margins[can_rise] @ within
        return cls(basis, margins) if len(margins) else none

    def are_undetermined(self, gradients: np.ndarray) -> np.ndarray:
        """Which quantities, given their gradients as rows, have no finite estimate."""
        lengths = np.linalg.norm(gradients, axis=1)
        return np.linalg.norm(gradients @ self.basis, axis=1) > 1e-6 * lengths

    def signs(self, gradients: np.ndarray) -> np.ndarray:
        """1 or -1 for each quantity that must go to that infinity, and 0 for the others."""
        signs = np.zeros(len(gradients))
        if self.margins.size > _MOST_FOR_SIGNS:
            return signs
        for row in np.flatnonzero(self.are_undetermined(gradients)):
            rate = gradients[row] @ self.basis
            rate /= np.linalg.norm(rate)
            can_fall, can_grow = (
                optimize.linprog(
                    way * rate, -self.margins, np.zeros(len(self.margins)), bounds=(-1, 1)
                ).fun
                < -1e-6
                for way in (1, -1)
            )
            signs[row] = int(can_grow) - int(can_fall)
        return signs


def _rivals(
    likelihood: Likelihood, scores: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each margin's slope in the scores, (n, C, S), and whether it has faded, (n, C)."""
    model, log_p = likelihood.layout.model, likelihood.rows.log_proba(scores)[0]
    classes, y = np.arange(model.n_classes)[None], y[:, None]
    if model.product_shape:
        return (classes == y)[:, None] - np.eye(model.n_classes)[None], log_p < _FADED
    if not model.has_cutpoints:
        return np.stack([1.0 * (y > 0), -1.0 * (y < 1)], axis=1), log_p < _FADED
    slopes = np.stack([1.0 * (classes[:, :-1] == y), -1.0 * (classes[:, :-1] == y - 1)], axis=1)
    beyond = [np.where(side, log_p, -np.inf).max(axis=1) for side in (classes > y, classes < y)]
    return slopes, np.stack(beyond, axis=1) < _FADED


def _unpinned(likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """The directions that change no margin that still counts."""
    gram = np.zeros((len(theta), len(theta)))
    for rows, Z, scores in likelihood.each_chunk(theta):
        slopes, has_faded = _rivals(likelihood, scores, likelihood.y[rows])
        firm = slopes * ~has_faded[:, :, None]
        gram += likelihood.layout.gram(Z, firm.transpose(0, 2, 1) @ firm)
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-18 * len(likelihood.y)))
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    flat = vectors[:, values < 1e-10]
    return np.linalg.qr(flat * (abs(flat) > 1e-9) / scale[:, None])[0]


def _faded_margins(likelihood: Likelihood, theta: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Their distinct rates along the basis, as unit rows, without those that do not move."""
    found = []
    for rows, Z, scores in likelihood.each_chunk(theta):
        slopes, has_faded = _rivals(likelihood, scores, likelihood.y[rows])
        gradients = likelihood.layout.pull_back_rows(Z[has_faded.nonzero()[0]], slopes[has_faded])
        rates = gradients @ basis
        lengths = np.linalg.norm(rates, axis=1)
        moves = lengths > 1e-7 * np.linalg.norm(gradients, axis=1)
        found.append(rates[moves] / lengths[moves, None])
    return np.unique(np.vstack(found).round(12), axis=0)


def _can_rise(margins: np.ndarray) -> np.ndarray:
    """Which margins some direction raises while it lowers none, by a linear program."""
    n_margins, width = margins.shape
    costs = np.r_[np.zeros(width), -np.ones(n_margins)]
    rows = sparse.hstack([sparse.csr_array(-margins), sparse.eye_array(n_margins)])
    bounds = [(-1e6, 1e6)] * width + [(0, 1)] * n_margins
    return optimize.linprog(costs, rows, np.zeros(n_margins), bounds=bounds).x[width:] > 0.5

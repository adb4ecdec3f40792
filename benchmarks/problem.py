"""A problem to time, and the one NumPy function that judges every answer to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

TARGET_GAP = 1e-6


@dataclass(frozen=True)
class Workload:
    """One exact fit, unless the later fields ask for more. `l1_ratio` is 0 or 1.

    `strengths` is a path, on which `folds` choose by held-out log-loss. `n_resamples` is a
    bootstrap, and `batch_size` one epoch of SGD.
    """

    X: Any
    y: np.ndarray
    strength: float
    l1_ratio: float = 0.0
    ordinal: bool = False
    strengths: np.ndarray | None = None
    folds: list[tuple[np.ndarray, np.ndarray]] | None = None
    n_resamples: int | None = None
    batch_size: int | None = None

    @property
    def n_classes(self):
        return int(self.y.max()) + 1

    @property
    def task(self):
        if self.strengths is not None:
            return "path" if self.folds is None else "cross-validation"
        if self.n_resamples:
            return "bootstrap"
        if self.batch_size:
            return "epoch"
        if self.ordinal:
            return "ordinal"
        return "binary" if self.n_classes == 2 else "softmax"

    def plain(self):
        """The same problem, with X as float64 in an array or a sparse matrix."""
        if sparse.issparse(self.X):
            return replace(self, X=self.X.astype(float, copy=False))
        return replace(self, X=np.asarray(self.X, float))

    def objective(self, coef, intercept):
        """Mean cross-entropy plus the penalty. `coef` is (d, K) for softmax, else (d,)."""
        coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
        penalty = np.sum(np.abs(coef)) if self.l1_ratio else np.sum(coef**2) / 2
        return self._losses(self.plain().X @ coef, intercept).mean() + self.strength * penalty

    def values(self, answer):
        """The objective at each of an answer's fits: one, or all those of a path."""
        if self.task == "path":
            fits = zip(self.strengths, answer.coef, answer.intercept, strict=True)
        else:
            fits = [(answer.strength or self.strength, answer.coef, answer.intercept)]
        return [float(replace(self, strength=at).objective(*params)) for at, *params in fits]

    def _losses(self, products, intercept):
        if self.ordinal:
            cutpoints = np.concatenate([[-np.inf], intercept, [np.inf]])
            below, above = cutpoints[self.y] - products, cutpoints[self.y + 1] - products
            # sigmoid(above) - sigmoid(below) as a product, which cannot cancel.
            width = np.log(-np.expm1(below - above))
            return np.logaddexp(0, -above) + np.logaddexp(0, below) - width
        scores = products + intercept
        if scores.ndim == 1:
            return np.logaddexp(0, scores) - self.y * scores
        return np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(self.y)), self.y]


def worst_gap(values, optima):
    return float(np.max(np.divide(values, optima)) - 1)


def l1_limit(X, y):
    """The smallest L1 strength that makes every coefficient of a binary model zero."""
    return float(np.abs(X.T @ (y - y.mean())).max() / len(y))

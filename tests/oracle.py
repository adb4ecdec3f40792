"""Objectives and their optima for small dense problems, in NumPy and SciPy alone.

The optimum comes from Newton's method on a log barrier, so that it shares neither code nor an
algorithm for the penalties with the solver that it judges.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import linalg, special


def _halves(a):
    """Two parts with so few digits that their products are exact."""
    fraction, exponent = np.frexp(a)
    high = np.ldexp(np.round(fraction * 2**26), exponent - 26)
    return high, a - high


def _precise_dot(X, coef):
    """X @ coef and its rounding error. Nearly collinear columns far from 0 cancel 9 digits."""
    total = error = 0.0
    for a, b in product(_halves(X.T), _halves(coef)):
        for term in map(np.multiply.outer, a, b):
            new = total + term
            added = new - total
            total, error = new, error + ((total - (new - added)) + (term - added))
    return total, error


def _log1mexp(x):
    return np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def _log_tail(link, z, right):
    """log F(z), or log(1 - F(z)) where `right`, with its first two derivatives."""
    if link == "cloglog":
        e = np.exp(z)
        slope = 1 / special.exprel(e)
        left = np.where(z < -40, z, _log1mexp(-e)), slope, slope * (1 - np.minimum(e, 1e3) - slope)
        return [np.where(right, -e, part) for part in left]
    sign = np.where(right, -1, 1)
    z = sign * z
    if link == "probit":
        slope = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
        return special.log_ndtr(z), sign * slope, -slope * (z + slope)
    slope = special.expit(-z)
    return special.log_expit(z), sign * slope, -slope * special.expit(z)


def _interval_loss(link, ends):
    """-log(F(ends[1]) - F(ends[0])), with its gradient (2, n) and Hessian (2, 2, n)."""
    # The difference is taken in the nearer tail, where it does not cancel.
    right = ends[0] > -ends[1]
    logs, slopes, bends = _log_tail(link, ends, right)
    inner = np.array([right, ~right])
    larger, smaller = np.where(right, logs, logs[::-1])
    gap = np.where(smaller == -np.inf, -np.inf, smaller - larger)
    odds = 1 / np.expm1(-gap)
    slopes, bends = np.where(inner | (odds > 0), [slopes, bends], 0)
    share = np.where(inner, -1 - odds, odds)
    spread = np.sqrt(odds * (1 + odds)) * np.array([slopes[0], -slopes[1]])
    hessian = spread[:, None] * spread + np.eye(2)[..., None] * share * bends
    return -larger - _log1mexp(gap), share * slopes, hessian


def _softmax_loss(logits, y):
    """-log softmax(logits)[y], with its gradient (K, n) and Hessian (K, K, n)."""
    classes = np.arange(len(logits))
    shifted = logits - logits.max(axis=0)
    # Leaving out the largest term, which is 1, keeps tiny losses exact.
    rest = np.exp(shifted).sum(axis=0, where=classes[:, None] != shifted.argmax(axis=0))
    log_p = shifted - np.log1p(rest)
    p, not_p = np.exp(log_p), -np.expm1(log_p)
    hessian = -p[:, None] * p
    hessian[classes, classes] = p * not_p
    return -log_p[y, np.arange(len(y))], np.where(classes[:, None] == y, -not_p, p), hessian


@dataclass(frozen=True)
class Spec:
    """A weighted mean cross-entropy, plus penalties and bounds on the coefficients.

    With w the `penalty_weights`, the penalty is sum(w * (l1 * |c| + l2 / 2 * c**2)) plus
    group * sqrt(size) * norm(w * c) for each group. A softmax group spans all the classes.
    """

    kind: str
    n_classes: int
    link: str = "logit"
    l1: float = 0.0
    l2: float = 0.0
    group: float = 0.0
    groups: np.ndarray | None = None
    penalty_weights: np.ndarray | None = None
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    fit_intercept: bool = True

    def __post_init__(self):
        links = ["logit"] if self.kind == "softmax" else ["logit", "probit", "cloglog"]
        if self.kind not in ("logistic", "softmax", "ordinal") or self.link not in links:
            raise ValueError(f"There is no {self.kind} model with a {self.link} link.")
        if self.kind == "ordinal" and not self.fit_intercept:
            raise ValueError("An ordinal model needs its cutpoints.")

    def value(self, coef, intercept, X, y, weights=None, offset=None):
        """The objective, bounds aside. `y` holds classes, proportions or rows of probabilities."""
        rows, y, weights = self._cases(y, weights)
        losses = self._loss(self._scores(coef, intercept, X, offset, rows, y), y)[0]
        ridge, norms, labels = self._penalty(len(coef))
        coef = np.asarray(coef, float).ravel()
        lengths = np.sqrt(np.bincount(labels, (norms @ coef) ** 2))
        return float(np.sum(weights * losses) + ridge @ coef**2 / 2 + lengths.sum())

    def probabilities(self, coef, intercept, X, offset=None):
        """(n, K), also for two classes."""
        rows, y = np.divmod(np.arange(len(X) * self.n_classes), self.n_classes)
        losses = self._loss(self._scores(coef, intercept, X, offset, rows, y), y)[0]
        return np.exp(-losses).reshape(len(X), -1)

    def optimum(self, X, y, weights=None, offset=None):
        """(value, coef, intercept) at a feasible point, so the value is never too low.

        Coefficients come very close to zero or to a bound, but do not land on it.
        """
        problem = _Barrier(self, np.asarray(X, float), *self._cases(y, weights), offset)
        coef, intercept = problem.unpack(problem.follow_path())
        return self.value(coef, intercept, X, y, weights, offset), coef, intercept

    def _cases(self, y, weights):
        """The row, class and share of the total weight of each outcome that has any weight."""
        y = np.asarray(y, float)
        if y.ndim == 1:
            y = (
                np.c_[1 - y, y]
                if self.kind == "logistic"
                else np.eye(self.n_classes)[y.astype(int)]
            )
        mass = y if weights is None else y * np.asarray(weights, float)[:, None]
        rows, classes = np.nonzero(mass)
        return rows, classes, mass[rows, classes] / mass.sum()

    def _scores(self, coef, intercept, X, offset, rows, y):
        """A column for each case: its K logits, or the ends of its class's interval."""
        X, coef = np.asarray(X, float)[rows], np.asarray(coef, float)
        offset = 0 if offset is None else np.asarray(offset)[rows]
        if self.kind == "softmax":
            stacked = np.vstack([coef, np.broadcast_to(intercept, self.n_classes)])
            logits, rest = _precise_dot(np.c_[X, np.ones(len(X))], stacked)
            return (logits - logits.max(axis=1, keepdims=True) + rest + offset).T.copy()
        linear, rest = _precise_dot(X, coef)
        rest = rest + offset
        if self.kind == "logistic":
            linear, rest, y = -linear, -rest, 1 - y  # class 1 is the lower interval
        cuts = np.r_[-np.inf, np.ravel(intercept), np.inf]
        return cuts[np.array([y, y + 1])] - linear - rest

    def _loss(self, scores, y):
        with np.errstate(all="ignore"):  # np.where also evaluates the branch that it drops
            if self.kind == "softmax":
                return _softmax_loss(scores, y)
            return _interval_loss(self.link, scores)

    def _each_coef(self, values, d):
        return np.broadcast_to(values, d).repeat(self.n_classes if self.kind == "softmax" else 1)

    def _penalty(self, d):
        """As ridge @ c**2 / 2, plus the length of `norms @ c` within each label."""
        w = self._each_coef(1.0 if self.penalty_weights is None else self.penalty_weights, d)
        groups = self._each_coef(np.arange(d) if self.groups is None else self.groups, d)
        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        norms = np.vstack([np.diag(self.l1 * w), np.diag(self.group * np.sqrt(sizes[groups]) * w)])
        used = norms.any(axis=1)
        return self.l2 * w, norms[used], np.r_[: len(w), len(w) + groups][used]


class _Barrier:
    """A smooth problem in theta (standardised coef, then intercept), exact as mu goes to 0."""

    # The barrier includes mu * |theta / radius|**2 / 2, which pins down flat directions. The
    # radius starts here, and grows for the huge coefficients of nearly collinear columns.
    RADIUS = 1e3

    def __init__(self, spec, X, rows, y, weights, offset):
        self.spec, self.y, self.weights = spec, y, weights
        d, K = X.shape[1], spec.n_classes
        self.centre = np.median(X[rows], axis=0) * spec.fit_intercept
        Z = X[rows] - self.centre
        # Powers of two scale without rounding, so what is feasible stays feasible.
        scale = 2.0 ** np.frexp(np.sqrt(weights @ Z**2))[1]
        self.scale, Z = spec._each_coef(scale, d), Z / scale
        m, n_intercepts = len(self.scale), K if spec.kind == "softmax" else K - 1
        eye = np.eye(m + n_intercepts)

        lower, upper = (spec._each_coef(b, d) * self.scale for b in (spec.lower, spec.upper))
        margin = np.minimum((upper - lower) / 2, 0.1)
        cuts = np.linspace(-1, 1, K + 1)[1:-1] if spec.kind == "ordinal" else np.zeros(n_intercepts)
        self.start = np.r_[np.clip(0, lower + margin, upper - margin), cuts]
        self.free = np.r_[lower < upper, np.full(n_intercepts, spec.fit_intercept)]
        rising = np.diff(eye[m:], axis=0) if spec.kind == "ordinal" else eye[:0]
        walls = np.vstack([eye[:m], -eye[:m], rising])
        limits = np.r_[lower, -upper, np.zeros(len(rising))]
        used = np.isfinite(limits) & walls[:, self.free].any(axis=1)
        self.walls, self.limits = walls[used], limits[used]
        ridge, norms, labels = spec._penalty(d)
        self.ridge = np.r_[ridge / self.scale**2, np.zeros(n_intercepts)]
        self.norms, self.together = norms / self.scale @ eye[:m], labels[:, None] == labels
        self.start_scores = spec._scores(*self.unpack(self.start), X, offset, rows, y)

        # Score k moves by designs[k] @ (whiten @ step)[slots[k]]. A Hessian taken on orthogonal
        # columns does not square the condition number of X.
        R = np.linalg.qr(np.vstack([Z * np.sqrt(weights)[:, None], 1e-12 * np.eye(d)]), "r")
        Q = linalg.solve_triangular(R, Z.T, trans="T").T
        if spec.kind == "softmax":
            # The last logit is held still, as only differences count.
            self.whiten = np.kron(linalg.block_diag(R, 1), np.c_[np.eye(K - 1), -np.ones(K - 1)])
            self.designs = [np.c_[Q, np.ones(len(y))]] * (K - 1)
            self.slots = [slice(k, None, K - 1) for k in range(K - 1)]
        else:
            self.whiten = linalg.block_diag(R, np.eye(K - 1))
            Q, y = (Q, 1 - y) if spec.kind == "logistic" else (-Q, y)
            self.designs = [np.c_[Q, np.eye(K + 1)[end, 1:-1]] for end in (y, y + 1)]
            self.slots = [slice(None)] * 2

    def unpack(self, theta):
        coef, intercept = theta[: len(self.scale)] / self.scale, theta[len(self.scale) :]
        if self.spec.kind == "softmax":
            coef = coef.reshape(-1, self.spec.n_classes)
        shift = sum(_precise_dot(self.centre, coef))
        if self.spec.kind == "ordinal":
            return coef, intercept + shift
        if self.spec.kind == "logistic":
            return coef, intercept[0] - shift
        return coef, intercept - shift - np.mean(intercept - shift)

    def penalty(self, theta, mu):
        """The value and gradient of penalty plus barrier, and rows whose Gram is its Hessian."""
        slack, ridge = self.walls @ theta - self.limits, self.ridge + mu / self.radius**2
        if (slack <= 0).any():
            return np.inf, None, None
        # A norm |u| becomes the minimum over s of s - mu * log(s**2 - |u|**2), at s = mu + r.
        u = self.norms @ theta
        r = np.sqrt(mu**2 + self.together @ u**2)
        value = np.sum((r - mu * np.log1p(r / mu)) / self.together.sum(axis=1))
        # The linear term stops a one-sided bound from pushing a coefficient far away.
        value += ridge @ theta**2 / 2 + mu * np.sum(self.walls @ theta - np.log(slack))
        gradient = ridge * theta + u / (mu + r) @ self.norms + (mu - mu / slack) @ self.walls
        radial = self.together * np.outer(u / (mu + r) / (r + np.sqrt(mu * r)), u)
        cones = (self.norms - radial @ self.norms) / np.sqrt(mu + r)[:, None]
        walls = self.walls * (np.sqrt(mu) / slack)[:, None]
        return value, gradient, np.vstack([walls, cones, np.diag(np.sqrt(ridge))])

    def newton(self, slopes, bends, gradient, root):
        """The step and its decrement, from the loss's derivatives in the scores."""
        pull, hessian = np.zeros(len(self.whiten)), np.zeros((len(self.whiten),) * 2)
        for k, design in enumerate(self.designs):
            pull[self.slots[k]] += (self.weights * slopes[k]) @ design
        for j, k in combinations_with_replacement(range(len(self.designs)), 2):
            block = (self.designs[j].T * (self.weights * bends[j, k])) @ self.designs[k]
            hessian[self.slots[j], self.slots[k]] += block / (1 + (j == k))
        values, vectors = np.linalg.eigh(hessian + hessian.T)
        # The floor keeps rounding error from setting the step along flat directions.
        loss_root = (vectors * np.sqrt(np.maximum(values, 1e-15 * values[-1]))).T @ self.whiten
        R = np.linalg.qr(np.vstack([root, loss_root])[:, self.free], "r")
        gradient, step = gradient + pull @ self.whiten, np.zeros(len(gradient))
        step[self.free] = -linalg.cho_solve((R, False), gradient[self.free])
        return step, -gradient @ step

    def follow_path(self):
        # Scores are updated, never recomputed: large coefficients that cancel would add more
        # noise than the line search can bear.
        theta, scores, self.radius = self.start, self.start_scores, self.RADIUS
        losses, *derivatives = self.spec._loss(scores, self.y)
        mu = previous_mu = 1e-2 * (self.weights @ losses)
        for _ in range(1000):
            loss = self.weights @ losses
            penalty, gradient, _ = self.penalty(theta, mu)
            # Just after mu falls, the old curvature gives the tangent to the path of optima.
            step, decrement = self.newton(
                *derivatives, gradient, self.penalty(theta, previous_mu)[2]
            )
            move = np.zeros_like(scores)
            for k, design in enumerate(self.designs):
                move[k] = design @ (self.whiten @ step)[self.slots[k]]
            size = loss + abs(penalty)
            for t in 0.5 ** np.arange(100):
                losses, *derivatives = self.spec._loss(scores + t * move, self.y)
                trial = self.weights @ losses + self.penalty(theta + t * step, mu)[0]
                if trial <= loss + penalty - 0.1 * t * decrement + 2e-15 * size:
                    break
            theta, scores = theta + t * step, scores + t * move
            centred, previous_mu = decrement < 0.5 * mu and previous_mu == mu, mu
            if centred:
                # Each norm and bound adds about mu to the gap. Separable data has no optimum.
                if mu <= 2e-14 * size or size < 1e-40:
                    return theta
                mu = max(mu / 20, 1e-14 * size)
                self.radius = np.maximum(self.RADIUS, 10 * abs(theta))
        raise RuntimeError("The reference did not converge.")

"""One description of a problem, for lrjax and for the oracle."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

import lrjax
from tests.oracle import Spec
from tests.reference import draw_labels

MODELS = {
    "logit": ("logistic", 2, "logit"),
    "probit": ("logistic", 2, "probit"),
    "cloglog": ("logistic", 2, "cloglog"),
    "softmax": ("softmax", 3, "logit"),
    "ordinal": ("ordinal", 4, "logit"),
    "ordinal probit": ("ordinal", 4, "probit"),
    "ordinal cloglog": ("ordinal", 4, "cloglog"),
}
N_FEATURES = 12
GROUPS = np.array([0, 0, 1, 1, 1, 2, 3, 3, 3, 3, 4, 0])


@dataclass(frozen=True)
class Case:
    """`penalty` is "L2", "L1", "elastic" or "group". With "+", it comes with bounds."""

    model: str
    penalty: str
    strength: float
    weights: np.ndarray | None = None
    bounds: tuple = (-np.inf, np.inf)

    @property
    def objective(self):
        kind, n_classes, link = MODELS[self.model]
        model = {
            "logistic": lambda: lrjax.logistic(link),
            "softmax": lambda: lrjax.softmax(n_classes),
            "ordinal": lambda: lrjax.ordinal(n_classes, link),
        }[kind]()
        penalty = {
            "L2": lrjax.L2(self.strength, self.weights),
            "L1": lrjax.L1(self.strength, self.weights),
            "elastic": lrjax.ElasticNet(self.strength, 0.7, self.weights),
            "group": lrjax.GroupLasso(self.strength, GROUPS, self.weights),
        }[self.penalty.rstrip("+")]
        bounds = self.bounds if self.penalty.endswith("+") else None
        return lrjax.Objective(model, penalty=penalty, bounds=bounds)

    @property
    def spec(self):
        shares = {
            "L2": {"l2": 1},
            "L1": {"l1": 1},
            "elastic": {"l1": 0.7, "l2": 0.3},
            "group": {"group": 1},
        }[self.penalty.rstrip("+")]
        lower, upper = self.bounds if self.penalty.endswith("+") else (-np.inf, np.inf)
        return Spec(
            *MODELS[self.model],
            **{name: share * self.strength for name, share in shares.items()},
            groups=GROUPS,
            penalty_weights=self.weights,
            lower=lower,
            upper=upper,
        )

    def gap(self, params, X, y, weights=None, offset=None):
        """The true relative gap of the parameters, which must keep to the bounds."""
        spec, X = self.spec, (X.toarray() if sparse.issparse(X) else X).astype(float)
        coef, intercept = np.asarray(params.coef, float), np.asarray(params.intercept, float)
        lower, upper = np.asarray((spec.lower, spec.upper), params.coef.dtype)
        assert ((lower <= params.coef.T) & (upper >= params.coef.T)).all()
        optimum = spec.optimum(X, y, weights, offset)[0]
        return (spec.value(coef, intercept, X, y, weights, offset) - optimum) / max(optimum, 1e-6)


def labels_for(model, rng, X, signal=1.0, imbalance=0.0):
    """Labels that follow about half of the columns. Every class appears."""
    kind, n_classes, _ = MODELS[model]
    shape = (n_classes,) if kind == "softmax" else ()
    coef = (rng.normal(size=(X.shape[1], *shape)).T * (rng.random(X.shape[1]) < 0.6)).T
    scores = signal * (X @ coef) + imbalance * rng.normal(size=shape)
    if kind == "ordinal":
        y = np.searchsorted([-1.0, 0.2, 1.5], scores + rng.logistic(size=len(scores)))
    else:
        y = draw_labels(rng, scores)
    y[: 2 * n_classes] = np.arange(2 * n_classes) % n_classes
    return y


def tame_data(model, n=400, seed=0):
    """Correlated columns in mixed units, in which half of the entries are zero."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, N_FEATURES)) + 0.6 * rng.normal(size=(n, 1))
    X *= rng.random(X.shape) < 0.5
    return X * 10 ** rng.uniform(-0.5, 0.5, N_FEATURES), labels_for(model, rng, X, 0.7)


def hard_case(model, penalty, seed, n):
    """Badly scaled, offset, correlated, imbalanced, sorted or oddly weighted data, by chance."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, N_FEATURES))
    X[:, 1] = X[:, 0] + 10 ** rng.uniform(-6, 0) * X[:, 1]
    X[:, 2] = rng.standard_t(rng.choice([1.5, 30]), n)
    X[:, 3] = rng.random(n) < rng.choice([5 / n, 0.02, 0.5])
    X[:, 4] = rng.choice([1 - X[:, 3], X[:, 4], np.ones(n)])
    X[:, 5:8] *= rng.random((n, 3)) < rng.choice([0.05, 1])
    y = labels_for(model, rng, X, rng.choice([0.2, 1, 3]), rng.choice([0, 3, 6]))
    units = np.ones(N_FEATURES)
    if rng.random() < 0.7:
        units = 10 ** rng.uniform(-4, 6, N_FEATURES)
        X = (X + rng.choice([0, 0, 10, 1e3], N_FEATURES)) * units
    if rng.random() < 0.3:
        X, y = X[np.argsort(y)], np.sort(y)
    weights = rng.lognormal(0, rng.choice([0, 0, 3]), n)
    lower = rng.choice([-np.inf, -0.3, 0, 0], N_FEATURES) / units
    upper = rng.choice([np.inf, np.inf, 0.5], N_FEATURES) / units
    factors = rng.choice([1, 1, 0.1, 10], N_FEATURES)
    factors[9] *= rng.random() < 0.7
    return Case(model, penalty, 10 ** rng.uniform(-9, 0), factors, (lower, upper)), X, y, weights

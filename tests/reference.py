"""Independent answers in plain NumPy, and data to ask about."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

import lrjax


def base_data(n=600, seed=0):
    """Three standard normal columns with a known logit."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, draw_labels(rng, -0.3 + X @ [1, -0.7, 0.4])


def draw_labels(rng, scores):
    if scores.ndim == 1:
        return (rng.random(len(scores)) < expit(scores)).astype(int)
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def class_data(n, d, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    shape = (d,) if n_classes == 2 else (d, n_classes)
    return X, draw_labels(rng, X @ rng.normal(size=shape) * 1.5 / np.sqrt(d))


def objective_for(n_classes, penalty=None, **options):
    model = lrjax.logistic() if n_classes == 2 else lrjax.softmax(n_classes)
    return lrjax.Objective(model, penalty=penalty, **options)


def _logits(scores):
    return np.c_[np.zeros(len(scores)), scores] if scores.ndim == 1 else scores


def value(params, X, y, l2=0.0, l1=0.0, weights=None, offset=0.0):
    coef = np.asarray(params.coef, np.longdouble)
    scores = (X.astype(np.longdouble) @ coef + params.intercept + offset).astype(float)
    losses = -log_softmax(_logits(scores), axis=1)[np.arange(len(y)), y]
    return np.average(losses, weights=weights) + float(np.sum(l2 / 2 * coef**2 + l1 * abs(coef)))


def newton(X, y, l2=0.0, weights=None):
    """The optimum's value and probabilities, by damped Newton steps on whitened columns."""
    n, d = X.shape
    n_classes = y.max() + 1
    weights = np.ones(n) / n if weights is None else weights / weights.sum()
    X = X.astype(float)
    centre = np.median(X, axis=0)
    A = np.c_[X - centre, np.ones(n)]
    ridge = np.diag(np.sqrt(np.r_[np.full(d, l2), 0]))
    stacked = np.vstack([A * np.sqrt(weights)[:, None], ridge])
    norms = np.linalg.norm(stacked, axis=0)
    norms[norms == 0] = 1
    _, singular, right = np.linalg.svd(stacked / norms, full_matrices=False)
    kept = singular > 1e-12 * singular[0]
    whiten = right[kept].T / singular[kept] / norms[:, None]
    A, ridge = A @ whiten, (ridge @ whiten).T @ (ridge @ whiten)
    # Free directions among the logits: the second of two, or those that sum to zero.
    contrasts = np.linalg.svd(np.ones((1, n_classes)))[2][1:] if n_classes > 2 else np.eye(2)[1:]
    one_hot = np.eye(n_classes)[y]

    def at(theta):
        logits = A @ theta @ contrasts
        loss = -weights @ log_softmax(logits, axis=1)[np.arange(n), y]
        return loss + np.sum(theta * (ridge @ theta)) / 2, softmax(logits, axis=1)

    theta = np.zeros((A.shape[1], len(contrasts)))
    current, p = at(theta)
    for _ in range(200):
        gradient = A.T @ (weights[:, None] * (p - one_hot)) @ contrasts.T + ridge @ theta
        mean = p @ contrasts.T
        spread = (p[:, None] * contrasts) @ contrasts.T - mean[:, None] * mean[..., None]
        scaled = (spread * weights[:, None, None]).transpose(1, 2, 0)
        hessian = np.array([[(A.T * w) @ A for w in row] for row in scaled]).transpose(2, 0, 3, 1)
        hessian = hessian.reshape(theta.size, -1) + np.kron(ridge, np.eye(len(contrasts)))
        step = np.linalg.lstsq(hessian, gradient.ravel(), rcond=1e-15)[0].reshape(theta.shape)
        while at(theta - step)[0] > current * (1 + 1e-15):
            step /= 2
        theta = theta - step
        current, p = at(theta)
        if np.sum(step * gradient) < 1e-18 * current:
            break
    # Whitening perturbs the data a little, so the value is taken on the columns as given.
    fitted = whiten @ theta @ contrasts
    params = lrjax.Params(fitted[:-1], fitted[-1] - centre @ fitted[:-1])
    return value(params, X, y, l2, weights=weights), p


def hard_problem(seed, n):
    """Badly scaled, offset, correlated, imbalanced, sorted or oddly weighted data, by chance."""
    rng = np.random.default_rng(seed)
    d, n_classes = 12, rng.choice([2, 2, 4])
    X = rng.normal(size=(n, d))
    X[:, 1] = X[:, 0] + 10 ** rng.uniform(-6, 0) * X[:, 1]
    X[:, 2] = rng.standard_t(rng.choice([1.5, 30]), n)
    X[:, 3] = rng.random(n) < rng.choice([5 / n, 0.02, 0.5])
    X[:, 4] = rng.choice([1 - X[:, 3], X[:, 4], np.ones(n)])
    shape = () if n_classes == 2 else (n_classes,)
    scores = X @ rng.normal(size=(d, *shape)) * rng.choice([0.2, 1, 3])
    y = draw_labels(rng, scores + rng.choice([0, 3, 6]) * rng.normal(size=shape))
    y[: 2 * n_classes] = np.arange(2 * n_classes) % n_classes
    if rng.random() < 0.7:
        X = (X + rng.choice([0, 0, 10, 1e3], d)) * 10 ** rng.uniform(-4, 6, d)
    if rng.random() < 0.3:
        X, y = X[np.argsort(y)], np.sort(y)
    weights = rng.lognormal(0, 3, n) if rng.random() < 0.3 else None
    return X, y, 10 ** rng.uniform(-9, 0), weights

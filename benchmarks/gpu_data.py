"""Float32 data that is generated on a device, and the float64 code that scores fits to it."""

from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import toeplitz

import lrjax

COLUMN_COUNT = 100
_CORRELATION = 0.8
_MIN_ROW_COUNT = 1_000  # fewer might be separable
_BLOCK_ROWS = 2**16
_NEWTON_STEPS = 10


@partial(jax.jit, static_argnums=0)
def generate_binary(row_count):
    """The distribution of `dense_data`, whose NumPy generator is too slow for a billion numbers."""
    mixing = np.linalg.cholesky(toeplitz(_CORRELATION ** np.arange(COLUMN_COUNT)), upper=True)
    column_key, coef_key, noise_key = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(column_key, (row_count, COLUMN_COUNT), jnp.float32) @ np.float32(mixing)
    scores = X @ jax.random.normal(coef_key, (COLUMN_COUNT,), jnp.float32)
    noisy = 2 * scores / scores.std() + jax.random.logistic(noise_key, (row_count,))
    return X, (noisy > 0.5).astype(jnp.float32)


@partial(jax.jit, static_argnums=(0, 1, 2))
def generate_embeddings(row_count, column_count, class_count):
    """Gaussian classes off the origin, whose k-th principal component has a variance of 1 / k."""
    keys = jax.random.split(jax.random.key(0), 5)
    deviations = np.arange(1, column_count + 1, dtype=np.float32) ** -0.5
    deviations /= np.sqrt(np.mean(deviations**2))
    mixing = deviations[:, None] * jax.random.orthogonal(keys[0], column_count, dtype=jnp.float32)
    # At this distance between the means, about four rows in five can be classified correctly.
    separation = (1.1 * np.sqrt(2 * np.log(class_count)) + 0.2) / np.sqrt(column_count)
    means = float(separation) * jax.random.normal(keys[1], (class_count, column_count), jnp.float32)
    y = jax.random.randint(keys[2], (row_count,), 0, class_count, jnp.int32)
    noise = jax.random.normal(keys[3], (row_count, column_count), jnp.float32)
    offset = 0.5 * jax.random.normal(keys[4], (1, column_count), jnp.float32)
    return (means[y] + noise) @ mixing + offset, y


def _append_ones(X):
    return jnp.pad(X.astype(jnp.float64), ((0, 0), (0, 1)), constant_values=1)


@jax.jit
def _sum_losses(X, y, theta):
    scores = _append_ones(X) @ theta
    if theta.ndim == 1:
        return (jnp.logaddexp(0, scores) - y * scores).sum()
    return (jax.nn.logsumexp(scores, axis=1) - scores[jnp.arange(len(y)), y]).sum()


@jax.jit
def _sum_binary_derivatives(X, y, theta):
    A = _append_ones(X)
    proba = jax.nn.sigmoid(A @ theta)
    return jnp.vstack([(A.T * (proba * (1 - proba))[None]) @ A, (proba - y) @ A])


class Workload:
    """X and y on a device, under the L2 penalty that scikit-learn calls alpha = 1."""

    def __init__(self, model, X, y):
        self.X, self.y = jax.block_until_ready((X, y))
        self.row_count, self.strength = len(y), 1 / len(y)
        self.objective = lrjax.Objective(model, penalty=lrjax.L2(self.strength))

    def _average_blocks(self, function, theta):
        starts = range(0, self.row_count, _BLOCK_ROWS)
        blocks = ((a[at : at + _BLOCK_ROWS] for a in (self.X, self.y)) for at in starts)
        with jax.enable_x64(True):
            return np.asarray(sum(function(*block, theta) for block in blocks)) / self.row_count

    def compute_value(self, coef, intercept):
        """The objective in float64, by none of lrjax's code."""
        coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
        loss = self._average_blocks(_sum_losses, np.concatenate([coef, intercept[None]]))
        return float(loss + self.strength * (coef**2).sum() / 2)

    def compute_gap(self, coef, intercept):
        return self.compute_value(coef, intercept) / self.optimum - 1

    @cached_property
    def optimum(self):
        """By Newton's method in float64. Softmax is too large for it, so there lrjax goes on to
        a hundredth of the gap that is timed."""
        if self.objective.model.n_classes > 2:
            best = lrjax.solve(self.objective, self.X, self.y, tol=1e-6)
            if not best.converged:
                raise RuntimeError(f"The reference fit ended {best.status}.")
            return self.compute_value(best.params.coef, best.params.intercept)
        theta = np.zeros(COLUMN_COUNT + 1)
        l2 = np.append(np.full(COLUMN_COUNT, self.strength), 0)
        for _ in range(_NEWTON_STEPS):
            *hessian, gradient = self._average_blocks(_sum_binary_derivatives, theta)
            theta = theta - np.linalg.solve(hessian + np.diag(l2), gradient + l2 * theta)
        return self.compute_value(theta[:-1], theta[-1])


class Workloads:
    """The device under test, and the data that the sections share."""

    def __init__(self, device, fraction):
        self.device, self.cpu, self._fraction = device, jax.devices("cpu")[0], fraction
        self._binary = {}

    def scale_rows(self, full_row_count):
        return max(round(full_row_count * self._fraction), _MIN_ROW_COUNT)

    def get_binary(self, row_count):
        if row_count not in self._binary:
            with jax.default_device(self.device):
                arrays = jax.device_put(generate_binary(row_count), self.device)
            self._binary[row_count] = Workload(lrjax.logistic(), *arrays)
        return self._binary[row_count]

    @cached_property
    def probe(self):
        """The shape of a linear probe on ImageNet, and a validation set."""
        row_count, validation_count = self.scale_rows(1_280_000), self.scale_rows(50_000)
        column_count, class_count = (max(40, round(n * self._fraction**0.5)) for n in (1024, 1000))
        X, y = generate_embeddings(row_count + validation_count, column_count, class_count)
        workload = Workload(lrjax.softmax(class_count), X[:row_count], y[:row_count])
        return workload, (X[row_count:], y[row_count:])

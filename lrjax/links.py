"""Links: the distribution function F that turns a score into a probability, in log space.

Each branch of a `where` is the whole smooth function on its side, and is fed only arguments from
that side, so derivatives of every order are right and finite. NumPy scores stay in NumPy, so that
a prediction never waits for a compilation.
"""

from abc import ABC, abstractmethod
from importlib import import_module
from math import log, pi, prod, sqrt
from typing import Any

import numpy as np

from lrjax.arrays import Array, namespace


class Link(ABC):
    """A distribution function. The built-in ones are log-concave, so their losses are convex."""

    max_curvature: float  # of the binary loss, where fits are found
    median = 0.0
    is_steep = False
    is_symmetric = True

    @abstractmethod
    def log_cdf(self, z: Array) -> Array:
        """`log F(z)`."""

    def log_sf(self, z: Array) -> Array:
        """`log(1 - F(z))`."""
        return self.log_cdf(-z)

    def tails(self, z: Array) -> tuple[Array, Array]:
        """`1 - F(z)` and `F(z)`, each to its own relative precision."""
        xp = namespace(z)
        return xp.exp(self.log_sf(z)), xp.exp(self.log_cdf(z))

    @abstractmethod
    def quantile(self, below: Array, above: Array) -> Array:
        """The z with `F(z) = below`. `above` is `1 - below`, given apart to keep its precision."""

    def log_between(
        self, low: Array, high: Array, has_low: Array = True, has_high: Array = True
    ) -> Array:
        """`log(F(high) - F(low))`, taken from the nearer tail. An absent end is infinite."""
        xp = namespace(low, high)
        is_left = xp.where(has_low & has_high, low + high < 0, has_high)
        outer = self._log_tail(xp.where(is_left, high, low), is_left)
        inner = self._log_tail(xp.where(is_left, low, high), is_left)
        return outer + log_share(outer - inner, has_low & has_high)

    def _log_tail(self, z: Array, is_left: Array) -> Array:
        if self.is_symmetric:
            return self.log_cdf(namespace(z).where(is_left, z, -z))
        return namespace(z).where(is_left, self.log_cdf(z), self.log_sf(z))


class Logit(Link):
    max_curvature = 0.25

    def log_cdf(self, z: Array) -> Array:
        xp = namespace(z)
        return -xp.log1p(xp.exp(xp.where(z >= 0, -z, z))) + xp.where(z >= 0, 0, z)

    def tails(self, z: Array) -> tuple[Array, Array]:
        if namespace(z) is not np:
            return _special(z).expit(-z), _special(z).expit(z)
        with np.errstate(over="ignore"):  # several times quicker than SciPy's expit
            return 1 / (1 + np.exp(z)), 1 / (1 + np.exp(-z))

    def quantile(self, below: Array, above: Array) -> Array:
        return namespace(below).log(below / above)

    def log_between(
        self, low: Array, high: Array, has_low: Array = True, has_high: Array = True
    ) -> Array:
        ends = has_high * self.log_cdf(high) + has_low * self.log_sf(low)
        return ends + log_share(high - low, has_low & has_high)


class Probit(Link):
    max_curvature = 1.0
    # The asymptotic series of the tail over the density, in 1 / z**2, highest power first.
    _SERIES = tuple((-1.0) ** k * prod(range(1, 2 * k, 2)) for k in range(12, 0, -1))

    def log_cdf(self, z: Array) -> Array:
        # JAX's log_ndtr has a second derivative that cancels to noise in the tail.
        xp = namespace(z)
        edge = -12.0 if xp.result_type(z) == np.float64 else -7.0
        is_far, is_left = z < edge, z < 0
        far, near = xp.where(is_far, z, edge), xp.where(is_far, edge, z)
        inverse_square, series = 1 / far / far, xp.zeros_like(far)
        for term in self._SERIES:
            series = (series + term) * inverse_square
        log_far = xp.log1p(series) - xp.log(-far) - far * far / 2 - log(2 * pi) / 2
        tail = _special(z).erfc(xp.where(is_left, -near, near) / sqrt(2)) / 2
        log_near = xp.where(is_left, xp.log(xp.where(is_left, tail, 1)), xp.log1p(-tail))
        return xp.where(is_far, log_far, log_near)

    def quantile(self, below: Array, above: Array) -> Array:
        xp = namespace(below)
        return xp.sign(above - below) * _special(below).ndtri(xp.minimum(below, above))


class ComplementaryLogLog(Link):
    max_curvature = 2.0
    median = log(log(2))
    is_steep = True
    is_symmetric = False

    def log_cdf(self, z: Array) -> Array:
        xp, is_far = namespace(z), z < -3
        t = xp.exp(xp.where(is_far, z, -3))
        log_far = z - t / 2 + t**2 / 24 - t**4 / 2880 + t**6 / 181440
        return xp.where(is_far, log_far, log_share(-self.log_sf(xp.where(is_far, -3, z))))

    def log_sf(self, z: Array) -> Array:
        # Long before exp(z) overflows, it goes on along its tangent, which stays finite and convex.
        xp = namespace(z)
        edge = log(float(xp.finfo(xp.result_type(z, 0.0)).max)) / 2
        capped = xp.where(z > edge, edge, z)
        return -xp.exp(capped) * (1 + xp.where(z > edge, z - edge, 0))

    def quantile(self, below: Array, above: Array) -> Array:
        xp = namespace(below)
        return xp.log(xp.log1p(below / above))


def log_share(width: Array, is_finite: Array = True) -> Array:
    """`log(1 - exp(-width))`. A width of zero counts as rounding error, so the log is finite."""
    xp = namespace(width)
    width = width + xp.where(width == 0, xp.finfo(width.dtype).eps, 0)
    is_narrow, is_wide = is_finite & (width < 1), is_finite & ~(width < 1)
    narrow, wide = xp.where(is_narrow, width, 1), xp.where(is_wide, width, 1)
    near_zero = xp.where(is_wide, xp.log1p(-xp.exp(-wide)), 0)
    return xp.where(is_narrow, xp.log(-xp.expm1(-narrow)), near_zero)


def _special(z: Array) -> Any:
    """The special functions for this kind of array."""
    return import_module("scipy.special" if namespace(z) is np else "jax.scipy.special")


LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit(), "cloglog": ComplementaryLogLog()}


def link_for(link: str | Link) -> Link:
    return LINKS[link] if isinstance(link, str) else link

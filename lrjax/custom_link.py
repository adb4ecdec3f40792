"""A link that a user gives as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from lrjax.arrays import Array, call_keeping_precision, namespace
from lrjax.links import LINKS, Link, log_share
from lrjax.pinning import Pinned, pin


@dataclass(frozen=True)
class CustomLink(Link):
    """A user's `log F`, and perhaps `log(1 - F)`. Links that compute the same are equal."""

    tails_given: Pinned
    is_symmetric = False

    @classmethod
    def of(cls, log_cdf: Callable[..., Array], log_sf: Any = None) -> "CustomLink":
        def both(z: Array) -> tuple[Array, Array]:
            return log_cdf(z), log_share(-log_cdf(z)) if log_sf is None else log_sf(z)

        return cls(Pinned(both, None)).as_it_is_now()

    def as_it_is_now(self) -> "CustomLink":
        """With any globals that it reads taken afresh."""
        both = self.tails_given.function
        return CustomLink(pin(both, lambda z: jax.jvp(both, (z,), (z,)), np.zeros(1, np.float32)))

    def log_cdf(self, z: Array) -> Array:
        return call_keeping_precision(self.tails_given, z)[0]

    def log_sf(self, z: Array) -> Array:
        return call_keeping_precision(self.tails_given, z)[1]

    def quantile(self, below: Array, above: Array) -> Array:
        """By bisection on `arcsinh(z)`. It only sets where a fit starts."""
        xp = namespace(below)
        middle, log_odds = xp.zeros_like(below * 1.0), xp.log(below / above)
        for reach in 8 / 2.0 ** np.arange(24):
            z = xp.sinh(middle)
            middle = middle - float(reach) * xp.sign(self.log_cdf(z) - self.log_sf(z) - log_odds)
        return xp.sinh(middle)

    @cached_property
    def median(self) -> float:  # type: ignore[override]
        with jax.ensure_compile_time_eval():
            return float(self.quantile(np.float64(0.5), np.float64(0.5)))

    @cached_property
    def max_curvature(self) -> float:  # type: ignore[override]
        z = np.linspace(-4, 4, 81)
        with jax.ensure_compile_time_eval():
            return float(abs(np.diff([self.log_cdf(z), self.log_sf(z)], 2)).max() / 0.1**2)


def checked_link(link: Any) -> str | Link:
    if isinstance(link, Link) or (isinstance(link, str) and link in LINKS):
        return link
    functions = link if isinstance(link, tuple) else (link,)
    if not (1 <= len(functions) <= 2 and all(map(callable, functions))):
        raise ValueError(
            f"link must be one of {', '.join(map(repr, LINKS))}, a function that gives log F, or "
            f"a pair that give log F and log(1 - F), not {link!r}."
        )
    custom = CustomLink.of(*functions)
    with jax.ensure_compile_time_eval():
        z = np.linspace(-3, 3, 13)
        low, high = np.exp(custom.log_cdf(z)), np.exp(custom.log_sf(z))
    if not ((np.diff(low) >= 0).all() and low[0] < low[-1] and np.allclose(low + high, 1, 0, 1e-4)):
        raise ValueError("A link gives the logarithm of F, which rises from 0 to 1 with the score.")
    return custom

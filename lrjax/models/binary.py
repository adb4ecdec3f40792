"""The binary model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from lrjax.arrays import Array, namespace
from lrjax.custom_link import checked_link
from lrjax.links import Link, link_for
from lrjax.losses import logistic_loss, under_link
from lrjax.models.base import Model


@dataclass(frozen=True)
class Logistic(Model):
    link: str | Link
    n_classes = 2

    @property
    def score_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def loss(self) -> Callable[[Array, Array], Array]:
        return under_link(logistic_loss, self.link)

    @property
    def max_curvature(self) -> float:
        return link_for(self.link).max_curvature

    @property
    def is_steep(self) -> bool:
        return link_for(self.link).is_steep

    def log_proba(self, scores: Array) -> Array:
        link = link_for(self.link)
        return namespace(scores).stack([link.log_sf(scores), link.log_cdf(scores)], axis=1)

    def proba(self, scores: Array) -> Array:
        return namespace(scores).stack(link_for(self.link).tails(scores), axis=1)

    def most_probable(self, scores: Array) -> Array:
        return (scores > link_for(self.link).median).astype(int)

    def intercept_for(self, shares: Array) -> Array:
        return link_for(self.link).quantile(shares[1], shares[0])

    def valid_labels(self, y: Array) -> tuple[Array, str]:
        return (y >= 0) & (y <= 1), (
            "logistic() takes 0, 1 or a proportion between them. "
            "Recode two classes as 0 and 1, or use softmax(n_classes) for more."
        )

    def as_probability(self, y: Array, dtype: Any) -> Array:
        return y.astype(dtype)

    def agreement(self, scores: Array, y: Array) -> Array:
        return jnp.where(self.most_probable(scores), y, 1 - y)

    def class_shares(self, y: Array, weights: Array | None) -> Array:
        xp = namespace(y, weights)
        return xp.stack([xp.average(share, weights=weights) for share in (1.0 - y, y)])


def logistic(link: Any = "logit") -> Model:
    """Binary regression: `P(y = 1) = F(x @ coef + intercept)`.

    `coef` has shape (d,) and `intercept` shape (). Labels are 0, 1 or proportions, shape (n,).

    Args:
        link: F is the sigmoid for `"logit"`, the normal distribution function for `"probit"`,
            and `1 - exp(-exp(z))` for `"cloglog"`. For your own, give a JAX function from scores to
            `log F`, or a pair of them, `(log F, log(1 - F))`, to keep both tails exact.

    >>> import numpy as np, lrjax
    >>> model = lrjax.logistic()
    >>> model.predict_proba(model.init(3), np.ones((1, 3)))
    array([[0.5, 0.5]])
    """
    return Logistic(checked_link(link))

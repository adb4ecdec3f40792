"""Three well-known variations on cross-entropy, written as any custom loss is.

Each takes a binary score and label, or K logits and a one-hot row.
`loss_params` sets its number.
"""

import jax
import jax.numpy as jnp

from lrjax.arrays import Array


def focal_loss(score: Array, label: Array, gamma: Array = 2.0) -> Array:
    """`-(1 - p)**gamma * log(p)`, for the probability p of the row's class (Lin et al. 2017).

    >>> import jax.numpy as jnp, lrjax
    >>> round(float(lrjax.focal_loss(jnp.array(0.0), jnp.array(1.0), gamma=2.0)), 4)
    0.1733
    """
    log_p, label = _by_class(score, label)
    miss = jnp.maximum(-jnp.expm1(log_p), jnp.finfo(log_p.dtype).eps)  # 0**gamma has no slope
    return -(label * miss**gamma * log_p).sum()


def label_smoothing_loss(score: Array, label: Array, smoothing: Array = 0.1) -> Array:
    """The cross-entropy with `(1 - smoothing) * y + smoothing / K` (Szegedy et al. 2016).

    >>> import jax.numpy as jnp, lrjax
    >>> round(float(lrjax.label_smoothing_loss(jnp.array(20.0), jnp.array(1.0), smoothing=0.1)), 4)
    1.0
    """
    log_p, label = _by_class(score, label)
    return -(((1 - smoothing) * label + smoothing / len(label)) * log_p).sum()


def generalized_cross_entropy(score: Array, label: Array, q: Array = 0.7) -> Array:
    """`(1 - p**q) / q`, which is bounded, so wrong labels pull little (Zhang and Sabuncu 2018).

    >>> import jax.numpy as jnp, lrjax
    >>> float(lrjax.generalized_cross_entropy(jnp.array(0.0), jnp.array(1.0), q=1.0))
    0.5
    """
    log_p, label = _by_class(score, label)
    return -(label * jnp.expm1(q * log_p)).sum() / q


def _by_class(score: Array, label: Array) -> tuple[Array, Array]:
    """Each class's log-probability and its share of the label."""
    if jnp.shape(label) != jnp.shape(score):
        raise ValueError("This loss is for logistic() and softmax(), with labels as probabilities.")
    if jnp.ndim(score) == 0:
        return jax.nn.log_sigmoid(jnp.stack([-score, score])), jnp.stack([1 - label, label])
    return jax.nn.log_softmax(score), label

"""Models: how parameters give scores, scores give probabilities, and labels are read."""

from lrjax.models.base import Model, Params
from lrjax.models.binary import logistic
from lrjax.models.cumulative import ordinal
from lrjax.models.multinomial import softmax
from lrjax.models.network import custom_model

__all__ = ["Model", "Params", "custom_model", "for_classes", "logistic", "ordinal", "softmax"]


def for_classes(n_classes: int, link: str, are_ordered: bool) -> Model:
    """The usual model for such labels."""
    if are_ordered:
        return ordinal(n_classes, link)
    if n_classes > 2 and link != "logit":
        raise ValueError(
            f"The {link} link is for two classes, or ordered ones, and there are {n_classes}."
        )
    return softmax(n_classes) if n_classes > 2 else logistic(link)

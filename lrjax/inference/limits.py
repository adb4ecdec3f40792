"""The size limits of a table of inference, which are checked before anything is allocated."""

from math import prod

from lrjax.models import Model

MAX_PARAMETER_COUNT = 5000
MAX_TEXT_LEVEL_COUNT = 2000


def check_parameter_count(column_count: int, model: Model | None = None) -> None:
    """Raise if a model on at least `column_count` columns exceeds the limit."""
    count = column_count
    if model is not None:
        count = column_count * max(1, prod(model.product_shape) - 1) + model.n_classes - 1
    if count > MAX_PARAMETER_COUNT:
        raise ValueError(
            f"The model has at least {count:,} parameters, past the limit of "
            f"{MAX_PARAMETER_COUNT:,} for a table. Use fewer terms, levels or classes."
        )

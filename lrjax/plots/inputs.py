"""Checks on what the figures are given."""

from typing import Any

import numpy as np

from lrjax.evaluation.wording import short_names
from lrjax.plots import style


def require(given: Any, attribute: str, source: str) -> None:
    """Refuse what is not the result of the function `source`, by an attribute that it lacks."""
    if not hasattr(given, attribute):
        raise TypeError(f"Expected the result of lrjax.{source}, not {type(given).__name__}.")


def as_names(given: Any, size: int, argument: str, default: str) -> list[str]:
    """The `size` names given, shortened. With none, `default` is filled in with each position."""
    if given is None:
        return [default.format(position) for position in range(size)]
    if isinstance(given, str) or len(given) != size:
        found = repr(given) if isinstance(given, str) else len(given)
        raise ValueError(f"{argument} must be a list of {size} names, not {found}.")
    return short_names(given, style.NAME_WIDTH)


def largest(sizes: np.ndarray, top: int) -> np.ndarray:
    """The positions of the `top` largest, from the largest down. NaN comes last."""
    return np.argsort(-sizes, kind="stable")[:top]

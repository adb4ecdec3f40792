"""A formula's response: which model it calls for, and its labels as that model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lrjax import checks
from lrjax.labels import factorized, places_in
from lrjax.models import Model, for_classes, logistic, softmax

_KINDS = "logistic", "softmax", "ordinal"


@dataclass(frozen=True)
class Response:
    """`y` holds places in `classes`, or proportions."""

    model: Model
    y: np.ndarray
    classes: list[Any]

    @classmethod
    def of(
        cls, values: pd.Series, kind: str | None, link: str, levels: Sequence[Any] | None
    ) -> "Response":
        if kind not in (None, *_KINDS):
            raise ValueError(f"model must be one of {checks.quoted(_KINDS)}, not {kind!r}.")
        are_numbers = values.dtype.kind in "iuf"
        are_shares = are_numbers and levels is None and kind in (None, "logistic")
        if are_shares and values.between(0, 1).all():
            return cls(logistic(link), values.to_numpy(np.float64), [0, 1])
        codes, found = factorized(values)
        distinct, is_categorical = found.tolist(), values.dtype == "category"
        is_ordered = is_categorical and values.cat.ordered
        if kind == "ordinal" and not (are_numbers or is_ordered or levels is not None):
            raise ValueError(
                f"The values {checks.quoted(distinct)} have no order of their own. Pass "
                "levels=[lowest, ..., highest], or make the response an ordered Categorical."
            )
        if levels is None and is_categorical:
            levels = values.cat.categories.tolist()
        observed = set(distinct)
        classes = sorted(distinct) if levels is None else [v for v in levels if v in observed]
        y = places_in(classes, distinct, "levels")[codes]
        if len(classes) < 2:
            raise ValueError(f"The response has only one class ({classes[0]!r}). It needs two.")
        if kind is None and not is_ordered and len(classes) > 2 and are_numbers:
            raise ValueError(
                f"The response {values.name!r} has {len(classes):,} different numbers. If they are "
                'classes, pass model="ordinal" or model="softmax".'
            )
        kind = kind or ("ordinal" if is_ordered else "logistic" if len(classes) == 2 else "softmax")
        if kind == "logistic" and len(classes) > 2:
            raise ValueError(f"The logistic model takes two classes, not {checks.quoted(classes)}.")
        model = for_classes(len(classes), link, kind == "ordinal")
        return cls(softmax(2) if (kind, model) == ("softmax", logistic()) else model, y, classes)

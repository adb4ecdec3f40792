"""The check that labelled arguments, which lrjax pairs by position, agree in their labels.

The labels 0 to n - 1 in order are pandas's default, which `reset_index` and many transformers
produce. They are compatible with any other labels, except the same ones in another order.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np


def check_row_alignment(**arguments: Any) -> None:
    """Raise if two of the arguments are pandas objects whose indexes contradict each other.

    An argument may be a mapping, such as `row_data`. Those without an index are ignored.
    """
    indexes = _collect_indexes(arguments)
    for (name, index), (other_name, other) in combinations(indexes.items(), 2):
        if conflict := _describe_conflict(index, other):
            raise ValueError(
                f"{name} and {other_name} have different indexes, so their rows may not match: "
                f"{conflict}. Align them, as in {other_name}.loc[{name}.index], or pass "
                f"{other_name}.to_numpy() to pair the rows by position."
            )


def check_feature_alignment(feature_names: Any, **arguments: Any) -> None:
    """Raise if an argument with one entry per feature is indexed differently from the features."""
    if feature_names is None or not (indexes := _collect_indexes(arguments)):
        return
    import pandas as pd

    for name, index in indexes.items():
        if conflict := _describe_conflict(pd.Index(feature_names), index):
            raise ValueError(
                f"The features' names and the index of {name} differ: {conflict}. Reorder it with "
                ".loc, or convert it with .to_numpy() to pair the entries by position."
            )


def _collect_indexes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    indexes: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            indexes |= _collect_indexes({f"{name}[{key!r}]": item for key, item in value.items()})
        elif hasattr(value, "iloc"):
            indexes[name] = value.index
    return indexes


def _describe_conflict(index: Any, other: Any) -> str | None:
    """Where two indexes contradict each other. Different lengths are left to the shape checks."""
    if len(index) != len(other) or index.equals(other):
        return None
    for first, second in (index, other), (other, index):
        is_default = _is_range_permutation(first) and first.is_monotonic_increasing
        if is_default and not _is_range_permutation(second):
            return None
    # Factorising compares labels by value, whatever their dtypes, and makes missing ones equal.
    labels = index.to_flat_index().astype(object).append(other.to_flat_index().astype(object))
    codes, other_codes = np.split(labels.factorize()[0], 2)
    if not (is_different := codes != other_codes).any():
        return None
    position = is_different.argmax()
    label, other_label = labels[[position, len(index) + position]].tolist()
    return f"position {position} has the labels {label!r} and {other_label!r}"


def _is_range_permutation(index: Any) -> bool:
    """Whether the labels are 0 to n - 1, in any order."""
    if index.inferred_type not in ("integer", "floating") or index.hasnans:
        return False
    return (
        index.min() == 0
        and index.max() == len(index) - 1
        and index.is_unique
        and not (index.to_numpy() % 1).any()
    )

"""Match labels of any type to the columns of the probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lrjax.checks import quoted
from lrjax.labels import declared_order, factorized, places_in

_NAME_THEM = "Pass classes= to name the columns in order, such as an estimator's classes_."


@dataclass(frozen=True)
class Labels:
    """Labels, as positions in a list of the distinct ones.

    Attributes:
        codes: Shape (n,).
        distinct: The labels that occur.
        categories: Those that a Categorical declares, whether they occur or not.
        is_ordered: Whether they are ordered.
    """

    codes: np.ndarray
    distinct: list[Any]
    categories: list[Any]
    is_ordered: bool

    @classmethod
    def of(cls, y: Any) -> "Labels":
        codes, distinct = factorized(y)
        declared = declared_order(y)
        is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        categories = y.dtype.categories if is_categorical else declared or []
        return cls(codes, _plain(distinct), _plain(categories), declared is not None)

    def classes(self, given: Any, headings: list[Any] | None, n_classes: int) -> list[Any]:
        """The label of each column: as given, as a DataFrame's headings say, or from y."""
        if headings == list(range(n_classes)):  # pandas's default, which names nothing
            headings = None
        if headings is not None:  # as text, or as `lrjax predict` writes them
            known = self.distinct if given is None or not np.iterable(given) else _plain(given)
            spelt = {f"{prefix}{label}": label for label in known for prefix in ("p_", "")}
            headings = [spelt.get(str(heading), heading) for heading in headings]
        if headings is not None and len(headings) == 1:
            classes = self.classes(given, None, n_classes)
            if headings[0] == classes[0]:
                raise ValueError(
                    f"proba's one column is headed for {classes[0]!r}, but it must be of the "
                    f"positive class, {classes[1]!r}. Pass classes= with the positive one last."
                )
            return classes
        if given is not None:
            return _checked(given, headings, n_classes)
        if headings and set(self.distinct) <= set(headings):
            return _checked(headings, None, n_classes)
        return self._implied(n_classes)

    def _implied(self, n_classes: int) -> list[Any]:
        occurring = set(self.distinct)
        if self.is_ordered:
            for classes in self.categories, [c for c in self.categories if c in occurring]:
                if len(classes) == n_classes and _is_sorted(classes):
                    return classes
            if not _is_sorted(self.categories):
                raise ValueError(
                    f"y is ordered {quoted(self.categories)}, but an estimator sorts its columns, "
                    f"so theirs may be in either order. {_NAME_THEM}"
                )
        if n_classes == 2 and all(isinstance(label, bool) for label in occurring):
            return [False, True]
        # Without a 0, the classes might as well begin at 1.
        if occurring <= set(range(n_classes)) and 0 in occurring:
            return list(range(n_classes))
        # Estimators sort their classes, whatever order an unordered Categorical lists them in.
        classes = self.categories if len(self.categories) == n_classes else self.distinct
        if len(classes) != n_classes:
            raise ValueError(
                f"proba is for {n_classes} classes, but y holds {len(classes)}: "
                f"{quoted(classes)}. {_NAME_THEM}"
            )
        try:
            return sorted(classes)
        except TypeError:
            raise ValueError(
                f"The labels {quoted(classes)} cannot be sorted. {_NAME_THEM}"
            ) from None

    def columns(self, classes: list[Any]) -> np.ndarray:
        """Each row's column, shape (n,)."""
        return places_in(classes, self.distinct, "classes")[self.codes]

    def levels(self, classes: list[Any], ordinal: Any) -> np.ndarray | None:
        """Each column's place in the order, if the classes have one."""
        order = self.categories if self.is_ordered else None
        if np.iterable(ordinal):
            order = _plain(ordinal)
        elif order is None and not ordinal:
            return None
        elif order is None:
            # Words in sorted order are more likely an estimator's columns than the levels.
            if len(classes) > 2 and _is_sorted(classes) and isinstance(classes[0], str):
                raise ValueError(
                    f"The order of the levels {quoted(classes)} is unknown. Pass them as "
                    "ordinal=, lowest first, or make y an ordered Categorical."
                )
            order = classes
        if unplaced := [label for label in classes if label not in order]:
            raise ValueError(
                f"The order of the levels, {quoted(order)}, lacks {quoted(unplaced)}. "
                "Add every class to it, in its place."
            )
        return np.argsort(np.argsort([order.index(label) for label in classes]))


def _is_sorted(labels: list[Any]) -> bool:
    return pd.Index(labels).is_monotonic_increasing


def _checked(given: Any, headings: list[Any] | None, n_classes: int) -> list[Any]:
    if isinstance(given, str | set | frozenset | dict) or not np.iterable(given):
        raise TypeError(f"classes must list the labels of proba's columns in order, not {given!r}.")
    classes = _plain(given)
    if len(classes) != n_classes or len(set(classes)) != n_classes:
        raise ValueError(
            f"proba is for {n_classes} classes, so classes must hold {n_classes} different "
            f"labels, not {quoted(classes)}."
        )
    if headings and headings != classes and set(headings) == set(classes):
        raise ValueError(
            f"proba's columns are headed {quoted(headings)}, but classes has them in another "
            "order. Leave classes out, or reorder the columns."
        )
    return classes


def _plain(labels: Any) -> list[Any]:
    """Python's own numbers and strings, which print plainly."""
    items = labels.tolist() if hasattr(labels, "tolist") else labels
    return [item.item() if isinstance(item, np.generic) else item for item in items]

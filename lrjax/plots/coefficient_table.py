"""Coefficients, from any of the forms in which users hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lrjax import checks
from lrjax.alignment import check_feature_alignment
from lrjax.plots import inputs, style


@dataclass(frozen=True)
class CoefficientTable:
    """The largest coefficients, with the names to show.

    Attributes:
        values: Shape (features, classes), with one column where there is one set of coefficients.
        intervals: The low and the high ends, shape (2, features, classes), or None.
        features: The rows' names, from the largest coefficient down.
        classes: The columns' names.
        full_shape: The shape before the largest were chosen.
    """

    values: np.ndarray
    intervals: np.ndarray | None
    features: list[str]
    classes: list[str]
    full_shape: tuple[int, ...]

    @classmethod
    def of(
        cls, coef: Any, names: Any, classes: Any, intervals: Any, top: int
    ) -> "CoefficientTable":
        coef, own_intervals = _extract_estimates(coef)
        intervals = own_intervals if intervals is None else intervals
        given, own_names, own_classes, is_transposed = _unpacked(coef)
        values = np.asarray(checks.as_numbers(given, "coef"), float)
        if values.ndim not in (1, 2) or not np.isfinite(values).any():
            raise ValueError(
                "coef must hold finite numbers, in shape (features,) or (features, classes). "
                f"Its shape is {values.shape}."
            )
        ends = [] if intervals is None else _extract_interval_limits(intervals, given, own_names)
        stack = np.stack([part.T if is_transposed else part for part in (values, *ends)])
        stack = stack.reshape(*stack.shape[:2], -1)
        _, n_features, n_classes = stack.shape
        names = inputs.as_names(own_names if names is None else names, n_features, "names", "x{}")
        classes = own_classes if classes is None else classes
        classes = inputs.as_names(classes if n_classes > 1 else None, n_classes, "classes", "{}")
        sizes = np.nan_to_num(abs(stack[0]), nan=-1)
        rows = inputs.largest(sizes.max(axis=1), checks.as_count(top, "top"))
        columns = np.sort(inputs.largest(sizes[rows].max(axis=0), style.MOST_CLASSES))
        stack = stack[:, rows][:, :, columns]
        return cls(
            stack[0],
            stack[1:] if ends else None,
            [names[row] for row in rows],
            [classes[column] for column in columns],
            sizes.shape,
        )

    def heading(self, axis: int) -> str:
        """The label of the features' axis (0) or the classes' (1). It says what is left out."""
        noun = ("Feature", "Class")[axis]
        shown, total = self.values.shape[axis], self.full_shape[axis]
        return noun if shown == total else f"{noun} (the {shown} largest of {total:,})"


def _extract_estimates(fit: Any) -> tuple[Any, Any]:
    """The labelled coefficients and intervals of a fit that has them; otherwise `fit` and None."""
    if hasattr(fit, "iloc"):
        value_name = next((n for n in ("coef", "estimate") if fit.ndim == 2 and n in fit), None)
        if value_name is None or not {"ci_low", "ci_high"} <= set(fit):
            return fit, None
        return _split_table(fit, value_name)
    if hasattr(fit, "strengths") and not hasattr(fit, "fit"):
        raise TypeError(
            f"A {type(fit).__name__} has a fit for each strength. Pass one, such as its .best."
        )
    if hasattr(fit, "marginal_effects"):  # a Summary
        return _extract_summary_estimates(fit)
    if hasattr(fit, "n_failed"):  # a Bootstrap, whose table begins with the flattened coefficients
        return _extract_bootstrap_estimates(fit)
    return getattr(fit, "coefficients", fit), None  # a TableModel's are labelled


def _extract_summary_estimates(summary: Any) -> tuple[Any, Any]:
    table = summary.table
    if summary.model.has_cutpoints:
        return _split_table(table[: 1 - summary.model.n_classes], "coef")
    terms = table.index.get_level_values("term")
    table = table[terms.isin(summary.feature_names)]
    if summary.model.product_shape:
        table = table.rename(lambda name: f"{name} vs {summary.classes[0]}", level="class")
    return _split_table(table, "coef")


def _extract_bootstrap_estimates(bootstrap: Any) -> tuple[Any, Any]:
    import pandas as pd

    coef = bootstrap.estimate.params.coef
    table = bootstrap.table[: coef.size]
    if coef.ndim == 2:
        names = [name.removesuffix("[0]") for name in table.index[:: coef.shape[1]]]
        index = pd.MultiIndex.from_product([names, range(coef.shape[1])])
        table = table.set_axis(index.swaplevel())
    return _split_table(table, "estimate")


def _split_table(table: Any, value_name: str) -> tuple[Any, Any]:
    """The values and `(low, high)` of a table that is indexed by term, or by class and term."""
    columns = [table[name] for name in (value_name, "ci_low", "ci_high")]
    if table.index.nlevels == 2:
        classes, terms = table.index.unique(0), table.index.unique(1)
        columns = [column.unstack(0).loc[terms, classes] for column in columns]
    return columns[0], columns[1:]


def _unpacked(coef: Any) -> tuple[Any, Any, Any, bool]:
    """The numbers, the names of features and classes, and whether features are the columns."""
    if hasattr(coef, "shape"):  # first, since a table's labels are attributes too
        classes = checks.column_names(coef) if len(coef.shape) == 2 else None
        return coef, coef.index if hasattr(coef, "iloc") else None, classes, False
    if hasattr(coef, "fit"):
        names = getattr(coef, "feature_names_in_", None)
        if hasattr(coef, "steps"):
            names = coef[:-1].get_feature_names_out() if len(coef) > 1 else names
            coef = coef[-1]
        if not hasattr(coef, "coef_"):
            raise TypeError(f"This {type(coef).__name__} has no coef_. Fit a linear model first.")
        return coef.coef_, names, getattr(coef, "classes_", None), True
    params = getattr(coef, "params", coef)
    return getattr(params, "coef", params), None, None, False


def _extract_interval_limits(intervals: Any, coef: Any, feature_names: Any) -> list[np.ndarray]:
    if hasattr(intervals, "iloc") and intervals.ndim == 2:
        intervals = [column for _, column in intervals.items()]
    shape = np.shape(coef)
    if not np.iterable(intervals) or [np.shape(end) for end in intervals] != [shape, shape]:
        raise ValueError(f"intervals must be (low, high), each of coef's shape, {shape}.")
    if hasattr(coef, "iloc"):
        intervals = [_reorder_like(end, coef) for end in intervals]
    else:
        for end in intervals:
            check_feature_alignment(feature_names, intervals=end)
    return [np.asarray(checks.as_numbers(end, "intervals"), float) for end in intervals]


def _reorder_like(end: Any, coef: Any) -> Any:
    """One end of the intervals, matched to labelled coefficients by its labels if it has any."""
    if not hasattr(end, "iloc") or list(map(list, end.axes)) == list(map(list, coef.axes)):
        return end
    if any(set(axis) != set(other) for axis, other in zip(end.axes, coef.axes, strict=True)):
        raise ValueError(
            "intervals and coef have different labels. Pass arrays to pair them by position."
        )
    return end.reindex_like(coef)

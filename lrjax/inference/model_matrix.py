"""The model matrix of a parsed formula: evaluate on all rows, select rows, and then encode."""

from collections.abc import Sized
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor

from lrjax import checks
from lrjax.inference.expressions import Evaluated, unwrap_values
from lrjax.inference.formula_parser import (
    FACTOR_KEY_PATTERN,
    NamedExpression,
    ParsedFormula,
    convert_formulaic_errors,
)
from lrjax.inference.frames import normalize_dtype
from lrjax.inference.likelihood import Features
from lrjax.inference.limits import MAX_TEXT_LEVEL_COUNT, check_parameter_count
from lrjax.models import Model


@dataclass(frozen=True)
class EvaluatedTerms:
    """The values of a formula's factors and offsets on all rows of a frame.

    Attributes:
        is_missing: Whether any of them is missing in each row, shape (n,).
    """

    formula: ParsedFormula
    factors: dict[str, Any]
    offsets: list[Any]
    is_missing: np.ndarray

    @classmethod
    def from_frame(cls, formula: ParsedFormula, frame: pd.DataFrame) -> "EvaluatedTerms":
        factors = {key: evaluate_factor(factor, frame) for key, factor in formula.factors.items()}
        offsets = [evaluate_factor(offset, frame) for offset in formula.offsets]
        is_missing = np.zeros(len(frame), bool)
        for evaluated in *factors.values(), *offsets:
            is_missing |= evaluated.is_missing
        values = {key: evaluated.values for key, evaluated in factors.items()}
        return cls(formula, values, [offset.values for offset in offsets], is_missing)

    def fit_encoding(self, row_mask: np.ndarray, model: Model) -> tuple[ModelSpec, Features]:
        """formulaic's record of the columns and levels in the selected rows, and their features."""
        factors = self._select_factors(row_mask)
        _check_size(self.formula, factors, model)
        return self._encode(ModelSpec(self.formula.terms, na_action="ignore"), factors, row_mask)

    def encode(self, spec: ModelSpec, row_mask: np.ndarray) -> Features:
        """The features of the selected rows, with the columns and levels of an earlier fit."""
        if not row_mask.any():
            column_count = len(get_feature_names(self.formula, spec))
            return Features(np.empty((0, column_count)), np.empty(0) if self.offsets else None)
        factors = self._select_factors(row_mask)
        for key, (kind, _) in spec.encoder_state.items():
            # formulaic infers the kind again, and would take a level such as 2 for a quantity.
            if kind is Factor.Kind.CATEGORICAL and type(factors[key]) is np.ndarray:
                factors[key] = select_rows(self.factors[key], row_mask).astype(object)
        return self._encode(spec, factors, row_mask)[1]

    def _select_factors(self, row_mask: np.ndarray) -> dict[str, Any]:
        return {
            key: _prepare_factor(values, row_mask, self.formula.factors[key].name)
            for key, values in self.factors.items()
        }

    def _encode(
        self, spec: ModelSpec, factors: dict[str, Any], row_mask: np.ndarray
    ) -> tuple[ModelSpec, Features]:
        with convert_formulaic_errors():
            no_columns = pd.DataFrame(index=pd.RangeIndex(np.count_nonzero(row_mask)))
            matrix = spec.get_model_matrix(no_columns, context=factors)
        X = matrix.iloc[:, int(has_intercept(matrix.model_spec)) :].to_numpy(np.float64)
        _check_finite(X, row_mask, get_feature_names(self.formula, matrix.model_spec))
        if not self.offsets:
            return matrix.model_spec, Features(X)
        names = [offset.name for offset in self.formula.offsets]
        offsets = [
            _prepare_factor(values, row_mask, name)
            for values, name in zip(self.offsets, names, strict=True)
        ]
        if any(type(offset) is not np.ndarray or offset.ndim != 1 for offset in offsets):
            raise ValueError(f"An offset must be a number in each row: {checks.listed(names)}.")
        _check_finite(np.column_stack(offsets), row_mask, names)
        return matrix.model_spec, Features(X, np.sum(offsets, axis=0))


def evaluate_factor(factor: NamedExpression, frame: pd.DataFrame) -> Evaluated:
    """The factor's values on all rows of `frame`, in their order."""
    try:
        with np.errstate(all="ignore"):
            evaluated = factor.expression.evaluate(frame)
    except Exception as error:
        raise ValueError(
            f"In the formula, {factor.name} raised {type(error).__name__}: {error}"
        ) from error
    values = unwrap_values(evaluated.values)
    for column in values.values() if isinstance(values, dict) else [values]:
        if not np.isscalar(column) and not (
            isinstance(column, Sized) and len(column) == len(frame)
        ):
            raise ValueError(f"{factor.name} must have a value for each of the {len(frame)} rows.")
        if isinstance(column, pd.Series | pd.DataFrame) and not (
            column.index.equals(frame.index) or column.index.equals(pd.RangeIndex(len(frame)))
        ):
            raise ValueError(
                f"{factor.name} has another index than the data, so its rows may not match. "
                "Make it a column first."
            )
    return evaluated


def select_rows(values: Any, row_mask: np.ndarray) -> pd.Series:
    """The selected rows of one column, without the categories that none of them has."""
    if np.isscalar(values):
        values = np.full(len(row_mask), values)
    column = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    column = column.reset_index(drop=True)
    if not row_mask.all():
        column = pd.Series(column.array[row_mask], dtype=column.dtype, copy=False)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    return normalize_dtype(column)


def has_intercept(spec: ModelSpec) -> bool:
    return spec.column_names[:1] == ("Intercept",)


def get_feature_names(formula: ParsedFormula, spec: ModelSpec) -> list[str]:
    """The names of the matrix's columns, without the intercept."""
    return [
        FACTOR_KEY_PATTERN.sub(lambda match: formula.factors[match[0]].name, name)
        for name in spec.column_names[has_intercept(spec) :]
    ]


def _prepare_factor(values: Any, row_mask: np.ndarray, name: str) -> Any:
    """The selected rows for formulaic. Numbers are floats, so that interactions cannot overflow."""
    if isinstance(values, FactorValues):
        metadata, values = values.__formulaic_metadata__, values.__wrapped__
        is_categorical = metadata.kind is Factor.Kind.CATEGORICAL and np.ndim(values) == 1
        selected = (
            select_rows(values, row_mask)
            if is_categorical
            else _prepare_factor(values, row_mask, name)
        )
        return FactorValues(selected, metadata=metadata)
    if isinstance(values, dict | pd.DataFrame):
        return {key: _prepare_factor(column, row_mask, name) for key, column in values.items()}
    if np.ndim(values) == 2:
        return np.asarray(values, np.float64)[row_mask]
    column = select_rows(values, row_mask)
    if column.dtype.kind in "mM":
        raise ValueError(f"{name!r} holds dates or times. Turn them into numbers first.")
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64)
    return column if column.dtype == "category" else column.astype(object)


def _check_finite(matrix: np.ndarray, row_mask: np.ndarray, names: list[str]) -> None:
    """Raise on an infinite value, with its row's position in the whole frame."""
    if not np.isfinite(matrix).all():
        all_rows = np.zeros((len(row_mask), matrix.shape[1]))
        all_rows[row_mask] = matrix
        checks.require_finite(all_rows, "The data", names)


def _check_size(formula: ParsedFormula, factors: dict[str, Any], model: Model) -> None:
    """Apply the limits to a lower bound on the number of columns, before any is encoded."""
    full_widths, reduced_widths = {}, {}
    for key, factor in factors.items():
        values = unwrap_values(factor)
        if isinstance(values, pd.Series):
            full_widths[key] = values.nunique()
            reduced_widths[key] = full_widths[key] - 1
            if values.dtype == object and full_widths[key] > MAX_TEXT_LEVEL_COUNT:
                raise ValueError(
                    f"{formula.factors[key].name!r} is text with {full_widths[key]:,} different "
                    f"values, past the limit of {MAX_TEXT_LEVEL_COUNT:,}. If it holds numbers, "
                    "convert it with pandas.to_numeric."
                )
        else:
            width = len(values) if isinstance(values, dict) else prod(values.shape[1:])
            full_widths[key] = reduced_widths[key] = width
    full_counts, reduced_counts = (
        [prod(widths.get(factor.expr, 1) for factor in term.factors) for term in formula.terms]
        for widths in (full_widths, reduced_widths)
    )
    # One term spans all combinations of its levels, with or without the terms that it contains.
    check_parameter_count(max(sum(reduced_counts), *full_counts, 1) - 1, model)

"""A fitted formula: the features of new rows, and their response to each variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.parser.types import Factor

from lrjax import checks
from lrjax.inference.effects import Change
from lrjax.inference.expressions import Column
from lrjax.inference.formula_parser import ParsedFormula
from lrjax.inference.frames import (
    cast_to_fitted_dtype,
    convert_to_frame,
    find_unseen_levels,
    normalize_dtype,
    select_columns,
)
from lrjax.inference.likelihood import Features
from lrjax.inference.model_matrix import EvaluatedTerms, get_feature_names, has_intercept

_RELATIVE_STEP = 1e-5  # of a value or of its variable's standard deviation, whichever is less
_MAX_CONTRAST_COUNT = 100


@dataclass
class FittedFormula:
    """The `Inputs` of a fit by `regress`.

    Attributes:
        spec: formulaic's record of the matrix's columns and of each factor's levels.
        frame: The fitted rows of the columns that the right-hand side reads.
        fitted_features: Those rows' features, from the evaluation on all rows.
    """

    formula: ParsedFormula
    spec: ModelSpec
    frame: pd.DataFrame
    fitted_features: Features
    resolution: float

    def __post_init__(self) -> None:
        self.names = get_feature_names(self.formula, self.spec)

    def features(self, new: Any, offset: Any) -> tuple[Features, np.ndarray, pd.Index]:
        if offset is not None:
            raise ValueError("A formula takes its offset from the columns of the new rows.")
        self._check_rows_are_independent()
        frame = select_columns(convert_to_frame(new), list(self.frame))
        converted, unseen_masks = frame.copy(deep=False), {}
        for name, fitted in self.frame.items():
            values = frame[name]
            if (is_unseen := find_unseen_levels(values, fitted)).any():
                # A fitted level stands in until it is known whether the row is incomplete anyway.
                values = values.astype(object).mask(is_unseen, fitted.iloc[fitted.notna().argmax()])
                unseen_masks[name] = is_unseen
            if not values.dtype == fitted.dtype == np.float64:
                converted[name] = cast_to_fitted_dtype(values, fitted)
        terms = EvaluatedTerms.from_frame(self.formula, converted)
        is_complete = ~terms.is_missing
        for name, is_unseen in unseen_masks.items():
            if levels := frame[name][is_unseen & is_complete].unique().tolist():
                raise ValueError(
                    f"Column {name!r} has {checks.quoted(levels)}, which the fit did not see."
                )
        return terms.encode(self.spec, is_complete), np.flatnonzero(is_complete), frame.index

    def changes(self) -> Iterator[Change]:
        self._check_rows_are_independent()
        for name, values in self.frame.items():
            keys = [
                key
                for key, factor in self.formula.factors.items()
                if name in factor.expression.column_names
            ]
            if not keys:  # the column is only in an offset
                continue
            if values.hasnans:
                raise ValueError(
                    f"Column {name!r} is missing in some fitted rows, so its effect is undefined "
                    "there. Make each of its terms a column first."
                )
            indices = self._get_feature_indices(keys)
            is_numeric = values.dtype.kind in "iuf" and not any(map(self._is_categorical, keys))
            is_in_offset = any(name in o.expression.column_names for o in self.formula.offsets)
            if is_numeric and not is_in_offset and [self.names[j] for j in indices] == [name]:
                yield Change(name, indices[0])
            elif is_numeric and (derivatives := self._compute_derivatives(name, indices)):
                yield Change(name, slopes=derivatives)
            else:
                yield from self._compute_contrasts(name, keys)

    def _get_feature_indices(self, keys: list[str]) -> list[int]:
        """The columns of the terms that contain one of these factors."""
        first_index = has_intercept(self.spec)
        return [
            index - first_index
            for term, indices in self.spec.term_indices.items()
            if any(factor.expr in keys for factor in term.factors)
            for index in indices
        ]

    def _is_categorical(self, key: str) -> bool:
        return self.spec.encoder_state[key][0] is Factor.Kind.CATEGORICAL

    def _compute_contrasts(self, name: str, keys: list[str]) -> Iterator[Change]:
        values = normalize_dtype(self.frame[name])
        levels = values.drop_duplicates().sort_values().tolist()
        if len(levels) > _MAX_CONTRAST_COUNT and values.dtype.kind in "iuf":
            raise ValueError(
                f"The formula cuts {name!r} into steps, or has no finite derivative in it at some "
                "row, so its effect is undefined."
            )
        # The reference is the level that has no coefficient of its own, if there is just one.
        factor_names, names = [self.formula.factors[key].name for key in keys], set(self.names)
        candidates = [v for v in levels if not any(f"{f}[T.{v}]" in names for f in factor_names)]
        reference = candidates[0] if len(candidates) == 1 else levels[0]

        def compute_features_at(level: Any) -> Features:
            return self._compute_features_with(name, pd.Series(level, values.index, values.dtype))

        reference_features = compute_features_at(reference)
        for level in levels:
            if level != reference:
                ends = compute_features_at(level), reference_features
                yield Change(f"{name}[{level} - {reference}]", ends=ends)

    def _compute_derivatives(self, name: str, indices: list[int]) -> Features | None:
        """The features' derivatives in a column, or None if a term is a step function of it."""
        values = self.frame[name].astype(np.float64)
        near, far = (self._compute_differences(values, k * _RELATIVE_STEP) for k in (1, 2))
        is_smooth = (abs(near - far) <= 1e-3 * abs(near).max(axis=0)).all()
        if not (is_smooth and near[:, indices].any(axis=0).all()):
            return None
        # Richardson extrapolation makes the one-sided differences second-order too.
        is_endpoint = values.isin([values.min(), values.max()]).to_numpy()
        derivatives = np.where(is_endpoint[:, None], 2 * near - far, near)
        feature_count = len(self.names)
        offset = derivatives[:, feature_count] if self.formula.offsets else None
        return Features(derivatives[:, :feature_count], offset)

    def _compute_differences(self, values: pd.Series, relative_step: float) -> np.ndarray:
        """Finite differences within the column's range, outside which a spline is undefined."""
        spread = values.std() or 1.0
        step = relative_step * np.minimum(abs(values), spread).replace(0, spread)
        bounds = (values.min(), values.max()) if values.min() < values.max() else (None, None)
        high, low = (values + step).clip(*bounds), (values - step).clip(*bounds)
        above, below = (_stack(self._compute_features_with(values.name, v)) for v in (high, low))
        return (above - below) / (high - low).to_numpy()[:, None]

    def _compute_features_with(self, name: str, values: pd.Series) -> Features:
        frame = self.frame.copy(deep=False)
        frame[name] = values
        terms = EvaluatedTerms.from_frame(self.formula, frame)
        if terms.is_missing.any():
            raise ValueError(f"The formula is undefined in some rows when {name!r} changes.")
        return terms.encode(self.spec, ~terms.is_missing)

    def _check_rows_are_independent(self) -> None:
        if self._row_dependent_term:
            raise ValueError(
                f"{self._row_dependent_term!r} depends on all rows at once, so it would mean "
                "another thing on other rows. Use center(), scale() or bs(), or make it a column "
                "first."
            )

    @cached_property
    def _row_dependent_term(self) -> str | None:
        """A term whose value in a row changes when it is evaluated on a subset of the rows."""
        factors = [*self.formula.factors.values(), *self.formula.offsets]
        computed = [factor.name for factor in factors if not isinstance(factor.expression, Column)]
        if not computed:
            return None
        names = [*self.names, " + ".join(offset.name for offset in self.formula.offsets)]
        middle = len(self.frame) // 2
        for rows in slice(1), slice(-3, None), slice(middle, None, -1), slice(middle, None):
            try:
                terms = EvaluatedTerms.from_frame(self.formula, self.frame.iloc[rows])
                if terms.is_missing.any():
                    return " + ".join(computed)
                actual = _stack(terms.encode(self.spec, ~terms.is_missing))
            except ValueError:
                return " + ".join(computed)
            expected = _stack(self.fitted_features[rows])
            is_equal = np.isclose(actual, expected, rtol=1e-9, atol=1e-12).all(axis=0)
            if not is_equal.all():
                return names[is_equal.argmin()]
        return None


def _stack(features: Features) -> np.ndarray:
    """The features, with any offset as a last column."""
    return features.X if features.offset is None else np.column_stack([features.X, features.offset])

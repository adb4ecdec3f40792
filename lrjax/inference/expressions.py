"""Evaluation of a formula's Python expressions with R's arithmetic, one operation at a time.

NumPy differs from R in two ways that give plausible wrong features: integers overflow, and a
comparison turns a missing value into False. Each operation is therefore checked for overflow, and
carries a mask of the rows in which its result is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform
from scipy.special import exp10

from lrjax.inference.limits import check_parameter_count

_NULLABLE_ARRAYS = (
    pd.arrays.BooleanArray
    | pd.arrays.IntegerArray
    | pd.arrays.FloatingArray
    | pd.arrays.StringArray
)


def _skip_missing_values(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A stateful transform that estimates its state from the observed values, as R's do."""

    @stateful_transform
    def apply_transform(values: Any, *args: Any, _state: dict, **kwargs: Any) -> Any:
        values = np.asarray(values, np.float64)
        if not _state:
            is_complete = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
            transform(values[is_complete], *args, _state=_state, **kwargs)
        return transform(values, *args, _state=_state, **kwargs)

    return apply_transform


def _mark_categorical(*args: Any, levels: Any = None, **kwargs: Any) -> Any:
    """formulaic's `C`, within the limit on parameters."""
    levels = None if levels is None else list(levels)
    check_parameter_count(len(levels or ()) - 1)
    return TRANSFORMS["C"](*args, levels=levels, **kwargs)


def _hash_categories(values: Any, levels: int, *args: Any, **kwargs: Any) -> Any:
    """formulaic's `hashed`, within the limit on parameters."""
    check_parameter_count(levels)
    return TRANSFORMS["hashed"](values, levels, *args, **kwargs)


BUILT_IN_NAMES = {
    **TRANSFORMS,
    **{name: _skip_missing_values(TRANSFORMS[name]) for name in ("center", "scale", "standardize")},
    "C": _mark_categorical,
    "hashed": _hash_categories,
    "exp10": exp10,  # formulaic's computes x ** 10
    "offset": TRANSFORMS["I"],
}


@dataclass(frozen=True)
class Evaluated:
    """An expression's values on all rows of a frame, and a mask of the missing ones, shape (n,)."""

    values: Any
    is_missing: np.ndarray


@dataclass(frozen=True)
class Column:
    """A reference to a column of the data."""

    name: str

    @property
    def column_names(self) -> list[str]:
        return [self.name]

    def evaluate(self, frame: pd.DataFrame) -> Evaluated:
        values = frame[self.name]
        return Evaluated(values, find_missing_rows(values, len(frame)))


@dataclass(frozen=True)
class Variable:
    """A function or a constant from the caller's scope."""

    value: Any

    @property
    def column_names(self) -> list[str]:
        return []

    def evaluate(self, frame: pd.DataFrame) -> Evaluated:
        return Evaluated(self.value, np.zeros(len(frame), bool))


@dataclass(frozen=True)
class Operation:
    """One Python operation, such as `np.log(_0)` or `_0 > _1`.

    Attributes:
        source: Python code, in which the keys of `operands` are variables.
        missing_allowed: The operands whose missing values the operation handles, as `fillna` does.
        is_arithmetic: Whether it is a binary operator, to which a boolean is a number.
        state: What a stateful transform estimated in the first evaluation.
    """

    source: str
    operands: dict[str, "Expression"]
    missing_allowed: frozenset[str]
    is_arithmetic: bool
    state: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def column_names(self) -> list[str]:
        names = (name for operand in self.operands.values() for name in operand.column_names)
        return list(dict.fromkeys(names))

    def evaluate(self, frame: pd.DataFrame) -> Evaluated:
        operands = {name: operand.evaluate(frame) for name, operand in self.operands.items()}
        values = self._call_without_overflow(
            {
                name: _insert_missing(operand, frame.index)
                if name in self.missing_allowed
                else operand.values
                for name, operand in operands.items()
            }
        )
        values = _align_rows(values, frame.index)
        is_missing = find_missing_rows(values, len(frame))
        inherited = np.zeros(len(frame), bool)
        for name in operands.keys() - self.missing_allowed:
            inherited |= operands[name].is_missing
        if (inherited & ~is_missing).any() and not np.isscalar(values):
            is_missing = is_missing | self._propagate_missing(operands, inherited, frame.index)
        return Evaluated(values, is_missing)

    def _call(self, arguments: dict[str, Any]) -> Any:
        return stateful_eval(self.source, BUILT_IN_NAMES | arguments, None, self.state, None)

    def _try_call(self, arguments: dict[str, Any]) -> Any:
        """None if the operation, which may be any code, does not accept these dtypes."""
        try:
            return self._call(arguments)
        except Exception:
            return None

    def _call_without_overflow(self, arguments: dict[str, Any]) -> Any:
        """The result on integers where it is exact, and otherwise the result on floats."""
        integers = {name: value for name, value in arguments.items() if self._is_integer(value)}
        if not integers:
            return self._call(arguments)
        floats = {name: value.astype(np.float64) for name, value in integers.items()}
        if (float_result := self._try_call(arguments | floats)) is None:
            return self._call(arguments)
        if (integer_result := self._try_call(arguments)) is None:
            return float_result
        actual, expected = _convert_to_floats(integer_result), _convert_to_floats(float_result)
        if actual is None or expected is None or _are_close(actual, expected):
            return integer_result
        if not np.isinf(expected).any():
            # Floats may be what is wrong, as in `id % 2`. Python's integers are exact.
            objects = {name: value.astype(object) for name, value in integers.items()}
            exact = _convert_to_floats(self._try_call(arguments | objects))
            if exact is not None and _are_close(actual, exact):
                return integer_result
        return float_result

    def _is_integer(self, values: Any) -> bool:
        if not isinstance(values, pd.Series | np.ndarray | np.generic):
            return False
        if values.dtype.kind == "b":
            return self.is_arithmetic or not isinstance(values.dtype, np.dtype)
        return values.dtype.kind in "iu"

    def _propagate_missing(
        self, operands: dict[str, Evaluated], inherited: np.ndarray, index: pd.Index
    ) -> np.ndarray:
        """The rows in which the result is missing on pandas's nullable dtypes, which follow R.

        If the operation does not preserve those dtypes, every row with a missing operand is.
        """
        arguments = {name: operand.values for name, operand in operands.items()}
        for name, operand in operands.items():
            if operand.is_missing.any():
                if getattr(operand.values, "shape", None) != (len(index),):
                    return inherited
                arguments[name] = _convert_to_nullable(operand, index)
        result = _align_rows(self._try_call(arguments), index)
        if isinstance(getattr(result, "array", None), _NULLABLE_ARRAYS):
            return find_missing_rows(result, len(index))
        return inherited


type Expression = Column | Variable | Operation


def unwrap_values(values: Any) -> Any:
    """The values without the proxy through which formulaic attaches metadata."""
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def find_missing_rows(values: Any, row_count: int) -> np.ndarray:
    """A mask of the rows with NaN, None or NaT. It is all false for a value that has no rows."""
    values, is_missing = unwrap_values(values), np.zeros(row_count, bool)
    if isinstance(values, dict):
        for column in values.values():
            is_missing |= find_missing_rows(column, row_count)
    elif getattr(values, "shape", ())[:1] == (row_count,) or (
        isinstance(values, list) and len(values) == row_count
    ):
        is_missing = np.asarray(pd.isna(values))
    return is_missing.any(axis=tuple(range(1, is_missing.ndim)))


def _insert_missing(operand: Evaluated, index: pd.Index) -> Any:
    """The values, with NaN in the rows where an earlier operation replaced it."""
    values, is_missing = operand.values, operand.is_missing
    if getattr(values, "shape", None) != is_missing.shape:
        return values
    if not (is_missing & ~find_missing_rows(values, len(is_missing))).any():
        return values
    return _convert_to_nullable(operand, index)


def _convert_to_nullable(operand: Evaluated, index: pd.Index) -> pd.Series:
    values = pd.Series(unwrap_values(operand.values), copy=False).set_axis(index)
    values = values.astype("Float64") if values.dtype.kind == "f" else values.convert_dtypes()
    return values.mask(operand.is_missing)


def _align_rows(values: Any, index: pd.Index) -> Any:
    """A pandas result in the frame's row order, if it has the frame's index in another order."""
    if type(values) not in (pd.Series, pd.DataFrame) or values.index.equals(index):
        return values
    is_permutation = len(values) == len(index) and values.index.is_unique and index.is_unique
    return values.reindex(index) if is_permutation and index.isin(values.index).all() else values


def _convert_to_floats(values: Any) -> np.ndarray | None:
    """None for values that are not numbers, or that `C` has marked as categorical."""
    if isinstance(values, FactorValues) or not hasattr(values, "shape"):
        return None
    table = pd.DataFrame(np.atleast_1d(values) if values.shape == () else values).infer_objects()
    if any(dtype.kind not in "biuf" for dtype in table.dtypes):
        return None
    return table.to_numpy(np.float64, na_value=np.nan)


def _are_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two results are equal up to rounding. Different shapes do not indicate overflow."""
    if actual.shape != expected.shape:
        return True
    return bool(np.allclose(actual, expected, rtol=1e-12, atol=0, equal_nan=True))

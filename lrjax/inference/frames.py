"""Conversion of user data to the pandas frames and dtypes that formulas are evaluated on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lrjax import checks
from lrjax.alignment import check_row_alignment

_INFERRED_KINDS = {
    "boolean": "b",
    "integer": "i",
    "integer-na": "i",
    "floating": "f",
    "mixed-integer-float": "f",
    "decimal": "f",
}


def convert_to_frame(data: Any) -> pd.DataFrame:
    """A pandas frame whose column names are strings, so that a formula can refer to each."""
    if isinstance(data, Mapping):
        # pandas aligns Series by their labels, but not the arrays beside them.
        if any(np.ndim(values) and not isinstance(values, pd.Series) for values in data.values()):
            check_row_alignment(data=data)
        data = pd.DataFrame([data] if all(map(pd.api.types.is_scalar, data.values())) else data)
    elif hasattr(data, "to_pandas") and len(getattr(data, "shape", ())) == 2:
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"data must be a pandas, polars or Arrow frame, or a dict, not {type(data).__name__}. "
            "For arrays, use lrjax.summarize."
        )
    return data.set_axis([str(name) for name in data.columns], axis="columns")


def select_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The named columns, with normalised dtypes."""
    if absent := [name for name in names if name not in frame]:
        raise ValueError(f"The data has no column {checks.quoted(absent)}.")
    selected = frame[list(dict.fromkeys(names))]
    if (is_duplicate := selected.columns.duplicated()).any():
        raise ValueError(f"The data has two columns named {selected.columns[is_duplicate][0]!r}.")
    for name, dtype in selected.dtypes.items():
        if dtype not in (np.float64, np.int64):
            selected[name] = normalize_dtype(selected[name])
    return selected


def normalize_dtype(values: pd.Series) -> pd.Series:
    """Numbers in 64 bits and text as objects. A dtype is nullable only if a value is missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    kind = values.dtype.kind
    if kind in "OU":
        values = values.astype(object)
        values = values.mask(values.isna(), np.nan)
        inferred = pd.api.types.infer_dtype(values)
        if inferred in ("datetime", "timedelta"):
            return values.infer_objects()
        kind = _INFERRED_KINDS.get(inferred, "O")
    if kind == "f" or (kind in "iu" and values.count() and values.abs().max() >= 2**63):
        return values.astype(np.float64)
    if kind in "iu":
        return values.astype("Int64" if values.hasnans else np.int64)
    if kind == "b":
        return values.astype("boolean" if values.hasnans else bool)
    return values


def cast_to_fitted_dtype(values: pd.Series, fitted: pd.Series) -> pd.Series:
    """A new column in the dtype of the fitted one, which decides what an expression computes."""
    if fitted.dtype.kind in "iuf":
        if values.dtype.kind not in "iuf":
            values = pd.Series(checks.as_numbers(values, "The new data"), values.index, float)
        is_integer = fitted.dtype.kind != "f" and not (values.dropna() % 1 != 0).any()
        if is_integer and not (values.abs() >= 2**63).any():
            return normalize_dtype(values.astype("Int64"))
        return values.astype(np.float64)
    dtype = "boolean" if fitted.dtype.kind == "b" else fitted.dtype
    return normalize_dtype(values.astype(object).astype(dtype))


def find_unseen_levels(values: pd.Series, fitted: pd.Series) -> np.ndarray:
    """A mask of the new values that a text, categorical or boolean column did not have."""
    if fitted.dtype.kind not in "bO":
        return np.zeros(len(values), bool)
    levels = [False, True] if fitted.dtype.kind == "b" else fitted.dropna().unique().tolist()
    return (values.notna() & ~values.astype(object).isin(levels)).to_numpy()

"""Turn what users pass into numeric arrays, or say why that cannot be done."""

import difflib
from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import numpy as np

from lrjax.arrays import Array, is_traced

_NUMERIC_KINDS = "biuf"


def is_sparse(values: Any) -> bool:
    """Whether it is a SciPy sparse matrix or array. Asking SciPy would import it."""
    return hasattr(values, "tocsr")


def as_numbers(values: Any, name: str) -> Array:
    """A JAX array as it is; anything else as a NumPy array of numbers, with NaN for gaps."""
    if is_sparse(values):
        raise TypeError(f"{name} is sparse, which only X may be. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "iloc"):
        return _from_pandas(values, name)
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    if array.dtype.kind == "O" and array.ndim in (1, 2):
        import pandas as pd

        table = pd.DataFrame(array, columns=column_names(values))
        return _from_pandas(table, name).reshape(array.shape)
    if array.dtype.kind not in _NUMERIC_KINDS and array.dtype != jax.numpy.bfloat16:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Encode it first.")
    return array


def _from_pandas(table: Any, name: str) -> np.ndarray:
    kinds = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    if all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in kinds):
        return table.to_numpy(np.float32 if kinds == {np.dtype(np.float32)} else np.float64)
    table = table.convert_dtypes()  # finds the numbers among objects
    for column, dtype in table.dtypes.items() if table.ndim == 2 else [(table.name, table.dtype)]:
        stored = dtype.categories.dtype if table.ndim == 1 and dtype == "category" else dtype
        if stored.kind not in _NUMERIC_KINDS:
            raise TypeError(
                f"{name} must hold real numbers, but its column {column!r} holds {dtype}. "
                "Encode it first."
            )
    return table.astype("Float64").to_numpy(np.float64, na_value=np.nan)


def as_matrix(X: Any, name: str = "X") -> Array:
    """`as_numbers` for a table of shape (rows, features). A sparse one becomes a CSR array."""
    matrix = X if is_sparse(X) else as_numbers(X, name)
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must have shape (rows, features), not {matrix.shape}. "
            "Use reshape(-1, 1) for one feature, or reshape(1, -1) for one row."
        )
    return _as_csr(matrix, name) if is_sparse(matrix) else matrix


def _as_csr(matrix: Any, name: str) -> Any:
    from scipy import sparse

    as_numbers(np.empty(0, matrix.dtype), name)
    # Floats first, since entries in the same place are summed and small integers would overflow.
    is_float = matrix.dtype in (np.float32, np.float64)
    return sparse.csr_array(matrix if is_float else matrix.astype(np.float64))


def column_names(X: Any) -> list[Any] | None:
    """The names of a pandas, polars or Arrow frame's columns."""
    if hasattr(X, "schema") and hasattr(X, "num_columns") and not hasattr(X, "iloc"):
        return X.column_names
    if not (hasattr(X, "dtypes") and hasattr(X, "columns")):
        return None
    return X.columns.tolist() if hasattr(X, "iloc") else X.columns


def listed(items: Any) -> str:
    """The items with commas between, cut short after five."""
    more = f" and {len(items) - 5} more" if len(items) > 5 else ""
    return ", ".join(map(str, items[:5])) + more


def quoted(items: Any) -> str:
    """`listed`, with text in quotes."""
    return listed([repr(item) for item in items])


def counted(number: Any, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, names: Any) -> str:
    """Such as " Did you mean 'Age'?", or nothing if no name is near."""
    by_folded = {other.casefold(): other for other in names}
    near = difflib.get_close_matches(name.casefold(), by_folded, 1)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def describe_columns(indices: Any, names: list[Any] | None) -> str:
    """Such as "columns 'Age', 'Fare'"."""
    shown = [repr(names[index]) for index in indices] if names else indices
    return f"column{'s' * (len(indices) > 1)} {listed(shown)}"


def as_dense(X: Any) -> np.ndarray:
    return np.asarray(X.toarray() if is_sparse(X) else X, np.float64)


def require_finite(
    values: Array, name: str, columns: list[Any] | None = None, first_row: int = 0
) -> None:
    """Refuse NaN and infinity, counting them. Traced values cannot be inspected, so they pass."""
    if is_traced(values) or values.dtype.kind in "biu":
        return
    entries = values.data if is_sparse(values) else np.asarray(values)
    if np.isfinite(entries).all():
        return
    kind, bad = "missing (NaN)", np.isnan(entries)
    if not bad.any():
        kind, bad = "infinite", np.isinf(entries)
    rows, *places = (
        [axis[bad] for axis in values.tocoo().coords] if is_sparse(values) else bad.nonzero()
    )
    place = f" in {describe_columns(np.unique(places[0]), columns)}" if places else ""
    raise ValueError(
        f"{name} has {len(rows)} {kind} value{'s' * (len(rows) > 1)}{place}, the first in row "
        f"{first_row + rows[0]}. Drop those rows or fill them in first."
    )


def as_row_values(values: Any, name: str, *shapes: tuple[int, ...]) -> Array:
    """`as_numbers` for finite values that belong to the rows of X, in one of `shapes`."""
    array = as_numbers(values, name)
    if array.shape not in shapes:
        raise ValueError(
            f"X has {shapes[0][0]} rows, so {name} must have shape "
            f"{' or '.join(map(str, shapes))}, not {array.shape}."
        )
    require_finite(array, name)
    return array


def as_plain_weights(sample_weight: Any, n_rows: int) -> Array:
    """Check sample weights. A traced one that is negative becomes NaN."""
    weights = as_row_values(sample_weight, "sample_weight", (n_rows,))
    if is_traced(weights):
        return jax.numpy.where(weights >= 0, weights, np.nan)
    weights = np.asarray(weights, np.float64)
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight is negative in {np.count_nonzero(weights < 0)} of {n_rows} rows, "
            f"first in row {np.argmax(weights < 0)}. Weights must be zero or more."
        )
    return weights


def as_weights(sample_weight: Any, n_rows: int) -> Array:
    """Check sample weights and rescale them to a mean of one, which leaves the objective as is."""
    return with_mean_of_one(as_plain_weights(sample_weight, n_rows))


def with_mean_of_one(weights: Array) -> Array:
    if not is_traced(weights):
        require_some_weight(weights.max())
    weights = weights / weights.max()  # the sum of huge weights could overflow
    return weights / weights.mean()


def require_some_weight(total: float) -> None:
    if total == 0:
        raise ValueError("sample_weight is zero in every row, so there is nothing to fit.")
    if total == np.inf:
        raise ValueError("The sum of sample_weight overflows. Divide the weights by a constant.")


def require_level(level: float) -> None:
    validate_number(level, "level", "between 0 and 1, such as 0.95", lambda value: 0 < value < 1)


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Check a whole-number argument."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(value)


def validate_number(value: Any, name: str, rule: str, is_valid: Callable[[Any], Any]) -> None:
    """Refuse anything but one real number that `is_valid`, which `rule` says in words."""
    if is_traced(value):
        return
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iuf" or not is_valid(value):
        raise ValueError(f"{name} must be {rule}, not {value!r}.")


def validate_flags(**flags: Any) -> None:
    """Refuse values other than True and False, since text such as "no" would count as True."""
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}.")


def as_positive_numbers(given: Any, name: str) -> np.ndarray:
    """The distinct values, rising."""
    values = np.unique(np.asarray(given, float))
    if len(values) == 0 or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be positive numbers, not {given!r}.")
    return values


def as_seeds(seeds: Any) -> list[int]:
    if np.ndim(seeds) == 0:
        return list(range(as_count(seeds, "seeds")))
    checked = [as_count(seed, "A seed", minimum=0) for seed in np.asarray(seeds)]
    if not checked or len(set(checked)) < len(checked):
        raise ValueError(f"seeds must be a count or a list of different seeds, not {seeds!r}.")
    return checked

"""What a fit must know of all the rows, when no one place holds them."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from lrjax import checks
from lrjax.arrays import Array, cast, pytree
from lrjax.dataset import Dataset, require_countable
from lrjax.design import Design, Rows


@pytree
class Census:
    """Sums over rows, under weights on the user's scale."""

    n_rows: Array
    weight: Array
    classes: Array
    offset: Array
    row_data: Any

    @classmethod
    def of(cls, data: Dataset) -> "Census":
        rows = data.rows
        weight = data.n_rows if rows.weight is None else rows.weight.sum()
        if weight == 0:  # other rows may have some
            data = replace(data, rows=replace(rows, weight=None))
        shares = data.objective.model.class_shares(rows.label, data.rows.weight)
        row_data = jax.tree.map(lambda mean: data.n_rows * np.float64(mean), data.mean_row_data())
        sums = weight * np.float64(shares), weight * np.float64(data.mean_offset())
        return cast(cls(data.n_rows, weight, *sums, row_data), np.float64)

    def __add__(self, other: "Census") -> "Census":
        total = jax.tree.map(np.add, self, other)
        require_countable(total.n_rows)
        return total

    def rescaled(self, rows: Rows) -> Rows:
        """With weights on the scale where the mean over all rows is one."""
        if rows.weight is None:
            return rows
        checks.require_some_weight(self.weight)
        return replace(rows, weight=rows.weight / self.weight * self.n_rows)


@dataclass(frozen=True, kw_only=True)
class PartedDataset(Dataset):
    """`X` and `rows` are only the rows at hand. The other methods speak of all."""

    census: Census

    def design(self, standardize: bool) -> Design:
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        return int(self.census.n_rows)

    def mean_offset(self) -> Array:
        return self.census.offset / self.census.weight

    def mean_row_data(self) -> Any:
        return jax.tree.map(lambda total: total / self.n_rows, self.census.row_data)

    def _shares(self) -> Array:
        return self.census.classes / self.census.weight

    def _view(self, units: tuple[Array, Array] | None, origin: Array) -> dict[str, Any]:
        """The fields that every parted design has. With no `units`, columns stay as they are."""
        centre, scale = units or (0, np.ones_like(origin))
        view = cast({"origin": origin, "centre": centre - origin, "scale": scale}, self.dtype)
        return view | {"count": np.int32(self.n_rows)}


def origin_for(data: Dataset, centre: Array) -> Array:
    """Sparse products would lose their precision to a centre far from zero, so it is stored."""
    return centre.astype(data.dtype) * checks.is_sparse(data.X)


def form_of(data: Dataset) -> dict[str, Any]:
    """What must be the same in every part of the data."""
    rows = data.rows
    return {
        "number of columns": data.X.shape[1],
        "column names": data.names,
        "storage": "sparse" if checks.is_sparse(data.X) else "dense",
        "shape of a label": rows.label.shape[1:],
        "use of sample_weight": rows.weight is not None,
        "use of an offset": rows.offset is not None,
        "row_data": {name: a.shape[1:] for name, a in sorted((rows.extra or {}).items())},
    }

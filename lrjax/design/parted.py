"""Designs whose rows are in parts. Each operation is an ordinary design's, summed over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lrjax import checks
from lrjax.arrays import Array, aligned_zeros, pytree
from lrjax.design.base import Design, Rows
from lrjax.design.dense import DenseDesign
from lrjax.design.held import HeldDesign
from lrjax.design.sparse import SparseDesign
from lrjax.segments import Segments


@dataclass(frozen=True)
class PartShape:
    """The room in each part, which is the same so that one compilation serves all.

    Attributes:
        n_entries: For sparse data; None for dense.
        origin: What is taken off each sparse column where it is stored, zeros included.
    """

    n_rows: int
    n_entries: int | None
    dtype: Any
    block_size: int
    origin: Array

    def holding(self, pieces: list[tuple[Array, Rows]]) -> HeldDesign:
        """A part with the rows of these pieces of data, and as yet no units."""
        Xs, rows = zip(*pieces, strict=True)
        count = sum(X.shape[0] for X in Xs)
        rows = jax.tree.map(lambda *values: self._filled(values), *rows)
        for values in jax.tree.leaves(rows.extra):  # a loss need not be finite on zeros
            values[count:] = values[0]
        view: dict[str, Any] = dict.fromkeys(("origin", "centre", "scale"))
        view |= {"rows": rows, "count": np.int32(count), "block_size": self.block_size}
        view["index"] = np.arange(self.n_rows, dtype=np.int32) % np.int32(count)
        if self.n_entries is None:
            return DenseDesign(X=self._dense(Xs), **view)
        X, moved = stacked(Xs), np.flatnonzero(self.origin)
        if moved.size:
            X = X - type(X)(np.ones((count, 1))) @ type(X)(self.origin[None])
        room = self.n_entries + len(moved) * self.n_rows
        columns = X.tocsc()
        columns.sum_duplicates()
        by_row = Segments.of(X, self.n_rows, self.dtype, room)
        by_column = Segments.of(columns, X.shape[1], self.dtype, room)
        return SparseDesign(by_row=by_row, by_column=by_column, **view)

    def _dense(self, pieces: tuple[Array, ...]) -> Array:
        X = pieces[0]
        if not isinstance(X, jax.Array):
            return self._filled(pieces)
        X = X.astype(self.dtype)
        return X if len(X) == self.n_rows else jnp.pad(X, ((0, self.n_rows - len(X)), (0, 0)))

    def _filled(self, pieces: tuple[Array, ...]) -> np.ndarray:
        buffer = aligned_zeros((self.n_rows, *pieces[0].shape[1:]), self.dtype)
        np.concatenate(pieces, out=buffer[: sum(map(len, pieces))], casting="unsafe")
        return buffer


def stacked(pieces: Any) -> Array:
    """Dense or sparse pieces, end to end."""
    if not checks.is_sparse(pieces[0]):
        return np.concatenate(pieces)
    from scipy import sparse

    return sparse.vstack(pieces, format="csr")


@pytree
class PartedDesign(Design):
    """`count` is of all parts, and `rows` shows only which values there are."""

    def scores(self, coef: Array) -> tuple[Array, Rows]:
        return self.by_parts(lambda part: (None, part.scores(coef)))[1]

    def round_trip[T](
        self, coef: Array, respond: Callable[..., tuple[T, Array]], *aligned: Array
    ) -> tuple[T, Array]:
        return self._summed(lambda part, *own: part.round_trip(coef, respond, *own), *aligned)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return self._summed(lambda part, own: part.moments(own), weights)

    def sum_blocks[T](self, term: Callable[..., T], extra_width: int, *aligned: Array) -> T:
        return self._summed(lambda part, *own: part.sum_blocks(term, extra_width, *own), *aligned)

    def _summed[T](self, work: Callable[..., T], *aligned: Array) -> T:
        return self.by_parts(lambda *given: (work(*given), None), *aligned)[0]

    def _in_units(self, part: HeldDesign) -> HeldDesign:
        return replace(part, origin=self.origin, centre=self.centre, scale=self.scale)

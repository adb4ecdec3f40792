"""Dense data on a GPU, where a pass is limited by how often X crosses the memory bus."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lrjax.arrays import Array, cast, matmul, matmul_tf32, pytree, static
from lrjax.design.base import Rows
from lrjax.design.dense import DenseDesign, SharedDesign

_MAX_TILE_ROWS = 64
_MIN_TILE_ROWS = 16  # with fewer, the tiles' partial sums cost as much as a second read of X
_MAX_TILE_SIZE = 2**14  # numbers; a tile must fit in one thread block's registers


@pytree
class AcceleratedDesign(DenseDesign):
    """A dense design whose products with a vector read X in place, with no gather and no copy.

    Attributes:
        is_contiguous: Whether the view's rows are the stored ones, in order.
        uses_tf32: Whether products with a matrix may round their float32 operands to ten bits.
    """

    is_accelerated = True
    gather_size = 2**24
    is_contiguous: bool = static(default=True)
    uses_tf32: Array = None

    def viewing(self, index: Array, count: Array) -> Self:
        return replace(self, index=index, count=count, is_contiguous=False)

    def with_tf32(self, is_enabled: Array) -> Self:
        return replace(self, uses_tf32=is_enabled)

    def for_many_members(self) -> SharedDesign:
        own_fields = "is_contiguous", "uses_tf32"
        return _AcceleratedSharedDesign(
            **{k: v for k, v in vars(self).items() if k not in own_fields}
        )

    def multiply(self, a: Array, b: Array) -> Array:
        if self.uses_tf32 is None:
            return matmul(a, b)
        return lax.cond(self.uses_tf32, matmul_tf32, matmul, a, b)

    def scores(self, coef: Array) -> tuple[Array, Rows]:
        if coef.ndim == 2 or not self.is_contiguous:
            return super().scores(coef)
        self._count_pass()
        rows = self._get_stored_rows()
        return _compute_products(self._center(self.X), coef / self.scale, rows), rows

    def moments(self, weights: Array) -> tuple[Array, Array]:
        if weights.shape[1] > 1 or not self.is_contiguous:
            return super().moments(weights)
        self._count_pass()
        Z = self._center(self.X) * (1 / self.scale)[None]
        weighted = weights * Z
        return weighted.sum(axis=0)[:, None], (weighted * Z).sum(axis=0)[:, None]

    def round_trip[T](
        self, coef: Array, respond: Callable[..., tuple[T, Array]], *aligned: Array
    ) -> tuple[T, Array]:
        if coef.ndim == 2 or not self.is_contiguous:
            return super().round_trip(coef, respond, *aligned)
        self._count_pass()
        X, rows = self.X, self._get_stored_rows()
        # Centring stays elementwise, to keep the digits of a column that is far from zero.
        coef = coef / self.scale
        tile_rows = _choose_tile_rows(self.n_features)
        split = self.capacity // tile_rows * tile_rows if tile_rows >= _MIN_TILE_ROWS else 0
        results = []
        if split:
            head = jax.tree.map(lambda a: a[:split], (X, rows, *aligned))
            results.append(self._apply_tiled(coef, respond, tile_rows, *head))
        if split < self.capacity:
            X, *values = jax.tree.map(lambda a: a[split:], (X, rows, *aligned))
            centered = self._center(X)
            totals, residual = respond(_compute_products(centered, coef, values[0]), *values)
            results.append((totals, (centered * residual[:, None]).sum(axis=0)))
        totals, product = jax.tree.map(lambda *parts: sum(parts), *results)
        return totals, product / self.scale

    def _apply_tiled[T](
        self,
        coef: Array,
        respond: Callable[..., tuple[T, Array]],
        tile_rows: int,
        X: Array,
        *values: Array,
    ) -> tuple[T, Array]:
        """`round_trip` in one kernel, which holds each tile of X in registers for both products."""

        def apply_to_tile(X: Array, *values: Array) -> Array:
            centered = self._center(X)
            # XLA's tiling emitter starts only from a row reduction that is broadcast back to its
            # operand. This one adds zero, and the operations around it then join its kernel.
            centered += (0 * centered.sum(axis=1))[:, None]
            products = _compute_products(centered, coef, values[0])
            residual = respond(products, *values)[1]
            # That kernel has one output, so the rows' products leave as a second vector.
            shape = tile_rows, 2, self.n_features
            row, output, column = (lax.broadcasted_iota(np.int32, shape, axis) for axis in range(3))
            terms = jnp.where(
                output == 0,
                lax.broadcast_in_dim(centered, shape, (0, 2))
                * lax.broadcast_in_dim(residual, shape, (0,)),
                jnp.where(row == column, lax.broadcast_in_dim(products, shape, (0,)), 0),
            )
            return terms.sum(axis=0)

        tiles = jax.tree.map(lambda a: a.reshape(-1, tile_rows, *a.shape[1:]), (X, *values))
        outputs = lax.optimization_barrier(jax.vmap(apply_to_tile)(*tiles))
        totals, _ = respond(outputs[:, 1, :tile_rows].ravel(), *values)
        return totals, outputs[:, 0].sum(axis=0)

    def _get_stored_rows(self) -> Rows:
        rows, is_present = cast(self.rows, self.dtype), self._everything()[1].astype(self.dtype)
        return replace(rows, weight=is_present * (1 if rows.weight is None else rows.weight))

    def _center(self, X: Array) -> Array:
        return X.astype(self.dtype) - self.centre[None]


@pytree
class _AcceleratedSharedDesign(SharedDesign):
    is_accelerated = True
    gather_size = 2**20  # members with seeds of their own each gather this much


def _compute_products(centered: Array, coef: Array, rows: Rows) -> Array:
    """Zero on padding, whose centred values may be large enough to overflow a loss."""
    return jnp.where(rows.weight == 0, 0, (centered * coef[None]).sum(axis=1))


def _choose_tile_rows(column_count: int) -> int:
    """A power of two, at most `column_count` so that a tile's products fit in one of its rows."""
    limit = min(_MAX_TILE_ROWS, column_count, _MAX_TILE_SIZE // column_count)
    return 1 << max(limit.bit_length() - 1, 0)

"""A sparse matrix in a layout that XLA multiplies quickly on any device."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from lrjax.arrays import Array, aligned_zeros, capacity, pytree

_MAX_WIDTH = 8
_CHUNK_NUMBERS = 2**18  # of scratch, so that no product needs memory for each entry
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@pytree
class Segments:
    """A matrix's lines (its rows, or its columns), each cut into segments of a few entries.

    A line's last segment is filled with zeros. So a long line costs only its own length, and a
    product is an unrolled gather, which is several times faster than scattering the entries.

    Attributes:
        values: Shape (segments, width).
        places: Each value's position along its line.
        line: Each segment's line.
        first: Each line's first segment, and last the number of segments in use.
    """

    values: Array
    places: Array
    line: Array
    first: Array

    @classmethod
    def of(cls, matrix: Any, n_lines: int, dtype: Any, room: int | None = None) -> "Segments":
        """The rows of a CSR matrix or the columns of a CSC one, then empty lines to `n_lines`.

        With `room`, the shapes are the same for every matrix of up to that many entries.
        """
        lengths = np.diff(matrix.indptr)
        usual = lengths.mean() if room is None else room / n_lines
        width = _MAX_WIDTH if usual > _MAX_WIDTH / 2 else 2
        counts = -(-lengths // width)
        first = np.pad(counts, (1, n_lines - len(counts))).cumsum(dtype=np.int32)
        used = int(first[-1])
        filled = np.full(used, width, np.uint8)
        filled[first[1 : len(counts) + 1][counts > 0] - 1] = (lengths[counts > 0] - 1) % width + 1
        is_entry = np.tri(width + 1, width, -1, bool).take(filled, axis=0)
        size = capacity(1 + (used if room is None else room // width + min(n_lines, room)))
        values, places = (aligned_zeros((size, width), kind) for kind in (dtype, np.int32))
        values[:used][is_entry] = matrix.data[: matrix.nnz]
        places[:used][is_entry] = matrix.indices[: matrix.nnz]
        line = aligned_zeros((len(values),), np.int32)
        line[:used] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        return cls(values, places, line, first)

    def times(self, vectors: Array, squared: bool = False) -> Array:
        """The sum over each line of its entries, `squared` or not, times `vectors[place]`."""
        if vectors.shape[1:] == (1,):
            return self.times(vectors[:, 0], squared)[:, None]
        vectors = lax.optimization_barrier(vectors)  # or it may be computed anew for each entry
        size, most = len(self.values), _CHUNK_NUMBERS * (16 if vectors.ndim == 1 else 1)
        while size * vectors[0].size > most and size % 2 == 0:
            size //= 2

        def add_chunk(number: Array, total: Array) -> Array:
            values, places, line = (
                lax.dynamic_slice_in_dim(part, number * size, size, allow_negative_indices=False)
                for part in (self.values, self.places, self.line)
            )
            sums = _segment_sums(values.astype(vectors.dtype), places, vectors, squared)
            return total.at[line].add(sums, **_UNCHECKED)

        total = jnp.zeros((len(self.first) - 1, *vectors.shape[1:]), vectors.dtype)
        if size == len(self.values):
            return add_chunk(0, total)
        return lax.fori_loop(0, -(-self.first[-1] // size), add_chunk, total)

    def some_times(self, lines: Array, vectors: Array) -> Array:
        """`times` for the given lines alone."""

        def add(total: Array, which: Array, values: Array, places: Array) -> Array:
            return total.at[which].add(_segment_sums(values, places, vectors), **_UNCHECKED)

        return self._fold(lines, add, jnp.zeros((len(lines), *vectors.shape[1:]), vectors.dtype))

    def some_combined(self, lines: Array, factors: Array, length: int) -> Array:
        """The sum of the given lines, each times its row of `factors`."""

        def add(total: Array, which: Array, values: Array, places: Array) -> Array:
            terms = values.reshape(values.shape + (1,) * (factors.ndim - 1))
            return total.at[places].add(terms * factors[which][:, None], **_UNCHECKED)

        return self._fold(lines, add, jnp.zeros((length, *factors.shape[1:]), factors.dtype))

    def some_spread(self, lines: Array, length: int, dtype: Any) -> Array:
        """The given lines with their zeros, shape (lines, length)."""

        def add(total: Array, which: Array, values: Array, places: Array) -> Array:
            return total.at[which[:, None], places].add(values, **_UNCHECKED)

        return self._fold(lines, add, jnp.zeros((len(lines), length), dtype))

    def _fold(self, lines: Array, add: Callable[..., Array], total: Array) -> Array:
        """Visit the segments of `lines` in chunks of their usual number, however long some are."""
        usual = len(lines) * len(self.values) // (len(self.first) - 1)
        size = int(np.clip(usual, 8, _CHUNK_NUMBERS // _MAX_WIDTH))
        stops = self.first[lines + 1]
        ends = jnp.cumsum(stops - self.first[lines], dtype=jnp.int32)

        def add_chunk(number: Array, total: Array) -> Array:
            slots = number * size + jnp.arange(size, dtype=jnp.int32)
            which = jnp.searchsorted(ends[:-1], slots, side="right", method="scan_unrolled")
            is_used = slots < ends[-1]
            segments = jnp.where(is_used, stops[which] - ends[which] + slots, 0)
            values = jnp.where(is_used[:, None], self.values[segments], 0).astype(total.dtype)
            return add(total, which, values, self.places[segments])

        return lax.fori_loop(jnp.int32(0), -(-ends[-1] // size), add_chunk, total)


def _segment_sums(values: Array, places: Array, vectors: Array, squared: bool = False) -> Array:
    values = values.reshape(values.shape + (1,) * (vectors.ndim - 1))

    def term(k: int) -> Array:
        product = values[:, k] * vectors.at[places[:, k]].get(**_UNCHECKED)
        return product * values[:, k] if squared else product

    # Written out, since XLA fuses this sum with its gathers and does not fuse a reduction.
    return sum(map(term, range(places.shape[1])))

"""A large NumPy matrix, which the CPU reads where it lies."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from lrjax.arrays import ALIGNMENT, Array, aligned_zeros, capacity, pytree

_FEWEST_BYTES = 2**23  # below this, a copy takes no time
_FIRST = ALIGNMENT // 4  # rows, of which the first few lie before any aligned address


@pytree
class Borrowed:
    """XLA adopts only an aligned buffer, and compiles for each length. So a run of the matrix's
    numbers is used in place, and the rows around that run are copied.

    Attributes:
        run: Flat, from `skipped` numbers into the matrix.
        others: The first rows, and those past the run.
    """

    run: Array
    skipped: Array
    others: Array

    @classmethod
    def of(cls, X: np.ndarray, dtype: np.dtype) -> "Borrowed | None":
        """None if X must be converted anyway, or is not worth it."""
        (n_rows, width), room = X.shape, capacity(len(X))
        grain = max(1, (1 << (n_rows - 1).bit_length()) // 8)
        end = (n_rows - 1) // grain * grain - _FIRST
        is_usable = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned
        if not (is_usable and X.nbytes >= _FEWEST_BYTES and X.size < 2**31 and end > n_rows // 2):
            return None
        skipped = -X.ctypes.data % ALIGNMENT // X.itemsize
        others = aligned_zeros((_FIRST + room - end, width), dtype)
        others[:_FIRST], others[_FIRST : _FIRST + n_rows - end] = X[:_FIRST], X[end:]
        return cls(X.reshape(-1)[skipped:][: end * width], np.int32(skipped), others)

    def rows(self, index: Array) -> Array:
        width = self.others.shape[1]
        end = len(self.run) // width
        is_in_run = (index >= _FIRST) & (index < end)
        starts = jnp.where(is_in_run, index * width - self.skipped, 0)
        slices = lax.GatherDimensionNumbers((1,), (), (0,))
        from_run = lax.gather(self.run, starts[:, None], slices, (width,), mode="promise_in_bounds")
        other = jnp.where(index < end, jnp.where(is_in_run, 0, index), index - end + _FIRST)
        return jnp.where(
            is_in_run[:, None], from_run, self.others.at[other].get(mode="promise_in_bounds")
        )

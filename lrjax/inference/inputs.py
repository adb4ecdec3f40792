"""Where a fit's features came from, which decides how new rows and variables are read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from lrjax import checks
from lrjax.alignment import check_row_alignment
from lrjax.inference.effects import Change
from lrjax.inference.likelihood import Features


def resolution_of(dtypes: Any) -> float:
    """The coarsest relative precision in which a column was given."""
    names = {str(dtype).lower().removesuffix("[pyarrow]") for dtype in dtypes}
    is_single = bool(names & {"float32", "float"})  # the second is Arrow's name for it
    return float(np.finfo(np.float32 if is_single else np.float64).eps)


class Inputs(Protocol):
    names: list[str]
    resolution: float

    def features(self, new: Any, offset: Any) -> tuple[Features, np.ndarray, pd.Index]:
        """The features of those new rows that are complete, their numbers, and all rows' index."""

    def changes(self) -> Iterator[Change]:
        """A change for each marginal effect."""


@dataclass
class Columns:
    """Features that were given as a matrix.

    Attributes:
        given_names: Those of a frame, which new rows must then match.
    """

    names: list[str]
    given_names: list[Any] | None
    offset_shape: tuple[int, ...] | None
    resolution: float

    def features(self, new: Any, offset: Any) -> tuple[Features, np.ndarray, pd.Index]:
        check_row_alignment(new=new, offset=offset)
        names, X = checks.column_names(new), checks.as_matrix(new)
        if X.shape[1] != len(self.names) or (names and self.given_names not in (None, names)):
            raise ValueError(
                f"The new rows need the fit's {len(self.names)} columns, in their order: "
                f"{checks.listed(self.names)}."
            )
        checks.require_finite(X, "X", names)
        if (offset is None) != (self.offset_shape is None):
            raise ValueError("Give offset= for the new rows if, and only if, the fit had one.")
        if self.offset_shape is not None:
            shape = X.shape[0], *self.offset_shape
            offset = np.asarray(checks.as_row_values(offset, "offset", shape), float)
        index = new.index if hasattr(new, "iloc") else pd.RangeIndex(X.shape[0])
        return Features(X, offset), np.arange(X.shape[0]), index

    def changes(self) -> Iterator[Change]:
        return (Change(name, column) for column, name in enumerate(self.names))

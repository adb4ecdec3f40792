"""The value that a comparison measures gaps from."""

import numpy as np

from lrjax.result import Result, gap_scale

OPTIMUM_TOL = 1e-10


class Baseline:
    """The exact solver's value, until a run goes below it.

    A run can, where the loss has kinks or is not convex. A custom model has only its runs.

    Attributes:
        resolution: The smallest gap that the optimum and the dtype can show.
    """

    def __init__(self, optimum: Result | None, first_value: np.floating) -> None:
        self._is_solved, self.was_beaten = optimum is not None, False
        self.value = float(first_value if optimum is None else optimum.value)
        rounding = 64 * float(np.finfo(first_value.dtype).eps)
        gap = np.inf if optimum is None else float(optimum.gap)
        self.resolution = max(min(gap, OPTIMUM_TOL), rounding)

    def observe(self, values: np.ndarray) -> None:
        lowest = float(values.min())
        if self._relative(lowest) < -max(self.resolution, OPTIMUM_TOL):
            self.value, self.was_beaten = lowest, self._is_solved

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(self._relative(values), self.resolution)

    def _relative(self, values: np.ndarray | float) -> np.ndarray:
        return (np.asarray(values, float) - self.value) / gap_scale(self.value)

"""The search for a step size, the same for every method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lrjax.studies.baseline import Baseline

_MAX_WIDENINGS = 20


@dataclass(frozen=True, eq=False)
class Trial:
    """A step size's outcome; `min` picks the best.

    Attributes:
        curves: The objective for each tuning seed and record; infinite if a run diverged.
    """

    step_size: float
    curves: np.ndarray
    baseline: Baseline

    def gaps(self) -> tuple[float, float]:
        """Geometric means over the seeds: at the end, and over the whole run."""
        curve = np.log(self.baseline.gaps(self.curves)).mean(axis=0)
        return float(np.exp(curve[-1])), float(np.exp(curve.mean()))

    def __lt__(self, other: "Trial") -> bool:
        """The mean gap decides among steps that reach rounding error."""
        return (*self.gaps(), self.step_size) < (*other.gaps(), other.step_size)


def default_grid(centre: float) -> np.ndarray:
    """Seven powers of two around a sound step size."""
    return 2.0 ** (np.round(np.log2(centre)) + np.arange(-3, 4))


def search(attempt: Callable[[float], Trial], grid: np.ndarray, widen: bool) -> list[Trial]:
    """Try the rising `grid`. With `widen`, extend it while the best step is on an edge."""
    trials = [attempt(float(step)) for step in grid]
    for _ in range(_MAX_WIDENINGS if widen and len(grid) > 1 else 0):
        best = min(trials)
        if best is trials[0]:
            trials.insert(0, attempt(float(best.step_size * grid[0] / grid[1])))
        elif best is trials[-1]:
            trials.append(attempt(float(best.step_size * grid[-1] / grid[-2])))
        else:
            break
    return trials

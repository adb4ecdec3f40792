"""Where a run records its history, and how many steps one compiled call may take."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A call is short enough for Ctrl-C and a progress bar. Its work is counted in rows read.
_INTERVAL_SECONDS = 0.2
_FIRST_INTERVAL_MULTIPLICATIONS = 2e7  # some tens of milliseconds
_ROW_OVERHEAD = 100  # multiplications
_MAX_GROWTH = 8


@dataclass(frozen=True)
class RecordSchedule:
    """The union of rising sequences of steps. A `range` among them is never expanded whole."""

    sequences: tuple[Sequence[int], ...] = ()

    @classmethod
    def from_period(cls, total_steps: int, period: int) -> "RecordSchedule":
        """Each multiple of `period`, and the last step."""
        return cls((range(period, total_steps, period), [total_steps]))

    def including(self, steps: Sequence[int]) -> "RecordSchedule":
        return RecordSchedule((*self.sequences, steps))

    def get_steps_after(self, step: int, max_count: int) -> np.ndarray:
        steps: set[int] = set()
        for sequence in self.sequences:
            start = bisect_right(sequence, step)
            steps.update(sequence[start : start + max_count])
        return np.array(sorted(steps)[:max_count], int)


def estimate_row_budget(parameter_count: int) -> float:
    """The rows that a first call may read."""
    return _FIRST_INTERVAL_MULTIPLICATIONS / (parameter_count + _ROW_OVERHEAD)


def update_row_budget(budget: float, row_count: float, seconds: float) -> float:
    """The rows that the next call may read, after one that read `row_count` in `seconds`."""
    return min(row_count * _INTERVAL_SECONDS / seconds, _MAX_GROWTH * budget)

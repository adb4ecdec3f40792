"""What `compare` returns, and the summary of its history."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lrjax import plots
from lrjax.result import Result
from lrjax.studies.tuning import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Comparison:
    """Training methods side by side. A gap is `(objective - optimum) / abs(optimum)`.

    Attributes:
        table: One row for each method, with medians over the seeds.
        history: One row for each method, seed and record.
        tuning: One row for each method and step size tried.
        optimum: The exact solution that gaps are measured from. None for a custom model, whose
            gaps are from the lowest value that any run reached.
        settings: The choices that shaped the comparison, and the device.
    """

    table: pd.DataFrame
    history: pd.DataFrame
    tuning: pd.DataFrame
    optimum: Result | None
    settings: dict[str, Any]

    def plot(self, ax: Any = None) -> "Figure":
        """Draw the gap against epochs and against seconds, on a new figure or on two axes, `ax`."""
        return plots.convergence(self.history, ax)

    def __repr__(self) -> str:
        """The table with a column for each method, which fits a terminal."""
        return self.table.astype(object).map(_cell).T.rename_axis(columns=None).to_string()

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.3g}".format, na_rep="-")


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if np.isnan(value) else f"{value:.3g}"


def summarise(history: pd.DataFrame, gaps: np.ndarray) -> pd.DataFrame:
    """Each method's medians over the seeds. A gap that half of them never reach gets NaN."""
    by_run = ["method", "seed"]
    last = history.groupby(by_run, sort=False).last()
    # The last record of a run that diverged may look respectable.
    runs = pd.DataFrame({"final_gap": last["gap"].mask(last["diverged"], np.inf)})
    for unit, column in ("epochs", "epoch"), ("seconds", "seconds"):
        for gap in gaps:
            name = f"{unit}_to_{np.format_float_scientific(gap, trim='-', exp_digits=1)}"
            first = history[history["gap"] <= gap].groupby(by_run)[column].min()
            runs[name] = first.reindex(runs.index, fill_value=np.inf)
    carried = last.loc[:, "accuracy":].drop(columns="diverged").join(last["seconds"])
    table = runs.join(carried[~last["diverged"]]).groupby("method", sort=False).median()
    table = table.replace(dict.fromkeys(runs.columns[1:], np.inf), np.nan)
    return table.assign(diverged=last["diverged"].groupby("method").sum())


def tuning_table(trials: Mapping[str, list[Trial]], chosen: pd.Series) -> pd.DataFrame:
    rows = [
        (name, trial.step_size, *trial.gaps(), trial.step_size == chosen[name])
        for name, tried in trials.items()
        for trial in tried
    ]
    return pd.DataFrame(rows, columns=["method", "step_size", "final_gap", "mean_gap", "chosen"])

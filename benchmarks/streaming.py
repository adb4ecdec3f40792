"""Fit and predict from a large file, and measure the memory that this takes.

    python -m benchmarks.streaming --gigabytes 8 --folder DIR

Each task runs in a new process, so its seconds include compiling. The file was just written, so
the system may serve it from its cache and not from the disk.
"""

import argparse
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import lrjax
from benchmarks.machine import describe_machine
from benchmarks.memory import own_megabytes, with_own_peak
from benchmarks.problem import TARGET_GAP
from benchmarks.streaming_files import FORMATS, N_FEATURES, ROW_BYTES, chunks
from benchmarks.workloads import with_l2
from lrjax.scale.survey import HELD_BYTES

_FEWEST_ROWS = int(1.25 * HELD_BYTES / ROW_BYTES)  # lrjax would load a smaller file whole
_SMALLER_BY = 16
_BATCH_SIZE = 256


def solve(objective, X, y):
    return lrjax.solve(objective, X, y, tol=TARGET_GAP)


def train(objective, X, y):
    return lrjax.train(objective, X, y, batch_size=_BATCH_SIZE, epochs=1)


def predict(params, objective, X, _):
    return objective.model.predict_proba(params, X)


def objective_for(file):
    return lrjax.Objective(lrjax.logistic(), penalty=lrjax.L2(1 / file.n_rows))


def measure(task, file):
    """A row of the table, and the parameters if the task fits any."""
    X, y = file.open()
    before, began = own_megabytes(), time.perf_counter()
    result, peak = with_own_peak(partial(task, objective_for(file), X, y))
    row = {
        "seconds": time.perf_counter() - began,
        "passes": getattr(X, "rows_read", math.nan) / file.n_rows,
        "own_mb_before": before,
        "own_mb_peak": peak,
    }
    if isinstance(result, np.ndarray):
        return row | {"output_mb": result.nbytes / 1e6, "rows_predicted": len(result)}, None
    outcome = {"status": str(result.status), "steps": int(result.n_iter)}
    return row | outcome | {"value": float(result.value)}, result.params


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def costs(file):
    rows = {}
    rows["solve"], params = in_new_process(measure, solve, file)
    rows[f"train, one epoch of batch {_BATCH_SIZE}"], _ = in_new_process(measure, train, file)
    rows["predict_proba"], _ = in_new_process(measure, partial(predict, params), file)
    return pd.DataFrame.from_dict(rows, orient="index")


def agreement(file):
    """The streamed fit against one in memory. NumPy gives both values, in float64."""
    X, y = map(np.concatenate, zip(*chunks(file.n_rows), strict=True))
    streamed, held = (solve(objective_for(file), *data).params for data in (file.open(), (X, y)))
    judge = with_l2(X.astype(float), y).objective
    value, expected = (judge(p.coef.astype(float), float(p.intercept)) for p in (streamed, held))
    return {
        "relative_value_difference": abs(value / expected - 1),
        "largest_coef_difference": float(np.abs(streamed.coef - held.coef).max()),
    }


@contextmanager
def temporary_file(arguments, gigabytes):
    n_rows = max(round(gigabytes * 1e9 / ROW_BYTES), _FEWEST_ROWS)
    size = f"{n_rows:,} x {N_FEATURES} float32, {n_rows * ROW_BYTES / 1e9:.3g} GB"
    print(f"\n{size}, as {arguments.format}", flush=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        file = FORMATS[arguments.format](Path(folder), n_rows)
        file.write()
        yield file


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=8.0, help="raised if too few to stream")
    parser.add_argument("--folder", type=Path, help="on a disk with room; it is left as it was")
    parser.add_argument("--format", choices=FORMATS, default="npy")
    arguments = parser.parse_args(argv)

    print(describe_machine("pyarrow"))
    with temporary_file(arguments, arguments.gigabytes) as file:
        table = costs(file)
    whole = "own_mb_before", "own_mb_peak", "steps", "output_mb", "rows_predicted"
    counts = dict.fromkeys(whole, "{:,.0f}".format)
    formats = counts | {"value": "{:.7f}".format}
    print(table.to_string(float_format="{:.2f}".format, formatters=formats, na_rep="-"))
    if table["passes"].isna().all():
        print("Passes over a mapped file cannot be counted from outside. --format parquet can.")
    if table["own_mb_peak"].isna().all():
        print("Memory was not measured: this system has no RssAnon in /proc/self/status.")
    with temporary_file(arguments, arguments.gigabytes / _SMALLER_BY) as file:
        differences = agreement(file)
    print("Streamed against in memory:")
    print(pd.Series(differences).to_string(float_format="{:.1e}".format))
    return table, differences


if __name__ == "__main__":
    main()

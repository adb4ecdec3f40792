"""Full-batch, mini-batch and stochastic descent on the CPU and on a GPU, across sizes."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np

import lrjax
from benchmarks.machine import timed
from benchmarks.problem import TARGET_GAP

_ROW_COUNTS = 10_000, 100_000, 1_000_000, 10_000_000
_BATCH_SIZES = {"full-batch": None, "batch 4096": 4096, "batch 256": 256, "SGD": 1}
_SOLVE = "solve"
_EPOCHS = 10
_MAX_STEP_COUNT = 1_000_000  # a step takes a GPU microseconds, whatever its size
_MIN_GAP = 1e-6  # what a float32 history resolves


def _fit(workload, arrays, device, method, epochs=_EPOCHS):
    if method == _SOLVE:
        result = lrjax.solve(workload.objective, *arrays, tol=TARGET_GAP, device=device)
    else:
        options = {"batch_size": _BATCH_SIZES[method], "epochs": epochs, "device": device}
        result = lrjax.train(workload.objective, *arrays, **options)
    return jax.block_until_ready(result)


def _time_fit(workload, arrays, device, method):
    _, seconds, result = timed(partial(_fit, workload, arrays, device, method), 1)
    values = [] if method == _SOLVE else result.history["objective"]
    return {
        "rows": workload.row_count,
        "method": method,
        "platform": device.platform,
        "seconds": seconds,
        "gap": workload.compute_gap(result.params.coef, result.params.intercept),
        "history": [value / workload.optimum - 1 for value in values],
    }


def create_cases(workloads):
    """Each method on each device, with the data already there."""
    arguments = {}
    for row_count in sorted({workloads.scale_rows(count) for count in _ROW_COUNTS}):
        workload = workloads.get_binary(row_count)
        methods = [
            name
            for name, size in _BATCH_SIZES.items()
            if size is None or size < row_count <= size * _MAX_STEP_COUNT / _EPOCHS
        ]
        for device in workloads.cpu, workloads.device:
            arrays = workload.X, workload.y
            if device.platform == "cpu":  # which is faster on NumPy arrays
                arrays = jax.device_get(arrays)
            for method in *methods, _SOLVE:
                name = f"{row_count:,}, {method}, {device.platform}"
                arguments[name] = workload, arrays, device, method
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # compiles them all, before any is timed
        list(pool.map(lambda each: _fit(*each, epochs=1), arguments.values()))
    return {name: partial(_time_fit, *each) for name, each in arguments.items()}


def _compute_speedups(table):
    """The CPU's time over the GPU's, with a row for each size and a column for each method."""
    seconds = table.pivot(index="rows", columns=["platform", "method"], values="seconds")
    return seconds["cpu"] / seconds["gpu"]


def summarize_crossovers(table):
    if "gpu" not in set(table["platform"]):
        return "The device is the CPU, so there is no crossover."
    sentences = []
    for method, speedups in _compute_speedups(table).items():
        wins_from_here = (speedups.dropna() > 1)[::-1].cummin()[::-1]
        size = f"from {wins_from_here.idxmax():,.0f} rows" if wins_from_here.any() else "at no size"
        sentences.append(f"{method}: the GPU wins {size}.")
    return "\n".join(sentences)


def draw_convergence(table):
    """The gap against seconds at each size, and below that the GPU's speedup against the size."""
    sizes = sorted(set(table["rows"]))
    figure = plt.figure(figsize=(11, 6.4), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[1, 0.9])
    colors = {method: f"C{index}" for index, method in enumerate([*_BATCH_SIZES, _SOLVE])}
    panels = top.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, row_count in zip(panels, sizes, strict=True):
        for run in table[table["rows"] == row_count].itertuples():
            gaps = np.maximum(run.history[1:] or [run.gap], _MIN_GAP)
            seconds = run.seconds * np.arange(1, len(gaps) + 1) / len(gaps)
            color, is_cpu = colors[run.method], run.platform == "cpu"
            style = {"color": color, "markerfacecolor": "white" if is_cpu else color}
            axes.loglog(seconds, gaps, "o--" if is_cpu else "o-", markevery=[-1], **style)
        axes.set(title=f"{row_count:,.0f} rows", xlabel="seconds, split evenly by epoch")
    panels[0].set_ylabel("relative gap to the optimum")
    axes = bottom.subplots()
    if "gpu" in set(table["platform"]):
        for method, speedups in _compute_speedups(table).items():
            axes.loglog(speedups.dropna(), "o-", color=colors[method])
    axes.axhline(1, color="gray", linewidth=1)
    axes.set(xlabel="rows", ylabel="CPU time / GPU time", title="The GPU wins above the line")
    for method, color in colors.items():
        axes.plot([], color=color, label=method)
    axes.plot([], "ko-", label="GPU (upper panels)")
    axes.plot([], "ko--", markerfacecolor="white", label="CPU (upper panels)")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure

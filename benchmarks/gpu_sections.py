"""The GPU benchmark's targets. A case is a function that returns one row of a table."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lrjax
from benchmarks import gpu_convergence, gpu_peers
from benchmarks.gpu_data import COLUMN_COUNT
from benchmarks.machine import timed
from benchmarks.problem import TARGET_GAP

_LARGE_ROW_COUNT = 10_000_000
_TRAINING_ROW_COUNT = 204_800
_BATCH_SIZES = 256, 32, 2048
_EPOCHS = 10
_SCAN_UNROLL = 16
_PROBE_GAP = 1e-4
_PROBE_TIMEOUT = 60  # seconds, for the peer
_PROBE_STRENGTH_COUNT = 10


class Section(NamedTuple):
    title: str
    create_cases: Callable  # from Workloads to cases by name, the most important first
    summarize: Callable  # from the table of measured cases to a sentence
    timeout: float  # seconds after which no further case begins
    draw: Callable | None = None  # from that table to a figure


def _time_to_completion(call, repeats):
    return timed(lambda: jax.block_until_ready(call()), repeats)


def _time_solve(workload, tol, repeats=5):
    fit = partial(lrjax.solve, workload.objective, workload.X, workload.y, tol=tol)
    first, warm, best = _time_to_completion(fit, repeats)
    return {
        "warm_seconds": warm,
        "gap": workload.compute_gap(best.params.coef, best.params.intercept),
        "first_seconds": first,
        "steps": best.n_iter,
        "converged": best.converged,
    }


def create_solve_cases(workloads):
    workload = workloads.get_binary(workloads.scale_rows(_LARGE_ROW_COUNT))
    return {"lrjax": partial(_time_solve, workload, TARGET_GAP)} | {
        name: partial(gpu_peers.time_at_largest_tolerance, peer, workload)
        for name, peer in gpu_peers.get_binary_peers().items()
    }


def _compare_with_fastest_peer(table, target_gap):
    peers = table.drop(["lrjax", "lrjax.path"], errors="ignore")
    if "lrjax" not in table.index or peers.empty:
        return "There is no pair to compare."
    if not table.loc["lrjax", "gap"] <= target_gap:
        return "lrjax missed the gap."
    name, seconds = peers["warm_seconds"].idxmin(), table.loc["lrjax", "warm_seconds"]
    sentence = f"lrjax takes {seconds:.3g} s; {name}, {peers['warm_seconds'][name] / seconds:.1f}x"
    if peers["gap"][name] > 1.01 * target_gap:  # it stops on its own, rounded value
        return f"{sentence}, and stops short at a gap of {peers['gap'][name]:.1e}."
    return f"{sentence}."


def summarize_solve(table):
    targets = f"Targets: 0.05 s and 2x, at a gap of {TARGET_GAP}."
    return f"{_compare_with_fastest_peer(table, TARGET_GAP)} {targets}"


def _time_gradient_pass(workload):
    """Two runs that differ only in their number of passes, so that all else cancels."""
    arguments = workload.objective, workload.X, workload.y, optax.sgd(0.1)
    descend = partial(lrjax.train, *arguments, record_every=2**30)
    (_, short_seconds, short), (_, long_seconds, long) = (
        _time_to_completion(partial(descend, epochs=epochs), 3) for epochs in (10, 210)
    )
    seconds = (long_seconds - short_seconds) / (long.n_iter - short.n_iter)
    _, copy_seconds, _ = _time_to_completion(partial(jnp.negative, workload.X), 10)
    # A pass needs to read X once. A copy both reads and writes it.
    pass_rate, copy_rate = workload.X.nbytes / seconds, 2 * workload.X.nbytes / copy_seconds
    return {
        "pass_seconds": seconds,
        "pass_gb_per_second": pass_rate / 1e9,
        "copy_gb_per_second": copy_rate / 1e9,
        "fraction_of_copy_rate": pass_rate / copy_rate,
    }


def create_pass_cases(workloads):
    workload = workloads.get_binary(workloads.scale_rows(_LARGE_ROW_COUNT))
    return {f"{workload.row_count:,} x {COLUMN_COUNT}": partial(_time_gradient_pass, workload)}


def summarize_pass(table):
    fraction = table["fraction_of_copy_rate"].iloc[0]
    return f"A pass runs at {fraction:.0%} of the copy rate. Target: 70%."


def _time_tuning(workload, validation):
    """A first call, with the default grid."""
    arguments = workload.objective, workload.X, workload.y
    options = {"strengths": _PROBE_STRENGTH_COUNT, "validation": validation, "tol": _PROBE_GAP}
    start_time = time.perf_counter()
    fits = lrjax.path(*arguments, **options)
    seconds = time.perf_counter() - start_time
    predicted = workload.objective.model.predict(fits.best.params, validation[0])
    return {
        "first_seconds": seconds,
        "steps": fits.table["n_iter"].sum(),
        "converged": fits.table["converged"].all(),
        "best_index": list(fits.strengths).index(fits.best_strength),
        "accuracy": float((predicted == validation[1]).mean()),
    }


def create_probe_cases(workloads):
    workload, validation = workloads.probe
    return {
        "lrjax": partial(_time_solve, workload, _PROBE_GAP, repeats=1),
        "PyTorch L-BFGS": partial(gpu_peers.time_torch_probe, workload, _PROBE_GAP, _PROBE_TIMEOUT),
        "lrjax.path": partial(_time_tuning, workload, validation),
    }


def summarize_probe(table):
    targets = f"Targets: 5x, at a gap of {_PROBE_GAP}, and 120 s for the path."
    return f"{_compare_with_fastest_peer(table, _PROBE_GAP)} {targets}"


def _time_steps(workload, batch_size):
    arrays, options = (workload.X, workload.y), {"batch_size": batch_size, "epochs": _EPOCHS}
    optimizer = optax.adam(1e-3)
    train = partial(lrjax.train, workload.objective, *arrays, optimizer, **options)
    scan = partial(gpu_peers.train_by_scan, *arrays, workload.strength, optimizer, **options)
    first, warm, run = _time_to_completion(train, 2)
    _, scan_seconds, scan_params = _time_to_completion(scan, 2)
    _, unrolled_seconds, _ = _time_to_completion(partial(scan, unroll=_SCAN_UNROLL), 2)
    return {
        "step_microseconds": 1e6 * warm / run.n_iter,
        "scan_ratio": scan_seconds / warm,
        "unrolled_scan_ratio": unrolled_seconds / warm,
        "gap": workload.compute_gap(run.params.coef, run.params.intercept),
        "scan_gap": workload.compute_gap(*scan_params),
        "first_seconds": first,
    }


def create_step_cases(workloads):
    workload = workloads.get_binary(workloads.scale_rows(_TRAINING_ROW_COUNT))
    sizes = [size for size in _BATCH_SIZES if size < workload.row_count]
    return {f"batch {size}": partial(_time_steps, workload, size) for size in sizes}


def summarize_steps(table):
    plain, unrolled = table["scan_ratio"].min(), table["unrolled_scan_ratio"].min()
    return f"lax.scan takes {plain:.1f}x as long or more; unrolled, {unrolled:.1f}x. Target: 2x."


def _time_sweep(workload):
    """The trials share a seed, and so their batches. The first is also run alone."""
    rates, strengths = np.geomspace(1e-3, 0.1, 16), np.geomspace(workload.strength, 0.1, 16)
    arguments = workload.objective, workload.X, workload.y
    options = {"batch_size": _BATCH_SIZES[0], "epochs": _EPOCHS}
    train = partial(lrjax.train, *arguments, optax.adam(float(rates[0])), **options)
    grid = {"learning_rates": rates, "strengths": strengths}
    _, run_seconds, run = _time_to_completion(train, 2)
    first, warm, trials = timed(partial(lrjax.sweep, *arguments, optax.adam, **grid, **options), 2)
    return {
        "runs": len(trials),
        "one_run_seconds": run_seconds,
        "sweep_seconds": warm,
        "ratio": warm / run_seconds,
        "first_seconds": first,
        "value_difference": abs(trials["value"].iloc[0] / float(run.value) - 1),
    }


def create_sweep_cases(workloads):
    workload = workloads.get_binary(workloads.scale_rows(_TRAINING_ROW_COUNT))
    return {f"{workload.row_count:,} x {COLUMN_COUNT}": partial(_time_sweep, workload)}


def summarize_sweep(table):
    return f"The sweep takes {table['ratio'].iloc[0]:.2f}x the time of one run. Target: at most 3x."


# The timeouts add up to under eight minutes, with a margin, since a case is never cut short.
SECTIONS = {
    "solve": Section("solve and its peers", create_solve_cases, summarize_solve, 70),
    "pass": Section("A gradient pass against a copy", create_pass_cases, summarize_pass, 10),
    "steps": Section("Adam's steps against lax.scan", create_step_cases, summarize_steps, 45),
    "sweep": Section("A sweep of 256 runs against one", create_sweep_cases, summarize_sweep, 15),
    "probe": Section("A linear probe", create_probe_cases, summarize_probe, 130),
    "methods": Section(
        "Full-batch, mini-batch, SGD and solve, on the CPU and on the GPU",
        gpu_convergence.create_cases,
        gpu_convergence.summarize_crossovers,
        130,
        gpu_convergence.draw_convergence,
    ),
}

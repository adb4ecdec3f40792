"""Two real processes, joined over loopback, each with two devices and its own rows."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import optax
import pytest

import lrjax
from tests import reference

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PRELUDE = """
import json, os, sys, jax, numpy as np, optax
process = int(sys.argv[2])
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, process, heartbeat_timeout_seconds=20)
import lrjax
from tests.test_hosts import RIDGE, STEPS, SWEEP, all_rows
whole = all_rows()
X, y, weights = (values[slice(700) if process == 0 else slice(700, None)] for values in whole)
here = {"sample_weight": weights, "device": jax.devices()}
"""
RIDGE = reference.objective_for(2, lrjax.L2(1e-3))
STEPS = {"batch_size": 500, "epochs": 3, "seed": 1}
SWEEP = {"learning_rates": [0.01, 0.1, 1], "seeds": 2, "batch_size": 500, "epochs": 2}


def all_rows():
    """The first host gets one class only, and much lighter rows."""
    X, y = reference.base_data(5000)
    order = np.argsort(y, kind="stable")
    return X[order] * [1, 100, 1] + [0, 0, 1e6], y[order], 1.0 + 9 * (np.arange(5000) >= 700)


def launch(script, folder):
    """Each process's exit status, output and errors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    logs = [[folder / f"{name}{number}" for name in ("out", "err")] for number in range(2)]
    processes = []
    try:
        for number, (out, err) in enumerate(logs):
            command = [sys.executable, "-c", script, address, str(number), "2"]
            with out.open("w") as stdout, err.open("w") as stderr:
                options = {"cwd": folder, "env": environment, "stdout": stdout, "stderr": stderr}
                processes.append(subprocess.Popen(command, **options))
        statuses = [process.wait(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [
        (status, *(log.read_text() for log in own))
        for status, own in zip(statuses, logs, strict=True)
    ]


def test_unequal_shards_give_the_answer_of_one_device(tmp_path):
    script = """
best = lrjax.solve(RIDGE, X, y, **here)
kept = {"checkpoint": f"run{process}.npz", **STEPS, **here}
# One host asks to stop, and both go on from their files.
early = lrjax.train(RIDGE, X, y, callback=lambda _: process == 1, **kept)
run = lrjax.train(RIDGE, X, y, **kept)
table = lrjax.sweep(RIDGE, *whole[:2], optax.sgd, device=jax.devices(), **SWEEP)
errors = []
faults = {"y": y + 2 * process}, {"X": X[:, process:]}, {"X": X * [1, np.nan][process]}
for bad in *faults, {"tol": process / 2}:
    try:
        lrjax.solve(RIDGE, **{"X": X, "y": y, **here, **bad})
    except (ValueError, RuntimeError) as error:
        errors.append(str(error))
print(json.dumps({
    "converged": best.converged, "value": best.value, "early": early.n_iter, "errors": errors,
    "history": run.history.objective.tolist(), "sweep": table.value.tolist(),
}))
"""
    X, y, weights = all_rows()
    history = lrjax.train(RIDGE, X, y, sample_weight=weights, **STEPS).history.objective
    table = lrjax.sweep(RIDGE, X, y, optax.sgd, **SWEEP)
    for number, (status, out, err) in enumerate(launch(PRELUDE + script, tmp_path)):
        assert status == 0, err
        found = json.loads(out.splitlines()[-1])
        assert found["converged"]
        assert found["value"] == pytest.approx(reference.newton(X, y, 1e-3, weights)[0], rel=1e-9)
        assert found["early"] == 10
        np.testing.assert_allclose(found["history"], history, rtol=1e-9)
        np.testing.assert_allclose(found["sweep"], table.value, rtol=1e-9)
        own = ["y is out of range", "number of columns", "missing", "settings"]
        other = ["Process 1 failed", "number of columns", "Process 1 failed", "settings"]
        for error, expected in zip(found["errors"], own if number else other, strict=True):
            assert expected in error


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_dies_the_other_fails(victim, tmp_path):
    script = f"""
def watch(result):
    print("training", flush=True)
    if process == {victim}:
        import threading
        threading.Timer(0.05, os.kill, (os.getpid(), 9)).start()
lrjax.train(RIDGE, X, y, batch_size=1, epochs=1000, callback=watch, **here)
print("finished")
"""
    status, out, err = launch(PRELUDE + script, tmp_path)[1 - victim]
    assert status != 0
    assert "training" in out
    assert "finished" not in out
    assert re.search("Error|Terminating process", err)


def test_the_launch_example(tmp_path):
    page = (ROOT / "docs/scale.md").read_text("utf-8")
    script = re.search(r"```py\n(.*?)```", page, re.DOTALL)[1]
    X, y, _ = all_rows()
    for number, rows in enumerate([slice(700), slice(700, None)]):
        np.savez(tmp_path / f"rows-{number}.npz", X=X[rows], y=y[rows])
    for status, _, err in launch(script, tmp_path):
        assert status == 0, err
    best = lrjax.load(tmp_path / "best.lrjax")
    assert best.value == pytest.approx(reference.newton(X, y, 1e-3)[0], rel=1e-9)

"""The GPU and streaming benchmarks, on a CPU at their smallest."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import streaming
from benchmarks.problem import TARGET_GAP

pytestmark = pytest.mark.slow


def test_the_gpu_benchmark_measures_every_section(tmp_path):
    # In a process of its own, since SciPy reads its array API setting once, on import.
    options = ["--device", "cpu", "--share", "0.0001", "--timeout-factor", "100", "--out", tmp_path]
    command = [sys.executable, "-m", "benchmarks.gpu", *options]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
    solve, passes, steps, sweep, probe, methods = (
        pd.read_csv(tmp_path / f"gpu-{name}.csv", index_col="case")
        for name in ("solve", "pass", "steps", "sweep", "probe", "methods")
    )
    for table in passes, steps, sweep, methods:
        assert set(table["outcome"]) == {"measured"}
    assert {"lrjax", "scikit-learn lbfgs", "PyTorch L-BFGS, history 10"} <= set(solve.index)
    for table, target_gap in (solve, TARGET_GAP), (probe.drop("lrjax.path"), 1e-4):
        measured = table[table["outcome"] == "measured"]  # the peers need PyTorch
        assert len(measured) == (len(table) if find_spec("torch") else 1)
        assert measured.loc["lrjax", "converged"]
        assert (measured["gap"].abs() <= target_gap).all()
    assert probe.loc["lrjax.path", "accuracy"] > 0.4
    np.testing.assert_allclose(steps["gap"], steps["scan_gap"], rtol=0.5)
    assert (tmp_path / "gpu-methods.png").exists()
    assert sweep["runs"].item() == 256
    assert sweep["value_difference"].item() < 1e-5
    assert methods["gap"].between(-1e-9, 0.1).all()
    assert methods.index.str.contains("SGD").any()


@pytest.mark.parametrize("kind", ["npy", "parquet"])
def test_the_streaming_benchmark_agrees_with_a_fit_in_memory(kind, tmp_path):
    options = ["--gigabytes", "0.17", "--format", kind, "--folder", str(tmp_path)]
    table, differences = streaming.main(options)
    solved, trained, predicted = (row for _, row in table.iterrows())
    assert (solved["status"], trained["status"]) == ("converged", "finished")
    assert 0 < trained["value"] / solved["value"] - 1 < 0.01
    assert solved["value"] < 0.7 * np.log(2)  # chunks from different models would give noise
    assert predicted["rows_predicted"] == 425_000
    assert differences["relative_value_difference"] <= TARGET_GAP
    assert differences["largest_coef_difference"] < 1e-2
    if kind == "parquet":
        assert predicted["passes"] == 1 < solved["passes"]
    if sys.platform == "linux":
        assert solved["own_mb_peak"] > solved["own_mb_before"] > 0
    assert not any(tmp_path.iterdir())

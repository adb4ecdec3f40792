"""Full-batch, SGD and mini-batch descent, each tuned, across data sizes and batch sizes."""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pandas as pd

import lrjax
from benchmarks.machine import describe_machine
from benchmarks.workloads import correlated


def compare_at(n_rows, arguments):
    workload = correlated(n_rows, arguments.features)
    objective = lrjax.Objective(lrjax.logistic(), penalty=lrjax.L2(workload.strength))
    methods = {"full-batch": lrjax.Method()} | {
        f"batch {size}": lrjax.Method(batch_size=size)
        for size in arguments.batch_sizes
        if size < n_rows
    }
    return lrjax.compare(
        objective, workload.X, workload.y, methods, epochs=arguments.epochs, seeds=arguments.seeds
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 20_000, 400_000])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 32, 512])
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    arguments = parser.parse_args(argv)

    print(describe_machine())
    figure = plt.figure(figsize=(10, 3.2 * len(arguments.rows)), layout="constrained")
    panels = figure.subfigures(len(arguments.rows), squeeze=False)[:, 0]
    tables = {}
    for n_rows, panel in zip(arguments.rows, panels, strict=True):
        with jax.default_device(jax.devices(arguments.device)[0]):
            race = compare_at(n_rows, arguments)
        title = f"{n_rows:,} rows, {arguments.features} columns, on {race.settings['device']}"
        print(f"\n{title}\n{race}", flush=True)
        race.plot(panel.subplots(1, 2, sharey=True))
        panel.suptitle(title)
        tables[n_rows] = race.table
    arguments.out.mkdir(parents=True, exist_ok=True)
    pd.concat(tables, names=["rows"]).to_csv(arguments.out / "convergence.csv")
    figure.savefig(arguments.out / "convergence.png", dpi=110)


if __name__ == "__main__":
    main()

"""Measure lrjax on a GPU against its targets, in under eight minutes.

    python -m benchmarks.gpu
    python -m benchmarks.gpu --device cpu --share 0.002

The second form runs every section small, to check the benchmark where there is no GPU.
"""

import argparse
import os
import time
import traceback
from pathlib import Path

import pandas as pd

from benchmarks.machine import describe_hardware, describe_machine


def measure_cases(cases, deadline):
    """A row for each case. After `deadline`, no further case begins."""
    rows = {}
    for name, case in cases.items():
        if rows and time.perf_counter() > deadline:
            rows[name] = {"outcome": "skipped: out of time"}
            continue
        try:
            rows[name] = {"outcome": "measured"} | case()
        except ModuleNotFoundError as error:
            rows[name] = {"outcome": f"skipped: {error.name} is not installed"}
        except Exception as error:  # time on a GPU is scarce, so the other cases still run
            traceback.print_exc()
            rows[name] = {"outcome": f"failed: {type(error).__name__}"}
    return pd.DataFrame(rows.values(), pd.Index(rows, name="case"))


def run_section(section, workloads, timeout_factor, output_stem):
    """Print the section's table, write its files, and return the table."""
    start_time = time.perf_counter()
    deadline = start_time + timeout_factor * section.timeout
    table = measure_cases(section.create_cases(workloads), deadline)
    table.assign(device=workloads.device.device_kind).to_csv(output_stem.with_suffix(".csv"))
    measured = table[table["outcome"] == "measured"]
    printed = table.drop(columns=["history", "rows", "method", "platform"], errors="ignore")
    print(f"\n{section.title} ({time.perf_counter() - start_time:.0f} s)")
    print(printed.to_string(float_format="{:.3g}".format, na_rep="", index_names=False))
    print(section.summarize(measured) if len(measured) else "Nothing was measured.", flush=True)
    if section.draw is not None and len(measured):
        section.draw(measured).savefig(output_stem.with_suffix(".png"), dpi=110)
    return table


def parse_arguments(argv, sections):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="gpu")
    parser.add_argument("--share", type=float, default=1.0, help="fraction of the full row counts")
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--timeout-factor", type=float, default=1.0)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    return parser.parse_args(argv)


def main(argv=None):
    # The imports wait for these. By default JAX takes most of the card, and PyTorch needs some.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["SCIPY_ARRAY_API"] = "1"
    import jax

    from benchmarks.gpu_data import Workloads
    from benchmarks.gpu_sections import SECTIONS
    from lrjax.devices import as_devices

    arguments = parse_arguments(argv, SECTIONS)
    (device,) = as_devices(arguments.device)
    workloads, failed = Workloads(device, arguments.share), []
    print(describe_hardware(), describe_machine("scikit-learn", "torch"), sep="\n")
    print(f"Measuring on: {device.device_kind}")
    if device.platform == "cpu" or arguments.share != 1:
        print("The targets are for an H100 at full size, so they do not apply to this run.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.sections:
        output_stem = arguments.out / f"gpu-{name}"
        with jax.default_device(device):
            table = run_section(SECTIONS[name], workloads, arguments.timeout_factor, output_stem)
        if table["outcome"].str.startswith("failed").any():
            failed.append(name)
    if failed:
        raise SystemExit(f"Cases failed in: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

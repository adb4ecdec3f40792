"""What a loop over 50 numbers of rows compiles and keeps. `benchmarks.limits` runs this."""

import json
import sys

import jax
import numpy as np

from benchmarks import adapters
from benchmarks.memory import resident_megabytes
from benchmarks.problem import TARGET_GAP
from benchmarks.workloads import dense_data, with_l2


def main(share):
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )

    def fit(n_rows):
        adapters.lrjax(with_l2(X[:n_rows], y[:n_rows]), TARGET_GAP)
        return sum(event.endswith("backend_compile_duration") for event in events)

    most = max(int(100_000 * share), 1_000)
    X, y = dense_data(most, 20)
    first, *later = np.linspace(most // 10, most, 50).astype(int)
    at_first, before = fit(first), resident_megabytes()
    in_all = max(map(fit, later))
    return {
        "compilations in the first fit": at_first,
        "compilations in the other fits": in_all - at_first,
        "memory kept by the other fits (MB)": resident_megabytes() - before,
    }


if __name__ == "__main__":
    print(json.dumps(main(float(sys.argv[1]))))

"""One contender's fits at one setting, alone in a process that has fitted nothing before.

That process needs only NumPy, SciPy and the contender. This program imports a library once, then
forks a process for each order on its input; `benchmarks.track` sends them.
"""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import pickle
import platform
import signal
import sys
import time
import traceback
import warnings
from functools import lru_cache
from importlib.metadata import version

import numpy as np

from benchmarks import ladder
from benchmarks.contenders import CONTENDERS
from benchmarks.memory import watch_peak
from benchmarks.problem import worst_gap

_WARM_SECONDS = 0.5
_WARM_FITS = 3
_CLEAR_LOSS = 1.3  # times the seconds to beat
_COMPILING_SECONDS = 60.0


def _can_fork(name):
    """JAX's threads would not survive it, nor do macOS's libraries."""
    return sys.platform == "linux" and name != "lrjax"


class Heat:
    def __init__(self, workload, name, setting, cap, seconds_to_beat):
        self.workload, self.contender, self.setting = workload, CONTENDERS[name], setting
        self.cap, self.seconds_to_beat = cap, seconds_to_beat
        self.cold = True

    def _timed(self, tol):
        compiling = self.cold and self.contender.library.compiles
        # This watchdog ends the process even from inside compiled code.
        faulthandler.dump_traceback_later(self.cap + compiling * _COMPILING_SECONDS, exit=True)
        began = time.perf_counter()
        answer = self.contender.fit(self.workload, tol, **self.setting)
        seconds = time.perf_counter() - began
        faulthandler.cancel_dump_traceback_later()
        self.cold = False
        return seconds, answer

    def search(self, probes, optima):
        """Go on from `probes`. Each is announced first, in case the watchdog ends it."""
        rungs, likely = self.contender.tolerances, self.contender.likely_tol
        while tol := ladder.next_tolerance(rungs, likely, probes, self.seconds_to_beat):
            probes.append({"tol": tol, "cold": self.cold})
            yield probes
            seconds, answer = self._timed(tol)
            probes[-1] |= {
                "seconds": seconds,
                "gap": worst_gap(self.workload.values(answer), optima),
            }
            yield probes

    def measure(self, tol):
        peak = watch_peak()
        first, answer = self._timed(tol)
        times = [self._timed(tol)[0]]
        while not self._is_settled(times):
            times.append(self._timed(tol)[0])
        megabytes = peak()  # before the judge adds its own
        last_coef = answer.coef[-1] if self.workload.task == "path" else answer.coef
        yield {
            "warm_seconds": min(times),
            "first_seconds": first,
            "peak_mb": megabytes,
            "tol": tol,
            "values": self.workload.values(answer),
            "strength": float(answer.strength or self.workload.strength),
            "non_zero": int(np.count_nonzero(last_coef)),
            "versions": _versions(self.contender.library),
        }

    def _is_settled(self, times):
        if min(times) > _CLEAR_LOSS * self.seconds_to_beat:
            return sum(times) > _WARM_SECONDS / 10
        return len(times) >= _WARM_FITS - (min(times) > 1) and sum(times) > _WARM_SECONDS


def _versions(library):
    if library.distribution == "lrjax":  # which may be a checkout, and not installed
        own = ", ".join(f"{n} {sys.modules[n].__version__}" for n in ("lrjax", "jax", "optax"))
    else:
        own = f"{library.distribution} {version(library.distribution)}"
    numerics = f"NumPy {version('numpy')}, SciPy {version('scipy')}"
    return f"{own} (Python {platform.python_version()}, {numerics})"


@lru_cache(maxsize=1)
def _load(file):
    with open(file, "rb") as stored:
        return pickle.load(stored)


def _obey(workload, order, replies):
    try:
        job = getattr(Heat(workload, **order["heat"]), order["job"])
        for reply in job(**order["arguments"]):
            print(json.dumps(reply), file=replies, flush=True)
    except Exception:
        traceback.print_exc()


def main(name):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no reply
    for module in CONTENDERS[name].library.modules:
        importlib.import_module(module)
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        order = json.loads(line)
        workload = _load(order["file"])
        if not _can_fork(name):
            return _obey(workload, order, replies)
        gc.freeze()  # or a child's collector would copy every page, within its first call
        if not (child := os.fork()):
            os.setpgid(0, 0)
            _obey(workload, order, replies)
            os._exit(0)
        os.waitpid(child, 0)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGTERM)  # any workers that it left
        print(file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

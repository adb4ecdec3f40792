"""The optima that gaps are measured from. The race checks that no peer goes below them."""

import hashlib
import json
import warnings
from dataclasses import replace

from benchmarks import adapters


def optima_finder(workload, pickled, cache):
    """A function from a strength to the least values of `workload.values`, kept in a file.

    `pickled` is the workload's file, whose digest tells when a kept value is of other data.
    """
    with open(pickled, "rb") as file:
        digest = hashlib.file_digest(file, "sha1").hexdigest()

    def optima(strength):
        known = json.loads(cache.read_text()) if cache.exists() else {}
        if (key := f"{digest} {float(strength)!r}") not in known:
            exact = replace(workload.plain(), strength=strength, n_resamples=None, batch_size=None)
            if workload.task == "cross-validation":
                exact = replace(exact, strengths=None, folds=None)
            with warnings.catch_warnings():
                warnings.simplefilter("default")  # rounding may stop it short of so small a gap
                known[key] = exact.values(adapters.lrjax(exact, 1e-12))
            cache.write_text(json.dumps(known))
        return known[key]

    return optima

"""Time the estimators' prediction beside scikit-learn's, on numbers of rows not met before.

python -m benchmarks.estimators
"""

import argparse
import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import lrjax
from benchmarks.machine import describe_machine

FORMS = {
    "array": lambda X: X,
    "DataFrame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": lambda X: sparse.csr_array(X * (X > 1)),
}
_REPEATS = 15


def seconds(predict: Callable, X: object) -> float:
    began = time.perf_counter()
    predict(X)
    return time.perf_counter() - began


def main(argv: Sequence[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 200_000])
    parser.add_argument("--features", type=int, default=30)
    parser.add_argument("--classes", type=int, nargs="+", default=[2, 10])
    arguments = parser.parse_args(argv)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(max(*arguments.rows, 600) + _REPEATS, arguments.features))
    ratios = {}
    for n_classes in arguments.classes:
        y = np.arange(600) % n_classes
        for form, convert in FORMS.items():
            pair = [
                kind().fit(convert(X[:600]), y)
                for kind in (LogisticRegression, lrjax.LogisticRegression)
            ]
            for n_rows in arguments.rows:
                inputs = [convert(X[: n_rows + more * (n_rows > 1)]) for more in range(_REPEATS)]
                for method in "predict", "predict_proba":
                    times = [[seconds(getattr(m, method), rows) for m in pair] for rows in inputs]
                    theirs, ours = np.median(times, axis=0)
                    ratios.setdefault((n_classes, form, method), {})[n_rows] = theirs / ours
    table = pd.DataFrame(ratios).T.rename_axis(["classes", "input", "method"])
    print(f"{describe_machine()}\nscikit-learn / lrjax, by rows\n{table.round(1)}")
    return table


if __name__ == "__main__":
    main()

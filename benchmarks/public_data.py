"""Solve each public data set as it comes, under L2 and under L1, with default settings.

Gaps get the column's median, text is one-hot encoded, and units stay raw. The strength is the one
that scikit-learn calls C = 1, which on raw units is weak, and so hard. Each fit has a process to
itself, so its time includes compiling and its memory includes Python, JAX and the data.
"""

import argparse
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

# Each file's label column. In a table with no header it is the last.
TABLES = {
    "pima.csv": "Outcome",
    "testSet.txt": None,
    "horseColicTraining.txt": None,
    "horseColicTest.txt": None,
    "ucla_binary.csv": "admit",
    "ucla_ologit.csv": "apply",
    "hsbdemo.csv": "prog",
    "saheart.csv": "chd",
    "endometrial.csv": "HG",
    "sex2.csv": "case",
    "titanic.csv": "Survived",
    "adult.csv.gz": "income",
    "bank_marketing.csv.gz": "y",
    "give_me_some_credit.csv.gz": "SeriousDlqin2yrs",
    "covtype_20k.csv.gz": "cover_type",
    "letter.csv.gz": "lettr",
}
ARRAYS = ["madelon.npz", "arcene.npz", "leukemia_7129.npz", "mnist.npz"]
SPARSE = ["a9a.svm.bz2", "reuters.svm.bz2", "news20.svm.bz2"]


def data_file(name):
    """A file in the folder that LRJAX_DATA names."""
    if "LRJAX_DATA" not in os.environ:
        raise FileNotFoundError(f"set LRJAX_DATA to a folder that holds {name}")
    return Path(os.environ["LRJAX_DATA"]) / name


def load(name):
    """X, and the classes numbered from 0."""
    if name in SPARSE:
        from sklearn.datasets import load_svmlight_file

        X, y = load_svmlight_file(data_file(name))
    elif name in ARRAYS:
        with np.load(data_file(name)) as arrays:
            X, y = arrays["X"], arrays["y"]
    else:
        layout = {} if TABLES[name] else {"sep": "\t", "header": None}
        table = pd.read_csv(data_file(name), **layout).drop(columns="split", errors="ignore")
        y = table.pop(TABLES[name] or table.columns[-1])
        X = pd.get_dummies(table, dtype=float)
        X = X.fillna(X.median())
    return X, pd.factorize(y, sort=True)[0]


def fit(name, penalty):
    import lrjax

    X, y = load(name)
    model = lrjax.logistic() if y.max() == 1 else lrjax.softmax(y.max() + 1)
    objective = lrjax.Objective(model, penalty=getattr(lrjax, penalty)(1 / len(y)))
    began = time.perf_counter()
    result = lrjax.solve(objective, X, y)
    return result, time.perf_counter() - began


def report(name, penalty):
    result, seconds = fit(name, penalty)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return (
        f"{name:28}{penalty}  {result.status!s:10} gap {result.gap:7.1e}  {seconds:7.1f} s"
        f"{megabytes:7.0f} MB  {np.count_nonzero(result.params.coef)} non-zero"
    )


def main(argv=None):
    names = [*TABLES, *SPARSE, *ARRAYS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs="+", choices=names, default=names)
    parser.add_argument("--penalties", nargs="+", choices=["L2", "L1"], default=["L2", "L1"])
    arguments = parser.parse_args(argv)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in arguments.files:
            for penalty in arguments.penalties:
                print(pool.submit(report, name, penalty).result(), flush=True)


if __name__ == "__main__":
    main()

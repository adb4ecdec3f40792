"""Time a fit with its table of inference beside statsmodels's, warm, on correlated columns.

python -m benchmarks.inference
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import lrjax
from benchmarks.generators import correlated_columns, labels
from benchmarks.machine import describe_machine, timed


def printed(fit):
    """The standard errors, once the whole table has been made."""
    str(fit if isinstance(fit, lrjax.Summary) else fit.summary())
    return np.asarray(fit.table["se"] if isinstance(fit, lrjax.Summary) else fit.bse)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--features", type=int, default=100)
    arguments = parser.parse_args(argv)
    rng = np.random.default_rng(0)
    X = correlated_columns(rng, arguments.rows, arguments.features, 0.8)
    y = labels(rng, X)
    with_ones, frame = sm.add_constant(X), pd.DataFrame(X).add_prefix("x")
    formula, frame = f"y ~ {' + '.join(frame)}", frame.assign(y=y)
    calls = {
        "arrays": (
            lambda: lrjax.summarize(lrjax.Objective(lrjax.logistic()), X, y),
            lambda: sm.Logit(y, with_ones).fit(disp=0),
        ),
        "formula": (
            lambda: lrjax.regress(formula, frame),
            lambda: smf.logit(formula, frame).fit(disp=0),
        ),
    }
    rows = {}
    for name, pair in calls.items():
        (first, ours, se), (_, theirs, their_se) = (
            timed(lambda f=fit: printed(f()), 5) for fit in pair
        )
        rows[name] = {
            "statsmodels": theirs,
            "lrjax": ours,
            "ratio": theirs / ours,
            "first_call": first,
            "se_difference": abs(se / their_se - 1).max(),
        }
    table = pd.DataFrame(rows).T
    print(f"{describe_machine('statsmodels')}\n{table.to_string(float_format='{:.3g}'.format)}")
    return table


if __name__ == "__main__":
    main()

"""Time a sweep and a hand-written loss, each beside what it should beat or match.

python -m benchmarks.many_fits
"""

import argparse
from itertools import product

import jax
import numpy as np
import optax
import pandas as pd

import lrjax
from benchmarks.generators import correlated_columns, labels
from benchmarks.machine import describe_machine, timed


def correlated_data(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = correlated_columns(rng, n_rows, n_features, 0.8)
    return X, labels(rng, X)


def ridge(strength, loss=None):
    return lrjax.Objective(lrjax.logistic(), loss, lrjax.L2(strength))


def sweep(n_rows, batch_size, epochs):
    X, y = correlated_data(n_rows, 50)
    rates, strengths = np.geomspace(1e-3, 0.1, 8), np.geomspace(1e-4, 0.1, 8)
    options = {"batch_size": batch_size, "epochs": epochs}

    def singly():  # recording only the end, as a sweep does
        for rate, strength in product(rates, strengths):
            lrjax.train(ridge(strength), X, y, optax.adam(rate), record_every=2**30, **options)

    grid = {"learning_rates": rates, "strengths": strengths}
    return singly, lambda: lrjax.sweep(ridge(1.0), X, y, optax.adam, **grid, **options)


def hand_written(fit, n_rows, **options):
    X, y = correlated_data(n_rows, 50)

    def loss(score, label):
        return jax.nn.softplus(score) - label * score

    return [
        lambda loss=loss: fit(ridge(1 / n_rows, loss), X, y, **options) for loss in (None, loss)
    ]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=1.0, help="of the full sizes")
    share = parser.parse_args(argv).share
    few, many = int(20_000 * share), int(400_000 * share)
    pairs = {
        "sweep, batches of 32 / single runs": sweep(few, 32, 5),
        "sweep, full batches / single runs": sweep(few, None, 50),
        "solve, own loss / built in": hand_written(lrjax.solve, many),
        "train, own loss / built in": hand_written(lrjax.train, many, batch_size=32, epochs=5),
    }
    rows = {}
    for name, (other, ours) in pairs.items():
        (_, baseline, _), (first, warm, _) = timed(other, 3), timed(ours, 3)
        rows[name] = {
            "other": baseline,
            "this": warm,
            "ratio": baseline / warm,
            "first_call": first,
        }
    table = pd.DataFrame(rows).T
    print(f"{describe_machine()}\n{table.to_string(float_format='{:.3g}'.format)}")
    return table


if __name__ == "__main__":
    main()

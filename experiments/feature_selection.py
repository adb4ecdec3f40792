"""L1 as feature selection: add columns of noise, and see what repeated hold-out fits keep."""

import warnings

import command_line
import data_file
import figures
import numpy as np
import pandas as pd
import sklearn.linear_model
from scipy.special import expit
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import scale

import lrjax

LASSO = {"l1_ratio": 1, "class_weight": "balanced"}
CS = 2.0 ** np.arange(-6, 7)


def main(out, file=None, noise_columns=30, repeats=100):
    rng = np.random.default_rng(0)
    X, y = data_file.read(file) if file else generate(rng)
    fits = fit_all_rows(X, y, C=2)
    print("All rows, at C = 2:", fits.round(4), sep="\n")

    # L1 favours columns in large units, so all get the same.
    padded = scale(np.c_[X, rng.normal(size=(len(X), noise_columns))])
    splits = StratifiedShuffleSplit(repeats, test_size=0.3, random_state=0)
    search = lrjax.LogisticRegressionCV(Cs=CS, cv=splits, scoring="balanced_accuracy", **LASSO)
    search.fit(padded, y)
    is_kept = search.coefs_paths_[:, 0, :, 0, :-1] != 0  # splits x Cs x columns
    table = pd.DataFrame(
        {
            "features kept": is_kept[..., : X.shape[1]].mean(axis=(0, 2)),
            "noise kept": is_kept[..., X.shape[1] :].mean(axis=(0, 2)),
            "balanced accuracy": search.scores_[:, 0].mean(axis=0),
            "standard deviation": search.scores_[:, 0].std(axis=0),
        },
        index=pd.Index(CS, name="C"),
    )
    print(f"\nWith {noise_columns} columns of noise, over {repeats} splits:\n{table.round(3)}")
    best = table.loc[search.C_]
    print(
        f"\nHeld-out balanced accuracy peaks at C = {search.C_:g}, where fits keep "
        f"{best['features kept']:.0%} of the features and {best['noise kept']:.0%} of the noise."
    )

    figures.save(draw(table), out / "feature_selection.png")
    return fits, table


def generate(rng, rows=128):
    """Two features that matter, and a positive class in the minority."""
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x1", "x2"])
    return X, rng.binomial(1, expit(X @ [3, -2] - 2.5))


def fit_all_rows(X, y, C):
    model = lrjax.LogisticRegression(C=C, **LASSO).fit(X, y)
    with_ones = lrjax.LogisticRegression(C=C, fit_intercept=False, **LASSO)
    fits = {
        "free intercept": np.r_[model.coef_[0], model.intercept_],
        "penalised intercept": with_ones.fit(np.c_[X, np.ones(len(X))], y).coef_[0],
    }
    peer = sklearn.linear_model.LogisticRegression(
        alpha=1 / C, solver="liblinear", tol=1e-8, max_iter=10_000, random_state=0, **LASSO
    )
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # a deprecated solver
        peer.fit(X, y)
    fits["LIBLINEAR"] = np.r_[peer.coef_[0], peer.intercept_]
    return pd.DataFrame(fits, index=[*X.columns, "intercept"]).T


def draw(table):
    figure = figures.new(10, 3.8)
    kept, accuracy = figure.subplots(1, 2)
    kept.plot(table["features kept"], label="Features", **figures.look(0))
    kept.plot(table["noise kept"], label="Noise", **figures.look(1))
    mean, deviation = table["balanced accuracy"], table["standard deviation"]
    look = figures.look(0, color="black")
    accuracy.errorbar(table.index, mean, deviation, label="Mean ± standard deviation", **look)
    for ax, name in (kept, "Share of columns kept"), (accuracy, "Held-out balanced accuracy"):
        figures.label(ax, "C (the penalty weakens to the right)", name, xscale="log")
        ax.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    command_line.run(main)

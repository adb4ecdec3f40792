"""Diagnosis from raw measurements: the optimum, and where scikit-learn's L-BFGS stops."""

import warnings

import command_line
import data_file
import figures
import numpy as np
import pandas as pd
import sklearn.linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

import lrjax


def main(out, file=None):
    X, y = data_file.read(file) if file else breast_cancer()
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, random_state=100)

    exact = lrjax.LogisticRegression(C=1).fit(X_train, y_train)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # reported below
        peer = sklearn.linear_model.LogisticRegression().fit(X_train, y_train)  # also C = 1
    models = {"Optimum": exact, "scikit-learn's L-BFGS": peer}
    reports = {name: lrjax.evaluate(y_test, m.predict_proba(X_test)) for name, m in models.items()}

    table = pd.DataFrame(
        {
            "steps": model.n_iter_[0],
            "objective": objective(model, X_train, y_train),
            "confusion": reports[name].confusion.to_numpy().tolist(),
            **reports[name].metrics[["accuracy", "roc_auc"]],
        }
        for name, model in models.items()
    ).set_axis(list(models))
    print(reports["Optimum"], table.round(4).to_string(), sep="\n\n")
    optimum, reached = table["objective"]
    print(
        f"\nL-BFGS took {peer.n_iter_[0]} steps, of a limit of {peer.max_iter}, and ended "
        f"{reached / optimum - 1:.1%} above the optimum of the same objective."
    )

    figures.save(draw(reports), out / "diagnosis.png")
    return table


def breast_cancer():
    X, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return X, 1 - is_benign


def objective(model, X, y):
    """What both minimise at C = 1, divided by the number of rows."""
    margins = (2 * y - 1) * model.decision_function(X)
    return (np.logaddexp(0, -margins).sum() + (model.coef_**2).sum() / 2) / len(y)


def draw(reports):
    figure = figures.new(9.5, 8)
    matrices, (roc, precision_recall) = figure.subplots(2, 2)
    for ax, (name, report) in zip(matrices, reports.items(), strict=True):
        lrjax.plots.confusion(report, ax=ax).set_title(name)
        lrjax.plots.roc(report, label=name, ax=roc)
        lrjax.plots.precision_recall(report, label=name, ax=precision_recall)
    return figure


if __name__ == "__main__":
    command_line.run(main)

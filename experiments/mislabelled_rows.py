"""Find mislabelled rows by their influence: the slope of held-out loss in each row's weight."""

from itertools import product

import command_line
import figures
import jax
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import lrjax

MODEL = lrjax.logistic()
RIDGE = lrjax.Objective(MODEL, penalty=lrjax.L2(0.01))
MISTAKES = ["Scattered mistakes", "One digit always wrong"]
RANKINGS = ["Influence", "Own loss", "Loss under a trusted fit", "Random order"]
CHECKED = range(0, 21, 2)  # per cent of the training rows
BUDGET = 10  # about as many as are wrong


def main(out, rows=800, trusted_rows=100, repeats=20):
    rng = np.random.default_rng(0)
    pixels, digits = load_digits(return_X_y=True)
    records = []
    for mistakes, repeat in product(MISTAKES, range(repeats)):
        parts = np.split(rng.permutation(len(digits)), [rows, rows + trusted_rows])
        # The task is odd against even.
        (X, truth), trusted, test = ((pixels[part] / 16, digits[part] % 2) for part in parts)
        is_wrong = digits[parts[0]] == repeat % 10
        if mistakes == "Scattered mistakes":
            is_wrong = rng.permutation(is_wrong)
        y = truth ^ is_wrong
        for ranking in RANKINGS:
            for checked, mended, params in mend(rng, ranking, X, y, truth, trusted):
                found = (mended != y)[is_wrong].mean()
                accuracy = (margins(params, *test) > 0).mean()
                records.append((mistakes, ranking, checked, found, accuracy))

    keys = ["mistakes", "ranking", "checked"]
    scores = pd.DataFrame(records, columns=[*keys, "found", "accuracy"])
    table = scores.groupby(keys, sort=False).agg(["mean", "sem"])
    within_budget = table.xs(BUDGET, level="checked")
    print(f"After checking {BUDGET}% of the rows, over {repeats} splits:")
    print(within_budget.round(3), end="\n\n")
    for mistakes in MISTAKES:
        found = within_budget["found", "mean"][mistakes]
        rival = found.drop("Influence").idxmax()
        print(
            f"{mistakes}: influence finds {found['Influence']:.0%}, and the best other ranking, "
            f"{rival!r}, finds {found[rival]:.0%}."
        )

    figures.save(draw(table), out / "mislabelled_rows.png")
    return table


@jax.jit
def influence_and_fit(X, y, trusted):
    """For each row, how fast the trusted rows' loss rises with its weight; and the fit itself."""

    def trusted_loss(weights):
        best = lrjax.solve(RIDGE, X, y, sample_weight=weights)
        return lrjax.Objective(MODEL)(best.params, *trusted), best.params

    return jax.grad(trusted_loss, has_aux=True)(np.ones(len(y)))


def mend(rng, ranking, X, y, truth, trusted):
    """Check the most suspect rows in rounds. After each, correct their labels and fit again."""
    _, trusted_fit = influence_and_fit(*trusted, trusted)  # so that a baseline has those rows too
    is_checked = np.zeros(len(y), bool)
    for checked in CHECKED:
        y = np.where(is_checked, truth, y)
        influence, params = influence_and_fit(X, y, trusted)
        yield checked, y, params
        if ranking == "Influence":
            suspicion = np.asarray(influence)
        elif ranking == "Random order":
            suspicion = rng.random(len(y))
        else:  # a row's loss rises as its margin falls
            suspicion = -margins(params if ranking == "Own loss" else trusted_fit, X, y)
        order = np.argsort(np.where(is_checked, -np.inf, suspicion))[::-1]
        is_checked[order[: round(len(y) * CHECKED.step / 100)]] = True


def margins(params, X, y):
    return (2 * y - 1) * (X @ np.asarray(params.coef) + np.asarray(params.intercept))


def draw(table):
    figure = figures.new(10, 7)
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    names = {"found": "Share of mistakes found", "accuracy": "Test accuracy after mending them"}
    for ax, (measure, mistakes) in zip(grid.flat, product(names, MISTAKES), strict=True):
        for number, ranking in enumerate(RANKINGS):
            curve = table[measure].xs(mistakes).xs(ranking)
            look = figures.look(number, label=ranking, elinewidth=1)
            ax.errorbar(curve.index, curve["mean"], 2 * curve["sem"], **look)
        figures.label(ax, "Training rows checked (%)", f"{names[measure]}\n± 2 standard errors")
        ax.set(title=mistakes if measure == "found" else None, xticks=CHECKED)
        ax.label_outer()
    keys = ax.get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=4, handlelength=3.5)
    return figure


if __name__ == "__main__":
    command_line.run(main)

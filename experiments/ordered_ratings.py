"""Ratings from one to five: the ordinal model against softmax, when it holds and when it fails."""

from itertools import product

import command_line
import figures
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import lrjax

MODELS = {"Ordinal": lrjax.ordinal(5), "Softmax": lrjax.softmax(5)}
# How strongly the first feature drives ratings to both extremes, which no ordinal model can say.
POLARISATION = {"Proportional odds": 0.0, "A polarising feature": 0.7}
COEF = np.linspace(0, 1, 10)
CUTPOINTS = [-2.2, -0.7, 0.7, 2.2]


def main(out, rows=(60, 120, 250, 500, 2000), repeats=20):
    rng = np.random.default_rng(0)
    records = []
    for (ratings, polarisation), size, _ in product(POLARISATION.items(), rows, range(repeats)):
        training, test = generate(rng, size, polarisation), generate(rng, 2000, polarisation)
        losses = {name: held_out_loss(model, training, test) for name, model in MODELS.items()}
        records.append({"ratings": ratings, "rows": size, **losses})

    scores = pd.DataFrame(records).eval("Difference = Ordinal - Softmax")
    table = scores.groupby(["ratings", "rows"], sort=False).agg(["mean", "sem"])
    print(f"Held-out log-loss, over {repeats} data sets:\n{table.round(3)}\n")
    print("Numbers of rows at which a model is ahead by more than two standard errors:")
    for ratings in POLARISATION:
        difference = table.loc[ratings, "Difference"]
        ratio = difference["mean"] / difference["sem"]
        ordinal, softmax = ratio.index[ratio < -2].tolist(), ratio.index[ratio > 2].tolist()
        print(f"{ratings}: ordinal at {ordinal or 'none'}, softmax at {softmax or 'none'}")

    figures.save(draw(table), out / "ordered_ratings.png")
    return table


def generate(rng, rows, polarisation):
    """A rating is a hidden opinion, cut into five."""
    X = rng.normal(size=(rows, len(COEF)))
    opinion = (X @ COEF + rng.logistic(size=rows)) * np.exp(polarisation * X[:, 0])
    return X, np.digitize(opinion, CUTPOINTS)


def held_out_loss(model, training, test):
    """Each model gets the penalty that suits it, chosen on the training rows."""
    objective = lrjax.Objective(model, penalty=lrjax.L2(1.0))
    search = lrjax.cross_validate(objective, *training, strengths=np.logspace(0, -4, 9), cv=3)
    X, y = test
    return log_loss(y, model.predict_proba(search.best.params, X))


def draw(table):
    figure = figures.new(10, 3.8)
    for ax, ratings in zip(figure.subplots(1, 2, sharey=True), POLARISATION, strict=True):
        for number, name in enumerate(MODELS):
            loss = table.loc[ratings, name]
            look = figures.look(number, label=name)
            ax.errorbar(loss.index, loss["mean"], 2 * loss["sem"], **look)
        figures.label(ax, "Training rows", "Held-out log-loss ± 2 standard errors", xscale="log")
        ax.set(title=ratings, xticks=loss.index, xticklabels=loss.index)
        ax.minorticks_off()
        ax.label_outer()
        ax.legend()
    return figure


if __name__ == "__main__":
    command_line.run(main)

"""Bins, feature crosses and polynomials: curved boundaries, and what outliers do to each."""

import command_line
import figures
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, StandardScaler

import lrjax

OUTLIER_SHARE, OUTLIER_FACTOR = 0.03, 30
# Outliers inflate a column's scale, and only a very weak penalty leaves such a column of use.
ALPHAS = np.logspace(2, -8, 11)


def main(out, rows=500, repeats=50):
    rng = np.random.default_rng(0)
    records = []
    for _ in range(repeats):
        (X, y), (X_test, y_test) = generate(rng, rows), generate(rng, 5000)
        n_outliers = round(OUTLIER_SHARE * rows)
        spoilt = X.copy()
        spoilt[:n_outliers] *= OUTLIER_FACTOR  # as if recorded in the wrong units
        models = {
            (data, features): pipeline.fit(X_train, y)
            for data, X_train in [("Clean", X), ("Outliers", spoilt)]
            for features, pipeline in pipelines().items()
        }
        for (data, features), model in models.items():
            records.append((features, data, model.score(X_test, y_test)))

    scores = pd.DataFrame(records, columns=["features", "training rows", "accuracy"])
    groups = scores.groupby(["features", "training rows"], sort=False)
    table = groups["accuracy"].agg(["mean", "sem", "min"]).unstack()
    print(f"Accuracy on clean held-out rows, over {repeats} data sets:\n{table.round(3)}")
    for data, means in table["mean"].items():
        print(f"{data}: the best features are {means.idxmax()!r}, at {means.max():.1%}.")

    figures.save(draw(models, table, X_test[:150], y_test[:150]), out / "nonlinear_features.png")
    return table


def generate(rng, rows):
    """The log-odds have a slope, a bend and an interaction."""
    x1, x2 = rng.uniform(-2, 2, size=(2, rows))
    return np.c_[x1, x2], rng.binomial(1, expit(2 * x2 + 3 * np.cos(1.5 * x1) + 3 * x1 * x2))


def pipelines():
    def bins():
        return KBinsDiscretizer(6, encode="onehot-dense", strategy="quantile")

    crosses = PolynomialFeatures(2, interaction_only=True, include_bias=False)
    transformers = {
        "Linear": [StandardScaler()],
        "Bins": [bins()],
        "Crossed bins": [bins(), crosses],
        "Cubic": [PolynomialFeatures(3, include_bias=False), StandardScaler()],
    }
    # Each gets the penalty that suits it, chosen on its training rows.
    return {
        name: make_pipeline(
            *steps, lrjax.LogisticRegressionCV(alphas=ALPHAS, cv=3, scoring="accuracy")
        )
        for name, steps in transformers.items()
    }


def draw(models, table, X, y):
    """The last data set's boundaries, over some held-out rows, with the accuracy over all."""
    figure = figures.new(12.5, 6.4)
    grid = figure.subplots(2, 4, sharex=True, sharey=True)
    for ax, ((data, features), model) in zip(grid.flat, models.items(), strict=True):
        lrjax.plots.decision_boundary(model, X, y, names=["x1", "x2"], resolution=120, ax=ax)
        mean, worst = table.loc[features, [("mean", data), ("min", data)]]
        ax.set_title(f"{features}, {data.lower()}\nmean {mean:.1%}, worst {worst:.1%}")
        if ax not in grid[:, -1]:
            ax.collections[0].colorbar.remove()  # they are all the same
        ax.get_legend().remove()
        ax.label_outer()
    figure.legend(*ax.get_legend_handles_labels(), title="Class", loc="outside right center")
    return figure


if __name__ == "__main__":
    command_line.run(main)

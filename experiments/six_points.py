"""The smallest example: six points, and why two sets of coefficients are quoted for them."""

import command_line
import figures
import numpy as np
import pandas as pd

import lrjax

X = np.array([[-1, -2], [-2, -1], [-3, -2], [1, 3], [2, 1], [3, 2]])
y = np.array([0, 0, 0, 1, 1, 1])
NEW_POINTS = np.array([[0, -1], [1, 2]])


def main(out):
    model = lrjax.LogisticRegression(C=1).fit(X, y)
    probabilities = model.predict_proba(NEW_POINTS)[:, 1]
    for (x1, x2), probability in zip(NEW_POINTS, probabilities, strict=True):
        print(f"P(y = 1) at ({x1}, {x2}) is {probability:.6f}")

    # As the coefficient of a column of ones, the intercept is penalised like any other.
    with_ones = lrjax.LogisticRegression(C=1, fit_intercept=False).fit(np.c_[X, np.ones(6)], y)
    fits = pd.DataFrame(
        [np.r_[model.coef_[0], model.intercept_], with_ones.coef_[0]],
        index=["free intercept", "penalised intercept"],
        columns=["x1", "x2", "intercept"],
    )
    print(fits.round(5))

    figures.save(draw(model), out / "six_points.png")
    return probabilities, fits


def draw(model):
    figure = figures.new(11, 5)
    plane, curve = figure.subplots(1, 2)
    lrjax.plots.decision_boundary(model, X, y, new_points=NEW_POINTS, names=["x1", "x2"], ax=plane)
    for caption in plane.texts:  # clear of the boundary
        caption.set(position=(0, -12), ha="center", va="top")
    lrjax.plots.sigmoid(ax=curve)
    for k in model.classes_:
        scores, labels = model.decision_function(X[y == k]), y[y == k]
        curve.plot(scores, labels, label=f"Class {k}", **figures.look(k, linestyle="none"))
    scores, proba = model.decision_function(NEW_POINTS), model.predict_proba(NEW_POINTS)
    curve.plot(scores, proba[:, 1], "k*", markersize=12, label="New points")
    curve.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    command_line.run(main)

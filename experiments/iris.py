"""Iris: look at the data, then fit two species, all three by softmax, and each against the rest."""

import command_line
import figures
import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

import lrjax


def main(out):
    iris = load_iris(as_frame=True)
    X, y = iris.data.rename(columns=str.capitalize), iris.target_names[iris.target]
    figures.save(draw_data(X, y), out / "iris_data.png")

    first_two = y != "virginica"
    model = lrjax.LogisticRegression(C=1)
    reports = {
        "Two species": held_out_report(model, X[first_two], y[first_two]),
        "Softmax": held_out_report(model, X, y),
        "One against the rest": held_out_report(OneVsRestClassifier(model), X, y),
    }

    figure = figures.new(14, 3.8)
    for ax, (name, report) in zip(figure.subplots(1, 3), reports.items(), strict=True):
        title = f"{name}: accuracy {report.metrics['accuracy']:.2f}"
        print(title, report.confusion, sep="\n", end="\n\n")
        lrjax.plots.confusion(report, ax=ax).set_title(title)
    figures.save(figure, out / "iris_confusion.png")
    return reports


def held_out_report(model, X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=2020)
    model.fit(X_train, y_train)
    return lrjax.evaluate(y_test, model.predict_proba(X_test), classes=model.classes_)


def draw_data(X, y):
    species = {name: X[y == name] for name in np.unique(y)}
    figure = figures.new(13, 7.5)
    left, right = figure.subfigures(1, 2)
    top, bottom = right.subfigures(2, 1, height_ratios=[2, 3])
    draw_pairs(left, species, X.columns)
    for ax, feature in zip(top.subplots(1, 4), X, strict=True):
        columns = [rows[feature] for rows in species.values()]
        ax.boxplot(columns, tick_labels=list(species), widths=0.6, medianprops={"color": "black"})
        ax.tick_params("x", rotation=90)
        figures.label(ax, None, feature)
    space, shown = bottom.add_subplot(projection="3d"), X.columns[1:]
    scatter(space, species, *shown)
    space.set(xlabel=shown[0], ylabel=shown[1], zlabel=shown[2])
    space.set_box_aspect(None, zoom=0.9)
    left.legend(*space.get_legend_handles_labels(), title="Species", loc="upper right")
    return figure


def draw_pairs(figure, species, features):
    grid = figure.subplots(3, 3, sharex="col", sharey="row")
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.remove()
        else:
            scatter(ax, species, features[column], features[row + 1])
            figures.label(ax, features[column], features[row + 1])
            ax.label_outer()


def scatter(ax, species, *features):
    for number, (name, rows) in enumerate(species.items()):
        look = figures.look(number, linestyle="none", markersize=3.5)
        ax.plot(*(rows[feature] for feature in features), label=name, **look)


if __name__ == "__main__":
    command_line.run(main)

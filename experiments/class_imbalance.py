"""One model, tested with ten times the negatives: what moves in ROC and in precision-recall?"""

import command_line
import figures
import numpy as np
import pandas as pd

import lrjax

RATIOS = {"1 negative to 1": 1, "10 negatives to 1": 10}
METRICS = ["roc_auc", "average_precision", "recall", "specificity", "precision"]


def main(out, positives=1000, repeats=30):
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(repeats):
        model = lrjax.LogisticRegression(C=1).fit(*generate(rng, 250, 250))
        reports = {}
        for name, ratio in RATIOS.items():
            X, y = generate(rng, ratio * positives, positives)
            reports[name] = lrjax.evaluate(y, model.predict_proba(X), threshold=0.5)
            scores.append(reports[name].metrics[METRICS].rename(name))

    table = pd.DataFrame(scores).groupby(level=0).agg(["mean", "sem"]).stack().T
    print(f"Held-out scores, over {repeats} data sets:\n{table.round(3)}")
    few, many = (table[name, "mean"] for name in RATIOS)
    change = many - few
    print(
        f"\nWith ten times the negatives, ROC AUC changes by {change['roc_auc']:+.3f} and "
        f"average precision by {change['average_precision']:+.3f}."
    )

    figure = figures.new(10, 5)
    left, right = figure.subplots(1, 2)
    for name, report in reports.items():  # of the last data set
        lrjax.plots.roc(report, label=name, ax=left)
        lrjax.plots.precision_recall(report, label=name, ax=right)
    figures.save(figure, out / "class_imbalance.png")
    return table


def generate(rng, negatives, positives):
    """Two Gaussians that stay where they are, whatever their counts."""
    y = np.repeat([0, 1], [negatives, positives])
    return rng.normal(size=(len(y), 2)) + y[:, None], y


if __name__ == "__main__":
    command_line.run(main)

"""Losses under label noise, one of which reads each row's confidence and learns the noise rate."""

from itertools import product

import command_line
import figures
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from scipy.special import expit

import lrjax


def noisy_label_loss(score, sign, noise, confidence):
    """The likelihood of a label that may be flipped, as often as not where confidence is 0.

    Over uniform confidences, the share of flipped labels is `sigmoid(noise) / 2`.
    """
    flip = (1 - confidence) ** jnp.exp(-noise) / 2
    return -jnp.log(flip + (1 - 2 * flip) * jax.nn.sigmoid(sign * score))


def ridge(loss=None, **settings):
    return lrjax.Objective(lrjax.logistic(), loss, lrjax.L2(1.0), **settings)


WEIGHTED, LEARNT = "Cross-entropy weighted by confidence", "Confidence and a learnt rate"
OBJECTIVES = {
    "Cross-entropy": ridge(),
    "Focal": ridge(lrjax.focal_loss, loss_params={"gamma": 2.0}),
    "Label smoothing": ridge(lrjax.label_smoothing_loss, loss_params={"smoothing": 0.1}),
    "Generalised cross-entropy": ridge(lrjax.generalized_cross_entropy, loss_params={"q": 0.7}),
    WEIGHTED: ridge(),
    LEARNT: ridge(noisy_label_loss, labels="sign", loss_params={"noise": 0.0}, learn=["noise"]),
}
NUMBERS = {"gamma": [0.5, 1, 2], "smoothing": [0.05, 0.1, 0.3], "q": [0.4, 0.7, 1]}
STRENGTHS = [1e-4, 1e-3, 1e-2]
EPOCHS = 100
COEF = np.linspace(0, 3, 10)


def main(out, percent_flipped=(5, 15, 30), rows=1000, repeats=20):
    rng = np.random.default_rng(0)
    records = []
    for percent, _ in product(percent_flipped, range(repeats)):
        training, validation = (mislabel(rng, *generate(rng, rows), percent) for _ in range(2))
        X_test, y_test = generate(rng, 10_000)
        record = {"flipped": percent}
        for name in OBJECTIVES:
            members = sweep(name, training, validation)
            # Flips keep the order of expected accuracies. Log-loss would reward fitting the flips.
            best = members["params"][members["validation_accuracy"].idxmax()]
            record[name] = 100 * np.mean((X_test @ best.coef + best.intercept > 0) != y_test)
            if name == LEARNT:  # at the weakest penalty, since smaller scores also explain flips
                record["learnt"] = 50 * expit(members["params"][0].extra["noise"])
        records.append(record)

    scores = pd.DataFrame(records).set_index("flipped")
    rates = scores.pop("learnt").groupby("flipped").agg(["mean", "std"])
    gains = scores.rsub(scores["Cross-entropy"], axis=0)
    errors, gains = (table.groupby("flipped").agg(["mean", "sem"]) for table in (scores, gains))
    print(f"Error (%) on clean test rows, over {repeats} data sets:")
    print(errors.T.unstack().round(2).to_string(), end="\n\n")
    print(f"The learnt share of flipped labels (%):\n{rates.round(1)}\n")
    print("Points of error saved against cross-entropy, where that is over two standard errors:")
    for percent, row in gains.iterrows():
        ahead = row.unstack().query("mean > 2 * sem")["mean"].sort_values(ascending=False)
        print(f"{percent}% flipped: {ahead.round(1).to_dict() or 'none'}")

    figures.save(draw(errors, rates), out / "label_noise.png")
    return errors, gains, rates


def generate(rng, rows):
    X = rng.normal(size=(rows, len(COEF)))
    return X, rng.binomial(1, expit(X @ COEF))


def mislabel(rng, X, y, percent):
    """Flip about this share of the labels, most often where the labeller was least confident."""
    confidence = rng.random(len(y))
    is_flipped = rng.random(len(y)) < (1 - confidence) ** (50 / percent - 1) / 2
    return X, y ^ is_flipped, confidence


def sweep(name, training, validation):
    """Train a loss at each strength and each value of its number. Validation rows are noisy too."""
    (X, y, confidence), (X_held, y_held, held_confidence) = training, validation
    objective, settings = OBJECTIVES[name], {"validation": (X_held, y_held)}
    if name in (WEIGHTED, LEARNT):  # both are also judged most on the confident rows
        settings["validation"] += (held_confidence,)
    if name == WEIGHTED:
        settings["sample_weight"] = confidence
    if name == LEARNT:
        settings["row_data"] = {"confidence": confidence}
        settings["validation"] += (None, {"confidence": held_confidence})
    return lrjax.sweep(
        objective,
        X,
        y,
        optax.adam,
        learning_rates=[0.3],
        schedule="cosine",
        epochs=EPOCHS,
        closing_steps=0,
        strengths=STRENGTHS,
        loss_params={key: NUMBERS[key] for key in NUMBERS if key in (objective.loss_params or {})},
        metrics="accuracy",
        keep_params=True,
        **settings,
    )


def draw(errors, rates):
    figure = figures.new(10.5, 4.6)
    tested, learnt = figure.subplots(1, 2, width_ratios=[3, 2])
    for number, name in enumerate(OBJECTIVES):
        places = errors.index + 0.2 * (number - 2.5)  # apart, so that every bar shows
        look = figures.look(number, label=name, elinewidth=1)
        tested.errorbar(places, errors[name, "mean"], 2 * errors[name, "sem"], **look)
    figure.legend(loc="outside upper center", ncols=3, handlelength=3.5)
    learnt.axline((0, 0), slope=1, color="grey", linewidth=1, label="True")
    look = figures.look(number, linestyle="none", markersize=6, label="Learnt")
    learnt.errorbar(rates.index, rates["mean"], rates["std"], **look)
    learnt.legend(loc="lower right")
    names = ["Test error (%) ± 2 standard errors", "Noise rate (%) ± standard deviation"]
    for ax, name in zip([tested, learnt], names, strict=True):
        figures.label(ax, "Labels flipped (%)", name, xticks=rates.index)
    return figure


if __name__ == "__main__":
    command_line.run(main)

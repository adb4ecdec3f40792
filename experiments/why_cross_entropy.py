"""Cross-entropy against four other losses, each written as a custom loss."""

import command_line
import figures
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from matplotlib.lines import Line2D

import lrjax


def cross_entropy(score, sign):
    return jax.nn.softplus(-sign * score)


def squared_sigmoid(score, label):
    return 2 * (jax.nn.sigmoid(score) - label) ** 2  # the 2 matches cross-entropy's slope at 0


def linear_regression(score, sign):
    return (score - sign) ** 2 / 2


def hinge(score, sign):
    return jnp.maximum(0, 1 - sign * score)


def perceptron(score, sign):
    return jnp.maximum(0, -sign * score)


OBJECTIVES = {
    "Cross-entropy": lrjax.Objective(lrjax.logistic(), cross_entropy, labels="sign"),
    "Squared sigmoid": lrjax.Objective(lrjax.logistic(), squared_sigmoid, labels="probability"),
    "Linear regression": lrjax.Objective(lrjax.logistic(), linear_regression, labels="sign"),
    "Hinge": lrjax.Objective(lrjax.logistic(), hinge, labels="sign"),
    "Perceptron": lrjax.Objective(lrjax.logistic(), perceptron, labels="sign"),
}
# How far a tenth of class 1 is moved: deep into its own side, or deep into the other's.
SHIFTS = {"Clean": 0, "Far, right side": 20, "Far, wrong side": -10}
WRONG_START = -4  # times a good fit: confident, and mistaken about nearly every row
EPOCHS = 400
# A step that decays to zero also settles on the kink of a hinge, which `solve` cannot certify.
DESCENT = optax.sgd(optax.cosine_decay_schedule(1.0, EPOCHS), momentum=0.9)


def main(out, rows=200, repeats=30):
    rng = np.random.default_rng(0)
    slices, histories = along_a_line(*generate(rng, rows))
    accuracy = held_out_accuracy(rng, rows, repeats)

    print(f"Accuracy on clean held-out rows, over {repeats} data sets:")
    print(accuracy.round(3), end="\n\n")
    print("Along multiples of the cross-entropy fit:")
    for name, values in slices.items():
        chord = (values.loc[WRONG_START] + values.loc[0]) / 2
        bulge = values.loc[WRONG_START / 2] - chord
        verdict = f"; not convex, being {bulge:.2f} above a chord" if bulge > 1e-4 else ""
        print(f"{name}: least at {values.idxmin():.2f}, where it is {values.min():.3f}{verdict}")
    print(f"\nFrom {WRONG_START} times that fit, the training accuracy:")
    print(histories.loc[[0, 30, 100, EPOCHS]].T.rename(columns=int))

    figures.save(draw(accuracy, slices, histories), out / "why_cross_entropy.png")
    return accuracy, slices, histories


def generate(rng, rows, shift=0):
    """Two overlapping Gaussians, the second of which has some rows moved along both features."""
    y = np.arange(rows) % 2
    X = rng.normal(size=(rows, 2)) + (2 * y[:, None] - 1)
    X[np.flatnonzero(y)[: rows // 20]] += shift
    return X, y


def descend(objective, X, y, init=None):
    return lrjax.train(objective, X, y, DESCENT, epochs=EPOCHS, init=init)


def rosenblatt(objective, X, y):
    """The perceptron's loss is least at zero, so do not minimise it: take SGD steps of one size."""
    return lrjax.train(objective, X, y, optax.sgd(1.0), batch_size=1, epochs=20)


def held_out_accuracy(rng, rows, repeats):
    records = []
    for _ in range(repeats):
        X_test, y_test = generate(rng, 5000)
        for data, shift in SHIFTS.items():
            X, y = generate(rng, rows, shift)
            for name, objective in OBJECTIVES.items():
                run = (rosenblatt if name == "Perceptron" else descend)(objective, X, y)
                is_right = objective.model.predict(run.params, X_test) == y_test
                records.append((name, data, is_right.mean()))
    scores = pd.DataFrame(records, columns=["loss", "training rows", "accuracy"])
    return scores.groupby(["training rows", "loss"], sort=False).accuracy.agg(["mean", "sem"])


def along_a_line(X, y):
    """Each loss at multiples of a good fit, and descent from the worst for two of them."""
    best = descend(OBJECTIVES["Cross-entropy"], X, y).params

    def times(factor):
        return lrjax.Params(factor * best.coef, factor * best.intercept)

    factors = np.arange(WRONG_START, 3, 1 / 32)
    slices, histories = pd.DataFrame(index=factors), pd.DataFrame()
    for name, objective in OBJECTIVES.items():
        slices[name] = jax.jit(jax.vmap(objective, (0, None, None)))(jax.vmap(times)(factors), X, y)
    for name in "Cross-entropy", "Squared sigmoid":
        run = descend(OBJECTIVES[name], X, y, init=times(WRONG_START))
        histories[name] = run.history.set_index("epoch")["accuracy"]
    return slices, histories


def draw(accuracy, slices, histories):
    figure = figures.new(10.5, 7.5)
    (shapes, line), (descent, held_out) = figure.subplots(2, 2)
    scores, keys = np.linspace(-3, 3, 121), []
    for number, (name, objective) in enumerate(OBJECTIVES.items()):
        curve = figures.look(number, marker=None)
        shapes.plot(scores, objective.loss(scores, 1), **curve)
        line.plot(slices[name], **curve)
        if name in histories:
            descent.plot(histories[name], **curve)
        keys.append(Line2D([], [], label=name, **figures.look(number, markersize=6)))
        places = np.arange(len(SHIFTS)) + 0.12 * (number - 2)
        dots = figures.look(number, linestyle="none", markersize=6)
        held_out.errorbar(places, accuracy["mean"][:, name], 2 * accuracy["sem"][:, name], **dots)
    figures.label(shapes, "Score of a row of class 1", "Loss", ylim=(-0.1, 3.5))
    figures.label(line, "Multiple of the cross-entropy fit", "Mean loss", ylim=(-0.1, 2.5))
    figures.label(
        descent, f"Epochs, starting from {WRONG_START} times that fit", "Training accuracy"
    )
    figures.label(held_out, "Training rows", "Held-out accuracy ± 2 standard errors")
    held_out.set_xticks(range(len(SHIFTS)), SHIFTS)
    figure.legend(handles=keys, loc="outside upper center", ncols=5, handlelength=3.5)
    return figure


if __name__ == "__main__":
    command_line.run(main)

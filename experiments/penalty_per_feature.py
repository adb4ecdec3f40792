"""One penalty for each feature, tuned by gradient descent on validation loss through `solve`."""

import command_line
import figures
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from scipy.special import expit

import lrjax

MODEL = lrjax.logistic()
COEF = np.r_[2, -1.5, 1, -1, 0.5, np.zeros(35)]
STRENGTHS = np.logspace(0, -3, 13)
ADAM = optax.adam(0.2)


def main(out, rows=400, steps=60, repeats=20):
    rng = np.random.default_rng(0)
    records, curves, strengths = [], [], []
    for _ in range(repeats):
        (X, y), test = generate(rng, rows), generate(rng, 5000)
        # The baselines see the same rows: all of them, in five folds.
        ridge, lasso = (
            lrjax.cross_validate(lrjax.Objective(MODEL, penalty=penalty), X, y, strengths=STRENGTHS)
            for penalty in (lrjax.L2(1.0), lrjax.L1(1.0))
        )
        tuned, curve = tune(np.full(len(COEF), ridge.best_strength), X, y, test, steps)
        refit = lrjax.solve(weighted_ridge(tuned), X, y)
        fits = {"One L2": ridge.best, "L2 per feature": refit, "One L1": lasso.best}
        records.append({name: score(fit.params, *test) for name, fit in fits.items()})
        curves.append(curve)
        strengths.append(tuned)

    scores, strengths = pd.DataFrame(records), np.array(strengths)
    table = scores.agg(["mean", "sem"]).T
    table[["above one L2", "its sem"]] = scores.sub(scores["One L2"], axis=0).agg(["mean", "sem"]).T
    curves = pd.concat(curves).groupby(level=0).agg(["mean", "sem"])
    print(f"Test log-loss of fits on all {rows} rows, over {repeats} data sets:\n{table.round(3)}")
    print(f"The best is {table['mean'].idxmin()!r}.\n\nLog-loss of the fit on the training half:")
    for name, losses in curves.xs("mean", axis=1, level=1).items():
        print(
            f"{name}: from {losses[0]:.3f} to {losses[steps]:.3f}, "
            f"and least at step {losses.idxmin()}, where it is {losses.min():.3f}"
        )
    signal, noise = np.median(strengths[:, COEF != 0]), np.median(strengths[:, COEF == 0])
    print(f"\nThe median strength is {signal:.2g} on features that matter, {noise:.2g} on noise.")

    figures.save(draw(curves, strengths, table), out / "penalty_per_feature.png")
    return table, curves, strengths


def generate(rng, rows):
    """A few features matter, and the others are noise."""
    X = rng.normal(size=(rows, len(COEF)))
    return X, rng.binomial(1, expit(X @ COEF))


def weighted_ridge(strengths):
    return lrjax.Objective(MODEL, penalty=lrjax.L2(1.0, weights=strengths))


def validation_loss(log_strengths, training, validation):
    params = lrjax.solve(weighted_ridge(jnp.exp(log_strengths)), *training).params
    return lrjax.Objective(MODEL)(params, *validation), params


@jax.jit
def step(log_strengths, state, training, validation):
    slope, params = jax.grad(validation_loss, has_aux=True)(log_strengths, training, validation)
    update, state = ADAM.update(slope, state)
    return log_strengths + update, state, params


def tune(strengths, X, y, test, steps):
    """Fit on half of the rows and descend the loss of the others. The test rows only watch."""
    training, validation = (X[::2], y[::2]), (X[1::2], y[1::2])
    following = np.log(strengths, dtype=np.float32)
    state, curve = ADAM.init(following), []
    for _ in range(steps + 1):
        current = following
        following, state, params = step(current, state, training, validation)
        curve.append({"Validation": score(params, *validation), "Test": score(params, *test)})
    return np.exp(np.asarray(current)), pd.DataFrame(curve)


def score(params, X, y):
    margins = (2 * y - 1) * (X @ np.asarray(params.coef) + np.asarray(params.intercept))
    return np.logaddexp(0, -margins).mean()


def draw(curves, strengths, table):
    figure = figures.new(12.5, 3.9)
    descent, tuned, final = figure.subplots(1, 3, width_ratios=[8, 9, 7])
    for number, name in enumerate(["Validation", "Test"]):
        mean, error = curves[name, "mean"], 2 * curves[name, "sem"]
        look = figures.look(number, marker=None)
        descent.plot(mean, label=f"{name} rows", **look)
        descent.fill_between(mean.index, mean - error, mean + error, fc=look["color"], alpha=0.2)
    figures.label(descent, "Steps on the strengths", "Log-loss ± 2 standard errors")
    descent.set_title("Fitted on the training half")
    descent.legend()

    low, middle, high = np.quantile(strengths, [0.25, 0.5, 0.75], axis=0)
    for number, name, where in (2, "Matters", COEF != 0), (3, "Noise", COEF == 0):
        spread = np.array([middle - low, high - middle])[:, where]
        look = figures.look(number, linestyle="none", elinewidth=1, label=name)
        tuned.errorbar(np.flatnonzero(where) + 1, middle[where], spread, **look)
    figures.label(tuned, "Feature", "Strength: median and quartiles", yscale="log")
    tuned.set_title("After the last step")
    tuned.set_ylim(top=30 * high.max())  # room for the legend
    tuned.legend(loc="upper center", ncols=2)

    dots = figures.look(0, color="black", linestyle="none")
    final.errorbar(table.index, table["mean"], 2 * table["sem"], **dots)
    figures.label(final, "Penalty", "Test log-loss ± 2 standard errors", xlim=(-0.5, 2.5))
    final.set_title("Fitted on all rows")
    return figure


if __name__ == "__main__":
    command_line.run(main)

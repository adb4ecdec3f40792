"""Full-batch, SGD and mini-batch descent at every step size, on raw and on scaled features."""

import command_line
import figures
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import lrjax

METHODS = {
    "Full-batch": lrjax.Method(batch_size=None),
    "SGD": lrjax.Method(batch_size=1),
    "Mini-batch of 32": lrjax.Method(batch_size=32),
}
STEP_SIZES = 2.0 ** np.arange(-26, 7)


def main(out, epochs=100, seeds=5):
    X, y = load_breast_cancer(return_X_y=True)
    objective = lrjax.Objective(lrjax.logistic(), penalty=lrjax.L2(0.01))
    # `standardize` changes the coordinates of the steps, and not the objective or its optimum.
    settings = {"epochs": epochs, "seeds": seeds, "step_sizes": STEP_SIZES}
    races = {
        name: lrjax.compare(objective, X, y, METHODS, standardize=standardize, **settings)
        for name, standardize in [("Raw features", False), ("Scaled features", True)]
    }

    table = pd.concat({name: race.table for name, race in races.items()})
    print(table[["step_size", "final_gap", "seconds"]].to_string(float_format="{:.2g}".format))
    print(f"\nAfter {epochs} epochs, each at its best step size, scaling divides the gap by:")
    gains = table["final_gap"]["Raw features"] / table["final_gap"]["Scaled features"]
    print(*(f"{gain:6.1f} for {method}" for method, gain in gains.items()), sep="\n")

    figures.save(draw(races), out / "batch_and_step_size.png")
    return races


def draw(races):
    figure = figures.new(12, 7)
    grid = figure.subplots(2, 3, sharex="col", sharey=True)
    for (sweep, *progress), (name, race) in zip(grid, races.items(), strict=True):
        race.plot(progress)
        # A run that diverges has an infinite gap, so its line ends there.
        for number, (_, trials) in enumerate(race.tuning.groupby("method", sort=False)):
            sweep.plot(trials["step_size"], trials["final_gap"], **figures.look(number))
        figures.label(sweep, "Step size", "Relative gap to the optimum", xscale="log")
        sweep.set_title(f"{name}, after the last epoch")
        for ax in progress:
            ax.set_title(f"{name}, at the best step size")
    for ax in grid.flat:
        ax.label_outer()
    return figure


if __name__ == "__main__":
    command_line.run(main)

"""The training methods that a comparison runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

import optax

from lrjax import checks
from lrjax.training.recipe import SCHEDULES, Schedule


@dataclass(frozen=True)
class Method:
    """One contestant in `compare`.

    Attributes:
        optimizer: A function from a learning rate, which may be a schedule, to an optax
            optimiser: `optax.adam`, or `functools.partial(optax.sgd, momentum=0.9)`. None is the
            exact solver.
        batch_size: Rows in each step. None is full-batch and 1 is SGD.
        step_size: A fixed learning rate. None tunes it.
        schedule: Replaces the comparison's `schedule` for this method.
        averaged: Report an average of the parameters, in which the later ones count most.
        variance_reduced: Correct each batch's gradient by a full one from the start of the epoch
            (SVRG). An epoch then costs three passes.

    >>> import lrjax, optax
    >>> lrjax.Method(optax.adam, batch_size=64).step_size is None
    True
    """

    optimizer: Callable[..., optax.GradientTransformation] | None = optax.sgd
    batch_size: int | None = None
    step_size: float | None = None
    schedule: str | Schedule | None = None
    averaged: bool = False
    variance_reduced: bool = False

    def __post_init__(self) -> None:
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TypeError(
                "A method's optimizer must be a function of the learning rate, so that the rate "
                "can be tuned: pass optax.adam, not optax.adam(0.01), and fix a rate by step_size=."
            )
        checks.validate_flags(averaged=self.averaged, variance_reduced=self.variance_reduced)
        if self.step_size is not None:
            checks.validate_number(
                self.step_size, "step_size", "a positive number", lambda value: 0 < value < inf
            )


def descent_methods(*batch_sizes: int | None) -> dict[str, Method]:
    """Plain gradient descent at each batch size, under its usual name."""
    names = {None: "full-batch", 1: "SGD"}
    return {names.get(size, f"mini-batch {size}"): Method(batch_size=size) for size in batch_sizes}


def as_methods(methods: Any, n_rows: int) -> dict[str, Method]:
    """Check the user's methods or names, or choose the three classic ones."""
    batch = max(2, min(32, n_rows // 4))
    if methods is None:
        return descent_methods(None, 1, batch)
    known = {
        "full-batch": Method(),
        "SGD": Method(batch_size=1),
        "mini-batch": Method(batch_size=batch),
        "momentum": Method(_momentum, batch),
        "Adam": Method(optax.adam, batch),
        "averaged SGD": Method(batch_size=batch, schedule="constant", averaged=True),
        "SVRG": Method(batch_size=max(1, batch // 4), schedule="constant", variance_reduced=True),
        "L-BFGS": Method(optax.lbfgs, step_size=1.0, schedule="constant"),
        "exact": Method(None),
    }
    if isinstance(methods, list | tuple) and all(isinstance(name, str) for name in methods):
        methods = dict(zip(methods, methods, strict=True))
    if isinstance(methods, Mapping):
        methods = {name: known.get(m) if isinstance(m, str) else m for name, m in methods.items()}
    if not (
        isinstance(methods, dict)
        and methods
        and all(isinstance(m, Method) for m in methods.values())
    ):
        raise TypeError(
            f"methods must list some of {', '.join(map(repr, known))}, or map names to those or to "
            'lrjax.Method, as in {"Adam": lrjax.Method(optax.adam, batch_size=64)}.'
        )
    return methods


def _momentum(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    return optax.sgd(learning_rate, momentum=0.9)


def resolve_schedule(
    schedule: str | Schedule, batch_size: int | None
) -> tuple[str, Schedule | None]:
    """A schedule's name, for the record, and its function."""
    if getattr(schedule, "__module__", "").startswith("optax"):
        raise ValueError(
            "optax's schedules count steps, but schedule takes the share of the run that is done, "
            'from 0 to 1. Pass "cosine", "linear" or a function such as lambda done: 1 - done.'
        )
    if callable(schedule):
        return getattr(schedule, "__name__", "custom"), schedule
    if schedule == "auto":  # noisy gradients need a step that decays to zero; exact ones do not
        schedule = "constant" if batch_size is None else "cosine"
    if schedule not in SCHEDULES:
        raise ValueError(
            f"schedule must be one of {('auto', *SCHEDULES)} or a function, not {schedule!r}."
        )
    return schedule, SCHEDULES[schedule]

"""Checks of the estimators' arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from lrjax import checks
from lrjax.estimators.warning import warn_user

_REMOVED = {
    "penalty": 'use l1_ratio=0 for "l2", l1_ratio=1 for "l1", and alpha=0 for None',
    "multi_class": 'fits are multinomial. For "ovr", use OneVsRestClassifier',
}
_SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)


def check_removed_arguments(arguments: Mapping[str, Any]) -> None:
    """Name the replacement of an argument that scikit-learn has removed."""
    for name in arguments.keys() & _REMOVED.keys():
        raise TypeError(f"lrjax has no argument {name!r}: {_REMOVED[name]}.")


def check_ignored_arguments(estimator: Any) -> None:
    """Validate the arguments that select scikit-learn's algorithm, and have no effect here."""
    if estimator.solver not in _SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(_SOLVERS)}, not {estimator.solver!r}.")
    checks.validate_flags(dual=estimator.dual)
    if not isinstance(estimator.n_jobs, Integral | None):
        raise ValueError(f"n_jobs must be an integer or None, not {estimator.n_jobs!r}.")
    tiny = np.finfo(float).tiny
    as_within(estimator.intercept_scaling, "intercept_scaling", 0, np.inf, "positive", tiny)
    if estimator.solver == "liblinear" and estimator.fit_intercept:
        warn_user(
            'solver="liblinear" penalises the intercept in scikit-learn, and lrjax never does, so '
            "this is the fit of scikit-learn's other solvers. Omit solver= to silence this warning."
        )


@dataclass(frozen=True)
class Unstored:
    """Stands for an argument that was code, which a saved model does not hold."""


def require_restored(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, Unstored):
            raise ValueError(
                f"This model was saved without its {name}, since a file holds only data. "
                f"To fit it again, first call set_params({name}=...)."
            )


def as_alphas(alphas: Any, Cs: Any, names: tuple[str, str], ndim: int) -> np.ndarray:
    """Values of `alpha = 1 / C`, from whichever of the two was given."""
    if alphas is not None and Cs is not None:
        raise ValueError(f"Give {names[0]} or {names[1]}, not both: each is one over the other.")
    if Cs is None:
        return as_within(alphas, names[0], ndim, np.finfo(float).max, "finite and not negative")
    return 1 / as_within(Cs, names[1], ndim, np.inf, "positive", np.finfo(float).tiny)


def as_l1_ratios(given: Any, name: str, ndim: int) -> np.ndarray:
    return as_within(given, name, ndim, 1, "between 0 and 1")


def as_within(
    given: Any, name: str, ndim: int, most: float, rule: str, least: float = 0
) -> np.ndarray:
    values = np.asarray(given)
    if values.ndim != ndim or not values.size or not all(isinstance(v, Real) for v in values.flat):
        raise ValueError(
            f"{name} must be {'a list of numbers' if ndim else 'a number'}, not {given!r}."
        )
    if not ((values >= least) & (values <= most)).all():
        raise ValueError(f"{name} must be {rule}, not {given!r}.")
    return values.astype(float)

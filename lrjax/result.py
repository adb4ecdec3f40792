"""What a fit returns."""

from enum import IntEnum
from typing import TYPE_CHECKING, Any

from lrjax.arrays import Array, dropped, namespace, pytree, static
from lrjax.models import Params

if TYPE_CHECKING:
    import pandas as pd

_VALUE_FLOOR = 1e-6


def gap_scale(value: Array) -> Array:
    """What a gap is relative to: the objective's size, with a floor where that is near zero."""
    return namespace(value).maximum(abs(value), _VALUE_FLOOR)


class Status(IntEnum):
    """Why a fit ended. A number, so that it survives `jit` and `vmap`."""

    RUNNING = 0
    CONVERGED = 1  # solve: the gap is within the tolerance
    MAX_ITER = 2  # solve: out of iterations
    STALLED = 3  # solve: no step makes progress, and the gap is not certified
    SEPARATED = 4  # solve: there is no finite optimum
    IMPRECISE = 5  # solve: the optimum was found, but the dtype cannot hold its parameters
    NOT_FINITE = 6  # solve: the objective is NaN or infinite at the start
    FINISHED = 7  # train: every epoch ran
    STOPPED_EARLY = 8  # train: patience ran out, or the callback said so
    DIVERGED = 9  # train: the objective blew up
    INTERRUPTED = 10  # train: Ctrl-C

    def __str__(self) -> str:
        return self.name.lower()


class _ReplaceableBase(UserWarning):
    """Has the memory layout of scikit-learn's warning, which `estimators.warning` puts here."""


class ConvergenceWarning(_ReplaceableBase):
    """A fit ended without reaching a finite optimum. The message gives the cause."""


@pytree
class Result:
    """The outcome of `solve` or `train`.

    Attributes:
        params: The fitted parameters, for the columns as you gave them.
        value: The objective at `params`.
        converged: True only if `gap <= tol`. `train` certifies nothing, so it leaves this false.
        status: Why the fit ended: a `Status`, or its number under a transformation.
        n_iter: Steps taken.
        optimality: The largest entry of the smallest subgradient. It depends on the columns'
            units, so it is a diagnostic and never a reason to stop.
        certificate: The evidence behind `gap`. `"duality gap"`: a bound from the gradient and the
            penalty. `"curvature"`: one from the gradient and the Hessian. `"stationarity"`: either
            test on an objective not known to be convex, so it speaks of a nearby stationary point
            only. `"none"` for `train`.
        gap: An upper estimate of `(value - optimum) / abs(optimum)`; infinite if there is none.
        tol: The tolerance applied: yours, or what the dtype can resolve if that is larger.
        records: The columns of `history`.
        settings: The call's settings and seed, with the dtype, the device and the versions. None
            under a transformation.
    """

    params: Params
    value: Array
    converged: Array
    status: Array
    n_iter: Array
    optimality: Array
    certificate: str = static()
    gap: Array = None
    tol: Array = None
    records: dict[str, Array] | None = None
    settings: dict[str, Any] | None = dropped()

    @property
    def history(self) -> "pd.DataFrame":
        """The course of a `train` run, one row for each record, starting at step 0."""
        if self.records is None:
            raise AttributeError("Only train records a history; this result is from solve.")
        return history_frame(self.records)

    def __repr__(self) -> str:
        shown = ("status", "converged", "value", "n_iter", "optimality", "gap", "tol")
        fields = {name: getattr(self, name) for name in shown}
        return f"Result({', '.join(f'{k}={v!s}' for k, v in fields.items() if v is not None)})"


def history_frame(records: dict[str, Array]) -> "pd.DataFrame":
    """The records as a table. JAX sorts a dictionary's keys, so the order is restored here."""
    import pandas as pd

    leading = ["step", "epoch", "objective", "optimality", "accuracy"]
    return pd.DataFrame(records, columns=[*leading, *sorted(set(records) - set(leading))])

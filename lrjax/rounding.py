"""What is lost when a fit on centred columns is written down for the user's own."""

import numpy as np

from lrjax import checks
from lrjax.arrays import Array, matmul
from lrjax.dataset import Dataset
from lrjax.result import gap_scale

# Rounding may widen a tolerance this far. Beyond it the parameters are not the fit.
MAX_ROUNDING_GAP = 1e-4


def rounding_gap(data: Dataset, centre: Array, coef: Array, value: Array) -> Array:
    """A bound on the relative rise in the objective from rounding parameters to `data.dtype`.

    A column far from zero and the intercept cancel in every score, but their errors do not.
    """
    blur = np.finfo(data.dtype).eps * matmul(abs(centre), abs(coef))
    return blur.max() ** 2 / (8 * gap_scale(value))


def explain_rounding(data: Dataset, centre: Array, coef: Array) -> str:
    worst = np.argmax(abs(centre) * abs(coef).reshape(len(coef), -1).max(axis=1))
    return (
        f"The fit does not survive rounding to {data.dtype}, because "
        f"{checks.describe_columns([int(worst)], data.names)} lies far from zero beside its "
        f"spread. Subtract its mean first{', or use float64' * (data.dtype != np.float64)}."
    )

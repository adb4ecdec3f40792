"""JAX arrays that are validated on their accelerator, since a copy to the host outlasts a fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lrjax import devices
from lrjax.arrays import Array, is_staging, is_traced, is_transformed, to_host
from lrjax.dataset import Dataset, checked_objective
from lrjax.design import Rows
from lrjax.models import Model
from lrjax.objective import Objective


@dataclass(frozen=True, kw_only=True)
class ResidentDataset(Dataset):
    """A dataset whose row values stay on the device. The host gets only their statistics."""

    class_frequencies: np.ndarray
    offset_mean: np.ndarray

    def mean_offset(self) -> Array:
        return self.offset_mean

    def _shares(self) -> Array:
        return self.class_frequencies


def load_resident_dataset(
    objective: Any,
    settings: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    row_data: Any = None,
) -> ResidentDataset | None:
    """None unless all arrays are on one accelerator and valid. `Dataset.of` names any fault."""
    given = [X, y, *(values for values in (sample_weight, offset) if values is not None)]
    if row_data is not None or not all(isinstance(values, jax.Array) for values in given):
        return None
    if is_traced(objective, given, settings) or is_staging():
        return None
    device, *other_devices = {device for values in given for device in values.devices()}
    if other_devices or not devices.is_accelerator(device):
        return None
    objective = checked_objective(objective)
    model = objective.model
    if objective.label_form == "index" != model.default_labels:
        return None  # under a trace, fractional labels are not detected
    if objective.has_custom_code and is_transformed():
        return None
    data = Dataset(objective, X, Rows(y, sample_weight, offset), None, traced=False).on(device)
    with jax.enable_x64(True), devices.no_mesh():
        weight, statistics = _validate_rows(replace(model, network=None), data.X, data.rows)
        is_valid, class_frequencies, offset_mean = to_host(statistics)
    if not is_valid:
        return None
    return ResidentDataset(
        **vars(replace(data, rows=replace(data.rows, weight=weight))),
        class_frequencies=class_frequencies,
        offset_mean=offset_mean,
    )


@partial(jax.jit, static_argnames="model")
def _validate_rows(model: Model, X: Array, rows: Rows) -> tuple[Array, tuple[Array, ...]]:
    """Under a trace, `Dataset.of` turns each invalid value into NaN."""
    rows = jax.tree.map(lambda values: values.astype(np.float64), rows)
    data = Dataset.of(Objective(model), X, rows.label, rows.weight, rows.offset)
    is_valid = jnp.array([jnp.isfinite(values).all() for values in jax.tree.leaves(data.rows)])
    class_frequencies = model.class_shares(data.rows.label, data.rows.weight)
    return data.rows.weight, (is_valid.all(), class_frequencies, data.mean_offset())

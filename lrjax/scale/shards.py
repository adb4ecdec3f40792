"""Each host's rows, dealt out to its devices."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import jax
import numpy as np

from lrjax import checks
from lrjax.arrays import Array, capacity, to_host
from lrjax.dataset import Dataset, checked_objective
from lrjax.design import Design
from lrjax.design.parted import PartShape
from lrjax.design.sharded import ShardedDesign
from lrjax.devices import Devices, block_size_on, from_each_host, joined, mesh_of, no_mesh, own, put
from lrjax.scale.census import Census, PartedDataset, form_of, origin_for
from lrjax.scale.hosts import failing_together, require_same
from lrjax.units import rough_units


@dataclass(frozen=True, kw_only=True)
class ShardedDataset(PartedDataset):
    """`X` and `rows` are this host's."""

    @classmethod
    def spread(
        cls, objective: Any, arrays: tuple[Any, ...], devices: Devices, settings: Any = None
    ) -> "ShardedDataset":
        """From this host's `(X, y, ...)`. Every host must make the call, with equal `settings`."""
        with failing_together(devices), no_mesh():
            if not all(getattr(a, "is_fully_addressable", True) for a in jax.tree.leaves(arrays)):
                raise TypeError("Pass each host's own rows, and not an array that spans hosts.")
            data = Dataset.as_given(checked_objective(objective, arrays[0]), *arrays)
            data = replace(data, rows=to_host(data.rows))
            if data.n_rows < len(own(devices)):
                raise ValueError(
                    f"X has {checks.counted(data.n_rows, 'row')} for {len(own(devices))} devices."
                )
        same = {"dtype": data.dtype, "objective": data.objective, "settings": settings}
        require_same(form_of(data) | same, devices)
        each = from_each_host(Census.of(data), devices)
        hosts = range(len(each.n_rows))
        census = reduce(add, (jax.tree.map(lambda a, at=at: a[at], each) for at in hosts))
        data = replace(data, rows=census.rescaled(data.rows), devices=devices)
        return cls(**vars(data), census=census)

    def agreed(self, number: float) -> float:
        return float(from_each_host(np.float64(number), self.devices).max())

    def column_ranges(self) -> np.ndarray:
        each = from_each_host(super().column_ranges(), self.devices)
        return np.stack([each[:, 0].min(axis=0), each[:, 1].max(axis=0)])

    def require_finite(self, name: str = "X") -> None:
        with failing_together(self.devices):
            super().require_finite(name)

    def _beside(self, *arrays: Any) -> Dataset:
        return self.spread(self.objective, arrays, self.devices)

    def design(self, standardize: bool) -> Design:
        devices, pieces = self.devices, self._pieces()
        # Every shard's rows and entries, in a table to which each host adds its own.
        sizes = np.zeros((len(devices), 2), int)
        sizes[[devices.index(device) for device in own(devices)]] = [
            (piece.n_rows, getattr(piece.X, "nnz", 0)) for piece in pieces
        ]
        counts, entries = from_each_host(sizes, devices).sum(axis=0).T
        is_in_place = isinstance(self.X, jax.Array) and np.ptp(counts) == 0
        units = self._units(pieces)
        shape = PartShape(
            int(counts[0]) if is_in_place else capacity(int(counts.max())),
            capacity(int(entries.max())) if checks.is_sparse(self.X) else None,
            self.dtype,
            block_size_on(self.device),
            origin_for(self, units[0]),
        )
        parts = []
        with failing_together(devices):
            for piece, device in zip(pieces, own(devices), strict=True):
                part = shape.holding([(piece.X, piece.rows)])
                parts.append(put(replace(part, count=part.count[None]), device))
        shards = joined(parts, devices)
        return ShardedDesign(
            **self._view(units if standardize else None, shape.origin),
            rows=shards.rows,
            block_size=shape.block_size,
            shard=shards,
            start=(counts.cumsum() - counts).astype(np.int32),
            n_shards=len(devices),
            mesh=mesh_of(devices),
        )

    def _pieces(self) -> list[Dataset]:
        """Equal runs of this host's rows. Those that a device holds already are not copied."""
        X, n_rows = self.X, self.X.shape[0]
        ends = np.linspace(0, n_rows, len(own(self.devices)) + 1).round().astype(int).tolist()
        held = {}
        if isinstance(X, jax.Array):
            whole_rows = (s for s in X.addressable_shards if s.data.shape[1] == X.shape[1])
            held = {shard.index[0].indices(n_rows)[:2]: shard.data for shard in whole_rows}
            if not all(run in held for run in pairwise(ends)):
                X, held = held[0, n_rows] if (0, n_rows) in held else np.asarray(X), {}
        return [
            Dataset(
                self.objective,
                held[run] if held else X[slice(*run)],
                jax.tree.map(lambda values, run=run: values[slice(*run)], self.rows),
                self.names,
                traced=False,
            )
            for run in pairwise(ends)
        ]

    def _units(self, pieces: list[Dataset]) -> tuple[Array, Array]:
        """Those of the heaviest piece on any host."""
        weights = [p.n_rows if p.rows.weight is None else p.rows.weight.sum() for p in pieces]
        units = np.array(rough_units(pieces[np.argmax(weights)]), float)
        each_weight, each = from_each_host((np.float64(max(weights)), units), self.devices)
        return tuple(each[each_weight.argmax()])

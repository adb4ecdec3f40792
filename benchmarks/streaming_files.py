"""Generated float32 data in files, written a chunk at a time and opened as streams."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import lrjax
from benchmarks.generators import correlated_columns, labels

N_FEATURES = 100
ROW_BYTES = 4 * N_FEATURES
_CHUNK_ROWS = 50_000


def chunks(n_rows):
    """Pairs (X, y), the same on every call."""
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, _CHUNK_ROWS):
        X = correlated_columns(rng, min(_CHUNK_ROWS, n_rows - start), N_FEATURES, 0.8)
        # labels draws the true coefficients, and every chunk must get the same ones.
        yield X.astype(np.float32), labels(np.random.default_rng(1), X).astype(np.int8)


class CountedBatches:
    """A source that counts the rows taken from it."""

    def __init__(self, batches):
        self.batches, self.rows_read = batches, 0

    def __iter__(self):
        return self.shuffled(None)

    def shuffled(self, rng):
        for X, y in self.batches.shuffled(rng):
            self.rows_read += len(y)
            yield X, y


@dataclass(frozen=True)
class NpyFile:
    folder: Path
    n_rows: int

    def write(self):
        create, start = np.lib.format.open_memmap, 0
        all_X = create(self.folder / "X.npy", "w+", np.float32, (self.n_rows, N_FEATURES))
        all_y = create(self.folder / "y.npy", "w+", np.int8, (self.n_rows,))
        for X, y in chunks(self.n_rows):
            all_X[start : start + len(y)], all_y[start : start + len(y)] = X, y
            start += len(y)
        all_X.flush()  # or the disk would still be busy during the first fit

    def open(self):
        """The `X` and `y` of a fit."""
        return [np.load(self.folder / name, mmap_mode="r") for name in ("X.npy", "y.npy")]


@dataclass(frozen=True)
class ParquetFile:
    folder: Path
    n_rows: int

    def write(self):
        columns = [(f"x{j}", pa.float32()) for j in range(N_FEATURES)]
        schema = pa.schema([*columns, ("y", pa.int8())])
        path = self.folder / "rows.parquet"
        with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for X, y in chunks(self.n_rows):
                writer.write_table(pa.table([*X.T, y], schema=schema))

    def open(self):
        """The `X` and `y` of a fit."""
        return CountedBatches(lrjax.parquet_batches(self.folder / "rows.parquet", "y")), None


FORMATS = {"npy": NpyFile, "parquet": ParquetFile}

"""Parquet files, read a column or a batch of rows at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from lrjax import checks

SUFFIXES = ".parquet", ".pq"
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json": "Iceberg",
    ".hoodie": "Hudi",
}
_BATCH_CELLS = 2**20
_BUFFER_BYTES = 2**16  # for each column; without one, a whole row group is read at once


@dataclass(frozen=True)
class ParquetFiles:
    """One table, in files that have the same columns.

    Attributes:
        group_rows: For each file, the rows in each of its row groups.
        index: The columns that hold a pandas index.
        numeric: The columns that every file stores as integers or floats.
    """

    paths: list[Path]
    names: list[str]
    group_rows: list[list[int]]
    index: list[str]
    numeric: set[str]

    @classmethod
    def at(cls, given: Any) -> "ParquetFiles":
        """From a file, a folder of them, or a list of either."""
        places = [given] if isinstance(given, str | os.PathLike) else given
        paths = [path for place in map(Path, places) for path in _files_in(place)]
        if not paths:
            raise ValueError(
                f"The directory '{given}' has no file ending in {' or '.join(SUFFIXES)}."
            )
        group_rows, schemas = [], []
        for path in paths:
            with _opened(path) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                group_rows.append([group.num_rows for group in groups])
                schemas.append(file.schema_arrow)
            if odd := sorted({*schemas[0].names} ^ {*schemas[-1].names}):
                raise ValueError(f"{paths[0]} and {path} do not both have {checks.quoted(odd)}.")
        index = (schemas[0].pandas_metadata or {}).get("index_columns", [])
        names, is_number = schemas[0].names, (pa.types.is_integer, pa.types.is_floating)
        other = {f.name for s in schemas for f in s if not any(test(f.type) for test in is_number)}
        return cls(paths, names, group_rows, [n for n in index if n in names], {*names} - other)

    @property
    def n_rows(self) -> int:
        return sum(map(sum, self.group_rows))

    def read(self, names: Sequence[str] | None = None) -> Any:
        """These columns, or all, as one Arrow table."""
        tables = []
        for path in self.paths:
            with _opened(path) as file:
                tables.append(file.read(names))
        try:
            return (
                pa.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
            )
        except pa.ArrowException as error:
            raise ValueError(f"The files differ in the type of a column: {error}") from None

    def batches(
        self, names: Sequence[str], rng: np.random.Generator | None = None
    ) -> Iterator[Any]:
        """These columns, as Arrow batches. With `rng`, the row groups come in a random order."""
        runs: list[tuple[Path, list[int] | None]] = [(path, None) for path in self.paths]
        if rng is not None:
            files = zip(self.paths, self.group_rows, strict=True)
            runs = [(path, [group]) for path, rows in files for group in range(len(rows))]
            runs = [runs[at] for at in rng.permutation(len(runs))]
        for path, groups in runs:
            with _opened(path) as file:
                size = max(1024, _BATCH_CELLS // len(names))
                for batch in file.iter_batches(size, groups, names):
                    yield batch.select(names)


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    # Writers keep their own notes, and unfinished files, under names that begin with _ or a dot.
    found = (path.relative_to(place) for path in sorted(place.rglob("*")) if path.is_file())
    paths = [
        p for p in found if p.suffix.lower() in SUFFIXES and not any(n[0] in "._" for n in p.parts)
    ]
    _require_plain_directory(place, paths)
    if partitions := [name for path in paths for name in path.parts[:-1] if "=" in name]:
        raise ValueError(
            f"{place} keeps a column in its folders' names, as in {partitions[0]}, and that column "
            "would be lost. Write it into the files, or name the folders that you want."
        )
    return [place / path for path in paths]


def _require_plain_directory(root: Path, relative_paths: list[Path]) -> None:
    """A table format keeps deleted and rewritten rows on disk, and only its log says which."""
    root = root.resolve()
    parents = {root / parent for path in relative_paths for parent in path.parents}
    for directory in sorted({*parents, *root.parents}):
        for pattern, table_format in _TABLE_FORMATS.items():
            if any(directory.glob(pattern)):
                raise ValueError(
                    f"{directory} is a table in {table_format} format, whose Parquet files may "
                    "hold deleted or outdated rows. Export its current rows to plain Parquet."
                )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as handle:
        try:
            yield parquet.ParquetFile(handle, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path.name} is not a whole Parquet file: {error}") from None


@dataclass(frozen=True)
class ParquetBatches:
    """What `parquet_batches` returns. `per_row` names the target's column, then the weights'."""

    files: ParquetFiles
    features: list[str]
    per_row: list[str]
    reuses_arrays = False

    def __iter__(self) -> Iterator[Any]:
        return self.shuffled(None)

    def shuffled(self, rng: np.random.Generator | None) -> Iterator[Any]:
        for batch in self.files.batches(self.features + self.per_row, rng):
            X = batch.select(self.features).replace_schema_metadata()
            if self.files.numeric.issuperset(self.features):  # several times quicker than pandas
                if {*X.schema.types} != {pa.float32()}:
                    X = X.cast(pa.schema(dict.fromkeys(self.features, pa.float64())), safe=False)
                numbers = X.to_tensor(null_to_nan=True).to_numpy()
                X = pd.DataFrame(numbers, columns=self._columns, copy=False)
            else:
                X = X.to_pandas()
            yield (X, *(batch[name].to_pandas() for name in self.per_row)) if self.per_row else X

    @cached_property
    def _columns(self) -> pd.Index:
        return pd.Index(self.features)


def parquet_batches(
    paths: Any,
    target: str | None = None,
    *,
    features: Sequence[str] | None = None,
    weights: str | None = None,
) -> ParquetBatches:
    """Parquet files as a source of batches, for `solve`, `train` and a model's predictions.

    Args:
        paths: A file, a folder of them, or a list of either.
        target: The column of labels, as numbers. With None, each batch is X alone.
        features: The columns of X, which must hold numbers. None is all the others, less any that
            pandas wrote as its index.
        weights: The column of `sample_weight`.

    >>> import lrjax, pathlib, tempfile, pandas as pd
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "rows.parquet"
    >>> pd.DataFrame({"x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}).to_parquet(path)
    >>> best = lrjax.solve(lrjax.Objective(lrjax.logistic()), lrjax.parquet_batches(path, "y"))
    >>> best.params.coef.round(3)
    array([0.908])
    """
    if weights is not None and target is None:
        raise ValueError("weights goes with a target.")
    files, per_row = (
        ParquetFiles.at(paths),
        [name for name in (target, weights) if name is not None],
    )
    if features is None:
        features = [name for name in files.names if name not in per_row + files.index]
    wanted = [*([features] if isinstance(features, str) else features), *per_row]
    for name in wanted:
        if name not in files.names:
            raise ValueError(
                f"There is no column {name!r}.{checks.suggestion(str(name), files.names)}"
            )
        if wanted.count(name) > 1:
            raise ValueError(
                f"Column {name!r} is named twice among the features, target and weights."
            )
    return ParquetBatches(files, wanted[: len(wanted) - len(per_row)], per_row)

"""A Parquet table too large to hold: one column at a time, or one batch of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from lrjax.tables.cells import Cells
from lrjax.tables.dialect import Dialect
from lrjax.tables.parquet import ParquetFiles
from lrjax.tables.table import Table, filled_names


class _Columns(Mapping[str, Cells]):
    """Each is read when it is asked for, and only the last is kept."""

    def __init__(self, files: ParquetFiles, names: list[str], dialect: Dialect) -> None:
        self.files, self.stored_as = files, dict(zip(names, files.names, strict=True))
        self._gaps = dialect.gaps
        self._last: Cells | None = None

    def __getitem__(self, name: str) -> Cells:
        if self._last is None or self._last.name != name:
            self._last = None
            values = self.files.read([self.stored_as[name]]).column(0)
            self._last = Cells.of(name, values).with_gaps(self._gaps)
        return self._last

    def __contains__(self, name: object) -> bool:
        return name in self.stored_as

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored_as)

    def __len__(self) -> int:
        return len(self.stored_as)


@dataclass(frozen=True)
class LargeTable(Table):
    """What is learnt from it is exactly what the whole table in memory would give."""

    columns: _Columns

    @classmethod
    def over(cls, files: ParquetFiles, names: list[str], dialect: Dialect) -> "LargeTable":
        filled = filled_names(names)
        unnamed = tuple(name for name in filled if name not in names)
        return cls(_Columns(files, filled, dialect), files.n_rows, dialect, unnamed=unnamed)

    def _find_decimal(self, names: Iterable[str], usual: str | None) -> str:
        stored_as, numeric = self.columns.stored_as, self.columns.files.numeric
        return super()._find_decimal((n for n in names if stored_as[n] not in numeric), usual)

    def parts(self, names: Iterable[str]) -> Iterator[tuple[slice, Table]]:
        names, start = list(dict.fromkeys(names)), 0
        for batch in self.columns.files.batches([self.columns.stored_as[name] for name in names]):
            part = Table.of(names, batch.columns, self.dialect)
            yield slice(start, start + part.n_rows), replace(part, n_in_whole=self.n_rows)
            start += part.n_rows

"""What a user can say about a file, where it does not speak for itself."""

from dataclasses import dataclass
from functools import cached_property

from lrjax.tables.cells import is_number
from lrjax.tables.words import key


@dataclass(frozen=True)
class Dialect:
    """Each None is worked out from the file.

    Attributes:
        separator: One character. A space stands for any run of spaces and tabs.
        decimal: `"."` or `","`.
        header: Whether the first row names the columns.
        skip: Lines to ignore at the top.
        sheet: The name of a workbook's sheet.
        gaps: More words that mean a missing value.
        known_names: Names that the header would hold, if there is one.
    """

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int = 0
    sheet: str | None = None
    encoding: str | None = None
    gaps: tuple[str, ...] = ()
    known_names: tuple[str, ...] = ()

    def count_names(self, row: list[str]) -> int:
        """How many of the known names the row holds. A number could as well be data."""
        return len(self._name_keys & {key(cell) for cell in row}) if self._name_keys else 0

    @cached_property
    def _name_keys(self) -> set[str]:
        return {key(name) for name in self.known_names if not is_number(name)}

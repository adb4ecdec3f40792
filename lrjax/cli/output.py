"""What the commands print and write."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from lrjax import checks
from lrjax.atomic import replacing
from lrjax.tables.cells import is_number
from lrjax.tables.target import Target

_LINES_SHOWN = 30
_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)


def show(heading: str, *lines: str) -> None:
    more = [f"and {len(lines) - _LINES_SHOWN:,} more"] * (len(lines) > _LINES_SHOWN)
    for number, line in enumerate([*lines[:_LINES_SHOWN], *more]):
        print(f"{heading + ':' if number == 0 else '':<9}{line}", flush=True)


def show_reading(target: Target, notes: list[str], done: Mapping[str, str]) -> None:
    """Say how the file was understood."""
    classes = [f"{name} ({n:,})" for name, n in zip(target.classes, target.counts, strict=True)]
    shown = ", ".join(classes) if len(classes) <= 12 else checks.listed(classes)
    show("Target", f"{target.name}: {shown}{'; the last is positive' * (len(classes) == 2)}")
    show("Notes", *dict.fromkeys(notes))
    # What was left out comes first, so that it is never among the lines that are cut.
    ordered = sorted(done.items(), key=lambda item: not item[1].startswith("left out"))
    show("Columns", *(f"{name}: {what}" for name, what in ordered))


def as_inert(text: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    is_formula = isinstance(text, str) and _FORMULA.match(text) and not is_number(text)
    return f"'{text}" if is_formula else text


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table whose index and column names may be users' text."""
    with replacing(path) as file:
        frame.rename(index=as_inert, columns=as_inert).to_csv(file)

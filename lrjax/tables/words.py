"""Words as people type them: the same but for case and spacing, and a little mistyped."""

import re
import unicodedata
from collections.abc import Sequence

from lrjax import checks

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u00ad\u200b\ufeff]")


def tidy(text: str) -> str:
    """With single spaces, composed accents and no control characters, so safe to print."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", text)).split())


def key(text: str, keep_case: bool = False) -> str:
    """What two spellings of one word or number have in common."""
    text = tidy(unicodedata.normalize("NFKC", text))
    text = text.removesuffix(".") or text
    # Among codes, 1.10 may not be 1.1. But a spreadsheet's 3.0 is a text file's 3.
    if whole := re.fullmatch(r"\+?(-?\d+)(?:[.,]0{1,2}|\.0+)?", text):
        return whole[1]
    return text if keep_case else text.casefold()


def find_column(name: str, names: Sequence[str]) -> str:
    """The column of that name, whatever its case. An error suggests the nearest."""
    alike = [other for other in names if key(other) == key(name)]
    if len(alike) == 1:
        return alike[0]
    hint = checks.suggestion(name, names) or (
        f" It has {checks.describe_columns(range(len(names)), list(names))}. "
        "If that is not the header, pass --skip with the number of lines above it."
    )
    raise ValueError(f"The table has no column {name!r}.{hint}")

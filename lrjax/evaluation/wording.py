"""Names and counts, made fit to show in a table or a figure."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, takewhile
from typing import Any


def shortened(name: Any, width: int) -> str:
    """The name on one line. A long one loses its middle, since names often differ at the end."""
    text = " ".join(str(name).split())
    tail = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - tail]}...{text[-tail:]}"


def short_names(names: Iterable[Any], width: int) -> list[str]:
    """Each name `shortened`, but for those that would then look alike: they show where they differ.

    If even that fails, they end in their positions.
    """
    full = [" ".join(str(name).split()) for name in names]
    texts = [shortened(name, width) for name in full]
    for places in _alike(texts):
        letters = zip(*(full[place] for place in places), strict=False)
        shared = list(takewhile(lambda column: len(set(column)) == 1, letters))
        start = max(len(shared) - width // 3, 0)
        for place in places:
            texts[place] = f"{'...' * (start > 0)}{full[place][start:]}"
            if len(texts[place]) > width:
                texts[place] = f"{texts[place][: width - 3]}..."
    for place in chain(*_alike(texts)):
        texts[place] = f"{shortened(full[place], width - len(str(place)) - 2)} #{place}"
    return texts


def _alike(texts: list[str]) -> list[list[int]]:
    places = defaultdict(list)
    for place, text in enumerate(texts):
        places[text].append(place)
    return [group for group in places.values() if len(group) > 1]


def count(value: float) -> str:
    """A number of rows, or a sum of their weights."""
    is_plain = (value % 1 == 0 or value >= 100) and value < 1e9
    return f"{value:.0f}" if is_plain else f"{value:.3g}"

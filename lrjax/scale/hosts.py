"""Keeping hosts in step: one that takes another turn would leave the others waiting for ever."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from lrjax.devices import Devices, from_each_host, own


@contextmanager
def failing_together(devices: Devices) -> Iterator[None]:
    """An error on any host is an error on all."""
    try:
        yield
    except Exception:
        from_each_host(np.True_, devices)
        raise
    if (failed := np.flatnonzero(from_each_host(np.False_, devices))).size:
        raise RuntimeError(f"Process {failed[0]} failed on its own rows. Its error says why.")


def require_same(facts: dict[str, Any], devices: Devices) -> None:
    """Refuse a call whose hosts differ in any of these."""
    if own(devices) == devices:
        return
    marks = from_each_host(np.array([_mark(fact) for fact in facts.values()]), devices)
    for name, each in zip(facts, marks.T, strict=True):
        if (other := np.flatnonzero(each != each[0])).size:
            raise ValueError(
                f"Processes 0 and {other[0]} differ in their {name}. All must make the same call."
            )


def _mark(fact: Any) -> int:
    """Of its numbers, text and structure, less the addresses in functions' names."""
    leaves, structure = jax.tree.flatten(fact)
    text = repr([structure, *(np.asarray(leaf).tolist() for leaf in leaves)])
    return zlib.crc32(re.sub(r" at 0x\w+", "", text).encode())

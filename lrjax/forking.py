"""JAX's threads do not survive a fork, so a forked child would wait for them forever."""

import os

_first_process_id: int | None = None


def check_not_forked() -> None:
    """Refuse to use JAX in a process that was forked after its parent used it."""
    global _first_process_id
    _first_process_id = _first_process_id or os.getpid()
    if _first_process_id != os.getpid():
        raise RuntimeError(
            "This process was forked after its parent used JAX, which would hang here. Start "
            'workers with multiprocessing.get_context("spawn"), or with joblib.'
        )

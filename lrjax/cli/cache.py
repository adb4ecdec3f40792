"""Keep compilations between runs of the command line."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import jax

_MAX_CACHE_BYTES = 2**28


def enable_compilation_cache() -> None:
    """Use the user's cache directory, unless JAX has been given one. It changes JAX's settings."""
    if _get_jax_directory() is None and jax.config.values["jax_enable_compilation_cache"]:
        with suppress(OSError, RuntimeError):  # with no writable home directory, each run compiles
            if directory := create_cache_directory():
                jax.config.update("jax_compilation_cache_dir", str(directory))
                jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def create_cache_directory() -> Path | None:
    """The cache directory, or None if another user could change it: JAX executes its contents."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():  # the XDG specification says to ignore a relative path
        base = Path.home() / ".cache"
    if not base.is_absolute():
        return None
    base.mkdir(0o700, parents=True, exist_ok=True)
    directory = (base / "lrjax").resolve()
    directory.mkdir(0o700, exist_ok=True)
    for path in directory, *directory.parents:
        if _is_writable_by_others(path, is_parent=path != directory):
            print(
                f"lrjax: note: Compilations are not cached, since other users can write to {path}. "
                "Set XDG_CACHE_HOME to a private directory.",
                file=sys.stderr,
            )
            return None
    return directory if os.access(directory, os.W_OK) else None


def _is_writable_by_others(path: Path, is_parent: bool) -> bool:
    if sys.platform == "win32":  # its mode bits do not reflect access control lists
        return False
    status = path.stat()
    # The sticky bit, as on /tmp, stops others from replacing an entry but not from adding one.
    is_protected = is_parent and status.st_mode & stat.S_ISVTX
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_protected
    return bool(is_shared) or status.st_uid not in (0, os.getuid())


def with_advice(warning: str) -> str:
    """JAX never replaces a damaged entry, and does not say where it is."""
    is_damaged = warning.startswith("Error reading persistent compilation cache")
    return f"{warning}. If this repeats, delete {_get_jax_directory()}." if is_damaged else warning


def _get_jax_directory() -> str | None:
    return jax.config.values["jax_compilation_cache_dir"]

"""Checks of output paths, made before the work, so that no unrelated file is overwritten."""

from collections.abc import Sequence
from pathlib import Path

from lrjax import checks
from lrjax.storage import is_saved_model


def require_writable(path: Path | None, inputs: Sequence[Path | None]) -> None:
    """Refuse a path that cannot be a file, or that is one of `inputs`."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(
            f"Cannot write {path}: {'it is a' if path.is_dir() else 'no such'} directory."
        )
    if path.is_file() and any(
        other and other.exists() and path.samefile(other) for other in inputs
    ):
        raise ValueError(f"{path} is one of the inputs, and would be overwritten.")


def require_model_path(path: Path | None, inputs: Sequence[Path | None]) -> None:
    """A model replaces only an earlier model or an empty file."""
    require_writable(path, inputs)
    if path is not None and _has_content(path) and not is_saved_model(path):
        raise ValueError(
            f"{path} exists and is not a model that lrjax saved, so --save will not overwrite it. "
            "Choose another path, or delete the file."
        )


def require_predictions_path(path: Path | None, inputs: Sequence[Path | None]) -> None:
    require_writable(path, inputs)
    if path is not None and _has_content(path) and is_saved_model(path):
        raise ValueError(f"{path} is a saved model, so --out will not overwrite it.")


def prepare_output_directory(
    directory: Path, names: Sequence[str], header: str, inputs: Sequence[Path | None]
) -> None:
    """Create `directory`, and refuse existing files among `names` unless the command wrote them.

    Args:
        names: Every file that the command may write or delete there.
        header: How the first of them begins, which identifies the output of an earlier run.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        require_writable(directory / name, inputs)
    existing = [name for name in names if _has_content(directory / name)]
    if names[0] in existing:
        with (directory / names[0]).open("rb") as file:
            if file.read(len(header)) == header.encode():
                return
    if existing:
        raise ValueError(
            f"{directory} has {checks.listed(existing)}, which this command did not write and "
            "would replace. Choose another directory for --out."
        )


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0

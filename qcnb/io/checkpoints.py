"""Results that an interrupted run need not compute again, and the lock on their directory."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from qcnb.errors import InputError

type Arrays = dict[str, Any]

_LOCK_NAME = ".lock"


@contextmanager
def lock_checkpoints(directory: Path, output: Path) -> Iterator[None]:
    """Create the private checkpoint `directory` of `output`, for this run's exclusive use.

    The operating system releases the lock of a killed process. On exit, `directory` is removed
    unless it has checkpoints.
    """
    directory.mkdir(mode=0o700, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing {output}. Wait until it ends, or choose another name."
        ) from None
    try:
        for temporary_path in directory.glob(".*"):
            if temporary_path.name != _LOCK_NAME:
                temporary_path.unlink()
        yield
    finally:
        lock.release()
        with suppress(OSError):
            if not any(directory.glob("*.npz")):
                (directory / _LOCK_NAME).unlink(missing_ok=True)
                directory.rmdir()


def load_checkpoint(directory: Path | None, key: str) -> Arrays | None:
    """Return the arrays saved under `key`, or None if they are absent or damaged."""
    if directory is not None:
        with (
            suppress(OSError, EOFError, ValueError, zipfile.BadZipFile),
            (directory / f"{key}.npz").open("rb") as file,
        ):
            return dict(np.load(file))
    return None


def save_checkpoint(directory: Path | None, key: str, arrays: Mapping[str, Any]) -> None:
    """Save `arrays` under `key` atomically, unless `directory` is None."""
    if directory is not None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary_path = directory / f".{key}.npz"
        np.savez(temporary_path, **arrays)
        temporary_path.replace(directory / f"{key}.npz")

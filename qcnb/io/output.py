"""Atomic file output that never replaces an input, or a file that another process wrote."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from qcnb.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def check_output(
    path: PathLike, *, overwrite: bool = False, inputs: Iterable[PathLike] = ()
) -> Path:
    """Check that `path` can be written, before any long computation.

    Parameters
    ----------
    path : path-like
        The output file.
    overwrite : bool
        Allow an existing file to be replaced.
    inputs : iterable of path-like
        Files that must not be replaced, even with `overwrite`.

    Returns
    -------
    pathlib.Path
        `path`.
    """
    path = Path(path)
    check_not_input(path, inputs)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the directory {path.parent} does not exist. Create it first.")
    if path.exists():
        if not overwrite:
            raise InputError(
                f"{path} already exists. Choose another name, or replace it with --overwrite "
                "(overwrite=True in Python)."
            )
        # Renaming a file to itself changes nothing, but fails on Windows if the file is open.
        _replace_file(path, path)
    return path


def check_not_input(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise `InputError` if `path` is one of `inputs`, under any link or letter case."""
    for input_path in inputs:
        with suppress(OSError):
            if Path(path).samefile(input_path):
                raise InputError(
                    f"{path} is already used by this command, as an input. Choose another name."
                )


@contextmanager
def atomic_output(
    path: PathLike,
    *,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
    temporary_directory: Path | None = None,
) -> Iterator[Path]:
    """Yield a temporary file that is moved to `path` only if the block succeeds.

    Parameters
    ----------
    path, overwrite, inputs
        As for `check_output`.
    temporary_directory : pathlib.Path, optional
        Where to create the temporary file, on the file system of `path`. By default beside `path`.

    Yields
    ------
    pathlib.Path
        An empty file that only the current user can read.

    Raises
    ------
    InputError
        If the disk is full, or another process wrote `path` during the block.
    """
    path = check_output(path, overwrite=overwrite, inputs=inputs)
    initial_state = _get_file_state(path)
    directory = temporary_directory or path.parent
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=directory)
    os.close(descriptor)
    temporary_path = Path(name)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        _commit_file(temporary_path, path, initial_state)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise InputError(
            f"{path} could not be written: {os.strerror(error.errno)}. No data is lost: free some "
            "disk space, and run the command again."
        ) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_file_state(path: Path) -> tuple[int, int, int] | None:
    """Return values that change when `path` is rewritten or replaced; None if it is absent."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _commit_file(source: Path, path: Path, initial_state: tuple[int, int, int] | None) -> None:
    if initial_state is None:
        # Unlike a rename, a hard link fails atomically if `path` exists. FAT has no links.
        with suppress(OSError):
            path.hardlink_to(source)
            return
    if _get_file_state(path) not in (initial_state, None):
        raise InputError(
            f"{path} was written by another process during this run, and has not been replaced. "
            "Choose another name, or run the command again with --overwrite."
        )
    _replace_file(source, path)


def _replace_file(source: Path, path: Path) -> None:
    try:
        source.replace(path)
    except PermissionError:
        raise InputError(
            f"{path} cannot be replaced: it is open or read-only. Close it in every program "
            "(study.close() in Python), or choose another name."
        ) from None


def format_csv(table: "pd.DataFrame") -> str:
    """Format a table as CSV, escaping text that a spreadsheet would evaluate as a formula.

    Parameters
    ----------
    table : pandas.DataFrame
        The index is not written.

    Returns
    -------
    str
    """

    def escape_formula(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell

    escaped = table.map(escape_formula).rename(columns=escape_formula)
    return escaped.to_csv(index=False, lineterminator="\n")

"""The session directory: uploads and other temporary files, shared by a server's kernels.

The server creates it and deletes it, so its files outlive a page but not the server.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

PUBLIC_WARNING = "This is a public server. Do not upload patient data."
_ENVIRONMENT_VARIABLE = "QCNB_SESSION_DIRECTORY"
_PREFIX = "qcnb-session-"
_LOCK_FILE = "server.lock"
_HISTORY_FILE = "workspaces.jsonl"


def is_public_server() -> bool:
    """Return whether this process runs on Binder, where uploads leave the user's computer."""
    return any(name.startswith("BINDER_") for name in os.environ)


@contextmanager
def create_server_session() -> Iterator[Path]:
    """Create a session directory for this process and its children, and delete it at the end.

    The directories of killed servers are deleted first.
    """
    _delete_abandoned_sessions()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as directory,
        FileLock(Path(directory, _LOCK_FILE)),
    ):
        Path(directory, _HISTORY_FILE).touch()
        os.environ[_ENVIRONMENT_VARIABLE] = directory
        try:
            yield Path(directory)
        finally:
            os.environ.pop(_ENVIRONMENT_VARIABLE, None)


def _delete_abandoned_sessions() -> None:
    # A server holds the lock from before its history file exists until it exits.
    for history_path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_HISTORY_FILE}"):
        directory = history_path.parent
        with suppress(OSError, Timeout):
            if not directory.is_symlink() and (directory / _LOCK_FILE).exists():
                with FileLock(directory / _LOCK_FILE, timeout=0):
                    pass
                shutil.rmtree(directory)


def get_session_directory() -> Path:
    """Return the server's session directory or, outside a qcnb server, this process's own."""
    if _ENVIRONMENT_VARIABLE in os.environ:
        directory = Path(os.environ[_ENVIRONMENT_VARIABLE])
    elif is_public_server():
        # Binder deletes the whole container with its server.
        directory = Path(tempfile.gettempdir(), "qcnb-binder")
        directory.mkdir(mode=0o700, exist_ok=True)
    else:
        directory = Path(_get_process_directory().name)
    return directory.resolve()


@cache
def _get_process_directory() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="qcnb-", ignore_cleanup_errors=True)


def create_temporary_directory() -> Path:
    """Create an empty directory inside the session directory."""
    return Path(tempfile.mkdtemp(dir=get_session_directory()))


def is_temporary(path: Path) -> bool:
    """Return whether `path` will be deleted with the session directory."""
    return path.is_relative_to(get_session_directory())


def record_opened_workspace(directory: Path) -> None:
    """Make `directory` the first entry of `list_opened_workspaces`."""
    with (get_session_directory() / _HISTORY_FILE).open("a", encoding="utf-8") as file:
        file.write(json.dumps(str(directory)) + "\n")


def list_opened_workspaces() -> list[Path]:
    """Return the existing workspace directories opened in this session, most recent first."""
    path = get_session_directory() / _HISTORY_FILE
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    directories = dict.fromkeys(Path(json.loads(line)) for line in reversed(lines))
    return [directory for directory in directories if directory.is_dir()]

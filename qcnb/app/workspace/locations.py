"""Choosing the workspace directory for a path, an upload or the demo."""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

import qcnb
from qcnb.app.session import create_temporary_directory, get_session_directory
from qcnb.app.workspace.sources import find_image_directory, is_study_file
from qcnb.app.workspace.state import (
    STATE_FILE,
    TARGET_TRACING_COUNT,
    WorkspaceState,
    compute_digest,
)
from qcnb.app.workspace.store import Workspace
from qcnb.progress import Progress

UPLOAD_DIRECTORY = "upload"
_TRACING_DEMO_GROUP_SIZE = 12


def open_path(path: Path, options: Mapping[str, Any] | None = None) -> Workspace:
    """Open or create the workspace of `path`, and read its cohort.

    Parameters
    ----------
    path : pathlib.Path
        A cohort table, an image directory or its spreadsheet, a study or a workspace.
    options : mapping, optional
        Keywords of `ReadOptions`. They replace the stored ones; by default those are kept.

    Returns
    -------
    Workspace
        In ``<path>.qcnb``, or in the user's data directory if that cannot be written. A study
        has nothing to edit, so its workspace is temporary.
    """
    path = path.expanduser().resolve()
    if (path / STATE_FILE).is_file():
        return _read_workspace(Workspace(path), options)
    if path.name == "cohort.csv" and (path.parent / STATE_FILE).is_file():
        return _read_workspace(Workspace(path.parent), options)
    if not path.is_dir() and is_study_file(path):
        key = compute_digest([path, path.stat().st_mtime_ns])
        return _open_study(path, get_session_directory() / key, str(path))

    path, spreadsheet = _split_source(path, options)
    directory, source = _choose_directory(path)
    is_new = not Workspace(directory).exists()
    workspace = Workspace.create(directory, WorkspaceState(name=path.name, source=source))
    return _read_workspace(workspace, options, spreadsheet, delete_on_error=is_new)


def open_upload(
    upload_directory: Path, path: Path, options: Mapping[str, Any] | None = None
) -> Workspace:
    """Move `upload_directory` into a new temporary workspace, and open the source `path` in it."""
    if (path / STATE_FILE).is_file():
        return _read_workspace(Workspace(path), options)
    directory = create_temporary_directory()
    source = Path(UPLOAD_DIRECTORY, path.relative_to(upload_directory))
    upload_directory.rename(directory / UPLOAD_DIRECTORY)
    try:
        if not (directory / source).is_dir() and is_study_file(directory / source):
            return _open_study(directory / source, directory, source.as_posix())
        images, spreadsheet = _split_source(directory / source, options)
        name = "Uploaded images" if images == directory / UPLOAD_DIRECTORY else images.name
        state = WorkspaceState(name=name, source=images.relative_to(directory).as_posix())
        return _read_workspace(Workspace.create(directory, state), options, spreadsheet)
    except Exception:
        # The user may choose another source in the same upload.
        (directory / UPLOAD_DIRECTORY).rename(upload_directory)
        shutil.rmtree(directory)
        raise


def open_demo(progress: Progress | None = None) -> Workspace:
    """Open the demo's temporary workspace. Its image files are written when first needed."""
    from qcnb.study import get_demo_study_path

    qcnb.demo_study(progress=progress).close()
    state = WorkspaceState(
        name="Synthetic demo",
        source=f"{UPLOAD_DIRECTORY}/cohort.csv",
        is_demo=True,
        external_study=str(get_demo_study_path()),
    )
    return Workspace.create(get_session_directory() / "demo", state)


def open_tracing_demo(_: Progress | None = None) -> Workspace:
    """Open a new temporary workspace of synthetic images, one tracing short of a detection."""
    from qcnb.cohort import write_demo

    directory, size = create_temporary_directory(), _TRACING_DEMO_GROUP_SIZE
    table = write_demo(directory, controls=size, cases=size, traced=TARGET_TRACING_COUNT - 1)
    workspace = open_upload(directory, table)
    workspace.update_state(name="Synthetic tracing demo")
    return workspace


def _split_source(path: Path, options: Mapping[str, Any] | None) -> tuple[Path, Path | None]:
    """Return the image directory and the spreadsheet if `path` is one, or else `path` and None."""
    columns = (options or {}).get("columns") or {}
    directory = path.is_file() and find_image_directory(path, columns)
    return (directory, path) if directory else (path, None)


def _open_study(path: Path, directory: Path, stored_path: str) -> Workspace:
    qcnb.open_study(path).close()
    return Workspace.create(directory, WorkspaceState(name=path.name, external_study=stored_path))


def _read_workspace(
    workspace: Workspace,
    options: Mapping[str, Any] | None,
    spreadsheet: Path | None = None,
    *,
    delete_on_error: bool = False,
) -> Workspace:
    state = workspace.read_state()
    try:
        if state.source:
            changes = dict.fromkeys(state.options) | dict(options) if options else {}
            workspace.set_options(spreadsheet=spreadsheet, **changes)
            workspace.read_points()
    except Exception:
        if delete_on_error:
            workspace.delete()
        raise
    return workspace


def _choose_directory(path: Path) -> tuple[Path, str]:
    """Return the workspace directory of `path`, and the value of its `source`."""
    adjacent = path.with_name(f"{path.name}.qcnb")
    fallback = platformdirs.user_data_path("qcnb") / f"{path.name}-{compute_digest(path)[:12]}"
    if not Workspace(fallback).exists():
        if _is_writable(adjacent if adjacent.exists() else path.parent):
            return adjacent, f"../{path.name}"
        if Workspace(adjacent).exists():
            Workspace(adjacent).save_copy(fallback, lock=False)
    return fallback, str(path)


def _is_writable(directory: Path) -> bool:
    """Try a write: `os.access` ignores Windows ACLs and the permissions of network shares."""
    try:
        probe = directory / f".qcnb-{secrets.token_hex(8)}"
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError:
        return False
    return True

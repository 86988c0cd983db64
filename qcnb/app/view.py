"""One page's view of the open workspace, which all its panels share."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import xarray as xr

import qcnb
from qcnb.app.session import create_temporary_directory, record_opened_workspace
from qcnb.app.workspace import Status, Step, Workspace, WorkspaceState


class WorkspaceView:
    """The open workspace, the last state read from it, and its study.

    Parameters
    ----------
    study : xarray.Dataset, optional
        A study to show until a workspace is opened.

    Attributes
    ----------
    workspace : Workspace or None
    state : WorkspaceState
    study : xarray.Dataset or None
        The same object until the workspace's study is replaced.
    """

    def __init__(self, study: xr.Dataset | None = None) -> None:
        self.workspace: Workspace | None = None
        self.state = WorkspaceState(name="" if study is None else "Study")
        self.study = study
        self._study_key: object = None
        self._observers: list[Callable[[], object]] = []

    def add_observer(self, observer: Callable[[], object]) -> None:
        """Call `observer` after each change of the workspace or its state."""
        self._observers.append(observer)

    def remove_observer(self, observer: Callable[[], object]) -> None:
        """Stop calling `observer`, if it was added."""
        if observer in self._observers:
            self._observers.remove(observer)

    def open_workspace(self, workspace: Workspace | None, *, record: bool = True) -> None:
        """Show `workspace`. With `record`, new pages of the same server open it too."""
        if workspace and record:
            record_opened_workspace(workspace.directory)
        self._update(workspace, workspace.read_state() if workspace else WorkspaceState(name=""))

    def refresh(self) -> None:
        """Read the state again, and notify the observers if any page has changed it."""
        if self.workspace and not self.workspace.exists():
            self.open_workspace(None)
        elif self.workspace and (state := self.workspace.read_state()) != self.state:
            self._update(self.workspace, state)

    def _update(self, workspace: Workspace | None, state: WorkspaceState) -> None:
        self.workspace, self.state = workspace, state
        try:
            self._update_study()
        finally:  # A damaged study must not hide the workspace, in which it can be rebuilt.
            for observer in self._observers.copy():
                if observer in self._observers:
                    observer()

    def _update_study(self) -> None:
        previous_study, previous_key = self.study, self._study_key
        self.study = self._study_key = None
        if self.workspace and self.state.get_status(Step.STUDY) is not Status.MISSING:
            path = self.workspace.get_step_path(Step.STUDY)
            key = path, path.stat().st_mtime_ns
            self.study = previous_study if key == previous_key else _open_replaceable_study(path)
            self._study_key = key


def _open_replaceable_study(path: Path) -> xr.Dataset:
    """Open the study so that a registration can still replace its file."""
    if sys.platform == "win32" and path.name == f"{Step.STUDY}.nc":
        # Windows does not replace a file that any process has open.
        path = Path(shutil.copy(path, create_temporary_directory()))
    return qcnb.open_study(path)

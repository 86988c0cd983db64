"""The controls that show where the workspace is, and save, download or delete it."""

import shutil
from pathlib import Path

import ipywidgets as widgets

from qcnb.app.session import create_temporary_directory, is_temporary
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.layout import (
    Notice,
    format_note,
    make_button,
    make_column,
    make_label,
    make_row,
    set_visible,
)
from qcnb.app.widgets.transfer import Download
from qcnb.app.workspace import Workspace
from qcnb.errors import InputError


def describe_storage(workspace: Workspace) -> str:
    """Return where and for how long the work in `workspace` is kept."""
    if is_temporary(workspace.directory):
        return "Your work is temporary: it is deleted when qcnb stops, unless you save it."
    return f"Your work is kept in {workspace.directory}. Your own files are never changed."


class StorageControls(widgets.VBox):
    """Shows the location of the workspace of `view`, with Save, Download and Delete."""

    def __init__(self, view: WorkspaceView, notice: Notice) -> None:
        self._view, self._notice = view, notice
        wrap = notice.wrap_callback
        self._location = widgets.HTML()
        self.save_path = widgets.Text(placeholder="New directory to save it in")
        self.save_button = make_button(
            "Save", wrap(self._save_copy), tooltip="Move the work and the uploaded files there"
        )
        self._save_row = make_row(self.save_path, self.save_button)
        self._download = Download(
            "Download the workspace",
            self._create_archive,
            notice=notice,
            tooltip="A zip file of the work and the uploaded files. Upload it to go on",
        )
        self.delete_button = make_button(
            "Delete the workspace",
            lambda _: set_visible(self._confirmation),
            tooltip="Delete the edits, the study and any uploaded files",
        )
        self.confirm_button = make_button(
            "Delete", wrap(self._delete_workspace), tooltip="This cannot be undone"
        ).add_class("qcnb-danger")
        keep_button = make_button(
            "Keep", lambda _: set_visible(self._confirmation, False), tooltip="Delete nothing"
        )
        self._confirmation = make_row(
            make_label("Delete its edits, study and uploads?"), self.confirm_button, keep_button
        )
        self._shown_workspace: Workspace | None = None
        buttons = make_row(self._download, self.delete_button)
        title = make_label("Workspace", "heading")
        content = make_column(title, self._location, self._save_row, buttons, self._confirmation)
        super().__init__([content], _dom_classes=["qcnb-storage"])

    def update_widgets(self) -> None:
        """Show the location and the actions of the open workspace."""
        workspace = self._view.workspace
        set_visible(self, workspace)
        if workspace is not self._shown_workspace:
            self._shown_workspace = workspace
            set_visible(self._confirmation, False)
        if workspace:
            needs_saving = is_temporary(workspace.directory) and self._view.state.source
            is_study_file = is_temporary(workspace.directory) and not needs_saving
            message = "" if is_study_file else describe_storage(workspace)
            self._location.value = message and format_note(
                message, "warning" if needs_saving else "info"
            )
            set_visible(self._save_row, needs_saving)
            set_visible(self._download, needs_saving)

    def _save_copy(self) -> None:
        workspace = self._view.workspace
        assert workspace
        if not (typed_path := self.save_path.value.strip().strip("\"'")):
            raise InputError("Type the path of a new directory first.")
        if workspace.is_registering():
            raise InputError("A registration is running. Save the workspace when it has ended.")
        copy = workspace.save_copy(Path(typed_path).expanduser().resolve())
        self._view.open_workspace(copy)
        workspace.delete()  # Otherwise another page could go on editing the temporary one.
        self._notice.show_message(f"Saved. To go on another day, open {copy.directory}.", "success")

    def _create_archive(self) -> Path:
        assert self._view.workspace
        name = f"{Path(self._view.state.name).stem}.qcnb"
        copy = self._view.workspace.save_copy(create_temporary_directory() / name).directory
        archive = shutil.make_archive(str(copy), "zip", copy.parent, name)
        shutil.rmtree(copy)
        return Path(archive)

    def _delete_workspace(self) -> None:
        assert self._view.workspace
        self._view.workspace.delete()
        self._view.refresh()
        self._notice.show_message("The workspace is deleted.")

"""The controls that open a workspace: from a path, an upload, the demo or the history."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as widgets

from qcnb.app.panels.read_options import ReadOptionsForm
from qcnb.app.session import is_temporary, list_opened_workspaces
from qcnb.app.uploads import extract_archives
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import (
    Notice,
    format_table,
    make_button,
    make_column,
    make_label,
    make_row,
    set_visible,
)
from qcnb.app.widgets.transfer import Upload
from qcnb.app.workspace import Workspace, open_demo, open_path, open_tracing_demo, open_upload
from qcnb.app.workspace.sources import find_sources
from qcnb.errors import InputError

_INTRODUCTION = (
    "Open a directory of images, with or without a spreadsheet in it; a study; or a cohort table, "
    "whose paths are relative to it:"
)
_OTHER_COLUMNS = (
    "A spreadsheet needs no paths if its subject ids are the images’ names. An oahi column can "
    "replace group. Age, sex, BMI, mm_per_pixel and cluster are used if present."
)
_EXAMPLE_HEADER = ("subject", "image", "landmarks", "group")
_EXAMPLE_ROWS = [
    ("007", "images/007.dcm", "points/007.csv", "control"),
    ("008", "images/008.jpg", "", "case"),
]


class OpenControls(widgets.VBox):
    """Opens workspaces in `view`. The one that was open is kept, and listed for reopening."""

    def __init__(self, view: WorkspaceView, notice: Notice, job: Job) -> None:
        self._view, self._job = view, job
        wrap = notice.wrap_callback
        self.path = widgets.Text(
            placeholder="Path of a cohort, a directory or a study",
            tooltip="On the computer that runs qcnb",
            continuous_update=False,
        )
        self.path.observe(wrap(self._open_typed_path), "value")
        open_button = make_button("Open", wrap(self._open_typed_path), tooltip="Open this path")
        file_upload = Upload(
            "Upload files",
            self.receive_upload,
            tooltip="A study, images, or a zip file of a cohort",
            notice=notice,
            mode="files",
        )
        directory_upload = Upload(
            "Upload a directory",
            self.receive_upload,
            tooltip="The directory that holds the images, and any table and landmark files",
            notice=notice,
            mode="directory",
        )
        self.demo_button = make_button(
            "Use the demo",
            wrap(lambda: job.start("Preparing the demo", open_demo, self._show_workspace)),
            tooltip="120 synthetic subjects, traced and registered",
        )
        self.tracing_demo_button = make_button(
            "Try tracing and detection",
            wrap(lambda: job.start("Drawing the images", open_tracing_demo, self._show_workspace)),
            tooltip="A few synthetic images, most of them untraced, to take through the whole job",
        )
        self.source_choice = widgets.Dropdown(tooltip="There are several, so choose one")
        self.source_choice.add_class("qcnb-question")
        self.history = widgets.Dropdown(tooltip="The workspaces opened since qcnb started")
        for dropdown in (self.source_choice, self.history):
            dropdown.observe(lambda change: change.new and wrap(change.new)(), "value")
        self._retry_opening: Callable[[dict], object] = lambda options: None
        self.column_roles = ReadOptionsForm(
            notice, lambda options: self._retry_opening(options), ["columns"]
        )
        self._hide_questions()
        self._help = make_column(
            make_label(_INTRODUCTION),
            widgets.HTML(
                format_table(_EXAMPLE_ROWS, _EXAMPLE_HEADER), _dom_classes=["qcnb-example"]
            ),
            make_label(_OTHER_COLUMNS),
        )
        self._listed_directories: list[Path] | None = None
        children = [
            make_row(self.path, open_button),
            make_row(file_upload, directory_upload),
            make_row(self.demo_button, self.tracing_demo_button),
            self.source_choice,
            self.column_roles,
            self.history,
            self._help,
        ]
        super().__init__(children, _dom_classes=["qcnb-column"])

    def update_widgets(self) -> None:
        """Show the help if it is needed, and list the earlier workspaces."""
        view = self._view
        set_visible(self._help, view.state.is_demo or not view.state.source)
        current_directory = view.workspace and view.workspace.directory
        directories = [path for path in list_opened_workspaces() if path != current_directory]
        if directories != self._listed_directories:
            self._listed_directories = directories
            workspaces = [w for w in map(Workspace, directories) if w.exists()]
            choices = [
                (_get_history_label(w), partial(self._reopen_workspace, w)) for w in workspaces
            ]
            _offer_choices(self.history, "Reopen earlier work…", choices)

    def open_file(self, path: Path) -> None:
        """Open the cohort table, study, image directory or workspace at `path`."""
        self._job.start(
            "Reading the files",
            lambda _: find_sources(path),
            lambda sources: self._choose_source(path, sources, open_path),
        )

    def receive_upload(self, directory: Path) -> None:
        """Open what was uploaded to `directory`. If it holds nothing to open, it is deleted."""

        def list_sources(_: object) -> list[Path]:
            extract_archives(directory)
            return find_sources(directory)

        def delete_upload(_: object = None) -> None:
            shutil.rmtree(directory, ignore_errors=True)

        def choose_source(sources: list[Path]) -> None:
            if not sources:
                delete_upload()
            self._choose_source(directory, sources, partial(open_upload, directory))

        self._job.start("Reading the files", list_sources, choose_source, delete_upload)

    def _choose_source(
        self, directory: Path, sources: list[Path], open_source: Callable[..., Workspace]
    ) -> None:
        def start_opening(source: Path, options: dict | None = None) -> None:
            def offer_column_roles(_: Exception) -> None:
                self._retry_opening = partial(start_opening, source)
                set_visible(self.column_roles, source.suffix.lower() in (".csv", ".tsv", ".xlsx"))

            self._job.start(
                "Reading the cohort",
                lambda _: open_source(source, options),
                self._show_workspace,
                offer_column_roles,
            )

        self._hide_questions()
        if not sources:
            location = "the upload" if is_temporary(directory) else directory
            raise InputError(
                f"There is no cohort table (.csv, .xlsx, .tps), study (.nc) or image in {location}."
            )
        if len(sources) == 1:
            start_opening(sources[0])
        else:
            choices = [
                (_get_source_label(s, directory), partial(start_opening, s)) for s in sources
            ]
            _offer_choices(self.source_choice, f"Which of {len(sources)} to open?", choices)

    def _open_typed_path(self) -> None:
        if not (typed_path := self.path.value.strip().strip("\"'")):
            raise InputError("Type the path of a cohort table, a directory or a study first.")
        self.open_file(Path(typed_path).expanduser().absolute())

    def _reopen_workspace(self, workspace: Workspace) -> None:
        self._job.cancel()
        self._show_workspace(workspace)

    def _show_workspace(self, workspace: Workspace) -> None:
        self._hide_questions()
        self._view.open_workspace(workspace)

    def _hide_questions(self) -> None:
        self.column_roles.show_options({})
        self.column_roles.selected_index = 0
        set_visible(self.column_roles, False)
        set_visible(self.source_choice, False)


def _offer_choices(dropdown: widgets.Dropdown, prompt: str, choices: list[tuple]) -> None:
    """List the (label, action) `choices` under `prompt`, or hide `dropdown` if there are none."""
    dropdown.index = None
    dropdown.options = [(prompt, None), *choices]
    dropdown.index = 0
    set_visible(dropdown, choices)


def _get_source_label(source: Path, directory: Path) -> str:
    relative_path = source.relative_to(directory)
    is_image_directory = source.is_dir() and not Workspace(source).exists()
    if is_image_directory:
        return f"The images in {relative_path}" if source != directory else "The images alone"
    return str(relative_path)


def _get_history_label(workspace: Workspace) -> str:
    state = workspace.read_state()
    if not is_temporary(workspace.directory):
        return f"{state.name}, in {workspace.directory.parent}"
    return f"{state.name}, {state.subject_count} subjects" if state.subject_count else state.name

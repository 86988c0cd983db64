"""The Data tab: opening, checking and registering a cohort."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets

import qcnb
from qcnb.app.messages import OPTION_LABELS
from qcnb.app.panels.findings import (
    find_incomplete_subjects,
    format_findings,
    format_stored_findings,
    format_study_summary,
)
from qcnb.app.panels.opening import OpenControls
from qcnb.app.panels.read_options import ReadOptionsForm
from qcnb.app.panels.storage import StorageControls
from qcnb.app.session import PUBLIC_WARNING, create_temporary_directory, is_public_server
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_note,
    make_button,
    make_column,
    make_label,
    make_row,
    set_options,
    set_visible,
)
from qcnb.app.widgets.transfer import Download, Upload
from qcnb.app.workspace import Status, Step, Workspace
from qcnb.app.workspace.sources import get_natural_sort_key
from qcnb.cohort.problems import CohortValidation
from qcnb.study import get_skipped_subjects

_STALE_MESSAGE = "The points or options have changed since this study was registered."


class DataPanel(Panel):
    """Open a cohort, a directory of images or a study; read the checks; register.

    Parameters
    ----------
    source : WorkspaceView, optional
        The view to share with other panels. By default nothing is open.
    on_edit : callable, optional
        Called with a subject id, or None, when the user asks to see or correct points.

    Attributes
    ----------
    source : WorkspaceView
        ``source.study`` is the study that is open, or None.

    Examples
    --------
    >>> DataPanel().source.study is None
    True
    """

    def __init__(
        self,
        source: WorkspaceView | None = None,
        *,
        on_edit: Callable[[str | None], object] | None = None,
    ) -> None:
        self.source, self._on_edit = source or WorkspaceView(), on_edit
        self._notice = notice = Notice()
        self._open_job, self._check_job = Job(notice), Job(notice, cancellable=False)
        self._option_job = Job(notice, cancellable=False)
        self._registration_job = Job(notice, on_cancel=self._cancel_registration)
        self._workspace: Workspace | None = None
        self._validation: CohortValidation | None = None
        self._checked_inputs: object = None
        self._shown_options: object = None
        self._pending_options: dict[str, Any] = {}
        self._is_active, self._is_updating = True, False
        self.opening = OpenControls(self.source, notice, self._open_job)
        self.storage = StorageControls(self.source, notice)
        title = make_label("Open", "heading")
        open_step = make_column(title, self.opening, self._open_job, self.storage, kind="step")
        steps = make_row(
            open_step, self._build_check_step(), self._build_register_step(), kind="columns"
        )
        warning = widgets.HTML(format_note(PUBLIC_WARNING, "warning"))
        set_visible(warning, is_public_server())
        super().__init__(warning, notice, steps)
        self.source.add_observer(self._update_widgets)
        self._update_widgets()

    def open_file(self, path: Path) -> None:
        """Open a file or directory, as typing its path does.

        Parameters
        ----------
        path : pathlib.Path
            A cohort table, a study, a directory of images or a workspace.
        """
        self.opening.open_file(Path(path))

    def add_spreadsheet(self, path: Path) -> None:
        """Join the open directory of images to a copy of a spreadsheet.

        Parameters
        ----------
        path : pathlib.Path
            A CSV or Excel file whose subject ids are the images' names, without their suffix.
        """
        workspace = self.source.workspace
        assert workspace
        self._open_job.start(
            "Reading the spreadsheet",
            lambda _: workspace.import_spreadsheet(path),
            lambda _: self.source.refresh(),
        )

    def set_active(self, is_active: bool) -> None:
        """Run the checks after each change only while `is_active`: they decode every image."""
        self._is_active = is_active
        self._start_check_if_due()

    def resume_registration(self) -> None:
        """Run the workspace's requested registration, unless a process is already running it."""
        workspace = self.source.workspace
        if workspace and not self._registration_job.is_running and not workspace.is_registering():
            self._start_registration(workspace)

    def close(self) -> None:
        """Stop observing the workspace, and close the widgets."""
        self.source.remove_observer(self._update_widgets)
        super().close()

    def _build_check_step(self) -> widgets.Widget:
        self._findings = widgets.HTML(_dom_classes=["qcnb-checks"])
        self.options = ReadOptionsForm(self._notice, self._change_options)
        self._edit_button = make_button(
            "Trace, detect or correct the points",
            lambda _: self._on_edit and self._on_edit(None),
            tooltip="Open the Landmarks tab",
        )
        self._spreadsheet_upload = Upload(
            "Add a spreadsheet",
            lambda directory: self.add_spreadsheet(next(directory.iterdir())),
            notice=self._notice,
            tooltip="A CSV or Excel file of groups and covariates, by the images' names",
        )
        jobs = self._option_job, self._check_job
        content = self._findings, self._edit_button, self._spreadsheet_upload, self.options
        return make_column(make_label("Check", "heading"), *jobs, *content, kind="step")

    def _build_register_step(self) -> widgets.Widget:
        wrap = self._notice.wrap_callback
        self.reference = widgets.Dropdown(
            description="Reference", tooltip="The shape to which all subjects are registered"
        )
        self.reference.observe(self._handle_reference_change, "value")
        self._template_button = make_button(
            "Register with a new template",
            wrap(lambda: self._request_registration(new_template=True)),
            tooltip="Average the current images again. Every subject is then registered anew",
        )
        self.skip = widgets.Checkbox(
            description=OPTION_LABELS["skip_unusable"],
            tooltip="The study and the report list who was left out, and why",
            indent=False,
        )
        self.skip.observe(self._handle_skip_change, "value")
        self.register = make_button(
            "Register",
            wrap(self._request_registration),
            tooltip="Subjects that are already registered and unchanged are reused",
            primary=True,
        )
        self._remote_cancel_button = make_button(
            "Cancel the registration",
            wrap(self._cancel_registration),
            tooltip="It is running on another page",
        )
        self._download = Download(
            "Download the study",
            self._get_study_file,
            notice=self._notice,
            tooltip="One netCDF file, which the commands and the dashboard open",
        )
        self._setup = make_column(self.reference, self.skip, self.register, self._template_button)
        self._summary = widgets.HTML()
        return make_column(
            make_label("Register", "heading"),
            self._build_mismatch_controls(),
            self._setup,
            self._registration_job,
            self._remote_cancel_button,
            self._summary,
            self._download,
            kind="step",
        )

    def _build_mismatch_controls(self) -> widgets.Widget:
        self._mismatch_note = widgets.HTML()
        self.mismatch = widgets.Dropdown(tooltip="The subjects that the image check stopped")
        self.mismatch.observe(lambda _: self._show_mismatch(), "value")
        view_button = make_button(
            "View",
            lambda _: self._on_edit and self._on_edit(self.mismatch.value),
            tooltip="Show this subject's points on its image",
        )
        set_visible(view_button, self._on_edit)
        self.accept_button = make_button(
            "Accept",
            self._notice.wrap_callback(self._accept_mismatch),
            tooltip="The image and the points are right: register this subject as it is",
        )
        buttons = make_row(self.mismatch, view_button, self.accept_button)
        self._mismatch_controls = make_column(self._mismatch_note, buttons)
        return self._mismatch_controls

    # From the workspace to the widgets

    def _update_widgets(self) -> None:
        view = self.source
        if view.workspace is not self._workspace:
            self._workspace, self._pending_options = view.workspace, {}
            self._checked_inputs = self._shown_options = None
            for job in (self._option_job, self._check_job, self._registration_job):
                job.cancel()
            self.options.set_trait("selected_index", None)
        self._is_updating = True
        try:
            if self._shown_options != view.state.options and not self._pending_options:
                self._shown_options = view.state.options
                self.options.show_options(view.state.options)
                self.skip.value = bool(view.state.options.get("skip_unusable"))
            self.opening.update_widgets()
            self.storage.update_widgets()
            self._update_check_step()
            self._update_register_step()
        finally:
            self._is_updating = False
        self._start_check_if_due()

    def _get_check_inputs(self) -> object:
        """Return what the checks depend on, or None while no cohort files have been read."""
        state = self.source.state
        if not state.source or (state.is_demo and not state.source_digest):
            return None
        return state.cohort_digest, state.source_digest, state.options, state.spreadsheet

    def _get_current_validation(self) -> CohortValidation | None:
        """Return the last check, unless it was made on other points or options."""
        inputs = self._get_check_inputs()
        return self._validation if inputs and inputs == self._checked_inputs else None

    def _start_check_if_due(self) -> None:
        workspace, inputs = self.source.workspace, self._get_check_inputs()
        if not (workspace and inputs and self._is_active) or inputs == self._checked_inputs:
            return
        self._checked_inputs, self._validation = inputs, None

        def show_validation(validation: CohortValidation) -> None:
            self._validation = validation
            if any(problem.fatal for problem in validation.cohort_problems):
                self.options.selected_index = 0  # The remedy is usually an option.
            self.source.refresh()
            self._update_widgets()

        self._check_job.start("Checking", lambda _: workspace.check_cohort(), show_validation)

    def _get_stopped_ids(self) -> set[str]:
        """Return the subjects that the last registration stopped at or left out."""
        state, study = self.source.state, self.source.study
        if study is not None and state.get_status(Step.STUDY) is Status.CURRENT:
            return set(get_skipped_subjects(study))
        return set(state.image_mismatches) - set(state.options.get("accept", ()))

    def _update_check_step(self) -> None:
        validation, state = self._get_current_validation(), self.source.state
        if validation:
            self._findings.value = format_findings(validation, self._get_stopped_ids())
        elif self._get_check_inputs():
            self._findings.value = ""
        else:
            self._findings.value = format_stored_findings(self.source.study)
        has_images = validation and any(record.film for record in validation.records)
        set_visible(self._edit_button, self._on_edit and (has_images or state.is_demo))
        set_visible(self.options, self._get_check_inputs())
        workspace = self.source.workspace
        is_directory = workspace and state.source and workspace.get_source_path(state).is_dir()
        set_visible(self._spreadsheet_upload, is_directory)
        name = Path(state.spreadsheet).name
        self._spreadsheet_upload.label = f"Replace {name}" if name else "Add a spreadsheet"

    def _update_register_step(self) -> None:
        view, state, validation = self.source, self.source.state, self._get_current_validation()
        records = validation.records if validation else []
        incomplete = find_incomplete_subjects(validation) if validation else {}
        usable_ids = [r.id for r in records if r.usable and r.id not in incomplete]
        reference_ids = sorted({*usable_ids, state.reference} - {""}, key=get_natural_sort_key)
        choices = [("Population template", ""), *((id_, id_) for id_ in reference_ids)]
        set_options(self.reference, choices, state.reference)
        has_unusable = len(usable_ids) < len(records) or state.image_mismatches
        set_visible(self.skip, has_unusable or self.skip.value)

        status, is_requested = state.get_status(Step.STUDY), bool(state.registration_progress)
        self.register.description = "Register" if status is Status.MISSING else "Register again"
        is_due = status is not Status.CURRENT and usable_ids and (not incomplete or self.skip.value)
        self.register.button_style = "primary" if is_due else ""
        self.register.disabled = not usable_ids or bool(self._pending_options)
        set_visible(self._setup, self._get_check_inputs() and not is_requested)
        self._template_button.disabled = self.register.disabled
        set_visible(self._template_button, status is not Status.MISSING and not state.reference)
        is_remote = is_requested and not self._registration_job.is_running
        set_visible(self._remote_cancel_button, is_remote)
        warning = format_note(_STALE_MESSAGE, "warning") if status is Status.STALE else ""
        self._summary.value = warning + format_study_summary(view.study)
        set_visible(self._download, view.study is not None)

        accepted_ids = state.options.get("accept", [])
        mismatches = [(id_, id_) for id_ in state.image_mismatches if id_ not in accepted_ids]
        set_options(self.mismatch, mismatches, self.mismatch.value)
        set_visible(self._mismatch_controls, mismatches)
        self._show_mismatch()

    def _show_mismatch(self) -> None:
        subject_id = self.mismatch.value
        cause = self.source.state.image_mismatches.get(subject_id)
        message = (
            f"Subject {subject_id}: {cause} View it and correct the points, accept it, or go on "
            "without it. Then register again."
        )
        self._mismatch_note.value = format_note(message, "error") if cause else ""

    # From the widgets to the workspace

    def _change_options(self, changes: dict[str, Any]) -> None:
        workspace = self.source.workspace
        assert workspace
        # A new job cancels the running one, so it must carry that one's changes too.
        changes = self._pending_options = self._pending_options | changes
        self.register.disabled = True

        def show_stored_options(_: object) -> None:
            self._pending_options, self._shown_options = {}, None
            self.source.refresh()
            self._update_widgets()

        self._option_job.start(
            "Reading the cohort",
            lambda _: workspace.set_options(**changes),
            show_stored_options,
            show_stored_options,
        )

    def _handle_skip_change(self, _: object) -> None:
        if not self._is_updating:
            self._notice.clear_message()
            self._change_options({"skip_unusable": self.skip.value})

    def _handle_reference_change(self, _: object) -> None:
        if not self._is_updating and self.source.workspace:
            with self._notice.report_errors():
                self.source.workspace.set_reference(self.reference.value)
                self.source.refresh()

    def _accept_mismatch(self) -> None:
        accepted_ids = self._pending_options.get("accept", self.source.state.options.get("accept"))
        self._change_options({"accept": [*(accepted_ids or ()), self.mismatch.value]})

    def _request_registration(self, *, new_template: bool = False) -> None:
        assert self.source.workspace
        self.source.workspace.request_registration(new_template=new_template)
        self.source.refresh()
        self._start_registration(self.source.workspace)

    def _start_registration(self, workspace: Workspace) -> None:
        self._registration_job.start(
            "Registering",
            workspace.register_cohort,
            lambda _: self.source.refresh(),
            self._handle_registration_error,
        )
        self._update_widgets()

    def _cancel_registration(self) -> None:
        assert self.source.workspace
        self.source.workspace.cancel_registration()
        self.source.refresh()

    def _handle_registration_error(self, _: Exception) -> None:
        self.source.refresh()
        self._update_widgets()
        if self.source.state.image_mismatches:
            self._notice.clear_message()  # The mismatch controls show it, with the remedies.

    def _get_study_file(self) -> Path:
        if self.source.workspace:
            return self.source.workspace.get_step_path(Step.STUDY)
        assert self.source.study is not None
        qcnb.save_study(self.source.study, path := create_temporary_directory() / "study.nc")
        return path

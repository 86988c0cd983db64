"""The Detect button of the Landmarks tab, and the errors of the workspace's detector."""

from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path

import ipywidgets as widgets
import xarray as xr

from qcnb import tracing
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import Notice, make_button, make_label, make_row, set_visible
from qcnb.app.widgets.transfer import Download, Upload
from qcnb.app.workspace import Status, Step, WorkspaceState
from qcnb.app.workspace.detection import detect_points, load_detector
from qcnb.app.workspace.state import TARGET_TRACING_COUNT


class DetectionControls(widgets.VBox):
    """Runs a detection on the workspace of `view`, and then calls `on_detected`."""

    def __init__(self, view: WorkspaceView, notice: Notice, on_detected: Callable) -> None:
        assert view.workspace
        self._view, self._workspace, self._on_detected = view, view.workspace, on_detected
        self._notice = notice
        self.detector: xr.Dataset | None = None
        self._detector_key: object = None
        self._job = Job(notice, on_cancel=self._show_button)
        self.detect = make_button(
            "Detect",
            notice.wrap_callback(self.start_detection),
            tooltip="Learn from the points that you placed or accepted, which never move, and "
            "place all the others",
        )
        self._hint, self._errors = make_label(), widgets.HTML()
        self._download = Download(
            "Download it",
            partial(self._workspace.get_step_path, Step.DETECTOR),
            notice=notice,
            tooltip="The detector, for other cohorts and new patients. It holds no image or id",
        )
        self._upload = Upload(
            "Use a saved one",
            lambda directory: self.start_detection(next(directory.iterdir())),
            notice=notice,
            tooltip="Detect with a detector.nc file instead of training one",
        )
        files = make_row(make_label("Detector:"), self._download, self._upload, kind="links")
        children = [self.detect, self._job, self._hint, self._errors, files]
        super().__init__(children, _dom_classes=["qcnb-control"])

    def start_detection(self, detector_path: Path | None = None) -> None:
        """Detect with the file `detector_path`, or else with a newly trained detector."""

        def show_result(_: None) -> None:
            self._show_button()
            self._on_detected()
            self._view.refresh()

        set_visible(self.detect, False)
        task = partial(detect_points, self._workspace, detector_path=detector_path)
        self._job.start("Detecting", task, show_result, lambda _: self._show_button())

    def update_widgets(self, state: WorkspaceState) -> bool:
        """Show `state`. Return whether `detector` has been replaced."""
        status, path = state.get_status(Step.DETECTOR), self._workspace.directory / "detector.nc"
        key = None if status is Status.MISSING else path.stat().st_mtime_ns
        if is_replaced := key != self._detector_key:
            self._detector_key, self.detector = key, None
            with self._notice.report_errors():
                self.detector = load_detector(self._workspace)
            self._errors.value = "" if self.detector is None else _format_errors(self.detector)
        has_work = bool(state.incomplete_count or state.unreviewed_count)
        is_due = status is Status.MISSING and state.traced_count >= TARGET_TRACING_COUNT
        self.detect.description = "Detect" if status is Status.MISSING else "Detect again"
        self.detect.button_style = "primary" if is_due and has_work else ""
        self.detect.disabled = not state.traced_count
        self._hint.value = _get_hint(state, status)
        set_visible(self._download, self.detector is not None)
        set_visible(self._errors, self.detector is not None)
        return is_replaced

    def _show_button(self) -> None:
        set_visible(self.detect)


def _get_hint(state: WorkspaceState, status: Status) -> str:
    has_work = state.incomplete_count or state.unreviewed_count
    if state.is_demo and not has_work:
        return (
            "All are traced. For untraced ones, press “Try tracing and detection” on the Data tab."
        )
    if status is not Status.MISSING:
        can_improve = status is Status.STALE and has_work
        return "Detecting again learns from your corrections." if can_improve else ""
    if not has_work:
        return "Every image is traced. Detect looks for slips, and trains a detector."
    if state.traced_count >= TARGET_TRACING_COUNT:
        return f"It learns from the {state.traced_count} traced images."
    return f"One traced image is enough to start; {TARGET_TRACING_COUNT} are better."


def _format_errors(detector: xr.Dataset) -> str:
    """Return each landmark's cross-validated error as HTML, largest first."""
    table = tracing.get_error_table(detector).dropna().sort_values("error", ascending=False)
    if table.empty:
        return "The error cannot be measured from one tracing."
    cells = "".join(
        f'<div title="{escape(name)}"><span>{escape(name)}</span><span>{error:.1f}</span></div>'
        for name, error in zip(table["landmark"], table["error"], strict=True)
    )
    return (
        f"Cross-validated error on {int(detector['tracing_count'])} tracings: "
        f"<b>{table['error'].mean():.1f} {escape(table['unit'].iloc[0])}</b> on average."
        f'<div class="qcnb-errors">{cells}</div>'
    )

"""The Landmarks tab: tracing, correcting and reviewing the points of a cohort."""

import math
from pathlib import Path

import ipywidgets as widgets

from qcnb.app.panels.detection import DetectionControls
from qcnb.app.panels.landmark_set import LandmarkSetControls
from qcnb.app.panels.storage import describe_storage
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.image_editor import ImageLandmarkEditor
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_note,
    get_viewport_height,
    make_button,
    make_column,
    make_label,
    make_row,
    make_section,
    set_options,
    set_visible,
)
from qcnb.app.widgets.transfer import Download
from qcnb.app.workspace import Point, WorkspaceState, get_record_points
from qcnb.app.workspace.detection import suggest_tracings
from qcnb.app.workspace.edits import get_editable_records
from qcnb.app.workspace.sources import get_natural_sort_key
from qcnb.app.workspace.state import TARGET_TRACING_COUNT
from qcnb.cohort import SCHEMES, SubjectRecord
from qcnb.cohort.problems import CohortValidation
from qcnb.cohort.schemes import get_typical_shape
from qcnb.progress import Progress

_SUGGESTED, _INCOMPLETE, _UNREVIEWED, _FLAGGED, _DONE = "★", "○", "◆", "⚠", "✓"
_LEGEND = (
    f"{_SUGGESTED} trace first · {_INCOMPLETE} untraced {_UNREVIEWED} review · {_FLAGGED} check"
)


class LandmarksPanel(Panel):
    """Trace, detect and review the points of each subject. Every edit is saved at once.

    Parameters
    ----------
    source : WorkspaceView
        The open workspace, such as ``DataPanel().source``.
    """

    def __init__(self, source: WorkspaceView) -> None:
        self._view = source
        if not source.workspace or not source.state.source:
            message = "Open a cohort table or a directory of images on the Data tab."
            prefix = "" if source.study is None else "A study has no full-size images. "
            super().__init__(widgets.HTML(format_note(prefix + message)))
            return
        self._workspace = source.workspace
        self._notice = notice = Notice()
        self._job = Job(notice, cancellable=False)
        self._records: dict[str, SubjectRecord] = {}
        self._shown_state: WorkspaceState | None = None
        self._subject_id: str | None = None
        self._shown_key: tuple[str, str] | None = None
        self._is_updating = False
        self.detection = DetectionControls(source, notice, self._start_review)
        self.image_editor = ImageLandmarkEditor(notice, self._save_points, self._save_scale)
        self.image_editor.editor.on_advance = self._accept_subject
        editor_column = make_column(self.image_editor.editor, kind="wide")
        self._body = make_row(
            self._build_subject_column(), editor_column, self._build_side_column(), kind="columns"
        )
        set_visible(self._body, False)
        super().__init__(notice, self._job, self._body)
        source.add_observer(self._handle_state_change)
        self._read_cohort()

    def select_subject(self, subject_id: str) -> None:
        """Show a subject, now or as soon as the cohort has been read.

        Parameters
        ----------
        subject_id : str
            The subject's id.
        """
        if self._view.state.source:
            if subject_id in self._records:
                self.subject.value = subject_id
            else:
                self._subject_id = subject_id

    def close(self) -> None:
        """Stop observing the workspace, and close the widgets."""
        self._view.remove_observer(self._handle_state_change)
        super().close()

    def _build_subject_column(self) -> widgets.Widget:
        self.subject = widgets.Select(tooltip=_LEGEND).add_class("qcnb-list")
        self.subject.layout.height = get_viewport_height(minus=156)
        self.subject.observe(self._handle_subject_change, "value")
        self._count_label = make_label(kind="heading")
        return make_column(self._count_label, self.subject, make_label(_LEGEND), width="160px")

    def _build_side_column(self) -> widgets.Widget:
        self.landmark_set = LandmarkSetControls(self._view, self._notice)
        self.share_scale = make_button(
            "",
            self._notice.wrap_callback(self._share_scale),
            tooltip="Right only if those images come from the same device, at the same size",
        )
        self._findings = widgets.HTML(_dom_classes=["qcnb-checks"])
        download = Download(
            "Download the points",
            self._get_points_file,
            notice=self._notice,
            tooltip="The current points of all subjects, as one CSV file",
        )
        return make_column(
            self._findings,
            make_section("Landmark set", self.landmark_set),
            make_section("Detection", self.detection),
            make_section("Scale", self.image_editor.scale_controls, self.share_scale),
            make_column(download, make_label(describe_storage(self._workspace)), kind="control"),
            kind="sidebar",
            width="250px",
            max_height=get_viewport_height(minus=80),
        )

    # From the workspace to the widgets

    def _read_cohort(self) -> None:
        def read_cohort(progress: Progress) -> None:
            self._workspace.read_points()
            state = self._workspace.read_state()
            if state.suggested_ids is None and state.subject_count > TARGET_TRACING_COUNT:
                suggest_tracings(self._workspace, progress)

        def show_cohort(_: object) -> None:
            self._shown_state = self._workspace.read_state()
            self._view.refresh()
            self._update_widgets()

        self._job.start("Reading the images", read_cohort, show_cohort)

    def _handle_state_change(self) -> None:
        shown, state = self._shown_state, self._view.state
        if self._job.is_running or self._view.workspace is not self._workspace or shown is None:
            return
        if (shown.options, shown.source_digest) != (state.options, state.source_digest):
            set_visible(self._body, False)
            self._read_cohort()
        elif _get_shown_fields(shown) != _get_shown_fields(state):
            self._update_widgets()

    def _update_widgets(self, *, update_editor: bool = True) -> None:
        self._shown_state = state = self._workspace.read_state()
        cohort = self._workspace.read_points()
        records = get_editable_records(cohort)
        first_ids = [*(state.suggested_ids or ()), *state.review_order]
        ids = [*first_ids, *sorted(records, key=get_natural_sort_key)]
        self._records = {id_: records[id_] for id_ in ids if id_ in records}
        self._landmarks = cohort.landmarks
        set_visible(self._body, self._records)
        if not self._records:
            self._notice.show_message("This cohort has no readable images to place points on.")
            return
        markers = {id_: self._get_marker(record) for id_, record in self._records.items()}
        done_count = sum(map(self._is_done, self._records.values()))
        self._count_label.value = f"{done_count} of {len(markers)} done"
        if self._subject_id not in self._records:
            self._subject_id = self._find_next_subject()
        self._is_updating = True
        try:
            # The marker comes first, where a long id cannot hide it.
            labels = [(f"{marker} {id_}", id_) for id_, marker in markers.items()]
            set_options(self.subject, labels, self._subject_id)
        finally:
            self._is_updating = False
        self.landmark_set.update_widgets(state, cohort.scheme)
        if self.detection.update_widgets(state):
            self.image_editor.set_detector(self.detection.detector)
        if update_editor:
            template = _choose_template(cohort)
            self.image_editor.set_landmarks(
                cohort.landmarks, template, has_scheme=bool(cohort.scheme)
            )
            self._show_subject()
        unscaled_count = len(self._list_unscaled_ids())
        self.share_scale.description = f"Use for the {unscaled_count} without a scale"
        set_visible(self.share_scale, unscaled_count and self.image_editor.mm_per_pixel > 0)

    def _is_done(self, record: SubjectRecord) -> bool:
        is_complete = self._landmarks and len(record.points) == len(self._landmarks)
        return bool(is_complete) and "detected" not in record.sources.values()

    def _get_marker(self, record: SubjectRecord) -> str:
        assert self._shown_state
        if record.id in self._shown_state.review_notes:
            return _FLAGGED
        if self._is_done(record):
            return _FLAGGED if self._list_findings(record) and not _is_edited(record) else _DONE
        if len(record.points) == len(self._landmarks) > 0:
            return _UNREVIEWED
        return _SUGGESTED if record.id in (self._shown_state.suggested_ids or ()) else _INCOMPLETE

    def _list_findings(self, record: SubjectRecord) -> list[tuple[str, str]]:
        """Return the text and the kind of each finding of the checks on `record`."""
        findings = [(p.text, "error" if p.fatal else "warning") for p in record.problems]
        if cause := self._view.state.image_mismatches.get(record.id):
            findings.append((cause, "error"))
        return findings

    def _list_unscaled_ids(self) -> list[str]:
        return [id_ for id_, record in self._records.items() if math.isnan(record.mm_per_pixel)]

    def _show_subject(self) -> None:
        assert self._subject_id
        assert self._shown_state
        record, editor = self._records[self._subject_id], self.image_editor
        assert record.film
        prefix = "Before your edits: " if _is_edited(record) else ""
        notes = [format_note(prefix + text, kind) for text, kind in self._list_findings(record)]
        if note := self._shown_state.review_notes.get(record.id):
            notes.insert(0, format_note(note, "warning"))
        self._findings.value = "".join(notes)
        set_visible(self._findings, notes)
        shown_key = record.id, record.film.digest
        if editor.image and shown_key == self._shown_key:
            editor.show_values(get_record_points(record), record.mm_per_pixel)
        else:
            self._shown_key = shown_key
            editor.open_image(record.film, get_record_points(record), record.mm_per_pixel)

    def _find_next_subject(self) -> str:
        """Return the next subject that needs work, in cyclic order, or else simply the next."""
        assert self._shown_state
        ids, notes = list(self._records), self._shown_state.review_notes
        start = ids.index(self._subject_id) + 1 if self._subject_id in self._records else 0
        ids = ids[start:] + ids[:start]
        unfinished = (id_ for id_ in ids if id_ in notes or not self._is_done(self._records[id_]))
        return next(unfinished, ids[0])

    # From the widgets to the workspace

    def _start_review(self) -> None:
        self._subject_id = None
        self._update_widgets()
        self.image_editor.editor.focus()

    def _accept_subject(self) -> None:
        assert self._subject_id
        assert self._shown_state
        if self._subject_id in self._shown_state.review_notes:
            self._workspace.dismiss_review_note(self._subject_id)
            self._view.refresh()
        self.subject.value = self._find_next_subject()

    def _handle_subject_change(self, _: object) -> None:
        if not self._is_updating:
            self._subject_id = self.subject.value
            self._notice.wrap_callback(self._update_widgets)()

    def _save_points(self, changes: dict[str, Point | None], detected: dict[str, Point]) -> None:
        assert self._subject_id
        assert self._shown_state
        edit_count = self._workspace.read_state().edit_count
        had_foreign_edits = edit_count != self._shown_state.edit_count
        self._workspace.save_points({self._subject_id: changes}, {self._subject_id: detected})
        self._update_widgets(update_editor=had_foreign_edits)
        self._view.refresh()

    def _save_scale(self, mm_per_pixel: float | None) -> None:
        assert self._subject_id
        self._workspace.save_scale([self._subject_id], mm_per_pixel)
        self._view.refresh()

    def _share_scale(self) -> None:
        self._workspace.save_scale(self._list_unscaled_ids(), self.image_editor.mm_per_pixel)
        self._view.refresh()

    def _get_points_file(self) -> Path:
        return self._workspace.directory / "landmarks.csv"


def _is_edited(record: SubjectRecord) -> bool:
    return bool(record.points) and record.points != record.original_points


def _get_shown_fields(state: WorkspaceState) -> tuple:
    return state.edit_count, state.added_landmarks, state.review_notes, state.built_from


def _choose_template(cohort: CohortValidation) -> dict[str, complex]:
    """Return the shape from which to suggest points: a complete subject's, or the built-in one."""
    candidates = (record for record in cohort.records if record.usable)
    points = max((record.points for record in candidates), key=len, default={})
    if cohort.scheme and len(points) < len(cohort.landmarks):
        known_names = {name for scheme in SCHEMES.values() for name in scheme.names}
        names = [name for name in cohort.landmarks if name in known_names]
        return dict(zip(names, get_typical_shape(names), strict=True))
    return {name: complex(*xy) for name, xy in points.items()}

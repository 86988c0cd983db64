"""The New patient tab: from one image to a score and its explanation."""

import math
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import xarray as xr

import qcnb
from qcnb import models
from qcnb.app.panels.model_controls import ModelControls, make_outcome_dropdown
from qcnb.app.panels.patient_files import (
    PatientState,
    load_patient,
    read_patient_landmarks,
    save_patient,
    write_patient_points,
)
from qcnb.app.panels.patient_result import PatientResult, PatientScore, score_patient
from qcnb.app.panels.read_options import ReadOptionsForm
from qcnb.app.session import (
    PUBLIC_WARNING,
    create_temporary_directory,
    get_session_directory,
    is_public_server,
)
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
    set_visible,
)
from qcnb.app.widgets.transfer import Download, Upload
from qcnb.app.workspace import Point, Workspace, get_record_points
from qcnb.app.workspace.detection import ensure_detector
from qcnb.app.workspace.state import compute_digest
from qcnb.cohort import cohort_of_one, validate_cohort
from qcnb.errors import InputError, format_list
from qcnb.geometry import as_complex
from qcnb.io import open_image
from qcnb.progress import Progress
from qcnb.study import ImageMismatchError

_LANDMARK_OPTIONS = ("names", "unit", "y_axis")
_EXAMPLE_SEED = 10**6  # Far from any seed that a demo cohort is likely to use.


class PatientPanel(Panel):
    """Upload an image, confirm its points, and score it with a study's model or a saved one.

    Parameters
    ----------
    study : xarray.Dataset, optional
        The study to train on. Without one, a saved model must be opened.
    workspace : Workspace, optional
        The workspace of `study`. It then provides the detector and stores the model.
    """

    def __init__(
        self, study: xr.Dataset | None = None, *, workspace: Workspace | None = None
    ) -> None:
        self.study, self._workspace, self._notice = study, workspace, Notice()
        self._state = PatientState()
        self._uploaded_points: dict[str, Point] = {}
        self._saved_model: xr.Dataset | None = None
        self._saved_detector: xr.Dataset | None = None
        self._job, self._detection_job = Job(self._notice), Job(self._notice)
        self._example_count = 0
        self.image_editor = ImageLandmarkEditor(self._notice, self._save_points, self._save_scale)
        editor, self.result = self.image_editor.editor, PatientResult()
        editor.advance_label = "Accept and score"
        editor.on_advance = self._notice.wrap_callback(self._start_scoring)
        self.result.image_view.observe(lambda _: self._update_image_view(), "value")
        image_column = make_column(editor, self.result.contribution_map, kind="wide")
        columns = self._build_input_column(), image_column, self._build_result_column()
        super().__init__(self._notice, make_row(*columns, kind="columns"))
        # In the session directory: a new patient's data does not belong with the cohort's.
        key = compute_digest(workspace and workspace.directory)
        is_persistent = workspace or study is None
        self._state_path = (
            get_session_directory() / f"patient-{key}.json" if is_persistent else None
        )
        self._update_landmarks()
        self._update_image_view()
        if self._state_path and self._state_path.exists():
            with self._notice.report_errors():
                self._restore_state(load_patient(self._state_path))

    @property
    def points(self) -> dict[str, Point]:
        """The patient's points by name, in the image file's own pixels."""
        return self._state.points

    def _build_input_column(self) -> widgets.Widget:
        notice = self._notice
        self._image_label = make_label("DICOM, PNG, JPEG, TIFF or BMP.")
        image_upload = Upload(
            "Upload an image",
            lambda directory: self.open_image(next(directory.iterdir())),
            notice=notice,
            tooltip="A lateral head radiograph. It may face either way",
        )
        self.example_button = make_button(
            "Try a synthetic patient",
            notice.wrap_callback(self._open_example),
            tooltip="A new subject from the demo's population",
        )
        set_visible(self.example_button, self.study is not None and self.study.attrs["synthetic"])
        warning = widgets.HTML(format_note(PUBLIC_WARNING, "warning"))
        set_visible(warning, is_public_server())
        self._points_upload = Upload(
            "Upload points",
            lambda directory: self.open_points(next(directory.iterdir())),
            notice=notice,
            tooltip="A landmark file of this image. Points that you placed are kept",
        )
        self._points_download = Download(
            "Download the points",
            self._write_points,
            notice=notice,
            tooltip="A CSV file with the points and the scale, which a cohort table can name",
        )
        stored_options = self._workspace.read_state().options if self._workspace else {}
        self._read_options: dict[str, Any] = {
            name: value for name, value in stored_options.items() if name in _LANDMARK_OPTIONS
        }
        self.options = ReadOptionsForm(notice, self._read_options.update, _LANDMARK_OPTIONS)
        self.options.show_options(self._read_options)
        self._points_label = make_label(
            "The cohort’s detector places them, for you to confirm."
            if self._can_detect()
            else "Upload them, or click each point as it is asked for."
        )
        detector_upload = Upload(
            "Open a saved detector",
            lambda directory: self.open_detector(next(directory.iterdir())),
            notice=notice,
            tooltip="A detector.nc file, to place the points for you",
        )
        return make_column(
            make_section(
                "1 · Image", warning, image_upload, self.example_button, self._image_label
            ),
            make_section("2 · Scale", self.image_editor.scale_controls),
            make_section(
                "3 · Points",
                self._detection_job,
                self._points_label,
                detector_upload,
                self._points_upload,
                self._points_download,
                self.options,
            ),
            kind="controls",
            width="220px",
        )

    def _build_result_column(self) -> widgets.Widget:
        notice, wrap = self._notice, self._notice.wrap_callback
        self._study_controls = make_column(kind="control")
        if self.study is not None:
            self.outcome = make_outcome_dropdown(self.study)
            self.model_controls = ModelControls(
                self.study, self._workspace, self.outcome, notice, self._clear_score
            )
            self._study_controls.children = [self.outcome, self.model_controls]
        self._saved_model_label = make_label()
        model_upload = Upload(
            "Open a saved model",
            lambda directory: self.open_model(next(directory.iterdir())),
            notice=notice,
            tooltip="A model.nc file, from the Compare tab or qcnb train",
        )
        self.study_model_button = make_button(
            "Use the study’s", wrap(lambda: self.open_model(None)), tooltip="Close the saved model"
        )
        self.score = make_button(
            "Score",
            wrap(self._start_scoring),
            tooltip="Register this image and score it",
            primary=True,
        )
        self.accept_button = make_button(
            "Accept the image and score",
            wrap(lambda: self._start_scoring(accept=True)),
            tooltip="You have verified that the points are right on this image",
        )
        self._requirement_label = make_label()
        files = make_row(model_upload, self.study_model_button, kind="links")
        return make_column(
            make_section("4 · Model", self._study_controls, self._saved_model_label, files),
            make_column(self.score, self._requirement_label, self._job, kind="control"),
            self.accept_button,
            self.result,
            kind="sidebar",
            width="290px",
            max_height=get_viewport_height(minus=80),
        )

    def open_model(self, path: Path | None) -> None:
        """Score with a saved model.

        Parameters
        ----------
        path : pathlib.Path or None
            The model's file, or None to train on the study again.
        """
        self._load_model(str(path or ""))
        if self.image_editor.image:
            names = self.image_editor.editor.names
            points = {name: point for name, point in self.points.items() if name in names}
            self._set_values(points, self._state.mm_per_pixel)
            self._start_detection()
        self._save_state()

    def open_detector(self, path: Path) -> None:
        """Place the points with a saved detector. Those that a person placed are kept.

        Parameters
        ----------
        path : pathlib.Path
            The detector's file.
        """
        self._load_detector(str(path))
        self._save_state()
        if self.image_editor.image:
            self._start_detection()

    def _load_model(self, path: str) -> None:
        self._saved_model = qcnb.open_model(path) if path else None
        self._state.model_path = path
        self._update_landmarks()

    def _load_detector(self, path: str) -> None:
        self._saved_detector, self._state.detector_path = qcnb.open_detector(path), path
        self._points_label.value = f"{Path(path).name} places them, for you to confirm."

    def _restore_state(self, state: PatientState) -> None:
        self._load_model(state.model_path)
        if state.detector_path:
            self._load_detector(state.detector_path)
        if state.image_path:
            self._show_image(Path(state.image_path))
            names = self.image_editor.editor.names
            points = {name: point for name, point in state.points.items() if name in names}
            self._set_values(points, state.mm_per_pixel)
            self._start_detection(fill_missing=not points)

    def _update_landmarks(self) -> None:
        """List the landmarks of the saved model, or else of the study."""
        model = self._saved_model
        if (reference := self.study if model is None else model) is not None:
            names = reference["landmark"].values.tolist()
            points = as_complex(reference["reference_points"].values)
            template, has_scheme = dict(zip(names, points, strict=True)), reference.attrs["scheme"]
            self.image_editor.set_landmarks(names, template, has_scheme=bool(has_scheme))
        self._saved_model_label.value = ""
        if model is not None:
            label = models.MODELS[model.attrs["model"]].label
            self._saved_model_label.value = f"{label}, trained on {model.attrs['trained_on']}."
        set_visible(self._study_controls, model is None)
        set_visible(self.study_model_button, model is not None and self.study is not None)
        self._clear_score()

    def open_image(self, path: Path) -> None:
        """Start a new patient, and detect the points if there is a detector.

        Parameters
        ----------
        path : pathlib.Path
            The image file.
        """
        self._show_image(path)
        self._start_detection()

    def _show_image(self, path: Path) -> None:
        image = open_image(path)
        self._detection_job.cancel()
        self.image_editor.set_detector(None)
        try:
            self.image_editor.open_image(image, {}, image.mm_per_pixel)
        finally:
            self._state.points, self._uploaded_points = {}, {}
            self._clear_score()
        self._state.image_path = str(path)
        row_count, column_count = image.shape
        scale = "scale from the file" if image.scale_source else "no scale in the file"
        self._image_label.value = f"{path.name}: {column_count} × {row_count} pixels, {scale}."
        self._set_values({}, image.mm_per_pixel)

    def _can_detect(self) -> bool:
        if self._saved_detector is not None:
            return True
        has_images = self.study is not None and "film" in self.study
        return bool(has_images and self._workspace and self._workspace.read_state().source)

    def _start_detection(self, *, fill_missing: bool = True) -> None:
        saved_detector, workspace, editor = self._saved_detector, self._workspace, self.image_editor

        def get_detector(progress: Progress) -> xr.Dataset:
            if saved_detector is not None:
                return saved_detector
            assert workspace
            return ensure_detector(workspace, progress)

        def show_detection(detector: xr.Dataset) -> None:
            editor.set_detector(detector)
            if not fill_missing:
                return
            is_unconfirmed = len(self._get_confirmed_points()) < len(editor.editor.names)
            if detected := editor.detect_points(self.points):
                self._set_values(self.points | detected, editor.mm_per_pixel)
                editor.editor.focus()
                if editor.is_doubtful:
                    message = "The detection is doubtful. Check every point."
                    self._notice.show_message(message, "warning")
            elif is_unconfirmed:
                message = "No landmarks were found on this image. Place them yourself."
                self._notice.show_message(message, "warning")

        if self._can_detect() and editor.editor.names:
            self._detection_job.start("Detecting", get_detector, show_detection)

    def _get_confirmed_points(self) -> dict[str, Point]:
        return {name: point for name, point in self.points.items() if point.source != "detected"}

    def open_points(self, path: Path) -> None:
        """Add the points of a landmark file. Those placed by hand are kept.

        Parameters
        ----------
        path : pathlib.Path
            A landmark file of the open image, in any format that a cohort table can name.
        """
        editor = self.image_editor
        assert editor.image
        record = read_patient_landmarks(editor.image, path, editor.mm_per_pixel, self._read_options)
        points = {n: p for n, p in get_record_points(record).items() if n in editor.editor.names}
        if not points:
            raise InputError(
                f"{path.name} has the points {format_list(record.points)}, but the model has "
                f"{format_list(editor.editor.names)}. Name numbered points under --names."
            )
        placed = {
            n: p
            for n, p in self._get_confirmed_points().items()
            if p != self._uploaded_points.get(n)
        }
        self._uploaded_points |= points
        self._set_values(self.points | points | placed, record.mm_per_pixel)
        notes = [problem.text for problem in record.problems]
        if kept_names := [name for name in placed if name in points]:
            notes.append(f"Your own {format_list(kept_names)} stayed in place of the file's.")
        if notes:
            self._notice.show_message(" ".join(notes), "warning")

    def _open_example(self) -> None:
        from qcnb.cohort import write_demo

        self._example_count += 1
        case_count = self._example_count % 2
        table = write_demo(
            create_temporary_directory(),
            controls=1 - case_count,
            cases=case_count,
            seed=_EXAMPLE_SEED + self._example_count,
        )
        [record] = validate_cohort(table).records
        assert record.film
        self._show_image(record.film.path)
        if not self._can_detect():
            names = self.image_editor.editor.names
            points = get_record_points(record)
            self._uploaded_points = {name: points[name] for name in names if name in points}
        self._set_values(dict(self._uploaded_points), record.mm_per_pixel)
        self._image_label.value = f"A synthetic {record.group} that is not in the study."
        self._start_detection()

    def _set_values(self, points: dict[str, Point], mm_per_pixel: float) -> None:
        self._store_values(points, mm_per_pixel)
        self.image_editor.show_values(points, mm_per_pixel)

    def _store_values(self, points: dict[str, Point], mm_per_pixel: float) -> None:
        self._state.points, self._state.mm_per_pixel = points, mm_per_pixel
        self._save_state()
        self._clear_score()

    def _save_state(self) -> None:
        if self._state_path:
            save_patient(self._state_path, self._state)

    def _save_points(self, changes: dict[str, Point | None], detected: dict[str, Point]) -> None:
        points = {n: point for n, point in (self.points | changes | detected).items() if point}
        self._store_values(points, self.image_editor.mm_per_pixel)

    def _save_scale(self, mm_per_pixel: float | None) -> None:
        self._store_values(self.points, mm_per_pixel or math.nan)

    def _write_points(self) -> Path:
        editor = self.image_editor
        assert editor.image
        points = {name: self.points[name] for name in editor.editor.names if name in self.points}
        return write_patient_points(editor.image, points, editor.mm_per_pixel)

    def _get_requirement(self) -> str:
        """Return what must be done before scoring, or "" if nothing."""
        editor = self.image_editor
        if self.study is None and self._saved_model is None:
            return "Open a saved model, or register a cohort on the Data tab."
        if editor.image is None:
            return "Upload an image first."
        if missing := [name for name in editor.editor.names if name not in self.points]:
            return f"Still to place: {', '.join(missing)}."
        return (
            ""
            if self._get_confirmed_points() == self.points
            else "Accept the detected points first."
        )

    def _clear_score(self) -> None:
        """Remove the score, so that it never stands beside other inputs than its own."""
        self._job.cancel()
        self.result.clear_score()
        self._points_upload.disabled = not (
            self.image_editor.image and self.image_editor.editor.names
        )
        self._points_download.disabled = not self.points
        self._requirement_label.value = requirement = self._get_requirement()
        self.score.disabled = bool(requirement)
        set_visible(self.score)
        set_visible(self.accept_button, False)

    def _update_image_view(self) -> None:
        shows_points = self.result.image_view.value == "Points"
        set_visible(self.image_editor.editor, shows_points)
        set_visible(self.result.contribution_map, not shows_points)

    def _start_scoring(self, *, accept: bool = False) -> None:
        self._clear_score()
        image, mm_per_pixel = self.image_editor.image, self.image_editor.mm_per_pixel
        assert image
        subject_id, saved_model = image.path.stem, self._saved_model
        settings = self.model_controls.get_settings() if saved_model is None else {}
        points = {name: (point.x, point.y) for name, point in self.points.items()}

        def compute_score(progress: Progress) -> PatientScore:
            cohort = cohort_of_one(
                image,
                points,
                subject=subject_id,
                mm_per_pixel=None if math.isnan(mm_per_pixel) else mm_per_pixel,
                accept=[subject_id] if accept else [],
            )
            if saved_model is not None:
                return score_patient(saved_model, cohort)
            return score_patient(self.model_controls.get_model(settings, progress), cohort)

        def show_score(score: PatientScore) -> None:
            self.result.show_score(score)
            set_visible(self.score, False)

        def offer_acceptance(error: Exception) -> None:
            set_visible(self.accept_button, isinstance(error, ImageMismatchError))

        self._job.start("Scoring", compute_score, show_score, offer_acceptance)

"""Reading and writing one workspace directory, safely from several processes."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xarray as xr
from filelock import FileLock, Timeout

import qcnb
import qcnb.study
from qcnb.app.workspace.edits import (
    Edits,
    Point,
    SubjectEdits,
    apply_edits,
    find_unused_edits,
    get_editable_records,
    get_record_points,
    get_subject_edits,
    has_landmark_file_error,
)
from qcnb.app.workspace.sources import read_source
from qcnb.app.workspace.state import (
    FORMAT_VERSION,
    STATE_FILE,
    Status,
    Step,
    WorkspaceState,
    compute_digest,
)
from qcnb.cohort import ReadOptions, build_cohort, validate_cohort, write_cohort
from qcnb.cohort.landmarks.labels import detect_scheme, get_canonical_names
from qcnb.cohort.landmarks.landmark_set import MAX_LANDMARKS
from qcnb.cohort.problems import CohortValidation
from qcnb.errors import InputError, format_list
from qcnb.io.output import atomic_output
from qcnb.progress import Progress

_EDITS_FILE = "edits.json"


class Workspace:
    """The user's work on one cohort: options, edits, current points and results.

    Every method writes to disk before it returns, under a file lock, and changes only what it
    was asked to. Several objects in several processes may therefore share a directory.

    Parameters
    ----------
    directory : pathlib.Path
        A directory made by `Workspace.create`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cached_source: tuple[tuple, str, CohortValidation] | None = None

    @classmethod
    def create(cls, directory: Path, state: WorkspaceState) -> "Workspace":
        """Open the workspace in `directory`, initializing it with `state` if there is none."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        workspace = cls(directory)
        with FileLock(directory / ".state.lock"):
            if not workspace.exists():
                workspace._write_json(STATE_FILE, asdict(state))
        return workspace

    def exists(self) -> bool:
        """Return False once the workspace has been deleted."""
        return (self.directory / STATE_FILE).is_file()

    def read_state(self) -> WorkspaceState:
        """Read ``workspace.json``."""
        with self._lock_state() as state:
            return state

    def update_state(self, **changes: Any) -> None:
        """Set fields of the state that do not affect the exported points."""
        with self._lock_state() as state:
            self._write_state(replace(state, **changes))

    def get_source_path(self, state: WorkspaceState) -> Path:
        """Return the absolute path of the user's cohort table or image directory."""
        return Path(os.path.normpath(self.directory / state.source))

    def get_step_path(self, step: Step) -> Path:
        """Return the file of `step`, which exists unless its status is MISSING."""
        return self._get_step_path(step, self.read_state())

    def _get_step_path(self, step: Step, state: WorkspaceState) -> Path:
        external_path = state.external_study if step is Step.STUDY else ""
        return self.directory / (external_path or f"{step}.nc")

    # The cohort

    def read_points(self) -> CohortValidation:
        """Return the subjects with their current points; their problems are those of the source.

        The user's files are read on the first call, and again after an option has changed.
        """
        with self._lock_source() as (state, source):
            return apply_edits(source, self._read_edits(), state.added_landmarks)

    def check_cohort(self) -> CohortValidation:
        """Run the checks on the current points. A subject that lacks points is not an error."""
        with self._lock_source() as (state, source):
            edits = self._read_edits()
            if not edits and not state.added_landmarks:
                return source
            current = apply_edits(source, edits, state.added_landmarks)
            options = write_cohort(current, self.directory, overwrite=True)
        checked = validate_cohort(self.directory / "cohort.csv", options)
        checked.landmarks = current.landmarks  # Including those that no subject has yet.
        for index, record in enumerate(source.records):
            is_refused = has_landmark_file_error(record) and not get_subject_edits(edits, record)
            if is_refused or not record.film:
                checked.records[index].problems = record.problems
            # Messages name the user's own file and row, not those of the export.
            problems = checked.records[index].problems
            checked.records[index].problems = [
                replace(p, location=record.location) for p in problems
            ]
        checked.source = source.source
        checked.cohort_problems = [
            replace(p, location=source.source) for p in checked.cohort_problems
        ]
        if state.spreadsheet:  # The export has neither the unused columns nor the unused images.
            texts = {problem.text for problem in checked.cohort_problems}
            checked.cohort_problems += [p for p in source.cohort_problems if p.text not in texts]
        if unused_ids := find_unused_edits(current, edits):
            checked.add_problem(
                f"some edits of {format_list(unused_ids)} are stored but not used, because the "
                "subject, its image or the landmark set has changed.",
                fatal=False,
            )
        return checked

    def set_options(self, *, spreadsheet: Path | None = None, **changes: Any) -> None:
        """Change some `ReadOptions`, and join the image directory to `spreadsheet` if given.

        If the cohort cannot be read in that way, nothing changes.
        """

        def apply_changes(state: WorkspaceState) -> WorkspaceState:
            state = replace(state, options=_normalize_options({**state.options, **changes}))
            return replace(state, spreadsheet=self._locate(spreadsheet)) if spreadsheet else state

        requested = apply_changes(state := self.read_state())
        if requested == state and not spreadsheet:
            return
        source = self._read_source(requested)
        with self._lock_state() as state:
            state = apply_changes(state)
            if _get_read_settings(state) == _get_read_settings(requested):
                self._adopt_source(state, source)
            else:
                # Another process changed another option. The next read applies both.
                self._write_state(state)

    def import_spreadsheet(self, path: Path) -> None:
        """Copy the spreadsheet `path` into the workspace, and join the image directory to it."""
        directory = self.directory / f"spreadsheet-{compute_digest(path.read_bytes())[:8]}"
        is_new, previous = not directory.exists(), self.read_state().spreadsheet
        directory.mkdir(mode=0o700, exist_ok=True)
        try:
            self.set_options(spreadsheet=Path(shutil.copy(path, directory)))
        except InputError as error:
            if is_new:
                shutil.rmtree(directory)
            raise InputError(str(error).replace(f"{directory}{os.sep}", "")) from None
        if is_new and previous.startswith("spreadsheet-"):
            shutil.rmtree((self.directory / previous).parent)

    def set_reference(self, subject_id: str) -> None:
        """Choose the subject to register to; "" means the population template."""
        self.update_state(reference=subject_id)

    def set_added_landmarks(self, names: Sequence[str]) -> None:
        """Trace the landmarks `names` in addition to those of the user's files."""
        with self._lock_source() as (state, source):
            # Spelled as the reader would spell them in the exported files.
            labels = [[*source.landmarks, *names]]
            scheme = source.scheme if source.landmarks else detect_scheme(labels)
            canonical = get_canonical_names([[label] for label in labels[0]], scheme)
            names = list(dict.fromkeys(canonical[name] for name in names))
            if names and not 3 <= (count := len({*source.landmarks, *names})) <= MAX_LANDMARKS:
                raise InputError(
                    f"The landmark set has {count} names, but needs 3 to {MAX_LANDMARKS}. "
                    "Separate them with commas."
                )
            self._export_points(replace(state, added_landmarks=names), source, self._read_edits())

    def save_points(
        self,
        changes: Mapping[str, Mapping[str, Point | None]],
        detections: Mapping[str, Mapping[str, Point]] | None = None,
    ) -> None:
        """Set points by subject id and landmark name. None removes a point; others are kept.

        `detections` are then stored as by `save_detections`.
        """
        detections = detections or {}
        with self._edit_subjects({*changes, *detections}) as edits:
            for subject_id, points in changes.items():
                edits[subject_id]["points"] |= {n: p and list(p) for n, p in points.items()}
            assert self._cached_source
            records = get_editable_records(self._cached_source[2])
            for subject_id, detected in detections.items():
                record, edited_points = records[subject_id], edits[subject_id]["points"]
                original = {} if has_landmark_file_error(record) else get_record_points(record)
                for name, point in detected.items():
                    existing = edited_points.get(name, original.get(name))
                    if not existing or Point(*existing).source == "detected":
                        edited_points[name] = list(point._replace(source="detected"))

    def save_detections(self, detections: Mapping[str, Mapping[str, Point]]) -> None:
        """Store points with source "detected", except where there is a manual or reviewed one."""
        self.save_points({}, detections)

    def dismiss_review_note(self, subject_id: str) -> None:
        """Remove the last detection's note on a subject that a person has accepted."""
        with self._lock_state() as state:
            notes = {id_: note for id_, note in state.review_notes.items() if id_ != subject_id}
            self._write_state(replace(state, review_notes=notes))

    def save_scale(self, subject_ids: Sequence[str], mm_per_pixel: float | None) -> None:
        """Set the scale of some subjects. None restores that of the user's files."""
        with self._edit_subjects(subject_ids) as edits:
            for subject_edits in edits.values():
                subject_edits["mm_per_pixel"] = mm_per_pixel

    # Results

    def request_registration(self, *, new_template: bool = False) -> None:
        """Record that a registration is due, so that any process may run or resume it."""
        with self._lock_state() as state:
            progress = state.registration_progress or [0, 0]
            self._write_state(
                replace(
                    state,
                    registration_progress=progress,
                    new_template=new_template,
                    image_mismatches={},
                )
            )

    def cancel_registration(self) -> None:
        """Withdraw the request. A running registration stops, and keeps its checkpoints."""
        self.update_state(registration_progress=None)

    def is_registering(self) -> bool:
        """Return whether a live process is running `register_cohort` on this workspace."""
        with suppress(Timeout), FileLock(self.directory / ".registration.lock", timeout=0):
            return False
        return True

    def register_cohort(self, progress: Progress | None = None) -> None:
        """Run the requested registration on the current points, resuming from its checkpoints.

        Waits while another process runs it, and returns at once if no request is left.
        Raises `CancelledError` after `cancel_registration`.
        """
        self.read_state()
        with FileLock(self.directory / ".registration.lock"):
            if self.read_state().registration_progress is None:
                return
            try:
                self._run_registration(progress)
            except CancelledError:
                raise  # The request stays if only this process has stopped.
            except Exception as error:
                causes = error.causes if isinstance(error, qcnb.study.ImageMismatchError) else {}
                self.update_state(registration_progress=None, image_mismatches=causes)
                raise

    def _run_registration(self, progress: Progress | None) -> None:
        with self._lock_source(reread=True) as (initial_state, source):
            if is_edited := bool((edits := self._read_edits()) or initial_state.added_landmarks):
                current = apply_edits(source, edits, initial_state.added_landmarks)
                options = write_cohort(current, self.directory, overwrite=True)
        if is_edited:
            source = validate_cohort(
                self.directory / "cohort.csv", replace(options, allow_untraced=False)
            )
        elif initial_state.incomplete_count:
            source = self._read_source(initial_state, allow_untraced=False)

        def report_progress(done_count: int, total_count: int) -> None:
            with self._lock_state() as state:
                if state.registration_progress is None:
                    raise CancelledError
                self._write_state(replace(state, registration_progress=[done_count, total_count]))
            if progress:
                progress(done_count, total_count)

        qcnb.register_cohort(
            build_cohort(source),
            reference=initial_state.reference,
            new_template=initial_state.new_template,
            output=self.directory / f"{Step.STUDY}.nc",
            overwrite=True,
            progress=report_progress,
        ).close()
        self._record_step(Step.STUDY, initial_state, external_study="", registration_progress=None)

    @contextmanager
    def write_step(self, step: Step) -> Iterator[Path]:
        """Yield a temporary path that becomes the file of `step` when the block ends.

        Read the inputs inside the block: if they change meanwhile, the result is marked stale.
        """
        initial_state = self.read_state()
        with atomic_output(self.directory / f"{step}.nc", overwrite=True) as temporary_path:
            yield temporary_path
        self._record_step(step, initial_state)

    def get_model(self, settings: dict[str, Any], progress: Progress | None = None) -> xr.Dataset:
        """Return the study's model for these keywords of `qcnb.train`: stored, or newly trained."""
        state = self.read_state()
        if state.get_status(Step.MODEL) is Status.CURRENT and state.model_settings == settings:
            return qcnb.open_model(self.get_step_path(Step.MODEL))
        with qcnb.open_study(self.get_step_path(Step.STUDY)) as study:
            model = qcnb.train(study, **settings, progress=progress).load()
        # One lock, so that the file and its settings agree if two pages train at once.
        with self._lock_state() as current:
            qcnb.save_model(model, self._get_step_path(Step.MODEL, current), overwrite=True)
            built_from = current.built_from | {Step.MODEL.value: state.get_input_digest(Step.MODEL)}
            self._write_state(replace(current, built_from=built_from, model_settings=settings))
        return model

    def _record_step(self, step: Step, initial_state: WorkspaceState, **changes: Any) -> None:
        with self._lock_state() as state:
            built_from = {**state.built_from, step.value: initial_state.get_input_digest(step)}
            self._write_state(replace(state, built_from=built_from, **changes))

    # The directory

    def save_copy(self, directory: Path, *, lock: bool = True) -> "Workspace":
        """Copy the workspace, with any uploaded files, to the new or empty `directory`.

        A read-only workspace cannot be locked, and needs ``lock=False``.
        """
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(f"{directory} exists and is not empty. Give a new directory.")
        if directory.resolve().is_relative_to(self.directory.resolve()):
            raise InputError(f"{directory} is inside the workspace. Give another directory.")
        with self._lock_state() if lock else nullcontext():
            ignore = shutil.ignore_patterns(".*.lock")
            shutil.copytree(self.directory, directory, ignore=ignore, dirs_exist_ok=True)
        directory.chmod(0o700)
        for path in directory.rglob("*"):
            path.chmod(0o700 if path.is_dir() else 0o600)
        copy = Workspace(directory)
        with copy._lock_state() as state:
            source_path = self.get_source_path(state)
            if not source_path.is_relative_to(self.directory):
                state = replace(state, source=str(source_path))
            if state.spreadsheet.startswith(".."):
                spreadsheet = os.path.normpath(self.directory / state.spreadsheet)
                state = replace(state, spreadsheet=spreadsheet)
            if Path(state.external_study).is_absolute():  # The demo's, in a cache that is pruned.
                shutil.copyfile(state.external_study, directory / f"{Step.STUDY}.nc")
                state = replace(state, external_study=f"{Step.STUDY}.nc")
            copy._write_state(state)
        return copy

    def delete(self) -> None:
        """Delete the directory. The files from which the workspace was opened are not touched."""
        if self.is_registering():
            raise InputError("A registration is running. Cancel it, then delete the workspace.")
        with self._lock_state():
            (self.directory / STATE_FILE).unlink()
        shutil.rmtree(self.directory)

    # Locking and persistence

    @contextmanager
    def _lock_state(self) -> Iterator[WorkspaceState]:
        """Hold the write lock, which is not reentrant, and yield the current state."""
        if not self.exists():  # Checked first, since FileLock would recreate the directory.
            raise InputError(f"The workspace {self.directory} has been deleted.")
        with FileLock(self.directory / ".state.lock"):
            fields = self._read_json(STATE_FILE)
            if (version := fields.get("format_version")) != FORMAT_VERSION:
                raise InputError(
                    f"{self.directory / STATE_FILE} has format {version}, but this qcnb reads "
                    f"format {FORMAT_VERSION}. Upgrade qcnb."
                )
            state = WorkspaceState(**fields)
            built_from = {  # Without the steps whose file the user has moved away.
                step: digest
                for step, digest in state.built_from.items()
                if self._get_step_path(Step(step), state).exists()
            }
            yield replace(state, built_from=built_from)

    @contextmanager
    def _lock_source(
        self, *, reread: bool = False
    ) -> Iterator[tuple[WorkspaceState, CohortValidation]]:
        """Hold the write lock, and yield the state and the user's files as it describes them."""
        while True:
            with self._lock_state() as state:
                cached = None if reread else self._cached_source
                if cached and cached[:2] == (_get_read_settings(state), state.source_digest):
                    yield state, cached[2]
                    return
            if not state.source:
                raise InputError(f"{state.name} is a study. Open its cohort table instead.")
            # Reading takes seconds, so the lock is released meanwhile.
            settings, reread = _get_read_settings(state), False
            source = self._read_source(state)
            with self._lock_state() as state:
                if _get_read_settings(state) == settings:
                    self._adopt_source(state, source)

    def _read_source(
        self, state: WorkspaceState, *, allow_untraced: bool = True
    ) -> CohortValidation:
        spreadsheet = Path(os.path.normpath(self.directory / state.spreadsheet))
        return read_source(
            self.get_source_path(state),
            replace(ReadOptions(**state.options), allow_untraced=allow_untraced),
            spreadsheet=spreadsheet if state.spreadsheet else None,
            is_demo=state.is_demo,
        )

    def _locate(self, path: Path) -> str:
        """Return `path` relative to the workspace if the two would be moved together."""
        if not path.is_relative_to(self.directory.parent):
            return str(path)
        return path.relative_to(self.directory, walk_up=True).as_posix()

    def _adopt_source(self, state: WorkspaceState, source: CohortValidation) -> None:
        digest = _compute_cohort_digest(source)
        state = self._export_points(
            replace(state, source_digest=digest), source, self._read_edits()
        )
        if state.external_study and Step.STUDY not in state.built_from:
            # The demo's study was registered from these files, before any edit.
            built_from = state.built_from | {Step.STUDY.value: state.get_input_digest(Step.STUDY)}
            self._write_state(replace(state, built_from=built_from))
        self._cached_source = _get_read_settings(state), digest, source

    @contextmanager
    def _edit_subjects(self, subject_ids: Iterable[str]) -> Iterator[dict[str, SubjectEdits]]:
        """Yield the edits of `subject_ids` for modification, then save and export them."""
        with self._lock_source() as (state, source):
            edits, records = self._read_edits(), get_editable_records(source)
            selected = {}
            for subject_id in subject_ids:
                if not (image := subject_id in records and records[subject_id].film):
                    raise InputError(
                        f'{source.source} has no subject "{subject_id}" with an image.'
                    )
                selected[subject_id] = edits.setdefault(subject_id, {}).setdefault(
                    image.content_hash, {"points": {}, "mm_per_pixel": None}
                )
            yield selected
            state = replace(state, edit_count=state.edit_count + 1)
            self._export_points(state, source, edits, has_new_edits=True)

    def _export_points(
        self,
        state: WorkspaceState,
        source: CohortValidation,
        edits: Edits,
        *,
        has_new_edits: bool = False,
    ) -> WorkspaceState:
        """Write cohort.csv and landmarks.csv, any new `edits`, and the updated state."""
        current = apply_edits(source, edits, state.added_landmarks)
        records, landmark_count = current.records, max(len(current.landmarks), 1)
        training_points = [
            (r.id, {n: xy for n, xy in r.points.items() if r.sources[n] != "detected"})
            for r in records
        ]
        state = replace(
            state,
            cohort_digest=_compute_cohort_digest(current),
            training_digest=compute_digest([item for item in training_points if item[1]]),
            subject_count=len(records),
            source_landmark_count=len(source.landmarks),
            landmark_count=len(current.landmarks),
            has_outcome=any(r.group or r.covariates for r in records),
            traced_count=sum(len(points) == landmark_count for _, points in training_points),
            incomplete_count=sum(len(r.points) < landmark_count for r in records),
            unreviewed_count=sum("detected" in r.sources.values() for r in records),
        )
        # First, since it can fail (Excel locks a file that it shows) and must then save nothing.
        write_cohort(current, self.directory, overwrite=True)
        if has_new_edits:
            self._write_json(_EDITS_FILE, edits)
        self._write_state(state)
        return state

    def _read_edits(self) -> Edits:
        return self._read_json(_EDITS_FILE) if (self.directory / _EDITS_FILE).exists() else {}

    def _write_state(self, state: WorkspaceState) -> None:
        self._write_json(STATE_FILE, asdict(state))

    def _read_json(self, file_name: str) -> dict:
        path = self.directory / file_name
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(
                f"{path} is damaged ({error}). Restore it, or move {self.directory} away to "
                "start again."
            ) from None

    def _write_json(self, file_name: str, content: object) -> None:
        with atomic_output(self.directory / file_name, overwrite=True) as temporary_path:
            temporary_path.write_text(json.dumps(content), encoding="utf-8")


def _get_read_settings(state: WorkspaceState) -> tuple:
    return state.options, state.spreadsheet


def _normalize_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `keywords`, and return the non-default ones as they are read back from JSON."""
    keywords = ReadOptions(**keywords).to_keywords()
    if isinstance(names := keywords.get("names"), str | Path) and Path(names).is_file():
        keywords["names"] = str(Path(names).absolute())
    return json.loads(json.dumps(keywords))


def _compute_cohort_digest(validation: CohortValidation) -> str:
    """Hash all that a study depends on. A point's source is excluded: review moves nothing."""
    rows = [
        (
            *(record.id, record.film and record.film.digest, record.mm_per_pixel),
            *(record.group, record.cluster, record.covariates),
            # Rounded, since the editor's coordinate conversion changes the last bits.
            {name: f"{x:.6f} {y:.6f}" for name, (x, y) in record.points.items()},
        )
        for record in validation.records
    ]
    return compute_digest([validation.landmarks, rows])

"""Training the workspace's detector, and detecting the points that no person has placed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import xarray as xr
from filelock import FileLock, Timeout

import qcnb
from qcnb import tracing
from qcnb.app.workspace.edits import get_record_points
from qcnb.app.workspace.state import TARGET_TRACING_COUNT, Status, Step
from qcnb.app.workspace.store import Workspace
from qcnb.cohort import build_cohort
from qcnb.cohort.problems import CohortValidation
from qcnb.errors import InputError
from qcnb.progress import Progress


def suggest_tracings(workspace: Workspace, progress: Progress | None = None) -> None:
    """Store the untraced images that would bring the tracings to `TARGET_TRACING_COUNT`."""
    count = max(TARGET_TRACING_COUNT - workspace.read_state().traced_count, 0)
    cohort = workspace.read_points()
    has_candidates = any(r.film and r.usable and not r.points for r in cohort.records)
    is_needed = count and has_candidates
    ids = tracing.suggest_first_tracings(cohort, count, progress=progress) if is_needed else []
    workspace.update_state(suggested_ids=ids)


def detect_points(
    workspace: Workspace, progress: Progress | None = None, *, detector_path: Path | None = None
) -> None:
    """Replace every absent or detected point, and store the detector and the review order.

    Without `detector_path`, a detector is trained on the manual and reviewed points. An
    interrupted call leaves checkpoints, from which the next one resumes.
    """
    checkpoint_directory = workspace.directory / ".detection"
    with _lock_detector(workspace, timeout=0), workspace.write_step(Step.DETECTOR) as path:
        detector = qcnb.open_detector(detector_path) if detector_path else None
        detection = tracing.detect_cohort(
            _check_usable_subjects(workspace),
            detector,
            checkpoint_directory=checkpoint_directory,
            progress=progress,
        )
        qcnb.save_detector(detection.detector, path, overwrite=True)
        records, names = detection.validation.records, detection.validation.landmarks
        if not set(names) <= set(workspace.read_points().landmarks):
            workspace.set_added_landmarks(names)
        detected = {
            record.id: {
                name: point
                for name, point in get_record_points(record).items()
                if point.source == "detected"
            }
            for record in records
            if record.id in detection.doubts
        }
        workspace.save_detections(detected)
        workspace.update_state(
            suggested_ids=[],
            review_order=[
                *detection.outlier_landmarks,
                *detection.not_found_ids,
                *detection.doubts,
            ],
            review_notes=_collect_review_notes(detection),
        )
    shutil.rmtree(checkpoint_directory, ignore_errors=True)


def load_detector(workspace: Workspace) -> xr.Dataset | None:
    """Return the workspace's detector, even if it is stale, or None if there is none."""
    if workspace.read_state().get_status(Step.DETECTOR) is Status.MISSING:
        return None
    return qcnb.open_detector(workspace.get_step_path(Step.DETECTOR))


def ensure_detector(workspace: Workspace, progress: Progress | None = None) -> xr.Dataset:
    """Return the workspace's detector, after training it on the cohort if there is none."""
    with _lock_detector(workspace, timeout=-1):
        if (detector := load_detector(workspace)) is not None:
            return detector
        with workspace.write_step(Step.DETECTOR) as path:
            if workspace.read_state().is_demo:  # Its 120 image files need not be written.
                half = TARGET_TRACING_COUNT // 2
                cohort = qcnb.demo_cohort(controls=half, cases=half)
            else:
                cohort = build_cohort(_check_usable_subjects(workspace))
            detector = qcnb.train_detector(cohort, progress=progress)
            qcnb.save_detector(detector, path, overwrite=True)
        return detector


@contextmanager
def _lock_detector(workspace: Workspace, *, timeout: float) -> Iterator[None]:
    workspace.read_state()  # Raises for a deleted workspace, which the lock would recreate.
    try:
        lock = FileLock(workspace.directory / ".detection.lock").acquire(timeout)
    except Timeout:
        raise InputError("A detection is still running. Try again when it has ended.") from None
    with lock:
        yield


def _check_usable_subjects(workspace: Workspace) -> CohortValidation:
    """Return the checked cohort. One unusable subject must not stop the detection of others."""
    validation = workspace.check_cohort()
    return replace(validation, options=replace(validation.options, skip_unusable=True))


def _collect_review_notes(detection: tracing.CohortDetection) -> dict[str, str]:
    """Return, by subject id, why a detection's result needs a person's attention."""
    notes = dict.fromkeys(detection.doubtful_ids, "The detected points are doubtful.")
    for record in detection.validation.records:
        if errors := [problem.text for problem in record.problems if problem.fatal]:
            notes[record.id] = f"Left out of the detection: {' '.join(errors)}"
    for subject_id in detection.not_found_ids:
        notes[subject_id] = "The detector found nothing like the traced images. Trace this one."
    for subject_id, names in detection.outlier_landmarks.items():
        notes[subject_id] = f"Likely slip: {', '.join(names)} disagrees with the other tracings."
    return notes

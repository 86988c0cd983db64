"""From a cohort table to checked, detected landmarks: in a directory, or as a `Cohort`."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from qcnb.cohort import (
    Cohort,
    CohortValidation,
    ProblemCode,
    ReadOptions,
    SubjectRecord,
    build_cohort,
    validate_cohort,
    write_cohort,
    write_contact_sheet,
)
from qcnb.cohort.columns import find_unused_columns
from qcnb.cohort.headers import has_role
from qcnb.cohort.landmarks.files import read_landmark_sets
from qcnb.cohort.landmarks.landmark_set import IMAGE_SUFFIX, get_image_stem
from qcnb.cohort.table import CohortSource
from qcnb.cohort.writer import COHORT_FILE_NAME, LANDMARKS_FILE_NAME
from qcnb.errors import InputError, format_list
from qcnb.io.checkpoints import lock_checkpoints
from qcnb.io.output import PathLike, check_output
from qcnb.progress import Progress
from qcnb.tracing.batch import DETECTION_CODES, POSITION_CODES, CohortDetection, detect_cohort
from qcnb.tracing.detector_file import DetectorLike, resolve_detector, save_detector

DETECTOR_FILE_NAME = "detector.nc"
CONTACT_SHEET_NAME = "contact_sheet.png"
_CHECKPOINT_DIRECTORY_NAME = ".detection.partial"
_SHAPE_CODES = {ProblemCode.SHAPE_OUTLIER, ProblemCode.SWAPPED_LANDMARKS}


def write_detected_cohort(
    table: CohortSource,
    output_directory: PathLike,
    detector: DetectorLike | None = None,
    *,
    overwrite: bool = False,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> CohortDetection:
    """Do what `qcnb detect` does: train, detect, check, and write the results.

    It writes cohort.csv, landmarks.csv, contact_sheet.png (most doubtful first) and, if it trained
    one, detector.nc. If it is interrupted, the same call resumes. A second call on the same
    directory raises `InputError` while the first runs.

    Parameters
    ----------
    table : path-like or pandas.DataFrame
        A cohort table, in which a row with an image and no landmarks is untraced. With
        `detector`, also a directory of images or one image.
    output_directory : path-like
        Created if it does not exist.
    detector, jobs, scheduler, progress
        As for `detect_cohort`.
    overwrite : bool
        Replace earlier results, unless they are an input or hold manual or reviewed points that
        `table` lacks.
    **options
        The keywords of `read_cohort`.

    Returns
    -------
    CohortDetection
        Its `validation` is that of the new cohort.csv, with the options that read it.
    """
    directory = Path(output_directory)
    validation = _validate_untraced(table, options)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory for the results.")
    if isinstance(detector, str | os.PathLike):
        validation.input_paths += (Path(detector),)

    def check_outputs(names: list[str]) -> None:
        for name in names:
            check_output(directory / name, overwrite=overwrite, inputs=validation.input_paths)
        _check_no_points_lost(validation, directory)

    with _lock_output_directory(directory) as checkpoint_directory:
        detector_names = [DETECTOR_FILE_NAME] if detector is None else []
        check_outputs([COHORT_FILE_NAME, LANDMARKS_FILE_NAME, CONTACT_SHEET_NAME, *detector_names])
        detection = detect_cohort(
            validation,
            None if detector is None else resolve_detector(detector),
            checkpoint_directory=checkpoint_directory,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
        # The files are renamed together at the end, so an interrupted run leaves no partial output.
        with tempfile.TemporaryDirectory(dir=checkpoint_directory) as temporary_name:
            staging_directory = Path(temporary_name)
            checked = _write_and_check(detection, staging_directory)
            records = _sort_by_doubt(checked)
            paths = write_contact_sheet(records, staging_directory / CONTACT_SHEET_NAME)
            if detector is None:
                paths.append(staging_directory / DETECTOR_FILE_NAME)
                save_detector(detection.detector, paths[-1])
            check_outputs([path.name for path in paths])
            write_cohort(_keep_all_columns(detection.validation), directory, overwrite=overwrite)
            for path in paths:
                path.replace(directory / path.name)
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    return checked


@contextmanager
def _lock_output_directory(directory: Path) -> Iterator[Path]:
    """Yield the locked checkpoint directory. A new `directory` that stays empty is removed."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with lock_checkpoints(directory / _CHECKPOINT_DIRECTORY_NAME, directory):
            yield directory / _CHECKPOINT_DIRECTORY_NAME
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def read_detected_cohort(
    table: CohortSource,
    detector: DetectorLike,
    *,
    jobs: int = -1,
    progress: Progress | None = None,
    **options: Any,
) -> tuple[Cohort, dict[str, bool]]:
    """Read a cohort as `read_cohort` does, after detecting the landmarks that it lacks.

    Parameters
    ----------
    table : path-like or pandas.DataFrame
        A cohort table, a directory of images, or one image.
    detector, jobs, progress
        As for `detect_cohort`.
    **options
        The keywords of `read_cohort`.

    Returns
    -------
    cohort : Cohort
        The checked subjects. One whose image shows no object is in `skipped` and `notes`.
    doubtful : dict of str to bool
        For each subject, whether its detected points need review before a result is trusted.

    Raises
    ------
    InputError
        As for `read_cohort`, or if no image shows the object.
    """
    detector = resolve_detector(detector)
    validation = _validate_untraced(table, options)
    detection = detect_cohort(validation, detector, jobs=jobs, progress=progress)
    with tempfile.TemporaryDirectory() as directory:
        checked = _write_and_check(detection, Path(directory))
    cohort = build_cohort(checked.validation)
    return cohort, {subject.id: subject.id in checked.doubtful_ids for subject in cohort}


def _validate_untraced(table: CohortSource, options: dict[str, Any]) -> CohortValidation:
    """Validate `table`, which may also be one image file, and allow untraced rows."""
    read_options = replace(ReadOptions(**options), allow_untraced=True)
    if not (isinstance(table, str | os.PathLike) and IMAGE_SUFFIX.search(path := os.fspath(table))):
        return validate_cohort(table, read_options)
    row = {"subject": get_image_stem(Path(path).name), "image": path}
    validation = validate_cohort(pd.DataFrame([row]), read_options)
    record = validation.records[0]
    validation.source, record.location = path, f"{path} (subject {record.id})"
    record.problems = [replace(problem, location="") for problem in record.problems]
    return validation


def _check_no_points_lost(validation: CohortValidation, directory: Path) -> None:
    """Raise if `directory` has manual or reviewed points that `validation` lacks."""
    if not (path := directory / LANDMARKS_FILE_NAME).is_file():
        return
    records = {record.id: record for record in validation.records}
    lost_ids = []
    for landmark_set in read_landmark_sets(path):
        record = records.get(landmark_set.id)
        points = record.points if record else {}
        sources = landmark_set.sources or ["manual"] * len(landmark_set.points)
        for name, point, source in zip(
            landmark_set.labels, landmark_set.points, sources, strict=False
        ):
            # A manual point that `validation` has elsewhere was corrected in the original file.
            is_corrected = source == "manual" and name in points
            is_kept = points.get(name) == (point.real, point.imag)
            if source != "detected" and not (is_corrected or is_kept):
                lost_ids.append(landmark_set.id)
    if lost_ids:
        raise InputError(
            f"{path} has manual or reviewed points that {validation.source} lacks (subjects "
            f"{format_list(dict.fromkeys(lost_ids), quote='')}), so it is not replaced. To keep "
            f"them, detect from {directory / COHORT_FILE_NAME}; write to another directory."
        )


def _keep_all_columns(validation: CohortValidation) -> CohortValidation:
    """Return `validation` with every unused column kept, so that a later --keep finds it."""
    if (sheet := validation.sheet) is None:
        return validation
    unused = {
        sheet.header[index]: index
        for index in find_unused_columns(validation, sheet)
        # Under its standard header a role would be assigned twice.
        if not any(has_role([sheet.header[index]], role, {}) for role in validation.options.columns)
    }
    return replace(validation, kept_columns=unused | validation.kept_columns)


def _write_and_check(detection: CohortDetection, directory: Path) -> CohortDetection:
    """Return `detection` after the checks of `register`, which read a copy in `directory`.

    Messages name the original rows. Detected points that fail a check become doubtful.
    """
    original = detection.validation
    options = replace(write_cohort(original, directory), allow_untraced=False)
    checked = validate_cohort(directory / COHORT_FILE_NAME, options)
    checked.cohort_problems = [
        replace(problem, location=original.source) for problem in checked.cohort_problems
    ]
    checked.source, checked.input_paths = original.source, original.input_paths
    for record, original_record in zip(checked.records, original.records, strict=True):
        record.location = original_record.location
        record.film, record.image_path = original_record.film, original_record.image_path
        if not original_record.usable:
            record.problems = original_record.problems
            continue
        record.problems = [
            *(problem for problem in original_record.problems if problem.code in DETECTION_CODES),
            *(replace(problem, location=record.location) for problem in record.problems),
        ]
    failed_ids = {
        problem.subject
        for problem in checked.problems
        if problem.code in POSITION_CODES and (problem.fatal or problem.code in _SHAPE_CODES)
    }
    doubtful_ids = [
        subject_id
        for subject_id in detection.doubts
        if subject_id in failed_ids or subject_id in detection.doubtful_ids
    ]
    doubts = {subject_id: detection.doubts[subject_id] for subject_id in doubtful_ids}
    return replace(
        detection, validation=checked, doubts=doubts | detection.doubts, doubtful_ids=doubtful_ids
    )


def _sort_by_doubt(detection: CohortDetection) -> list[SubjectRecord]:
    """Return the unusable records, the outlier tracings, the detected by doubt, and the rest."""
    ids = dict.fromkeys([*detection.outlier_landmarks, *detection.doubts])
    ranks = {subject_id: rank for rank, subject_id in enumerate(ids)}
    records = detection.validation.records
    return sorted(records, key=lambda record: (record.usable, ranks.get(record.id, len(ranks))))

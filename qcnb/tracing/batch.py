"""Landmark detection on every image of a cohort."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from qcnb.arrays import FloatArray
from qcnb.cohort import CohortValidation, ProblemCode, SubjectRecord, build_cohort
from qcnb.detection import Detector, ObjectNotFoundError
from qcnb.detection.shape import MIN_POINT_COUNT
from qcnb.errors import InputError, format_list
from qcnb.io.checkpoints import Arrays, load_checkpoint, save_checkpoint
from qcnb.io.images import ImageFile
from qcnb.io.output import PathLike
from qcnb.parallel import map_in_parallel
from qcnb.progress import Progress
from qcnb.tracing.detector_file import (
    DetectorLike,
    decode_detector,
    get_landmark_names,
    resolve_detector,
)
from qcnb.tracing.single_image import compute_image_features, detect_original_points, match_names
from qcnb.tracing.suggestions import SUGGESTION_COUNT, suggest_first_tracings
from qcnb.tracing.summary import describe_detection, describe_detector
from qcnb.tracing.training import compute_checkpoint_key, has_blank_image, train_and_validate

_MIN_IMAGES_FOR_PROCESSES = 100  # below this, starting processes takes longer than it saves
_DECIMALS = 2
# The problems that a wrongly detected point can cause. They are dropped with that point.
POSITION_CODES = {
    ProblemCode.COPIED_LANDMARKS,
    ProblemCode.DEGENERATE_SHAPE,
    ProblemCode.IMAGE_MISMATCH,
    ProblemCode.IMPLAUSIBLE_SCALE,
    ProblemCode.LANDMARKS_TOO_SMALL,
    ProblemCode.MIRROR_IMAGE,
    ProblemCode.ROTATED,
    ProblemCode.SHAPE_OUTLIER,
    ProblemCode.SWAPPED_LANDMARKS,
    ProblemCode.UPSIDE_DOWN,
}
DETECTION_CODES = {
    ProblemCode.DOUBTFUL_DETECTION,
    ProblemCode.NOT_DETECTED,
    ProblemCode.TRACING_OUTLIER,
}
"""The codes of the problems that `detect_cohort` adds to the records."""


@dataclass(frozen=True, eq=False, repr=False)
class CohortDetection:
    """The result of `detect_cohort`.

    Parameters
    ----------
    validation : CohortValidation
        A copy of the input with the detected points, for `qcnb.cohort.write_cohort`. The checks
        have not run on the new points.
    detector : xarray.Dataset
        The detector, trained or given.
    doubts : dict of str to float
        For each subject with detected points, their uncertainty relative to a typical image's.
        The most doubtful subject comes first.
    doubtful_ids : list of str
        The subjects whose points need review, the most doubtful first.
    not_found_ids : list of str
        The subjects whose image shows no object. They get no detected points.
    slips : dict of str to list of str
        By subject, the traced landmarks that disagree with the other tracings.
    """

    validation: CohortValidation
    detector: xr.Dataset
    doubts: dict[str, float]
    doubtful_ids: list[str]
    not_found_ids: list[str]
    outlier_landmarks: dict[str, list[str]]

    @property
    def suggested_ids(self) -> list[str]:
        """The subjects to review or trace next: those with the largest uncertainty."""
        return list(self.doubts)[:SUGGESTION_COUNT]

    @property
    def summary(self) -> str:
        """The detector's errors, what was detected, and what to review, as plain text."""
        return f"{describe_detector(self.detector)}\n\n{describe_detection(self)}"

    def __repr__(self) -> str:
        return self.summary


def detect_cohort(
    validation: CohortValidation,
    detector: DetectorLike | None = None,
    *,
    checkpoint_directory: PathLike | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> CohortDetection:
    """Detect every landmark of a cohort that is neither manual nor reviewed.

    Manual and reviewed points are kept exactly, and improve the others on their image. Points
    that were merely detected are discarded first, so they never train the detector.

    Parameters
    ----------
    validation : CohortValidation
        The result of ``validate_cohort(table, ReadOptions(allow_untraced=True))``. It is not
        modified.
    detector : xarray.Dataset or path-like, optional
        By default one is trained on the cohort, as by `train_detector`.
    checkpoint_directory : path-like, optional
        Where to keep the results of training and of each image, for another call to reuse.
    jobs : int
        The number of local workers; -1 for one per core. The result does not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler to use in place of local workers.
    progress : callable, optional
        Called with the number of finished steps and their total. It may raise to cancel.

    Returns
    -------
    CohortDetection
        The points, the detector, and the subjects to review.

    Raises
    ------
    InputError
        If a subject is unusable and ``validation.options.skip_unusable`` is false, or if there is
        neither a detector nor a traced image. That message names the images to trace first.
    """
    directory = None if checkpoint_directory is None else Path(checkpoint_directory)
    validation = replace(validation, records=list(map(_drop_detected_points, validation.records)))
    blank_records = list(filter(has_blank_image, validation.records))
    other_records = [record for record in validation.records if not has_blank_image(record)]
    cohort = build_cohort(replace(validation, records=other_records))
    records = [record for record in other_records if record.usable]
    if not all(record.film for record in records):
        raise InputError(f'{validation.source} has no images. Give it a column "image".')

    training_step_count, outlier_landmarks = 0, dict[str, list[str]]()
    if detector is None:
        _check_traced(validation, records)
        image_count = sum(not set(cohort.landmarks) <= set(record.points) for record in records)

        def report_training(done: int, total: int) -> None:
            nonlocal training_step_count
            training_step_count = total
            if progress:
                progress(done, total + image_count)

        detector, outlier_landmarks = train_and_validate(
            cohort, checkpoint_directory=directory, progress=report_training
        )
    detector = resolve_detector(detector)
    names = _adopt_landmarks(validation, records, detector)
    records = [record for record in records if not set(names) <= set(record.points)]

    doubts, doubtful_ids, not_found = {}, set(), blank_records
    results = _iter_results(records, detector, directory, jobs, scheduler)
    with closing(results):
        for done, (record, result) in enumerate(results, start=1):
            if "points" in result:
                _set_detected_points(record, result, get_landmark_names(detector), names)
                doubts[record.id] = float(result["doubt"])
                if result["doubtful"]:
                    doubtful_ids.add(record.id)
            else:
                not_found.append(record)
            if progress:
                progress(training_step_count + done, training_step_count + len(records))

    order = sorted(doubts, key=lambda id_: (id_ not in doubtful_ids, -doubts[id_], id_))
    detection = CohortDetection(
        validation,
        detector,
        doubts={subject_id: doubts[subject_id] for subject_id in order},
        doubtful_ids=order[: len(doubtful_ids)],
        not_found_ids=sorted(record.id for record in not_found),
        outlier_landmarks=outlier_landmarks,
    )
    _add_problems(detection)
    return detection


def _drop_detected_points(record: SubjectRecord) -> SubjectRecord:
    """Return a copy of `record` without its detected points and the problems due to them."""
    kept = [name for name in record.points if record.sources.get(name) != "detected"]
    obsolete_codes = DETECTION_CODES | (POSITION_CODES if kept != list(record.points) else set())
    points = {name: record.points[name] for name in kept}
    return replace(
        record,
        points=points,
        sources=dict(record.sources),
        uncertainties=dict(record.uncertainties),
        problems=[problem for problem in record.problems if problem.code not in obsolete_codes],
    )


def _check_traced(validation: CohortValidation, records: list[SubjectRecord]) -> None:
    """Raise, naming the images to trace first, unless one of `records` is traced."""
    if all(len(record.points) < MIN_POINT_COUNT for record in records):
        ids = format_list(suggest_first_tracings(validation), quote="")
        raise InputError(
            f"{validation.source} has no traced image: none has {MIN_POINT_COUNT} or more manual "
            "or reviewed points. Trace a few, in `qcnb dashboard` or any marking program, or give "
            "a trained detector with --detector."
            + (f"\nTrace these first, which represent the cohort best: {ids}." if ids else "")
        )


def _adopt_landmarks(
    validation: CohortValidation, records: list[SubjectRecord], detector: xr.Dataset
) -> list[str]:
    """Give `validation` the detector's names and scheme. Return the landmarks to detect."""
    names, scheme = get_landmark_names(detector), detector.attrs["scheme"]
    labels = list(dict.fromkeys(label for record in records for label in record.points))
    matches = match_names(labels, names, scheme)
    extra = [label for label in validation.landmarks if label in labels and label not in matches]
    incomplete = [label for label in extra if any(label not in record.points for record in records)]
    if incomplete or (extra and not matches):
        raise InputError(
            f"{validation.source} has the landmarks {format_list(incomplete or extra)}, but the "
            f"detector knows only {format_list(names, max_count=30)}. "
            "Rename them with --names, exclude "
            "them with --leave-out, or omit --detector to train on this cohort."
        )

    def rename[Value](values: dict[str, Value]) -> dict[str, Value]:
        return {matches.get(label, label): value for label, value in values.items()}

    for record in validation.records:
        record.points, record.sources = rename(record.points), rename(record.sources)
        record.uncertainties = rename(record.uncertainties)
    excluded = match_names(validation.options.excluded_labels, names, scheme).values()
    names = [name for name in names if name not in excluded]
    validation.landmarks, validation.scheme = (*names, *extra), validation.scheme or scheme
    return names


def _iter_results(
    records: list[SubjectRecord],
    detector: xr.Dataset,
    directory: Path | None,
    jobs: int,
    scheduler: str | None,
) -> Generator[tuple[SubjectRecord, Arrays]]:
    """Yield each record with its result, from a checkpoint or else from a worker."""
    names, parameters = get_landmark_names(detector), decode_detector(detector)
    detector_key, pending, tasks = compute_checkpoint_key(*vars(parameters).values()), [], []
    for record in records:
        assert record.film
        known = np.array([record.points.get(name, (np.nan, np.nan)) for name in names])
        key = compute_checkpoint_key(detector_key, record.film.digest, known)
        if (result := load_checkpoint(directory, key)) is None:
            pending.append((record, key))
            tasks.append((record.film, known))
        else:
            yield record, result
    results = map_in_parallel(
        partial(_detect_image, parameters),
        tasks,
        jobs=jobs,
        scheduler=scheduler,
        prefer_threads=len(tasks) < _MIN_IMAGES_FOR_PROCESSES,
    )
    with closing(results):
        for (record, key), result in zip(pending, results, strict=True):
            save_checkpoint(directory, key, result)
            yield record, result


def _detect_image(parameters: Detector, task: tuple[ImageFile, FloatArray]) -> Arrays:
    """Return the fields of the image's `Detection`, or none if it shows no object."""
    image, known = task
    try:
        prepared = compute_image_features(parameters, image, known)
    except ObjectNotFoundError:
        return {}
    return detect_original_points(parameters, prepared, known)._asdict()


def _set_detected_points(
    record: SubjectRecord, result: Arrays, all_names: list[str], names: list[str]
) -> None:
    """Fill in the absent `names` of `record` from `result`, which is ordered by `all_names`."""
    points, uncertainties = (result[key].round(_DECIMALS) for key in ("points", "uncertainties"))
    for name, (x, y), uncertainty in zip(all_names, points.tolist(), uncertainties, strict=True):
        if name in names and name not in record.points:
            record.points[name], record.sources[name] = (x, y), "detected"
            record.uncertainties[name] = float(uncertainty)
    record.points = {name: record.points[name] for name in names} | record.points


def _add_problems(detection: CohortDetection) -> None:
    """Add to each record what `detection` found wrong with it."""
    records = {record.id: record for record in detection.validation.records}
    for subject_id in detection.not_found_ids:
        text = "the image shows nothing like the traced images. Trace or replace it."
        # With a manual point, the table cannot mark the subject: it is incomplete instead.
        is_untraced = not records[subject_id].points
        records[subject_id].add_problem(ProblemCode.NOT_DETECTED, text, fatal=is_untraced)
    for subject_id in detection.doubtful_ids:
        text = "the detected points are doubtful. Review them on the image."
        records[subject_id].add_problem(ProblemCode.DOUBTFUL_DETECTION, text, fatal=False)
    for subject_id, names in detection.outlier_landmarks.items():
        text = f"{format_list(names)} far from where the other tracings put it. Check the image."
        records[subject_id].add_problem(ProblemCode.TRACING_OUTLIER, text, fatal=False)

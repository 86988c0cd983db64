"""Registering a whole cohort, to a reference of its own or to that of a study or model."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from qcnb.cohort.types import Cohort, Subject
from qcnb.errors import InputError, format_list
from qcnb.geometry import as_complex
from qcnb.io.output import PathLike, atomic_output, check_not_input, check_output
from qcnb.progress import Progress
from qcnb.registration import Reference, Settings
from qcnb.registration.settings import ALGORITHM
from qcnb.study.access import extract_reference, open_study
from qcnb.study.checkpoint import CheckpointStore, lock_checkpoint_directory
from qcnb.study.image_check import (
    Verdict,
    apply_verdicts,
    check_against_cohort,
    check_against_reference,
    hash_image,
)
from qcnb.study.metadata import build_metadata
from qcnb.study.records import RECORD_DIMENSIONS, ReferenceData
from qcnb.study.references import (
    build_subject_reference,
    build_template_reference,
    choose_reference,
    compute_matched_mask,
    get_reference_from_cohort,
)
from qcnb.study.workers import Workers
from qcnb.study.writer import build_unsaved_study, generate_records, write_study


def register_cohort(
    cohort: Cohort,
    *,
    reference: str | None = None,
    new_template: bool = False,
    output: PathLike | None = None,
    overwrite: bool = False,
    accept: Sequence[str] = (),
    skip_unusable: bool | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Check that each image matches its landmarks, and register every subject to one reference.

    By default the reference is a population template: the cohort's mean shape and mean image,
    built without the groups. A negative image is inverted, and recorded in the variable `inverted`.

    Parameters
    ----------
    cohort : Cohort
        The result of `read_cohort` or `demo_cohort`.
    reference : str, optional
        A subject id, or "" for a template. By default a study that is replaced keeps its
        reference, and a new study has a template.
    new_template : bool
        Build a template from the current cohort although `output` has a reference already, and
        register every subject again.
    output : path-like, optional
        The study file to write. An interrupted run then resumes where it stopped.
    overwrite : bool
        Allow `output` to be replaced. The results of unchanged subjects are copied from it.
    accept : sequence of str
        Ids of subjects to keep even if they fail the image check, besides the cohort's own.
    skip_unusable : bool, optional
        Leave out the subjects that fail the image check, and list them in ``attrs["skipped"]``.
        By default the value with which the cohort was read.
    jobs : int
        The number of workers; -1 for one per core. The result does not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler whose workers can read the images.
    progress : callable, optional
        Called with the number of subjects registered and to register; raise from it to cancel.
        By default a progress bar is shown.
    **settings
        As for `qcnb.register`.

    Returns
    -------
    xarray.Dataset
        The study.

    Raises
    ------
    ImageMismatchError
        Before any registration, if an image does not match its landmarks.

    Examples
    --------
    >>> import qcnb
    >>> cohort = qcnb.demo_cohort(controls=2, cases=1)
    >>> study = register_cohort(cohort, cells_per_radius=16, progress=lambda *counts: None)
    >>> study["mu"].dims
    ('subject', 'y', 'x')
    """
    if not isinstance(cohort, Cohort):
        raise InputError("register_cohort needs a cohort. Read one with qcnb.read_cohort(path).")
    cohort = _merge_options(cohort, accept, skip_unusable)
    workers, registration_settings = Workers(jobs, scheduler, progress), Settings(**settings)
    reference_id = None if reference is None else str(reference)
    if new_template and reference_id:
        raise InputError(f'Ask for a new template or for the reference "{reference_id}", not both.')
    if output is None:
        cohort = _check_images(cohort, reference_id, registration_settings, workers, None)
        metadata = _build_study_metadata(cohort, reference_id, registration_settings, workers)
        return build_unsaved_study(metadata, cohort.subjects, workers)

    output = Path(output)
    check_not_input(output, cohort.input_paths)
    previous = _read_previous_metadata(output)
    if overwrite or previous is None:
        check_output(output, overwrite=overwrite)
    with lock_checkpoint_directory(output) as directory:
        cohort = _check_images(cohort, reference_id, registration_settings, workers, previous)
        store = CheckpointStore(directory, previous)
        metadata = _build_study_metadata(
            cohort,
            reference_id,
            registration_settings,
            workers,
            store,
            None if new_template else previous,
        )
        if overwrite or previous is None or not _is_up_to_date(previous, metadata):
            with (
                atomic_output(output, overwrite=overwrite, temporary_directory=directory) as path,
                ExitStack() as open_files,
            ):
                if previous is not None:
                    store = CheckpointStore(directory, open_files.enter_context(open_study(output)))
                records = generate_records(metadata, cohort.subjects, workers, store)
                write_study(path, metadata, records)
        store.delete_records()
        return open_study(output)


def register_to_reference(
    reference: xr.Dataset,
    cohort: Cohort,
    *,
    accept: Sequence[str] = (),
    skip_unusable: bool | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Register new subjects exactly as those of a study or model were.

    Each image is checked against the reference's alone, so no result depends on another subject.

    Parameters
    ----------
    reference : xarray.Dataset
        A study or a model.
    cohort : Cohort
        The new subjects, with at least the landmarks of `reference`.
    accept, skip_unusable, jobs, scheduler, progress
        As for `register_cohort`.

    Returns
    -------
    xarray.Dataset
        A study of the new subjects.

    Raises
    ------
    ImageMismatchError
        Before any registration, if an image does not match its landmarks.
    """
    if reference.attrs["algorithm"] != ALGORITHM:
        raise InputError(
            "The study was registered by another version of the algorithm, so new subjects would "
            "not be comparable with its own. Register the cohort and train again."
        )
    reference = extract_reference(reference)
    reference_data = ReferenceData.from_dataset(reference)
    workers = Workers(jobs, scheduler, progress)
    cohort = _select_landmarks(cohort, [str(name) for name in reference["landmark"].values])
    cohort = _merge_options(cohort, accept, skip_unusable)
    _check_poses(reference_data.prepare(), cohort, reference_data.matched)
    if reference_data.samples is not None:
        if any(subject.film is None for subject in cohort):
            raise InputError(
                "The study was registered with images, but the cohort has no image column."
            )
        verdicts = check_against_reference(cohort, reference_data, workers.map_check)
        cohort = apply_verdicts(cohort, verdicts)
    return build_unsaved_study(build_metadata(reference, cohort), cohort.subjects, workers)


def _read_previous_metadata(path: Path) -> xr.Dataset | None:
    """Return the study at `path`, if any, closed again: Windows cannot replace an open file."""
    with suppress(InputError), open_study(path) as study:
        return study
    return None


def _merge_options(cohort: Cohort, accept: Sequence[str], skip_unusable: bool | None) -> Cohort:
    """Return `cohort` with the image check's keywords merged into its own options."""
    accepted_ids = (accept,) if isinstance(accept, str) else tuple(map(str, accept or ()))
    if unknown_ids := set(accepted_ids) - {subject.id for subject in cohort} - set(cohort.skipped):
        raise InputError(f"accept names {format_list(sorted(unknown_ids))}: no such subject id.")
    return replace(
        cohort,
        accept=(*cohort.accept, *accepted_ids),
        skip_unusable=cohort.skip_unusable if skip_unusable is None else skip_unusable,
    )


def _check_images(
    cohort: Cohort,
    reference_id: str | None,
    settings: Settings,
    workers: Workers,
    previous_study: xr.Dataset | None,
) -> Cohort:
    """Return the subjects that pass the image check, with their negatives inverted."""
    if any(subject.film is None for subject in cohort):
        return cohort
    # Invalid landmarks get their own message, rather than that of a mismatch.
    subject = get_reference_from_cohort(cohort, reference_id or choose_reference(cohort))
    matched = compute_matched_mask(cohort)
    _check_poses(Reference(as_complex(subject.points[matched]), settings), cohort, matched)
    known_verdicts = _get_known_verdicts(cohort, previous_study)
    return apply_verdicts(cohort, check_against_cohort(cohort, workers.map_check, known_verdicts))


def _build_study_metadata(
    cohort: Cohort,
    reference_id: str | None,
    settings: Settings,
    workers: Workers,
    store: CheckpointStore | None = None,
    previous_study: xr.Dataset | None = None,
) -> xr.Dataset:
    """Build the metadata, keeping the reference of `previous_study` if `reference_id` is None."""
    if reference_id is None and previous_study is not None:
        previous_id = previous_study.attrs["reference"]
        reference_id = previous_id if any(one.id == previous_id for one in cohort) else None
    if reference_id:
        reference = build_subject_reference(cohort, reference_id, settings)
    else:
        reference = build_template_reference(
            cohort, settings, workers.map_template, store, previous_study
        )
    return build_metadata(reference, cohort)


def _check_poses(reference: Reference, cohort: Cohort, matched: np.ndarray) -> None:
    for subject in cohort:
        try:
            reference.fit_pose(as_complex(subject.points[matched]))
        except InputError as error:
            raise InputError(f"Subject {subject.id}: {error}") from None


def _get_known_verdicts(cohort: Cohort, study: xr.Dataset | None) -> dict[str, Verdict]:
    """Return the verdicts of the subjects whose image and landmarks passed the check in `study`."""
    if study is None:
        return {}
    names = ("image_hash", "points", "mirrored", "inverted", "accepted")
    verdicts = {
        (image_hash, points.tobytes(), bool(mirrored)): Verdict(is_negative=bool(inverted))
        for image_hash, points, mirrored, inverted, accepted in zip(
            *(study.variables[name].values for name in names), strict=True
        )
        if not accepted
    }
    keys = {one.id: (hash_image(one.film), one.points.tobytes(), one.mirrored) for one in cohort}
    return {subject_id: verdicts[key] for subject_id, key in keys.items() if key in verdicts}


def _is_up_to_date(study: xr.Dataset, metadata: xr.Dataset) -> bool:
    # Format 1 has no image hashes, and the fingerprints cover the images.
    stored = study.drop_vars([*RECORD_DIMENSIONS, "image_hash"], errors="ignore")
    has_same_attributes = metadata.attrs.items() <= study.attrs.items()
    return has_same_attributes and stored.equals(metadata.drop_vars("image_hash"))


def _select_landmarks(cohort: Cohort, names: list[str]) -> Cohort:
    """Return `cohort` with exactly the landmarks `names`, in that order."""
    if missing_names := [name for name in names if name not in cohort.landmarks]:
        raise InputError(
            f"The cohort lacks the landmarks {', '.join(missing_names)}. It has "
            f"{', '.join(cohort.landmarks)}. Add the missing landmarks, or use the same names."
        )
    indices = [cohort.landmarks.index(name) for name in names]

    def reorder_landmarks(subject: Subject) -> Subject:
        return replace(
            subject,
            points=subject.points[indices],
            sources=tuple(subject.sources[index] for index in indices),
            uncertainties=tuple(subject.uncertainties[index] for index in indices),
        )

    subjects = tuple(map(reorder_landmarks, cohort))
    return replace(cohort, subjects=subjects, landmarks=tuple(names))

"""Reading and validating a cohort: table, landmark names, checks, then the `Cohort`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcnb.cohort.checks.pipeline import run_checks
from qcnb.cohort.landmarks.coordinates import get_square_pixel_points
from qcnb.cohort.landmarks.landmark_set import LandmarkSet, check_landmark_count
from qcnb.cohort.landmarks.naming import name_landmarks
from qcnb.cohort.options import Names, ReadOptions
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, Problem, SubjectRecord, format_problems
from qcnb.cohort.table import CohortSource, read_table
from qcnb.cohort.types import Cohort, Subject
from qcnb.errors import InputError, format_list
from qcnb.io.images import ImageFile, open_image
from qcnb.io.output import PathLike


def read_cohort(
    path: CohortSource,
    *,
    control: str | None = None,
    names: Names = None,
    unit: str = "px",
    y_axis: str | None = None,
    keep: Sequence[str] = (),
    leave_out: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    accept: Sequence[str] = (),
    skip_unusable: bool = False,
    allow_untraced: bool = False,
) -> Cohort:
    """Read and check a cohort.

    Parameters
    ----------
    path : path-like or pandas.DataFrame
        A cohort table (CSV, xlsx or DataFrame), a wide table of landmarks, a TPS file, or with
        `allow_untraced` a directory of images. The paths in a DataFrame start at the working
        directory.
    control : str, optional
        The group column's word for a control. One other word then means a case.
    names : str, path-like, mapping or sequence, optional
        Names for numbered landmarks: "paper", "isbi2015", a two-column file of number and name,
        such a mapping, or a list of names.
    unit : {"px", "mm", "cm"}
        The unit of the coordinates or, in a TPS file that has SCALE, of SCALE.
    y_axis : {"down", "up"}, optional
        The direction of y. The default is down, but up in TPS files.
    keep : sequence of str
        Columns to add as covariates, besides age, sex, BMI and the sleep indices.
    leave_out : sequence of str
        Landmarks to exclude for all subjects.
    columns : mapping of str to str, optional
        The header for each role that is not recognized, such as ``{"subject": "MRN"}``.
    accept : sequence of str
        Ids of subjects whose image and landmarks the user has confirmed to belong together.
    skip_unusable : bool
        Exclude the unusable subjects and list them in `Cohort.skipped`, instead of raising.
    allow_untraced : bool
        Accept images that lack some or all landmarks, and give those landmarks NaN coordinates.
        Such a cohort is for landmark detection, and cannot be registered.

    Returns
    -------
    Cohort
        The usable subjects.

    Raises
    ------
    InputError
        With every problem that makes a subject or the cohort unusable.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"MRN": ["a", "b"], "Age (months)": [90, 120], "AHI": [0.4, 6.1]})
    >>> table[["x1", "y1", "x2", "y2", "x3", "y3"]] = [[0, 0, 9, 0, 0, 7], [0, 0, 8, 1, 0, 7]]
    >>> cohort = read_cohort(table, columns={"subject": "MRN"})
    >>> cohort
    <Cohort: 2 subjects (case: 1, control: 1), 3 landmarks, without images>
    >>> cohort["a"].covariates
    {'age': 7.5, 'ahi': 0.4}
    """
    options = ReadOptions(
        control=control,
        names=names,
        unit=unit,
        y_axis=y_axis,
        keep=keep,
        leave_out=leave_out,
        columns=columns or {},
        accept=accept,
        skip_unusable=skip_unusable,
        allow_untraced=allow_untraced,
    )
    return build_cohort(validate_cohort(path, options))


def check_cohort(path: CohortSource, **options: Any) -> list[Problem]:
    """Return every problem of a cohort, instead of raising.

    Parameters
    ----------
    path : path-like or pandas.DataFrame
        As for `read_cohort`.
    **options
        The keywords of `read_cohort`.

    Returns
    -------
    list of Problem
        Errors (``problem.fatal``) and notes.
    """
    try:
        return validate_cohort(path, ReadOptions(**options)).problems
    except InputError as error:
        return [Problem("", str(error))]


def cohort_of_one(
    film: ImageFile | PathLike | None,
    points: Mapping[str, Sequence[float]],
    *,
    subject: str = "new",
    mm_per_pixel: float | None = None,
    **options: Any,
) -> Cohort:
    """Create a cohort of one subject, with the same checks as `read_cohort`.

    Parameters
    ----------
    film : path-like, ImageFile or None
        The image, or None for landmarks alone.
    points : mapping of str to (float, float)
        Each landmark's x and y, in the image file's own pixels.
    subject : str
        The subject id.
    mm_per_pixel : float, optional
        The width of a pixel. The default is the image file's, if it has one.
    **options
        `names`, `unit`, `y_axis`, `leave_out` and `accept`, as for `read_cohort`.

    Returns
    -------
    Cohort
        A cohort with one subject.

    Examples
    --------
    >>> cohort_of_one(None, {"a": (0, 0), "b": (9, 0), "c": (0, 7)})["new"]
    <Subject 'new': no group, 3 landmarks, without image>
    """
    record = SubjectRecord(subject, f"Subject {subject}", landmark_file="it")
    record.film = film if film is None or isinstance(film, ImageFile) else open_image(film)
    record.image_path = record.film.path if record.film else None
    coordinates = [complex(x, y) for x, y in points.values()]
    record.landmark_set = LandmarkSet(subject, coordinates, list(points))
    check_landmark_count(record.landmark_set, record.location)
    if mm_per_pixel is not None and mm_per_pixel <= 0:
        text = f"mm_per_pixel={mm_per_pixel:g} is an implausible scale."
        record.add_problem(ProblemCode.INVALID_SCALE, text)
    elif mm_per_pixel is not None and mm_per_pixel > 0:
        record.mm_per_pixel, record.scale_source = float(mm_per_pixel), "given"
    validation = CohortValidation(record.location, [record], options=ReadOptions(**options))
    validation.input_paths = (record.image_path,) if record.image_path else ()
    _name_and_check(validation)
    return build_cohort(validation)


def validate_cohort(table: CohortSource, options: ReadOptions | None = None) -> CohortValidation:
    """Read and check a cohort, and keep its unusable subjects.

    Parameters
    ----------
    table : path-like or pandas.DataFrame
        As `path` for `read_cohort`.
    options : ReadOptions, optional
        The options with which to read it.

    Returns
    -------
    CohortValidation
        A record for each subject, with all problems. `build_cohort` makes a `Cohort` of it.

    Raises
    ------
    InputError
        Only if the table itself or an option cannot be read.
    """
    validation = read_table(table, options or ReadOptions())
    _name_and_check(validation)
    return validation


def build_cohort(validation: CohortValidation) -> Cohort:
    """Return the usable subjects of a validated cohort.

    Parameters
    ----------
    validation : CohortValidation
        The result of `validate_cohort`.

    Returns
    -------
    Cohort
        What `read_cohort` returns for the same table and options.

    Raises
    ------
    InputError
        With every fatal problem, unless ``validation.options.skip_unusable`` covers them all.
        A subject that `qcnb detect` marked as "not detected" is always skipped.
    """
    options, records = validation.options, validation.records
    errors = [problem for problem in validation.problems if problem.fatal]
    usable = [record for record in records if record.usable]
    can_skip = bool(usable) and all(problem.subject for problem in errors)
    # `qcnb detect` has already reported these subjects, and marked them in the table.
    undetected_ids = {p.subject for p in errors if p.code == ProblemCode.NOT_DETECTED}
    is_skip_allowed = options.skip_unusable or all(p.subject in undetected_ids for p in errors)
    if errors and not (can_skip and is_skip_allowed):
        lines = format_problems(errors)
        if can_skip:
            lines.append(
                f"{len(records) - len(usable)} of {len(records)} subjects cannot be used. Correct "
                "them, or exclude them: --skip-unusable (skip_unusable=True in Python)."
            )
        if any(p.code == ProblemCode.NO_LANDMARKS for p in errors) and records[0].film:
            lines.append("To read untraced images for train_detector, pass allow_untraced=True.")
        raise InputError("\n".join(lines))
    skipped = {
        record.id: "; ".join(dict.fromkeys(str(p.code) for p in record.problems if p.fatal))
        for record in records
        if not record.usable
    }
    notes = format_problems(problem for problem in validation.problems if not problem.fatal)
    return Cohort(
        subjects=tuple(_build_subject(record, validation.landmarks) for record in usable),
        landmarks=validation.landmarks,
        scheme=validation.scheme,
        unmatched=validation.unmatched,
        synthetic=validation.synthetic,
        skipped=skipped,
        notes=(*notes, *(f"Left out: {line}" for line in format_problems(errors))),
        covariate_units=validation.covariate_units,
        input_paths=validation.input_paths,
        accept=tuple(options.accept),
        skip_unusable=options.skip_unusable,
    )


def _name_and_check(validation: CohortValidation) -> None:
    options = validation.options
    name_landmarks(validation)
    landmarks = validation.landmarks
    if len(landmarks) < 3:  # with allow_untraced: too few for the shape checks
        validation.landmarks = ()
    run_checks(validation)
    validation.landmarks = landmarks
    for record in validation.records:
        record.original_points = dict(record.points)
    ids = {record.id for record in validation.records}
    if unknown_ids := [subject_id for subject_id in options.accept if subject_id not in ids]:
        text = f"--accept names {format_list(unknown_ids)}, but no subject has that id."
        validation.add_problem(text, fatal=False)


def _build_subject(record: SubjectRecord, landmarks: tuple[str, ...]) -> Subject:
    points = np.full((len(landmarks), 2), np.nan)
    if traced_names := tuple(name for name in landmarks if name in record.points):
        traced_mask = [name in record.points for name in landmarks]
        points[traced_mask] = get_square_pixel_points(record, traced_names)
    return Subject(
        id=record.id,
        points=points,
        film=record.film and replace(record.film, mirrored=record.mirrored),
        group=record.group,
        mm_per_pixel=record.mm_per_pixel,
        scale_source=record.scale_source,
        mirrored=record.mirrored,
        duplicate_of=record.duplicate_of,
        cluster=record.cluster,
        covariates=record.covariates,
        sources=tuple(record.sources.get(name, "manual") for name in landmarks),
        uncertainties=tuple(record.uncertainties.get(name, math.nan) for name in landmarks),
    )

"""Checks that the landmarks are in the coordinate frame of their image.

The files suggest other frames in which a program may have written the coordinates. A frame is
reported if the images agree with each other around the landmarks clearly better in it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.cohort.checks.shape_statistics import compute_median_shape, subsample_rows
from qcnb.cohort.checks.thumbnails import normalize_rows, sample_image
from qcnb.cohort.landmarks.coordinates import (
    Y_AXIS_HINT,
    find_outside_points,
    get_square_pixel_points,
    is_y_up,
)
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.geometry import as_complex
from qcnb.geometry.robust_similarity import fit_robust_similarity

_MIN_HEAD_FRACTION = 0.15  # of the image's diagonal
_MIN_SUBJECT_COUNT, _SAMPLE_SIZE, _MAX_LANDMARK_COUNT = 3, 10, 24
_MIN_AGREEMENT, _MIN_AGREEMENT_GAIN = 0.3, 0.2
_UNIT_HINT = (
    "If they are in millimetres, as ImageJ gives them for DICOM, use --unit mm (unit= in Python). "
    "If they were marked on a reduced copy of the image, give that copy as the image."
)

type _Frame = Callable[[SubjectRecord, NDArray, bool], NDArray]
"""Converts a record's points, given whether its file has y up, to where they would belong."""


def _reverse_y(record: SubjectRecord, points: NDArray, y_up: bool) -> NDArray:
    assert record.film
    return record.film.flip_y(points)


def _apply_orientation(record: SubjectRecord, points: NDArray, y_up: bool) -> NDArray:
    assert record.film
    if y_up and record.film.orientation > 4:  # y was measured from the stored array's last row
        points = points + np.array([0, record.film.shape[1] - record.film.shape[0]])
    return record.film.apply_orientation(points)


def _enlarge_points(
    record: SubjectRecord, points: NDArray, y_up: bool, factor: float = 2
) -> NDArray:
    assert record.film
    origin = np.array([-0.5, record.film.shape[0] - 0.5 if y_up else -0.5])
    return origin + factor * (points - origin)


def _convert_from_mm(record: SubjectRecord, points: NDArray, y_up: bool) -> NDArray:
    factor = 1 / record.mm_per_pixel
    return _enlarge_points(record, points, y_up, factor) if factor > 1.5 else points


_TOO_SMALL_TEXT = f"the landmarks match the image better when they are enlarged. {_UNIT_HINT}"
_FRAMES: tuple[tuple[_Frame, ProblemCode, str], ...] = (
    (
        _apply_orientation,
        ProblemCode.ROTATED,
        "the landmarks match the image as it is stored, not as its EXIF or TIFF orientation "
        "displays it. Save the image as the program that marked them shows it.",
    ),
    (_convert_from_mm, ProblemCode.LANDMARKS_TOO_SMALL, _TOO_SMALL_TEXT),
    (_enlarge_points, ProblemCode.LANDMARKS_TOO_SMALL, _TOO_SMALL_TEXT),
)


def check_coverage(
    validation: CohortValidation, records: list[SubjectRecord], *, is_head: bool
) -> None:
    """Report landmarks that cover less of their image than those of a head do."""
    for record in records:
        if not record.film:
            continue
        points = np.array([record.points[name] for name in validation.landmarks])
        if is_y_up(record, validation.options.y_axis):
            points = record.film.flip_y(points)
        size = np.array(record.film.shape[::-1])
        fraction = np.hypot(*np.ptp(points, axis=0)) / np.hypot(*size)
        if ((points > -1) & (points < size / 2)).all():
            finding = "lie in the quarter of the image that is nearest to their origin"
        elif is_head and fraction < _MIN_HEAD_FRACTION:
            finding = f"span {fraction:.0%} of its diagonal"
        else:
            continue
        record.add_problem(
            ProblemCode.LANDMARKS_TOO_SMALL,
            f"the landmarks cover a small part of the image: they {finding}. {_UNIT_HINT} If they "
            "are right, use --accept with the subject's id.",
            fatal=is_head and record.id not in validation.options.accept,
        )


def check_frames(
    validation: CohortValidation, records: list[SubjectRecord], *, is_head: bool
) -> None:
    """Report `records` whose landmarks match the images better in another coordinate frame."""
    records = [record for record in records if record.film and record.usable]
    if len(records) < _MIN_SUBJECT_COUNT:
        return
    y_axis, sample = validation.options.y_axis, subsample_rows(records, _SAMPLE_SIZE)
    names = tuple(subsample_rows(list(validation.landmarks), _MAX_LANDMARK_COUNT))
    median = compute_median_shape(
        np.array([as_complex(get_square_pixel_points(record, names)) for record in sample])
    )

    @cache
    def convert_to_frame(record: SubjectRecord, frame: _Frame) -> SubjectRecord:
        return _convert_record(record, frame, names, y_axis)

    get_patches = cache(partial(_sample_landmark_patches, names=names, median=median))

    def compute_agreements(record: SubjectRecord, frame: _Frame) -> tuple[float, float]:
        """Return the correlations with the other sampled records, as given and in `frame`."""
        others = [other for other in sample if other is not record]
        given = normalize_rows(np.sum([get_patches(other) for other in others], axis=0))
        converted = normalize_rows(
            np.sum([get_patches(convert_to_frame(o, frame)) for o in others], axis=0)
        )
        # The frame may apply to all subjects that allow it, or to this one alone.
        patches = get_patches(convert_to_frame(record, frame))
        return np.vecdot(get_patches(record), given).mean(), max(
            np.vecdot(patches, given).mean(), np.vecdot(patches, converted).mean()
        )

    # A head scheme shows the direction of y by itself.
    if not is_head and y_axis is None and len(records) >= 2 * _MIN_SUBJECT_COUNT:
        agreements = [compute_agreements(record, _reverse_y) for record in sample]
        if _is_better(*np.mean(agreements, axis=0)):
            validation.add_problem(
                f"the landmarks match the images better upside down. {Y_AXIS_HINT}"
            )
            return
    for frame, code, text in _FRAMES:
        for record in records:
            is_candidate = record.usable and record.id not in validation.options.accept
            if (
                is_candidate
                and convert_to_frame(record, frame) is not record
                and _is_better(*compute_agreements(record, frame))
            ):
                record.problems = [p for p in record.problems if p.code != code]  # a weaker note
                record.add_problem(code, text)


def _is_better(given_agreement: float, converted_agreement: float) -> bool:
    return converted_agreement > max(_MIN_AGREEMENT, given_agreement + _MIN_AGREEMENT_GAIN)


def _convert_record(
    record: SubjectRecord, frame: _Frame, names: tuple[str, ...], y_axis: str | None
) -> SubjectRecord:
    """Return a copy with converted points; `record` itself if they stay or leave the image."""
    assert record.film
    points = np.array([record.points[name] for name in names])
    converted = frame(record, points, is_y_up(record, y_axis))
    if np.array_equal(converted, points) or find_outside_points(converted, record.film).any():
        return record
    return replace(record, points=dict(zip(names, map(tuple, converted), strict=True)))


def _sample_landmark_patches(
    record: SubjectRecord, names: tuple[str, ...], median: NDArray
) -> NDArray:
    """Return a unit vector of the detail around each landmark, rotated to the `median` shape."""
    points = as_complex(get_square_pixel_points(record, names))
    fit = fit_robust_similarity(points[None], median)
    step, axis = fit.scale[0] / 40, np.arange(-10, 11)
    offsets = step * (axis + 1j * axis[:, None])
    offsets = -offsets.conj() if fit.mirrored[0] else offsets
    patches = np.nan_to_num(sample_image(record, points[:, None, None] + offsets, abs(step)))
    fine, coarse = (ndimage.gaussian_filter(patches, sigma, axes=(1, 2)) for sigma in (1, 3))
    return normalize_rows((fine - coarse)[:, 5:-5, 5:-5].reshape(len(names), -1))

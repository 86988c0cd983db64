"""Checks of each subject's shape: its handedness, its rotation and misplaced landmarks."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from qcnb.cohort.checks.scale import check_head_size, check_relative_sizes
from qcnb.cohort.checks.shape_statistics import (
    ShapeStatistics,
    compute_median_shape,
    is_similar_shape,
)
from qcnb.cohort.landmarks.coordinates import Y_AXIS_HINT, get_square_pixel_points
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.cohort.schemes import SCHEMES, get_typical_shape
from qcnb.errors import format_list
from qcnb.geometry import as_complex
from qcnb.geometry.robust_similarity import fit_robust_similarity

_MAX_UPRIGHT_ANGLE = np.radians(50)
_MAX_HEAD_RESIDUAL = 0.4  # above it, the fitted rotation and size are meaningless
_MIN_SCHEME_LANDMARKS = 4
_MIN_SUBJECT_COUNT = 5  # for the cohort's own shape statistics to be reliable


def check_shapes(validation: CohortValidation, records: list[SubjectRecord]) -> bool:
    """Check `records`, which have all landmarks, and mirror the heads that face left.

    Return whether the shapes are heads of a built-in scheme.
    """
    if not records:
        return False
    names = list(validation.landmarks)
    shapes = np.array([as_complex(get_square_pixel_points(r, tuple(names))) for r in records])
    scheme_names = SCHEMES[validation.scheme].names if validation.scheme else ()
    in_scheme = np.isin(names, scheme_names)
    head_names = list(compress(names, in_scheme))
    head = np.array(get_typical_shape(head_names))
    has_scheme = len(head_names) >= _MIN_SCHEME_LANDMARKS
    is_head = has_scheme and is_similar_shape(shapes[:, in_scheme], head)
    if is_head:
        head_fit = fit_robust_similarity(shapes[:, in_scheme], head)
        for record, scale, is_mirrored, residual in zip(records, *head_fit[1:], strict=True):
            if residual < _MAX_HEAD_RESIDUAL:
                _check_head_pose(record, abs(np.angle(scale)), is_mirrored, validation)
                check_head_size(record, abs(scale) * record.mm_per_pixel)
        shapes = np.where(head_fit.mirrored[:, None], -shapes.conj(), shapes)
        head_statistics = ShapeStatistics(head / head.std())
    elif has_scheme:
        validation.add_problem(
            f"the landmarks do not have the shape that the scheme {validation.scheme} has on a "
            "head. Check their names and order; --names takes a table of your own.",
            fatal=validation.named_by_order,
        )

    median = compute_median_shape(shapes)
    fit = fit_robust_similarity(shapes, median)
    if not is_head:
        for record in compress(records, fit.mirrored):
            record.add_problem(
                ProblemCode.MIRROR_IMAGE,
                "the landmarks are a mirror image of the other subjects'. Does the image face the "
                "other way, or is its y axis reversed? Correct this subject's files, or name the "
                "landmarks of a head with --names, so that qcnb can mirror the image itself.",
            )
    check_relative_sizes(records, np.abs(fit.scale), is_head=is_head)

    is_reliable = len(records) >= _MIN_SUBJECT_COUNT
    if is_head and not is_reliable:
        for record, shape in zip(records, head_fit.aligned / head.std(), strict=True):
            _check_landmarks(record, shape, head_statistics, head_names, is_reliable=False)
    elif len(records) > 2:
        statistics = ShapeStatistics(median, fit.aligned)
        for record, shape in zip(records, fit.aligned, strict=True):
            _check_landmarks(record, shape, statistics, names, is_reliable=is_reliable)
        if is_head:
            _check_common_swaps(validation, median[in_scheme], head_statistics, head_names)
    return is_head


def _check_head_pose(
    record: SubjectRecord, angle: float, is_mirrored: bool, validation: CohortValidation
) -> None:
    """Mirror an upright head that faces left, and report other poses. `angle` is from upright."""
    is_upright, is_upside_down = angle < _MAX_UPRIGHT_ANGLE, angle > np.pi - _MAX_UPRIGHT_ANGLE
    upside_down_text = f"the landmarks are upside down. {Y_AXIS_HINT} If the image is upside down,"
    if is_mirrored and is_upright:
        record.mirrored = True
        text = "the head faces left, so it is mirrored."
        record.add_problem(ProblemCode.MIRRORED, text, fatal=False)
    elif is_mirrored and is_upside_down:
        record.add_problem(ProblemCode.UPSIDE_DOWN, f"{upside_down_text} correct both.")
    elif is_mirrored:
        record.add_problem(
            ProblemCode.MIRROR_IMAGE,
            "the landmarks are a mirror image of a head that lies on its side. Does the image "
            "face the other way? Then rotate it and its landmarks upright. Are x and y exchanged? "
            + Y_AXIS_HINT,
        )
    elif is_upright or not record.film:
        return
    elif is_upside_down and validation.options.y_axis is None:
        # A head that faces left, with y up, has the same landmarks as one rotated by 180 degrees.
        text = f"{upside_down_text} confirm the direction of y with the same option."
        record.add_problem(ProblemCode.UPSIDE_DOWN, text)
    elif record.film.orientation > 1:
        record.add_problem(
            ProblemCode.ROTATED,
            f"the head is not upright on an image with EXIF or TIFF orientation "
            f"{record.film.orientation}. Were the landmarks marked in a program that ignores it? "
            "Save the image as that program shows it.",
        )
    else:
        text = "the head is not upright. That does no harm if the image is rotated the same way."
        record.add_problem(ProblemCode.ROTATED, text, fatal=False)


def _check_common_swaps(
    validation: CohortValidation, median: NDArray, head: ShapeStatistics, names: list[str]
) -> None:
    """Report the pairs of landmarks that are exchanged in the cohort's `median` shape."""
    for swap in head.find_swaps(fit_robust_similarity(median[None], head.median).aligned[0]):
        validation.add_problem(
            f'"{names[swap.first]}" and "{names[swap.second]}" seem swapped in most subjects. '
            "Check the names.",
            fatal=swap.distance > 0.5,
        )


def _check_landmarks(
    record: SubjectRecord,
    shape: NDArray,
    statistics: ShapeStatistics,
    names: list[str],
    *,
    is_reliable: bool,
) -> None:
    """Report swapped and outlying landmarks of an aligned `shape`.

    `is_reliable` says that `statistics` come from enough subjects to judge close pairs.
    """
    errors = np.abs(shape - statistics.median)
    scores = errors / statistics.landmark_spread
    if np.median(errors) > 0.25 and np.median(scores) > 3:
        record.add_problem(
            ProblemCode.SHAPE_OUTLIER,
            "shape outlier: most landmarks are far from their median positions. Check their "
            "order and names.",
        )
        return
    for swap in statistics.find_swaps(shape):
        is_certain = bool(swap.distance > 0.3 or (is_reliable and swap.score > 10))
        record.add_problem(
            ProblemCode.SWAPPED_LANDMARKS,
            f'"{names[swap.first]}" and "{names[swap.second]}" {"are" if is_certain else "may be"} '
            "swapped. Check both on the image.",
            fatal=is_certain,
        )
        scores[[swap.first, swap.second]] = 0
    if (is_outlier := (scores > 5) & (errors > 0.2)).any():
        record.add_problem(
            ProblemCode.SHAPE_OUTLIER,
            f"shape outlier: {format_list(compress(names, is_outlier))} far from the median "
            f"position, by up to {errors[is_outlier].max():.0%} of the shape's radius. Check it "
            "on the image.",
            fatal=bool(((scores > 8) & (errors > 0.5)).any()),
        )

"""Checks of the subjects' scales, in millimetres a pixel."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.errors import format_list

_HEAD_SIZE_RANGE = (0.5, 1.6)  # relative to an adult: from an infant to a large, magnified head
_RELATIVE_SIZE_RANGE, _USUAL_RELATIVE_SIZE_RANGE = (0.55, 1.8), (0.7, 1.4)
_HEAD_IMAGE_RANGE_MM = (50, 1000)


def check_head_size(record: SubjectRecord, size: float) -> None:
    """Report a head whose `size`, relative to an adult's, is implausible."""
    if math.isnan(size) or _HEAD_SIZE_RANGE[0] < size < _HEAD_SIZE_RANGE[1]:
        return
    text = (
        f"{_describe_scale(record)} is implausible: the head would be {size:.2g} times the size "
        "of an adult's. Give the right scale as mm_per_pixel, or the landmarks' unit with --unit."
    )
    if record.scale_source == "TPS SCALE":
        text += " If SCALE is in centimetres, use --unit cm."
    record.add_problem(ProblemCode.IMPLAUSIBLE_SCALE, text)


def check_relative_sizes(records: list[SubjectRecord], radii: NDArray, *, is_head: bool) -> None:
    """Report sizes far from the median. `radii` are in pixels. Only a head can be unusable."""
    sizes = radii * [record.mm_per_pixel for record in records]
    if np.isfinite(sizes).sum() < 3:
        return
    minimum, maximum = _USUAL_RELATIVE_SIZE_RANGE if is_head else _RELATIVE_SIZE_RANGE
    for record, ratio in zip(records, sizes / np.nanmedian(sizes), strict=True):
        is_reported = any(p.code == ProblemCode.IMPLAUSIBLE_SCALE for p in record.problems)
        if (ratio < minimum or ratio > maximum) and not is_reported:
            record.add_problem(
                ProblemCode.IMPLAUSIBLE_SCALE,
                f"{_describe_scale(record)} makes this subject {ratio:.2g} times the median size. "
                "If that is implausible, correct the scale.",
                fatal=is_head and not _RELATIVE_SIZE_RANGE[0] < ratio < _RELATIVE_SIZE_RANGE[1],
            )


def check_scales(validation: CohortValidation, *, is_head: bool) -> None:
    """Report scales that only some subjects have, or that were measured in different ways."""
    records = [record for record in validation.records if record.usable]
    unscaled_ids = [record.id for record in records if math.isnan(record.mm_per_pixel)]
    if 0 < len(unscaled_ids) < len(records):
        validation.add_problem(
            "only some subjects have a scale, so sizes in mm cannot be compared. Give "
            f"mm_per_pixel for {format_list(unscaled_ids, quote='')}.",
            fatal=False,
        )
    source_counts = Counter(record.scale_source for record in records if record.scale_source)
    if (detector_count := source_counts["DICOM ImagerPixelSpacing"]) and len(source_counts) > 1:
        validation.add_problem(
            f"{detector_count} of the scales are the detector's (ImagerPixelSpacing with no "
            "magnification factor), which makes those subjects seem about 10% larger than the "
            "rest. Give their calibrated scales as mm_per_pixel.",
            fatal=False,
        )
    for record in records if is_head else ():
        length = record.film.square_size.max() * record.mm_per_pixel if record.film else math.nan
        if length < _HEAD_IMAGE_RANGE_MM[0] or length > _HEAD_IMAGE_RANGE_MM[1]:
            record.add_problem(
                ProblemCode.IMPLAUSIBLE_SCALE,
                f"{_describe_scale(record)} is implausible for an image of a head, which would "
                f"be {length:.0f} mm long.",
                fatal=False,
            )


def _describe_scale(record: SubjectRecord) -> str:
    return f"the scale of {record.mm_per_pixel:g} mm a pixel ({record.scale_source})"

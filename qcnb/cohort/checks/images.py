"""Decoding of every image of a cohort, once and at a reduced size."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from qcnb.cohort.checks.thumbnails import (
    Pose,
    extract_detail,
    load_thumbnail,
    normalize_rows,
    sample_patch,
)
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import SubjectRecord
from qcnb.errors import InputError

_DESCRIPTOR_SIDE = 32
_MAX_THREADS = 4  # each holds one image at full size


def check_images(
    records: list[SubjectRecord], poses: dict[SubjectRecord, Pose]
) -> dict[SubjectRecord, NDArray]:
    """Report undecodable and blank images. Return a descriptor of each other one with a pose."""
    records = [record for record in records if record.film]
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS)) as executor:
        descriptors = list(executor.map(_check_image, records, map(poses.get, records)))
    pairs = zip(records, descriptors, strict=True)
    return {record: descriptor for record, descriptor in pairs if descriptor is not None}


def _check_image(record: SubjectRecord, pose: Pose | None) -> NDArray | None:
    """Decode one image. Return a unit vector of its coarse detail with `pose` removed, if any."""
    assert record.film
    try:
        pixels = (
            sample_patch(record, pose, _DESCRIPTOR_SIDE) if pose else load_thumbnail(record).pixels
        )
    except InputError as error:
        record.add_problem(ProblemCode.IMAGE_UNREADABLE, str(error))
        return None
    values = pixels[np.isfinite(pixels)]
    if values.size and np.ptp(values) < 1:
        detail = (
            " around the landmarks. Export it again, or check that they belong to this image."
            if pose
            else ". Export it again."
        )
        text = f"{record.film.path} is blank: it has one gray value{detail}"
        record.add_problem(ProblemCode.BLANK_IMAGE, text)
        return None
    return normalize_rows(extract_detail(pixels, 1).ravel()) if pose else None

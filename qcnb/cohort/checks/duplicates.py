"""Detection of subjects that share an image, and would leak between cross-validation folds.

Identical files are found by their hash. For other copies, a descriptor of each pose-removed image
selects a few nearest neighbors, and only those pairs are aligned and compared in detail.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.cohort.checks.thumbnails import Pose, extract_detail, normalize_rows, sample_patch
from qcnb.cohort.landmarks.coordinates import get_square_pixel_points
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord

_DETAIL_SIDE = 128
# Retraced copies of ISBI 2015 images correlate at 0.89 or more, and other pairs at 0.75 or less.
_MIN_COPY_CORRELATION = 0.83
# Objects that vary little all correlate well, so a copy must also differ from its original by
# less than this fraction of what a neighbor of rank `_BASELINE_RANK` does.
_MAX_DIFFERENCE_RATIO = 0.35
_CANDIDATE_COUNT, _BASELINE_RANK = 2, 8
_BLOCK_SIZE = 256  # rows of the matrix of descriptor correlations that are in memory at once

type _Correlate = Callable[[SubjectRecord, SubjectRecord], float]
type _Originals = dict[SubjectRecord, SubjectRecord]


def find_duplicates(
    validation: CohortValidation,
    poses: dict[SubjectRecord, Pose],
    descriptors: dict[SubjectRecord, NDArray],
) -> None:
    """Set `duplicate_of` on all but one of the subjects that share an image.

    `poses` has the records with all landmarks, and `descriptors` those that also have an image.
    """
    # The first record of a set of copies is the one that is scored, so it should have a group.
    records = sorted(
        validation.records,
        key=lambda record: (not record.usable, record not in poses, not record.group),
    )
    originals: _Originals = {}
    by_content: dict[str, SubjectRecord] = {}
    for record in records:
        if not record.film or any(p.code == ProblemCode.BLANK_IMAGE for p in record.problems):
            continue
        if by_content.setdefault(record.film.content_hash, record) is not record:
            originals[record] = by_content[record.film.content_hash]

    @lru_cache(maxsize=16)
    def get_patch(record: SubjectRecord) -> NDArray:
        return sample_patch(record, poses[record], _DETAIL_SIDE)

    @cache
    def correlate_images(first: SubjectRecord, second: SubjectRecord) -> float:
        return _correlate_aligned(get_patch(first), get_patch(second))

    def select_remaining() -> list[SubjectRecord]:
        return [r for r in records if r.usable and r in poses and r not in originals]

    originals |= _match_identical_landmarks(
        select_remaining(), validation.landmarks, correlate_images
    )
    # One pass links each image to two neighbors, which may split a large set of copies.
    while copies := _match_similar_images(select_remaining(), descriptors, correlate_images):
        originals |= copies
    for record in originals:
        _report_duplicate(record, _find_root(record, originals))


def _find_root(record: SubjectRecord, originals: _Originals) -> SubjectRecord:
    while record in originals:
        record = originals[record]
    return record


def _report_duplicate(record: SubjectRecord, original: SubjectRecord) -> None:
    if original.id == record.id:  # reported as a duplicate id
        return
    record.duplicate_of = original.id if original.usable else ""
    shared = "image" if record.film else "landmarks"
    text = f"duplicate: the same {shared} as subject {original.id}, which alone is scored."
    if {record.group, original.group} == {"control", "case"}:
        text += " Their groups differ."
    record.add_problem(ProblemCode.DUPLICATE, text, fatal=False)


def _match_identical_landmarks(
    records: list[SubjectRecord], names: tuple[str, ...], correlate_images: _Correlate
) -> _Originals:
    """Return the records that repeat another's landmarks; on another image, that is an error."""
    originals = {}
    by_points: dict[bytes, SubjectRecord] = {}
    for record in records:
        first = by_points.setdefault(get_square_pixel_points(record, names).tobytes(), record)
        if first is record:
            continue
        if (
            not (record.film and first.film)
            or correlate_images(first, record) > _MIN_COPY_CORRELATION
        ):
            originals[record] = first
            continue
        for subject, other in ((record, first), (first, record)):
            if subject.usable:
                subject.add_problem(
                    ProblemCode.COPIED_LANDMARKS,
                    f"the same landmarks as subject {other.id}, on another image. Check which "
                    "of the two images they belong to.",
                )
    return originals


def _match_similar_images(
    records: list[SubjectRecord],
    descriptors: dict[SubjectRecord, NDArray],
    correlate_images: _Correlate,
) -> _Originals:
    """Map each record whose image is a copy of another's to the earlier of the two."""
    records = [record for record in records if record in descriptors]
    originals: _Originals = {}
    if len(records) < 2:
        return originals
    for index, neighbor, baseline in _find_candidates(np.array([descriptors[r] for r in records])):
        first, second = records[min(index, neighbor)], records[max(index, neighbor)]
        if (
            second in originals
            or (correlation := correlate_images(first, second)) < _MIN_COPY_CORRELATION
        ):
            continue
        # In a cohort of two, or of copies only, the baseline is a copy as well.
        if baseline != neighbor and correlation < 0.99:
            baseline_difference = 1 - correlate_images(records[index], records[baseline])
            if 1 - correlation > _MAX_DIFFERENCE_RATIO * baseline_difference:
                continue
        originals[second] = first
    return originals


def _find_candidates(descriptors: NDArray) -> Iterator[tuple[int, int, int]]:
    """Yield the indices of a descriptor, of an unusually close neighbor and of a typical one."""
    # Remove the anatomy that all subjects share. Signs are ignored, so that a negative matches.
    common = normalize_rows(np.sign(descriptors @ descriptors[0]) @ descriptors)
    residuals = normalize_rows(descriptors - np.outer(descriptors @ common, common))
    neighbor_count = min(_BASELINE_RANK, len(residuals) - 1)
    for start in range(0, len(residuals), _BLOCK_SIZE):
        block = np.abs(residuals[start : start + _BLOCK_SIZE] @ residuals.T)
        for index, row in enumerate(block, start):
            row[index] = -1
            nearest = np.argpartition(-row, np.arange(neighbor_count))[:neighbor_count].tolist()
            threshold = np.clip(row[nearest[-1]] + 0.15, 0.45, 0.75)
            for neighbor in nearest[:_CANDIDATE_COUNT]:
                if row[neighbor] > threshold:
                    yield index, neighbor, nearest[-1]


def _correlate_aligned(fixed: NDArray, moving: NDArray) -> float:
    """Return the absolute correlation of the fine detail of two patches after aligning them.

    Two tracings of one image give slightly different poses. Gauss-Newton steps on a similarity,
    from coarse to fine detail, remove the difference.
    """
    scale, shift, correlation = 1 + 0j, 0j, 0.0
    for stride, sigma in ((4, 1.5), (2, 1.0), (1, 1.0)):
        side = len(fixed) // stride
        target, source = (
            patch.reshape(side, stride, side, stride).mean(axis=(1, 3)) for patch in (fixed, moving)
        )
        target_detail = extract_detail(target, sigma)
        source_detail = np.where(np.isfinite(source), extract_detail(source, sigma), np.nan)
        center = (side - 1) / 2
        axis = np.arange(side) - center
        grid = axis + 1j * axis[:, None]
        dy, dx = np.gradient(target_detail)
        gradient = dx + 1j * dy
        radial = gradient * grid.conj()
        jacobian = np.stack([dx, dy, radial.real, radial.imag, target_detail], axis=-1)
        for _ in range(5):
            positions = scale * grid + shift / stride + center * (1 + 1j)
            warped = ndimage.map_coordinates(
                source_detail, [positions.imag, positions.real], order=1, cval=np.nan
            )
            overlap = np.isfinite(warped) & np.isfinite(target)
            if overlap.mean() < 0.2:
                return 0.0
            rows, values = jacobian[overlap], warped[overlap]
            correlation = abs(normalize_rows(values) @ normalize_rows(rows[:, -1]))
            *update, gain = np.linalg.lstsq(rows.T @ rows, rows.T @ values)[0]
            if abs(gain) < 0.05:
                return 0.0
            shift -= scale * stride * complex(*update[:2]) / gain
            scale *= 1 - complex(*update[2:]) / gain
        if stride == 2 and correlation < 0.6:  # the finest level, which costs most, is lower still
            break
    return float(correlation)

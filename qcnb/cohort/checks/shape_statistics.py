"""Statistics of shapes that tolerate a few misplaced landmarks.

A shape is a row of landmarks x + iy. Distances are in RMS radii of the median shape.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnb.geometry.robust_similarity import MAX_SIMILAR_RESIDUAL, fit_robust_similarity

_SAMPLE_SIZE = 200
# The prior spreads are those of heads. They weigh as much as `_PRIOR_SUBJECT_COUNT` subjects.
_PRIOR_LANDMARK_SPREAD, _PRIOR_OFFSET_SPREAD, _PRIOR_SUBJECT_COUNT = 0.08, 0.05, 4


def subsample_rows[Rows: (NDArray, list)](rows: Rows, max_count: int = _SAMPLE_SIZE) -> Rows:
    """Return at most `max_count` evenly spaced `rows`."""
    return rows[:: math.ceil(len(rows) / max_count) or 1]


def is_similar_shape(shapes: NDArray, target: NDArray) -> bool:
    """Return whether at least half of `shapes` resemble `target` or its reflection."""
    residuals = fit_robust_similarity(subsample_rows(shapes), target).residual
    return bool(np.mean(residuals < MAX_SIMILAR_RESIDUAL) >= 0.5)


def compute_median_shape(shapes: NDArray) -> NDArray:
    """Return the median shape, centered, with the majority's handedness and an RMS radius of 1."""
    shapes = subsample_rows(shapes)
    fits = (fit_robust_similarity(shapes, target) for target in subsample_rows(shapes, 7))
    fit = min(fits, key=lambda fit: float(np.median(fit.residual)))
    median = np.median(fit.aligned.real, axis=0) + 1j * np.median(fit.aligned.imag, axis=0)
    mirrored_fraction = fit.mirrored.mean()
    if mirrored_fraction > 0.5 or (mirrored_fraction == 0.5 and fit.mirrored[0]):
        median = -median.conj()
    return (median - median.mean()) / median.std()


class Swap(NamedTuple):
    """The indices of two landmarks that seem exchanged."""

    first: int
    second: int
    distance: float
    """The distance between them in the median shape."""
    score: float
    """The error of the offset between them, in units of its spread."""


class ShapeStatistics:
    """A median shape, and the spread of its landmarks and of the offsets between them."""

    def __init__(self, median: NDArray, aligned: NDArray | None = None) -> None:
        """Estimate the spreads from the `aligned` shapes. Without them, use the prior."""
        self.median = median
        self.offsets = median[:, None] - median
        self.landmark_spread = np.full(len(median), _PRIOR_LANDMARK_SPREAD)
        self.offset_spread = _PRIOR_OFFSET_SPREAD * (1 + np.abs(self.offsets))
        if aligned is not None:
            errors = subsample_rows(aligned) - median
            landmark_spread = np.median(np.abs(errors), axis=0)
            offset_spread = np.array(
                [np.median(np.abs(errors - column[:, None]), axis=0) for column in errors.T]
            )
            self.landmark_spread = _pool_spreads(landmark_spread, self.landmark_spread, len(errors))
            self.offset_spread = _pool_spreads(offset_spread, self.offset_spread, len(errors))

    def find_swaps(self, shape: NDArray) -> list[Swap]:
        """Return the disjoint pairs of landmarks of an aligned `shape` that fit if exchanged."""
        offsets = shape[:, None] - shape
        score = np.abs(offsets - self.offsets) / self.offset_spread
        swapped_score = np.abs(offsets + self.offsets) / self.offset_spread
        squared = np.abs(shape[:, None] - self.median) ** 2
        gain = np.add.outer(squared.diagonal(), squared.diagonal()) - squared - squared.T
        # Each landmark must be near the other's position, or one outlier would pass as a swap.
        is_near = squared < (6 * self.landmark_spread) ** 2
        is_candidate = (
            (score > 5) & (swapped_score < 0.5 * score) & (gain > 0) & is_near & is_near.T
        )
        swaps, used_indices = [], set[int]()
        for i, j in sorted(np.argwhere(np.triu(is_candidate)).tolist(), key=lambda ij: -gain[*ij]):
            if not used_indices & {i, j}:
                swaps.append(Swap(i, j, float(abs(self.offsets[i, j])), float(score[i, j])))
                used_indices |= {i, j}
        return swaps


def _pool_spreads(observed: NDArray, prior: NDArray, subject_count: int) -> NDArray:
    total = subject_count * observed**2 + _PRIOR_SUBJECT_COUNT * prior**2
    return np.sqrt(total / (subject_count + _PRIOR_SUBJECT_COUNT))

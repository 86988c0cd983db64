"""Superimposing subjects on the landmarks that do not differ between the groups."""

import itertools

import numpy as np

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.geometry import fit_similarity

_MIN_STABLE_LANDMARKS = 3
_MAX_CANDIDATE_LANDMARKS = 40
_STABLE_LIMIT = 2.0
"""A stable landmark's residual is at most this many standard errors, or RMS residuals."""
_MIN_RADIUS_RATIO = 0.75
"""Smallest RMS radius of the stable landmarks, relative to that of all landmarks."""


def fit_poses(target: ComplexArray, shapes: ComplexArray) -> tuple[ComplexArray, ComplexArray]:
    """Return the scale and shift, as columns, of the similarity from `target` to each shape."""
    centred = target - target.mean()
    scales = (shapes @ centred.conj() / np.vdot(centred, centred))[:, None]
    return scales, shapes.mean(axis=1, keepdims=True) - scales * target.mean()


def select_stable_landmarks(
    mean: ComplexArray, difference: ComplexArray, standard_error: FloatArray
) -> BoolArray:
    """Return the majority of the landmarks on which `mean` and `mean + difference` coincide.

    Least squares spreads a local difference over all landmarks. This is least trimmed squares
    instead, started from every pair of landmarks, followed by one reweighting step. A fit to a
    compact cluster would magnify its rotation at distant landmarks, so the majority must span the
    shape. If none does, every landmark is returned.
    """
    majority_size, moved = len(mean) // 2 + 1, mean + difference
    if majority_size < _MIN_STABLE_LANDMARKS:
        return np.ones(len(mean), bool)

    def compute_residuals(indices: np.ndarray) -> FloatArray:
        return np.abs(fit_similarity(mean[indices], moved[indices])(mean) - moved)

    candidates = range(0, len(mean), -(-len(mean) // _MAX_CANDIDATE_LANDMARKS))
    pairs = np.array(
        [(i, j) for i, j in itertools.combinations(candidates, 2) if mean[i] != mean[j]]
    )
    first, second = pairs.T[..., None]
    scales = (moved[second] - moved[first]) / (mean[second] - mean[first])
    pair_residuals = np.abs(moved[first] + scales * (mean - mean[first]) - moved)
    majorities = np.argsort(pair_residuals, axis=1)[:, :majority_size]
    min_radius = _MIN_RADIUS_RATIO * mean.std()
    spans_shape = mean[majorities].std(axis=1) >= min_radius
    if not spans_shape.any():
        return np.ones(len(mean), bool)
    trimmed_squares = (np.take_along_axis(pair_residuals, majorities, axis=1) ** 2).sum(axis=1)
    majority = majorities[np.where(spans_shape, trimmed_squares, np.inf).argmin()]
    for _ in range(2):
        refined = np.argsort(compute_residuals(majority))[:majority_size]
        if mean[refined].std() >= min_radius:
            majority = refined
    residuals = compute_residuals(majority)
    noise = np.maximum(standard_error, np.sqrt(np.mean(residuals[majority] ** 2)))
    is_stable = residuals <= _STABLE_LIMIT * noise
    is_stable[majority] = True
    return is_stable

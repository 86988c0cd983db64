"""Similarity fits of many shapes at once that tolerate a few misplaced landmarks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_SIMILAR_RESIDUAL = 0.25
"""The largest `RobustSimilarity.residual` of a shape that resembles the target."""
_ITERATION_COUNT = 15
_OUTLIER_DISTANCE = 0.15  # in RMS radii: the error at which a landmark's weight is halved


class RobustSimilarity(NamedTuple):
    """The result of `fit_robust_similarity`, with one row for each shape.

    Attributes
    ----------
    aligned : ndarray of complex
        The shapes in the target's coordinates, reflected where `mirrored`.
    scale : ndarray of complex
        The size and rotation of each shape relative to the target, after x -> -x where `mirrored`.
    mirrored : ndarray of bool
        Whether the reflected shape fits clearly better.
    residual : ndarray of float
        The median distance from `aligned` to the target, in RMS radii of the target. For five
        landmarks or fewer, the mean.
    """

    aligned: NDArray[np.complex128]
    scale: NDArray[np.complex128]
    mirrored: NDArray[np.bool_]
    residual: NDArray[np.float64]


def fit_robust_similarity(shapes: NDArray, target: NDArray) -> RobustSimilarity:
    """Fit a similarity to each shape, or to its reflection if that fits clearly better.

    Parameters
    ----------
    shapes : ndarray of complex, shape (shape_count, landmark_count)
        Landmarks as x + iy.
    target : ndarray of complex, shape (landmark_count,)
        The shape to which they are aligned.

    Returns
    -------
    RobustSimilarity
        The aligned shapes, their scales, reflections and residuals.

    Examples
    --------
    >>> target = np.array([0, 2, 2 + 1j, 3j])
    >>> fit = fit_robust_similarity(np.array([2 * target, -target.conj()]), target)
    >>> fit.mirrored.tolist(), np.abs(fit.scale).round(3).tolist()
    ([False, True], [2.0, 1.0])
    """
    direct, reflected = _fit_reweighted(shapes, target), _fit_reweighted(-shapes.conj(), target)
    mirrored = reflected.residual < np.minimum(0.6 * direct.residual, MAX_SIMILAR_RESIDUAL)
    return RobustSimilarity(
        np.where(mirrored[:, None], reflected.aligned, direct.aligned),
        np.where(mirrored, reflected.scale, direct.scale),
        mirrored,
        np.where(mirrored, reflected.residual, direct.residual),
    )


def _fit_reweighted(shapes: NDArray, target: NDArray) -> RobustSimilarity:
    """Fit without reflection, by iteratively reweighted least squares with Cauchy weights."""
    centered = shapes - shapes.mean(axis=1, keepdims=True)
    radius = centered.std(axis=1, keepdims=True) + 1e-30
    normalized, weights = centered / radius, np.ones(shapes.shape)
    for _ in range(_ITERATION_COUNT):
        weights /= weights.sum(axis=1, keepdims=True)
        source = target - (weights * target).sum(axis=1, keepdims=True)
        center = (weights * normalized).sum(axis=1, keepdims=True)
        scale = (weights * source.conj() * normalized).sum(axis=1, keepdims=True) + 1e-12
        scale /= (weights * np.abs(source) ** 2).sum(axis=1, keepdims=True)
        weights = 1 / (np.abs(normalized - center - scale * source) ** 2 + _OUTLIER_DISTANCE**2)
    aligned = (normalized - center) / scale + (target - source)
    average = np.median if len(target) > 5 else np.mean
    residual = average(np.abs(aligned - target), axis=1) / target.std()
    return RobustSimilarity(aligned, (scale * radius)[:, 0], np.zeros(len(shapes), bool), residual)

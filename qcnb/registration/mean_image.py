"""The robust mean of registered images, with burnt-in text masked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import FloatArray
from qcnb.errors import InputError
from qcnb.geometry import Similarity
from qcnb.registration.image_term import blur_grid, compute_local_mean
from qcnb.registration.overlays import (
    mask_overlays,
    remove_background,
    to_sigma,
)
from qcnb.registration.reference import Reference
from qcnb.registration.sampling import warp_samples
from qcnb.registration.settings import MARGIN
from qcnb.threads import limit_blas_threads

# Standard deviations of Gaussians, in RMS radii.
_STRUCTURE_SIGMA, _EXPOSURE_SIGMA, _PATCH_SIGMA = 0.12, 0.2, 0.03
_SHARPENING_SIGMA = 0.02
_MAX_SHARPENING = 3.5
_MIN_RELATIVE_CORRELATION = 0.6
"""An image is excluded if its correlation with the others is below this fraction of the median."""
_OUTLIER_RATIO = 12.0
"""A patch has zero weight if its squared residual exceeds this multiple of the median."""
_MIN_COVERAGE = 0.25
"""The fraction of the images that must cover a vertex, so that no part shows one subject."""


class MeanImage(NamedTuple):
    """The result of `compute_mean_image`.

    Parameters
    ----------
    samples : ndarray of float32
        The mean on the reference's grid, from about 0 to 1. NaN where it is masked or unknown.
    polarities : ndarray of float
        For each image: 1 if it is included, -1 if it is included inverted, 0 if it is excluded.
    """

    samples: FloatArray
    polarities: FloatArray


@limit_blas_threads()
def compute_mean_image(
    reference: Reference,
    samples: ArrayLike,
    displacements: ArrayLike,
    poses: Sequence[Similarity],
) -> MeanImage:
    """Average registered images in the reference's frame.

    Exposure is normalised, negatives are inverted, and images or patches that disagree with the
    rest are excluded. Burnt-in text is masked.

    Parameters
    ----------
    reference : Reference
        Its grid is used, and its own image is not.
    samples : array_like, shape (n_images, rows, columns)
        Each image on the grid with its pose removed, NaN where unknown. All are held in memory,
        so choose them with `select_template_sample`.
    displacements : array_like of complex, shape (n_images, rows, columns)
        The displacement of each image's map.
    poses : sequence of Similarity
        The pose of each image's map.

    Returns
    -------
    MeanImage
    """
    samples, displacements = np.asarray(samples, np.float32), np.asarray(displacements)
    expected_shape = (len(poses), *reference.mesh.shape)
    if not samples.shape == displacements.shape == expected_shape or not len(poses):
        raise InputError(
            f"samples has the shape {samples.shape} and displacements {displacements.shape}. "
            f"Both must be {expected_shape}, with at least one image."
        )
    images = normalise_exposure(samples)
    images = mask_overlays(reference, images, displacements, poses)
    warped = warp_samples(images, displacements / reference.mesh.cell)
    mean = average_images(reference, warped)
    return mean._replace(samples=sharpen_mean(reference, mean, warped))


def normalise_exposure(samples: FloatArray) -> FloatArray:
    """Map each image's 2nd and 98th percentiles to 0 and 1. A constant image becomes NaN."""
    images = np.full_like(samples, np.nan)
    for image, original in zip(images, samples, strict=True):
        values = original[np.isfinite(original)][::7]
        low, high = np.percentile(values, [2, 98]).tolist() if values.size else (0.0, 0.0)
        if high - low > 1e-5 * abs(high):
            image[:] = (original - low) / (high - low)
    return images


def average_images(reference: Reference, warped: FloatArray) -> MeanImage:
    """Return the robust mean of normalised images that are already `warped` to the reference."""
    polarities = _estimate_polarities(reference, warped)
    included = polarities != 0
    if not included.any():
        return MeanImage(np.full(reference.mesh.shape, np.nan, np.float32), polarities)
    images = apply_polarities(warped[included], polarities[included])
    valid = np.isfinite(images)
    weights = valid.astype(np.float32)

    # Without each image's smooth offset from the median, the edge of its field leaves no seam.
    median = _compute_median(images)
    residuals = np.where(valid, images - median, 0)
    residuals -= compute_local_mean(residuals, weights, to_sigma(reference, _EXPOSURE_SIGMA))

    # Tukey's biweight, by patch: weights by vertex would have the shape of an outlier's letters.
    errors = compute_local_mean(residuals**2, weights, to_sigma(reference, _PATCH_SIGMA))
    limit = _OUTLIER_RATIO * _compute_median(np.where(valid, errors, np.nan)) + 1e-5
    weights *= np.maximum(1 - errors / limit, 0) ** 2
    mean = median + (weights * residuals).sum(axis=0) / (weights.sum(axis=0) + 1e-12)

    min_count = max(min(3, len(images)), _MIN_COVERAGE * len(images))
    mean[valid.sum(axis=0) < min_count] = np.nan
    mean[reference.hull_distance >= MARGIN] = np.nan
    return MeanImage(mean, polarities)


def sharpen_mean(reference: Reference, mean: MeanImage, warped: FloatArray) -> FloatArray:
    """Apply an unsharp mask, as strong as the loss of detail from `warped` to their `mean`."""
    images = warped[np.flatnonzero(mean.polarities)[:8]]
    if not len(images):
        return mean.samples
    sigma, inside = to_sigma(reference, _SHARPENING_SIGMA), reference.hull_distance == 0
    detail = remove_background(mean.samples, sigma)
    image_power = np.mean(remove_background(images, sigma)[:, inside] ** 2)
    amount = np.clip(image_power / (np.mean(detail[inside] ** 2) + 1e-12) - 1, 0, _MAX_SHARPENING)
    return mean.samples + amount * detail


def apply_polarities(images: FloatArray, polarities: FloatArray) -> FloatArray:
    """Invert the normalised `images` of polarity -1, and set those of polarity 0 to NaN."""
    factors = np.where(polarities == 0, np.nan, polarities).astype(np.float32)[:, None, None]
    return factors * images + (factors < 0)


def _estimate_polarities(reference: Reference, warped: FloatArray) -> FloatArray:
    """Return 1 for each image like the majority, -1 for a negative, and 0 for a mismatch."""
    structure = remove_background(warped, to_sigma(reference, _STRUCTURE_SIGMA))
    structure = blur_grid(structure, to_sigma(reference, _PATCH_SIGMA / 2), 2)
    region = reference.hull_distance[::2, ::2] < MARGIN / 2
    vectors = structure[:, region].astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    usable = vectors.any(axis=1)
    if not usable.any():
        return np.zeros(len(warped))

    # The leading eigenvector separates the polarities even when half the images are negatives.
    gram = vectors @ vectors.T
    loadings = np.linalg.eigh(gram).eigenvectors[:, -1] * usable
    signs = np.sign(loadings)
    signs *= np.sign(signs.sum() or loadings.sum()) or 1
    correlations = signs * (gram @ signs) - np.diag(gram)
    threshold = _MIN_RELATIVE_CORRELATION * np.median(correlations[usable])
    return signs * (correlations >= threshold - 1e-9)


def _compute_median(values: FloatArray) -> FloatArray:
    """Return the median along axis 0, ignoring NaN; 0 if all are NaN. `nanmedian` is slower."""
    ordered, counts = np.sort(values, axis=0), np.isfinite(values).sum(axis=0, keepdims=True)
    middle = np.take_along_axis(ordered, np.concatenate([(counts - 1) // 2, counts // 2]), axis=0)
    return np.nan_to_num(middle.mean(axis=0))

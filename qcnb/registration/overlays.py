"""Masking what is burnt into images, so that no stored image shows a name."""

from collections.abc import Sequence

import numpy as np

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.geometry import Similarity
from qcnb.registration.image_term import blur_grid, compute_local_mean
from qcnb.registration.reference import Reference
from qcnb.registration.sampling import compute_hull_distance, warp_samples
from qcnb.registration.settings import MARGIN

# Standard deviations of Gaussians, in RMS radii.
_STROKE_SIGMA, _WINDOW_SIGMA, _DILATION_SIGMA = 0.025, 0.05, 0.06
_MIN_COHERENCE, _CONSTANT_COHERENCE = 0.3, 0.8
"""Coherence is the fraction of the local detail's variance that the images share."""
_MIN_FRAME_RATIO = 1.15
"""The ratio of the covariance in the image frame to the covariance after registration."""
_MIN_COVARIANCE = 0.003**2
"""In squared intensity ranges. Fainter detail is below one 8-bit grey level."""
_TEXT_STRENGTH = 0.05
"""In intensity ranges per cell. The median over images is at most 0.04 on teeth."""
_BORDER_FRACTION = 0.1
"""The fraction of an image's width and height, on each side, where labels are usually burnt in."""
_BORDER_MARGIN = 0.1
"""In that border, the distance from the landmarks' hull that is kept, in RMS radii."""


def crop_to_landmarks(
    reference: Reference, samples: FloatArray, points: ComplexArray, image_size: FloatArray
) -> FloatArray:
    """Return one image's `samples` with NaN far from its `points`, and in most of its border."""
    pose, (width, height) = reference.fit_pose(points), image_size
    positions = pose(reference.mesh.vertices) + (0.5 + 0.5j)
    center_distance = np.maximum(
        np.abs(positions.real / width - 0.5), np.abs(positions.imag / height - 0.5)
    )
    is_border = center_distance > 0.5 - _BORDER_FRACTION
    margin = np.where(is_border, _BORDER_MARGIN, MARGIN) * reference.radius
    is_kept = compute_hull_distance(reference.mesh, pose.inverse(points)) < margin
    return np.where(is_kept, samples, np.nan)


def mask_overlays(
    reference: Reference,
    images: FloatArray,
    displacements: ComplexArray,
    poses: Sequence[Similarity],
) -> FloatArray:
    """Return the normalised grid `images` with NaN on text, rulers and holders that most share."""
    mesh, vertices = reference.mesh, reference.mesh.vertices
    # The image frame is sampled on the grid in the pose of the medoid image.
    centroids = np.array([pose(reference.points.mean()) for pose in poses])
    frame = poses[np.abs(centroids - centroids[:, None]).sum(axis=0).argmin()]
    detail = remove_background(images, to_sigma(reference, _STROKE_SIGMA))
    detail[np.isnan(images)] = np.nan
    offsets = displacements / mesh.cell
    registered = warp_samples(detail, offsets)
    in_frame = warp_samples(
        detail, ((pose.inverse(frame(vertices)) - vertices) / mesh.cell for pose in poses)
    )
    frame_offsets = ((frame.inverse(pose(vertices)) - vertices) / mesh.cell for pose in poses)
    for mask, inverse_offsets in (
        (_find_static_detail(reference, in_frame, registered), frame_offsets),
        (_find_text_strokes(reference, registered), -offsets),
    ):
        if mask.any():
            # Dilated and rounded, so that the mask's outline shows no letter.
            blurred = blur_grid(mask.astype(np.float32), to_sigma(reference, _DILATION_SIGMA))
            masks = warp_samples([blurred] * len(images), inverse_offsets) > 0.05
            images = np.where(masks, np.nan, images)
    return images


def _find_static_detail(
    reference: Reference, in_frame: FloatArray, registered: FloatArray
) -> BoolArray:
    """Return the mask, in the image frame, of detail that does not move with the anatomy.

    Anatomy agrees between images better after registration than in their own pixel coordinates,
    and an overlay agrees worse. Where registration moves nothing, an overlay is still the only
    detail that is identical in all images.
    """
    sigma = to_sigma(reference, _WINDOW_SIGMA)
    covariance, variance = _compute_covariance(in_frame, sigma)
    excess = covariance - _MIN_COVARIANCE
    # A few images share detail by chance.
    min_coherence = min(_MIN_COHERENCE + 1 / len(in_frame), _CONSTANT_COHERENCE)
    is_static = (excess > min_coherence * variance) & (
        covariance > _MIN_FRAME_RATIO * _compute_covariance(registered, sigma)[0]
    )
    is_constant = excess > _CONSTANT_COHERENCE * variance
    # In copies of one image the anatomy is constant too.
    if is_constant[reference.hull_distance == 0].mean() > 0.3:
        return is_static
    return is_static | is_constant


def _find_text_strokes(reference: Reference, registered: FloatArray) -> BoolArray:
    """Return the mask of dense, high-contrast strokes that move with the anatomy.

    A contour has one local direction and letters have several, so the measure is the smaller
    eigenvalue of the structure tensor. It must exceed the threshold in half of the images.
    """
    sigma, counts = to_sigma(reference, _WINDOW_SIGMA), np.zeros(reference.mesh.shape)
    for detail in registered:
        d_y, d_x = np.gradient(np.where(np.isnan(detail), 0, detail))
        xx, yy, xy = blur_grid(np.array([d_x * d_x, d_y * d_y, d_x * d_y]), sigma)
        counts += (xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy**2) > _TEXT_STRENGTH**2
    return counts >= np.maximum(np.isfinite(registered).sum(axis=0), 1) / 2


def _compute_covariance(detail: FloatArray, sigma: float) -> tuple[FloatArray, FloatArray]:
    """Return the local mean product of two different images' `detail`, and its mean square."""
    counts = np.isfinite(detail).sum(axis=0)
    filled = np.where(np.isnan(detail), 0, detail)
    total, squares = filled.sum(axis=0), (filled**2).sum(axis=0)
    covariance = (total**2 - squares) / np.maximum(counts * (counts - 1), 1)
    covariance[counts < len(detail) / 4] = 0  # Too few images for an estimate.
    return blur_grid(covariance, sigma), blur_grid(squares / np.maximum(counts, 1), sigma)


def to_sigma(reference: Reference, length: float) -> float:
    """Convert `length` from RMS radii to cells, with a minimum of 0.7 on coarse grids."""
    return max(0.7, length * reference.settings.cells_per_radius)


def remove_background(images: FloatArray, sigma: float) -> FloatArray:
    """Subtract from `images` their local mean at the scale `sigma`; 0 where they are NaN."""
    valid = np.isfinite(images)
    filled = np.where(valid, images, 0)
    return (filled - compute_local_mean(filled, valid.astype(np.float32), sigma)) * valid

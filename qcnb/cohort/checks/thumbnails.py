"""Reduced copies of the subjects' images, and samples of them in the frame of the landmarks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.cohort.checks.shape_statistics import compute_median_shape
from qcnb.cohort.landmarks.coordinates import get_square_pixel_points
from qcnb.cohort.problems import SubjectRecord
from qcnb.geometry import as_complex
from qcnb.geometry.robust_similarity import fit_robust_similarity

_MIN_SIDE = 192  # pixels on the longer side of a thumbnail, which has fewer than twice as many


class Thumbnail(NamedTuple):
    """16-bit `pixels`, and the x and y size of one of them in square pixels of the image."""

    pixels: NDArray[np.uint16]
    pixel_size: NDArray[np.float64]


class Pose(NamedTuple):
    """Point z of the cohort's median shape is at `center + scale * z` in a subject's image."""

    center: complex
    scale: complex


def fit_poses(records: list[SubjectRecord], names: tuple[str, ...]) -> dict[SubjectRecord, Pose]:
    """Return the pose of each record. The median shape has an RMS radius of 1."""
    if not records:
        return {}
    shapes = np.array([as_complex(get_square_pixel_points(record, names)) for record in records])
    fit = fit_robust_similarity(shapes, compute_median_shape(shapes))
    centers = (shapes - fit.scale[:, None] * fit.aligned).mean(axis=1)
    return dict(zip(records, map(Pose, centers, fit.scale, strict=True), strict=True))


def load_thumbnail(record: SubjectRecord, max_step: float = np.inf) -> Thumbnail:
    """Decode the record's image, mirrored like its landmarks, with pixels of at most `max_step`.

    Raise `InputError` if the image cannot be decoded.
    """
    assert record.film
    image = replace(record.film, mirrored=record.mirrored)
    pixels, pixel_size = image.load(min(max_step, image.square_size.max() / _MIN_SIDE))
    pixels -= pixels.min()
    return Thumbnail((pixels * (65535 / (pixels.max() or 1))).astype(np.uint16), pixel_size)


def sample_image(record: SubjectRecord, positions: NDArray, step: float) -> NDArray[np.float32]:
    """Return the gray values at complex `positions`, which are `step` square pixels apart.

    The image is smoothed to that spacing first. A position outside the image gives NaN.
    """
    pixels, pixel_size = load_thumbnail(record, step)
    sigma = 0.5 * step / pixel_size[::-1]
    smoothed = ndimage.gaussian_filter(pixels, sigma, output=np.float32, truncate=3)
    rows = (positions.imag + 0.5) / pixel_size[1] - 0.5
    columns = (positions.real + 0.5) / pixel_size[0] - 0.5
    return ndimage.map_coordinates(smoothed, [rows, columns], order=1, cval=np.nan)


def sample_patch(record: SubjectRecord, pose: Pose, side: int) -> NDArray[np.float32]:
    """Return the image around the landmarks with `pose` removed, on `side` x `side` pixels."""
    axis, spacing = np.linspace(-1.5, 1.5, side, retstep=True)
    positions = pose.center + pose.scale * (axis + 1j * axis[:, None])
    return sample_image(record, positions, abs(pose.scale) * spacing)


def extract_detail(patch: NDArray, sigma: float) -> NDArray[np.float32]:
    """Return the band of `patch` near `sigma` pixels, with its local contrast equalized.

    The result depends little on the image's tone curve, and is 0 where `patch` is NaN.
    """
    is_valid = np.isfinite(patch)
    weights = is_valid.astype(np.float32)

    def smooth(values: NDArray, width: float) -> NDArray:
        total, weight = ndimage.gaussian_filter([values, weights], (0, width, width), truncate=3)
        return weights * total / (weight + 1e-6)

    values = np.where(is_valid, patch, 0)
    band = smooth(values, 0.5 * sigma) - smooth(values, 1.5 * sigma)
    energy = smooth(band**2, 3 * sigma)
    # The floor keeps the compression artifacts of flat regions from being amplified.
    return band / np.sqrt(energy + 0.1 * energy.mean() + 1)


def normalize_rows(values: NDArray) -> NDArray:
    """Give `values` a mean of 0 and a norm of 1 along the last axis."""
    centered = values - values.mean(axis=-1, keepdims=True)
    return centered / (np.linalg.norm(centered, axis=-1, keepdims=True) + 1e-9)

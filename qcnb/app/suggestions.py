"""Estimating the positions of unplaced landmarks from the placed ones."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import xarray as xr

from qcnb import tracing
from qcnb.app.workspace import Point
from qcnb.errors import InputError
from qcnb.geometry import fit_similarity
from qcnb.io import ImageFile

_MAX_RELATIVE_CORRECTION = 0.3
"""In RMS radii. A point placed farther from its detection means that the search went wrong."""


class ImageDetector:
    """Detects the landmarks of `image` for changing known points, reusing the image's features."""

    def __init__(self, detector: xr.Dataset, image: ImageFile) -> None:
        self._detector, self._image = detector, image
        self._names = set(detector["landmark"].values.tolist())
        self._prepared: tracing.PreparedImage | None = None
        self._positions: dict[str, complex] = {}
        self.is_doubtful = False

    def detect_points(self, points: Mapping[str, Point]) -> dict[str, Point]:
        """Estimate the landmarks that are absent or detected in `points`; {} without an object."""
        known = {n: p[:2] for n, p in points.items() if p.source != "detected" and n in self._names}
        if len(known) == len(self._names):
            return {}
        with suppress(InputError):  # No object, or a known point outside the image.
            if self._prepared is None or self._contradicts_search(known):
                self._prepared = tracing.prepare_image(self._detector, self._image, known)
            table = tracing.detect_landmarks(self._detector, self._prepared, known)
            self.is_doubtful = table.attrs["doubtful"]
            rows = table.round(2).to_numpy().tolist()
            self._positions = {name: complex(x, y) for name, x, y, _ in rows}
            return {n: Point(x, y, "detected", error) for n, x, y, error in rows if n not in known}
        return {}

    def _contradicts_search(self, known: Mapping[str, tuple]) -> bool:
        limit = _MAX_RELATIVE_CORRECTION * np.std(list(self._positions.values()))
        return any(abs(complex(*xy) - self._positions[name]) > limit for name, xy in known.items())


def suggest_points(
    template: Mapping[str, complex], placed: Mapping[str, complex], image_size: complex
) -> dict[str, complex]:
    """Fit `template` to the `placed` points, and return its other points.

    `image_size` is the image's width + i height; the results are clipped to it.
    """
    names = list(template)
    if len(names) < 2:
        return {}
    shape = np.array([template[name] for name in names])
    is_placed = np.array([name in placed for name in names])
    target = np.array([placed[name] for name in names if name in placed])
    width, height = image_size.real, image_size.imag
    if len(set(target)) < 2 or len(set(shape[is_placed])) < 2:
        # In most radiographs the face spans half the height, slightly anterior to the centre.
        estimate = (shape - shape.mean()) * 0.2 * min(width, height) / shape.std()
        estimate += 0.58 * image_size
        estimate += (target - estimate[is_placed]).mean() if len(target) else 0
    else:
        fits = [_fit_shape(variant, is_placed, target) for variant in (shape, -shape.conj())]
        _, estimate = min(fits, key=lambda fit: fit[0])
        # Residuals are spatially correlated, so they are interpolated with a Gaussian kernel.
        distances = np.abs(estimate[:, None] - estimate[is_placed])
        weights = np.exp(-(distances**2) / (0.25 * estimate.var()))
        estimate += weights @ (target - estimate[is_placed]) / (weights.sum(axis=1) + 0.3)
    estimate = estimate.real.clip(0, width - 1) + 1j * estimate.imag.clip(0, height - 1)
    return {name: complex(z) for name, z in zip(names, estimate, strict=True) if name not in placed}


def _fit_shape(
    shape: np.ndarray, is_placed: np.ndarray, target: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the cost and the result of a similarity fit.

    Two points fit a shape and its mirror image exactly, so the cost includes the rotation.
    """
    pose = fit_similarity(shape[is_placed], target)
    residual = np.std(pose(shape[is_placed]) - target) / target.std()
    return float(residual + 0.1 * abs(np.angle(pose.scale))), pose(shape)

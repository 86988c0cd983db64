"""Measures of how well an image agrees with its landmarks. Arrays only; lengths are in cells.

Each image's edges are warped by its landmarks to a common shape and correlated with a template's,
at every translation. With correct landmarks the correlation peaks at zero translation, whatever
its level, so no threshold depends on the kind of image.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.geometry import GridMesh, as_xy, fit_similarity, rms_radius
from qcnb.registration.sampling import compute_hull_distance, sample_grid

_MAX_CELLS_PER_RADIUS = 32
_MIN_PEAK_RATIO = 1.1
"""The least ratio of the correlation near zero translation to the highest one elsewhere."""
_CLEAR_PEAK_RATIO = 1.5
"""The ratio above which a peak identifies a negative or a translation."""

_REGION_MARGIN = 0.1
"""How far beyond the landmarks' hull the edges are compared, in RMS radii."""
_SEARCH_RADIUS, _PEAK_RADIUS, _BACKGROUND_DISTANCE = 12, 2.25, 3.2
_OFFSETS = np.arange(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1)
_SPLINE_SMOOTHING = 0.5
"""An interpolating spline would copy each landmark's tracing error into the warp."""
_DETAIL_SIGMA, _CONTRAST_SIGMA, _TREND_SIGMA = 0.7, 2.0, 3.0
_COMMON_SHIFT_STEP = 3
MIN_COMMON_SHIFT_GAIN = 0.055


class EdgeMap(NamedTuple):
    """An image's contrast-normalized gradient on a frame's grid. A negative has the other sign."""

    pose_removed: FloatArray
    """(2, y, x)."""
    coordinates: FloatArray
    """(2, y, x): the row and column of `pose_removed` to which the landmarks map each vertex."""
    warped: FloatArray
    """(2, y, x): `pose_removed` at `coordinates`."""
    pixels_per_cell: complex
    interior_contrast: float
    """How much brighter the landmarks' hull is than its surroundings, in standard deviations."""


class Agreement(NamedTuple):
    """The result of correlating one image with a template."""

    correlation: float
    """The highest correlation near zero translation, after inverting a negative."""
    peak_ratio: float
    """`correlation` over the highest competing correlation."""
    warp_gain: float
    """`correlation` over the highest that the image reaches without the warp."""
    is_negative: bool
    shift: complex | None
    """The translation of the landmarks that gives a clear peak, if another than zero does."""

    @property
    def is_peak(self) -> bool:
        """Whether the landmarks are where the correlation peaks. False for NaN."""
        return self.peak_ratio >= _MIN_PEAK_RATIO


@dataclass(frozen=True)
class Frame:
    """A common landmark shape and a coarse grid around it. It is small when pickled."""

    landmarks: tuple[complex, ...]

    @classmethod
    def from_points(cls, points: ComplexArray, cells_per_radius: float) -> Frame:
        """Scale `points` to an RMS radius of `cells_per_radius`, or the maximum if that is less."""
        radius = min(cells_per_radius, _MAX_CELLS_PER_RADIUS)
        return cls(tuple(((points - points.mean()) * radius / rms_radius(points)).tolist()))

    def __reduce__(self) -> tuple:
        return _get_cached_frame, (self.landmarks,)

    @cached_property
    def points(self) -> ComplexArray:
        """The landmarks as an array."""
        return np.array(self.landmarks)

    @cached_property
    def _mesh(self) -> GridMesh:
        padding = _REGION_MARGIN * rms_radius(self.points) + _SEARCH_RADIUS + 1
        x, y = self.points.real, self.points.imag
        rows, columns = (fft.next_fast_len(int(np.ptp(axis) + 2 * padding) + 1) for axis in (y, x))
        return GridMesh((rows, columns), 1.0, complex(x.min() - padding, y.min() - padding))

    @cached_property
    def _hull_distance(self) -> FloatArray:
        return compute_hull_distance(self._mesh, self.points) / rms_radius(self.points)

    @cached_property
    def region(self) -> BoolArray:
        """The mask of the vertices at which images are compared."""
        return self._hull_distance < _REGION_MARGIN

    @cached_property
    def _spline_basis(self) -> FloatArray:
        """The smoothing thin-plate spline's weight of each landmark at each vertex.

        SciPy's `RBFInterpolator` gives the same, but takes longer to import than a prediction.
        """
        radius, count = rms_radius(self.points), len(self.points)

        def evaluate_basis(positions: ComplexArray) -> FloatArray:
            distances = np.abs(positions[:, None] - self.points) / radius
            kernel = distances**2 * np.log(np.maximum(distances, 1e-12))
            return np.column_stack([kernel, np.ones(len(positions)), as_xy(positions / radius)])

        system = np.zeros((count + 3, count + 3))
        system[:count] = evaluate_basis(self.points) + _SPLINE_SMOOTHING * np.eye(count, count + 3)
        system[count:, :count] = system[:count, count:].T
        coefficients = np.linalg.solve(system, np.eye(count + 3, count))
        return (evaluate_basis(self._mesh.vertices.ravel()) @ coefficients).astype(np.float32)

    def compute_edge_map(
        self, pixels: FloatArray, pixel_size: FloatArray, points: ComplexArray
    ) -> EdgeMap | None:
        """Return the edges of an image with landmarks `points`; None if it is blank around them."""
        pose, shape = fit_similarity(self.points, points), self._mesh.shape
        samples = sample_grid(pixels, self._mesh, pose, np.ones(shape, bool), pixel_size)
        is_known = np.isfinite(samples)
        compared = samples[is_known & self.region]
        if not compared.size or np.ptp(compared) <= 1e-5 * np.abs(compared).max():
            return None
        surroundings = samples[is_known & (self._hull_distance > 2 * _REGION_MARGIN)]
        contrast = compared.mean() - surroundings.mean() if surroundings.size else 0
        # Ranks do not depend on the exposure or the gamma, and an inversion only negates them.
        compared.sort()
        ranks = compared.searchsorted(samples, "left") + compared.searchsorted(samples, "right")
        equalized = ((ranks / compared.size - 1) * is_known).astype(np.float32)
        residuals = as_xy(pose.inverse(points) - self.points)[:, ::-1].astype(np.float32)
        displacement = np.einsum("vl,lc->cv", self._spline_basis, residuals).reshape(2, *shape)
        edges = _normalize_gradient(equalized, is_known, self.region)
        coordinates = np.indices(shape, np.float32) + displacement
        return EdgeMap(
            edges,
            coordinates,
            _interpolate(edges, coordinates),
            pose.scale,
            float(contrast / compared.std()),
        )

    def _correlate(self, template: FloatArray, edges: FloatArray) -> FloatArray:
        """Return the correlation at each translation in `_OFFSETS`; NaN if an input is zero."""
        template = template * self.region
        spectrum = (fft.rfft2(template).conj() * fft.rfft2(edges)).sum(axis=0)
        products = fft.irfft2(spectrum, self._mesh.shape)[np.ix_(_OFFSETS, _OFFSETS)]
        norm = np.sqrt(np.square(template).sum() * np.square(edges[:, self.region]).sum())
        return products / (norm or np.nan)

    def measure_agreement(self, template: FloatArray, edge_map: EdgeMap) -> Agreement:
        """Correlate an image with `template` at each translation, and locate the peak."""
        correlations = self._correlate(template, edge_map.warped)
        shifts = _OFFSETS + 1j * _OFFSETS[:, None]
        pose_only_peak = float(np.abs(self._correlate(template, edge_map.pose_removed)).max())

        def find_peak(values: FloatArray, center: complex) -> tuple[float, float]:
            distances = np.abs(shifts - center)
            near = values[distances <= _PEAK_RADIUS]
            background = values[distances > _BACKGROUND_DISTANCE]
            competitor = max(float(background.max()), -float(near.min()), 1e-6)
            return float(near.max()), float(near.max()) / competitor

        peak, ratio = find_peak(-correlations, 0)
        # A translated positive has negative side lobes, but its own peak is higher still.
        if ratio >= _CLEAR_PEAK_RATIO and peak > correlations.max():
            return Agreement(peak, ratio, peak / pose_only_peak, True, None)
        peak, ratio = find_peak(correlations, 0)
        best_shift = complex(shifts.flat[correlations.argmax()])
        is_shifted = ratio < 1 and find_peak(correlations, best_shift)[1] >= _CLEAR_PEAK_RATIO
        return Agreement(
            peak, ratio, peak / pose_only_peak, False, best_shift if is_shifted else None
        )

    def find_common_shift(
        self, edge_maps: list[EdgeMap], signs: list[int]
    ) -> tuple[complex, float]:
        """Return the best translation of all landmarks, and its relative gain in correlation.

        Equally displaced subjects agree with each other. But the differences between their
        landmarks then explain the differences between their images best at another position.
        """
        mask = np.zeros_like(self.region)
        mask[::2, ::2] = self.region[::2, ::2]
        vertices = np.argwhere(mask).T
        coordinates = [edge_map.coordinates[:, mask] for edge_map in edge_maps]

        def compute_coherence(shift: complex, positions: list) -> float:
            offset = np.array([[shift.imag], [shift.real]])
            vectors = [
                sign * _interpolate(edge_map.pose_removed, position + offset).ravel()
                for edge_map, position, sign in zip(edge_maps, positions, signs, strict=True)
            ]
            correlations = compute_correlation_matrix(np.array(vectors))
            return float(correlations[np.triu_indices(len(vectors), 1)].mean())

        offsets = _OFFSETS[::_COMMON_SHIFT_STEP]
        shifts = (offsets + 1j * offsets[:, None]).ravel()
        shifts = shifts[np.abs(shifts) <= _SEARCH_RADIUS].tolist()
        warped = {shift: compute_coherence(shift, coordinates) for shift in shifts}
        # A correlation changes least near 0 and near 1.
        gain_unit = max(warped[0], 0.01) * max(1 - warped[0], 0.3)
        if max(warped.values()) - warped[0] <= MIN_COMMON_SHIFT_GAIN / 2 * gain_unit:
            return 0, 0.0
        # Subtracting the pose-only coherence discounts regions that are merely more alike.
        explained = {
            shift: warped[shift] - compute_coherence(shift, [vertices] * len(edge_maps))
            for shift in shifts
        }
        gains: dict[complex, float] = {0: 0.0}
        for shift in shifts:
            increases = warped[shift] - warped[0], explained[shift] - max(explained[0], 0)
            if abs(shift) > _BACKGROUND_DISTANCE and min(increases) > 0:
                gains[shift] = sum(increases) / 2
        best_shift = max(gains, key=gains.__getitem__)
        return best_shift, gains[best_shift] / gain_unit


@lru_cache(maxsize=1)
def _get_cached_frame(landmarks: tuple[complex, ...]) -> Frame:
    """Unpickle a frame, so that a worker process computes its spline basis only once."""
    return Frame(landmarks)


def compute_correlation_matrix(vectors: FloatArray) -> FloatArray:
    """Return the cosine of the angle between each pair of rows; 0 for a row of zeros."""
    unit_vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return unit_vectors @ unit_vectors.T


def _interpolate(channels: FloatArray, coordinates: FloatArray) -> FloatArray:
    return np.array([ndimage.map_coordinates(values, coordinates, order=1) for values in channels])


def _normalize_gradient(samples: FloatArray, is_known: BoolArray, region: BoolArray) -> FloatArray:
    """Return the gradient of `samples` without its local trend, divided by its local contrast."""
    coverage = ndimage.gaussian_filter(is_known.astype(np.float32), _DETAIL_SIGMA)
    smoothed = ndimage.gaussian_filter(samples, _DETAIL_SIGMA) / (coverage + 1e-6)
    is_interior = ndimage.binary_erosion(is_known)
    gradient = np.array(np.gradient(smoothed)) * is_interior
    trend = ndimage.gaussian_filter(gradient, _TREND_SIGMA, axes=(1, 2))
    gradient = (gradient - trend) * is_interior
    power = np.square(gradient).sum(axis=0)
    contrast = 0.25 * power + 0.75 * ndimage.gaussian_filter(power, _CONTRAST_SIGMA)
    noise_floor = 0.04 * np.median(power[region]) + 1e-3 * power[region].mean() + 1e-12
    return (gradient / np.sqrt(contrast + noise_floor)).astype(np.float32)

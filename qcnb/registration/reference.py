"""A reference, prepared once for any number of subjects."""

from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.errors import InputError
from qcnb.geometry import (
    GridMesh,
    Similarity,
    as_complex,
    fit_similarity,
    is_mirrored,
    rms_radius,
)
from qcnb.registration.conflicts import ActiveConstraints, select_constraints
from qcnb.registration.direct import ConstrainedEnergy, solve_direct
from qcnb.registration.image_term import (
    FINEST_CELLS_PER_RADIUS,
    PYRAMID,
    ImageTerm,
    compute_pyramid,
)
from qcnb.registration.maps import QuasiConformalMap
from qcnb.registration.sampling import compute_hull_distance, sample_grid
from qcnb.registration.settings import MARGIN, MAX_POINTS, MAX_VERTICES, PADDING, Settings
from qcnb.registration.sines import SineBasis
from qcnb.threads import limit_blas_threads

_TAPER_WIDTH = 0.15
"""The width, in RMS radii, over which the image term's weight falls to zero at `MARGIN`."""
_SAMPLING_MARGIN = MARGIN + 0.15
"""Images are sampled beyond `MARGIN`, because the map displaces vertices outwards too."""

# Freeing one large block raises glibc's dynamic mmap and trim thresholds (see mallopt(3)).
# Otherwise the solver's temporary arrays are returned to the system and page-faulted again.
np.empty(20_000_000, np.uint8)


class Reference:
    """The grid around a reference's landmarks, and the data that all its registrations share.

    Parameters
    ----------
    points : ndarray of complex
        The reference's landmarks.
    settings : Settings
        The registration settings.
    samples : ndarray of float, optional
        The reference's image on `mesh`, NaN where unknown, as `sample_image` returns it. Without
        it, subjects are registered by their landmarks alone.
    """

    def __init__(
        self, points: ComplexArray, settings: Settings, samples: FloatArray | None = None
    ) -> None:
        points = as_complex(points)
        check_landmarks(points, "reference")
        self.points, self.settings, self.samples = points, settings, samples
        self.radius = rms_radius(points)
        self._finest_step = max(1, settings.cells_per_radius // FINEST_CELLS_PER_RADIUS)
        self.mesh = self._build_mesh()

    def _build_mesh(self) -> GridMesh:
        low = complex(self.points.real.min(), self.points.imag.min())
        high = complex(self.points.real.max(), self.points.imag.max())
        extent = np.array([high.imag - low.imag, high.real - low.real]) / self.radius + 2 * PADDING
        # Rounded to eighths of a radius, so that halving the cell leaves the domain unchanged.
        cell_counts = np.round(8 * extent) / 8 * self.settings.cells_per_radius
        coarsest_step = self._finest_step * PYRAMID[0].stride
        rows, columns = (coarsest_step * np.ceil(cell_counts / coarsest_step)).astype(int).tolist()
        if rows * columns > MAX_VERTICES:
            raise InputError(
                f"The grid would have {rows} x {columns} cells; the limit is {MAX_VERTICES:,}. "
                "Look for an outlying reference landmark, or lower cells_per_radius."
            )
        cell = self.radius / self.settings.cells_per_radius
        origin = (low + high) / 2 - cell * complex(columns, rows) / 2
        return GridMesh((rows + 1, columns + 1), cell, origin)

    def with_samples(self, samples: FloatArray | None) -> Reference:
        """Return a reference with the image `samples`, which shares this one's cached geometry."""
        other = copy(self)
        other.samples = samples
        for name in ("_pyramid", "_vertex_weights"):
            vars(other).pop(name, None)
        return other

    def fit_pose(self, points: ComplexArray) -> Similarity:
        """Return the similarity from the reference to a subject's validated `points`."""
        if len(points) != len(self.points):
            raise InputError(
                f"The reference has {len(self.points)} landmarks and the subject {len(points)}. "
                "Pass the same points in the same order."
            )
        check_landmarks(as_complex(points), "subject")
        if is_mirrored(self.points, points):
            raise InputError(
                "The subject's landmarks are a mirror image of the reference's, so no fold-free "
                "map exists. Flip the subject if it faces the other way, or its y axis if that "
                "points upwards."
            )
        return fit_similarity(self.points, points)

    def compute_max_pixel_size(self, points: ComplexArray) -> float:
        """Return the pixel size to which the image with these `points` may be reduced."""
        return max(1.0, 1.25 * abs(self.fit_pose(points).scale) * self.mesh.cell)

    def sample_image(
        self,
        image: NDArray,
        points: ComplexArray,
        pixel_size: FloatArray | tuple[float, float] = (1.0, 1.0),
    ) -> FloatArray:
        """Return `image` on `mesh`, with the pose of its `points` removed; NaN where unknown."""
        vertex_mask = self.hull_distance < _SAMPLING_MARGIN
        return sample_grid(image, self.mesh, self.fit_pose(points), vertex_mask, pixel_size)

    @limit_blas_threads()
    def register(
        self, points: ComplexArray, samples: FloatArray | None = None
    ) -> QuasiConformalMap:
        """Register the subject with the landmarks `points` and the image `samples`."""
        points = as_complex(points)
        pose, shifts, active = self.constrain_landmarks(points)
        image_terms = self.build_image_terms(samples)
        used_terms = image_terms if self.settings.intensity_weight else []
        if self.settings.method == "direct":
            u, converged = solve_direct(
                active.energy, active.start, shifts[:, active.mask], used_terms
            )
        else:
            # Imported on demand: scipy.fft and scipy.sparse load slowly.
            from qcnb.registration.splitting import solve_splitting

            u, converged = solve_splitting(self.points, shifts, active, used_terms)
        similarity = (np.nan, np.nan)
        if image_terms:
            finest = image_terms[-1]
            level_u = np.ascontiguousarray(u[:, :: finest.step, :: finest.step])
            similarity = (
                finest.compute_correlation(np.zeros_like(level_u)),
                finest.compute_correlation(level_u),
            )
        displacement = self._to_displacement(u)
        mapped_points = pose(self.points + self.mesh.interpolate(displacement, self.points))
        return QuasiConformalMap(
            self.mesh,
            displacement,
            pose,
            relaxed=np.flatnonzero(~active.mask).tolist(),
            residuals=np.abs(mapped_points - points),
            converged=converged,
            similarity=similarity,
        )

    @limit_blas_threads()
    def estimate_displacement(
        self, points: ComplexArray, samples: FloatArray, level_count: int
    ) -> ComplexArray:
        """Return an approximate displacement from the `level_count` coarsest pyramid levels.

        With no levels it only interpolates the landmarks.
        """
        _, shifts, active = self.constrain_landmarks(points)
        if not level_count:
            return self._to_displacement(active.energy.basis.evaluate(active.start))
        terms = self.build_image_terms(samples)[:level_count]
        u, _ = solve_direct(active.energy, active.start, shifts[:, active.mask], terms)
        return self._to_displacement(u)

    def _to_displacement(self, u: FloatArray) -> ComplexArray:
        displacement = np.empty(self.mesh.shape, np.complex64)
        displacement.real, displacement.imag = u * self.radius
        return displacement

    def constrain_landmarks(
        self, points: ComplexArray
    ) -> tuple[Similarity, FloatArray, ActiveConstraints]:
        """Return a subject's pose, its landmarks' shifts in RMS radii, and the feasible subset."""
        pose = self.fit_pose(points)
        shift = (pose.inverse(points) - self.points) / self.radius
        shifts = np.array([shift.real, shift.imag])
        return pose, shifts, select_constraints(self.points, shifts, self._energy)

    def build_image_terms(self, samples: FloatArray | None) -> list[ImageTerm]:
        """Return the image term of each level, coarsest first; none unless both images exist."""
        if samples is None or self.samples is None:
            return []
        terms = []
        subject_pyramid = compute_pyramid(samples, self._finest_step)
        shared_weights = self._vertex_weights * np.isfinite(samples)
        for level, reference, subject in zip(PYRAMID, self._pyramid, subject_pyramid, strict=True):
            step = level.stride * self._finest_step
            # Against a constant image the term would only shrink the other image's edges.
            has_edges = reference.any() and subject.any()
            terms.append(
                ImageTerm(
                    step=step,
                    cell=step * (self.mesh.cell / self.radius),
                    reference=reference,
                    subject=subject,
                    weight=level.relative_weight * self.settings.intensity_weight,
                    vertex_weights=shared_weights[::step, ::step] * np.float32(has_edges),
                    selective=level.selective,
                )
            )
        return terms

    @cached_property
    def hull_distance(self) -> FloatArray:
        """Each vertex's distance from the landmarks' convex hull, in RMS radii."""
        return compute_hull_distance(self.mesh, self.points) / self.radius

    @cached_property
    def _energy(self) -> ConstrainedEnergy:
        basis = SineBasis(self.mesh, self.radius, self.settings.size_weight)
        return ConstrainedEnergy(basis, self.points, self.settings)

    @cached_property
    def _pyramid(self) -> list[FloatArray]:
        assert self.samples is not None
        return compute_pyramid(self.samples, self._finest_step)

    @cached_property
    def _vertex_weights(self) -> FloatArray:
        """The image term's weights, which exclude borders and head holders far from the hull."""
        assert self.samples is not None
        taper = np.clip((MARGIN - self.hull_distance) / _TAPER_WIDTH, 0, 1)
        return taper * np.isfinite(self.samples)


def check_landmarks(points: ComplexArray, role: str) -> None:
    """Raise `InputError` if `points` are too few, too many, not finite or collinear."""
    if not 3 <= len(points) <= MAX_POINTS:
        raise InputError(
            f"The {role} has {len(points)} landmarks; from 3 to {MAX_POINTS} can be registered."
        )
    if not np.isfinite(points).all():
        invalid_indices = np.flatnonzero(~np.isfinite(points)).tolist()
        raise InputError(
            f"The {role}'s landmarks at the indices {invalid_indices} are NaN or infinite. "
            "Remove those points from both sets."
        )
    centred = points - points.mean()
    # The two sums are equal exactly when the points are collinear.
    if abs((centred**2).sum()) >= (1 - 1e-6) * (np.abs(centred) ** 2).sum():
        raise InputError(
            f"The {role}'s landmarks are collinear, so they determine no map of the plane. "
            "Add a point off their line."
        )

"""The result of a registration."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.errors import InputError
from qcnb.geometry import GridMesh, Similarity, as_complex, as_xy, beltrami_coefficient, jacobian

# Workers need neither xarray nor scipy.ndimage, and start twice as fast without them.
if TYPE_CHECKING:
    import xarray as xr

_STRIP_ROWS = 64
"""An image is warped in strips, to bound the memory for its coordinates."""
_SPLINE_ORDERS = {"nearest": 0, "linear": 1}


@dataclass(frozen=True, eq=False, repr=False)
class QuasiConformalMap:
    """A one-to-one map of the plane, from the reference's pixels to the subject's.

    It moves each vertex of `mesh` by `displacement`, and then applies `pose`.

    Parameters
    ----------
    mesh : GridMesh
        The grid, in the reference's pixels.
    displacement : ndarray of complex
        At each vertex. It is zero on the boundary of `mesh` and outside it.
    pose : Similarity
        The least-squares fit of the reference's landmarks to the subject's.
    relaxed : list of int
        The indices of the landmarks that could not be matched exactly.
    residuals : ndarray of float
        The distance from each mapped landmark to its target, in the subject's pixels.
    converged : bool
        False if the solver reached its iteration limit, met a non-finite energy, or shortened
        its step to satisfy `max_mu`. The map is fold-free in any case.
    similarity : tuple of float
        The images' correlation under `pose` alone, and under the whole map.
    reference_shape : tuple of int, optional
        The shape of the reference image.
    """

    mesh: GridMesh
    displacement: ComplexArray
    pose: Similarity
    relaxed: list[int] = field(default_factory=list)
    residuals: FloatArray = field(default_factory=lambda: np.empty(0))
    converged: bool = True
    similarity: tuple[float, float] = (np.nan, np.nan)
    reference_shape: tuple[int, ...] | None = None

    def to_subject(self, points: ArrayLike) -> FloatArray:
        """Map points of the reference to the subject.

        Parameters
        ----------
        points : array_like, shape (..., 2)
            x and y in the reference's pixels.

        Returns
        -------
        ndarray of float, shape (..., 2)
            x and y in the subject's pixels.
        """
        z = as_complex(points)
        return as_xy(self.pose(z + self.mesh.interpolate(self.displacement, np.nan_to_num(z))))

    def to_reference(self, points: ArrayLike) -> FloatArray:
        """Map points of the subject to the reference: the inverse of `to_subject`.

        Parameters
        ----------
        points : array_like, shape (..., 2)
            x and y in the subject's pixels.

        Returns
        -------
        ndarray of float, shape (..., 2)
            x and y in the reference's pixels.
        """
        origin, cell = self.mesh.origin, self.mesh.cell
        targets = (self.pose.inverse(as_complex(points)) - origin) / cell
        preimages = _invert_points(self._mapping_in_cells.astype(complex), targets.ravel())
        return as_xy(origin + cell * preimages.reshape(targets.shape))

    def warp(
        self,
        subject_image: ArrayLike,
        *,
        shape: tuple[int, int] | None = None,
        interpolation: Literal["linear", "nearest"] = "linear",
    ) -> NDArray:
        """Resample an image of the subject in the reference's frame.

        Parameters
        ----------
        subject_image : array_like, shape (rows, columns) or (rows, columns, channels)
            A greyscale image, a colour image or a label mask.
        shape : tuple of int, optional
            The output's rows and columns. By default the reference image's, or the subject's if
            there was none.
        interpolation : {"linear", "nearest"}
            Use "nearest" for a label mask: it introduces no new values.

        Returns
        -------
        ndarray
            Zero outside the subject's image. A greyscale image with linear interpolation gives
            float32; otherwise the dtype is that of `subject_image`.
        """
        from scipy.ndimage import map_coordinates

        if interpolation not in _SPLINE_ORDERS:
            raise InputError(f'interpolation is {interpolation!r}, not "linear" or "nearest".')
        pixels, order = np.asarray(subject_image), _SPLINE_ORDERS[interpolation]
        if pixels.ndim not in (2, 3):
            raise InputError(
                f"subject_image has the shape {pixels.shape}, but must be (rows, columns) or "
                "(rows, columns, channels)."
            )
        if pixels.ndim == 2 and order:
            pixels = pixels.astype(np.float32, copy=False)
        rows, columns = (shape or self.reference_shape or pixels.shape)[:2]
        channels = np.atleast_3d(pixels)
        warped = np.empty((rows, columns, channels.shape[2]), pixels.dtype)
        for top in range(0, rows, _STRIP_ROWS):
            strip = GridMesh((min(_STRIP_ROWS, rows - top), columns), origin=1j * top)
            coordinates = np.moveaxis(self.to_subject(strip.vertices), -1, 0)[::-1]
            for index in range(channels.shape[2]):
                warped[top : top + _STRIP_ROWS, :, index] = map_coordinates(
                    channels[..., index], coordinates, order=order, mode="grid-constant"
                )
        return warped.reshape(rows, columns, *pixels.shape[2:])

    @cached_property
    def mu(self) -> "xr.DataArray":
        """The Beltrami coefficient at each vertex, with coordinates in the reference's pixels."""
        import xarray as xr

        values = self.mesh.to_vertices(self.triangle_mu)
        return xr.DataArray(values, {"y": self.mesh.y, "x": self.mesh.x}, ("y", "x"), name="mu")

    @property
    def log_jacobian(self) -> FloatArray:
        """The logarithm of the area ratio at each vertex, with the pose removed."""
        area_ratio = jacobian(GridMesh(self.mesh.shape), self._mapping_in_cells)
        return np.log(self.mesh.to_vertices(area_ratio))

    @cached_property
    def triangle_mu(self) -> ComplexArray:
        """The Beltrami coefficient on each triangle of `mesh`."""
        return beltrami_coefficient(GridMesh(self.mesh.shape), self._mapping_in_cells)

    @cached_property
    def max_mu(self) -> float:
        """The largest |mu| on any triangle."""
        return float(np.abs(self.triangle_mu).max())

    @property
    def folds(self) -> int:
        """The number of triangles whose orientation is reversed."""
        return 0 if self.max_mu < 1 else int(np.count_nonzero(np.abs(self.triangle_mu) >= 1))

    @cached_property
    def _mapping_in_cells(self) -> ComplexArray:
        """The image of each vertex, pose removed. In cells, a zero displacement is exact."""
        vertices = GridMesh(self.mesh.shape).vertices.astype(self.displacement.dtype)
        return vertices + self.displacement * (1 / float(self.mesh.cell))

    def _format_summary(self) -> dict[str, str]:
        summary = {
            "grid": f"{self.mesh.shape[0]} x {self.mesh.shape[1]}",
            "largest |mu|": f"{self.max_mu:.2f}",
            "relaxed landmarks": f"{len(self.relaxed)} of {len(self.residuals)}",
            "converged": str(self.converged),
        }
        if np.isfinite(self.similarity).all():
            summary["image correlation"] = "{:.2f} to {:.2f}".format(*self.similarity)
        return summary

    def __repr__(self) -> str:
        fields = ", ".join(f"{name} {value}" for name, value in self._format_summary().items())
        return f"<QuasiConformalMap: {fields}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{value}</td></tr>"
            for name, value in self._format_summary().items()
        )
        return f"<table><caption>QuasiConformalMap</caption>{rows}</table>"


@numba.njit(cache=True, nogil=True)
def _invert_points(grid: ComplexArray, points: ComplexArray) -> ComplexArray:
    """Return the preimage of `points` under the mapped `grid`, in cells, by a stochastic walk."""
    rows, columns = grid.shape[0] - 1, grid.shape[1] - 1
    preimages = points.copy()
    for k, point in enumerate(points):
        if not (1e-6 < point.real < columns - 1e-6 and 1e-6 < point.imag < rows - 1e-6):
            continue
        i, j, t, random_state = int(point.imag), int(point.real), 0, 1
        for _ in range(2 * grid.size):
            sign = 1 - 2 * t
            corner = grid[i + t, j + t]
            x_edge, y_edge = grid[i + t, j + 1 - t] - corner, grid[i + 1 - t, j + t] - corner
            area = (x_edge.conjugate() * y_edge).imag
            x = ((point - corner).conjugate() * y_edge).imag / area
            y = (x_edge.conjugate() * (point - corner)).imag / area
            preimages[k] = complex(j + t + sign * x, i + t + sign * y)
            is_outside = (
                x < -1e-9 and 0 <= j - sign < columns,
                y < -1e-9 and 0 <= i - sign < rows,
                x + y > 1 + 1e-9,
            )
            if not (is_outside[0] or is_outside[1] or is_outside[2]):
                break
            # A deterministic choice of side can cycle.
            random_state = random_state * 48271 % 2147483647
            side = random_state % 3
            while not is_outside[side]:
                side = (side + 1) % 3
            i, j, t = i - sign * (side == 1), j - sign * (side == 0), 1 - t
    return preimages

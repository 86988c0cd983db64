"""A triangulated regular grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.arrays import ComplexArray, FloatArray, IndexArray
from qcnb.errors import InputError
from qcnb.geometry.points import as_complex


@dataclass(frozen=True)
class GridMesh:
    """Square cells, each split along the diagonal from its top-right to its bottom-left corner.

    Values on vertices have the shape ``(rows, columns)``. Values on triangles have the shape
    ``(2, rows - 1, columns - 1)``: the cells' top-left triangles, then their bottom-right ones.

    Parameters
    ----------
    shape : tuple of int
        The number of rows and columns of vertices.
    cell : float
        The side length of a cell.
    origin : complex
        The position of the top-left vertex.

    Examples
    --------
    >>> GridMesh((2, 3), cell=0.5).vertices[1, 2].item()
    (1+0.5j)
    """

    shape: tuple[int, int]
    cell: float = 1.0
    origin: complex = 0j

    @property
    def x(self) -> FloatArray:
        """The x coordinate of each column."""
        return self.origin.real + self.cell * np.arange(self.shape[1])

    @property
    def y(self) -> FloatArray:
        """The y coordinate of each row."""
        return self.origin.imag + self.cell * np.arange(self.shape[0])

    @property
    def vertices(self) -> ComplexArray:
        """The position of each vertex."""
        return self.x + 1j * self.y[:, None]

    @staticmethod
    def corners(values: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return `values` at each triangle's right angle, and at its neighbours along x and y."""
        return (
            np.stack([values[:-1, :-1], values[1:, 1:]]),
            np.stack([values[:-1, 1:], values[1:, :-1]]),
            np.stack([values[1:, :-1], values[:-1, 1:]]),
        )

    def compute_gradient(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """Return the x and y derivatives of the vertex `values` on each triangle."""
        self._check_vertex_values(values)
        d_x = (values[:, 1:] - values[:, :-1]) * (1 / self.cell)
        d_y = (values[1:] - values[:-1]) * (1 / self.cell)
        return np.stack([d_x[:-1], d_x[1:]]), np.stack([d_y[:, :-1], d_y[:, 1:]])

    def to_vertices(self, values: NDArray) -> NDArray:
        """Return at each vertex the mean of `values` over its adjacent triangles."""

        def sum_adjacent(top_left: NDArray, bottom_right: NDArray) -> NDArray:
            total = np.zeros(self.shape, top_left.dtype)
            both = top_left + bottom_right
            total[:-1, :-1] = top_left
            total[1:, 1:] += bottom_right
            total[:-1, 1:] += both
            total[1:, :-1] += both
            return total

        ones = np.ones(values.shape[1:], values.real.dtype)
        return sum_adjacent(values[0], values[1]) * (1 / sum_adjacent(ones, ones))

    def locate_points(self, points: ArrayLike) -> tuple[IndexArray, IndexArray, FloatArray]:
        """Return the rows, columns and barycentric weights of each point's triangle's vertices.

        A point outside the mesh is clamped to its boundary.
        """
        position = (as_complex(points) - self.origin) / self.cell
        x = np.clip(position.real, 0, self.shape[1] - 1)
        y = np.clip(position.imag, 0, self.shape[0] - 1)
        column = np.minimum(x.astype(np.intp), self.shape[1] - 2)
        row = np.minimum(y.astype(np.intp), self.shape[0] - 2)
        x, y = x - column, y - row
        lower = x + y > 1
        return (
            np.stack([row + lower, row, row + 1]),
            np.stack([column + lower, column + 1, column]),
            np.stack([np.abs(1 - x - y), np.where(lower, 1 - y, x), np.where(lower, 1 - x, y)]),
        )

    def interpolate(self, values: NDArray, points: ArrayLike) -> NDArray:
        """Interpolate the vertex `values`, which may have trailing axes, linearly at `points`."""
        self._check_vertex_values(values)
        rows, columns, weights = self.locate_points(points)
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
        return (values[rows, columns] * weights).sum(axis=0)

    def _check_vertex_values(self, values: NDArray) -> None:
        if values.shape[:2] != tuple(self.shape):
            raise InputError(
                f"The values have the shape {values.shape}, but the mesh has {self.shape} "
                "vertices. Pass one value for each vertex."
            )

"""Displacements as sine series.

Sines vanish on the grid's boundary, and they diagonalise the energy of a small displacement. So
one set of coefficients serves every level of the pyramid, and preconditioning is a division.

Coefficients have the axes (component, y parity, y index, x parity, x index). The wave number is
``2 * index + parity + 1``, so parity 0 is symmetric about the grid's centre and 1 antisymmetric.
"""

import numpy as np

from qcnb.arrays import FloatArray
from qcnb.geometry import GridMesh
from qcnb.jit import compile_kernel


class SineTransform:
    """The transform between coefficients and grid values, given tables (vertex, parity, index).

    By symmetry only one quadrant is multiplied out, which halves the work.
    """

    def __init__(self, y_sines: FloatArray, x_sines: FloatArray) -> None:
        self.shape = (2, len(y_sines), len(x_sines))
        self._y_half, self._y_adjoint = self._split_table(y_sines)
        self._x_half, self._x_adjoint = self._split_table(x_sines)

    @staticmethod
    def _split_table(sines: FloatArray) -> tuple[FloatArray, FloatArray]:
        half = sines[: (len(sines) + 1) // 2].transpose(1, 0, 2).copy()
        adjoint = half.copy()
        if len(sines) % 2:
            adjoint[:, -1] /= 2  # Folding counts the central vertex twice.
        return half, adjoint

    def synthesise_field(
        self, coefficients: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return the ``(2, rows, columns)`` displacement of `coefficients`, plus `offset`."""
        y_count, x_count = self._y_half.shape[2], self._x_half.shape[2]
        partial = self._y_half @ coefficients.reshape(2, 2, y_count, 2 * x_count)
        quadrants = partial.reshape(-1, 2, x_count).transpose(1, 0, 2) @ self._x_half.mT
        u = np.zeros(self.shape, np.float32) if offset is None else offset.copy()
        _unfold_quadrants(quadrants.reshape(2, 2, 2, self._y_half.shape[1], -1), u)
        return u

    def apply_adjoint(self, gradient: FloatArray) -> FloatArray:
        """Apply the adjoint of `synthesise_field` to `gradient`."""
        (_, rows, y_count), (_, columns, x_count) = self._y_half.shape, self._x_half.shape
        quadrants = np.empty((2, 2, 2, rows, columns), np.float32)
        _fold_quadrants(gradient, quadrants)
        partial = np.empty((4 * rows, 2, x_count), np.float32)
        np.matmul(quadrants.reshape(2, -1, columns), self._x_adjoint, out=partial.swapaxes(0, 1))
        coefficients = self._y_adjoint.mT @ partial.reshape(2, 2, rows, -1)
        return coefficients.reshape(2, 2, y_count, 2, x_count)


class SineBasis:
    """Orthonormal sines on `mesh`, down to a wavelength of four cells. Lengths are in `radius`."""

    def __init__(self, mesh: GridMesh, radius: float, size_weight: float) -> None:
        self.mesh, self.radius, self.cell = mesh, radius, mesh.cell / radius
        self.y_sines, k_y = self._tabulate_sines(mesh.shape[0] - 1)
        self.x_sines, k_x = self._tabulate_sines(mesh.shape[1] - 1)
        laplacian = np.add.outer(k_y**2, k_x**2)
        # To first order mu is du / d conj(z), whose squared norm is a quarter of grad u's.
        self.stiffness = (laplacian * (laplacian + size_weight) / 2).astype(np.float32)
        self._transforms: dict[tuple[int, int, int], SineTransform] = {}

    def _tabulate_sines(self, cell_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the sines at each vertex, and their angular frequencies."""
        wave_numbers = np.arange(1, 2 * (cell_count // 4) + 1, dtype=np.int32).reshape(-1, 2).T
        length = cell_count * self.cell
        period = np.sin(np.pi * np.arange(2 * cell_count) / cell_count) * np.sqrt(2 / length)
        period[cell_count] = 0
        phases = np.multiply.outer(np.arange(cell_count + 1, dtype=np.int32), wave_numbers)
        sines = period.astype(np.float32).take(phases % (2 * cell_count))
        return sines, np.pi * wave_numbers / length

    def get_level_stiffness(self, step: int) -> FloatArray:
        """Return the stiffness of the sines that a grid of every `step`-th vertex resolves.

        A sine that only pads the two parities to one size has infinite stiffness, and stays zero.
        """
        y_count, x_count = (((size - 1) // 2 - 1) // step for size in self.mesh.shape)
        stiffness = self.stiffness[:, : (y_count + 1) // 2, :, : (x_count + 1) // 2].copy()
        stiffness[1, y_count // 2 :] = stiffness[:, :, 1, x_count // 2 :] = np.inf
        return stiffness

    def get_transform(self, step: int, coefficient_shape: tuple[int, ...]) -> SineTransform:
        """Return the transform to every `step`-th vertex from the leading coefficients."""
        y_count, x_count = coefficient_shape[-3], coefficient_shape[-1]
        if (key := (step, y_count, x_count)) not in self._transforms:
            self._transforms[key] = SineTransform(
                self.y_sines[::step, :, :y_count], self.x_sines[::step, :, :x_count]
            )
        return self._transforms[key]

    def evaluate(self, coefficients: FloatArray, step: int = 1) -> FloatArray:
        """Return the displacement at every `step`-th vertex."""
        return self.get_transform(step, coefficients.shape).synthesise_field(coefficients)


@compile_kernel
def _unfold_quadrants(quadrants: FloatArray, u: FloatArray) -> None:
    """Add to `u` the reflections of `quadrants` (x parity, component, y parity, row, column)."""
    rows, columns = u.shape[1:]
    for component in range(2):
        for i in range(rows):
            index, sign = min(i, rows - 1 - i), u.dtype.type(1 if 2 * i < rows else -1)
            even, odd = quadrants[0, component], quadrants[1, component]
            a, b, c, d = even[0, index], even[1, index], odd[0, index], odd[1, index]
            row = u[component, i]
            for j in range((columns + 1) // 2):
                row[j] += (a[j] + sign * b[j]) + (c[j] + sign * d[j])
            for j in range(columns // 2):
                row[np.uint64(columns - 1 - j)] += (a[j] + sign * b[j]) - (c[j] + sign * d[j])


@compile_kernel
def _fold_quadrants(values: FloatArray, quadrants: FloatArray) -> None:
    """Write the four symmetry components of `values` to `quadrants`."""
    rows, columns = values.shape[1:]
    for component in range(2):
        for y_parity in range(2):
            sign = values.dtype.type(1 - 2 * y_parity)
            for i in range(quadrants.shape[3]):
                top, bottom = values[component, i], values[component, rows - 1 - i]
                even = quadrants[0, component, y_parity, i]
                odd = quadrants[1, component, y_parity, i]
                for j in range(len(even)):
                    mirror = np.uint64(columns - 1 - j)
                    left, right = top[j] + sign * bottom[j], top[mirror] + sign * bottom[mirror]
                    even[j], odd[j] = left + right, left - right

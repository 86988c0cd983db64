"""Landmarks as linear constraints on the sine coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.registration.sines import SineBasis

# Ridges let landmarks coincide. They are relative to the diagonal, and suit each precision.
_DOUBLE_RIDGE, _SINGLE_RIDGE = 1e-13, 1e-10


@dataclass(frozen=True, eq=False)
class LandmarkConstraints:
    """The linear map A from coefficients to landmark shifts, with the preconditioner `scale`.

    A landmark's triangle spans two rows of the grid, so its row of A is the sum of two outer
    products, of `y_factors` and `x_factors`. Each has the axes (grid row, landmark, sine).
    """

    y_factors: FloatArray
    x_factors: FloatArray
    scale: FloatArray
    """The inverse square root of each coefficient's stiffness."""
    gram: FloatArray
    """``(A * scale) @ (A * scale).T``."""

    @classmethod
    def from_points(
        cls, basis: SineBasis, points: ComplexArray, stiffness: FloatArray
    ) -> LandmarkConstraints:
        """Constrain `points`, using the leading sines of `basis` that `stiffness` covers."""
        _, y_count, _, x_count = stiffness.shape
        rows, columns, weights = basis.mesh.locate_points(points)
        y_factors = basis.y_sines[rows[1:], :, :y_count].reshape(2, len(points), -1).astype(float)
        x_sines = basis.x_sines[columns, :, :x_count].reshape(3, len(points), -1)
        x_factors = np.einsum("rvn,vnk->rnk", (rows[1:, None] == rows) * weights, x_sines)
        scale = 1 / np.sqrt(stiffness)
        matrix = y_factors.transpose(1, 2, 0) @ x_factors.transpose(1, 0, 2)
        matrix = matrix.reshape(len(points), -1)
        matrix *= scale.ravel()
        return cls(y_factors, x_factors, scale, matrix @ matrix.T)

    def select_landmarks(self, mask: BoolArray) -> LandmarkConstraints:
        """Return the constraints of the landmarks in `mask`."""
        if mask.all():
            return self
        y_factors, x_factors = (f.compress(mask, axis=1) for f in (self.y_factors, self.x_factors))
        return LandmarkConstraints(y_factors, x_factors, self.scale, self.gram[np.ix_(mask, mask)])

    def compute_shifts(self, coefficients: FloatArray) -> FloatArray:
        """Return the ``(2, n)`` displacement of the landmarks."""
        return _apply_matrix(self.y_factors, self.x_factors, coefficients)

    def interpolate_shifts(self, shifts: FloatArray) -> FloatArray:
        """Return the minimum-energy coefficients that move the landmarks by `shifts`."""
        loads = _apply_transpose(self.y_factors, self.x_factors, self._solve_multipliers(shifts))
        return loads.reshape(2, *self.scale.shape).astype(np.float32) * self.scale**2

    def impose_shifts(self, coefficients: FloatArray, shifts: FloatArray) -> FloatArray:
        """Return the nearest coefficients that move the landmarks by `shifts`."""
        return coefficients + self.interpolate_shifts(shifts - self.compute_shifts(coefficients))

    def compute_strain(self, shifts: FloatArray) -> FloatArray:
        """Return the decrease of the interpolant's energy if each landmark were relaxed."""
        return (self._solve_multipliers(shifts) ** 2).sum(axis=0) / (self._whitening**2).sum(axis=0)

    def project_gradient(self, gradient: FloatArray) -> FloatArray:
        """Precondition `gradient` in place, and remove the component that would move a landmark."""
        y_factors, x_factors, squared_scale, inverse_gram = self._projection
        multipliers = _apply_matrix(y_factors, x_factors, gradient * squared_scale) @ inverse_gram
        loads = _apply_transpose(y_factors, x_factors, multipliers.astype(np.float32))
        gradient -= loads.reshape(gradient.shape)
        gradient *= self.scale
        return gradient

    def _solve_multipliers(self, shifts: FloatArray) -> FloatArray:
        return shifts @ self._whitening.T @ self._whitening

    def _regularise_gram(self, ridge: float) -> FloatArray:
        return self.gram + ridge * np.diag(np.diag(self.gram))

    @cached_property
    def _whitening(self) -> FloatArray:
        return np.linalg.inv(np.linalg.cholesky(self._regularise_gram(_DOUBLE_RIDGE)))

    @cached_property
    def _projection(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The operands of `project_gradient`, whose large products are in single precision."""
        y_factors, x_factors = self.y_factors.astype(np.float32), self.x_factors.astype(np.float32)
        inverse_gram = np.linalg.inv(self._regularise_gram(_SINGLE_RIDGE))
        return y_factors, x_factors, self.scale**2, inverse_gram


def _apply_matrix(y_factors: FloatArray, x_factors: FloatArray, values: FloatArray) -> FloatArray:
    y_size, x_size = y_factors.shape[2], x_factors.shape[2]
    partial = y_factors.reshape(-1, y_size) @ values.reshape(2, y_size, x_size)
    products = np.vecdot(partial.reshape(2, *x_factors.shape), x_factors)
    return products[:, 0] + products[:, 1]


def _apply_transpose(
    y_factors: FloatArray, x_factors: FloatArray, multipliers: FloatArray
) -> FloatArray:
    y_size, x_size = y_factors.shape[2], x_factors.shape[2]
    weighted = multipliers[:, None, :, None] * x_factors
    return y_factors.reshape(-1, y_size).T @ weighted.reshape(2, 2 * y_factors.shape[1], x_size)

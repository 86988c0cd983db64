"""The distortion term of the energy, and its gradient.

A displacement is a `(2, rows, columns)` array of x and y components. The kernels keep its dtype,
and run over the flattened grid so that their loops are long and auto-vectorised. A cell has the
flat index of its top-left vertex, so the last index of each row is padding.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qcnb.arrays import FloatArray
from qcnb.jit import compile_kernel

_BLOCK_SIZE = 512
"""Partial sums in single precision have at most this many terms."""


class DistortionTerm(NamedTuple):
    """The integral of |grad mu|^2 + a |mu|^2 + c max(|mu|^2 - m^2, 0)^2.

    a is `size_weight`, c is `penalty_weight` and m is `penalty_onset`. It is evaluated on every
    `step`-th vertex, where the cell size is `cell`.
    """

    step: int
    cell: float
    size_weight: float
    penalty_onset: float
    penalty_weight: float

    def evaluate(self, u: FloatArray, gradient: FloatArray) -> float:
        """Return the term's value at the displacement `u`, and add its gradient to `gradient`."""
        return _compute_distortion(
            u,
            gradient,
            _build_cell_topology(*u.shape[1:]),
            self.cell,
            self.size_weight,
            self.penalty_onset,
            self.penalty_weight,
        )


def compute_squared_mu(u: FloatArray, cell: float) -> FloatArray:
    """Return |mu|^2 on each triangle, in the precision of `u`."""
    _, rows, columns = u.shape
    is_cell, fields = _build_cell_topology(rows, columns)[0], np.zeros((2, 4, u[0].size), u.dtype)
    for triangle, (mu_r, mu_i, inv_r, inv_i) in enumerate(fields):
        _compute_mu(u, triangle, cell, is_cell, mu_r, mu_i, inv_r, inv_i)
    return (fields[:, 0] ** 2 + fields[:, 1] ** 2).reshape(u.shape)[:, :-1, :-1]


@lru_cache(maxsize=8)
def _build_cell_topology(rows: int, columns: int) -> FloatArray:
    """Return for each flat index whether it is a cell, and its number of neighbouring cells."""
    padded = np.pad(np.ones((rows - 1, columns - 1), np.float32), (1, 2))
    is_cell = padded[1:-1, 1:-1]
    degree = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return np.array([is_cell, degree]).reshape(2, -1)[:, : (rows - 1) * columns - 1].copy()


@compile_kernel
def _compute_mu(
    u: FloatArray,
    triangle: int,
    cell: float,
    is_cell: FloatArray,
    mu_r: FloatArray,
    mu_i: FloatArray,
    inv_r: FloatArray,
    inv_i: FloatArray,
) -> None:
    """Write mu = p / q and inv = 1 / conj(q), where p, q = f_x + i f_y, f_x - i f_y.

    `triangle` is 0 for the top-left triangles and 1 for the others. Padding is set to zero.
    """
    real, columns = u.dtype.type, u.shape[2]
    one, inverse_cell = real(1), real(1 / cell)
    x, y = u[0].ravel(), u[1].ravel()
    x_left, y_left = x[triangle * columns :], y[triangle * columns :]
    x_top, y_top = x[triangle:], y[triangle:]
    x_bottom, y_bottom = x_top[columns:], y_top[columns:]
    for k in range(len(is_cell)):
        u_x = one + (x_left[k + 1] - x_left[k]) * inverse_cell
        v_x = (y_left[k + 1] - y_left[k]) * inverse_cell
        u_y = (x_bottom[k] - x_top[k]) * inverse_cell
        v_y = one + (y_bottom[k] - y_top[k]) * inverse_cell
        p_r, p_i, q_r, q_i = u_x - v_y, v_x + u_y, u_x + v_y, v_x - u_y
        scale = is_cell[k] / (q_r * q_r + q_i * q_i + real(1e-12))
        mu_r[k], mu_i[k] = (p_r * q_r + p_i * q_i) * scale, (p_i * q_r - p_r * q_i) * scale
        inv_r[k], inv_i[k] = q_r * scale, q_i * scale


@compile_kernel
def _compute_distortion(
    u: FloatArray,
    gradient: FloatArray,
    topology: FloatArray,
    cell: float,
    size_weight: float,
    penalty_onset: float,
    penalty_weight: float,
) -> float:
    """Implement `DistortionTerm.evaluate`."""
    real, columns = u.dtype.type, u.shape[2]
    zero, two, inverse_cell = real(0), real(2), real(1 / cell)
    a, c = real(size_weight * cell**2), real(penalty_weight * cell**2)
    onset_squared = real(penalty_onset**2)
    is_cell, count = topology[0], topology.shape[1]
    # Each field has a row of zeros before it and after it.
    fields = np.empty((4, count + 2 * columns), u.dtype)
    fields[:, :columns] = fields[:, -columns:] = 0
    partials = np.empty((4, _BLOCK_SIZE), u.dtype)
    d_ux, d_vx, d_uy, d_vy = partials[0], partials[1], partials[2], partials[3]
    energy = 0.0
    for triangle in range(2):
        mu_r, mu_i = fields[0, columns:], fields[1, columns:]
        _compute_mu(u, triangle, cell, is_cell, mu_r, mu_i, fields[2], fields[3])
        for start in range(0, count, _BLOCK_SIZE):
            size, block_energy = min(_BLOCK_SIZE, count - start), zero
            above_r, above_i = fields[0, start:], fields[1, start:]
            row_r, row_i = above_r[columns - 1 :], above_i[columns - 1 :]
            below_r, below_i = above_r[2 * columns :], above_i[2 * columns :]
            inv_r, inv_i, degree = fields[2, start:], fields[3, start:], topology[1, start:]
            for k in range(size):
                m_r, m_i = row_r[k + 1], row_i[k + 1]
                lap_r = degree[k] * m_r - row_r[k] - row_r[k + 2] - above_r[k] - below_r[k]
                lap_i = degree[k] * m_i - row_i[k] - row_i[k + 2] - above_i[k] - below_i[k]
                squared = m_r * m_r + m_i * m_i
                excess = max(squared - onset_squared, zero)
                # Summed by parts, |grad mu|^2 is mu times its negative Laplacian.
                block_energy += m_r * lap_r + m_i * lap_i + a * squared + c * excess * excess
                slope = a + two * c * excess
                g_r, g_i = (
                    (lap_r + slope * m_r) * inverse_cell,
                    (lap_i + slope * m_i) * inverse_cell,
                )
                dp_r, dp_i = g_r * inv_r[k] - g_i * inv_i[k], g_r * inv_i[k] + g_i * inv_r[k]
                dq_r, dq_i = -(dp_r * m_r + dp_i * m_i), dp_r * m_i - dp_i * m_r
                d_ux[k], d_vx[k] = dp_r + dq_r, dp_i + dq_i
                d_uy[k], d_vy[k] = dp_i - dq_i, dq_r - dp_r
            energy += float(block_energy) / 2
            for component in range(2):
                out = gradient[component].ravel()[start:]
                by_x, by_y = partials[component], partials[2 + component]
                _add_difference_adjoint(out[triangle * columns :], by_x[:size], 1)
                _add_difference_adjoint(out[triangle:], by_y[:size], columns)
    return energy


@compile_kernel
def _add_difference_adjoint(out: FloatArray, values: FloatArray, offset: int) -> None:
    """Add to `out` the adjoint of ``x[k + offset] - x[k]``, applied to `values`."""
    shifted = out[offset:]
    for k in range(len(values)):
        out[k] -= values[k]
    for k in range(len(values)):
        shifted[k] += values[k]

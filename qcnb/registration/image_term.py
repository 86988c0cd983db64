"""The image term of the energy: the mismatch of two images' edge channels, coarse to fine."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.jit import compile_kernel
from qcnb.registration.sampling import interpolate_cubic


class PyramidLevel(NamedTuple):
    """One level of the image pyramid."""

    stride: int
    """The cell size, in cells of the finest level."""
    sigma: float
    """The Gaussian blur of the channels, in this level's cells. It sets the capture range."""
    relative_weight: float
    """The factor on `intensity_weight`."""
    selective: bool = False
    """Whether vertices are weighted by the local agreement that earlier levels reached."""


PYRAMID = (
    PyramidLevel(2, 1.3, 0.5),
    PyramidLevel(2, 0.5, 0.5),
    PyramidLevel(1, 0.9, 1.0),
    PyramidLevel(1, 0.3, 0.9, selective=True),
)
FINEST_CELLS_PER_RADIUS = 32

# Standard deviations of Gaussians, in a level's cells.
_DETAIL_SIGMA, _BACKGROUND_SIGMA, _CONTRAST_SIGMA, _AGREEMENT_SIGMA = 0.6, 3.0, 2.0, 3.5
_LOG_OFFSET = 0.25
_POINTWISE_CONTRAST_WEIGHT = 0.25
_NOISE_FLOOR = 0.2
_LOSS_SCALE = 1.0
_BLUR_BLOCK_ROWS = 24
_UNIT_WEIGHT_AGREEMENT = 0.6


def compute_edge_channels(samples: FloatArray, step: int) -> FloatArray:
    """Return the image gradient at every `step`-th vertex, normalised for local mean and contrast.

    A faint lip then has the weight of a bright tooth, whatever the exposure. The result is zero
    where `samples` is NaN, and on a constant image.
    """
    return _normalise_edges(_compute_log_intensity(samples), step)


def _compute_log_intensity(samples: FloatArray) -> FloatArray:
    """Return the log intensity, zero where it is unknown, stacked on the mask of known vertices."""
    valid = np.isfinite(samples)
    subsample = np.sort(samples[::3, ::3][valid[::3, ::3]])
    result = np.zeros((2, *samples.shape), np.float32)
    if not subsample.size:
        return result
    ranks = np.arange(subsample.size)
    black, white = np.interp(ranks[-1] * np.array([0.02, 0.98]), ranks, subsample).tolist()
    if white > black:
        # The logarithm amplifies soft tissue, which lies in the darkest part of the range.
        intensity = np.fmax((samples - black) / (white - black), 0)
        result[1] = valid
        np.multiply(np.log(intensity + np.float32(_LOG_OFFSET)), result[1], out=result[0])
    return result


def _normalise_edges(log_intensity: FloatArray, step: int) -> FloatArray:
    total, coverage = blur_grid(log_intensity, _DETAIL_SIGMA * step, step)
    smooth, inside = total / (coverage + 1e-6), (coverage > 0.7).astype(np.float32)
    edges = np.array(np.gradient(smooth))
    edges = (edges - compute_local_mean(edges, inside, _BACKGROUND_SIGMA)) * inside
    power = (edges**2).sum(axis=0)
    local_power = compute_local_mean(power, inside, _CONTRAST_SIGMA)
    contrast = _POINTWISE_CONTRAST_WEIGHT * power + (1 - _POINTWISE_CONTRAST_WEIGHT) * local_power
    floor = _NOISE_FLOOR**2 * power.sum() / (inside.sum() + 1)
    return edges / np.sqrt(contrast + floor + 1e-12)


def compute_pyramid(samples: FloatArray, finest_step: int) -> list[FloatArray]:
    """Return the edge channels of each level of `PYRAMID`."""
    strides = {level.stride for level in PYRAMID}
    log_intensity = _compute_log_intensity(samples)
    channels = {stride: _normalise_edges(log_intensity, stride * finest_step) for stride in strides}
    return [blur_grid(channels[level.stride], level.sigma) for level in PYRAMID]


@dataclass(frozen=True)
class ImageTerm:
    """The mismatch of two images' channels at every `step`-th vertex, with cell size `cell`."""

    step: int
    cell: float
    reference: FloatArray
    subject: FloatArray
    weight: float
    vertex_weights: FloatArray
    selective: bool

    def weight_by_agreement(self, u: FloatArray) -> ImageTerm:
        """Return the term weighted by the images' local agreement at `u`, if it is `selective`.

        Fine detail helps along contours that both images have. In the texture of a sinus, or in
        the background, it only adds noise to mu.
        """
        if not self.selective:
            return self
        y, x = (np.indices(u.shape[1:]) + u[::-1] / self.cell).reshape(2, -1)
        warped = np.array([interpolate_cubic(channel, x, y) for channel in self.subject])
        warped = np.where(np.isnan(warped), 0, warped).reshape(self.reference.shape)
        product = blur_grid((self.reference * warped).sum(axis=0), _AGREEMENT_SIGMA)
        power = blur_grid((self.reference**2 + warped**2).sum(axis=0), _AGREEMENT_SIGMA)
        agreement = np.clip(2 * product / (power + 1e-3), 0, 1)
        factors = (agreement / _UNIT_WEIGHT_AGREEMENT) ** 2
        return replace(self, vertex_weights=self.vertex_weights * factors)

    def evaluate(self, u: FloatArray, gradient: FloatArray) -> float:
        """Return the term's value at the displacement `u`, and add its gradient to `gradient`."""
        return _compute_mismatch(
            u,
            gradient,
            self.cell,
            self.reference,
            self._interleaved_subject,
            self._scaled_weights,
            _LOSS_SCALE,
        )

    def compute_correlation(self, u: FloatArray) -> float:
        """Return the correlation of the channels at the displacement `u`; NaN if one is zero."""

        def compute_distance(reference: FloatArray) -> float:
            subject, weights = self._interleaved_subject, self.vertex_weights
            return _compute_mismatch(u, u.copy(), self.cell, reference, subject, weights, 1e6)

        reference_power = float((self.vertex_weights * self.reference**2).sum())
        subject_power = compute_distance(np.zeros_like(self.reference))
        if reference_power * subject_power == 0:
            return np.nan
        product = (reference_power + subject_power - compute_distance(self.reference)) / 2
        return product / (reference_power * subject_power) ** 0.5

    @cached_property
    def _interleaved_subject(self) -> ComplexArray:
        """The subject's two channels as complex numbers, so that one load reads both."""
        return (self.subject[0] + 1j * self.subject[1]).ravel()

    @cached_property
    def _scaled_weights(self) -> FloatArray:
        return self.vertex_weights * float(self.weight * self.cell**2)


@compile_kernel
def _compute_mismatch(
    u: FloatArray,
    gradient: FloatArray,
    cell: float,
    reference: FloatArray,
    subject: ComplexArray,
    weights: FloatArray,
    loss_scale: float,
) -> float:
    """Return the weighted sum of d / (1 + d / loss_scale^2), and add its gradient to `gradient`.

    d is the squared difference between the reference's channels at a vertex and the subject's at
    the displaced vertex. The loss saturates, which bounds the influence of a filling or a ruler.
    The gather has its own loop, so that the arithmetic before and after it is vectorised.
    """
    real = u.dtype.type
    zero, one, two = real(0), real(1), real(2)
    inverse_cell, saturation = real(1 / cell), real(1 / loss_scale**2)
    rows, columns = weights.shape
    last_x, last_y = real(columns - 1.001), real(rows - 1.001)
    indices, last_index = np.empty(columns, np.uint32), np.uint32(weights.size - columns - 2)
    x_fractions, y_fractions = np.empty(columns, u.dtype), np.empty(columns, u.dtype)
    corners = np.empty((4, columns), subject.dtype)
    top_left, top_right, bottom_left, bottom_right = corners[0], corners[1], corners[2], corners[3]
    right_values, bottom_values = subject[1:], subject[columns:]
    diagonal_values = subject[columns + 1 :]
    energy = 0.0
    for i in range(rows):
        start, stop = 0, columns
        while start < stop and weights[i, start] == 0:
            start += 1
        while start < stop and weights[i, stop - 1] == 0:
            stop -= 1
        # Whole vectors of 8 avoid the scalar remainder loop.
        count = min((stop - start + 7) // 8 * 8, columns)
        start = min(start, columns - count)
        u_x, u_y, row_weights = u[0, i, start:], u[1, i, start:], weights[i, start:]
        for j in range(count):
            x = min(max(real(np.int32(start + j)) + u_x[j] * inverse_cell, zero), last_x)
            y = min(max(real(i) + u_y[j] * inverse_cell, zero), last_y)
            column, row = np.int32(x), np.int32(y)
            x_fractions[j], y_fractions[j] = x - real(column), y - real(row)
            indices[j] = min(np.uint32(row * columns + column), last_index)
        for j in range(count):
            index = indices[j]
            top_left[j], top_right[j] = subject[index], right_values[index]
            bottom_left[j], bottom_right[j] = bottom_values[index], diagonal_values[index]
        first, second = reference[0, i, start:], reference[1, i, start:]
        row_energy = zero
        for j in range(count):
            x, y = x_fractions[j], y_fractions[j]
            a, b, c, e = top_left[j], top_right[j], bottom_left[j], bottom_right[j]
            r, r_x, r_y = _interpolate_bilinear(a.real, b.real, c.real, e.real, x, y)
            s, s_x, s_y = _interpolate_bilinear(a.imag, b.imag, c.imag, e.imag, x, y)
            r, s = r - first[j], s - second[j]
            d = r * r + s * s
            damping = one / (one + d * saturation)
            row_energy += row_weights[j] * d * damping
            factor = two * row_weights[j] * damping * damping * inverse_cell
            x_fractions[j], y_fractions[j] = (
                factor * (r * r_x + s * s_x),
                factor * (r * r_y + s * s_y),
            )
        gradient_x, gradient_y = gradient[0, i, start:], gradient[1, i, start:]
        for j in range(count):
            gradient_x[j] += x_fractions[j]
            gradient_y[j] += y_fractions[j]
        energy += float(row_energy)
    return energy


@compile_kernel
def _interpolate_bilinear(
    top_left: float, top_right: float, bottom_left: float, bottom_right: float, x: float, y: float
) -> tuple[float, float, float]:
    """Return the value at (x, y) in the unit cell, and its x and y derivatives."""
    top_slope, bottom_slope = top_right - top_left, bottom_right - bottom_left
    top = top_left + x * top_slope
    y_slope = bottom_left + x * bottom_slope - top
    return top + y * y_slope, top_slope + y * (bottom_slope - top_slope), y_slope


def compute_local_mean(values: FloatArray, weights: FloatArray, sigma: float) -> FloatArray:
    """Return the Gaussian-weighted local mean of `values`, by normalised convolution."""
    return blur_grid(values * weights, sigma) / (blur_grid(weights, sigma) + 1e-6)


def blur_grid(values: FloatArray, sigma: float, step: int = 1) -> FloatArray:
    """Blur and subsample the last two axes. Matrix products beat a filter on grids this small."""
    *batch_shape, rows, columns = values.shape
    partial = np.empty((*batch_shape, len(range(0, rows, step)), columns), np.float32)
    for outputs, inputs, weights in _build_gaussian_blocks(rows, sigma, step):
        np.matmul(weights, values[..., inputs, :], out=partial[..., outputs, :])
    lines = partial.reshape(-1, columns)
    result = np.empty((len(lines), len(range(0, columns, step))), np.float32)
    for outputs, inputs, weights in _build_gaussian_blocks(columns, sigma, step):
        np.matmul(lines[:, inputs], weights.T, out=result[:, outputs])
    return result.reshape(*partial.shape[:-1], -1)


@lru_cache(maxsize=64)
def _build_gaussian_blocks(
    size: int, sigma: float, step: int
) -> list[tuple[slice, slice, FloatArray]]:
    """Return the rows, columns and values of the dense blocks of a banded Gaussian matrix."""
    distance = (np.arange(0, size, step)[:, None] - np.arange(size)) / sigma
    weights = np.exp(-(np.minimum(distance**2, 25)) / 2) * (np.abs(distance) < 5)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    blocks = []
    for start in range(0, len(weights), _BLUR_BLOCK_ROWS):
        outputs = slice(start, start + _BLUR_BLOCK_ROWS)
        nonzero = np.flatnonzero(weights[outputs].any(axis=0))
        inputs = slice(nonzero[0], nonzero[-1] + 1)
        blocks.append((outputs, inputs, weights[outputs, inputs].copy()))
    return blocks

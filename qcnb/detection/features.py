"""Oriented-gradient features of an image, in the model frame of the object.

The model frame is the complex plane in which the mean shape has centroid 0 and RMS radius 1.
Every length in this package is in that unit unless its name says pixels.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.errors import InputError
from qcnb.jit import compile_kernel

CHANNEL_COUNT = 8
MIRRORED_CHANNELS = (CHANNEL_COUNT // 2 - np.arange(CHANNEL_COUNT)) % CHANNEL_COUNT
RESOLUTION = 192  # Pixels per radius of the finest crop.
MARGIN = 0.6  # Distance from the mean shape's bounding box to the crop's border.
LEVEL_DENSITIES = (12, 24, 48, 96)  # Cells per radius of each feature level.
CONTRAST_WIDTH = 4.0  # Sigma of the local contrast's window, in pooling sigmas.
CONTRAST_FLOOR = 0.5  # Fraction of the mean contrast that is added to the local contrast.
MIN_IMAGE_SIDE = 16


class Pose(NamedTuple):
    """The map from the model frame to image pixels: an optional reflection, then a similarity."""

    scale: complex
    shift: complex
    mirrored: bool

    @property
    def tilt(self) -> float:
        """The rotation in radians, negated if the pose is mirrored."""
        return float(np.angle(self.scale)) * (-1 if self.mirrored else 1)

    def to_image(self, points: NDArray) -> NDArray:
        """Map complex `points` from the model frame to image pixels."""
        return self.scale * (-np.conj(points) if self.mirrored else points) + self.shift

    def to_model(self, points: NDArray) -> NDArray:
        """Map complex `points` from image pixels to the model frame."""
        points = (points - self.shift) / self.scale
        return -np.conj(points) if self.mirrored else points


class Features(NamedTuple):
    """The features of the object in one image, about 1 MB. Treat the fields as private."""

    cells: NDArray  # Each uint64 packs the 8 channels of one cell.
    layout: NDArray  # For each level: first cell index, height, width, cells per radius.
    origin: complex  # Model-frame position of every level's first cell.
    pose: Pose


@compile_kernel
def blur(image: NDArray, sigma: float, stride: int) -> NDArray:
    """Convolve a float32 `image` with a Gaussian, and keep every `stride`-th row and column."""
    height, width = image.shape
    half_width = int(2.5 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-half_width, half_width + 1) / sigma) ** 2).astype(np.float32)
    taps /= taps.sum()
    result = np.empty(((height - 1) // stride + 1, (width - 1) // stride + 1), np.float32)
    padded = np.empty(width + 2 * half_width, np.float32)
    inner = padded[half_width : half_width + width]
    line = np.empty(width, np.float32)
    for row in range(result.shape[0]):
        inner[:] = 0
        for index, tap in enumerate(taps):
            source = image[min(max(row * stride + index - half_width, 0), height - 1)]
            for column in range(width):
                inner[column] += tap * source[column]
        padded[:half_width] = inner[0]
        padded[half_width + width :] = inner[-1]
        line[:] = 0
        for index, tap in enumerate(taps):
            shifted = padded[index:]
            for column in range(width):
                line[column] += tap * shifted[column]
        for column in range(result.shape[1]):
            result[row, column] = line[column * stride]
    return result


@compile_kernel
def _resample(
    image: NDArray, origin: complex, right: complex, down: complex, height: int, width: int
) -> NDArray:
    """Sample `image` bilinearly at ``origin + column * right + row * down``, clamped."""
    result = np.empty((height, width), np.float32)
    max_x, max_y = image.shape[1] - 1.001, image.shape[0] - 1.001
    for row in range(height):
        start = origin + row * down
        for column in range(width):
            x = min(max(start.real + column * right.real, 0.0), max_x)
            y = min(max(start.imag + column * right.imag, 0.0), max_y)
            i, j, one = np.uint32(y), np.uint32(x), np.uint32(1)
            u, v = np.float32(x - j), np.float32(y - i)
            top = image[i, j] + u * (image[i, j + one] - image[i, j])
            bottom = image[i + one, j] + u * (image[i + one, j + one] - image[i + one, j])
            result[row, column] = top + v * (bottom - top)
    return result


@compile_kernel
def _compute_gradient(image: NDArray) -> NDArray:
    """Return the planes x, y and magnitude of the Sobel gradient, zero on the border."""
    height, width = image.shape
    result = np.zeros((3, height, width), np.float32)
    for row in range(1, height - 1):
        above, middle, below = image[row - 1], image[row], image[row + 1]
        xs, ys, norms = result[0, row, 1:], result[1, row, 1:], result[2, row, 1:]
        for j in range(width - 2):
            across = middle[j + 2] - middle[j]
            along = below[j + 1] - above[j + 1]
            falling, rising = below[j + 2] - above[j], above[j + 2] - below[j]
            xs[j] = across + across + falling + rising
            ys[j] = along + along + falling - rising
        for j in range(width - 2):
            norms[j] = np.sqrt(xs[j] * xs[j] + ys[j] * ys[j])
    return result


@compile_kernel
def _pool_orientations(gradient: NDArray, contrast: NDArray, sigma: float, stride: int) -> NDArray:
    """Split ``sqrt(gradient / contrast)`` between the two nearest of 8 directions, and pool it."""
    _, height, width = gradient.shape
    gain = np.float32(1) / np.sqrt(gradient[2] * contrast + np.float32(1e-20))
    xs, ys = (gradient[0] * gain).ravel(), (gradient[1] * gain).ravel()
    plane = np.empty(height * width, np.float32)
    shape = (CHANNEL_COUNT, (height - 1) // stride + 1, (width - 1) // stride + 1)
    result = np.empty(shape, np.float32)
    for channel in range(CHANNEL_COUNT):
        angle = channel * np.pi / 4
        cosine, sine = np.float32(np.cos(angle)), np.float32(np.sin(angle))
        for index in range(height * width):
            along = cosine * xs[index] + sine * ys[index]
            across = cosine * ys[index] - sine * xs[index]
            plane[index] = max(along - abs(across), np.float32(0))
        result[channel] = blur(plane.reshape(height, width), sigma, stride)
    return result


def compute_channels(image: NDArray, sigma: float, stride: int) -> NDArray:
    """Return the contrast-normalised orientation channels of `image`: (8, rows, columns)."""
    gradient = _compute_gradient(image)
    height, width = image.shape
    local = blur(blur(gradient[2], sigma, stride), CONTRAST_WIDTH * sigma / stride, 1)
    local += CONTRAST_FLOOR * local.mean()
    contrast = _resample(local, 0j, 1 / stride + 0j, 1j / stride, height, width)
    return _pool_orientations(gradient, contrast, sigma, stride)


def build_pyramid(image: ArrayLike) -> list[NDArray]:
    """Return `image` scaled to [0, 1], and its successive halvings.

    Pixel i of octave k is pixel ``i * 2**k`` of `image`. Raise `InputError` unless `image` is a
    finite two-dimensional array with sides of at least `MIN_IMAGE_SIDE`.
    """
    image = np.asarray(image)
    if image.ndim != 2 or image.dtype.kind not in "buif" or min(image.shape) < MIN_IMAGE_SIDE:
        raise InputError(
            f"The image has shape {image.shape} and dtype {image.dtype}. Pass a two-dimensional "
            f"array of grey values with at least {MIN_IMAGE_SIDE} pixels on each side."
        )
    low, high = float(image.min()), float(image.max())
    if not np.isfinite(high - low):
        raise InputError("The image has NaN or infinite pixels. Replace them with grey values.")
    pixels = np.subtract(image, low, dtype=np.float32, order="C")
    pixels /= high - low or 1
    pyramid = [pixels]
    while min(pyramid[-1].shape) >= MIN_IMAGE_SIDE:
        pyramid.append(blur(pyramid[-1], 0.9, 2))
    return pyramid


def crop_image(
    pyramid: list[NDArray], pose: Pose, origin: complex, size: complex, resolution: float
) -> NDArray:
    """Resample the model-frame box at `origin` with `resolution` pixels per radius."""
    step = pose.scale / resolution
    octave = int(np.clip(np.log2(abs(step)) + 0.25, 0, len(pyramid) - 1))
    step /= 2**octave
    return _resample(
        pyramid[octave],
        complex(pose.to_image(np.asarray(origin))) / 2**octave,
        -step if pose.mirrored else step,
        1j * step,
        int(size.imag * resolution) + 1,
        int(size.real * resolution) + 1,
    )


def compute_features(
    pyramid: list[NDArray], pose: Pose, mean_shape: NDArray, *, coarse_only: bool = False
) -> Features:
    """Compute the feature levels in the crop that `pose` puts around the complex `mean_shape`."""
    origin = complex(mean_shape.real.min() - MARGIN, mean_shape.imag.min() - MARGIN)
    size = complex(mean_shape.real.max() + MARGIN, mean_shape.imag.max() + MARGIN) - origin
    if coarse_only:
        half = crop_image(pyramid, pose, origin, size, RESOLUTION / 2)
        levels = []
    else:
        crop = crop_image(pyramid, pose, origin, size, RESOLUTION)
        half, finest = blur(crop, 1.1, 2), compute_channels(crop, 1.7, 2)
        levels = [
            compute_channels(half, 2.8, 4),
            np.array([blur(channel, 1.3, 2) for channel in finest]),
            finest,
        ]
    levels.insert(0, compute_channels(blur(half, 1.1, 2), 2.8, 4))
    layout, cells, cell_count = [], [], 0
    for channels, density in zip(levels, LEVEL_DENSITIES, strict=False):
        quantised = np.minimum(np.sqrt(channels) * 180 + 0.5, 255).astype(np.uint8)
        cells.append(np.stack(list(quantised), axis=-1).view(np.uint64).ravel())
        layout.append((cell_count, *channels.shape[1:], density))
        cell_count += len(cells[-1])
    return Features(np.concatenate(cells), np.array(layout, float), origin, pose)


@compile_kernel
def _sample_cells(
    cells: NDArray,
    layout: NDArray,
    centres: NDArray,
    axes: NDArray,
    nodes: NDArray,
    levels: NDArray,
) -> NDArray:
    """Interpolate packed cells bilinearly, four 16-bit lanes to a multiplication."""
    result = np.empty((len(centres), 2 * len(nodes)), np.uint64)
    lanes, byte, one = np.uint64(0x00FF00FF00FF00FF), np.uint64(8), np.uint64(1)
    bits, unit = np.uint64(4), np.uint64(16)  # Positions are rounded to 1/16 of a cell.
    for node in range(len(nodes)):
        start, height, width, density = layout[levels[node]]
        first, pitch = np.uint64(start), np.uint64(width)
        max_x, max_y = 16 * (width - 1) - 1, 16 * (height - 1) - 1
        a, b = nodes[node].real, nodes[node].imag
        for sample in range(len(centres)):
            right, down, centre = axes[sample, 0], axes[sample, 1], centres[sample]
            x = 16 * density * (centre.real + a * right.real + b * down.real) + 0.5
            y = 16 * density * (centre.imag + a * right.imag + b * down.imag) + 0.5
            column = np.uint64(np.int64(min(max(x, 0.0), max_x)))
            row = np.uint64(np.int64(min(max(y, 0.0), max_y)))
            u, v = column % unit, row % unit
            index = first + (row >> bits) * pitch + (column >> bits)
            even = odd = np.uint64(0)
            for cell, weight in (
                (cells[index], (unit - u) * (unit - v)),
                (cells[index + one], u * (unit - v)),
                (cells[index + pitch], (unit - u) * v),
                (cells[index + pitch + one], u * v),
            ):
                even += (cell & lanes) * weight
                odd += ((cell >> byte) & lanes) * weight
            result[sample, 2 * node], result[sample, 2 * node + 1] = even, odd
    return result


class Descriptor(NamedTuple):
    """The sampling pattern of a descriptor: complex node offsets, and each node's level."""

    nodes: NDArray
    levels: NDArray
    penalties: NDArray  # The relative ridge penalty of each descriptor element.

    def sample(self, features: Features, centres: NDArray, axes: NDArray) -> NDArray:
        """Return a float32 row for each of the complex `centres`.

        Node k of row i is read at ``centres[i] + nodes[k].real * axes[i, 0] + nodes[k].imag *
        axes[i, 1]``.
        """
        packed = _sample_cells(
            features.cells, features.layout, centres - features.origin, axes, *self[:2]
        )
        return np.multiply(packed.view(np.uint16), np.float32(2**-16), dtype=np.float32)


def make_disc(step_count: int, spacing: float) -> NDArray:
    """Return the complex nodes of a square grid within `step_count` steps of the origin."""
    steps = np.arange(-step_count, step_count + 1)
    grid = (steps + 1j * steps[:, None]).ravel()
    return spacing * grid[abs(grid) <= step_count + 0.5]


def make_descriptor(*discs: tuple[int, int, float]) -> Descriptor:
    """Join discs of nodes, each given as its feature level, radius in steps and spacing."""
    nodes = [make_disc(step_count, spacing) for _, step_count, spacing in discs]
    # Outer nodes move more with the shape, so their weights are penalised more.
    penalties = np.concatenate([np.exp(0.7 * (abs(disc) / abs(disc).max()) ** 2) for disc in nodes])
    return Descriptor(
        np.concatenate(nodes),
        np.repeat([disc[0] for disc in discs], [len(disc) for disc in nodes]),
        np.repeat(penalties / penalties.mean(), CHANNEL_COUNT),
    )

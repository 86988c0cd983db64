"""Sampling an image at the vertices of the grid."""

from collections.abc import Iterable

import numba
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.geometry import GridMesh, Similarity, as_complex
from qcnb.jit import compile_kernel


def sample_grid(
    image: NDArray,
    mesh: GridMesh,
    pose: Similarity,
    vertex_mask: BoolArray,
    pixel_size: NDArray | tuple[float, float] = (1.0, 1.0),
) -> FloatArray:
    """Return `image` at ``pose(mesh.vertices[vertex_mask])``; NaN elsewhere and off the image.

    One pixel of `image` spans `pixel_size` units of the coordinates that `pose` maps to.
    """
    pixels = np.ascontiguousarray(image, dtype=np.float32)
    size = np.asarray(pixel_size, dtype=float)
    # Averaging blocks first keeps detail finer than a cell from aliasing.
    blocks = np.maximum(1, (abs(pose.scale) * mesh.cell / size + 0.25).astype(int))
    if blocks.max() > 1:
        pixels = np.array(Image.fromarray(pixels).reduce((int(blocks[0]), int(blocks[1]))))
    size = size * blocks
    columns = (pose(mesh.x + 0j) + (0.5 + 0.5j))[None]
    rows = pose.scale * 1j * mesh.y[:, None]
    x = columns.real / size[0] + (rows.real / size[0] - 0.5)
    y = columns.imag / size[1] + (rows.imag / size[1] - 0.5)
    x[~vertex_mask] = np.nan
    return interpolate_cubic(pixels, x.ravel(), y.ravel()).reshape(mesh.shape)


def warp_samples(images: Iterable[FloatArray], offsets: Iterable[ComplexArray]) -> FloatArray:
    """Return each grid image at its vertices plus its `offsets`, in cells; NaN off the grid."""
    warped = []
    for image, offset in zip(images, offsets, strict=True):
        y, x = np.ogrid[: image.shape[0], : image.shape[1]]
        values = interpolate_cubic(image, (x + offset.real).ravel(), (y + offset.imag).ravel())
        warped.append(values.reshape(image.shape))
    return np.array(warped)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def interpolate_cubic(pixels: NDArray, x: NDArray, y: NDArray) -> FloatArray:
    """Interpolate by Catmull-Rom splines, which blur less than bilinear interpolation."""
    height, width = pixels.shape
    values = np.full(len(x), np.nan, np.float32)
    for k in range(len(x)):
        if not (-0.5 <= x[k] <= width - 0.5 and -0.5 <= y[k] <= height - 0.5):
            continue
        column, row = int(x[k] + 1) - 1, int(y[k] + 1) - 1
        x_weights = _compute_cubic_weights(x[k] - column)
        y_weights = _compute_cubic_weights(y[k] - row)
        columns = (
            np.uint64(max(column - 1, 0)),
            np.uint64(max(column, 0)),
            np.uint64(min(column + 1, width - 1)),
            np.uint64(min(column + 2, width - 1)),
        )
        total = 0.0
        for i in range(4):
            row_index = np.uint64(min(max(row + i - 1, 0), height - 1))
            total += y_weights[i] * (
                x_weights[0] * pixels[row_index, columns[0]]
                + x_weights[1] * pixels[row_index, columns[1]]
                + x_weights[2] * pixels[row_index, columns[2]]
                + x_weights[3] * pixels[row_index, columns[3]]
            )
        values[k] = total
    return values


@compile_kernel
def _compute_cubic_weights(t: float) -> tuple[float, float, float, float]:
    return (
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    )


def compute_hull_distance(mesh: GridMesh, points: ComplexArray) -> FloatArray:
    """Return each vertex's distance from the convex hull of `points`: zero inside it."""
    corners = _compute_convex_hull(as_complex(points)) - mesh.origin
    return _compute_polygon_distance(corners / mesh.cell, *mesh.shape) * np.float32(mesh.cell)


def _compute_convex_hull(points: ComplexArray) -> ComplexArray:
    """Return the hull's corners by Andrew's monotone chain, since scipy.spatial loads slowly."""
    ordered, corners = np.unique(points).tolist(), []
    for sequence in (ordered, ordered[::-1]):
        chain: list[complex] = []
        for point in sequence:
            while len(chain) > 1 and ((point - chain[-2]) / (chain[-1] - chain[-2])).imag <= 0:
                chain.pop()
            chain.append(point)
        corners += chain[:-1]
    return np.array(corners)


@compile_kernel
def _compute_polygon_distance(corners: ComplexArray, rows: int, columns: int) -> FloatArray:
    real = np.float32
    distance = np.empty((rows, columns), real)
    for i in range(rows):
        nearest, depth = np.full(columns, real(1e30)), np.full(columns, real(1e30))
        for k in range(len(corners)):
            start, side = corners[k - 1], corners[k] - corners[k - 1]
            length = real(abs(side))
            cos, sin = real(side.real / length), real(side.imag / length)
            left, y = real(start.real), real(i - start.imag)
            for j in range(columns):
                x = real(j) - left
                tangential, normal = x * cos + y * sin, y * cos - x * sin
                overshoot = tangential - min(max(tangential, real(0)), length)
                nearest[j] = min(nearest[j], overshoot * overshoot + normal * normal)
                depth[j] = min(depth[j], normal)
        for j in range(columns):
            distance[i, j] = np.sqrt(nearest[j]) if depth[j] < 0 else 0
    return distance

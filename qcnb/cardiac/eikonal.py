"""Arrival times of a front with ``∇Tᵀ D ∇T = 1 / v²``, by fast marching on a voxel grid.

Selling's formula writes each voxel's tensor as ``D = Σ ρ e eᵀ``, with six integer offsets ``e``
and weights ``ρ >= 0``. Upwind differences along those offsets depend only on earlier voxels,
whatever the fibre direction, so one pass in order of arrival solves the equation.
"""

import heapq
from typing import NamedTuple

import numba
import numpy as np

from qcnb.arrays import FloatArray, IntArray

# Finite differences are inaccurate at high curvature, so the front starts as an exact ellipsoid.
START_RADIUS_VOXELS = 3
# Each pair of a superbase's four vectors, followed by the other two.
PAIRS = ((0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2), (1, 2, 0, 3), (1, 3, 0, 2), (2, 3, 0, 1))


class Medium(NamedTuple):
    """The solver's input except the speeds. Links are grouped by source voxel."""

    tissue: IntArray  # a label for each voxel
    first_link: IntArray
    links: IntArray  # target voxel, offset index (0-5), second upwind voxel (or -1)
    weights: FloatArray  # ρ / spacing² of each link
    start: IntArray  # indices of the voxels near the stimuli
    start_mm: FloatArray  # their distances from the stimuli, in the metric D⁻¹


def make_medium(
    labels: IntArray, tensors: FloatArray, stimuli: IntArray, spacing_mm: float
) -> Medium:
    """Prepare a grid for `compute_arrival_times`.

    Parameters
    ----------
    labels : 3-D array
        The kind of tissue in each voxel: 0, 1, ..., or -1 for none.
    tensors : (n, 3, 3) array
        D in each tissue voxel, in the order of ``np.argwhere(labels >= 0)``.
    stimuli : array of int
        The voxels, in that order, that are activated at time zero.
    spacing_mm : float
        The side of a voxel.
    """
    voxels, tissue = np.argwhere(labels >= 0), labels[labels >= 0]
    offsets, weights = decompose_tensors(tensors)
    margin = 2 * np.abs(offsets).max()
    voxel_index = np.full(np.add(labels.shape, 2 * margin), -1, np.int32)
    voxel_index[tuple((voxels + margin).T)] = np.arange(len(voxels))
    strides = np.array(voxel_index.strides) // voxel_index.itemsize

    target, offset = np.nonzero(np.tile(weights, 2) > 1e-12)
    step = np.hstack([offsets @ strides, -offsets @ strides])[target, offset]
    origin = ((voxels + margin) @ strides)[target]
    source, second_source = voxel_index.flat[origin + step], voxel_index.flat[origin + 2 * step]
    # ∇T is discontinuous where two tissues meet, and a second-order difference must not span it.
    spans_tissues = (tissue[source] != tissue[target]) | (tissue[second_source] != tissue[target])
    second_source[spans_tissues] = -1
    order = np.argsort(source, kind="stable")[np.sum(source < 0) :]

    start, start_mm = [], []
    for stimulus in stimuli:
        vectors = voxels - voxels[stimulus]
        is_near = (vectors**2).sum(axis=1) <= START_RADIUS_VOXELS**2
        is_near &= tissue == tissue[stimulus]
        vectors = vectors[is_near]
        squares = (vectors @ np.linalg.inv(tensors[stimulus]) * vectors).sum(axis=1)
        start.append(np.flatnonzero(is_near))
        start_mm.append(spacing_mm * np.sqrt(squares))
    return Medium(
        tissue=tissue,
        first_link=np.searchsorted(source[order], np.arange(len(voxels) + 1)),
        links=np.column_stack([target, offset % 6, second_source])[order].astype(np.int32),
        weights=weights[target, offset % 6][order] / spacing_mm**2,
        start=np.concatenate(start),
        start_mm=np.concatenate(start_mm),
    )


def compute_arrival_times(medium: Medium, speeds: FloatArray) -> FloatArray:
    """Return the time in ms at each voxel, given each tissue's speed v in m/s, which is mm/ms."""
    slowness = 1 / np.asarray(speeds, float)[medium.tissue]
    times = np.full(len(slowness), np.inf)
    np.minimum.at(times, medium.start, medium.start_mm * slowness[medium.start])
    _run_fast_marching(times, slowness, medium.first_link, medium.links, medium.weights)
    return times


@numba.njit(cache=True)
def decompose_tensors(tensors: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return offsets (n, 6, 3) and weights (n, 6) with ``D = Σ ρ e eᵀ`` for each tensor."""
    offsets = np.empty((len(tensors), 6, 3), np.int64)
    weights = np.empty((len(tensors), 6))
    for n in range(len(tensors)):
        base = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, -1, -1]])
        pair = 0
        while pair < 6:
            i, j, k, m = PAIRS[pair]
            product = 0.0
            for a in range(3):
                b, c = (a + 1) % 3, (a + 2) % 3
                offsets[n, pair, a] = base[k, b] * base[m, c] - base[k, c] * base[m, b]
                for b in range(3):
                    product += base[i, a] * tensors[n, a, b] * base[j, b]
            weights[n, pair] = max(-product, 0.0)
            pair += 1
            if product > 1e-12:  # an acute pair: reduce the superbase and start again
                for a in range(3):
                    base[k, a] += base[i, a]
                    base[m, a] += base[i, a]
                    base[i, a] = -base[i, a]
                pair = 0
    return offsets, weights


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _run_fast_marching(
    times: FloatArray,
    slowness: FloatArray,
    first_link: IntArray,
    links: IntArray,
    weights: FloatArray,
) -> None:
    """Accept the earliest voxel, add its term to each neighbour's quadratic, and repeat."""
    used = np.zeros(len(times), np.uint8)  # a bit for each offset; all set on acceptance
    sums = np.zeros((len(times), 3))
    front = [(times[voxel], voxel) for voxel in np.flatnonzero(np.isfinite(times))]
    heapq.heapify(front)
    while front:
        voxel_time, voxel = heapq.heappop(front)
        if used[voxel] == 255:
            continue
        used[voxel] = 255
        for link in range(first_link[voxel], first_link[voxel + 1]):
            target, bit, second_source = links[link, 0], 1 << links[link, 1], links[link, 2]
            if used[target] & bit:
                continue
            used[target] |= bit
            weight, upwind = weights[link], voxel_time
            if second_source >= 0 and times[second_source] < voxel_time * (1 - 1e-9):
                weight, upwind = 2.25 * weight, (4 * voxel_time - times[second_source]) / 3
            if upwind >= times[target]:
                continue
            a = sums[target, 0] = sums[target, 0] + weight
            b = sums[target, 1] = sums[target, 1] + weight * upwind
            c = sums[target, 2] = sums[target, 2] + weight * upwind**2
            root = (b + np.sqrt(max(b * b - a * (c - slowness[target] ** 2), 0.0))) / a
            if root < times[target]:
                times[target] = root
                heapq.heappush(front, (root, np.int64(target)))

"""The search of an image for the object's position, size, tilt and facing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.detection.cascade import solve_ridge
from qcnb.detection.features import (
    CHANNEL_COUNT,
    MIRRORED_CHANNELS,
    Pose,
    blur,
    compute_channels,
    crop_image,
)

RESOLUTION, STRIDE, POOLING_SIGMA = 20, 5, 3.2  # Pixels per radius, per cell, and per sigma.
CELL_SIZE = STRIDE / RESOLUTION
HALF_SIDE = 6  # Cells from the template's centre to its border.
SIDE = 2 * HALF_SIDE + 1
ANGLE_STEP, MAX_TILT = np.radians(12), np.radians(24)
SCALE_STEP = 2**0.25
THUMBNAIL_RESOLUTION, THUMBNAIL_HALF_SIDE = 40, 2.5
RIDGE = 2.0


def crop_thumbnail(pyramid: list[FloatArray], pose: Pose) -> FloatArray:
    """Return the small model-frame crop from which `train_search_templates` learns."""
    corner = THUMBNAIL_HALF_SIDE * (1 + 1j)
    return crop_image(pyramid, pose, -corner, 2 * corner, THUMBNAIL_RESOLUTION)


def _compute_cells(
    pyramid: list[FloatArray], pose: Pose, origin: complex, size: complex
) -> FloatArray:
    """Return the search features of a model-frame box: (rows, columns, channels)."""
    crop = crop_image(pyramid, pose, origin, size, RESOLUTION)
    return np.stack(list(np.sqrt(compute_channels(crop, POOLING_SIGMA, STRIDE))), axis=-1)


def list_angles(poses: list[Pose]) -> FloatArray:
    """Return the multiples of `ANGLE_STEP` that cover `MAX_TILT` and the tilts of `poses`."""
    limit = min(max(MAX_TILT, max(abs(pose.tilt) for pose in poses) + ANGLE_STEP), np.pi)
    step_count = round(limit / ANGLE_STEP)
    return ANGLE_STEP * np.arange(-step_count, step_count + 1)


def train_search_templates(thumbnails: list[FloatArray], angles: FloatArray) -> FloatArray:
    """Fit a linear discriminant of the whole object, against other windows, for each angle."""
    rng = np.random.default_rng(0)
    centre = THUMBNAIL_HALF_SIDE * THUMBNAIL_RESOLUTION * (1 + 1j)

    def draw_windows(thumbnail: FloatArray, scale: complex, padding: int) -> FloatArray:
        shift = centre + 0.06 * THUMBNAIL_RESOLUTION * complex(*rng.standard_normal(2))
        pose = Pose(THUMBNAIL_RESOLUTION * scale, shift, False)
        corner = (HALF_SIDE + padding) * CELL_SIZE * (1 + 1j)
        cells = _compute_cells([thumbnail], pose, -corner, 2 * corner)
        return sliding_window_view(cells, (SIDE, SIDE, CHANNEL_COUNT))[:, :, 0]

    # The negatives are the thumbnails at random poses, and textures, which have edges everywhere.
    sources = [thumbnails[index % len(thumbnails)] for index in range(50)]
    sources += [source[::-1].copy() for source in sources]
    for sigma in np.geomspace(0.5, 10, 30):
        sources.append(blur(rng.random(thumbnails[0].shape, np.float32), sigma, 1))
    scales = np.exp(rng.uniform(-0.7, 0, len(sources)) + 2j * np.pi * rng.random(len(sources)))
    negatives = np.array(
        [draw_windows(*pair, 6)[::3, ::3] for pair in zip(sources, scales, strict=True)]
    ).reshape(-1, SIDE**2 * CHANNEL_COUNT)
    background = negatives.mean(axis=0)
    negatives -= background
    contrasts = np.zeros((len(angles), len(background)), np.float32) - background
    positive_count = max(len(thumbnails), 20)
    for contrast, angle in zip(contrasts, angles, strict=True):
        for index in range(positive_count):
            scale = np.exp(0.05 * rng.standard_normal() - 1j * angle)
            window = draw_windows(thumbnails[index % len(thumbnails)], scale, 2)[2, 2]
            contrast += window.ravel() / positive_count
    weights = solve_ridge(negatives.T @ negatives, np.transpose(contrasts), RIDGE).T
    weights /= np.vecdot(weights, contrasts)[:, None] + 1e-12
    return np.column_stack([weights, -weights @ background])


def list_radii(shape: tuple[int, ...], relative_radius: float) -> tuple[FloatArray, FloatArray]:
    """Return the object radii, in pixels, to search first, and the smaller ones to search next.

    `relative_radius` is the training objects' radius over the square root of their image's area.
    """
    side = np.sqrt(shape[0] * shape[1])
    radii = 0.7 * side / SCALE_STEP ** np.arange(29)
    radii = radii[radii >= min(5, relative_radius * side / 1.5)]
    likely = radii >= min(relative_radius / 2.2, 0.15) * side
    return radii[likely], radii[~likely & (radii >= min(relative_radius / 8, 0.03) * side)]


def search_poses(
    pyramid: list[FloatArray],
    templates: FloatArray,
    angles: FloatArray,
    radii: FloatArray,
    facings: tuple[bool, ...],
    anchor: ComplexArray | None,
) -> list[Pose]:
    """Return the best three distinct poses of each facing, among objects of the given `radii`.

    `facings` are the allowed values of `Pose.mirrored`. `anchor` is a model-frame point and the
    pixel position near which a pose must put it. Poses far below the best score are left out.
    """
    direct = templates[:, :-1].reshape(-1, SIDE, SIDE, CHANNEL_COUNT)
    weights = np.concatenate([direct, direct[:, :, ::-1, MIRRORED_CHANNELS]])
    weights = weights.reshape(len(weights), SIDE, -1).transpose(1, 2, 0).copy()
    height, width = pyramid[0].shape
    margin, peaks = 1 + 1j, []
    for radius in radii:
        size = complex(width, height) / radius + 2 * margin
        cells = _compute_cells(pyramid, Pose(radius + 0j, 0j, False), -margin, size)
        if min(cells.shape[:2]) < SIDE:
            continue
        strips = sliding_window_view(cells, (SIDE, CHANNEL_COUNT), axis=(1, 2))
        strips = strips.reshape(*strips.shape[:2], -1).copy()
        row_count = len(cells) - SIDE + 1
        scores = np.tile(templates[:, -1], 2) + sum(
            strips[row : row + row_count].reshape(-1, strips.shape[2]) @ weights[row]
            for row in range(SIDE)
        )
        rows, columns = np.divmod(np.arange(len(scores)), strips.shape[1])
        shifts = radius * ((columns + HALF_SIDE + 1j * (rows + HALF_SIDE)) * CELL_SIZE - margin)
        for index, values in enumerate(scores.T):
            mirrored, angle = index >= len(angles), angles[index % len(angles)]
            pose = Pose(radius * np.exp(1j * (-angle if mirrored else angle)), 0j, mirrored)
            if anchor is not None:
                distances = abs(pose.to_image(anchor[0]) + shifts - anchor[1])
                values = np.where(distances < 0.6 * radius, values, -np.inf)
            best = values.argmax()
            if mirrored in facings and np.isfinite(values[best]):
                peaks.append((values[best], pose._replace(shift=shifts[best])))
    poses: list[Pose] = []
    peaks.sort(key=lambda peak: -peak[0])
    for score, pose in peaks:
        if poses and score < 0.5 * peaks[0][0]:
            break
        distances_to_kept = [
            measure_pose_distance(pose, other) for other in poses if other.mirrored == pose.mirrored
        ]
        if len(distances_to_kept) < 3 and min(distances_to_kept, default=np.inf) > 0.3:
            poses.append(pose)
    return poses


def score_pose(pyramid: list[FloatArray], templates: FloatArray, pose: Pose) -> float:
    """Return the score of the untilted template at `pose`."""
    corner = (HALF_SIDE + 2) * CELL_SIZE * (1 + 1j)
    cells = _compute_cells(pyramid, pose, -corner, 2 * corner)[2:-2, 2:-2]
    template = templates[len(templates) // 2]
    return float(cells.ravel() @ template[:-1] + template[-1])


def measure_pose_distance(first: Pose, second: Pose) -> float:
    """Return the RMS distance, in radii, between the images of a shape under two poses."""
    difference = np.hypot(abs(first.scale - second.scale), abs(first.shift - second.shift))
    return float(difference / abs(second.scale))

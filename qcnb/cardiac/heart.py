"""Synthetic two-ventricle hearts on a voxel grid.

In a heart's own frame x points from the left ventricle to the right, and z from base to apex.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from qcnb.arrays import FloatArray, IntArray
from qcnb.cardiac.eikonal import Medium, make_medium
from qcnb.errors import InputError

MYOCARDIUM, LV_LAYER, RV_LAYER = 0, 1, 2
LAYER_MM = 3.0
CROSS_FIBRE_RATIO = 1 / 3
HELIX_DEG = 70.0
# The cavities at size 1, in mm: two ellipsoids, cut off by the plane of the base.
LV_RADII, RV_RADII = np.array([23, 23, 54]), np.array([37, 28, 52])
RV_CENTRE, BASE_Z = np.array([14, 0, 0]), -10
RV_WALL_RATIO = 0.45
# Where each layer is stimulated, as (y, z) on the septum: the left side high, the right side low.
# These and the pose were chosen so that the two blocks rotate the axis as they do in patients.
STIMULI = {LV_LAYER: (-15, -2), RV_LAYER: (15, 28)}
POSE_DEG = np.array([41, 19, 53])


@dataclass(frozen=True, eq=False)
class Heart:
    """A heart's tissue and its pose in the chest; see `make_heart`.

    Attributes
    ----------
    size, wall_mm, spacing_mm : float
        The cavities' scale, the left ventricle's wall thickness and the voxels' side.
    labels : 3-D array
        0 in the myocardium, 1 and 2 in the left and right fast layers, -1 elsewhere.
    points, fibres : (n, 3) arrays
        Each tissue voxel's position in the chest (mm to the left, feet and back), and its fibre
        direction on the grid's axes.
    """

    size: float
    wall_mm: float
    spacing_mm: float
    labels: IntArray = field(repr=False)
    points: FloatArray = field(repr=False)
    fibres: FloatArray = field(repr=False)
    stimuli: IntArray = field(repr=False)

    @cached_property
    def medium(self) -> Medium:
        """The input of the eikonal solver."""
        return make_medium(self.labels, self.make_tensors(), self.stimuli, self.spacing_mm)

    @cached_property
    def differences(self) -> sparse.csr_array:
        """The matrix of differences across every face that two tissue voxels share."""
        voxel_index = np.full(self.labels.shape, -1)
        voxel_index[self.labels >= 0] = np.arange(len(self.points))
        stacks = [np.moveaxis(voxel_index, axis, 0) for axis in range(3)]
        faces = np.vstack([np.column_stack([s[:-1].ravel(), s[1:].ravel()]) for s in stacks])
        faces = faces[faces.min(axis=1) >= 0]
        identity = sparse.eye_array(len(self.points), format="csr")
        return identity[faces[:, 1]] - identity[faces[:, 0]]

    def make_tensors(self) -> FloatArray:
        """Return each voxel's diffusion tensor over its diffusivity. The layers are isotropic."""
        tensors = make_fibre_tensors(self.fibres)
        tensors[self.labels[self.labels >= 0] != MYOCARDIUM] = np.eye(3)
        return tensors


def make_fibre_tensors(fibres: FloatArray) -> FloatArray:
    """Return tensors that are 1 along the unit vectors `fibres`, and smaller across them."""
    along = fibres[:, :, None] * fibres[:, None, :]
    return along + CROSS_FIBRE_RATIO * (np.eye(3) - along)


def make_heart(seed: int = 0, *, spacing_mm: float = 1.5) -> Heart:
    """Generate a synthetic heart: its size, wall thickness and pose vary with `seed`.

    Parameters
    ----------
    seed : int
        The same seed gives the same anatomy at any spacing.
    spacing_mm : float
        The side of a voxel, from 0.5 to 1.5.

    Returns
    -------
    Heart
        The tissue labels, fibres and pose.

    Examples
    --------
    >>> make_heart(seed=0).spacing_mm
    1.5
    """
    if not 0.5 <= spacing_mm <= 1.5:
        raise InputError(f"spacing_mm is {spacing_mm}. Give a voxel size from 0.5 to 1.5 mm.")
    rng = np.random.default_rng(seed)
    size, wall_mm = rng.uniform(0.88, 1.12), rng.uniform(8.5, 12)
    angles = POSE_DEG + rng.uniform(-5, 5, 3)
    centre = rng.uniform(-10, 10, 3)

    low = size * np.array([-LV_RADII[0], -RV_RADII[1], BASE_Z]) - [wall_mm, wall_mm, 0]
    high = size * np.maximum(LV_RADII, RV_CENTRE + RV_RADII) + wall_mm
    axes = [np.arange(a + spacing_mm / 2, b, spacing_mm) for a, b in zip(low, high, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    labels, fibres = _make_ventricles(grid, size, wall_mm)
    points, tissue = grid[labels >= 0], labels[labels >= 0]

    stimuli = []
    for layer, (y, z) in STIMULI.items():
        in_septum = [size * LV_RADII[0] + wall_mm / 2, size * y, size * z]
        distance = np.linalg.norm(points - in_septum, axis=1)
        stimuli.append(np.argmin(np.where(tissue == layer, distance, np.inf)))

    # With zero angles the apex points left and the right ventricle is anterior. The angles rotate
    # that ventricle inferiorly, then the apex anteriorly, then the apex inferiorly.
    pose = Rotation.from_euler("xyz", angles, degrees=True)
    pose *= Rotation.from_euler("y", 90, degrees=True)
    chest_points = pose.apply(points - points.mean(axis=0)) + centre
    return Heart(size, wall_mm, spacing_mm, labels, chest_points, fibres, np.array(stimuli))


def _make_ventricles(grid: FloatArray, size: float, wall_mm: float) -> tuple[IntArray, FloatArray]:
    """Return the labels and fibres of two adjoining, truncated ellipsoidal shells."""
    left, left_normal = _compute_ellipsoid_distance(grid, size * LV_RADII)
    right, right_normal = _compute_ellipsoid_distance(grid - size * RV_CENTRE, size * RV_RADII)
    right_wall_mm = RV_WALL_RATIO * wall_mm
    in_left = (left > 0) & (left <= wall_mm)
    tissue = in_left | ((left > wall_mm) & (right > 0) & (right <= right_wall_mm))

    labels = np.where(tissue, MYOCARDIUM, -1).astype(np.int8)
    labels[tissue & (np.maximum(right, wall_mm - left) <= LAYER_MM)] = RV_LAYER
    labels[tissue & (left <= LAYER_MM)] = LV_LAYER

    depth = np.where(in_left, left / wall_mm, right / right_wall_mm)[tissue]
    normal = np.where(in_left[..., None], left_normal, right_normal)[tissue]
    azimuth = np.arctan2(normal[:, 1], normal[:, 0])
    circumferential = np.column_stack([-np.sin(azimuth), np.cos(azimuth), np.zeros(len(depth))])
    helix = np.radians(HELIX_DEG * (1 - 2 * depth))[:, None]
    return labels, np.cos(helix) * circumferential + np.sin(helix) * np.cross(
        normal, circumferential
    )


def _compute_ellipsoid_distance(
    points: FloatArray, radii: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the signed distance from an ellipsoid, to first order, and its outward normal."""
    level = np.linalg.norm(points / radii, axis=-1)
    gradient = points / radii**2
    slope = np.linalg.norm(gradient, axis=-1)
    return level * (level - 1) / slope, gradient / slope[..., None]

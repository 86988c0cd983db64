import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from qcnb.cardiac.eikonal import compute_arrival_times, decompose_tensors, make_medium
from qcnb.cardiac.heart import make_fibre_tensors


@pytest.mark.parametrize(
    "fibre", [(1, 0, 0), (1, 1, 0), (1, 1, 1), (1, 2, 3), (0.19, -0.2, 0.96), (0, 0, 0)]
)
def test_uniform_block_is_within_5_percent_of_closed_form(fibre):
    labels = np.zeros((35, 35, 35), int)
    voxels = np.argwhere(labels == 0) - 17
    # The last case is isotropic, as the fast layers are.
    tensor = make_fibre_tensors(np.array([fibre]) / (np.linalg.norm(fibre) or 1))[0]
    medium = make_medium(labels, np.tile(tensor, (len(voxels), 1, 1)), [len(voxels) // 2], 1.5)
    times = compute_arrival_times(medium, [0.6])
    exact = 1.5 * np.sqrt(np.sum(voxels @ np.linalg.inv(tensor) * voxels, axis=1)) / 0.6
    far = np.linalg.norm(voxels, axis=1) >= 10
    np.testing.assert_allclose(times[far], exact[far], rtol=0.05)


def test_fast_layer_head_wave_follows_snells_law():
    labels = np.zeros((60, 1, 24), int)
    labels[..., :2] = 1
    medium = make_medium(labels, np.tile(np.eye(3), (labels.size, 1, 1)), [1], 1.0)
    times = compute_arrival_times(medium, [0.5, 2.0]).reshape(60, 24)
    # A step takes the speed of the voxel that it enters, so depth counts from the last fast one.
    x, depth = np.mgrid[20:60, 10:24] - np.array([0, 1])[:, None, None]
    exact = x / 2.0 + depth * np.sqrt(1 / 0.5**2 - 1 / 2.0**2)
    np.testing.assert_allclose(times[20:, 10:], exact, rtol=1e-3)


def test_geodesic_around_cavity_converges_to_half_circumference():
    errors = []
    for inner in (15, 60):
        half = 2 * inner
        radius = np.hypot(*np.mgrid[-half : half + 1, -half : half + 1])[..., None]
        labels = np.where(radius >= inner, 0, -1)
        voxels = np.argwhere(labels == 0).tolist()
        start, end = voxels.index([inner, half, 0]), voxels.index([3 * inner, half, 0])
        medium = make_medium(labels, np.tile(np.eye(3), (len(voxels), 1, 1)), [start], 1 / inner)
        errors.append(compute_arrival_times(medium, [1.0])[end] / np.pi - 1)
    assert 0 < errors[1] < errors[0] / 2 < 0.05


@given(st.integers(0, 10_000), st.floats(0.02, 1), st.floats(0.02, 1))
def test_selling_decomposition_reconstructs_tensor(seed, second, third):
    turn = Rotation.random(random_state=seed).as_matrix()
    tensor = turn @ np.diag([1, second, third]) @ turn.T
    (offsets,), (weights,) = decompose_tensors(tensor[None].copy())
    assert weights.min() >= 0
    np.testing.assert_allclose(offsets.T * weights @ offsets, tensor, atol=1e-9)

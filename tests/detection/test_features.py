import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, map_coordinates

from qcnb.detection.features import (
    MIRRORED_CHANNELS,
    Features,
    Pose,
    blur,
    compute_channels,
    make_descriptor,
)


@given(st.integers(2, 30), st.integers(2, 30), st.floats(0.5, 6), st.integers(1, 4))
def test_blur_matches_scipy(height, width, sigma, stride):
    image = np.random.default_rng(0).random((height, width), np.float32)
    expected = gaussian_filter(image, sigma, mode="nearest", truncate=2.5)[::stride, ::stride]
    np.testing.assert_allclose(blur(image, sigma, stride), expected, atol=1e-5)


@pytest.mark.parametrize("channel", range(8))
def test_ramp_activates_the_channel_of_its_direction(channel):
    y, x = np.mgrid[:41, :41]
    angle = channel * np.pi / 4
    channels = compute_channels((x * np.cos(angle) + y * np.sin(angle)).astype("f4"), 2.0, 4)
    assert np.flatnonzero(channels[:, 5, 5] > 0.01).tolist() == [channel]


def test_reflection_permutes_the_channels():
    image = np.random.default_rng(0).random((41, 41), np.float32)
    expected = compute_channels(image, 2.0, 4)[MIRRORED_CHANNELS, :, ::-1]
    np.testing.assert_allclose(compute_channels(image[:, ::-1].copy(), 2.0, 4), expected, atol=1e-3)


def test_packed_sampling_matches_bilinear_interpolation():
    cells = np.random.default_rng(0).integers(0, 256, (12, 14, 8), np.uint8)
    layout = np.array([[0.0, 12, 14, 1]])
    features = Features(cells.view(np.uint64).ravel(), layout, 0j, Pose(1, 0, False))
    descriptor = make_descriptor((0, 1, 1.25))
    centres = np.array([5.5 + 6.1875j, 0j])  # The second has nodes outside the level.
    rows = descriptor.sample(features, centres, np.array([[1j, -1], [1j, -1]]))
    nodes = centres[:, None] + 1j * descriptor.nodes
    expected = [
        map_coordinates(cells[..., lane] / 256, [nodes.imag, nodes.real], order=1, mode="nearest")
        for lane in (0, 2, 4, 6, 1, 3, 5, 7)
    ]
    np.testing.assert_allclose(rows, np.stack(expected, axis=-1).reshape(2, -1), atol=1e-6)

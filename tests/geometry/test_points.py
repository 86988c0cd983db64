"""Every geometry function accepts real (..., 2) points as well as complex ones."""

import numpy as np
import pytest

from qcnb import InputError, geometry

MESH = geometry.GridMesh((4, 5))
MESH_XY = np.dstack(np.meshgrid(np.arange(5.0), np.arange(4.0)))
TRIANGLE = np.array([[10, 0], [16, 0], [10, 3]])
ROTATED = 2 * TRIANGLE @ [[0, 1], [-1, 0]] + [1, 5]


def test_similarity_functions_accept_xy_points():
    assert geometry.rms_radius(TRIANGLE) == pytest.approx(10**0.5)
    fit = geometry.fit_similarity(TRIANGLE, ROTATED)
    assert fit == pytest.approx((2j, 1 + 5j))
    assert fit(TRIANGLE) == pytest.approx(ROTATED)
    assert geometry.is_mirrored(TRIANGLE, TRIANGLE * [-1, 1])
    assert not geometry.is_mirrored(TRIANGLE, ROTATED)


def test_procrustes_accepts_xy_shapes():
    expected = (TRIANGLE - [12, 1]) / 30**0.5
    aligned, mean = geometry.procrustes([TRIANGLE, ROTATED])
    assert mean == pytest.approx(expected)
    assert aligned == pytest.approx(np.array([expected, expected]))
    assert geometry.procrustes([ROTATED], mean)[0][0] == pytest.approx(expected)


def test_mesh_functions_accept_xy_points():
    stretched, points = MESH_XY * [3, 1], np.array([[1.5, 2.25], [0.25, 1.0]])
    assert geometry.beltrami_coefficient(MESH, stretched) == pytest.approx(0.5)
    assert geometry.jacobian(MESH, stretched) == pytest.approx(3)
    assert MESH.interpolate(stretched, points) == pytest.approx(points * [3, 1])
    mapping = geometry.linear_beltrami_solver(
        MESH, 0.5, boundary=stretched, landmarks=(points, points * [3, 1])
    )
    assert geometry.as_xy(mapping) == pytest.approx(stretched)


def test_conversions_are_idempotent():
    assert geometry.as_complex(np.array([1 + 2j, 3j])).tolist() == [1 + 2j, 3j]
    assert np.array_equal(geometry.as_xy(TRIANGLE), TRIANGLE)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (geometry.rms_radius, [TRIANGLE.T]),
        (geometry.as_complex, [np.ones((4, 3))]),
        (geometry.procrustes, [TRIANGLE]),
        (geometry.jacobian, [MESH, MESH_XY.reshape(-1, 2)]),
    ],
)
def test_ambiguous_shape_is_rejected(function, arguments):
    with pytest.raises(InputError, match="shape"):
        function(*arguments)

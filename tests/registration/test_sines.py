import numpy as np
import pytest
from scipy.spatial import ConvexHull

from qcnb.geometry import GridMesh, as_complex, as_xy
from qcnb.registration.constraints import LandmarkConstraints
from qcnb.registration.sampling import compute_hull_distance
from qcnb.registration.sines import SineBasis

MESH = GridMesh((21, 27), cell=0.1)
BASIS = SineBasis(MESH, radius=1.0, size_weight=5.0)
RNG = np.random.default_rng(0)
COEFFICIENTS = RNG.normal(size=(2, *BASIS.stiffness.shape)).astype(np.float32)
POINTS = as_complex(RNG.uniform(0.3, 1.7, (9, 2)))


@pytest.mark.parametrize("step", [1, 2])
def test_transform_and_adjoint_match_dense_products(step):
    y_sines, x_sines = BASIS.y_sines[::step], BASIS.x_sines[::step]
    u = np.einsum("ypk,cpkql,xql->cyx", y_sines, COEFFICIENTS, x_sines)
    transform = BASIS.get_transform(step, COEFFICIENTS.shape)
    assert transform.synthesise_field(COEFFICIENTS) == pytest.approx(u, abs=1e-4)
    adjoint = np.einsum("ypk,cyx,xql->cpkql", y_sines, u, x_sines)
    assert transform.apply_adjoint(np.ascontiguousarray(u)) == pytest.approx(adjoint, abs=1e-2)


def test_projected_gradient_moves_no_landmark():
    constraints = LandmarkConstraints.from_points(BASIS, POINTS, BASIS.get_level_stiffness(1))
    expected = [MESH.interpolate(u, POINTS) for u in BASIS.evaluate(COEFFICIENTS)]
    assert constraints.compute_shifts(COEFFICIENTS) == pytest.approx(np.array(expected), abs=1e-4)
    update = constraints.project_gradient(COEFFICIENTS.copy()) * constraints.scale
    u = BASIS.evaluate(update)
    assert np.abs(MESH.interpolate(u[0], POINTS)).max() < 1e-3 * np.abs(u).max()


def test_hull_interior_matches_qhull():
    equations = ConvexHull(as_xy(POINTS)).equations
    expected = (as_xy(MESH.vertices) @ equations[:, :2].T + equations[:, 2]).max(axis=-1) <= 0
    assert np.array_equal(compute_hull_distance(MESH, np.tile(POINTS, 2)) == 0, expected)

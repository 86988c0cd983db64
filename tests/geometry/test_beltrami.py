import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnb import InputError
from qcnb.geometry import GridMesh, beltrami_coefficient, jacobian, linear_beltrami_solver

MESH = GridMesh((7, 9), cell=0.3, origin=2 - 1j)
valid_mu = st.complex_numbers(max_magnitude=0.95)
nonzero_scale = st.complex_numbers(min_magnitude=0.1, max_magnitude=10)


@given(nonzero_scale, valid_mu)
def test_affine_map_matches_closed_form(scale, mu):
    z = MESH.vertices
    mapping = scale * (z + mu * z.conj()) + 5j
    assert beltrami_coefficient(MESH, mapping) == pytest.approx(mu, abs=1e-9)
    assert jacobian(MESH, mapping) == pytest.approx(abs(scale) ** 2 * (1 - abs(mu) ** 2))


@given(st.integers(0, 999))
def test_mu_exceeds_one_exactly_on_folds(seed):
    noise = np.random.default_rng(seed).normal(size=(2, *MESH.shape))
    mapping = MESH.vertices + 0.2 * (noise[0] + 1j * noise[1])
    folded = jacobian(MESH, mapping) < 0
    assert folded.any()
    assert np.array_equal(np.abs(beltrami_coefficient(MESH, mapping)) > 1, folded)


def test_interpolation_and_vertex_means_are_exact_on_simple_fields():
    points = MESH.origin + np.random.default_rng(0).random((50, 2)) @ [2.4, 1.8j]
    assert MESH.interpolate(MESH.vertices.conj(), points) == pytest.approx(points.conj())
    assert MESH.to_vertices(np.full((2, 6, 8), 0.5j)) == pytest.approx(0.5j)


def evaluate_analytic_map(z):
    """Return a map of the unit square and its analytic mu."""
    w = z.conj()
    return z + 0.15 * w**2 + 0.1 * np.exp(z) * w, (0.3 * w + 0.1 * np.exp(z)) / (
        1 + 0.1 * np.exp(z) * w
    )


def test_solver_converges_at_second_order():
    cells, errors = np.array([8, 16, 32, 64]), []
    for count in cells:
        mesh = GridMesh((count + 1, count + 1), 1 / count)
        exact = evaluate_analytic_map(mesh.vertices)[0]
        mu = evaluate_analytic_map(sum(mesh.corners(mesh.vertices)) / 3)[1]
        errors.append(np.abs(linear_beltrami_solver(mesh, mu, boundary=exact) - exact).max())
    assert -np.polyfit(np.log(cells), np.log(errors), 1)[0] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("sliding", [False, True])
def test_solver_reconstructs_discrete_map_from_mu(sliding):
    mesh = GridMesh((17, 17), 1 / 16)
    x, y = mesh.vertices.real, mesh.vertices.imag
    bump = 0.1 * np.sin(np.pi * x) * (1 if sliding else np.sin(np.pi * y))
    mapping = x + bump + 1j * (y + 0.05 * np.sin(2 * np.pi * y) * np.sin(np.pi * x))
    mu = beltrami_coefficient(mesh, mapping)
    assert linear_beltrami_solver(mesh, mu, sliding=sliding) == pytest.approx(mapping, abs=1e-10)


def test_solver_matches_landmarks_between_vertices():
    source = MESH.origin + np.array([0.71 + 0.52j, 1.6 + 1.13j])
    mapping = linear_beltrami_solver(MESH, 0, landmarks=(source, source + 0.1))
    assert MESH.interpolate(mapping, source) == pytest.approx(source + 0.1, abs=1e-10)


@pytest.mark.parametrize("mu", [1.0, np.nan, np.zeros((3, 3))])
def test_solver_rejects_invalid_mu(mu):
    with pytest.raises(InputError, match="mu"):
        linear_beltrami_solver(MESH, mu)

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import rosen, rosen_der

from qcnb.geometry import GridMesh, beltrami_coefficient
from qcnb.registration.distortion import DistortionTerm
from qcnb.registration.image_term import ImageTerm
from qcnb.registration.lbfgs import minimise_lbfgs

RNG = np.random.default_rng(0)
CELL = 0.1
U = RNG.normal(0, 0.02, (2, 9, 12))
CHANNELS = gaussian_filter(RNG.normal(size=(2, 2, 9, 12)), (0, 0, 1, 1))
WEIGHT = np.pad(RNG.random((7, 10)), 1)
DISTORTION = DistortionTerm(1, CELL, size_weight=5.0, penalty_onset=0.3, penalty_weight=100.0)


@pytest.mark.parametrize(
    "term",
    [
        DISTORTION.evaluate,
        ImageTerm(1, CELL, *CHANNELS, 100.0, WEIGHT, selective=False).evaluate,
    ],
    ids=["distortion", "mismatch"],
)
def test_gradient_matches_finite_differences(term):
    gradient = np.zeros_like(U)
    term(U, gradient)
    steps = 1e-7 * np.eye(U.size).reshape(-1, *U.shape)
    differences = [(term(U + step, 0 * U) - term(U - step, 0 * U)) / 2e-7 for step in steps]
    assert gradient.ravel() == pytest.approx(differences, rel=1e-4, abs=1e-5)


def test_distortion_matches_formula():
    mesh = GridMesh(U.shape[1:], CELL)
    mu = beltrami_coefficient(mesh, mesh.vertices + U[0] + 1j * U[1])
    squared = np.abs(mu) ** 2
    bending = sum((np.abs(np.diff(mu, axis=axis)) ** 2).sum() for axis in (1, 2))
    size = (5 * squared + 100 * np.maximum(squared - 0.3**2, 0) ** 2).sum() * CELL**2
    assert DISTORTION.evaluate(U, 0 * U) == pytest.approx((bending + size) / 2)


def test_lbfgs_minimises_rosenbrock_function():
    def evaluate_rosenbrock(x):
        return rosen(x) + 1, rosen_der(x)

    x, converged = minimise_lbfgs(evaluate_rosenbrock, np.zeros(4), tolerance=1e-12, max_steps=500)
    assert converged
    assert x == pytest.approx(1, abs=1e-4)
    assert not minimise_lbfgs(evaluate_rosenbrock, np.zeros(4), tolerance=1e-12, max_steps=5)[1]


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: (np.nan, x + 1),
        lambda x: (1.0, x * np.nan),
        lambda x: (np.nan if x.any() else 1.0, x + 1),
    ],
    ids=["value", "gradient", "after_first_step"],
)
def test_nan_energy_is_not_converged(energy):
    x, converged = minimise_lbfgs(energy, np.zeros(4), tolerance=1e-3, max_steps=50)
    assert not converged
    assert x == pytest.approx(0)

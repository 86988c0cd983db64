"""The paper's splitting scheme, which alternates between the map and a smooth copy nu of its mu."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn, dstn, idctn, idstn

from qcnb.geometry import GridMesh, beltrami_coefficient, linear_beltrami_solver
from qcnb.registration.conflicts import ActiveConstraints
from qcnb.registration.direct import find_feasible_step
from qcnb.registration.image_term import ImageTerm

_COUPLING = (300.0, 3000.0)
"""s at the first and the last iteration."""
_ITERATIONS_PER_LEVEL = 20
_DAMPING = 60.0
"""An estimate of the image term's second derivative."""
_MAX_BACKTRACKS = 8


class Iterate(NamedTuple):
    """One iteration of the scheme, on its own mesh. Coefficients are on the triangles."""

    mesh: GridMesh
    coupling: float
    """s, the weight of |mu - nu|^2."""
    mu: NDArray
    """After the descent step on the image term."""
    nu: NDArray
    """`mu` smoothed, and clipped below `max_mu`."""
    mapping: NDArray
    """Solved from `nu`: the image of each vertex, in reference pixels, with the pose removed."""


def solve_splitting(
    points: NDArray, shifts: NDArray, active: ActiveConstraints, image_terms: Sequence[ImageTerm]
) -> tuple[NDArray, bool]:
    """Return the scheme's displacement, and whether its last iteration converged."""
    basis, limit = active.energy.basis, active.energy.settings.max_mu
    last = deque(iterate_splitting(points, shifts, active, image_terms), maxlen=1)[0]
    mesh = last.mesh

    def is_feasible(mapping: NDArray) -> bool:
        return bool(np.abs(beltrami_coefficient(mesh, mapping)).max() <= limit - 1e-4)

    # The solver only approximates nu, so its map can exceed the limit that nu satisfies.
    start = mesh.vertices + basis.radius * _join_components(basis.evaluate(active.start))
    fraction = find_feasible_step(start, last.mapping, is_feasible)
    mapping = start + fraction * (last.mapping - start)
    converged = np.abs(beltrami_coefficient(mesh, mapping) - last.nu).mean() < 0.02
    return _split_components((mapping - mesh.vertices) / basis.radius), bool(
        fraction == 1 and converged
    )


def iterate_splitting(
    points: NDArray, shifts: NDArray, active: ActiveConstraints, image_terms: Sequence[ImageTerm]
) -> Iterator[Iterate]:
    """Yield each iteration of the scheme, coarse to fine."""
    basis, settings = active.energy.basis, active.energy.settings
    source = points[active.mask]
    landmarks = source, source + basis.radius * _join_components(shifts[:, active.mask])
    levels: list[tuple[int, ImageTerm | None]] = [(term.step, term) for term in image_terms]
    schedule = [level for level in levels or [(2, None)] for _ in range(_ITERATIONS_PER_LEVEL)]
    schedule.append((1, None))

    mesh, mapping = basis.mesh, basis.mesh.vertices
    for s, (step, term) in zip(np.geomspace(*_COUPLING, len(schedule)), schedule, strict=True):
        vertices = basis.mesh.vertices[::step, ::step]
        mapping = mesh.interpolate(mapping, vertices)
        mesh = GridMesh(vertices.shape, step * basis.mesh.cell, basis.mesh.origin)
        if term:
            u = _split_components((mapping - vertices) / basis.radius)
            mapping = mapping + basis.radius * _compute_demons_step(
                term.weight_by_agreement(u), u, s
            )
        mu = beltrami_coefficient(mesh, mapping)
        nu = _smooth_mu(mu, step * basis.cell, settings.size_weight, s)
        nu *= 0.9 * settings.max_mu / np.maximum(np.abs(nu), 0.9 * settings.max_mu)
        mapping = linear_beltrami_solver(mesh, nu, landmarks=landmarks)
        yield Iterate(mesh, float(s), mu, nu, mapping)


def _compute_demons_step(term: ImageTerm, u: NDArray, s: float) -> NDArray:
    """Return the negative image gradient, smoothed as the coupling s |mu - nu|^2 smooths it."""
    gradient = np.zeros_like(u)
    value = term.evaluate(u, gradient)
    force = -_join_components(gradient)[1:-1, 1:-1] / term.cell**2
    cells = np.array(force.shape) + 1
    laplacian = _compute_laplacian_spectrum(cells, term.cell)[1:, 1:]
    stiffness = s / 2 * laplacian + _DAMPING * term.weight
    step = _split_components(np.pad(idstn(dstn(force, 1) / stiffness, 1), 1))
    # Where sharp images agree, the full step overshoots and the iterations oscillate.
    for _ in range(_MAX_BACKTRACKS):
        if term.evaluate(u + step, np.zeros_like(u)) <= value + np.vdot(gradient, step) / 2:
            break
        step /= 2
    return _join_components(step)


def _smooth_mu(mu: NDArray, cell: float, a: float, s: float) -> NDArray:
    """Solve (-Laplacian + a + s) nu = s mu."""
    laplacian = _compute_laplacian_spectrum(np.array(mu.shape[1:]), cell)
    return idctn(dctn(mu, axes=(1, 2)) * s / (laplacian + a + s), axes=(1, 2))


def _compute_laplacian_spectrum(cells: NDArray, cell: float) -> NDArray:
    """Return the eigenvalues of minus the five-point Laplacian."""
    y_values, x_values = (2 - 2 * np.cos(np.pi * np.arange(count) / count) for count in cells)
    return (y_values[:, None] + x_values) / cell**2


def _join_components(components: NDArray) -> NDArray:
    return components[0] + 1j * components[1]


def _split_components(values: NDArray) -> NDArray:
    return np.array([values.real, values.imag], dtype=np.float32)

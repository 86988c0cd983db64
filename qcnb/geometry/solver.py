"""The Linear Beltrami Solver: reconstructing a map from its Beltrami coefficient."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from qcnb.arrays import BoolArray, ComplexArray
from qcnb.errors import InputError
from qcnb.geometry.mesh import GridMesh
from qcnb.geometry.points import as_complex


def linear_beltrami_solver(
    mesh: GridMesh,
    mu: ArrayLike,
    *,
    boundary: ArrayLike | None = None,
    sliding: bool = False,
    landmarks: tuple[ArrayLike, ArrayLike] | None = None,
) -> ComplexArray:
    """Return the map whose Beltrami coefficient is as close to `mu` as the constraints allow.

    Parameters
    ----------
    mesh : GridMesh
        The domain of the map.
    mu : array_like of complex
        A scalar, or a value for each triangle or each vertex, with ``abs(mu) < 1``.
    boundary : array_like, optional
        A map on the vertices, whose boundary values are imposed. By default the identity.
    sliding : bool
        Let boundary vertices move along their own side of the rectangle.
    landmarks : tuple of array_like, optional
        Source points inside the mesh and their targets, complex or of shape ``(n, 2)``.

    Returns
    -------
    ndarray of complex
        The image of each vertex, with the shape ``mesh.shape``.

    Examples
    --------
    >>> mesh = GridMesh((5, 5))
    >>> stretch = mesh.vertices + 0.5 * mesh.vertices.conj()
    >>> np.allclose(linear_beltrami_solver(mesh, 0.5, boundary=stretch), stretch)
    True
    """
    mu = np.asarray(mu, dtype=complex)
    triangle_shape = (2, mesh.shape[0] - 1, mesh.shape[1] - 1)
    if mu.shape not in ((), mesh.shape, triangle_shape):
        raise InputError(f"mu has the shape {mu.shape}, not (), {mesh.shape} or {triangle_shape}.")
    if not (np.abs(mu) < 1).all():
        raise InputError(f"The largest |mu| is {np.abs(mu).max():.3g}; it must be below 1.")
    triangle_mu = sum(mesh.corners(mu)) / 3 if mu.shape == mesh.shape else mu
    stiffness = _assemble_stiffness(mesh, triangle_mu)
    boundary_map = mesh.vertices if boundary is None else as_complex(boundary)
    source, target = map(as_complex, np.empty((2, 0), complex) if landmarks is None else landmarks)
    interpolation = _assemble_interpolation(mesh, source)

    left_right, top_bottom = np.zeros((2, *mesh.shape), dtype=bool)
    left_right[:, [0, -1]] = top_bottom[[0, -1], :] = True
    if not sliding:
        return _solve_constrained(
            stiffness, left_right | top_bottom, boundary_map, interpolation, target
        )
    u = _solve_constrained(stiffness, left_right, boundary_map.real, interpolation, target.real)
    v = _solve_constrained(stiffness, top_bottom, boundary_map.imag, interpolation, target.imag)
    return u.real + 1j * v.real


def _assemble_stiffness(mesh: GridMesh, mu: ArrayLike) -> sparse.csr_array:
    """Assemble -div(A grad) by linear finite elements, up to a constant factor."""
    index = np.arange(np.prod(mesh.shape)).reshape(mesh.shape)
    corners = mesh.corners(index)
    identity = sparse.eye_array(index.size, format="csr")
    corner, x_neighbour, y_neighbour = (identity[vertices.ravel()] for vertices in corners)
    d_x, d_y = x_neighbour - corner, y_neighbour - corner

    mu = np.broadcast_to(mu, corners[0].shape).ravel()
    a_xx, a_xy, a_yy = (
        sparse.diags_array(entry / (1 - np.abs(mu) ** 2))
        for entry in (np.abs(1 - mu) ** 2, -2 * mu.imag, np.abs(1 + mu) ** 2)
    )
    return (d_x.T @ (a_xx @ d_x + a_xy @ d_y) + d_y.T @ (a_xy @ d_x + a_yy @ d_y)).tocsr()


def _assemble_interpolation(mesh: GridMesh, points: NDArray) -> sparse.csr_array:
    rows, columns, weights = mesh.locate_points(points)
    indices = np.tile(np.arange(len(points)), 3), (rows * mesh.shape[1] + columns).ravel()
    return sparse.csr_array((weights.ravel(), indices), shape=(len(points), np.prod(mesh.shape)))


def _solve_constrained(
    stiffness: sparse.csr_array,
    fixed: BoolArray,
    boundary_map: NDArray,
    interpolation: sparse.csr_array,
    target: NDArray,
) -> NDArray:
    """Minimise the quadratic form, imposing the landmark constraints by a Schur complement."""
    free = ~fixed.ravel()
    values = np.where(fixed, boundary_map, 0j).ravel()
    factors = splu(
        stiffness[free][:, free].tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        options={"SymmetricMode": True},
    )
    load = -(stiffness @ values)[free]
    values[free] = factors.solve(load.real.copy()) + 1j * factors.solve(load.imag.copy())
    if len(target):
        response = factors.solve(interpolation[:, free].T.toarray())
        residual = target - interpolation @ values
        values[free] += response @ np.linalg.lstsq(interpolation[:, free] @ response, residual)[0]
    return values.reshape(fixed.shape)

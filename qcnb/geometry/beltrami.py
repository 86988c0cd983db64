"""The angle and area distortion of a piecewise-linear map."""

from numpy.typing import ArrayLike

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.geometry.mesh import GridMesh
from qcnb.geometry.points import as_complex


def beltrami_coefficient(mesh: GridMesh, mapping: ArrayLike) -> ComplexArray:
    """Return the Beltrami coefficient mu of a map on each triangle.

    Parameters
    ----------
    mesh : GridMesh
        The domain of the map.
    mapping : array_like
        The image of each vertex: complex of shape ``mesh.shape``, or real with a last axis of 2.

    Returns
    -------
    ndarray of complex, shape (2, rows - 1, columns - 1)
        ``abs(mu) < 1`` exactly on the triangles that keep their orientation.

    Examples
    --------
    >>> mesh = GridMesh((2, 2))
    >>> z = mesh.vertices
    >>> beltrami_coefficient(mesh, z + 0.25 * z.conj()).ravel()
    array([0.25+0.j, 0.25+0.j])
    """
    f_x, f_y = mesh.compute_gradient(as_complex(mapping))
    i_f_y = 1j * f_y
    return (f_x + i_f_y) / (f_x - i_f_y)


def jacobian(mesh: GridMesh, mapping: ArrayLike) -> FloatArray:
    """Return the Jacobian determinant of a map on each triangle.

    Parameters
    ----------
    mesh : GridMesh
        The domain of the map.
    mapping : array_like
        The image of each vertex: complex of shape ``mesh.shape``, or real with a last axis of 2.

    Returns
    -------
    ndarray of float, shape (2, rows - 1, columns - 1)
        The ratio of the mapped area to the original area; negative on a folded triangle.
    """
    f_x, f_y = mesh.compute_gradient(as_complex(mapping))
    return f_x.real * f_y.imag - f_x.imag * f_y.real

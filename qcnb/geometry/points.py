"""Conversion between the two representations of a point: x + iy, and an (x, y) pair."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.errors import InputError


def as_complex(points: ArrayLike) -> ComplexArray:
    """Return `points` as complex numbers x + iy.

    Parameters
    ----------
    points : array_like
        Real coordinates of shape ``(..., 2)``, or complex points, which are returned unchanged.

    Returns
    -------
    ndarray of complex

    Examples
    --------
    >>> as_complex([[1, 2], [3, 4]])
    array([1.+2.j, 3.+4.j])
    """
    array = np.asarray(points)
    if array.dtype.kind == "c":
        return array
    if array.shape[-1:] != (2,):
        raise InputError(
            f"The points are a real array of shape {array.shape}, but must have the shape "
            "(n, 2), with x and y in the last axis, or be complex numbers x + iy."
        )
    xy = array.astype(float)
    return xy[..., 0] + 1j * xy[..., 1]


def as_xy(points: ArrayLike) -> FloatArray:
    """Return `points` as real coordinates.

    Parameters
    ----------
    points : array_like
        Complex points, or real coordinates of shape ``(..., 2)``.

    Returns
    -------
    ndarray of float, shape (..., 2)
    """
    z = as_complex(points)
    return np.stack([z.real, z.imag], axis=-1)


def match_representation(points: ComplexArray, example: ArrayLike) -> NDArray:
    """Return `points` as complex numbers if `example` is complex, and otherwise as (x, y)."""
    return points if np.iscomplexobj(example) else as_xy(points)

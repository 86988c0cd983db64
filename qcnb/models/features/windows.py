"""The paper's windows: w x w vertices around each matched landmark."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from qcnb.arrays import IndexArray
from qcnb.errors import InputError
from qcnb.models.features.columns import split_distances
from qcnb.study import get_reference_points

MAX_WINDOW_WIDTH = 41


def check_width(w: int) -> int:
    """Return `w` as an int. Raise `InputError` unless it is from 1 to `MAX_WINDOW_WIDTH`."""
    if w not in range(1, MAX_WINDOW_WIDTH + 1):
        raise InputError(f"w is {w}. Give a whole number of vertices from 1 to {MAX_WINDOW_WIDTH}.")
    return int(w)


def window_vertices(study: xr.Dataset, *, w: int = 9) -> tuple[IndexArray, IndexArray]:
    """Return the grid indices of each matched landmark's window.

    A window is centred on the vertex nearest its landmark. Indices are clipped to the grid.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a trained model.
    w : int
        The window width in vertices.

    Returns
    -------
    rows, columns : ndarray of int
        Each has the shape (landmark, w, w).
    """
    points = get_reference_points(study)
    offsets = np.arange(check_width(w)) - w // 2

    def get_indices(axis: str, positions: NDArray) -> IndexArray:
        grid = study.variables[axis].values
        nearest = np.abs(grid - positions[:, None]).argmin(axis=1)
        return np.clip(nearest[:, None] + offsets, 0, len(grid) - 1)

    rows, columns = np.broadcast_arrays(
        get_indices("y", points.imag)[:, :, None], get_indices("x", points.real)[:, None, :]
    )
    return rows, columns


def crop_windows(X: NDArray, width: int, w: int, n_distances: int) -> NDArray:
    """Crop the `width`-wide windows in the rows of `X` to their central `w` x `w` vertices."""
    mu, distances = split_distances(X, n_distances)
    if check_width(w) > width or mu.shape[1] % (2 * width**2):
        raise InputError(
            f"w is {w} and width is {width}, and X has {mu.shape[1]} feature(s) besides any "
            "distances. It needs pairs of columns for whole windows, with w at most width."
        )
    centre = slice(width // 2 - w // 2, width // 2 - w // 2 + w)
    windows = mu.reshape(len(X), -1, width, width, 2)[:, :, centre, centre]
    return np.hstack([windows.reshape(len(X), -1), distances])

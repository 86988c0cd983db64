"""Averages of a field over square patches of the grid, so that a large study fits in memory."""

from functools import reduce

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from qcnb.arrays import BoolArray, IndexArray
from qcnb.geometry import rms_radius
from qcnb.models.sample import iter_field_blocks
from qcnb.study import extract_reference, get_reference_points

PATCHES_PER_RADIUS = 11
"""Field patches per RMS radius of the reference's landmarks: one is about 5 mm wide on a head."""


class Patches:
    """Squares of `side` x `side` vertices that lie mostly in the reference image and `within`."""

    def __init__(self, study: xr.Dataset, side: int, *, within: BoolArray | bool = True) -> None:
        self.side = side
        self.grid = {axis: study.variables[axis].values for axis in ("y", "x")}
        self.shape = len(self.grid["y"]) // side, len(self.grid["x"]) // side
        inside = np.ones([len(axis) for axis in self.grid.values()]) * within
        if "reference_film" in study.variables:
            inside *= np.isfinite(extract_reference(study)["reference_film"].values)
        self.mask = self._compute_means(inside) >= 0.5

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def centres(self) -> NDArray:
        """Each patch's centre as x + iy, in reference pixels."""
        return self._compute_means(self.grid["x"] + 1j * self.grid["y"][:, None])[self.mask]

    def read_means(self, study: xr.Dataset, name: str, rows: IndexArray) -> NDArray:
        """Return the patch means of the variable `name`, as (subject, patch)."""
        blocks = iter_field_blocks(study, name, rows)
        return np.concatenate([self._compute_means(block)[:, self.mask] for block in blocks])

    def to_grid(self, values: NDArray) -> xr.DataArray:
        """Expand one value for each patch to the (y, x) grid, with NaN outside the patches."""
        squares = np.full(np.add(self.shape, 1), np.nan, np.result_type(values, float))
        squares[:-1, :-1][self.mask] = values
        rows, columns = (np.arange(len(axis)) // self.side for axis in self.grid.values())
        return xr.DataArray(squares[rows][:, columns], self.grid, ("y", "x"))

    def _compute_means(self, field: NDArray) -> NDArray:
        (height, width), side = self.shape, self.side
        strips = reduce(np.add, (field[..., i : height * side : side, :] for i in range(side)))
        return reduce(np.add, (strips[..., i : width * side : side] for i in range(side))) / side**2


def make_field_patches(study: xr.Dataset) -> Patches:
    """Return the patches of the field model and of the outlier check."""
    cells_per_radius = rms_radius(get_reference_points(study)) / np.diff(study["x"].values)[0]
    return Patches(study, max(1, round(cells_per_radius / PATCHES_PER_RADIUS)))

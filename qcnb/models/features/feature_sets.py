"""The feature matrix of each kind of model, with the name and the region of every column."""

from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any, override

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import FloatArray, IndexArray
from qcnb.models.features import cephalometry
from qcnb.models.features.cephalometry import DISTANCES, MEASUREMENTS
from qcnb.models.features.columns import to_real_columns
from qcnb.models.features.patches import Patches, make_field_patches
from qcnb.models.features.windows import window_vertices
from qcnb.models.sample import check_finite, iter_field_blocks
from qcnb.study import get_matched_names, get_reference_points

JACOBIAN_UNIT = 4
"""The divisor of the log Jacobian. A uniaxial stretch changes it twice as much as μ, and it gets
half the weight of μ."""


class FeatureSet:
    """The features of subjects registered to `reference`, which is a study or a trained model.

    A row depends on its own subject only. The last columns are the `measurements`.
    """

    candidate_measurements: tuple[str, ...] = ()

    def __init__(self, reference: xr.Dataset, settings: dict[str, Any]) -> None:
        self.reference, self.settings = reference, settings
        self.landmarks = get_matched_names(reference).tolist()
        available = cephalometry.get_available_measurements(reference)
        self.measurements = [name for name in available if name in self.candidate_measurements]

    @property
    def names(self) -> tuple[str, ...]:
        """The features for a reader: one name for each block of columns."""
        return *self._get_block_names(), *self.measurements

    @property
    def columns(self) -> pd.DataFrame:
        """The `name` of each column, and the `region` under which a prediction reports it."""
        rows = [*self._describe_columns(), *((name, name) for name in self.measurements)]
        return pd.DataFrame(rows, columns=["name", "region"])

    @property
    def uses_scale(self) -> bool:
        """Whether a feature is a length, and so depends on `mm_per_pixel`."""
        return any(MEASUREMENTS[name].unit == "length" for name in self.measurements)

    def compute_matrix(self, study: xr.Dataset, rows: IndexArray, *, in_mm: bool) -> FloatArray:
        """Return X for `rows` of `study`. Raise `InputError` if a value is not finite."""
        measurements = cephalometry.compute_measurements(study, self.measurements, in_mm=in_mm)
        X = np.hstack([*self._compute_blocks(study, rows), measurements[rows]])
        check_finite(study.variables["subject"].values[rows], X)
        return X

    def get_column_names(self) -> list[str]:
        """Return a unique name for each column of `compute_matrix`."""
        return self.columns["name"].tolist()

    def get_unavailable_reason(self) -> str:
        """Return why the landmarks do not allow these features, or "" if they do."""
        return ""

    def get_notes(self, *, in_mm: bool) -> list[str]:
        """Return a note for each input that is missing."""
        if self.measurements and not in_mm:
            return ["Not every subject has a scale, so lengths are relative to centroid size."]
        return []

    def sum_on_grid(self, values: FloatArray) -> xr.DataArray | None:
        """Sum a value for each of `columns` onto the (y, x) grid; None if none is on the grid."""
        return None

    def summarize_selection(self, frequencies: FloatArray) -> pd.Series | xr.DataArray:
        """Label the fraction of folds that selected each of `columns`."""
        return pd.Series(frequencies, self.get_column_names(), name="selected")

    def _get_block_names(self) -> Iterable[str]:
        return ()

    def _describe_columns(self) -> Iterable[tuple[str, str]]:
        return ()

    def _compute_blocks(self, study: xr.Dataset, rows: IndexArray) -> Iterable[FloatArray]:
        return ()


class MeasurementFeatures(FeatureSet):
    """The conventional measurements."""

    candidate_measurements = tuple(MEASUREMENTS)

    @override
    def get_unavailable_reason(self) -> str:
        if self.measurements:
            return ""
        return (
            "The conventional model needs cephalometric landmarks, and the study's allow none of "
            "its measurements. If they are such landmarks, name them with --names when registering."
        )

    @override
    def get_notes(self, *, in_mm: bool) -> list[str]:
        notes = super().get_notes(in_mm=in_mm)
        if len(self.measurements) == len(MEASUREMENTS):
            return notes
        return [
            f"The landmarks allow {len(self.measurements)} of the {len(MEASUREMENTS)} conventional "
            f"measurements: {', '.join(self.measurements)}.",
            *notes,
        ]


class LandmarkFeatures(FeatureSet):
    """x and y of each matched landmark, in the subject's own pixels."""

    def _get_block_names(self) -> Iterable[str]:
        return self.landmarks

    def _describe_columns(self) -> Iterable[tuple[str, str]]:
        return ((f"{name}_{axis}", name) for name, axis in product(self.landmarks, "xy"))

    def _compute_blocks(self, study: xr.Dataset, rows: IndexArray) -> Iterable[FloatArray]:
        return [to_real_columns(cephalometry.get_matched_points(study)[rows])]


class WindowFeatures(FeatureSet):
    """Re μ and Im μ at each vertex of the windows of width ``settings["w"]``; the distances.

    `columns` describes the deformation indices: one entry for each vertex, not for each part.
    """

    candidate_measurements = DISTANCES

    @cached_property
    def vertices(self) -> tuple[IndexArray, IndexArray]:
        """The grid row and column of each window vertex, flattened."""
        rows, columns = window_vertices(self.reference, w=self.settings["w"])
        return rows.ravel(), columns.ravel()

    @override
    def get_column_names(self) -> list[str]:
        names, count = super().get_column_names(), len(self.vertices[0])
        parts = product(names[:count], ("real", "imag"))
        return [*(f"{name}_{part}" for name, part in parts), *self.measurements]

    @override
    def get_notes(self, *, in_mm: bool) -> list[str]:
        notes = super().get_notes(in_mm=in_mm)
        if missing := [name for name in DISTANCES if name not in self.measurements]:
            return [f"The paper model lacks the landmarks for {', '.join(missing)}.", *notes]
        return notes

    @override
    def sum_on_grid(self, values: FloatArray) -> xr.DataArray:
        return self._reduce_on_grid(np.add, values)

    @override
    def summarize_selection(self, frequencies: FloatArray) -> xr.DataArray:
        return self._reduce_on_grid(np.maximum, frequencies).rename("selected")

    def _reduce_on_grid(self, reduction: np.ufunc, values: FloatArray) -> xr.DataArray:
        """Combine the values of overlapping windows with `reduction`; NaN outside the windows."""
        coordinates = {axis: self.reference.variables[axis].values for axis in ("y", "x")}
        grid = np.full([len(axis) for axis in coordinates.values()], np.nan)
        grid[self.vertices] = 0
        reduction.at(grid, self.vertices, values[: len(self.vertices[0])])
        return xr.DataArray(grid, coordinates, tuple(coordinates))

    def _get_block_names(self) -> Iterable[str]:
        return (f"μ at {name}" for name in self.landmarks)

    def _describe_columns(self) -> Iterable[tuple[str, str]]:
        offsets = range(-(self.settings["w"] // 2), (self.settings["w"] + 1) // 2)
        for name, dy, dx in product(self.landmarks, offsets, offsets):
            yield f"mu_{name}_x{dx:+}_y{dy:+}", f"near {name}"

    def _compute_blocks(self, study: xr.Dataset, rows: IndexArray) -> Iterable[FloatArray]:
        blocks = iter_field_blocks(study, "mu", rows)
        return [to_real_columns(np.concatenate([block[:, *self.vertices] for block in blocks]))]


class FieldFeatures(FeatureSet):
    """Re μ, Im μ and the log Jacobian of each patch; the aligned landmarks; the distances."""

    candidate_measurements = DISTANCES
    channels = ("mu_real", "mu_imag", "log_jacobian")

    @cached_property
    def patches(self) -> Patches:
        """The patches over which the fields are averaged."""
        return make_field_patches(self.reference)

    def split_channels(self, values: FloatArray) -> FloatArray:
        """Return the field's columns of `values` as (..., channel, patch)."""
        shape = len(self.channels), len(self.patches)
        return values[..., : np.prod(shape)].reshape(*values.shape[:-1], *shape)

    @override
    def sum_on_grid(self, values: FloatArray) -> xr.DataArray:
        return self.patches.to_grid(self.split_channels(values).sum(axis=0))

    def _get_block_names(self) -> Iterable[str]:
        return "μ", "area change", "landmark shape"

    def _describe_columns(self) -> Iterable[tuple[str, str]]:
        centres = self.patches.centres
        nearest = np.abs(centres[:, None] - get_reference_points(self.reference)).argmin(axis=1)
        for channel, (patch, landmark) in product(self.channels, enumerate(nearest)):
            name = self.landmarks[landmark]
            yield f"{channel}_patch{patch}_near_{name}", f"near {name}"
        for name, axis in product(self.landmarks, "xy"):
            yield f"{name}_{axis}", f"near {name}"

    def _compute_blocks(self, study: xr.Dataset, rows: IndexArray) -> Iterable[FloatArray]:
        mu = self.patches.read_means(study, "mu", rows)
        area = self.patches.read_means(study, "log_jacobian", rows) / JACOBIAN_UNIT
        shapes = cephalometry.compute_landmark_shapes(study, rows)
        return mu.real, mu.imag, area, to_real_columns(shapes)

"""Features of the landmarks alone: the conventional cephalometric measurements, size and shape."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import ComplexArray, FloatArray, IndexArray
from qcnb.geometry import as_complex, procrustes
from qcnb.study import get_matched_mask, get_reference_points


class Measurement(NamedTuple):
    """A `formula` of the named `landmarks`. `unit` is "length", "degrees" or "ratio"."""

    formula: Callable[..., FloatArray]
    landmarks: list[str]
    unit: str


def _compute_length(a: ComplexArray, b: ComplexArray) -> FloatArray:
    return np.abs(a - b)


def _compute_angle(a: ComplexArray, vertex: ComplexArray, b: ComplexArray) -> FloatArray:
    return _compute_line_angle(vertex, a, vertex, b)


def _compute_line_angle(
    a: ComplexArray, b: ComplexArray, c: ComplexArray, d: ComplexArray
) -> FloatArray:
    return np.abs(np.angle((b - a) * np.conj(d - c), deg=True))


def _compute_line_distance(point: ComplexArray, a: ComplexArray, b: ComplexArray) -> FloatArray:
    return np.abs(((point - a) * np.conj(b - a)).imag) / np.abs(b - a)


def _compute_hyoid_ratio(
    h: ComplexArray, go: ComplexArray, me: ComplexArray, gn: ComplexArray
) -> FloatArray:
    return _compute_line_distance(h, go, me) / _compute_length(go, gn)


def _compute_anb(s: ComplexArray, n: ComplexArray, a: ComplexArray, b: ComplexArray) -> FloatArray:
    return _compute_angle(s, n, a) - _compute_angle(s, n, b)


def _parse_measurement_names(*names: str) -> dict[str, Measurement]:
    """Read "X-Y" as a length, and "X-Y-Z" as the angle at Y."""
    return {
        name: Measurement(_compute_angle, name.split("-"), "degrees")
        if name.count("-") == 2
        else Measurement(_compute_length, name.split("-"), "length")
        for name in names
    }


MEASUREMENTS: dict[str, Measurement] = {
    **_parse_measurement_names("Ba-N", "S-N", "Ba-S", "Ba-S-N", "Ba-S-PNS"),
    "MP-H": Measurement(_compute_line_distance, ["H", "Go", "Me"], "length"),
    **_parse_measurement_names("Gn-Go-H"),
    "MP-H / Go-Gn": Measurement(_compute_hyoid_ratio, ["H", "Go", "Me", "Gn"], "ratio"),
    **_parse_measurement_names("H-Phw", "u1-PNS", "Va-Tant", "ph1-ph2", "Go-Gn", "ANS-Me"),
    "S-N to Go-Gn": Measurement(_compute_line_angle, ["S", "N", "Go", "Gn"], "degrees"),
    "PNS-ANS to Go-Gn": Measurement(_compute_line_angle, ["PNS", "ANS", "Go", "Gn"], "degrees"),
    **_parse_measurement_names("S-N-A", "S-N-B"),
    "A-N-B": Measurement(_compute_anb, ["S", "N", "A", "B"], "degrees"),
    **_parse_measurement_names("Ar-Go-Gn", "Ar-Go-N", "N-Go-Gn"),
}
DISTANCES: tuple[str, ...] = ("MP-H", "H-Phw", "ph1-ph2")
"""The measurements that the paper adds to its deformation indices."""


def get_available_measurements(study: xr.Dataset) -> list[str]:
    """Return the measurements whose landmarks `study` has. Names count only within a scheme."""
    present = set(study.variables["landmark"].values) if study.attrs.get("scheme") else set()
    return [name for name, spec in MEASUREMENTS.items() if present.issuperset(spec.landmarks)]


def get_length_unit(in_mm: bool) -> str:
    """Return the name of the unit of length."""
    return "mm" if in_mm else "centroid sizes"


def get_matched_points(study: xr.Dataset) -> ComplexArray:
    """Return every subject's matched landmarks as x + iy."""
    return as_complex(study.variables["points"].values[:, get_matched_mask(study)])


def compute_centroid_sizes(study: xr.Dataset) -> FloatArray:
    """Return the root of the matched landmarks' summed squared distances from their centroid."""
    points = get_matched_points(study)
    return np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=1)


def compute_landmark_shapes(study: xr.Dataset, rows: IndexArray) -> ComplexArray:
    """Return the matched landmarks of `rows`, with unit size and rotated to the reference."""
    reference = get_reference_points(study)
    return procrustes(get_matched_points(study)[rows], reference - reference.mean())[0]


def compute_measurements(study: xr.Dataset, names: Sequence[str], *, in_mm: bool) -> FloatArray:
    """Return the measurements `names` of every subject, as (subject, measurement)."""
    points = as_complex(study.variables["points"].values)
    if in_mm:
        points = points * study.variables["mm_per_pixel"].values[:, None]
    else:
        points = points / compute_centroid_sizes(study)[:, None]
    points_by_name = dict(zip(study.variables["landmark"].values, points.T, strict=True))
    values = np.empty((len(points), len(names)))
    for column, name in enumerate(names):
        formula, landmarks, _ = MEASUREMENTS[name]
        with np.errstate(invalid="ignore"):  # A line through two coincident points gives NaN.
            values[:, column] = formula(*(points_by_name[landmark] for landmark in landmarks))
    return values


def measurements(study: xr.Dataset, *, in_mm: bool | None = None) -> pd.DataFrame:
    """Return each subject's conventional measurements, as far as the landmarks allow.

    Parameters
    ----------
    study : xarray.Dataset
    in_mm : bool, optional
        Give lengths in millimetres, or else relative to the centroid size of the matched
        landmarks. By default, in millimetres if every subject has a scale.

    Returns
    -------
    pandas.DataFrame
        One row for each subject. ``attrs["units"]`` holds the unit of each column.
    """
    if in_mm is None:
        in_mm = bool(np.isfinite(study["mm_per_pixel"].values).all())
    names = get_available_measurements(study)
    values = compute_measurements(study, names, in_mm=in_mm)
    table = pd.DataFrame(values, study.indexes["subject"], names)
    table.attrs["units"] = {
        name: MEASUREMENTS[name].unit.replace("length", get_length_unit(in_mm)) for name in names
    }
    return table

"""The subjects of a study that models are trained and tested on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from qcnb.arrays import BoolArray, IndexArray
from qcnb.errors import InputError, format_list
from qcnb.study import scored

MIN_GROUP_SIZE = 5
BLOCK_SIZE = 16
"""The number of subjects whose fields are in memory at one time."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The scored subjects: those with a group that are neither the reference nor a duplicate."""

    rows: IndexArray
    """The subjects' indices in the study."""
    ids: NDArray[np.str_]
    is_case: BoolArray
    clusters: IndexArray
    """An integer label for each subject, equal within a cluster."""
    in_mm: bool
    """Whether every subject has a scale. If not, lengths are relative to centroid size."""


def get_scored_sample(study: xr.Dataset) -> Sample:
    """Return the scored subjects. Raise `InputError` if a group is under `MIN_GROUP_SIZE`."""
    check_study(study)
    sample = make_sample(study, np.flatnonzero(scored(study)))
    check_group_sizes(sample.is_case, sample.clusters, "The study")
    return sample


def make_sample(study: xr.Dataset, rows: IndexArray) -> Sample:
    """Return the subjects at `rows`, without checking their number."""
    ids, groups = (study.variables[name].values[rows].astype(str) for name in ("subject", "group"))
    in_mm = bool(np.isfinite(study.variables["mm_per_pixel"].values[rows]).all())
    return Sample(rows, ids, groups == "case", get_cluster_labels(study, rows), in_mm)


def get_cluster_labels(study: xr.Dataset, rows: IndexArray) -> IndexArray:
    """Return an integer for each of `rows`, equal within a cluster."""
    names = study.variables["cluster"].values[rows].astype(str)
    labels = np.unique(names, return_inverse=True)[1] + len(rows)
    return np.where(names == "", np.arange(len(rows)), labels)


def check_study(study: xr.Dataset) -> None:
    """Raise `InputError` unless `study` is a study with valid groups and unique subject ids."""
    if not isinstance(study, xr.Dataset) or "subject" not in study.dims:
        raise InputError("A model needs a study, from qcnb.open_study or qcnb.register_cohort.")
    if unknown := set(map(str, study.variables["group"].values)) - {"control", "case", ""}:
        raise InputError(
            f'The study has the group {format_list(sorted(unknown))}. Use "control", "case", or "" '
            "for a subject that is not to be scored."
        )
    if not (ids := study.indexes["subject"]).is_unique:
        raise InputError(
            f"The study has {format_list(ids[ids.duplicated()].unique())} more than once, so a "
            "model would be tested on its own training subjects. Select each subject once."
        )


def check_group_sizes(is_case: BoolArray, clusters: IndexArray, sample_name: str) -> None:
    """Raise `InputError` if a group has too few clusters for nested cross-validation."""
    controls, cases = (len(np.unique(clusters[group])) for group in (~is_case, is_case))
    if min(controls, cases) < MIN_GROUP_SIZE:
        raise InputError(
            f"{sample_name} has {controls} control(s) and {cases} case(s), and a model needs at "
            f"least {MIN_GROUP_SIZE} of each. A cluster counts once; the reference, duplicate "
            "images and subjects with no group or OAHI do not count. Add subjects, or fill in "
            "their groups."
        )


def iter_field_blocks(study: xr.Dataset, name: str, rows: IndexArray) -> Iterator[NDArray]:
    """Yield `rows` of the (subject, y, x) variable `name`, `BLOCK_SIZE` subjects at a time."""
    variable = study.variables[name].transpose("subject", "y", "x")
    for start in range(0, len(rows), BLOCK_SIZE):
        block = rows[start : start + BLOCK_SIZE]
        first, last = block.min(), block.max()
        if last - first < 2 * BLOCK_SIZE:  # HDF5 reads a slice faster than a list of rows.
            yield variable[first : last + 1].values[block - first]
        else:
            yield variable[block].values


def check_finite(ids: NDArray[np.str_], features: NDArray) -> None:
    """Raise `InputError`, naming the subjects, if a row of `features` has NaN or infinity."""
    if (is_invalid := ~np.isfinite(features).all(axis=1)).any():
        raise InputError(
            f"The features of subject(s) {format_list(ids[is_invalid], quote='')} are not finite: "
            "two landmarks may coincide. Correct the landmarks and register again."
        )

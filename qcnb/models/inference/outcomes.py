"""A numeric column of a study as a continuous outcome, and its transform."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from qcnb.arrays import FloatArray
from qcnb.cohort.types import is_sleep_index
from qcnb.errors import InputError, format_list
from qcnb.models.covariates import get_covariate_names
from qcnb.models.sample import MIN_GROUP_SIZE, Sample, check_study, make_sample
from qcnb.study import scored
from qcnb.study.access import get_variable_name


@dataclass(frozen=True)
class Outcome:
    """The `name` of a study's variable and its `unit`, which is "" if unknown.

    The transform depends on the name alone, so it learns nothing from any subject.
    """

    name: str
    unit: str = ""

    @property
    def is_logarithmic(self) -> bool:
        """Whether the outcome is a sleep index: a right-skewed rate that can be zero."""
        return is_sleep_index(self.name)

    @property
    def label(self) -> str:
        """The transformed outcome as text, such as "log(1 + oahi)"."""
        return f"log(1 + {self.name})" if self.is_logarithmic else self.name

    def transform(self, values: ArrayLike) -> FloatArray:
        """Return `values` on the scale on which models are fitted."""
        values = np.asarray(values, float)
        return np.log1p(values) if self.is_logarithmic else values

    def inverse_transform(self, values: ArrayLike) -> FloatArray:
        """Return fitted `values` in the outcome's unit. A sleep index is at least 0."""
        values = np.asarray(values, float)
        return np.expm1(np.maximum(values, 0)) if self.is_logarithmic else values


def read_outcome(study: xr.Dataset, name: str) -> tuple[Outcome, Sample, FloatArray]:
    """Return the outcome `name`, the subjects that have a value, and their untransformed values.

    A subject needs no group. The reference and duplicates are excluded.
    """
    check_study(study)
    names = {get_variable_name(each.lower()): each for each in get_covariate_names(study)}
    if (key := get_variable_name(name.lower())) not in names:
        raise InputError(
            f"The study has no column {name}; it has {', '.join(names.values()) or 'none'}. "
            "Add the column with --keep when registering."
        )
    column = study[names[key]].to_series().replace("", np.nan)
    outcome = Outcome(names[key], study[names[key]].attrs.get("units", ""))
    values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    is_valid = np.isfinite(values) & ((values >= 0) | (not outcome.is_logarithmic))
    if len(invalid := column[column.notna() & ~is_valid]):
        kind = "non-negative" if outcome.is_logarithmic else "finite"
        raise InputError(
            f"The outcome {outcome.name} must be a {kind} "
            f'number, but is "{invalid.iloc[0]}" for subject {invalid.index[0]} (invalid for '
            f"{format_list(invalid.index, quote='')}). Correct them or choose another column."
        )
    groups = np.where(is_valid, "case", "")
    rows = np.flatnonzero(scored(study.assign_coords(group=("subject", groups))))
    sample = make_sample(study, rows)
    cluster_count, value_count = len(np.unique(sample.clusters)), len(np.unique(values[rows]))
    if cluster_count < 2 * MIN_GROUP_SIZE or value_count < 2:
        raise InputError(
            f"The outcome {outcome.name} has {value_count} distinct value(s) in {cluster_count} "
            f"subject(s); at least 2 values and {2 * MIN_GROUP_SIZE} subjects are needed. A "
            "cluster counts once."
        )
    return outcome, sample, values[rows]

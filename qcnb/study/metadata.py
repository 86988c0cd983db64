"""The parts of a study that are known before registration."""

import json
from typing import Any

import numpy as np
import xarray as xr

from qcnb.cohort.types import Cohort
from qcnb.errors import InputError
from qcnb.study.image_check import InvertedImage, hash_image
from qcnb.study.normalization import normalize_study
from qcnb.study.records import ReferenceData
from qcnb.study.variables import VARIABLE_SPECS, get_variable_name


def build_metadata(reference: xr.Dataset, cohort: Cohort) -> xr.Dataset:
    """Build a study without the variables that registration computes."""
    reference_data = ReferenceData.from_dataset(reference)

    def get_columns(*names: str) -> dict[str, Any]:
        return {name: ("subject", [getattr(subject, name) for subject in cohort]) for name in names}

    metadata = reference.assign_coords(
        subject=[subject.id for subject in cohort],
        **get_columns("group", "cluster", "duplicate_of"),
    ).assign(
        points=(("subject", "landmark", "xy"), np.array([subject.points for subject in cohort])),
        source=(("subject", "landmark"), np.array([subject.sources for subject in cohort])),
        fingerprint=("subject", [reference_data.compute_fingerprint(one) for one in cohort]),
        image_hash=("subject", [hash_image(subject.film) for subject in cohort]),
        inverted=("subject", [isinstance(subject.film, InvertedImage) for subject in cohort]),
        accepted=("subject", [subject.id in cohort.accept for subject in cohort]),
        **get_columns("mm_per_pixel", "scale_source", "mirrored"),
    )
    for column in dict.fromkeys(name for subject in cohort for name in subject.covariates):
        name = get_variable_name(column)
        if name in metadata.variables or name in VARIABLE_SPECS:
            raise InputError(f'The kept column "{column}" has a name that a study uses. Rename it.')
        attributes = {"long_name": column} if name != column else {}
        if units := cohort.covariate_units.get(column):
            attributes["units"] = units
        values = np.array([one.covariates.get(column, np.nan) for one in cohort], object)
        metadata.coords[name] = ("subject", values, attributes)
    metadata.attrs.update(synthetic=int(cohort.synthetic), skipped=json.dumps(dict(cohort.skipped)))
    return normalize_study(metadata)

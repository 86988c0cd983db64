"""Restoring a study's canonical form after xarray operations, or after reading an older format."""

from typing import cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from qcnb.arrays import BoolArray
from qcnb.errors import InputError, format_list
from qcnb.study.variables import COVARIATE_SPECS, VARIABLE_SPECS, VariableSpec, get_variable_name

_SHARED_VARIABLES = ("reference_points", "reference_film")
_FORMAT_2_DEFAULTS = {"image_hash": "", "inverted": False, "accepted": False, "source": "manual"}


def scored(study: xr.Dataset) -> BoolArray:
    """Return the mask of the subjects that models are trained and scored on.

    It is computed from the current groups, so it stays correct after they are reassigned.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    ndarray of bool, shape (subject,)
        True for a subject that has a group and is neither the reference nor a duplicate.
    """
    ids, groups, original_ids = (
        study.variables[name].values for name in ("subject", "group", "duplicate_of")
    )
    is_reference = ids == study.attrs["reference"]
    # If the reference is a duplicate, its original has mu = 0 too.
    is_reference |= pd.Index(ids).isin(original_ids[is_reference])
    return (_convert_to_text(groups) != "") & (original_ids == "") & ~is_reference


def get_covariate_variables(study: xr.Dataset) -> list[str]:
    """Return the names of the coordinates on `subject` that are not a study's own variables."""
    return [
        str(name)
        for name in study.coords
        if study.variables[name].dims == ("subject",) and name not in VARIABLE_SPECS
    ]


def get_attributes(name: str) -> dict[str, str]:
    """Return the netCDF attributes of one of a study's own variables."""
    return _format_attributes(VARIABLE_SPECS[name])


def normalize_study(study: xr.Dataset) -> xr.Dataset:
    """Return a study in the form that `register_cohort` gives. It reads no data from disk.

    This restores the dimensions and types that `Dataset.where` changes, recomputes the `scored`
    coordinate, describes added covariates, and adds the variables that format 1 lacks.

    Parameters
    ----------
    study : xarray.Dataset
        A study, possibly edited.

    Returns
    -------
    xarray.Dataset
        A shallow copy, which shares the arrays that needed no change.
    """
    if not isinstance(study, xr.Dataset) or "subject" not in study.dims:
        raise InputError("A study is needed here, from qcnb.open_study or qcnb.register_cohort.")
    if not study.sizes["subject"]:
        raise InputError("The study has no subjects left. Check the selection.")
    if (is_masked := study.variables["points"].isnull().all(["landmark", "xy"]).values).any():
        raise InputError(
            f"The study's values are NaN for {format_list(study.indexes['subject'][is_masked])}. "
            "Select subjects with study.where(..., drop=True)."
        )
    covariate_names = get_covariate_variables(study)
    variables = {}
    for key, variable in study.variables.items():
        name = str(key)
        if name in covariate_names:
            name, variable = get_variable_name(name), _normalize_covariate(name, variable)
            if name != key and (name in VARIABLE_SPECS or name in study.variables):
                raise InputError(f'The covariate "{key}" would be stored as "{name}". Rename it.')
        elif name in VARIABLE_SPECS:
            variable = _normalize_variable(name, variable)
        variables[name] = variable
    for name, default in _FORMAT_2_DEFAULTS.items():
        dimensions = ("subject", "landmark") if name == "source" else ("subject",)
        values = np.full([study.sizes[dimension] for dimension in dimensions], default)
        variables.setdefault(name, xr.Variable(dimensions, values, get_attributes(name)))
    variables["scored"] = xr.Variable("subject", scored(study), get_attributes("scored"))
    data_names = {*study.data_vars, *_FORMAT_2_DEFAULTS} - {"scored"}
    return xr.Dataset(
        {name: variable for name, variable in variables.items() if name in data_names},
        {name: variable for name, variable in variables.items() if name not in data_names},
        study.attrs,
    )


def _normalize_variable(name: str, variable: xr.Variable) -> xr.Variable:
    if name in _SHARED_VARIABLES:
        variable = variable.isel(subject=0, missing_dims="ignore")
    if (dtype := VARIABLE_SPECS[name].dtype) is not None and variable.dtype != dtype:
        variable = variable.astype(dtype)
    elif VARIABLE_SPECS[name].units is None and variable.dtype.kind != "U":
        variable = xr.Variable(variable.dims, _convert_to_text(variable.values), variable.attrs)
    variable = variable.copy(deep=False)
    variable.attrs = get_attributes(name) | variable.attrs
    return variable


def _normalize_covariate(name: str, variable: xr.Variable) -> xr.Variable:
    values = np.asarray(variable.values)
    if values.dtype.kind not in "biufU":
        is_numeric = pd.api.types.infer_dtype(values) in (
            "integer",
            "floating",
            "mixed-integer-float",
        )
        values = (
            np.where(pd.isna(values), np.nan, values).astype(float)
            if is_numeric
            else _convert_to_text(values)
        )
    spec = COVARIATE_SPECS.get(name, VariableSpec(name))
    if values.dtype.kind == "U":
        spec = spec._replace(units=None)
    attributes = _format_attributes(spec) | variable.attrs | {"role": "covariate"}
    return xr.Variable("subject", values, attributes)


def _convert_to_text(values: NDArray) -> NDArray[np.str_]:
    """Return `values` as strings, with "" for a missing value."""
    values = np.asarray(values)
    return cast(NDArray[np.str_], np.where(pd.isna(values), "", values.astype(str)))


def _format_attributes(spec: VariableSpec) -> dict[str, str]:
    return {"long_name": spec.long_name, "units": spec.units or "1"}

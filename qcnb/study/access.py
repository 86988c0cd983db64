"""Opening, saving and reading a study. This module imports no compiled registration code."""

import json
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from qcnb.arrays import BoolArray, ComplexArray
from qcnb.geometry import GridMesh, as_complex
from qcnb.io.netcdf import open_dataset, write_dataset
from qcnb.io.output import PathLike
from qcnb.study.normalization import get_covariate_variables, normalize_study
from qcnb.study.variables import get_variable_name as get_variable_name

_REFERENCE_VARIABLES = {"reference_points", "reference_film", "landmark", "matched", "xy", "y", "x"}
_REFERENCE_ATTRIBUTES = ("reference", "scheme", "settings", "algorithm")


def open_study(path: PathLike) -> xr.Dataset:
    """Open a saved study of any format version.

    Parameters
    ----------
    path : path-like
        A file from `register_cohort` or `save_study`.

    Returns
    -------
    xarray.Dataset
        The study. Its variables on (subject, y, x) stay on disk until they are used, so the file
        stays open until ``study.close()``.
    """
    stored = open_dataset(path, kind="study")
    study = normalize_study(stored)
    study.set_close(stored.close)
    return study


def save_study(study: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a study as one netCDF file, atomically.

    Parameters
    ----------
    study : xarray.Dataset
        A study, or a selection of its subjects.
    path : path-like
        The file to write.
    overwrite : bool
        Allow an existing file to be replaced.

    Returns
    -------
    None
    """
    write_dataset(normalize_study(study), path, kind="study", overwrite=overwrite)


def get_matched_mask(study: xr.Dataset) -> BoolArray:
    """Return the mask of the landmarks that constrain the maps.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a model.

    Returns
    -------
    ndarray of bool, shape (landmark,)
        False for a landmark that is used only in distances.
    """
    return study.variables["matched"].values.astype(bool)


def get_matched_names(study: xr.Dataset) -> NDArray[np.str_]:
    """Return the names of the landmarks that constrain the maps.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a model.

    Returns
    -------
    ndarray of str
    """
    return study.variables["landmark"].values[get_matched_mask(study)].astype(str)


def get_reference_points(study: xr.Dataset) -> ComplexArray:
    """Return the positions of the reference's matched landmarks.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a model.

    Returns
    -------
    ndarray of complex
        x + iy, in the reference's pixels.
    """
    points = study.variables["reference_points"].isel(subject=0, missing_dims="ignore")
    return as_complex(points.values[get_matched_mask(study)])


def get_mesh(study: xr.Dataset) -> GridMesh:
    """Return the mesh of the study's `(y, x)` grid.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a model.

    Returns
    -------
    GridMesh
        In the reference's pixels.
    """
    x, y = study.variables["x"].values, study.variables["y"].values
    return GridMesh((len(y), len(x)), (x[-1] - x[0]) / (len(x) - 1), complex(x[0], y[0]))


def get_subject_table(study: xr.Dataset, names: Iterable[Hashable]) -> pd.DataFrame:
    """Return variables on the `subject` dimension as a table.

    Parameters
    ----------
    study : xarray.Dataset
        A study.
    names : iterable of str
        The variables, which become the columns.

    Returns
    -------
    pandas.DataFrame
        Indexed by subject id.
    """
    columns = {name: study.variables[name].values for name in names}
    return pd.DataFrame(columns, study.indexes["subject"])


def covariates(study: xr.Dataset) -> pd.DataFrame:
    """Return the covariates: age, sex, BMI, sleep indices, kept columns and added coordinates.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    pandas.DataFrame
        Indexed by subject id.
    """
    return get_subject_table(study, get_covariate_variables(study))


def get_skipped_subjects(study: xr.Dataset) -> dict[str, str]:
    """Return the subjects that were left out at the user's request.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    dict of str to str
        The problem codes of each subject id, separated by "; ".
    """
    return json.loads(study.attrs["skipped"])


def extract_reference(study: xr.Dataset) -> xr.Dataset:
    """Return what is needed to register a new subject, without any other subject's data.

    Parameters
    ----------
    study : xarray.Dataset
        A study or a model.

    Returns
    -------
    xarray.Dataset
        The reference's landmarks and image, the grid and the settings, in memory.
    """
    reference = study.drop_vars(study.variables.keys() - _REFERENCE_VARIABLES)
    reference = reference.isel(subject=0, missing_dims="ignore").compute()
    reference.attrs = {name: study.attrs[name] for name in _REFERENCE_ATTRIBUTES}
    return reference

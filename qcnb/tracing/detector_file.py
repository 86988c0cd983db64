"""A detector as an `xarray.Dataset`, and its netCDF file."""

from collections.abc import Iterable
from dataclasses import fields
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.detection import Detector
from qcnb.errors import InputError, format_list
from qcnb.io.netcdf import open_dataset, write_dataset
from qcnb.io.output import PathLike

type DetectorLike = xr.Dataset | PathLike

# Lengths are relative to the RMS radius of the landmarks, so every parameter has the unit 1.
_LONG_NAMES = {
    "mean_shape": "mean landmark positions, in RMS radii",
    "shape_precision": "precision matrix of the shape prior",
    "coarse_templates": "weights of the coarse linear discriminants",
    "fine_templates": "weights of the fine linear discriminants",
    "regressors": "weights of the regressions from descriptor to offset",
    "tracing_count": "number of traced training images",
    "search_templates": "weights of the whole object's linear discriminant, by tilt",
    "search_angles": "searched tilts, in radians",
    "relative_radius": "RMS radius of the landmarks over the square root of the image's area",
    "symmetric": "whether the object resembles its reflection",
    "min_score": "score threshold below which an image has no object",
    "typical_score": "expected score of an unseen image",
    "landmark_errors": "expected error, in RMS radii",
    "typical_spreads": "mean uncalibrated uncertainty, in RMS radii",
}


def encode_detector(parameters: Detector, landmarks: Iterable[str]) -> xr.Dataset:
    """Return a data set with a variable for each field of `parameters`."""
    names = np.array(list(landmarks), object)
    detector = xr.Dataset(coords={"landmark": ("landmark", names, {"long_name": "landmark name"})})
    for field in fields(parameters):
        values = np.asarray(getattr(parameters, field.name))
        dimensions = [f"{field.name}_axis_{axis}" for axis in range(values.ndim)]
        if values.shape[:1] == names.shape and not field.name.startswith("search"):
            dimensions[0] = "landmark"
        long_name = _LONG_NAMES.get(field.name, field.name.replace("_", " "))
        detector[field.name] = dimensions, values, {"long_name": long_name, "units": "1"}
    return detector


def decode_detector(detector: xr.Dataset) -> Detector:
    """Return the array-level detector that `encode_detector` stored."""
    names = [field.name for field in fields(Detector)]
    if missing := [name for name in names if name not in detector.variables]:
        raise InputError(
            f"The data set is not a qcnb detector: it has no {format_list(missing, max_count=3)}. "
            "Pass the result of train_detector or open_detector."
        )
    arrays: dict[str, Any] = {name: detector.variables[name].values for name in names}
    return Detector(
        **{name: array if array.ndim else array.item() for name, array in arrays.items()}
    )


def get_landmark_names(detector: xr.Dataset) -> list[str]:
    """Return the names of the landmarks that `detector` places."""
    return [str(name) for name in detector.variables["landmark"].values]


def resolve_detector(detector: DetectorLike) -> xr.Dataset:
    """Return `detector`, after opening it if it is a path."""
    if not isinstance(detector, xr.Dataset):
        return open_detector(detector)
    decode_detector(detector)
    return detector


def get_error_table(detector: xr.Dataset) -> pd.DataFrame:
    """Return the cross-validated error of each landmark.

    Parameters
    ----------
    detector : xarray.Dataset
        The result of `train_detector` or `open_detector`.

    Returns
    -------
    pandas.DataFrame
        `landmark`; `error`, the mean distance between a traced point and its detection by a
        detector that was not trained on that tracing (NaN if only one image has the point);
        `unit`, "mm" if every traced image has a scale, else "px"; and `traced_count`.
    """
    errors = detector["validation_error"]
    return pd.DataFrame(
        {
            "landmark": get_landmark_names(detector),
            "error": errors.values,
            "unit": errors.attrs["units"],
            "traced_count": detector["traced_count"].values,
        }
    )


def save_detector(detector: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a detector to a netCDF file, which holds no image, subject id or path.

    Parameters
    ----------
    detector : xarray.Dataset
        The result of `train_detector`.
    path : path-like
        The file to write.
    overwrite : bool
        Replace an existing file.
    """
    decode_detector(detector)
    write_dataset(detector, path, kind="detector", overwrite=overwrite)


def open_detector(path: PathLike | IO[bytes]) -> xr.Dataset:
    """Read a detector into memory.

    Parameters
    ----------
    path : path-like or binary file
        A file from `save_detector` or `qcnb detect`.

    Returns
    -------
    xarray.Dataset
        The detector.

    Raises
    ------
    InputError
        If the file is missing, damaged, of another kind or of a newer format.
    """
    with open_dataset(path, kind="detector") as detector:
        return resolve_detector(detector.load())

"""The principal modes of a study's shape variation."""

import numpy as np
import xarray as xr

from qcnb.geometry import procrustes, rms_radius
from qcnb.models.features.cephalometry import get_matched_points
from qcnb.models.sample import check_study
from qcnb.study import get_matched_names, get_reference_points

_MODE_COUNT = 3


def compute_shape_modes(study: xr.Dataset) -> xr.Dataset:
    """Return the first three principal components of the Procrustes-aligned landmarks.

    Parameters
    ----------
    study : xarray.Dataset
        All subjects but duplicates are used, without their groups.

    Returns
    -------
    xarray.Dataset
        `mean_shape` (by landmark, x + iy in grid coordinates), `vector` (by mode and landmark: the
        displacement of one standard deviation), `variance_fraction` (by mode) and `score` (by
        subject and mode, in standard deviations).
    """
    check_study(study)
    rows = np.flatnonzero(study.variables["duplicate_of"].values == "")
    reference = get_reference_points(study)
    shapes = procrustes(get_matched_points(study)[rows], reference - reference.mean())[0]
    shapes *= rms_radius(reference) * np.sqrt(len(reference))
    mean = shapes.mean(axis=0)
    u, singular_values, vh = np.linalg.svd((shapes - mean).view(float), full_matrices=False)
    count = min(_MODE_COUNT, 2 * len(reference) - 4, len(rows) - 1)
    # The largest coordinate of each mode is made positive, so that the sign is reproducible.
    signs = np.sign(vh[np.arange(count), np.abs(vh[:count]).argmax(axis=1)])
    deviations = signs * singular_values[:count] / np.sqrt(len(rows) - 1)
    variances = singular_values**2
    return xr.Dataset(
        {
            "mean_shape": ("landmark", mean + reference.mean()),
            "vector": (("mode", "landmark"), (deviations[:, None] * vh[:count]).view(complex)),
            "variance_fraction": ("mode", variances[:count] / (variances.sum() or 1)),
            "score": (("subject", "mode"), signs * u[:, :count] * np.sqrt(len(rows) - 1)),
        },
        {
            "mode": np.arange(1, count + 1),
            "landmark": get_matched_names(study),
            "subject": study.indexes["subject"][rows],
            "group": ("subject", study.variables["group"].values[rows]),
        },
        {"synthetic": study.attrs.get("synthetic", 0)},
    )

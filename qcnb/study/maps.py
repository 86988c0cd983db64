"""Reconstructing a subject's map from a study."""

import numpy as np
import xarray as xr

from qcnb.geometry import Similarity
from qcnb.registration import QuasiConformalMap
from qcnb.study.access import get_matched_mask, get_mesh


def subject_map(study: xr.Dataset, subject: str) -> QuasiConformalMap:
    """Return the map from the study's reference to one of its subjects.

    Parameters
    ----------
    study : xarray.Dataset
        A study.
    subject : str
        The subject id.

    Returns
    -------
    QuasiConformalMap
    """
    record, matched = study.sel(subject=subject), get_matched_mask(study)
    return QuasiConformalMap(
        get_mesh(study),
        record["displacement"].values,
        Similarity(record["pose_scale"].item(), record["pose_shift"].item()),
        relaxed=np.flatnonzero(record["relaxed"].values[matched]).tolist(),
        residuals=record["residual"].values[matched],
        converged=bool(record["converged"]),
        similarity=(float(record["similarity_before"]), float(record["similarity_after"])),
    )

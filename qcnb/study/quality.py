"""The quality of each subject's registration, as tables for the CLI, report and dashboard."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from qcnb.cohort.problem_codes import ProblemCode
from qcnb.study.access import get_skipped_subjects, get_subject_table

_IMAGE_PROBLEM_CODES = (
    ProblemCode.IMAGE_MISMATCH,
    ProblemCode.BLANK_IMAGE,
    ProblemCode.IMAGE_UNREADABLE,
)
_QUALITY_VARIABLES = (
    *("group", "duplicate_of", "max_mu", "folds", "converged"),
    *("similarity_before", "similarity_after", "mirrored", "inverted", "accepted"),
)


def convert_residuals(study: xr.Dataset) -> tuple[NDArray[np.float64], NDArray[np.str_]]:
    """Convert the landmark residuals to millimetres, for each subject that has a scale.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    residuals : ndarray of shape (subject, landmark)
        NaN for landmarks that are not matched.
    units : ndarray of str, shape (subject,)
        "mm"; without a scale, "px" if the study has images and "units" if it has none.
    """
    scales = study.variables["mm_per_pixel"].values
    has_scale = np.isfinite(scales)
    residuals = study.variables["residual"].transpose("subject", "landmark").values
    fallback_unit = "px" if "film" in study else "units"
    return (
        residuals * np.where(has_scale, scales, 1)[:, None],
        np.where(has_scale, "mm", fallback_unit),
    )


def get_relaxed_table(study: xr.Dataset) -> pd.DataFrame:
    """List the landmarks that the registration had to relax.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    pandas.DataFrame
        A row for each relaxed landmark of each subject: `subject`, `group`, `landmark`,
        `residual` and its `unit`.
    """
    rows, columns = np.nonzero(_get_relaxed_mask(study))
    residuals, units = convert_residuals(study)
    return pd.DataFrame(
        {
            "subject": study.variables["subject"].values[rows],
            "group": study.variables["group"].values[rows],
            "landmark": study.variables["landmark"].values[columns],
            "residual": residuals[rows, columns],
            "unit": units[rows],
        }
    )


def get_quality_table(study: xr.Dataset) -> pd.DataFrame:
    """Summarize each subject's registration.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    pandas.DataFrame
        Indexed by subject, in the study's order. It has the study's `group`, `duplicate_of`,
        `max_mu`, `folds`, `converged`, `similarity_before`, `similarity_after`, `mirrored`,
        `inverted` and `accepted`; and `is_reference`, `max_residual` with its `residual_unit`,
        `relaxed_landmarks` (names, comma-separated) and `warning` (empty if there is none).
    """
    table = get_subject_table(study, _QUALITY_VARIABLES)
    residuals, units = convert_residuals(study)
    landmarks = study.variables["landmark"].values
    table["is_reference"] = table.index == study.attrs["reference"]
    table["max_residual"] = np.fmax.reduce(residuals, axis=1)
    table["residual_unit"] = units
    table["relaxed_landmarks"] = [", ".join(landmarks[mask]) for mask in _get_relaxed_mask(study)]
    table["warning"] = [_format_warning(row) for row in table.to_dict("records")]
    return table


def _get_relaxed_mask(study: xr.Dataset) -> NDArray[np.bool_]:
    return study.variables["relaxed"].transpose("subject", "landmark").values.astype(bool)


def _format_warning(row: dict) -> str:
    sentences = []
    if row["folds"]:
        sentences.append(f"The map has {row['folds']:g} folded triangles.")
    if row["relaxed_landmarks"]:
        sentences.append(
            f"No smooth map could match {row['relaxed_landmarks']}. Check the landmarks."
        )
    if not row["converged"]:
        sentences.append("The registration did not converge.")
    if row["accepted"]:
        sentences.append("The user accepted this subject despite the checks.")
    if row["duplicate_of"]:
        sentences.append(f"The image duplicates that of {row['duplicate_of']}, and is not scored.")
    return " ".join(sentences)


def describe_image_check(study: xr.Dataset) -> list[str]:
    """Describe what the image check changed, or was told to ignore.

    Parameters
    ----------
    study : xarray.Dataset
        A study.

    Returns
    -------
    list of str
        A sentence each for the inverted, the accepted and the skipped subjects, if there are any.
    """
    ids, skipped = study.variables["subject"].values, get_skipped_subjects(study)
    ids_by_label = {
        "Inverted, because the image is a negative": ids[study["inverted"].values.astype(bool)],
        "Accepted by the user": ids[study["accepted"].values.astype(bool)],
    }
    for code in _IMAGE_PROBLEM_CODES:
        ids_by_label[f"Left out ({code})"] = np.array(
            [key for key in skipped if skipped[key] == code]
        )
    return [f"{label}: {', '.join(named)}." for label, named in ids_by_label.items() if len(named)]

"""The report's tables: their CSV data and their formatted text."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.cohort.types import LANDMARK_SOURCES
from qcnb.errors import format_list
from qcnb.figures.report.characteristics import (
    build_characteristics_table,
    format_summaries,
    get_group_headers,
)
from qcnb.figures.report.shell import Table, format_p_value, format_signed
from qcnb.figures.results import METRIC_NAMES
from qcnb.models import Comparison, format_interval, measurements
from qcnb.models.covariates import get_confounders, get_covariate_names, get_decimals
from qcnb.models.inference.findings import get_full_name
from qcnb.models.sample import get_scored_sample
from qcnb.study import covariates, get_relaxed_table, get_subject_table, scored


def build_report_tables(
    comparison: Comparison, landmarks: pd.DataFrame, measurement_differences: pd.DataFrame
) -> dict[str, Table]:
    """Return the tables, by the stem of their CSV file."""
    study = comparison.study
    sample = get_scored_sample(study)
    names = [*get_covariate_names(study), *get_adjustment_covariates(comparison)]
    units = {name: study[name].attrs.get("units", "") for name in get_covariate_names(study)}
    values = measurements(study, in_mm=sample.in_mm)
    named_values = values.rename(
        columns={name: f"{name} ({unit})" for name, unit in values.attrs["units"].items()}
    )
    if not values.empty:
        named_values = pd.concat([study["group"].to_series(), named_values], axis=1).reset_index()
    return {
        "covariates-by-group": build_characteristics_table(
            get_confounders(study, names).iloc[sample.rows], sample.is_case, units
        ),
        "landmark-differences": build_landmark_table(landmarks, study.attrs["scheme"]),
        "measurements-by-group": _build_measurement_table(study, measurement_differences),
        "landmark-sources": _build_source_table(study),
        "models": _build_model_table(comparison),
        "added-value": _build_added_value_table(comparison),
        "paired-comparisons": _build_paired_table(comparison),
        "sensitivity-by-severity": _build_severity_table(comparison),
        "relaxed-points": _build_relaxed_table(study),
        "subjects": Table(_build_subject_table(study, comparison)),
        "scores": Table(comparison.scores.reset_index()),
        "measurements": Table(named_values),
        "roc": Table(_concat_by_model({model: result.roc for model, result in comparison.items()})),
    }


def get_adjustment_covariates(comparison: Comparison) -> list[str]:
    """Return the covariates that `comparison` checked, for which the report's tests adjust."""
    return list(comparison["covariates"].features) if "covariates" in comparison else []


def format_landmark_name(landmark: str, scheme: str) -> str:
    """Return "Pogonion (Pog)" for "Pog", or `landmark` itself if it has no full name."""
    name = get_full_name(landmark, scheme)
    return landmark if name == landmark else f"{name} ({landmark})"


def build_landmark_table(landmarks: pd.DataFrame, scheme: str) -> Table:
    """Return the table of `compare_shapes`, largest distance first."""
    data = landmarks[["dx", "dy", "distance", "p_value"]].sort_values("distance", ascending=False)
    rows = [
        (
            format_landmark_name(name, scheme),
            *(format_signed(value, 1) for value in (dx, dy)),
            f"{distance:.1f}",
            format_p_value(p),
        )
        for name, dx, dy, distance, p in data.itertuples()
    ]
    headers = ["Landmark", "Forward" if scheme else "Right", "Down", "Distance", "Corrected p"]
    data = data.assign(unit=landmarks.attrs["unit"]).reset_index()
    return Table(data, pd.DataFrame(rows, columns=headers))


def _build_measurement_table(study: xr.Dataset, differences: pd.DataFrame) -> Table:
    sample = get_scored_sample(study)
    in_mm = "mm" in differences["unit"].values
    values = measurements(study, in_mm=in_mm).iloc[sample.rows]
    rows = []
    for name, unit, *estimate, p in differences.itertuples():
        difference, low, high = (
            format_signed(each, get_decimals(values[name])) for each in estimate
        )
        interval = f"{difference} ({low} to {high})" if pd.notna(p) else difference
        cells = format_summaries(values[name], [~sample.is_case, sample.is_case])
        rows.append((f"{name} ({unit})", *cells, interval, format_p_value(p)))
    kind = "Adjusted difference" if differences.attrs["covariates"] else "Difference"
    headers = ["Measurement", *get_group_headers(sample.is_case), f"{kind} (95% CI)", "Corrected p"]
    formatted = pd.DataFrame(rows, columns=headers)
    data = differences.reset_index()
    return Table(data.assign(control=formatted.iloc[:, 1], case=formatted.iloc[:, 2]), formatted)


def _build_source_table(study: xr.Dataset) -> Table:
    """Count the scored subjects' landmarks by source and group. Released studies have no source."""
    if "source" not in study or "landmark" not in study["source"].dims:
        return Table(pd.DataFrame())
    sample = get_scored_sample(study)
    sources = study["source"].values[sample.rows]
    rows = [
        (
            source,
            *(int(np.sum(sources[mask] == source)) for mask in (~sample.is_case, sample.is_case)),
        )
        for source in LANDMARK_SOURCES
    ]
    data = pd.DataFrame(rows, columns=["source", "control", "case"])
    return Table(data, data.astype(str).set_axis(["Source", "In controls", "In cases"], axis=1))


def _concat_by_model(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(by_model, names=["model"]).reset_index("model")


def _build_model_table(comparison: Comparison) -> Table:
    data = comparison.table.reset_index()
    formatted = comparison.summary[list(METRIC_NAMES)].rename(columns=METRIC_NAMES)
    formatted = formatted.reset_index(names="Model")
    if "p_value" in data:
        formatted["p"] = data["p_value"].map(format_p_value)
    return Table(data, formatted)


def _build_added_value_table(comparison: Comparison) -> Table:
    data = comparison.added_value
    rows = [
        (
            model,
            f"{baseline:.2f}",
            f"{auc:.2f}",
            format_interval(*gain, signed=True),
            format_p_value(p),
        )
        for model, *gain, p, auc, baseline in data.itertuples()
    ]
    headers = ["Model", "Covariates", "Shape + covariates", "Gain", "p"]
    return Table(data.reset_index(), pd.DataFrame(rows, columns=headers))


def _build_paired_table(comparison: Comparison) -> Table:
    data = comparison.differences
    rows = [
        (model, against, format_interval(*estimate, signed=True), format_p_value(p))
        for model, against, *estimate, p in data.itertuples(index=False)
    ]
    return Table(data, pd.DataFrame(rows, columns=["Model", "Against", "Difference", "p"]))


def _build_severity_table(comparison: Comparison) -> Table:
    data = _concat_by_model(
        {model: result.by_severity.reset_index() for model, result in comparison.items()}
    )
    rows: dict[str, dict[str, str]] = {model: {"Model": model} for model in comparison}
    for model, severity, cases, *estimate in data.itertuples(index=False):
        rows[model][f"{severity.capitalize()} (n = {cases})"] = format_interval(*estimate)
    return Table(data, pd.DataFrame(rows.values()))


def _build_relaxed_table(study: xr.Dataset) -> Table:
    data = get_relaxed_table(study).rename(columns={"residual": "miss"})
    rows = [
        (
            name,
            *(str(np.sum(part["group"] == group)) for group in ("control", "case")),
            f"{part['miss'].median():.3g} {unit} (at most {part['miss'].max():.3g})",
            format_list(
                part.sort_values("miss", ascending=False)["subject"], quote="", max_count=5
            ),
        )
        for (name, unit), part in data.groupby(["landmark", "unit"], sort=False)
    ]
    headers = ["Landmark", "Controls", "Cases", "Median residual", "Subjects, largest first"]
    return Table(data, pd.DataFrame(rows, columns=headers))


def get_subject_statuses(study: xr.Dataset) -> pd.Series:
    """Return "scored", or the reason for exclusion, for each subject, including skipped ones."""
    ids = study.indexes["subject"]
    reasons = {
        "scored": scored(study),
        "the reference": ids == study.attrs["reference"],
        "duplicate image": study["duplicate_of"].values != "",
        "no group": study["group"].values == "",
    }
    status = np.select(list(reasons.values()), list(reasons), "duplicate image")
    skipped = {
        name: f"skipped: {reason}" for name, reason in json.loads(study.attrs["skipped"]).items()
    }
    return pd.Series(dict(zip(ids, status.tolist(), strict=True)) | skipped, name="status")


def _build_subject_table(study: xr.Dataset, comparison: Comparison) -> pd.DataFrame:
    status = get_subject_statuses(study)
    is_training_only = (status == "scored") & ~status.index.isin(comparison.scores.index)
    names = ["group", "cluster", "duplicate_of", "mirrored", "mm_per_pixel", "max_mu", "folds"]
    names += ["converged"]
    if "film" in study:
        names += ["similarity_before", "similarity_after", "inverted", "accepted"]
    details = get_subject_table(study, names)
    status = status.mask(is_training_only, "trained on")
    table = pd.concat([status, details.astype(object), covariates(study)], axis=1)
    return table.reset_index(names="subject", allow_duplicates=True)

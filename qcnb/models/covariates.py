"""The covariates of a study: selection, typing, and their summary by group."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray, FloatArray
from qcnb.cohort.types import is_sleep_index
from qcnb.errors import InputError
from qcnb.models.sample import check_study
from qcnb.study import covariates, get_matched_mask, normalize_study
from qcnb.study.access import get_variable_name

ACQUISITION_VARIABLES = ("mm_per_pixel", "scale_source", "mirrored", "inverted", "source")
"""Study variables that identify a device or a tracing method. They confound where they vary."""
MAX_CATEGORIES = 20
MIN_SUBJECTS_PER_CODE = 3
"""A numeric column is categorical if its distinct values occur this often on average."""
CONTINUOUS_COVARIATES = ("age", "bmi", "bmi_z")


def get_covariate_names(study: xr.Dataset) -> list[str]:
    """Return the names of the covariates that have a value for at least one subject."""
    return [str(name) for name in covariates(study).replace("", np.nan).dropna(axis=1, how="all")]


def get_demographic_names(study: xr.Dataset) -> list[str]:
    """Return the names of the age, sex and BMI covariates."""
    names = get_covariate_names(study)
    return [name for name in names if name.lower() in ("sex", *CONTINUOUS_COVARIATES)]


def get_oahi(study: xr.Dataset) -> FloatArray:
    """Return each subject's OAHI, or the AHI in a study without OAHI; NaN if not numeric."""
    variables = {str(name).lower(): variable for name, variable in study.variables.items()}
    for name in "oahi", "ahi":
        if name in variables:
            return np.asarray(pd.to_numeric(variables[name].values, errors="coerce"), float)
    return np.full(study.sizes["subject"], np.nan)


def regroup(study: xr.Dataset, oahi_cutoff: float | None) -> xr.Dataset:
    """Assign the groups from the OAHI.

    Parameters
    ----------
    study : xarray.Dataset
    oahi_cutoff : float or None
        The lowest OAHI of a case. None keeps the study's groups.

    Returns
    -------
    xarray.Dataset
        The study with a new `group` coordinate, which is empty for subjects without an OAHI.
    """
    check_study(study)
    study = normalize_study(study)
    if oahi_cutoff is None:
        return study
    oahi = get_oahi(study)
    if np.isnan(oahi).all():
        raise InputError(
            f"oahi_cutoff is {oahi_cutoff:g}, but the study has no oahi column and no ahi column."
        )
    groups = np.select([oahi >= oahi_cutoff, oahi < oahi_cutoff], ["case", "control"], "")
    return normalize_study(study.assign_coords(group=("subject", groups)))


def get_confounders(study: xr.Dataset, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the covariates `names` by subject: float if continuous, text if categorical.

    The default is every covariate except the sleep indices, which define the groups, and each of
    `ACQUISITION_VARIABLES` that varies.
    """
    covariate_names = get_covariate_names(study)
    acquisition_names = [
        name for name in ACQUISITION_VARIABLES if name in study and name not in covariate_names
    ]
    if isinstance(names, str):
        names = [names]
    if names is None:
        names = [name for name in covariate_names if not is_sleep_index(name)]
        names += [
            name for name in acquisition_names if _read_column(study, name).nunique(False) > 1
        ]
    available = {
        get_variable_name(name.lower()): name for name in (*acquisition_names, *covariate_names)
    }
    keys = {name: get_variable_name(name.lower()) for name in names}
    if unknown := [name for name, key in keys.items() if key not in available]:
        raise InputError(
            f"The study has no covariate {', '.join(unknown)}; it has "
            f"{', '.join(covariate_names) or 'none'}. Add a column with --keep when registering."
        )
    columns = {available[key]: _read_column(study, available[key]) for key in keys.values()}
    return pd.DataFrame(columns, study.indexes["subject"])


def _read_column(study: xr.Dataset, name: str) -> pd.Series:
    """Return a variable as float, or as text if it is categorical, as a site coded 1, 2, 3 is."""
    values = study.variables[name].values
    if values.ndim == 2:  # One value for each landmark: the category is the set of values.
        rows = values[:, get_matched_mask(study)]
        values = np.array([" + ".join(sorted(set(map(str, row)))) for row in rows])
    column = pd.Series(values, study.indexes["subject"])
    if values.dtype == bool:
        return column.map({True: "yes", False: "no"})
    if values.dtype.kind in "fiu":
        column = column.astype(float).where(np.isfinite(values))
        max_codes = min(MAX_CATEGORIES, column.count() / MIN_SUBJECTS_PER_CODE)
        if name.lower() in CONTINUOUS_COVARIATES or column.nunique() > max_codes:
            return column
        column = column.map("{:.10g}".format, na_action="ignore")
    return column.astype(object).fillna("").astype(str).replace("", "missing")


def iter_category_indicators(column: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Yield the `MAX_CATEGORIES` most frequent values of `column`, each with its boolean mask."""
    for value in sorted(column.value_counts().index[:MAX_CATEGORIES]):
        yield value, column == value


def encode_covariates(table: pd.DataFrame) -> FloatArray:
    """Return the continuous columns, with NaN where missing, and an indicator for each category."""
    columns = []
    for _, column in table.items():
        is_continuous = column.dtype.kind == "f"
        columns += [column] if is_continuous else [m for _, m in iter_category_indicators(column)]
    return np.array(columns, float).T


def count_missing(table: pd.DataFrame) -> dict[str, int]:
    """Return the number of missing values of each covariate that has any."""
    counts = (table.isna() | (table == "missing")).sum()
    return {str(name): int(count) for name, count in counts.items() if count}


def describe_missing(table: pd.DataFrame) -> list[str]:
    """Return a note on the missing values of `table`, if it has any."""
    counts = ", ".join(f"{name} {count}" for name, count in count_missing(table).items())
    note = (
        f"Missing covariate values, of {len(table)} subjects: {counts}. Inside each fold, a "
        "missing number gets the training median and an indicator; a missing category is its own."
    )
    return [note] if counts else []


def compute_standardised_difference(column: pd.Series, is_case: BoolArray) -> float:
    """Return the cases' mean minus the controls', over the root mean of their variances.

    The result is infinite if the groups differ and neither varies, and NaN if a group has fewer
    than two values.
    """
    controls, cases = column[~is_case], column[is_case]
    if np.isclose(cases.mean(), controls.mean(), atol=0):
        return 0.0
    difference, sd = cases.mean() - controls.mean(), np.sqrt((cases.var() + controls.var()) / 2)
    return float(np.sign(difference) * np.inf if sd <= 1e-9 * abs(difference) else difference / sd)


def summarize_by_group(table: pd.DataFrame, is_case: BoolArray) -> pd.DataFrame:
    """Return `covariate`, `control` and `case` as text, and the `standardised_difference`.

    A continuous covariate has one row of mean ± SD, and a categorical one a row for each value.
    """
    columns: dict[str, pd.Series] = {}
    for name, column in table.items():
        if column.dtype.kind == "f":
            columns[str(name)] = column
        else:
            columns |= {
                f"{name}: {value}": mask for value, mask in iter_category_indicators(column)
            }
    rows = [
        (
            label,
            *summarize_column(column, [~is_case, is_case]),
            compute_standardised_difference(column, is_case),
        )
        for label, column in columns.items()
    ]
    return pd.DataFrame(rows, columns=["covariate", "control", "case", "standardised_difference"])


def summarize_column(
    column: pd.Series, masks: list[BoolArray], *, as_quartiles: bool = False
) -> list[str]:
    """Return for each of `masks` a count, a mean ± SD, or a median and its quartiles."""
    if column.dtype == bool:
        return [f"{column[mask].sum()} ({column[mask].mean():.0%})" for mask in masks]
    texts, decimals = [], get_decimals(column)
    for values in (column[mask] for mask in masks):
        text = f"{values.mean():.{decimals}f}"
        if as_quartiles:
            median, low, high = (f"{v:.{decimals}f}" for v in values.quantile([0.5, 0.25, 0.75]))
            text = f"{median} ({low} to {high})"
        elif values.count() > 1:
            text += f" ± {values.std():.{decimals}f}"
        if values.hasnans:
            text = f"{text}, {values.isna().sum()} missing" if values.count() else "missing"
        texts.append(text)
    return texts


def get_decimals(column: pd.Series) -> int:
    """Return the decimals that show the SD of `column` to two significant digits."""
    return int(np.clip(1 - np.floor(np.log10(column.std())), 0, 6)) if column.nunique() > 1 else 2

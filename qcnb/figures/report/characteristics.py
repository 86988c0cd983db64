"""Table 1: the subjects' characteristics, overall and by group."""

from typing import cast

import numpy as np
import pandas as pd

from qcnb.arrays import BoolArray
from qcnb.cohort.types import is_sleep_index
from qcnb.figures.report.shell import Table, format_signed
from qcnb.models.covariates import (
    compute_standardised_difference,
    iter_category_indicators,
    summarize_column,
)

_MAX_SYMMETRIC_SKEWNESS = 1
_LABELS = {
    "age": "Age",
    "sex": "Sex",
    "bmi": "BMI",
    "bmi_z": "BMI z-score",
    "mm_per_pixel": "Pixel size (mm)",
    "scale_source": "Source of the scale",
    "source": "Source of the landmarks",
}


def build_characteristics_table(
    covariates: pd.DataFrame, is_case: BoolArray, units: dict[str, str]
) -> Table:
    """Return a row for each continuous covariate, and for each value of a categorical one."""
    rows = []
    for name, column in covariates.items():
        name = str(name)
        label = _LABELS.get(name, name.upper() if is_sleep_index(name) else name)
        parts = {f"{label} ({units[name]})" if units.get(name) else label: column}
        if column.dtype.kind != "f":
            parts = {f"{label}: {value}": mask for value, mask in iter_category_indicators(column)}
        for text, values in parts.items():
            cells = format_summaries(values, [np.ones_like(is_case), ~is_case, is_case])
            rows.append((text, *cells, compute_standardised_difference(values, is_case)))
    columns = ["covariate", "overall", "control", "case", "standardised_difference"]
    data = pd.DataFrame(rows, columns=columns)
    differences = data["standardised_difference"]
    headers = ["Characteristic", f"Overall (n = {len(is_case)})", *get_group_headers(is_case)]
    formatted = data.assign(standardised_difference=differences.map(format_signed))
    # A spreadsheet would parse "-inf" as a formula.
    data["standardised_difference"] = differences.astype(object).mask(
        differences.isin([np.inf, -np.inf]), "∞"
    )
    return Table(data, formatted.set_axis([*headers, "Standardised difference"], axis=1))


def get_group_headers(is_case: BoolArray) -> list[str]:
    """Return the column headers of the two groups, with their sizes."""
    return [f"Controls (n = {np.sum(~is_case)})", f"Cases (n = {is_case.sum()})"]


def format_summaries(column: pd.Series, masks: list[BoolArray]) -> list[str]:
    """Return the result of `summarize_column`, with quartiles if `column` is skewed."""
    skewness = cast(float, column.skew())
    is_skewed = is_sleep_index(str(column.name)) or abs(skewness) > _MAX_SYMMETRIC_SKEWNESS
    return summarize_column(column, masks, as_quartiles=is_skewed)

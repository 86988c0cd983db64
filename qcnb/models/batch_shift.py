"""Detecting a batch of new subjects that is, as a whole, unlike a model's training subjects.

Another device or tracer can move every subject a little, and so move the threshold, while no
single subject is an outlier. Each trait's mean is therefore compared with the training set's.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.models.covariates import get_confounders, get_demographic_names
from qcnb.models.outliers import OutlierLimits, compute_traits
from qcnb.models.validation.metrics import SIGNIFICANCE_LEVEL

MIN_BATCH_SIZE = 10
MIN_SHIFT = 0.5
"""The smallest reported shift, in standard deviations within the training groups."""
MAX_UNUSUAL_FRACTION = 1 / 3
MAX_NAMED_TRAITS = 5


class BatchShift(NamedTuple):
    """Whether the batch `is_shifted`, the `statement`, and `shifts` by trait, largest first."""

    is_shifted: bool
    statement: str
    shifts: pd.Series


def read_batch_traits(
    study: xr.Dataset,
    rows: IndexArray,
    limits: OutlierLimits,
    scores: FloatArray,
    *,
    training: bool,
) -> pd.DataFrame:
    """Return the traits that are compared: the outlier statistics, the score, age and BMI."""
    traits = compute_traits(limits, study, rows, leave_one_out=training).assign(score=scores)
    demographics = get_confounders(study, get_demographic_names(study)).select_dtypes(float)
    return traits.assign(**{str(n).lower(): c.to_numpy()[rows] for n, c in demographics.items()})


def summarize_training_traits(traits: pd.DataFrame, is_case: BoolArray) -> xr.DataArray:
    """Return each trait's mean in each group, its pooled standard deviation and its count."""
    means = traits.groupby(is_case).mean()
    residuals = traits - means.to_numpy()[is_case.astype(int)]
    rows = {"control_mean": means.iloc[0], "case_mean": means.iloc[1]}
    table = pd.DataFrame(rows | {"sd": residuals.std(ddof=2), "count": traits.count()})
    # The mean of a few subjects would nearly disclose their values.
    table = table[(traits.groupby(is_case).count().min() >= 3) & (table["sd"] > 1e-9)]
    coordinates = {
        "batch_trait": ("batch_trait", table.index.to_numpy(str), {"long_name": "trait"}),
        "statistic": ("statistic", table.columns.to_numpy(str), {"long_name": "statistic"}),
    }
    attrs = {"long_name": "summary of the training subjects, with which a batch is compared"}
    return xr.DataArray(table.to_numpy(float), coordinates, tuple(coordinates), attrs=attrs)


def assess_batch(
    summary: xr.DataArray | None,
    traits: pd.DataFrame,
    is_unusual: BoolArray,
    is_case: BoolArray | None = None,
) -> BatchShift:
    """Compare a batch with `summary`, allowing for its share of cases, or for any share."""
    if len(traits) < MIN_BATCH_SIZE:
        statement = f"A batch of fewer than {MIN_BATCH_SIZE} is not compared with the training set."
        return BatchShift(False, statement, pd.Series(dtype=float))
    shifts = pd.Series(dtype=float) if summary is None else _find_shifts(summary, traits, is_case)
    findings = [f"{name} {value:+.1f} SD" for name, value in shifts[:MAX_NAMED_TRAITS].items()]
    if len(shifts) > MAX_NAMED_TRAITS:
        findings.append(f"{len(shifts) - MAX_NAMED_TRAITS} more traits")
    if is_unusual.mean() > MAX_UNUSUAL_FRACTION and summary is None:
        findings.append(f"{is_unusual.sum()} of {len(is_unusual)} subjects are unusual")
    if findings:
        statement = (
            f"This batch as a whole is unlike the training set: {', '.join(findings)}. The model "
            "may still rank its subjects, but its calls and predicted values may not hold. Check "
            "the device, the scale, the tracing and the population, or train on local subjects."
        )
    elif summary is None:
        statement = "The model predates the comparison of a batch with the training set."
    else:
        statement = "No difference was found between this batch as a whole and the training set."
    return BatchShift(bool(findings), statement, shifts)


def _find_shifts(
    summary: xr.DataArray, traits: pd.DataFrame, is_case: BoolArray | None
) -> pd.Series:
    """Return the standardised shifts that are large, and significant by Bonferroni's correction."""
    from scipy.special import stdtrit

    training = pd.DataFrame(summary.to_pandas())
    traits = traits.reindex(columns=training.index)
    means, counts = training[["control_mean", "case_mean"]], traits.count()
    if is_case is None:
        expected = traits.mean().clip(means.min(axis=1), means.max(axis=1))
    else:
        case_fraction = traits[is_case].count() / counts
        expected = means["control_mean"] * (1 - case_fraction) + means["case_mean"] * case_fraction
    shifts = (traits.mean() - expected) / training["sd"]
    quantile = stdtrit(training["count"] - 2, 1 - SIGNIFICANCE_LEVEL / 2 / max(len(shifts), 1))
    critical = quantile * np.sqrt(1 / counts + 1 / training["count"])
    return shifts[shifts.abs() > critical.clip(MIN_SHIFT)].sort_values(key=abs, ascending=False)

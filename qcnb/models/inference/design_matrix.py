"""The subjects, the effect and the covariates of the linear model behind every map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import orth

from qcnb.arrays import FloatArray, IndexArray
from qcnb.models.covariates import count_missing, encode_covariates, get_confounders
from qcnb.models.inference.outcomes import read_outcome
from qcnb.models.sample import MIN_GROUP_SIZE, get_scored_sample

_MIN_DEGREES_OF_FREEDOM = 3
_MAX_VARIANCE_INFLATION = 1e6
_NOTABLE_VARIANCE_INFLATION = 4


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The regressors, with one row for each subject that is analysed."""

    rows: IndexArray
    """The subjects' indices in the study."""
    ids: NDArray[np.str_]
    clusters: IndexArray
    effect: FloatArray
    """0 for a control and 1 for a case; for an outcome, 0 and 1 at its lower and upper quartile."""
    basis: FloatArray
    """Orthonormal columns that span the centred covariates."""
    attrs: dict[str, Any]
    """The description of the model that every result carries; see `build_design_matrix`."""


def build_design_matrix(
    study: xr.Dataset, covariates: Sequence[str] | None = None, outcome: str | None = None
) -> DesignMatrix:
    """Return the regressors for the group, or for the column `outcome`, and `covariates`.

    Subjects that lack a continuous covariate are excluded, because imputation would leave them
    confounded. `attrs` holds `covariates` (adjusted for), `missing` (counts by covariate),
    `incomplete` and `collinear` (not adjusted for), `subject_count`, `excluded_count`,
    `variance_inflation`, `outcome`, `contrast` (the two ends as text) and `adjustment` (text).
    """
    if outcome is None:
        sample = get_scored_sample(study)
        effect, strata = sample.is_case.astype(float), [sample.is_case, ~sample.is_case]
        attrs: dict[str, Any] = {"outcome": "", "contrast": ["controls", "cases"]}
    else:
        spec, sample, values = read_outcome(study, outcome)
        ends = np.percentile(values, [25, 75])
        if ends[0] == ends[1]:
            ends = np.array([values.min(), values.max()])
        low, high = spec.transform(ends)
        effect, strata = (spec.transform(values) - low) / (high - low), [np.ones(len(values), bool)]
        attrs = {"outcome": spec.label, "contrast": [f"{spec.name} {end:.3g}" for end in ends]}
    table = get_confounders(study, covariates).iloc[sample.rows]
    table = table.drop(columns=[] if outcome is None else spec.name, errors="ignore")

    is_complete = np.ones(len(effect), bool)
    names: dict[str, list[str]] = {"covariates": [], "incomplete": [], "collinear": []}
    for name in table.isna().sum().sort_values(kind="stable").index:
        mask = is_complete & table[name].notna().to_numpy()
        if any(mask[each].sum() < max(MIN_GROUP_SIZE, each.sum() / 2) for each in strata):
            names["incomplete"].append(name)
            continue
        basis = _build_basis(table.loc[mask, [*names["covariates"], name]])
        is_saturated = mask.sum() - basis.shape[1] - 2 < _MIN_DEGREES_OF_FREEDOM
        if is_saturated or _compute_inflation(effect[mask], basis) >= _MAX_VARIANCE_INFLATION:
            names["collinear"].append(name)
        else:
            names["covariates"].append(name)
            is_complete = mask
    names["covariates"].sort(key=list(table).index)
    basis = _build_basis(table.loc[is_complete, names["covariates"]])
    attrs |= names | {
        "missing": count_missing(table),
        "subject_count": int(is_complete.sum()),
        "excluded_count": int(np.sum(~is_complete)),
        "variance_inflation": _compute_inflation(effect[is_complete], basis),
        "synthetic": study.attrs.get("synthetic", 0),
    }
    rows, ids = sample.rows[is_complete], sample.ids[is_complete]
    clusters, effect = sample.clusters[is_complete], effect[is_complete]
    attrs["adjustment"] = _describe_adjustment(attrs)
    return DesignMatrix(rows, ids, clusters, effect, basis, attrs)


def _build_basis(table: pd.DataFrame) -> FloatArray:
    """Return an orthonormal basis of the centred continuous columns and category indicators."""
    varying = [column for column in encode_covariates(table).T if np.ptp(column)]
    if not varying:
        return np.empty((len(table), 0))
    matrix = np.array(varying, float).T
    return orth((matrix - matrix.mean(axis=0)) / matrix.std(axis=0), rcond=1e-8)


def _compute_inflation(effect: FloatArray, basis: FloatArray) -> float:
    """Return the variance inflation factor of `effect`, at most `_MAX_VARIANCE_INFLATION`."""
    explained = np.sum((effect @ basis) ** 2) / max(len(effect) * float(effect.var()), 1e-30)
    return float(min(1 / max(1 - explained, 1e-30), _MAX_VARIANCE_INFLATION))


def _describe_adjustment(attrs: dict[str, Any]) -> str:
    effect = "the outcome" if attrs["outcome"] else "the group"
    adjusted = ", ".join(attrs["covariates"])
    sentences = [f"Adjusted for {adjusted}." if adjusted else "Not adjusted for any covariate."]
    if attrs["collinear"]:
        sentences.append(
            f"No test is possible: {effect} cannot be separated from "
            f"{', '.join(attrs['collinear'])}, which may explain any difference."
        )
    elif (inflation := attrs["variance_inflation"]) >= _NOTABLE_VARIANCE_INFLATION:
        sentences.append(
            f"The covariates largely determine {effect}, which widens the intervals "
            f"{np.sqrt(inflation):.1f}-fold."
        )
    if attrs["missing"]:
        counts = ", ".join(f"{name} {count}" for name, count in attrs["missing"].items())
        sentences.append(f"Missing values: {counts}.")
    if attrs["excluded_count"]:
        sentences.append(
            f"{attrs['excluded_count']} subject(s) with a missing number were excluded, leaving "
            f"{attrs['subject_count']}."
        )
    if attrs["incomplete"]:
        sentences.append(
            f"Too few subjects have {', '.join(attrs['incomplete'])} to adjust for it."
        )
    return " ".join(sentences)

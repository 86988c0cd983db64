"""The confounding verdict: covariate balance, and what shape adds to the covariates."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from qcnb.arrays import BoolArray, IndexArray
from qcnb.models.covariates import (
    ACQUISITION_VARIABLES,
    compute_standardised_difference,
    iter_category_indicators,
)
from qcnb.models.validation.added_value import combine_evaluations, compute_auc_gain
from qcnb.models.validation.metrics import SIGNIFICANCE_LEVEL
from qcnb.models.validation.results import Evaluation, format_test

EQUIVALENCE_MARGIN = 0.65
"""The standardised difference that "balanced" must exclude. A normal covariate that differs by
this much classifies with a balanced accuracy of 0.63."""
MIN_EQUIVALENCE_COUNT = 20
"""The group size that equivalence needs. Below it, a pass is mostly a chance match of the means."""
NEGLIGIBLE_DIFFERENCE = 0.1
"""A smaller standardised difference is no imbalance, even if a large study makes it significant."""
NEGLIGIBLE_GAIN = 0.05
"""If shape adds at most this to the AUC, and not significantly, the covariates do as well."""

ConfoundingStatus = Literal["unchecked", "balanced", "inconclusive", "partial", "confounded"]


class ConfoundingAssessment(NamedTuple):
    """The `status`, the names of the `imbalanced` covariates, and the `verdict` for a reader."""

    status: ConfoundingStatus
    imbalanced: tuple[str, ...]
    verdict: str


_UNCHECKED = ConfoundingAssessment(
    "unchecked",
    (),
    "Confounding was not checked: no covariate such as age was given. If the groups differ in age, "
    "device or who traced the landmarks, a model can learn that instead. Add such columns to the "
    "cohort table, with --keep for any but age, sex and BMI.",
)


def compute_balance(table: pd.DataFrame, is_case: BoolArray, clusters: IndexArray) -> pd.DataFrame:
    """Test each column of `table` for a difference between the groups, and for equivalence.

    Returns
    -------
    pandas.DataFrame
        By covariate: `difference`, its largest absolute standardised difference; `imbalanced`, a
        t-test at 5% with Bonferroni's correction; `equivalent`, two one-sided t-tests at 5%
        against `EQUIVALENCE_MARGIN`. A cluster counts as one subject.
    """
    from scipy.special import stdtrit

    rows = []
    for name, column in table.items():
        for term in _expand_terms(column):
            counts = [len(set(clusters[group & term.notna()])) for group in (~is_case, is_case)]
            rows.append((name, abs(compute_standardised_difference(term, is_case)), *counts))
    terms = pd.DataFrame(rows, columns=["covariate", "difference", "controls", "cases"])
    terms = terms.astype({"difference": float, "controls": float, "cases": float})
    standard_error = np.sqrt(1 / terms["controls"] + 1 / terms["cases"])
    degrees_of_freedom = terms["controls"] + terms["cases"] - 2
    corrected_level = SIGNIFICANCE_LEVEL / max(len(terms), 1)
    critical_difference = stdtrit(degrees_of_freedom, 1 - corrected_level / 2) * standard_error
    half_width = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL) * standard_error
    # A NaN difference, from too few values, is neither imbalanced nor equivalent.
    terms["imbalanced"] = terms["difference"] > critical_difference.clip(NEGLIGIBLE_DIFFERENCE)
    terms["equivalent"] = terms["difference"] + half_width < EQUIVALENCE_MARGIN
    terms["equivalent"] &= terms[["controls", "cases"]].min(axis=1) >= MIN_EQUIVALENCE_COUNT
    return terms.groupby("covariate", sort=False).agg(
        {"difference": "max", "imbalanced": "any", "equivalent": "all"}
    )


def _expand_terms(column: pd.Series) -> list[pd.Series]:
    """Return the values and any missingness indicator, or an indicator for each category."""
    if column.dtype.kind == "f":
        return [column, column.isna()] if column.hasnans else [column]
    indicators = [mask for _, mask in iter_category_indicators(column)]
    return indicators[:1] if len(indicators) == 2 else indicators


def assess_confounding(
    shape: Evaluation,
    baseline: Evaluation | None,
    balance: pd.DataFrame,
    combined: Evaluation | None = None,
) -> ConfoundingAssessment:
    """Combine `compute_balance` with the gain of `combined`, shape + covariates, over `baseline`.

    Without `combined`, the two models' scores are averaged, which needs no further fit.
    """
    if baseline is None:
        return _UNCHECKED
    combined = combined or combine_evaluations(shape, baseline)
    gain, low, high, p_value = compute_auc_gain(combined, baseline).values()
    shape_adds = low > 0
    accuracies = (
        f"The covariates alone ({', '.join(baseline.features)}) reach an AUC of "
        f"{baseline.auc:.2f}, and with the {shape.model} model {combined.auc:.2f}: a gain of "
        f"{format_test(gain, low, high, p_value)}."
    )
    imbalanced, undecided = balance[balance["imbalanced"]], balance[~balance["equivalent"]]
    if imbalanced.empty and baseline.intervals["balanced_accuracy"][0] > 0.5:
        # The covariates predict the group jointly, although no single test is significant.
        imbalanced = balance.nlargest(1, "difference") if undecided.empty else undecided

    if imbalanced.empty and set(baseline.features) <= set(ACQUISITION_VARIABLES):
        return _UNCHECKED  # Balanced acquisition does not imply balanced demographics.
    if imbalanced.empty:
        accuracies += f" Shape {'adds' if shape_adds else 'does not clearly add'} to them."
        if undecided.empty:
            return ConfoundingAssessment(
                "balanced",
                (),
                "Balanced: the groups are similar in these covariates. Each standardised "
                f"difference is significantly below {EQUIVALENCE_MARGIN}. {accuracies}",
            )
        return ConfoundingAssessment(
            "inconclusive",
            (),
            "Inconclusive: the study is too small to rule out confounding. The groups may differ "
            f"in {_format_differences(undecided)}. {accuracies}",
        )

    names = tuple(imbalanced.index)
    evidence = f"The groups differ in {_format_differences(imbalanced)}. {accuracies}"
    if gain <= NEGLIGIBLE_GAIN and not shape_adds:
        return ConfoundingAssessment(
            "confounded",
            names,
            f"Confounded: the covariates do as well as shape. {evidence} "
            "These results do not show that shape separates the groups.",
        )
    if shape_adds:
        conclusion = "but shape adds to them"
        caveat = "The accuracy of shape alone may be partly due to the covariates: report the gain."
    else:
        conclusion = "and shape does not clearly add to them"
        caveat = "The accuracy of shape alone may be due to the covariates."
    return ConfoundingAssessment(
        "partial",
        names,
        f"Partly confounded: the covariates are imbalanced, {conclusion}. {evidence} {caveat}",
    )


def _format_differences(balance: pd.DataFrame) -> str:
    def format_difference(difference: float) -> str:
        if np.isfinite(difference):
            return f"standardised difference {difference:.2f}"
        return "too few values" if np.isnan(difference) else "no overlap"

    differences = balance["difference"].sort_values(ascending=False)
    return ", ".join(f"{name} ({format_difference(value)})" for name, value in differences.items())

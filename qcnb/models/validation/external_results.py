"""The result of `validate_model`: discrimination, calibration and results by subgroup."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from qcnb.arrays import BoolArray, FloatArray
from qcnb.models.batch_shift import BatchShift
from qcnb.models.calibration import Calibration, estimate_last_coefficient, expit, fit_calibration
from qcnb.models.covariates import MAX_CATEGORIES, iter_category_indicators
from qcnb.models.validation import metrics
from qcnb.models.validation.folds import assign_folds, iter_splits
from qcnb.models.validation.results import Evaluation, format_html, format_interval

METRIC_LABELS = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "brier_score": "Brier score",
    "calibration_slope": "Calibration slope (ideal: 1)",
    "calibration_intercept": "Calibration intercept (ideal: 0)",
}
MIN_BIN_SIZE, MAX_BIN_COUNT = 15, 10
_UNDEFINED = np.nan, np.nan, np.nan


def _make_metric(name: str, doc: str) -> Any:
    return property(lambda self: self._estimates[name][0], doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class ModelValidation:
    """A saved model's results on a new labelled cohort.

    A metric that the data do not define is NaN, as are those of calibration for a model without
    one. `intervals` holds the 95% intervals.

    Attributes
    ----------
    evaluation : Evaluation
        With the scores minus `threshold`. It has the ROC curve and the sensitivity by severity.
    calibration : Calibration or None
    threshold : float
    covariates : pandas.DataFrame
        The columns that define the `subgroups`.
    batch : BatchShift
    model_description : str
    notes : tuple of str
        They name the subjects that were excluded.
    """

    evaluation: Evaluation
    calibration: Calibration | None
    threshold: float
    covariates: pd.DataFrame
    batch: BatchShift
    model_description: str
    notes: tuple[str, ...]

    auc = _make_metric("auc", "The area under the ROC curve.")
    sensitivity = _make_metric("sensitivity", "The fraction of cases above the threshold.")
    specificity = _make_metric("specificity", "The fraction of controls not above it.")
    ppv = _make_metric("ppv", "The fraction of positive calls that are cases, in this cohort.")
    npv = _make_metric("npv", "The fraction of negative calls that are controls, in this cohort.")
    brier_score = _make_metric("brier_score", "The mean squared error of the probability.")
    calibration_slope = _make_metric("calibration_slope", "Below 1: probabilities too extreme.")
    calibration_intercept = _make_metric("calibration_intercept", "Above 0: probabilities too low.")

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each metric."""
        return {name: estimate[1:] for name, estimate in self._estimates.items()}

    @property
    def is_shifted(self) -> bool:
        """Whether the batch as a whole is unlike the training set."""
        return self.batch.is_shifted

    @property
    def batch_statement(self) -> str:
        """`is_shifted` and its evidence as text."""
        return self.batch.statement

    @property
    def confusion(self) -> dict[str, int]:
        """The counts of true and false positives and negatives."""
        is_case, is_positive = self.evaluation.is_case, self.evaluation.scores[0] > 0
        return {
            "true_positives": int(np.sum(is_case & is_positive)),
            "false_negatives": int(np.sum(is_case & ~is_positive)),
            "false_positives": int(np.sum(~is_case & is_positive)),
            "true_negatives": int(np.sum(~is_case & ~is_positive)),
        }

    @property
    def confusion_table(self) -> pd.DataFrame:
        """`confusion` with a row for each group and a column for each call."""
        counts = np.reshape(list(self.confusion.values()), (2, 2))
        return pd.DataFrame(counts, ["Cases", "Controls"], ["Called case", "Called control"])

    @property
    def probabilities(self) -> FloatArray:
        """Each tested subject's probability of being a case."""
        return expit(self._log_odds)

    @property
    def prevalence_statement(self) -> str:
        """The prevalence at which each result holds."""
        text = f"Predictive values hold at this cohort's prevalence, {self._case_fraction:.0%}."
        if self.calibration is None:
            return f"{text} The model gives no probability, so its calibration is not measured."
        prevalence = self.calibration.prevalence
        text += f" Probabilities assume the model's, {prevalence:.0%}"
        positive = np.array([self.sensitivity, 1 - self.specificity]) * [prevalence, 1 - prevalence]
        if abs(prevalence - self._case_fraction) < 0.02 or not 0 < positive.sum() < 1:
            return f"{text}."
        ppv = positive[0] / positive.sum()
        npv = self.specificity * (1 - prevalence) / (1 - positive.sum())
        return (
            f"{text}, at which the predictive values would be {ppv:.2f} (positive) and {npv:.2f} "
            "(negative). The difference in prevalence shifts the calibration intercept."
        )

    @property
    def calibration_curve(self) -> pd.DataFrame:
        """By equal-count bin: `subjects`, mean `predicted`, `observed`, its `low` and `high`."""
        return compute_calibration_curve(self.probabilities, self.evaluation)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """By subgroup: `controls`, `cases`, and three metrics with their `_low` and `_high`.

        A continuous covariate is split at its median.
        """
        rows: dict[str, dict[str, Any]] = {}
        is_case = self.evaluation.is_case
        for label, mask in self._iter_subgroups():
            rows[label] = {"controls": np.sum(mask & ~is_case), "cases": np.sum(mask & is_case)}
            for name, estimate in self._estimate_discrimination(mask).items():
                rows[label] |= dict(
                    zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
                )
        return pd.DataFrame.from_dict(rows, "index").rename_axis("subgroup")

    @property
    def subgroup_summary(self) -> pd.DataFrame:
        """`subgroups` as text."""
        rows = {
            label: {"Controls": int(row["controls"]), "Cases": int(row["cases"])}
            | {
                METRIC_LABELS[name]: _format_estimate(*row[[name, f"{name}_low", f"{name}_high"]])
                for name in ("auc", "sensitivity", "specificity")
            }
            for label, row in self.subgroups.iterrows()
        }
        return pd.DataFrame.from_dict(rows, "index")

    @property
    def summary(self) -> pd.DataFrame:
        """Each metric as text, with its interval."""
        texts = {METRIC_LABELS[n]: _format_estimate(*each) for n, each in self._estimates.items()}
        return pd.Series(texts).to_frame("Estimate (95% interval)")

    @property
    def title(self) -> str:
        """The model and the number of subjects, as text."""
        result = self.evaluation
        prefix = "Synthetic cohort: " if result.synthetic else ""
        return f"{prefix}{result.label} model, {result.validation}"

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serialisable values, with None for NaN."""
        names = (
            *METRIC_LABELS,
            *("intervals", "confusion", "threshold", "is_shifted", "batch_statement", "notes"),
        )
        output = {name: getattr(self, name) for name in names} | {
            "controls": int(np.sum(~self.evaluation.is_case)),
            "cases": int(np.sum(self.evaluation.is_case)),
            "model_prevalence": self.calibration and self.calibration.prevalence,
            "subgroups": self.subgroups.to_dict("index"),
            "by_severity": self.evaluation.by_severity.to_dict("index"),
            "calibration_curve": self.calibration_curve.to_dict("records"),
            "synthetic": self.evaluation.synthetic,
        }
        return json.loads(json.dumps(output), parse_constant=lambda _: None)

    def __repr__(self) -> str:
        tables = self.summary, self.confusion_table, self.subgroup_summary
        statements = (
            textwrap.fill(s, 100) for s in (self.prevalence_statement, self.batch_statement)
        )
        texts = (table.to_string() for table in tables if len(table))
        return "\n\n".join([self.title, *texts, *statements])

    def _repr_html_(self) -> str:
        footnotes = self.batch_statement, self.prevalence_statement, *self.notes
        return format_html(self.title, self.summary, footnotes)

    @property
    def _case_fraction(self) -> float:
        return float(self.evaluation.is_case.mean())

    @property
    def _log_odds(self) -> FloatArray:
        scores = self.evaluation.scores[0] + self.threshold
        return self.calibration.compute_log_odds(scores) if self.calibration else scores * np.nan

    @cached_property
    def _estimates(self) -> dict[str, tuple[float, float, float]]:
        is_case, clusters = self.evaluation.is_case, self.evaluation.clusters
        is_positive, ones = self.evaluation.scores[0] > 0, np.ones(len(is_case))
        estimates = dict.fromkeys(METRIC_LABELS, _UNDEFINED)
        estimates |= self._estimate_discrimination(ones > 0)
        estimates["ppv"] = _estimate_mean(self.evaluation, is_case, is_positive)
        estimates["npv"] = _estimate_mean(self.evaluation, ~is_case, ~is_positive)
        if self.calibration is None:
            return estimates
        errors = (self.probabilities - is_case) ** 2
        estimates["brier_score"] = _estimate_mean(
            self.evaluation, errors, ones > 0, is_binary=False
        )
        regressions = {
            "calibration_slope": (np.column_stack([ones, self._log_odds]), 0 * ones),
            "calibration_intercept": (ones[:, None], self._log_odds),
        }
        for name, (X, offset) in regressions.items():
            value, variance = estimate_last_coefficient(X, is_case, clusters, offset)
            half_width = metrics.Z_95 * variance**0.5
            estimates[name] = value, value - half_width, value + half_width
        return estimates

    def _estimate_discrimination(self, mask: BoolArray) -> dict[str, tuple[float, float, float]]:
        full, auc = self.evaluation, _UNDEFINED
        if len(np.unique(full.is_case[mask])) == 2:
            names = "ids", "is_case", "clusters", "oahi", "scores", "folds"
            subset = replace(full, **{name: getattr(full, name)[..., mask] for name in names})
            auc = subset.auc, *subset.intervals["auc"]
        return {
            "auc": auc,
            "sensitivity": _estimate_mean(full, full.correct[0], mask & full.is_case),
            "specificity": _estimate_mean(full, full.correct[0], mask & ~full.is_case),
        }

    def _iter_subgroups(self) -> Iterator[tuple[str, BoolArray]]:
        for name, column in self.covariates.items():
            masks = {}
            if column.dtype.kind == "f" and column.count():
                median = column.median()
                masks[f"{name} ≤ {median:.4g}"] = column <= median
                masks[f"{name} > {median:.4g}"] = column > median
                masks[f"{name}: missing"] = column.isna()
            # A column with more values is an identifier, such as a name.
            elif column.nunique() <= min(MAX_CATEGORIES, len(column) / 2):
                masks = {f"{name}: {value}": m for value, m in iter_category_indicators(column)}
            yield from ((label, m.to_numpy()) for label, m in masks.items() if 0 < m.mean() < 1)


def cross_fit_probabilities(evaluation: Evaluation) -> FloatArray:
    """Convert the first repeat's scores to probabilities, calibrating each fold on the others."""
    scores, is_case, clusters = evaluation.scores[0], evaluation.is_case, evaluation.clusters
    probabilities = np.full(len(scores), np.nan)
    for train, test in iter_splits(assign_folds(is_case, clusters)):
        if len(np.unique(is_case[train])) == 2:
            calibration = fit_calibration(scores[train], is_case[train], is_case.mean())
            probabilities[test] = expit(calibration.compute_log_odds(scores[test]))
    return probabilities


def compute_calibration_curve(probabilities: FloatArray, evaluation: Evaluation) -> pd.DataFrame:
    """Return `ModelValidation.calibration_curve`; it is empty if any probability is NaN."""
    rows = []
    if np.isfinite(probabilities).all():
        bin_count = np.clip(len(probabilities) // MIN_BIN_SIZE, 2, MAX_BIN_COUNT)
        edges = np.quantile(probabilities, np.arange(1, bin_count) / bin_count)
        bins = np.searchsorted(edges, probabilities)
        for mask in bins == np.unique(bins)[:, None]:
            observed = _estimate_mean(evaluation, evaluation.is_case, mask)
            rows.append((mask.sum(), probabilities[mask].mean(), *observed))
    return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "low", "high"])


def _estimate_mean(
    evaluation: Evaluation, values: np.ndarray, mask: BoolArray, *, is_binary: bool = True
) -> tuple[float, float, float]:
    """Return the mean of `values` in `mask`, and its interval: Wilson's if `is_binary`."""
    if not mask.any():
        return _UNDEFINED
    mean, weights = float(values[mask].mean()), mask / mask.sum()
    clusters, folds = evaluation.clusters, evaluation.folds
    variance = metrics.compute_variance(values[None].astype(float), weights, mask, clusters)
    if is_binary:
        return mean, *metrics.compute_wilson_interval(mean, variance, weights, clusters, folds)
    half_width = metrics.Z_95 * variance**0.5
    return mean, max(mean - half_width, 0), min(mean + half_width, 1)


def _format_estimate(value: float, low: float, high: float) -> str:
    return "not defined" if np.isnan(value) else format_interval(value, low, high, signed=low < 0)

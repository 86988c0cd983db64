"""The result of `evaluate_regression`: out-of-fold predictions, and the metrics derived."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from qcnb.arrays import FloatArray, IndexArray
from qcnb.models.inference.outcomes import Outcome
from qcnb.models.registry import MODELS
from qcnb.models.validation import metrics
from qcnb.models.validation.results import format_html, format_interval, format_test

SEVERITY_GRADES = {"none (<1)": 0, "mild (1-5)": 1, "moderate (5-10)": 5, "severe (≥10)": 10}
"""The lower bound of each paediatric grade of the OAHI or AHI, in events per hour."""
PREDICTOR_LABELS = {"covariates": "Covariates", "shape": "Shape", "combined": "Shape + covariates"}


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEvaluation:
    """One model's predictions of a continuous outcome, for subjects that it was not trained on.

    R² is on the scale of ``outcome.label``, and the mean absolute error in the outcome's own unit.

    Attributes
    ----------
    model : str
    outcome : Outcome
        Its `name`, `unit`, and the transform as `label`.
    validation : str
        The split of the subjects, as text.
    ids, clusters, target : array
        The tested subjects, and their transformed outcome.
    predictions : dict
        (repeat, subject) predictions of `target` from "shape" and, if there are `covariates`, from
        "covariates" and from both, "combined".
    folds : array
    covariates, notes : tuple of str
    synthetic : bool
    """

    model: str
    outcome: Outcome
    validation: str
    ids: np.ndarray
    clusters: IndexArray
    target: FloatArray
    predictions: dict[str, FloatArray]
    folds: IndexArray
    covariates: tuple[str, ...] = ()
    synthetic: bool = False
    notes: tuple[str, ...] = ()

    @property
    def r2(self) -> float:
        """The fraction of variance that shape predicts; negative if the mean predicts better."""
        return self._estimates["shape", "r2"][0]

    @property
    def covariates_r2(self) -> float | None:
        """R² of the covariates alone; None without covariates."""
        return self._estimates["covariates", "r2"][0] if self.covariates else None

    @property
    def combined_r2(self) -> float | None:
        """R² of shape and covariates together; None without covariates."""
        return self._estimates["combined", "r2"][0] if self.covariates else None

    @property
    def mean_absolute_error(self) -> float:
        """The error of the shape model, in the outcome's unit."""
        return self._estimates["shape", "error"][0]

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each R² and of the mean absolute error."""
        keys = {"r2": ("shape", "r2"), "mean_absolute_error": ("shape", "error")}
        keys |= {f"{name}_r2": (name, "r2") for name in self.predictions if name != "shape"}
        return {name: self._estimates[key][1:] for name, key in keys.items()}

    @property
    def added_value(self) -> dict[str, float]:
        """`r2_gain` of shape + covariates over covariates, `low`, `high` and `p_value`; or {}."""
        if not self.covariates:
            return {}
        reduction = self._get_squared_errors("covariates") - self._get_squared_errors("combined")
        gain, variance = self._estimate_variance_fraction(reduction)
        return {"r2_gain": gain, **metrics.compute_gain_test(gain, variance, self.clusters)}

    @property
    def subjects(self) -> pd.DataFrame:
        """By subject: the `observed` value, its `grade`, and the mean `predicted` from shape."""
        observed = self.outcome.inverse_transform(self.target).round(9)
        predicted = self.outcome.inverse_transform(self.predictions["shape"].mean(axis=0))
        if self.outcome.name.lower() in ("oahi", "ahi"):
            edges, labels = [*SEVERITY_GRADES.values(), np.inf], list(SEVERITY_GRADES)
            grades = pd.cut(observed, edges, right=False, labels=labels)
        else:
            edges = np.unique(np.quantile(observed, np.linspace(0, 1, 5))).tolist()
            labels = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)]
            grades = pd.cut(observed, edges, include_lowest=True, labels=labels)
        columns = {"observed": observed, "predicted": predicted, "grade": grades}
        return pd.DataFrame(columns, pd.Index(self.ids, name="subject"))

    @property
    def by_severity(self) -> pd.DataFrame:
        """By grade of the OAHI, or quartile of another outcome: `subjects`, and medians."""
        table = self.subjects
        table["error"] = (table["predicted"] - table["observed"]).abs()
        return table.groupby("grade", observed=True).agg(
            subjects=("observed", "size"),
            observed_median=("observed", "median"),
            predicted_median=("predicted", "median"),
            mean_absolute_error=("error", "mean"),
        )

    @property
    def summary(self) -> pd.DataFrame:
        """By set of predictors: R² and the mean absolute error as text, with 95% intervals."""
        unit = f" ({self.outcome.unit})" if self.outcome.unit else ""
        rows = {
            label: {
                "R²": "{:z.2f} ({:z.2f} to {:z.2f})".format(*self._estimates[name, "r2"]),
                f"Mean absolute error{unit}": format_interval(*self._estimates[name, "error"]),
            }
            for name, label in PREDICTOR_LABELS.items()
            if name in self.predictions
        }
        return pd.DataFrame.from_dict(rows, "index")

    @property
    def verdict(self) -> str:
        """Whether shape predicts the outcome beyond the covariates, and the evidence."""
        name, label = self.outcome.name, self.outcome.label
        scale = f"R² is that of {label}, because the index is skewed."
        if not self.outcome.is_logarithmic:
            scale = "The outcome is not transformed."
        if not self.covariates:
            verb = "predicts" if self.intervals["r2"][0] > 0 else "does not clearly predict"
            return f"Shape {verb} {name}; no covariates were compared with it. {scale}"
        verb = "adds" if self.added_value["low"] > 0 else "does not clearly add"
        return (
            f"Shape {verb} to the covariates ({', '.join(self.covariates)}) in predicting {name}. "
            f"R² is {self.covariates_r2:z.2f} without it and {self.combined_r2:z.2f} with it, "
            f"a gain of {format_test(*self.added_value.values())}. {scale}"
        )

    @property
    def title(self) -> str:
        """The model, the outcome and the split, as text."""
        prefix = "Synthetic cohort: " if self.synthetic else ""
        return (
            f"{prefix}{MODELS[self.model].label} model of {self.outcome.label}, {self.validation}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as JSON-serialisable values."""
        names = (
            *("r2", "covariates_r2", "combined_r2", "mean_absolute_error", "intervals"),
            *("added_value", "verdict", "model", "covariates", "validation", "synthetic", "notes"),
        )
        return {name: getattr(self, name) for name in names} | {
            "outcome": self.outcome.name,
            "unit": self.outcome.unit,
            "transform": self.outcome.label,
            "subjects": len(self.ids),
            "by_severity": self.by_severity.to_dict("index"),
        }

    def __repr__(self) -> str:
        grades = self.by_severity.rename_axis(None).to_string(float_format="{:.3g}".format)
        summary = f"{self.title}, with 95% intervals\n{self.summary.to_string()}"
        return "\n\n".join([summary, grades, textwrap.fill(self.verdict, 100)])

    def _repr_html_(self) -> str:
        return format_html(self.title, self.summary, (self.verdict, *self.notes))

    @cached_property
    def _estimates(self) -> dict[tuple[str, str], tuple[float, float, float]]:
        """The value and interval of "r2" and of "error", for each key of `predictions`."""
        estimates, observed = {}, self.outcome.inverse_transform(self.target)
        for name, predicted in self.predictions.items():
            unexplained, variance = self._estimate_variance_fraction(self._get_squared_errors(name))
            errors = np.abs(self.outcome.inverse_transform(predicted) - observed).mean(axis=0)
            low, high = _compute_log_interval(unexplained, variance)
            estimates[name, "r2"] = 1 - unexplained, 1 - high, 1 - low
            error, variance = float(errors.mean()), self._compute_variance_of_mean(errors)
            estimates[name, "error"] = error, *_compute_log_interval(error, variance)
        return estimates

    def _get_squared_errors(self, name: str) -> FloatArray:
        return np.mean((self.predictions[name] - self.target) ** 2, axis=0)

    def _estimate_variance_fraction(self, values: FloatArray) -> tuple[float, float]:
        """Return the mean of `values` over the target's variance, and its delta-method variance."""
        squares = (self.target - self.target.mean()) ** 2
        ratio = float(values.mean() / squares.mean())
        return ratio, self._compute_variance_of_mean((values - ratio * squares) / squares.mean())

    def _compute_variance_of_mean(self, values: FloatArray) -> float:
        weights, one_group = np.full(len(values), 1 / len(values)), np.ones(len(values), bool)
        variance = metrics.compute_variance(values[None], weights, one_group, self.clusters)
        return metrics.get_variance_inflation(self.folds) * variance


def _compute_log_interval(value: float, variance: float) -> tuple[float, float]:
    """Return the 95% interval of a positive `value` that is normal on the log scale."""
    factor = float(np.exp(metrics.Z_95 * np.sqrt(variance) / max(value, 1e-300)))
    return value / factor, value * factor

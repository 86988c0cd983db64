"""The result of `evaluate`: out-of-fold scores, and the metrics derived from them."""

from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.models.registry import MODELS
from qcnb.models.validation import metrics
from qcnb.models.validation.folds import compute_balanced_weights

METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc")
MODERATE_OAHI = 5


def format_interval(value: float, low: float, high: float, *, signed: bool = False) -> str:
    """Format an estimate with its interval.

    Parameters
    ----------
    value, low, high : float
    signed : bool
        Show each number's sign, as for a difference.

    Returns
    -------
    str

    Examples
    --------
    >>> format_interval(0.871, 0.78, 0.92)
    '0.87 (0.78-0.92)'
    >>> format_interval(0.08, -0.02, 0.18, signed=True)
    '+0.08 (-0.02 to +0.18)'
    """
    if signed:
        return f"{value:+.2f} ({low:+.2f} to {high:+.2f})"
    return f"{value:.2f} ({low:.2f}-{high:.2f})"


def format_test(difference: float, low: float, high: float, p_value: float) -> str:
    """Format a difference with its interval and its p-value."""
    return f"{format_interval(difference, low, high, signed=True)}, p = {p_value:.2g}"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One model's results on subjects that it was not trained on.

    `accuracy`, `balanced_accuracy`, `sensitivity`, `specificity` and `auc` are fractions, and
    `intervals` holds their 95% intervals.

    Attributes
    ----------
    model : str
    validation : str
        The split of the subjects, as text.
    settings : dict
        Those of the model and of the validation.
    features : tuple of str
        The names of the model's features.
    ids, is_case, clusters, oahi : array
        The tested subjects. `oahi` is NaN where it is unknown.
    scores, folds : array
        (repeat, subject): the out-of-fold scores, positive for a case, and the fold of each.
    tuned : pandas.DataFrame
        The hyperparameters chosen inside each fold.
    selection : xarray.DataArray or pandas.Series or None
        The fraction of folds that selected each vertex (`paper`; NaN outside the windows) or each
        measurement (`conventional_top10`).
    null : array
        Balanced accuracy under each permutation of the groups; empty without that test.
    synthetic : bool
    notes : tuple of str
    """

    model: str
    validation: str
    settings: dict[str, Any]
    features: tuple[str, ...]
    ids: np.ndarray
    is_case: BoolArray
    clusters: IndexArray
    oahi: FloatArray
    scores: FloatArray
    folds: IndexArray
    tuned: pd.DataFrame
    selection: xr.DataArray | pd.Series | None = None
    null: FloatArray = field(default_factory=lambda: np.empty(0))
    synthetic: bool = False
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The model's readable name."""
        return MODELS[self.model].label if self.model in MODELS else "Covariates only"

    @property
    def description(self) -> str:
        """The model's features and classifier, in one line."""
        if self.model in MODELS:
            return MODELS[self.model].description
        return "Logistic regression on the covariates alone, without shape"

    @property
    def fold_count(self) -> int:
        """The number of folds in one repeat; 1 for a held-out test set."""
        return int(self.folds.max()) + 1

    @cached_property
    def correct(self) -> FloatArray:
        """(repeat, subject): 1 where the subject was classified correctly."""
        return ((self.scores > 0) == self.is_case).astype(float)

    @property
    def accuracy(self) -> float:
        """The fraction of subjects classified correctly."""
        return float(self.correct.mean())

    @property
    def sensitivity(self) -> float:
        """The fraction of cases classified correctly."""
        return float(self.correct[:, self.is_case].mean())

    @property
    def specificity(self) -> float:
        """The fraction of controls classified correctly."""
        return float(self.correct[:, ~self.is_case].mean())

    @property
    def balanced_accuracy(self) -> float:
        """The mean of `sensitivity` and `specificity`."""
        return (self.sensitivity + self.specificity) / 2

    @property
    def auc(self) -> float:
        """The mean over the folds, since scores of different folds are not comparable."""
        return self._placements[0]

    @property
    def placements(self) -> FloatArray:
        """(repeat, subject): the fraction of its fold's other group that it is ordered against."""
        return self._placements[1]

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each metric. Repeats do not count as new subjects."""
        weights = compute_balanced_weights(self.is_case)
        return {
            "accuracy": self._estimate_accuracy(np.ones_like(self.is_case))[1:],
            "balanced_accuracy": self._compute_interval(
                self.balanced_accuracy, self.correct, weights
            ),
            "sensitivity": self._estimate_accuracy(self.is_case)[1:],
            "specificity": self._estimate_accuracy(~self.is_case)[1:],
            "auc": self._compute_interval(*self._placements, 2 * weights),
        }

    @property
    def p_value(self) -> float | None:
        """The p-value of the permutation test; None if it was not run."""
        exceedance_count = np.sum(self.null >= self.balanced_accuracy - 1e-12)
        return float((1 + exceedance_count) / (1 + len(self.null))) if len(self.null) else None

    @property
    def subjects(self) -> pd.DataFrame:
        """By subject: `group`, the mean out-of-fold `score`, the fraction of repeats `correct`."""
        groups = np.where(self.is_case, "case", "control")
        columns = {"group": groups, "score": self.scores.mean(0), "correct": self.correct.mean(0)}
        return pd.DataFrame(columns, pd.Index(self.ids, name="subject"))

    @cached_property
    def roc(self) -> pd.DataFrame:
        """The folds' mean curve: `false_positive_rate` and `sensitivity`."""
        rate, sensitivity = metrics.compute_mean_roc(self.scores, self.folds, self.is_case)
        return pd.DataFrame({"false_positive_rate": rate, "sensitivity": sensitivity})

    @property
    def by_severity(self) -> pd.DataFrame:
        """By severity: `cases`, `sensitivity`, `low` and `high`. Empty without OAHI."""
        grades = {
            "mild": self.is_case & (self.oahi >= 1) & (self.oahi < MODERATE_OAHI),
            "moderate to severe": self.is_case & (self.oahi >= MODERATE_OAHI),
        }
        rows = [
            (grade, mask.sum(), *self._estimate_accuracy(mask))
            for grade, mask in grades.items()
            if mask.any()
        ]
        columns = ["severity", "cases", "sensitivity", "low", "high"]
        return pd.DataFrame(rows, columns=columns).set_index("severity")

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics and settings as JSON-serialisable values."""
        return {
            **{name: getattr(self, name) for name in METRICS},
            "intervals": self.intervals,
            "p_value": self.p_value,
            "by_severity": self.by_severity.to_dict("index"),
            "controls": int(np.sum(~self.is_case)),
            "cases": int(np.sum(self.is_case)),
            "validation": self.validation,
            "settings": self.settings,
            "features": self.features,
            "synthetic": self.synthetic,
            "notes": self.notes,
        }

    def formatted(self) -> dict[str, str]:
        """Return each metric as text, with its interval."""
        return {
            name: format_interval(getattr(self, name), *self.intervals[name]) for name in METRICS
        }

    def __repr__(self) -> str:
        lines = [f"  {name:18} {text}" for name, text in self.formatted().items()]
        return "\n".join([self._get_title(), *lines, *self._get_footnotes()])

    def _repr_html_(self) -> str:
        table = pd.DataFrame([self.formatted()], [self.model])
        return format_html(self._get_title(), table, self._get_footnotes())

    def _get_title(self) -> str:
        return f"{self.model}{' (synthetic cohort)' if self.synthetic else ''}: {self.validation}"

    def _get_footnotes(self) -> tuple[str, ...]:
        if self.p_value is None:
            return self.notes
        return f"p = {self.p_value:.3g} from {len(self.null)} permutations", *self.notes

    @cached_property
    def _placements(self) -> tuple[float, FloatArray]:
        return metrics.compute_auc_placements(self.scores, self.folds, self.is_case)

    def _estimate_accuracy(self, mask: BoolArray) -> tuple[float, float, float]:
        """Return the accuracy on the subjects in `mask`, and its interval."""
        accuracy = float(self.correct[:, mask].mean())
        return accuracy, *self._compute_interval(accuracy, self.correct, mask / mask.sum())

    def _compute_interval(
        self, proportion: float, values: FloatArray, weights: FloatArray
    ) -> tuple[float, float]:
        variance = metrics.compute_variance(values, weights, self.is_case, self.clusters)
        return metrics.compute_wilson_interval(
            proportion, variance, weights, self.clusters, self.folds
        )


def format_html(title: str, table: pd.DataFrame, footnotes: tuple[str, ...]) -> str:
    """Return a titled table with footnotes as HTML, with all text escaped."""
    paragraphs = "".join(f"<p>{escape(footnote)}</p>" for footnote in footnotes)
    body = table.to_html(border=0, float_format="{:.3g}".format)
    return f"<div><p><b>{escape(title)}</b></p>{body}{paragraphs}</div>"


def compute_paired_difference(first: Evaluation, second: Evaluation) -> dict[str, float]:
    """Test the difference in balanced accuracy between two models.

    Parameters
    ----------
    first, second : Evaluation
        Of the same subjects, on the same folds.

    Returns
    -------
    dict
        `difference` (`first` minus `second`), its 95% interval `low` to `high`, and `p_value`.
    """
    if not (np.array_equal(first.ids, second.ids) and np.array_equal(first.folds, second.folds)):
        raise ValueError("first and second must have the same subjects and the same folds.")
    weights = compute_balanced_weights(first.is_case)
    variance = metrics.get_variance_inflation(first.folds) * metrics.compute_variance(
        first.correct - second.correct, weights, first.is_case, first.clusters
    )
    difference = first.balanced_accuracy - second.balanced_accuracy
    return metrics.compute_t_test(difference, variance, first.clusters)

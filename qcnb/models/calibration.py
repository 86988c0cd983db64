"""Converting a score to a probability and a call, and measuring a probability's calibration."""

from typing import NamedTuple

import numpy as np

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.errors import InputError

MAX_NEWTON_STEPS = 100
PSEUDOCOUNT = 0.1
"""Keeps the slope finite if the scores separate the groups. Platt's value, 1, flattens it further,
although out-of-fold scores already understate the final model."""


class Calibration(NamedTuple):
    """``logit(probability) = calibration_slope * score + calibration_intercept``.

    The intercept is that of a population in which `prevalence` of the subjects are cases.
    """

    calibration_slope: float
    calibration_intercept: float
    prevalence: float

    def compute_log_odds(self, scores: FloatArray) -> FloatArray:
        """Return the log odds that each subject is a case."""
        return self.calibration_slope * scores + self.calibration_intercept


def expit(log_odds: FloatArray) -> FloatArray:
    """Return the logistic function. Importing SciPy's would slow the start of `qcnb predict`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


def check_fraction(name: str, value: float | None) -> None:
    """Raise `InputError` unless `value` is None or strictly between 0 and 1."""
    if value is not None and not 0 < value < 1:
        raise InputError(
            f"{name} is {value:g}. Give a fraction between 0 and 1, such as 0.9 for 90%."
        )


def check_sensitivity(sensitivity: float | None, case_count: int) -> None:
    """Raise `InputError` if even the lowest of `case_count` scores is too high a threshold."""
    check_fraction("sensitivity", sensitivity)
    if sensitivity is not None and sensitivity > case_count / (case_count + 1) + 1e-12:
        required_count = int(np.ceil(sensitivity / (1 - sensitivity) - 1e-9))
        raise InputError(
            f"A threshold for a sensitivity of {sensitivity:g} needs at least {required_count} "
            f"cases, and the study has {case_count}. Ask for less, or add cases."
        )


def find_threshold(case_scores: FloatArray, sensitivity: float) -> float:
    """Return the score that a new case exceeds with probability `sensitivity`.

    A new score falls below the k-th lowest of n with probability k / (n + 1): Weibull's quantile.
    """
    return float(np.quantile(case_scores, 1 - sensitivity, method="weibull"))


def fit_calibration(
    scores: FloatArray, is_case: BoolArray, prevalence: float | None
) -> Calibration:
    """Fit a logistic regression to out-of-fold `scores`, and shift it to `prevalence` if given."""
    from scipy.special import logit

    group_sizes = np.where(is_case, is_case.sum(), (~is_case).sum())
    targets = (is_case * group_sizes + PSEUDOCOUNT) / (group_sizes + 2 * PSEUDOCOUNT)
    intercept, slope = fit_logistic(np.column_stack([np.ones(len(scores)), scores]), targets)
    if not slope > 0:  # The scores carry no information, so every subject gets the prevalence.
        intercept, slope = logit(is_case.mean()), 0.0
    prevalence = float(is_case.mean() if prevalence is None else prevalence)
    shift = logit(prevalence) - logit(is_case.mean())
    return Calibration(float(slope), float(intercept + shift), prevalence)


def fit_logistic(X: FloatArray, targets: FloatArray, offset: FloatArray | float = 0) -> FloatArray:
    """Return the maximum-likelihood coefficients, or NaN if there are none, by Newton's method."""

    def compute_loss(coefficients: FloatArray) -> float:
        log_odds = X @ coefficients + offset
        return float(np.sum(np.logaddexp(0, log_odds) - targets * log_odds))

    coefficients = np.zeros(X.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = expit(X @ coefficients + offset)
        information = X.T * (probabilities * (1 - probabilities)) @ X
        if np.linalg.eigvalsh(information)[0] < 1e-10:  # Separation, or a constant column.
            break
        step = np.linalg.solve(information, (targets - probabilities) @ X)
        if np.abs(step).max() < 1e-8:
            return coefficients
        while compute_loss(coefficients + step) > compute_loss(coefficients) + 1e-9:
            step /= 2
        coefficients = coefficients + step
    return np.full(X.shape[1], np.nan)


def estimate_last_coefficient(
    X: FloatArray, is_case: BoolArray, clusters: IndexArray, offset: FloatArray | float = 0
) -> tuple[float, float]:
    """Return the last coefficient of a logistic regression, and its cluster-robust variance."""
    coefficients = fit_logistic(X, is_case.astype(float), offset)
    if np.isnan(coefficients).any():
        return np.nan, np.nan
    probabilities = expit(X @ coefficients + offset)
    information = X.T * (probabilities * (1 - probabilities)) @ X
    influence = (is_case - probabilities) * (X @ np.linalg.inv(information)[-1])
    return float(coefficients[-1]), float(np.sum(np.bincount(clusters, influence) ** 2))

"""Metrics of out-of-fold scores, and their variances and intervals.

Arrays are (repeat, subject). A variance is that of one repeat, averaged over the repeats, so
repeating a cross-validation stabilises an estimate without narrowing its interval.
"""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from qcnb.arrays import BoolArray, FloatArray, IndexArray

SIGNIFICANCE_LEVEL = 0.05
Z_95 = NormalDist().inv_cdf(0.975)
CROSS_VALIDATION_INFLATION = 4 / 3
"""Folds train on each other's test subjects, so their errors are correlated and the usual variance
is too small. This factor brings the intervals' coverage to about 95% on cohorts with no effect."""


def get_variance_inflation(folds: IndexArray) -> float:
    """Return the factor for a variance; 1 for a held-out test set."""
    return CROSS_VALIDATION_INFLATION if folds.any() else 1.0


def _iter_two_group_folds(
    folds: IndexArray, is_case: BoolArray
) -> Iterator[tuple[int, BoolArray, BoolArray]]:
    """Yield the repeat and the masks of controls and cases, for each fold that has both."""
    for repeat, repeat_folds in enumerate(folds):
        for fold in range(repeat_folds.max() + 1):
            controls, cases = (repeat_folds == fold) & ~is_case, (repeat_folds == fold) & is_case
            if controls.any() and cases.any():
                yield repeat, controls, cases


def compute_auc_placements(
    scores: FloatArray, folds: IndexArray, is_case: BoolArray
) -> tuple[float, FloatArray]:
    """Return the folds' mean AUC, and DeLong's placement value of each subject."""
    aucs, placements = [], np.full(scores.shape, np.nan)
    for repeat, controls, cases in _iter_two_group_folds(folds, is_case):
        case_scores, control_scores = scores[repeat, cases], scores[repeat, controls]
        placements[repeat, cases] = _compute_fraction_below(case_scores, control_scores)
        placements[repeat, controls] = 1 - _compute_fraction_below(control_scores, case_scores)
        aucs.append(placements[repeat, cases].mean())
    auc = float(np.mean(aucs))
    return auc, np.where(np.isnan(placements), auc, placements)


def _compute_fraction_below(values: FloatArray, others: FloatArray) -> FloatArray:
    """Return the fraction of `others` below each of `values`. A tie counts half."""
    others = np.sort(others)
    counts = others.searchsorted(values, "left") + others.searchsorted(values, "right")
    return counts / (2 * len(others))


def compute_mean_roc(
    scores: FloatArray, folds: IndexArray, is_case: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return a grid of false positive rates, and the folds' mean sensitivity at each."""
    from sklearn.metrics import roc_curve

    grid, curves = np.linspace(0, 1, 201), []
    for repeat, controls, cases in _iter_two_group_folds(folds, is_case):
        mask = controls | cases
        curves.append(np.interp(grid, *roc_curve(is_case[mask], scores[repeat, mask])[:2]))
    return np.append(0, grid), np.append(0, np.mean(curves, axis=0))


def compute_variance(
    values: FloatArray, weights: FloatArray, is_case: BoolArray, clusters: IndexArray
) -> float:
    """Return the cluster-robust variance of ``values @ weights``, for fixed group sizes."""
    residuals = np.zeros(values.shape)
    for group in is_case & (weights > 0), ~is_case & (weights > 0):
        if group.any():
            n = len(np.unique(clusters[group]))
            centred = values[:, group] - values[:, group].mean(axis=1, keepdims=True)
            residuals[:, group] = centred * weights[group] * np.sqrt(n / max(n - 1, 1))
    return float(np.mean([np.sum(np.bincount(clusters, row) ** 2) for row in residuals]))


def compute_wilson_interval(
    proportion: float, variance: float, weights: FloatArray, clusters: IndexArray, folds: IndexArray
) -> tuple[float, float]:
    """Return Wilson's 95% interval, at the effective sample size that `variance` implies."""
    weights = weights / weights.sum()
    if variance > 1e-15:
        n = min(proportion * (1 - proportion) / variance, 1 / np.sum(weights**2))
    else:
        n = 1 / np.sum(np.bincount(clusters, weights) ** 2)
    shrinkage = Z_95**2 * get_variance_inflation(folds) / n
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    low, high = (proportion + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage)
    return float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))


def compute_t_test(difference: float, variance: float, clusters: IndexArray) -> dict[str, float]:
    """Return a paired `difference`, its 95% interval `low` to `high`, and its two-sided p."""
    from scipy.special import stdtr, stdtrit

    cluster_count = max(len(np.unique(clusters)), 3)
    degrees_of_freedom = cluster_count - 2
    # Two models that never disagree could still differ on one subject in cluster_count.
    standard_error = max(np.sqrt(variance), 1 / cluster_count)
    half_width = stdtrit(degrees_of_freedom, 0.975) * standard_error
    return {
        "difference": difference,
        "low": float(max(difference - half_width, -1)),
        "high": float(min(difference + half_width, 1)),
        "p_value": float(2 * stdtr(degrees_of_freedom, -abs(difference) / standard_error)),
    }


def compute_gain_test(gain: float, variance: float, clusters: IndexArray) -> dict[str, float]:
    """Return `low`, `high` and twice the one-sided `p_value`, so that a loss is not significant."""
    _, low, high, p_value = compute_t_test(gain, variance, clusters).values()
    return {"low": low, "high": high, "p_value": p_value if gain > 0 else 1.0}

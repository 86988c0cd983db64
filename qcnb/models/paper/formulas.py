"""The formulas of the paper's rule: deformation index, bagged t-test and threshold.

Only NumPy is imported at load time, which keeps the dashboard's start-up short.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import BoolArray, ComplexArray, FloatArray, IndexArray
from qcnb.errors import InputError

INDEX_VARIANTS = ("template", "absolute")


def check_index_variant(index: str) -> None:
    """Raise `InputError` unless `index` is one of `INDEX_VARIANTS`."""
    if index not in INDEX_VARIANTS:
        raise InputError(f'index is "{index}". Choose {" or ".join(INDEX_VARIANTS)}.')


def compute_template(controls: ComplexArray, index: str) -> ComplexArray:
    """Return the controls' mean μ if `index` is "template", and zero if it is "absolute"."""
    check_index_variant(index)
    return controls.mean(axis=0) if index == "template" else np.zeros_like(controls[0])


def compute_index_terms(
    modulus: FloatArray, argument: FloatArray, template: ComplexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the absolute difference from `template` in modulus, and in argument over π."""
    modulus_term, angle_term = modulus - np.abs(template), argument - np.angle(template)
    np.abs(modulus_term, out=modulus_term)
    np.abs(angle_term, out=angle_term)
    np.minimum(angle_term, 2 * np.pi - angle_term, out=angle_term)
    angle_term *= 1 / np.pi
    return modulus_term, angle_term


def compute_beta(alpha: float) -> float:
    """Return √(1 - alpha²). Raise `InputError` unless `alpha` is in [0, 1]."""
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha is {alpha}. Give a number from 0 to 1; beta is √(1 - alpha²).")
    return float(np.sqrt(1 - alpha**2))


def combine_index_terms(terms: tuple[FloatArray, FloatArray], alpha: float) -> FloatArray:
    """Return ``alpha * terms[0] + beta * terms[1]``."""
    index = compute_beta(alpha) * terms[1]
    index += float(alpha) * terms[0]
    return index


def deformation_index(mu: ComplexArray, template: ArrayLike, *, alpha: float) -> FloatArray:
    """Return α ||μ| - |template|| + β angle(μ, template) / π, where α² + β² = 1.

    Parameters
    ----------
    mu : ndarray of complex
        Beltrami coefficients.
    template : array_like of complex
        The coefficients to compare with; broadcast against `mu`.
    alpha : float
        The weight of the modulus term, from 0 to 1.

    Returns
    -------
    ndarray of float
        With the shape of `mu`.

    Examples
    --------
    >>> deformation_index(np.array([0.5j]), [0.25], alpha=0.8)
    array([0.5])
    """
    terms = compute_index_terms(np.abs(mu), np.angle(mu), np.asarray(template))
    return combine_index_terms(terms, alpha)


def bagged_t(controls: FloatArray, cases: FloatArray) -> FloatArray:
    """Return each column's largest pooled-variance |t| over all leave-one-out samples.

    Every such test has ``len(controls) + len(cases) - 3`` degrees of freedom, so the largest |t|
    is the smallest p. |t| is quasi-convex in the omitted value, so only each group's minimum and
    maximum are tried.

    Parameters
    ----------
    controls, cases : ndarray of float
        (subject, feature), with at least two rows each.

    Returns
    -------
    ndarray of float
        One statistic for each feature.
    """
    return compute_bagged_t(_summarize_group(controls), _summarize_group(cases))


class GroupSummary(NamedTuple):
    """A group's `size`, and by feature its `mean` and three statistics of the deviations."""

    size: int
    mean: FloatArray
    sum_of_squares: FloatArray
    minimum: FloatArray
    maximum: FloatArray


def _summarize_group(values: FloatArray) -> GroupSummary:
    mean = values.mean(axis=0)
    deviations = values - mean
    squares = np.einsum("ij,ij->j", deviations, deviations)
    return GroupSummary(len(values), mean, squares, deviations.min(axis=0), deviations.max(axis=0))


def compute_bagged_t(controls: GroupSummary, cases: GroupSummary) -> FloatArray:
    """Return `bagged_t` from the summaries of the two groups, whose arrays may have any shape."""
    squares = controls.sum_of_squares + cases.sum_of_squares
    t_squared = np.zeros(squares.shape)
    for own, other in (controls, cases), (cases, controls):
        n, m = own.size, other.size
        omitted = np.array([own.minimum, own.maximum], float)
        difference = own.mean - other.mean - omitted / (n - 1)
        variance = (squares - omitted**2 * (n / (n - 1))) * ((1 / (n - 1) + 1 / m) / (n + m - 3))
        # The floor gives t = 0 for a constant column, and a large t if only the groups differ.
        ratios = difference**2 / np.maximum(variance, 1e-100)
        t_squared = np.maximum(t_squared, ratios.max(axis=0))
    return np.sqrt(t_squared)


def rank_features(controls: FloatArray, cases: FloatArray) -> IndexArray:
    """Return the column indices in descending order of `bagged_t`."""
    return np.argsort(-bagged_t(controls, cases))


def compute_maxima(distances: FloatArray) -> FloatArray:
    """Return the divisor of each column: its maximum, or 1 if that is not positive."""
    maxima = distances.max(axis=0)
    return np.where(maxima > 0, maxima, 1)


def compute_spread(margins: FloatArray) -> float:
    """Return the unit of a score: the standard deviation of the training margins, or 1 if 0."""
    return float(margins.std()) or 1.0


def best_cut(d: ArrayLike, is_case: ArrayLike) -> FloatArray:
    """Return the threshold on the distances `d` with the highest balanced accuracy.

    The threshold is midway between neighbouring values. Ties go to the widest gap.

    Parameters
    ----------
    d : array_like of float
        Non-negative distances, with subjects along the last axis.
    is_case : array_like of bool

    Returns
    -------
    ndarray of float
        One threshold for each row of `d`.

    Examples
    --------
    >>> float(best_cut([1, 2, 5, 3, 9, 10], [False, False, False, True, True, True]))
    7.0
    """
    is_case = np.asarray(is_case, bool)
    rows = (np.asarray(d) + 0.0).reshape(-1, np.shape(d)[-1])
    if rows.min() < 0:
        raise InputError(f"d has the value {rows.min():g}. A distance cannot be negative.")
    # Non-negative floats sort as their bits do. Packing the group into the key avoids an argsort.
    keys = rows.view(f"u{rows.itemsize}") << 1 | is_case
    keys.sort()
    # A single row is fast enough interpreted, which avoids importing numba.
    scan = _scan_thresholds if len(rows) == 1 else compile_function(_scan_thresholds)
    cuts = scan((keys >> 1).view(rows.dtype), (keys & 1).astype(bool), int(is_case.sum()))
    return cuts.reshape(np.shape(d)[:-1])


def _scan_thresholds(d: FloatArray, is_case: BoolArray, case_count: int) -> FloatArray:
    """Return the best threshold of each ascending row of `d`, in one pass."""
    n = d.shape[1]
    cuts = d[:, 0].astype(np.float64)
    for row in range(len(d)):
        gain, max_gain, max_gap = 0, -n * n, 0.0
        for i in range(n - 1):
            gain += case_count - n if is_case[row, i] else case_count
            if gain >= max_gain:
                gap = float(d[row, i + 1]) - float(d[row, i])
                if gap > (max_gap if gain == max_gain else 0):
                    max_gain, max_gap, cuts[row] = gain, gap, float(d[row, i]) + gap / 2
    return cuts


@cache
def compile_function(function: Callable) -> Callable:
    """Return `function` compiled by numba, which is imported on the first call."""
    import numba

    return numba.njit(cache=True, nogil=True)(function)

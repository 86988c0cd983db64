"""Least squares at many locations, tested by Freedman-Lane permutation of the largest statistic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnb.arrays import FloatArray, IndexArray
from qcnb.errors import InputError
from qcnb.models.inference.design_matrix import DesignMatrix
from qcnb.models.sample import check_finite
from qcnb.models.validation.design import MAX_PERMUTATIONS
from qcnb.progress import Progress

_BATCH_ELEMENTS = 500_000
"""The size of the temporary arrays of one batch of permutations."""


class LinearFit(NamedTuple):
    """The effect at each location. A complex location is a bivariate response."""

    coefficient: NDArray
    standard_error: FloatArray
    """Cluster-robust if there are clusters. If complex, the root of the two parts' variances."""
    degrees_of_freedom: int
    t_squared: FloatArray
    """Student's t², or Hotelling's T² if complex."""
    p_value: FloatArray
    """Family-wise over the locations. NaN if a covariate is collinear with the effect."""


def fit_linear_model(
    design: DesignMatrix,
    values: NDArray,
    *,
    permutations: int = 999,
    seed: int = 0,
    progress: Progress | None = None,
) -> LinearFit:
    """Regress each column of the (subject, location) `values` on the effect and the covariates."""
    if not 19 <= permutations <= MAX_PERMUTATIONS:
        raise InputError(f"permutations is {permutations}. Give 19 to {MAX_PERMUTATIONS}.")
    check_finite(design.ids, values)
    subject_count, covariate_count = design.basis.shape
    nuisance = np.column_stack([design.basis, np.full(subject_count, subject_count**-0.5)])
    effect = design.effect - nuisance @ (design.effect @ nuisance)
    residuals = values - values.mean(axis=0)
    basis = nuisance.astype(values.real.dtype)
    residuals -= basis @ (basis.T @ residuals)
    coefficient = (effect / (effect @ effect)).astype(basis.dtype) @ residuals
    degrees_of_freedom = subject_count - covariate_count - 2
    standard_error, interval_freedom = _compute_standard_error(
        effect, residuals, coefficient, design.clusters, degrees_of_freedom
    )

    parts = _orthonormalise(residuals, noise=1e-6 * np.linalg.norm(values[:100], axis=0))
    del residuals
    has_clusters = len(np.unique(design.clusters)) < subject_count
    # Without sign flips, permuted residuals stay orthogonal to the intercept.
    regressors = np.vstack(
        [effect / np.linalg.norm(effect), (nuisance if has_clusters else design.basis).T]
    ).astype(np.float32)
    observed = _compute_partial_r2(regressors[:, None], parts)[0]
    batch_size = max(8, _BATCH_ELEMENTS // (len(regressors) * max(values.shape)))
    maxima: list[float] = []
    for indices, signs in iter_permutations(design.clusters, permutations, batch_size, seed):
        permuted = regressors[:, indices] * signs
        maxima += _compute_partial_r2(permuted, parts).max(axis=1, initial=0).tolist()
        if progress:
            progress(len(maxima), permutations)
    # A permutation that reproduces the design must count as a tie despite rounding.
    exceedances = permutations - np.searchsorted(np.sort(maxima), observed * (1 - 1e-4))
    p_value = (1 + exceedances) / (1 + permutations)
    if design.attrs["collinear"]:
        p_value[:] = np.nan
    t_squared = degrees_of_freedom * observed.astype(float) / np.maximum(1 - observed, 1e-6)
    return LinearFit(coefficient, standard_error, interval_freedom, t_squared, p_value)


def iter_permutations(
    clusters: IndexArray, count: int, batch_size: int, seed: int
) -> Iterator[tuple[IndexArray, FloatArray]]:
    """Yield `count` permutations of the subjects and their signs, in (batch, subject) arrays.

    Clusters of equal size are exchanged whole, and each is permuted within itself. A cluster of
    several subjects also gets a random sign, so that one of a unique size is randomised too.
    """
    rng = np.random.default_rng(seed)
    _, labels, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    order = np.argsort(labels, kind="stable")
    blocks = [order[sizes[labels[order]] == size].reshape(-1, size) for size in np.unique(sizes)]
    for start in range(0, count, batch_size):
        shape = min(batch_size, count - start), len(clusters)
        indices, signs = np.empty(shape, np.intp), np.ones(shape, np.float32)
        for members in blocks:
            cluster_order = np.tile(np.arange(len(members)), (shape[0], 1))
            permuted = members[rng.permuted(cluster_order, axis=1)]
            if members.shape[1] > 1:
                permuted = rng.permuted(permuted, axis=2)
                signs[:, members] = rng.choice([-1, 1], (*cluster_order.shape, 1))
            indices[:, members] = permuted
        yield indices, signs


def _compute_standard_error(
    effect: FloatArray,
    residuals: NDArray,
    coefficient: NDArray,
    clusters: IndexArray,
    degrees_of_freedom: int,
) -> tuple[FloatArray, int]:
    """Return the standard errors and their degrees of freedom, from the reduced model."""
    _, labels = np.unique(clusters, return_inverse=True)
    subject_count, cluster_count, effect_squares = len(effect), labels.max() + 1, effect @ effect
    if cluster_count == subject_count:
        squares = np.linalg.norm(residuals, axis=0) ** 2 / effect_squares - abs(coefficient) ** 2
        return np.sqrt(np.maximum(squares, 0) / degrees_of_freedom), degrees_of_freedom
    squares = np.zeros(len(coefficient))
    for members in np.split(np.argsort(labels), np.bincount(labels).cumsum()[:-1]):
        weights = effect[members]
        squares += abs(weights @ residuals[members] - weights @ weights * coefficient) ** 2
    correction = cluster_count / (cluster_count - 1) * (subject_count - 1) / degrees_of_freedom
    return np.sqrt(correction * squares) / effect_squares, int(cluster_count - 1)


def _orthonormalise(residuals: NDArray, noise: FloatArray) -> list[FloatArray]:
    """Return each column's real and any imaginary part, orthonormal over the subjects.

    A part whose norm is at most `noise` is rounding error, and becomes zero.
    """
    parts: list[FloatArray] = []
    for original in (residuals.real, residuals.imag)[: 1 + np.iscomplexobj(residuals)]:
        part = original.astype(np.float32)
        for previous in parts:
            part -= previous * np.einsum("ij,ij->j", previous, part)
        norm = np.sqrt(np.einsum("ij,ij->j", part, part))
        part /= np.where(norm > noise, norm, np.inf)
        parts.append(part)
    return parts


def _compute_partial_r2(regressors: FloatArray, parts: list[FloatArray]) -> FloatArray:
    """Return the partial R² of the first of the (regressor, permutation, subject) `regressors`.

    The regressors are orthonormal, so refitting the covariates to permuted residuals only
    subtracts their projections from the residuals' 2 x 2 cross-product matrix, the identity.
    """
    flat = regressors.reshape(-1, regressors.shape[-1])
    x, *others = ((flat @ part).reshape(*regressors.shape[:2], -1) for part in parts)
    y = others[0] if others else np.zeros_like(x)
    if len(regressors) == 1:
        return x[0] ** 2 + y[0] ** 2
    xx, yy, xy = (np.einsum("kpl,kpl->pl", a[1:], b[1:]) for a, b in ((x, x), (y, y), (x, y)))
    numerator = x[0] ** 2 * (1 - yy) + y[0] ** 2 * (1 - xx) + 2 * x[0] * y[0] * xy
    return numerator / np.maximum((1 - xx) * (1 - yy) - xy**2, 1e-6)

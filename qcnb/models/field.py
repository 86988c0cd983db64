"""The field model: regression on all of μ, with an empirical-Bayes Gaussian prior.

The prior variances are estimated from the training subjects in two steps: first the share of each
block of features, then its distribution within the block. Time and memory are linear in the number
of subjects, because no matrix of subjects by subjects exceeds `MAX_BATCH_SUBJECTS`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import inv
from scipy.ndimage import gaussian_filter
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted, validate_data

from qcnb.arrays import BoolArray, FloatArray
from qcnb.models.estimators import FLOAT_TYPES, MarginClassifier
from qcnb.threads import limit_blas_threads

POOLING_SIGMAS = 1.2, 3.5
"""The standard deviations, in patches, of the two Gaussian filters that pool the evidence."""
FIELD_EXPONENT, LANDMARK_EXPONENT = 3.0, 0.75
MIN_FIELD_SHARE = 0.15
"""A local effect can leave the marginal likelihood of the whole field at that of noise."""
LOGIT_VARIANCE = 6
"""Converts a prior variance from units of the regression's noise to log odds."""
EVIDENCE_ITERATIONS, MAX_EVIDENCE_SUBJECTS, MIN_NOISE_VARIANCE = 15, 250, 0.01
MAX_BATCH_SUBJECTS = 500
"""A larger training set is processed in batches, and fitted on `COMPONENT_COUNT` components."""
COMPONENT_COUNT = 200


class _Block(NamedTuple):
    """A block's `columns`, the function that pools their evidence, and the evidence's exponent."""

    columns: slice
    pool: Callable[[FloatArray], FloatArray]
    exponent: float


class _FieldEstimator(BaseEstimator):
    """The column layout, and the fit of a linear model under the estimated prior."""

    def __init__(
        self, patches: BoolArray | None = None, *, n_landmarks: int = 0, n_distances: int = 0
    ) -> None:
        self.patches, self.n_landmarks, self.n_distances = patches, n_landmarks, n_distances

    @limit_blas_threads()
    def _fit_weights(self, model: LogisticRegression | Ridge, X: FloatArray, y: NDArray) -> None:
        """Fit `model`, whose penalty is uniform, to features that are scaled by their prior."""
        centre, blocks = X.mean(axis=0, dtype=float), self._get_blocks(X.shape[1])
        target = (y - y.mean()) / (y.std() or 1)
        prior, shares = _estimate_prior(X, centre, target, list(blocks.values()))
        scale = np.sqrt(prior)
        if len(X) <= MAX_BATCH_SUBJECTS:
            weights = model.fit((X - centre) * scale, y).coef_.ravel() * scale
        else:
            basis = _compute_principal_axes(X, centre, scale)
            components = np.empty((len(X), basis.shape[1]))
            for rows, centred in _iter_batches(X, centre):
                components[rows] = centred @ basis
            if isinstance(model, LogisticRegression):
                model.set_params(solver="newton-cholesky")  # L-BFGS needs more steps as X grows.
            weights = basis @ model.fit(components, y).coef_.ravel()
        self.coef_, self.intercept_ = weights, np.ravel(model.intercept_)[0] - centre @ weights
        self.tuned_ = dict(zip(blocks, (shares / shares.sum()).tolist(), strict=True))

    def _get_blocks(self, column_count: int) -> dict[str, _Block]:
        distances_start = column_count - self.n_distances
        landmarks_start = distances_start - 2 * self.n_landmarks
        pool_field = np.asarray if self.patches is None else partial(_pool_patches, self.patches)
        blocks = {
            "field": _Block(slice(0, landmarks_start), pool_field, FIELD_EXPONENT),
            "landmarks": _Block(
                slice(landmarks_start, distances_start), _pool_pairs, LANDMARK_EXPONENT
            ),
            "distances": _Block(
                slice(distances_start, column_count), np.asarray, LANDMARK_EXPONENT
            ),
        }
        return {name: b for name, b in blocks.items() if b.columns.stop > b.columns.start}


class FieldClassifier(_FieldEstimator, MarginClassifier):
    """The field model, for the column layout of ``for_sklearn(study, "field")``.

    Parameters
    ----------
    patches : 2-D array of bool, optional
        The mask of the patches. Without it, the field's columns do not pool their evidence.
    n_landmarks, n_distances : int
        X ends with two columns for each landmark, and then the distances.

    Attributes
    ----------
    coef_, intercept_
        ``X @ coef_ + intercept_`` is positive for a case.
    tuned_ : dict
        Each block's share of the prior variance.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the prior variances, and fit the logistic regression under them."""
        values, is_case = self._validate_training_data(X, y)
        model = LogisticRegression(alpha=1 / LOGIT_VARIANCE, class_weight="balanced", max_iter=2000)
        self._fit_weights(model, values, is_case)
        spread = (values @ self.coef_).std()
        if spread > 1e-12:
            self.coef_, self.intercept_ = self.coef_ / spread, self.intercept_ / spread
        return self

    def _score_cases(self, X: FloatArray) -> FloatArray:
        return X @ self.coef_ + self.intercept_

    def _resolve_ambiguous_classes(self) -> int:
        return 1  # The model is symmetric in the classes.


class FieldRegressor(RegressorMixin, _FieldEstimator):
    """Ridge regression of a continuous outcome under the prior of the field model.

    Parameters
    ----------
    patches, n_landmarks, n_distances
        As in `FieldClassifier`.

    Attributes
    ----------
    coef_, intercept_, tuned_
        As in `FieldClassifier`. ``X @ coef_ + intercept_`` is in the unit of y.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the prior variances, and compute the posterior mean of the weights."""
        values, outcome = validate_data(
            self, X, y, dtype=FLOAT_TYPES, ensure_min_samples=2, y_numeric=True
        )
        self._fit_weights(Ridge(alpha=1), values, outcome)  # The prior is in units of the noise.
        return self

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return the predicted outcome of each row of `X`."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=FLOAT_TYPES) @ self.coef_ + self.intercept_


def _iter_batches(X: FloatArray, centre: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """Yield the rows of each batch, and their centred values in single precision.

    Batches are interleaved, so each has both groups even if the rows are sorted by group.
    """
    stride = -(-len(X) // MAX_BATCH_SUBJECTS)
    for start in range(stride):
        rows = slice(start, None, stride)
        yield rows, np.subtract(X[rows], centre, out=np.empty(X[rows].shape, np.float32))


def _compute_principal_axes(X: FloatArray, centre: FloatArray, scale: FloatArray) -> FloatArray:
    """Return (feature, component): `scale` times the leading axes of ``(X - centre) * scale``."""
    rng, scale = np.random.default_rng(0), scale.astype(np.float32)
    sketch = np.zeros((2 * COMPONENT_COUNT, X.shape[1]), np.float32)
    for _, centred in _iter_batches(X, centre):
        sketch += rng.standard_normal((len(sketch), len(centred)), np.float32) @ centred
    axes = randomized_svd(sketch * scale, COMPONENT_COUNT, n_iter=1, random_state=0)[2]
    return (axes * scale).T


def _estimate_prior(
    X: FloatArray, centre: FloatArray, target: FloatArray, blocks: list[_Block]
) -> tuple[FloatArray, FloatArray]:
    """Return the prior variance of each weight, and the total of each block.

    The totals are estimated from the first batch, and their distribution from all batches.
    """
    covariance, expected, variances = np.zeros((3, X.shape[1]))
    for rows, centred in _iter_batches(X, centre):
        squares = np.einsum("ij,ij->j", centred, centred).astype(float)
        grams = np.array([_compute_gram(centred, squares, block.columns) for block in blocks])
        if rows.start == 0:
            shares = _estimate_block_variances(grams, target[rows])
            shares[0] = max(shares[0], MIN_FIELD_SHARE * shares.sum())
        precision = _compute_precision(np.tensordot(shares, grams, 1), noise=1)
        weighted = precision.astype(np.float32) @ centred
        covariance += target[rows].astype(np.float32) @ weighted
        expected += np.einsum("ij,ij->j", weighted, centred)
        variances += squares / len(X)

    # A feature's evidence is its squared covariance with the residuals, over the expected value.
    prior = np.zeros(len(variances))
    for share, (columns, pool, exponent) in zip(shares, blocks, strict=True):
        evidence = pool(covariance[columns] ** 2) / np.maximum(pool(expected[columns]), 1e-20)
        relevance = evidence**exponent
        prior[columns] = share * relevance / max(relevance @ variances[columns], 1e-20)
    return prior, shares


def _compute_gram(centred: FloatArray, squares: FloatArray, columns: slice) -> FloatArray:
    """Return the inner products of the rows over `columns`, scaled to a mean diagonal of 1."""
    values = centred[:, columns]
    return values @ values.T * (len(values) / np.maximum(squares[columns].sum(), 1e-20))


def _pool_patches(patches: BoolArray, values: FloatArray) -> FloatArray:
    """Sum `values` over the channels; return the geometric mean of two Gaussian smoothings."""
    by_channel, grid = values.reshape(-1, patches.sum()), np.zeros(patches.shape)
    grid[patches] = by_channel.sum(axis=0)
    fine, coarse = (gaussian_filter(grid, s, mode="constant")[patches] for s in POOLING_SIGMAS)
    return np.tile(np.sqrt(fine * coarse), len(by_channel))


def _pool_pairs(values: FloatArray) -> FloatArray:
    """Give x and y of each landmark the sum of their `values`."""
    return np.repeat(values[0::2] + values[1::2], 2)


def _compute_precision(covariance: FloatArray, noise: float) -> FloatArray:
    """Invert the covariance of the targets. The added constant is a wide prior on the intercept."""
    total = covariance + 10 * noise
    total.flat[:: len(total) + 1] += noise
    return inv(total, overwrite_a=True, check_finite=False, assume_a="pos")


def _estimate_block_variances(grams: FloatArray, target: FloatArray) -> FloatArray:
    """Return each block's variance over the noise variance, by MacKay's fixed-point iteration.

    A large batch is split into independent subsamples, which is faster.
    """
    stride = -(-len(target) // MAX_EVIDENCE_SUBJECTS)
    subsamples = [
        (grams[:, i::stride, i::stride].astype(float).reshape(len(grams), -1), target[i::stride])
        for i in range(stride)
    ]
    variances, noise = np.full(len(grams), 1 / len(grams)), 0.3
    for _ in range(EVIDENCE_ITERATIONS):
        observed, expected = np.full((2, len(grams) + 1), 1e-20)
        for flat_grams, values in subsamples:
            precision = _compute_precision((variances @ flat_grams).reshape(len(values), -1), noise)
            dual = precision @ values
            observed += [*(flat_grams @ np.outer(dual, dual).ravel()), dual @ dual]
            expected += [*(flat_grams @ precision.ravel()), np.trace(precision)]
        ratios = observed / expected
        variances, noise = variances * ratios[:-1], max(noise * ratios[-1], MIN_NOISE_VARIANCE)
    return np.maximum(variances / noise, 1e-6)

"""Multivariate adaptive regression splines (Friedman, 1991), for a few features."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qcnb.arrays import FloatArray

# A term is a product of hinges max(0, sign · (x[feature] - knot)).
Term = tuple[tuple[int, float, int], ...]
KNOT_QUANTILES = np.linspace(0.02, 0.98, 17)
KNOT_COST = 3


class MARS(RegressorMixin, BaseEstimator):
    """A sum of hinges and of products of two, grown greedily and then pruned.

    Parameters
    ----------
    max_terms : int
        The size of the model before it is pruned by generalised cross-validation.
    """

    def __init__(self, max_terms: int = 21) -> None:
        self.max_terms = max_terms

    def fit(self, X: ArrayLike, y: ArrayLike) -> MARS:
        """Select the terms and fit their coefficients.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : array of shape (n_samples,)

        Returns
        -------
        MARS
            This estimator.
        """
        features, target = validate_data(self, X, y, y_numeric=True, dtype=float)
        self.terms_ = _prune_terms(features, target, _grow_terms(features, target, self.max_terms))
        self.coef_ = np.linalg.lstsq(_evaluate_basis(features, self.terms_), target)[0]
        return self

    def predict(self, X: ArrayLike) -> FloatArray:
        """Evaluate the fitted model.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return _evaluate_basis(validate_data(self, X, reset=False), self.terms_) @ self.coef_


def _evaluate_basis(x: FloatArray, terms: list[Term]) -> FloatArray:
    columns = np.ones((len(terms), len(x)))
    for column, term in zip(columns, terms, strict=True):
        for feature, knot, sign in term:
            column *= np.maximum(0, sign * (x[:, feature] - knot))
    return columns.T


def _grow_terms(x: FloatArray, y: FloatArray, max_terms: int) -> list[Term]:
    """Repeatedly add the pair of opposite hinges that most lowers the squared error."""
    knots = np.quantile(x, KNOT_QUANTILES, axis=0).T
    terms: list[Term] = []
    pairs: list[Term] = []
    added: list[Term] = [()]
    candidates, squared_norms = np.empty((len(x), 0)), np.empty(0)
    while True:
        terms += added
        if len(terms) + 2 > min(max_terms, len(x)):
            return terms
        children = [
            (*parent, (feature, float(knot), sign))
            for parent in added
            for feature in range(x.shape[1])
            if len(parent) < 2 and feature not in [hinge[0] for hinge in parent]
            for knot in knots[feature]
            for sign in (1, -1)
        ]
        pairs += children
        columns_added = _evaluate_basis(x, children)
        candidates, squared_norms = (
            np.hstack([candidates, columns_added]),
            np.append(squared_norms, (columns_added**2).sum(axis=0)),
        )
        vectors, singular_values, _ = np.linalg.svd(_evaluate_basis(x, terms), full_matrices=False)
        basis = vectors[:, singular_values > 1e-10 * singular_values[0]]
        # Score the part orthogonal to the current terms, where a pair's hinges may correlate.
        candidates -= basis @ (basis.T @ candidates)
        hinge_pairs = candidates.reshape(len(x), -1, 2)
        gram = np.einsum("npi,npj->pij", hinge_pairs, hinge_pairs)
        gram += (1e-9 * squared_norms.reshape(-1, 2, 1) + 1e-300) * np.eye(2)
        projection = ((y - y.mean()) @ candidates).reshape(-1, 2, 1)
        best = np.argmax((projection * np.linalg.solve(gram, projection)).sum(axis=(1, 2)))
        added = pairs[2 * best : 2 * best + 2]


def _prune_terms(x: FloatArray, y: FloatArray, terms: list[Term]) -> list[Term]:
    """Drop the least useful term in turn, and keep the model with the best GCV score."""
    # The R factor gives the same least-squares residuals as the full matrix, with fewer rows.
    r = np.asarray(np.linalg.qr(np.column_stack([_evaluate_basis(x, terms), y]), mode="r"))

    def compute_gcv(indices: list[int]) -> float:
        residual = (
            r[:, -1] - r[:, indices] @ np.linalg.lstsq(r[:, indices], r[:, -1], rcond=1e-10)[0]
        )
        degrees_of_freedom = len(y) - len(indices) - KNOT_COST * (len(indices) - 1) / 2
        return residual @ residual / degrees_of_freedom**2 if degrees_of_freedom > 0 else np.inf

    models = [list(range(len(terms)))]
    while len(last := models[-1]) > 1:
        models.append(min(([k for k in last if k != drop] for drop in last[1:]), key=compute_gcv))
    return [terms[k] for k in min(reversed(models), key=compute_gcv)]

"""Fitting each model to a continuous outcome. A rule's score is then the predicted value."""

from functools import partial
from typing import Any

import numpy as np

from qcnb.arrays import FloatArray, IndexArray
from qcnb.geometry import procrustes
from qcnb.models.features.columns import to_complex_columns, to_real_columns
from qcnb.models.features.feature_sets import FeatureSet, FieldFeatures
from qcnb.models.paper.formulas import compute_spread
from qcnb.models.pipelines import build_field_pipeline
from qcnb.models.rules import Fitter, LinearRule


def make_field_regressor(features: FieldFeatures, X: FloatArray) -> Fitter:
    """Return the fitter of a ridge regression under the field classifier's prior."""
    return partial(_fit_field_rule, build_field_pipeline(features)[-1].get_params(), X)


def make_landmark_regressor(features: FeatureSet, X: FloatArray) -> Fitter:
    """Return the fitter of a Bayesian ridge regression on Procrustes coordinates."""
    return partial(_fit_landmark_rule, X)


def make_measurement_regressor(
    features: FeatureSet, X: FloatArray, *, k: int | None = None
) -> Fitter:
    """Return the fitter of a Bayesian ridge regression on all columns, or the best `k`."""
    return partial(_fit_measurement_rule, k, X)


def _fit_field_rule(
    layout: dict[str, Any], X: FloatArray, y: FloatArray, train: IndexArray
) -> LinearRule:
    from qcnb.models.field import FieldRegressor

    X = X[train]
    regressor, centre = FieldRegressor(**layout).fit(X, y[train]), X.mean(axis=0)
    return LinearRule(regressor.coef_, centre, float(regressor.predict(centre[None])[0]))


def _fit_landmark_rule(X: FloatArray, y: FloatArray, train: IndexArray) -> LinearRule:
    shapes, mean_shape = procrustes(to_complex_columns(X[train]))[:2]
    aligned = to_real_columns(shapes)
    centre = aligned.mean(axis=0)
    spread = compute_spread(aligned - centre)
    weights = _fit_bayesian_ridge((aligned - centre) / spread, y[train]) / spread
    return LinearRule(weights, centre, float(y[train].mean()), mean_shape)


def _fit_measurement_rule(
    k: int | None, X: FloatArray, y: FloatArray, train: IndexArray
) -> LinearRule:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    scaled, weights = scaler.fit_transform(X[train]), np.zeros(X.shape[1])
    selected = np.argsort(-np.abs(y[train] @ scaled), kind="stable")[:k]
    weights[selected] = _fit_bayesian_ridge(scaled[:, selected], y[train])
    return LinearRule(weights / scaler.scale_, scaler.mean_, float(y[train].mean()))


def _fit_bayesian_ridge(X: FloatArray, y: FloatArray) -> FloatArray:
    from sklearn.linear_model import BayesianRidge

    spread = compute_spread(y)
    return BayesianRidge().fit(X, y / spread).coef_ * spread

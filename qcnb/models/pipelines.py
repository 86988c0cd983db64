"""The scikit-learn Pipeline of each model, and its conversion to a rule.

scikit-learn is imported inside the functions, so that prediction and the tuner do not load it.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.models.features.feature_sets import FeatureSet, FieldFeatures
from qcnb.models.paper.formulas import compute_spread
from qcnb.models.rules import LinearRule
from qcnb.models.validation.folds import compute_balanced_weights

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

MAX_LIBSVM_SUBJECTS = 500
"""libsvm's time is quadratic, so a larger study uses liblinear on the same loss."""


def build_paper_pipeline(features: FeatureSet) -> "Pipeline":
    """Return the paper's steps, or its search if `alpha` or `k` is None in the settings."""
    from sklearn.pipeline import Pipeline

    from qcnb.models import estimators

    w, alpha, k, rho, index = map(
        features.settings.__getitem__, ("w", "alpha", "k", "rho", "index")
    )
    n_distances = len(features.measurements)
    windows = "windows", estimators.Windows(w, width=w, n_distances=n_distances)
    if alpha is None or k is None:
        search = estimators.PaperSearch(alpha, k, rho=rho, index=index, n_distances=n_distances)
        return Pipeline([windows, ("search", search)])
    return Pipeline(
        [
            windows,
            ("index", estimators.DeformationIndex(alpha, index=index, n_distances=n_distances)),
            ("select", estimators.BaggedTTest(k, n_distances=n_distances)),
            ("threshold", estimators.DistanceThreshold()),
        ]
    )


def build_svm_pipeline(features: FeatureSet, *, k: int | None = None) -> "Pipeline":
    """Return a linear SVM on standardised features, or on the best `k` of them."""
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC, LinearSVC

    from qcnb.models.estimators import BaggedTTest

    selection = [] if k is None else [("select", BaggedTTest(k))]
    svm = SVC(kernel="linear", class_weight="balanced")
    if features.reference.sizes.get("subject", 0) > MAX_LIBSVM_SUBJECTS:
        svm = LinearSVC(
            loss="hinge", tol=0.1, class_weight="balanced", max_iter=100_000, random_state=0
        )
    return Pipeline([("scale", StandardScaler()), *selection, ("svm", svm)])


def build_procrustes_pipeline(features: FeatureSet) -> "Pipeline":
    """Return Procrustes alignment followed by shrinkage LDA."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.pipeline import Pipeline

    from qcnb.models.estimators import ProcrustesCoordinates

    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto", priors=[0.5, 0.5])
    return Pipeline([("align", ProcrustesCoordinates()), ("lda", lda)])


def build_field_pipeline(features: FieldFeatures) -> "Pipeline":
    """Return a `FieldClassifier` for the column layout of `features`."""
    from sklearn.pipeline import Pipeline

    from qcnb.models.field import FieldClassifier

    classifier = FieldClassifier(
        features.patches.mask,
        n_landmarks=len(features.landmarks),
        n_distances=len(features.measurements),
    )
    return Pipeline([("field", classifier)])


def fit_linear_rule(
    pipeline: "Pipeline", X: FloatArray, is_case: BoolArray, train: IndexArray
) -> LinearRule:
    """Fit a clone of `pipeline` to the rows `train`, and compose its steps into one rule."""
    from sklearn.base import clone

    X, is_case = X[train], is_case[train]
    pipeline = clone(pipeline).fit(X, is_case)
    steps, margins = pipeline.named_steps, pipeline.decision_function(X)
    spread, subject_weights = compute_spread(margins), compute_balanced_weights(is_case)
    weights, selected, mean_shape = np.atleast_2d(pipeline[-1].coef_) / spread, None, None
    if "select" in steps:
        weights = steps["select"].inverse_transform(weights)
        selected = steps["select"].get_support(indices=True)
    if "scale" in steps:
        weights = weights / steps["scale"].scale_
    if "align" in steps:
        mean_shape, X = steps["align"].mean_, steps["align"].transform(X)
    return LinearRule(
        weights=weights[0],
        centre=subject_weights @ X,
        intercept=float(subject_weights @ margins / spread),
        mean_shape=mean_shape,
        selected=selected,
        tuned=getattr(pipeline[-1], "tuned_", {}),
    )


@dataclass(frozen=True, eq=False)
class CovariateRule:
    """The fitted covariates model. Its imputation step is not linear, so it stays a Pipeline."""

    pipeline: "Pipeline"
    spread: float
    selected: None = None
    tuned: dict[str, float] = field(default_factory=dict)

    def score(self, X: FloatArray) -> FloatArray:
        """Return the score of each row of `X`."""
        predict = getattr(self.pipeline, "decision_function", self.pipeline.predict)
        return predict(X) / self.spread


def fit_covariate_rule(X: FloatArray, target: np.ndarray, train: IndexArray) -> CovariateRule:
    """Fit the rows `train`, with an indicator for missing values.

    A boolean `target` gets a logistic regression, and a continuous one a ridge regression.
    """
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    is_binary = target.dtype == bool
    pipeline = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        StandardScaler(),
        LogisticRegression(class_weight="balanced") if is_binary else Ridge(),
    ).fit(X[train], target[train])
    spread = compute_spread(pipeline.decision_function(X[train])) if is_binary else 1.0
    return CovariateRule(pipeline, spread)

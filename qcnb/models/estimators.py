"""The steps of the paper's model, and Procrustes alignment, as scikit-learn estimators.

A row of X holds the real and the imaginary part of μ at each window vertex in turn, and then
`n_distances` distances. y has two classes. Where it matters which is the case, that is true or
the larger number, as in scikit-learn, or is recognised by name ("OSA" against "normal").
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from qcnb.arrays import BoolArray, FloatArray
from qcnb.errors import InputError, format_list
from qcnb.geometry import procrustes
from qcnb.models.features.columns import split_distances, to_complex_columns, to_real_columns
from qcnb.models.features.windows import crop_windows
from qcnb.models.paper import formulas, search

CONTROL_LABELS = {"control", "controls", "normal", "healthy", "negative", "no", "false", "0"}
CASE_LABELS = {"case", "cases", "osa", "patient", "positive", "yes", "true"}
FLOAT_TYPES = [np.float64, np.float32]


class _Estimator(BaseEstimator):
    """Input validation."""

    def _validate_input(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=FLOAT_TYPES)

    def _get_input_names(self, input_features: ArrayLike | None) -> NDArray:
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)


class _BinaryEstimator(_Estimator):
    """An estimator that is fitted to two classes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[FloatArray, BoolArray]:
        """Set `classes_`. Return X and the mask of the cases."""
        values, labels = validate_data(self, X, y, dtype=FLOAT_TYPES, ensure_min_samples=2)
        target_type = type_of_target(labels, input_name="y", raise_unknown=True)
        self.classes_ = np.unique(labels)
        if target_type != "binary" or len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported. y is {target_type}, with "
                f"{len(self.classes_)} class(es). Give two: controls and cases."
            )
        self.case_index_ = self._find_case_index()
        return values, labels == self.classes_[self.case_index_]

    def _find_case_index(self) -> int:
        """Return the index of the cases in `classes_`. Raise `InputError` if it is ambiguous."""
        if not isinstance(self.classes_[0], str):
            return 1
        labels = [label.strip().casefold() for label in self.classes_]
        is_control = [label in CONTROL_LABELS for label in labels]
        is_case = [label in CASE_LABELS for label in labels]
        if sum(is_control) == 1:
            return is_control.index(False)
        if sum(is_case) == 1:
            return is_case.index(True)
        return self._resolve_ambiguous_classes()

    def _resolve_ambiguous_classes(self) -> int:
        raise InputError(
            f"y has the classes {format_list(self.classes_)}, and {type(self).__name__} must know "
            'which are the controls. Pass a boolean y that is true for a case: y == "LABEL".'
        )


class MarginClassifier(ClassifierMixin, _BinaryEstimator):
    """A binary classifier that thresholds a score at zero."""

    def _score_cases(self, X: FloatArray) -> FloatArray:
        """Return a score that is positive for ``classes_[case_index_]``."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False  # ClassifierMixin resets it.
        return tags

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return the score of each row of `X`, positive for ``classes_[1]``."""
        scores = self._score_cases(self._validate_input(X))
        return scores if self.case_index_ == 1 else -scores

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class of each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]


class Windows(TransformerMixin, _Estimator):
    """Crop each window to its central vertices.

    Parameters
    ----------
    w : int
        The window width after cropping.
    width : int
        The window width in X.
    n_distances : int
        The number of trailing columns to pass through.
    """

    def __init__(self, w: int = 9, *, width: int = 9, n_distances: int = 0) -> None:
        self.w, self.width, self.n_distances = w, width, n_distances

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Set `columns_`, the indices of the columns to keep."""
        columns = np.arange(validate_data(self, X).shape[1])
        self.columns_ = crop_windows(columns[None], self.width, self.w, self.n_distances)[0]
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return the cropped windows and the distances."""
        return self._validate_input(X)[:, self.columns_]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return the names of the kept columns."""
        return self._get_input_names(input_features)[self.columns_]


class DeformationIndex(TransformerMixin, _BinaryEstimator):
    """Convert μ to its deformation index, and divide each distance by its training maximum.

    Parameters
    ----------
    alpha : float
        The weight of the modulus term, from 0 to 1.
    index : {"template", "absolute"}
        Compare μ with the training controls' mean, or with zero.
    n_distances : int
        The number of trailing columns that are distances.
    """

    def __init__(self, alpha: float = 0.8, *, index: str = "template", n_distances: int = 0):
        self.alpha, self.index, self.n_distances = alpha, index, n_distances

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Set `template_` and `maxima_`."""
        values, is_case = self._validate_training_data(X, y)
        parts, distances = split_distances(values, self.n_distances)
        self.template_ = formulas.compute_template(to_complex_columns(parts[~is_case]), self.index)
        self.maxima_ = formulas.compute_maxima(distances)
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return one index for each vertex, and the scaled distances."""
        parts, distances = split_distances(self._validate_input(X), self.n_distances)
        mu = to_complex_columns(parts)
        index = formulas.deformation_index(mu, self.template_, alpha=self.alpha)
        return np.hstack([index, distances / self.maxima_])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return a name for each index, derived from that of Re μ, and the distances' names."""
        parts, distances = split_distances(self._get_input_names(input_features), self.n_distances)
        indices = [f"{name.removesuffix('_real')}_index" for name in parts[::2]]
        return np.array([*indices, *distances], object)


class BaggedTTest(SelectorMixin, _BinaryEstimator):
    """Select the columns with the largest `bagged_t`.

    Parameters
    ----------
    k : int
        The number of columns to select.
    n_distances : int
        The number of trailing columns to keep in addition, without a test.
    """

    def __init__(self, k: int = 500, *, n_distances: int = 0) -> None:
        self.k, self.n_distances = k, n_distances

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Set `support_`, the mask of the selected columns."""
        values, is_case = self._validate_training_data(X, y)
        index = split_distances(values, self.n_distances)[0]
        k = search.clip_ks([self.k], index.shape[1])[0]
        self.support_ = np.arange(values.shape[1]) >= index.shape[1]
        self.support_[formulas.rank_features(index[~is_case], index[is_case])[:k]] = True
        return self

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def _resolve_ambiguous_classes(self) -> int:
        return 1  # |t| is symmetric in the classes.


class DistanceThreshold(MarginClassifier):
    """Classify a row as a case if it is further than `cut_` from the controls' mean, `mean_`."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Set `mean_`, `cut_` and `spread_`, the unit of the score."""
        values, is_case = self._validate_training_data(X, y)
        self.mean_ = values[~is_case].mean(axis=0)
        d = np.linalg.norm(values - self.mean_, axis=1)
        self.cut_, self.spread_ = float(formulas.best_cut(d, is_case)), formulas.compute_spread(d)
        return self

    def _score_cases(self, X: FloatArray) -> FloatArray:
        return (np.linalg.norm(X - self.mean_, axis=1) - self.cut_) / self.spread_


class PaperSearch(MarginClassifier):
    """The paper's whole rule, with a search over α and K that is faster than `GridSearchCV`.

    Parameters
    ----------
    alpha, k : optional
        If None, chosen by a cross-validation inside `fit`, and stored as `alpha_` and `k_`.
    rho, index
        As in `qcnb.evaluate`.
    n_distances : int
        The number of trailing columns that are distances.
    seed : int
        The seed of the inner folds.
    """

    def __init__(
        self,
        alpha: float | None = None,
        k: int | None = None,
        *,
        rho: float = 0.05,
        index: str = "template",
        n_distances: int = 0,
        seed: int = 0,
    ) -> None:
        self.alpha, self.k, self.rho, self.index = alpha, k, rho, index
        self.n_distances, self.seed = n_distances, seed

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Set `rule_`. Rows with equal `groups` stay in one inner fold."""
        values, is_case = self._validate_training_data(X, y)
        features, rows = search.PolarFeatures(values, self.n_distances), np.arange(len(values))
        clusters = rows if groups is None else np.asarray(groups)
        self.rule_ = search.fit_paper_rule(
            features, clusters, self.get_params(), self.seed, is_case, rows
        )
        self.alpha_, self.k_ = self.rule_.alpha, len(self.rule_.vertices)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # On data whose column pairs are not μ.
        return tags

    def _score_cases(self, X: FloatArray) -> FloatArray:
        return self.rule_.score(X)


class ProcrustesCoordinates(OneToOneFeatureMixin, TransformerMixin, _Estimator):
    """Align rows of x1, y1, x2, y2, ... to the Procrustes mean of the training rows."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Set `mean_`, the mean shape as x + iy."""
        shapes = to_complex_columns(validate_data(self, X, dtype=FLOAT_TYPES))
        if shapes.shape[1] < 2:
            raise InputError("X has 1 landmark. Alignment needs pairs of columns for at least 2.")
        self.mean_ = procrustes(shapes)[1]
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return the aligned coordinates."""
        shapes = to_complex_columns(self._validate_input(X))
        return to_real_columns(procrustes(shapes, self.mean_)[0])

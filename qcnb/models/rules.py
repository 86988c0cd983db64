"""Fitted models as plain arrays. Validation, the tuner and prediction all score with these."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

import numpy as np

from qcnb.arrays import ComplexArray, FloatArray, IndexArray
from qcnb.geometry import procrustes
from qcnb.models.features.columns import split_distances, to_complex_columns, to_real_columns
from qcnb.models.paper.formulas import deformation_index


class Rule(Protocol):
    """A fitted model."""

    @property
    def tuned(self) -> dict[str, float]:
        """The hyperparameters chosen during the fit."""

    @property
    def selected(self) -> IndexArray | None:
        """The indices of the selected features; None if the model selects none."""

    def score(self, X: FloatArray) -> FloatArray:
        """Return the margin of each row of `X` in training standard deviations; > 0 is a case."""


type Fitter = Callable[[np.ndarray, IndexArray], Rule]
"""Fits a model to the training rows, given all rows' `is_case` or outcome, and the indices."""


@dataclass(frozen=True, eq=False)
class LinearRule:
    """``score = (X - centre) @ weights + intercept``, after alignment to any `mean_shape`."""

    weights: FloatArray
    centre: FloatArray
    intercept: float
    mean_shape: ComplexArray | None = None
    _: KW_ONLY  # Diagnostics of the fit, which a model file does not store.
    selected: IndexArray | None = None
    tuned: dict[str, float] = field(default_factory=dict)

    def score(self, X: FloatArray) -> FloatArray:
        """Return the score of each row of `X`."""
        return self.compute_contributions(X).sum(axis=1) + self.intercept

    def compute_contributions(self, X: FloatArray) -> FloatArray:
        """Return each feature's term of each score. With `intercept` they sum to the score."""
        if self.mean_shape is not None:
            X = to_real_columns(procrustes(to_complex_columns(X), self.mean_shape)[0])
        return (X - self.centre) * self.weights


@dataclass(frozen=True, eq=False)
class PaperRule:
    """``score = (d - cut) / spread``, where d is the distance from the controls' mean, `centre`.

    The features are the deformation index at each vertex of `template`, then the distances over
    their `maxima`. `selected` lists K vertices, then all the distances. `control_variance` is the
    variance of each selected feature in the training controls.
    """

    alpha: float
    template: ComplexArray
    maxima: FloatArray
    selected: IndexArray
    centre: FloatArray
    control_variance: FloatArray
    cut: float
    spread: float

    @property
    def vertices(self) -> IndexArray:
        """The indices of the K selected vertices."""
        return split_distances(self.selected, len(self.maxima))[0]

    @property
    def tuned(self) -> dict[str, float]:
        """α and K."""
        return {"alpha": self.alpha, "k": len(self.vertices)}

    def compute_distance(self, X: FloatArray) -> FloatArray:
        """Return d of each row of `X`."""
        return np.sqrt(self._compute_squared_deviations(X).sum(axis=1))

    def score(self, X: FloatArray) -> FloatArray:
        """Return the score of each row of `X`."""
        return (self.compute_distance(X) - self.cut) / self.spread

    def compute_contributions(self, X: FloatArray) -> FloatArray:
        """Return each feature's term of each score, zero if unselected. They sum to the score."""
        # d - cut = (d² - cut²) / (d + cut), with cut² apportioned by the controls' variances.
        variance = self.control_variance.astype(float) + 1e-30
        excess = self._compute_squared_deviations(X) - self.cut**2 * variance / variance.sum()
        divisor = np.maximum(self.compute_distance(X) + self.cut, 1e-30) * self.spread
        contributions = np.zeros((len(X), len(self.template) + len(self.maxima)))
        contributions[:, self.selected] = excess / divisor[:, None]
        return contributions

    def _compute_squared_deviations(self, X: FloatArray) -> FloatArray:
        (parts, distances), vertices = split_distances(X, len(self.maxima)), self.vertices
        mu = parts[:, 2 * vertices] + 1j * parts[:, 2 * vertices + 1]
        index = deformation_index(mu, self.template[vertices], alpha=self.alpha)
        return (np.hstack([index, distances / self.maxima]) - self.centre) ** 2

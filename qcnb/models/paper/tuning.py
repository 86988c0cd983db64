"""The paper's model for interactive use: a parameter change recomputes only what depends on it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import FloatArray
from qcnb.models.covariates import get_confounders
from qcnb.models.features.cephalometry import get_length_unit
from qcnb.models.features.feature_sets import WindowFeatures
from qcnb.models.features.windows import check_width, crop_windows, window_vertices
from qcnb.models.paper import search
from qcnb.models.validation.confounding import (
    ConfoundingAssessment,
    assess_confounding,
    compute_balance,
)
from qcnb.models.validation.design import make_design
from qcnb.models.validation.evaluation import cross_validate, evaluate_covariates
from qcnb.models.validation.folds import compute_balanced_weights, iter_splits
from qcnb.models.validation.results import Evaluation
from qcnb.progress import Progress

PREFETCH_WIDTH = 21
"""Windows up to this width are cropped from a single read of the study."""
MAX_CACHED_VALUES = 2_000_000
"""Folds and rankings are cached only if subjects x indices is at most this."""


@dataclass(frozen=True, eq=False, repr=False)
class TuningResult:
    """The paper's model at one w, α and K.

    Attributes
    ----------
    w, alpha, k, index
        The settings. `k` is at most `n_indices`.
    n_indices, n_features : int
        The number of window vertices, and that plus the number of distances.
    windows : pandas.DataFrame
        The outermost vertices `x0, x1, y0, y1` of each landmark's window, in reference pixels.
    chosen : pandas.DataFrame
        `landmark, x, y` of the K vertices selected on all subjects, highest-ranked first.
    subjects : pandas.DataFrame
        By subject: `group`; `d`, from the fit to all subjects; and the out-of-fold `score`.
    cut : float
        The threshold on `d`.
    evaluation : Evaluation
        One cross-validation, with its `intervals` and `fold_count`. It is optimistic if the
        settings were chosen by it.
    accuracy, balanced_accuracy, sensitivity, specificity : float
        Those of `evaluation`.
    """

    w: int
    alpha: float
    k: int
    index: str
    n_indices: int
    n_features: int
    windows: pd.DataFrame
    chosen: pd.DataFrame
    subjects: pd.DataFrame
    cut: float
    evaluation: Evaluation

    accuracy = property(lambda self: self.evaluation.accuracy)
    balanced_accuracy = property(lambda self: self.evaluation.balanced_accuracy)
    sensitivity = property(lambda self: self.evaluation.sensitivity)
    specificity = property(lambda self: self.evaluation.specificity)

    def __repr__(self) -> str:
        return f"w={self.w}, alpha={self.alpha:.3g}, k={self.k}\n{self.evaluation!r}"


class Tuner:
    """Fits the paper's model to one study at any settings, with caching. It is thread-safe.

    Parameters
    ----------
    study : xarray.Dataset
    seed : int
        The folds are those of the first repeat of `qcnb.evaluate` with this seed.

    Examples
    --------
    >>> import qcnb
    >>> Tuner(qcnb.demo_study()).at(w=9, alpha=0.8, k=500).n_features
    1218
    """

    def __init__(self, study: xr.Dataset, *, seed: int = 0) -> None:
        self._design = make_design(study, repeats=1, seed=seed)
        self.study, self.sample, self.folds = study, self._design.sample, self._design.folds[0]
        features = WindowFeatures(study, {})
        self.landmarks, self.distance_names = np.array(features.landmarks), features.measurements
        self.unit = get_length_unit(self.sample.in_mm)
        self._feature_names = features.names
        self._get_wide_matrix = lru_cache(1)(self._read_matrix)
        self._get_features = lru_cache(1)(self._compute_features)
        self._get_cached_folds = lru_cache(1)(lambda *key: list(self._iter_folds(*key)))
        self._get_cached_rankings = lru_cache(1)(lambda *key: list(self._iter_rankings(*key)))
        self._surface_rows: dict[tuple, dict[float, FloatArray]] = {}
        self._get_wide_matrix(PREFETCH_WIDTH)  # Raises now if a feature is not finite.

    def n_indices(self, w: int = 9) -> int:
        """Return the number of window vertices, which is the largest K, at width `w`."""
        return len(self.landmarks) * check_width(w) ** 2

    def at(
        self, *, w: int = 9, alpha: float = 0.8, k: int = 500, index: str = "template"
    ) -> TuningResult:
        """Fit and cross-validate the model at fixed settings.

        Parameters
        ----------
        w, alpha, k, index
            As in `qcnb.evaluate`.

        Returns
        -------
        TuningResult
        """
        k = int(search.clip_ks([k], self.n_indices(w))[0])
        get_rankings = self._get_cached_rankings if self._fits_cache(w) else self._iter_rankings
        # The rankings come in the order of the folds, followed by the fit to all subjects.
        rules = (ranking.fit_rule(k) for ranking in get_rankings(w, index, alpha))
        X = self._get_features(w)[0]
        evaluation, _ = cross_validate(
            self._design,
            lambda is_case, train: next(rules),
            X,
            model="paper",
            settings={"w": w, "alpha": alpha, "k": k, "index": index},
            features=self._feature_names,
        )
        rule = next(rules)
        rows, columns = window_vertices(self.study, w=w)
        x, y = self.study["x"].values[columns], self.study["y"].values[rows]
        edges = {"x0": x[:, 0, 0], "x1": x[:, 0, -1], "y0": y[:, 0, 0], "y1": y[:, -1, 0]}
        vertices = rule.vertices
        chosen = {"x": x.flat[vertices], "y": y.flat[vertices]}
        subjects = evaluation.subjects.assign(d=rule.compute_distance(X))
        return TuningResult(
            w=w,
            alpha=alpha,
            k=k,
            index=index,
            n_indices=x.size,
            n_features=x.size + len(self.distance_names),
            windows=pd.DataFrame(edges, pd.Index(self.landmarks, name="landmark")),
            chosen=pd.DataFrame({"landmark": self.landmarks[vertices // w**2], **chosen}),
            subjects=subjects[["group", "d", "score"]],
            cut=rule.cut,
            evaluation=evaluation,
        )

    def assess_confounding(self, result: TuningResult) -> ConfoundingAssessment:
        """Compare a result of `at` with the study's covariates, which are evaluated only once.

        Parameters
        ----------
        result : TuningResult

        Returns
        -------
        ConfoundingAssessment
            `status`, `imbalanced` and `verdict`, as in `qcnb.compare`.
        """
        return assess_confounding(result.evaluation, *self._covariate_results)

    def surface(
        self,
        *,
        w: int = 9,
        rho: float = 0.05,
        index: str = "template",
        ks: Iterable[int] | None = None,
        progress: Progress | None = None,
    ) -> xr.DataArray:
        """Return the cross-validated balanced accuracy at each α and K.

        Parameters
        ----------
        w, rho, index
            As in `qcnb.evaluate`. Values of α that an earlier `rho` covered are not recomputed.
        ks : iterable of int, optional
            By default, every K.
        progress : callable, optional
            Called with ``(done, total)`` after each fold. Raise from it to cancel.

        Returns
        -------
        xarray.DataArray
            Over (angle, k). The angle is in degrees, and its cosine is the coordinate `alpha`.
        """
        max_k, is_case = self.n_indices(w), self.sample.is_case
        k_grid = search.clip_ks(range(1, max_k + 1) if ks is None else ks, max_k)
        alphas = search.get_alpha_grid(rho).round(12)
        key = w, index, k_grid.tobytes()
        rows = self._surface_rows.get(key, {})
        self._surface_rows = {key: rows}

        def iter_test_folds() -> Iterator[search.Fold]:
            fold_count = int(self.folds.max()) + 1
            for done, fold in zip(range(fold_count), self._get_folds(w, index), strict=False):
                yield fold
                if progress:
                    progress(done + 1, fold_count)

        if missing := [alpha for alpha in alphas if alpha not in rows]:
            weights = compute_balanced_weights(is_case)
            values = search.compute_accuracy_surface(
                iter_test_folds(), is_case, weights, missing, k_grid
            )
            rows.update(zip(missing, values, strict=True))
        return xr.DataArray(
            np.array([rows[alpha] for alpha in alphas]),
            {"angle": 180 * rho * np.arange(len(alphas)), "k": k_grid, "alpha": ("angle", alphas)},
            ("angle", "k"),
            name="balanced_accuracy",
        )

    def optimum(
        self,
        *,
        w: int = 9,
        rho: float = 0.05,
        index: str = "template",
        ks: Iterable[int] | None = None,
    ) -> tuple[float, int]:
        """Return the α and K at the maximum of `surface`, which has the same parameters."""
        surface = self.surface(w=w, rho=rho, index=index, ks=ks)
        row, column = search.find_maximum(surface.values)
        return float(surface["alpha"][row]), int(surface["k"][column])

    @cached_property
    def _covariate_results(self) -> tuple[Evaluation | None, pd.DataFrame]:
        table = get_confounders(self.study).iloc[self.sample.rows]
        baseline = None if table.empty else evaluate_covariates(self._design, table)
        return baseline, compute_balance(table, self.sample.is_case, self.sample.clusters)

    def _fits_cache(self, w: int) -> bool:
        return len(self.folds) * self.n_indices(w) <= MAX_CACHED_VALUES

    def _read_matrix(self, w: int) -> FloatArray:
        features = WindowFeatures(self.study, {"w": w})
        return features.compute_matrix(self.study, self.sample.rows, in_mm=self.sample.in_mm)

    def _compute_features(self, w: int) -> tuple[FloatArray, search.PolarFeatures]:
        width, n_distances = max(w, PREFETCH_WIDTH), len(self.distance_names)
        X = crop_windows(self._get_wide_matrix(width), width, w, n_distances)
        return X, search.PolarFeatures(X, n_distances)

    def _iter_folds(self, w: int, index: str) -> Iterator[search.Fold]:
        features, all_rows = self._get_features(w)[1], np.arange(len(self.folds))
        for train, test in [*iter_splits(self.folds), (all_rows, all_rows[:0])]:
            yield search.Fold(features, self.sample.is_case, train, test, index)

    def _get_folds(self, w: int, index: str) -> Iterable[search.Fold]:
        return (self._get_cached_folds if self._fits_cache(w) else self._iter_folds)(w, index)

    def _iter_rankings(self, w: int, index: str, alpha: float) -> Iterator[search.Ranking]:
        return (search.Ranking(fold, alpha) for fold in self._get_folds(w, index))

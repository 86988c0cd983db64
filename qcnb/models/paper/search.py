"""Fitting the paper's rule, and the search over α and K.

The fit has stages, so that a search or a slider repeats only what its parameter affects:
`PolarFeatures` (no training), `Fold` (the training set), `Ranking` (α) and `PaperRule` (K).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.errors import InputError
from qcnb.models.features.columns import split_distances, to_complex_columns
from qcnb.models.features.windows import check_width
from qcnb.models.paper import formulas, kernels
from qcnb.models.rules import PaperRule
from qcnb.models.validation.folds import assign_folds, compute_balanced_weights, iter_splits

K_GRID = (10, 25, 60, 160, 400, 1000)
MIN_RHO = 0.001
MAX_SEARCH_GROUP_SIZE = 500
"""The search for α and K uses at most this many training subjects of each group."""
_BATCH_VALUES = 250_000
"""The size of the temporary arrays of one batch of α values."""
DEFAULT_SETTINGS: dict[str, Any] = {
    "w": 9,
    "alpha": None,
    "k": None,
    "rho": 0.05,
    "index": "template",
}


def check_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with built-in numeric types. Raise `InputError` for an invalid value."""
    w, alpha, k = check_width(settings["w"]), settings["alpha"], settings["k"]
    get_alpha_grid(settings["rho"])
    formulas.check_index_variant(settings["index"])
    if alpha is not None:
        formulas.compute_beta(alpha)
    return settings | {
        "w": w,
        "alpha": None if alpha is None else float(alpha),
        "k": None if k is None else int(clip_ks([k], 2**31)[0]),
    }


def get_alpha_grid(rho: float) -> FloatArray:
    """Return α = cos(kρπ) for k = 0 .. floor(1 / 2ρ)."""
    if not MIN_RHO <= rho <= 0.5:
        raise InputError(f"rho is {rho}. Give a number from {MIN_RHO} to 0.5.")
    steps = np.arange(int(1 / (2 * rho) + 1e-9) + 1)
    return np.cos(steps * rho * np.pi).round(15).clip(0, 1)


def clip_ks(ks: Iterable[int], max_k: int) -> IndexArray:
    """Return the distinct values of `ks`, ascending and clipped to `max_k`."""
    values = np.asarray(list(ks))
    if not values.size or (values < 1).any() or (values % 1).any():
        raise InputError(f"k is {', '.join(map(str, values))}. Give a whole number, 1 or more.")
    return np.unique(np.minimum(values, max_k)).astype(np.intp)


class PolarFeatures:
    """The rows of `X` as μ in polar form, in the study's single precision, and the distances."""

    def __init__(self, X: FloatArray, n_distances: int) -> None:
        parts, self.distances = split_distances(X, n_distances)
        self.mu = to_complex_columns(parts).astype(np.complex64, order="C")
        self.modulus, self.argument = np.abs(self.mu), np.angle(self.mu)


class Fold:
    """The template, the index terms and the scaled distances under one training set.

    The rows of its arrays are the training controls, the training cases, then the `test` subjects.
    """

    def __init__(
        self,
        features: PolarFeatures,
        is_case: BoolArray,
        train: IndexArray,
        test: IndexArray,
        index: str,
    ) -> None:
        controls, cases = train[~is_case[train]], train[is_case[train]]
        rows, self.test = np.concatenate([controls, cases, test]), test
        self.controls, self.cases = slice(len(controls)), slice(len(controls), len(train))
        self.train_count, self.is_case = len(train), np.arange(len(train)) >= len(controls)
        self.template = formulas.compute_template(features.mu[controls], index)
        self.terms = formulas.compute_index_terms(
            features.modulus[rows], features.argument[rows], self.template
        )
        self.maxima = formulas.compute_maxima(features.distances[train])
        self.distances = features.distances[rows] / self.maxima


class Ranking:
    """The deformation indices of a fold at one α, and their `order` by the bagged t-test."""

    def __init__(self, fold: Fold, alpha: float) -> None:
        self.fold, self.alpha = fold, float(alpha)
        self.index = formulas.combine_index_terms(fold.terms, alpha)
        self.order = formulas.rank_features(self.index[fold.controls], self.index[fold.cases])

    def fit_rule(self, k: int) -> PaperRule:
        """Return the rule on the `k` highest-ranked indices."""
        fold, vertices, train = self.fold, self.order[:k], slice(self.fold.train_count)
        features = np.hstack([self.index[train, vertices], fold.distances[train]])
        centre = features[fold.controls].mean(axis=0)
        squares = (features - centre) ** 2
        d = np.sqrt(squares.sum(axis=1))
        return PaperRule(
            alpha=self.alpha,
            template=fold.template,
            maxima=fold.maxima,
            selected=np.append(vertices, len(self.order) + np.arange(len(fold.maxima))),
            centre=centre,
            control_variance=squares[fold.controls].mean(axis=0),
            cut=float(formulas.best_cut(d, fold.is_case)),
            spread=formulas.compute_spread(d),
        )


def predict_on_grid(fold: Fold, alphas: Sequence[float], ks: IndexArray) -> BoolArray:
    """Return which test subjects `Ranking.fit_rule` would call cases, as (α, K, subject)."""
    coefficients = np.array([(alpha, formulas.compute_beta(alpha)) for alpha in alphas], np.float32)
    summarize = formulas.compile_function(kernels.summarize_indices)
    controls, cases = (
        formulas.GroupSummary(len(modulus), *summarize(modulus, angle, coefficients))
        for modulus, angle in (
            [t[rows] for t in fold.terms] for rows in (fold.controls, fold.cases)
        )
    )
    orders = np.argsort(-formulas.compute_bagged_t(controls, cases))
    squares = (fold.distances - fold.distances[fold.controls].mean(axis=0)) ** 2
    modulus, angle = (np.ascontiguousarray(term.T) for term in fold.terms)
    d = formulas.compile_function(kernels.compute_distances_by_k)(
        modulus, angle, coefficients, controls.mean, orders, ks, squares.sum(axis=1)
    )
    cuts = formulas.best_cut(d[..., : fold.train_count], fold.is_case)
    return d[..., fold.train_count :] > cuts[..., None]


def compute_accuracy_surface(
    folds: Iterable[Fold],
    is_case: BoolArray,
    weights: FloatArray,
    alphas: Sequence[float],
    ks: IndexArray,
) -> FloatArray:
    """Return the weighted fraction of test subjects classified correctly, as (α, K)."""
    surface = np.zeros((len(alphas), len(ks)))
    for fold in folds:
        subject_count, vertex_count = fold.terms[0].shape
        batch_size = max(1, _BATCH_VALUES // (len(ks) * subject_count + 10 * vertex_count))
        for start in range(0, len(alphas), batch_size):
            batch = slice(start, start + batch_size)
            is_correct = predict_on_grid(fold, alphas[batch], ks) == is_case[fold.test]
            surface[batch] += is_correct @ weights[fold.test]
    return surface.round(12)  # Equal counts must tie exactly.


def find_maximum(surface: FloatArray) -> tuple[int, int]:
    """Return the (α, K) indices of the maximum. Ties go to the largest α, then the smallest K."""
    return divmod(int(surface.argmax()), surface.shape[1])


def fit_paper_rule(
    features: PolarFeatures,
    clusters: IndexArray,
    settings: dict[str, Any],
    seed: int,
    is_case: BoolArray,
    train: IndexArray,
) -> PaperRule:
    """Fit the rule to the rows `train`. If `alpha` or `k` is None, cross-validate within them."""
    alpha, k, index = settings["alpha"], settings["k"], settings["index"]
    alphas = list(get_alpha_grid(settings["rho"])) if alpha is None else [alpha]
    ks = clip_ks(K_GRID if k is None else [k], features.mu.shape[1])
    row = column = 0
    if len(alphas) * len(ks) > 1:
        rows, weights = _draw_search_rows(is_case, clusters, train, seed), np.zeros(len(is_case))
        weights[rows] = compute_balanced_weights(is_case[rows])
        splits = iter_splits(assign_folds(is_case[rows], clusters[rows], seed=seed))
        folds = (Fold(features, is_case, rows[fit], rows[test], index) for fit, test in splits)
        row, column = find_maximum(compute_accuracy_surface(folds, is_case, weights, alphas, ks))
    fold = Fold(features, is_case, train, train[:0], index)
    return Ranking(fold, alphas[row]).fit_rule(ks[column])


def _draw_search_rows(
    is_case: BoolArray, clusters: IndexArray, train: IndexArray, seed: int
) -> IndexArray:
    """Return `train`, with each group reduced at random to `MAX_SEARCH_GROUP_SIZE` rows."""
    shuffled, drawn = np.random.default_rng(seed).permutation(train), []
    for rows in shuffled[~is_case[shuffled]], shuffled[is_case[shuffled]]:
        # One row of each cluster comes first, so that enough clusters remain for the folds.
        is_repeat = np.ones(len(rows), bool)
        is_repeat[np.unique(clusters[rows], return_index=True)[1]] = False
        drawn.append(rows[np.argsort(is_repeat, kind="stable")[:MAX_SEARCH_GROUP_SIZE]])
    return train[np.isin(train, np.concatenate(drawn))]

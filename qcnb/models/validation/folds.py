"""Splitting and permuting subjects, with every cluster kept together."""

from collections.abc import Iterator

import numpy as np

from qcnb.arrays import BoolArray, FloatArray, IndexArray

MAX_FOLDS = 10


def assign_folds(
    is_case: BoolArray, clusters: IndexArray, *, seed: int | tuple[int, ...] = 0
) -> IndexArray:
    """Return each subject's fold, stratified by group and with every cluster in one fold.

    The fold count is `MAX_FOLDS`, or the smaller group's cluster count if that is less.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    counts = np.stack([np.bincount(clusters, group) for group in (~is_case, is_case)], axis=1)
    fold_count = min(MAX_FOLDS, *np.count_nonzero(counts, axis=0))
    fractions = counts / counts.sum(axis=0)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    largest_first = shuffled[np.argsort(-fractions.sum(axis=1)[shuffled], kind="stable")]
    # Each cluster joins the fold with the least of its groups; the offset breaks ties by size.
    weights = fractions + 1e-9
    loads = np.zeros((fold_count, 2))
    cluster_folds = np.empty(len(counts), np.intp)
    for cluster in largest_first:
        cluster_folds[cluster] = fold = (loads @ weights[cluster]).argmin()
        loads[fold] += fractions[cluster]
    return cluster_folds[clusters]


def iter_splits(folds: IndexArray) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield the training and test indices of each fold. Fold -1 is never tested."""
    for fold in range(folds.max() + 1):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def shuffle_groups(is_case: BoolArray, clusters: IndexArray, rng: np.random.Generator) -> BoolArray:
    """Return a random permutation of `is_case` that respects `clusters`.

    A single-group cluster (one person imaged twice) changes group as a whole. A mixed cluster
    (a matched pair) is permuted within itself.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    case_fraction = np.bincount(clusters, is_case) / np.bincount(clusters)
    is_pure = (case_fraction == 0) | (case_fraction == 1)
    case_fraction[is_pure] = rng.permutation(case_fraction[is_pure])
    permuted = np.empty_like(is_case)
    permuted[np.argsort(clusters)] = is_case[np.lexsort((rng.random(len(clusters)), clusters))]
    return np.where(is_pure[clusters], case_fraction[clusters] == 1, permuted)


def compute_balanced_weights(is_case: BoolArray) -> FloatArray:
    """Return subject weights that sum to 0.5 in each group."""
    return 0.5 / np.where(is_case, is_case.sum(), (~is_case).sum())


def draw_clusters(
    is_case: BoolArray, clusters: IndexArray, fraction: float, seed: int
) -> BoolArray:
    """Return a random mask of about `fraction` of each group, in whole clusters."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    strata = np.sign(np.bincount(clusters, is_case)) - np.sign(np.bincount(clusters, ~is_case))
    rng, is_drawn = np.random.default_rng(seed), np.zeros(len(strata), bool)
    for stratum in -1, 0, 1:  # Controls only, mixed, cases only.
        members = rng.permutation(np.flatnonzero(strata == stratum))
        is_drawn[members[: round(fraction * len(members))]] = True
    return is_drawn[clusters]

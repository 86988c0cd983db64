"""What shape adds to the covariates: the two models stacked inside each fold, and the gain.

The stacking weights need out-of-sample scores of a fold's training subjects. A full inner
cross-validation would multiply the cost, so the folds are merged into three blocks, and one model
is fitted to each. For a test fold in one block, the other two blocks score each other.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qcnb.arrays import FloatArray, IndexArray
from qcnb.models.rules import Fitter
from qcnb.models.validation import metrics
from qcnb.models.validation.design import Design
from qcnb.models.validation.evaluation import fit_and_score
from qcnb.models.validation.folds import assign_folds, compute_balanced_weights
from qcnb.models.validation.results import Evaluation

BLOCK_COUNT = 3
MIN_BLOCK_GROUP_SIZE = 4
PRIOR_SUBJECT_COUNT = 2
"""The strength, in subjects, of the prior that the two weights are equal."""


class InnerScores(NamedTuple):
    """Each subject's block, as (repeat, subject), and its score by each other block's model."""

    blocks: IndexArray
    scores: FloatArray
    """(repeat, block of the test fold, subject); NaN for the subjects of that block."""


def compute_inner_scores(design: Design, fit: Fitter, X: FloatArray) -> InnerScores | None:
    """Fit a model to each block and score the others. Return None if a block is too small."""
    sample, is_held_out = design.sample, not design.test_mask.all()
    blocks = design.folds % BLOCK_COUNT
    if is_held_out:  # Block 0 is the test set.
        train = ~design.test_mask
        if len(np.unique(sample.is_case[train])) < 2:
            return None
        blocks[0, train] = 1 + assign_folds(sample.is_case[train], sample.clusters[train]) % 2
    keys = [(r, block) for r in range(len(blocks)) for block in range(is_held_out, BLOCK_COUNT)]
    masks = [blocks[repeat] == block for repeat, block in keys]
    groups = (mask & group for mask in masks for group in (sample.is_case, ~sample.is_case))
    if min(len(np.unique(sample.clusters[group])) for group in groups) < MIN_BLOCK_GROUP_SIZE:
        return None

    splits = [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks]
    results = design.map_fits(partial(fit_and_score, fit, X, design.target), splits)
    scores = np.full((len(blocks), BLOCK_COUNT, len(X)), np.nan)
    for (repeat, block), (_, rows), (values, _) in zip(keys, splits, results, strict=True):
        third_block = sum(range(BLOCK_COUNT)) - block - blocks[repeat, rows]
        scores[repeat, third_block, rows] = values
    return InnerScores(blocks, scores)


def stack_scores(
    design: Design,
    outer: tuple[FloatArray, FloatArray],
    inner: tuple[InnerScores | None, InnerScores | None],
) -> FloatArray:
    """Combine two models' (repeat, tested subject) scores by non-negative least squares.

    Without inner scores, the result is their mean.
    """
    pairs, (first, second) = np.stack(outer, axis=-1), inner
    combined = pairs.mean(axis=-1)
    if first is None or second is None:
        return combined
    for repeat, blocks in enumerate(first.blocks):
        test_blocks = blocks[design.test_mask]
        for block in np.unique(test_blocks):
            train = blocks != block
            columns = np.column_stack(
                [each.scores[repeat, block, train] for each in (first, second)]
            )
            combine = _fit_combination(columns, design.target[train])
            combined[repeat, test_blocks == block] = combine(pairs[repeat, test_blocks == block])
    return combined


def _fit_combination(columns: FloatArray, target: np.ndarray) -> Callable[[FloatArray], FloatArray]:
    from scipy.optimize import nnls

    weights: FloatArray = np.ones(len(target))
    if target.dtype == bool:
        weights, target = len(target) * compute_balanced_weights(target), 2.0 * target - 1
    centre, mean = np.average(columns, 0, weights), np.average(target, weights=weights)
    root_weights, prior = np.sqrt(weights), np.sqrt(PRIOR_SUBJECT_COUNT) * target.std()
    matrix = np.vstack([(columns - centre) * root_weights[:, None], prior * np.eye(2)])
    coefficients = nnls(matrix, np.append((target - mean) * root_weights, [prior / 2] * 2))[0]
    # If neither model predicts, the second one's ranking is kept rather than a constant.
    coefficients[1] += 1e-9
    return lambda pairs: (pairs - centre) @ coefficients + mean


def combine_evaluations(
    shape: Evaluation, baseline: Evaluation, scores: FloatArray | None = None
) -> Evaluation:
    """Return the evaluation of shape + covariates: of `scores`, by default the two models' mean."""
    return replace(
        shape,
        features=(*shape.features, *baseline.features),
        scores=(shape.scores + baseline.scores) / 2 if scores is None else scores,
        null=np.empty(0),
    )


def compute_auc_gain(combined: Evaluation, baseline: Evaluation) -> dict[str, float]:
    """Return `auc_gain`, its 95% interval `low` to `high`, and `p_value`, by DeLong's method.

    `p_value` is twice the one-sided one, so it is below 0.05 exactly if `low` is above zero.
    """
    is_case, clusters = baseline.is_case, baseline.clusters
    differences = (combined.placements - baseline.placements).mean(axis=0, keepdims=True)
    variance = metrics.get_variance_inflation(baseline.folds) * metrics.compute_variance(
        differences, 2 * compute_balanced_weights(is_case), is_case, clusters
    )
    gain = combined.auc - baseline.auc
    return {"auc_gain": gain, **metrics.compute_gain_test(gain, variance, clusters)}

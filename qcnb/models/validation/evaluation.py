"""Cross-validation of one model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.models.covariates import encode_covariates, get_oahi
from qcnb.models.pipelines import fit_covariate_rule
from qcnb.models.registry import DEFAULT_MODEL, MODELS, make_features, resolve_settings
from qcnb.models.rules import Fitter, Rule
from qcnb.models.validation.design import Design, TestSet, assign_repeated_folds, make_design
from qcnb.models.validation.folds import compute_balanced_weights, iter_splits
from qcnb.models.validation.results import Evaluation
from qcnb.progress import Progress, make_step_counter
from qcnb.threads import limit_blas_threads


def evaluate(
    study: xr.Dataset,
    model: str = DEFAULT_MODEL,
    *,
    repeats: int = 5,
    seed: int = 0,
    test: TestSet | None = None,
    permutations: int = 0,
    oahi_cutoff: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a model by repeated, stratified, nested 10-fold cross-validation.

    Parameters
    ----------
    study : xarray.Dataset
    model : {"field", "paper", "conventional", "conventional_top10", "procrustes"}
    repeats, seed : int
        The same study, repeats and seed give every model the same folds.
    test : float, list of str or dict, optional
        Train once and score a held-out set instead: a fraction of the subjects, their ids, or
        those with a value in a column, as in ``{"site": "North"}`` or ``"site=North"``.
    permutations : int
        Repeat the whole procedure on this many permutations of the groups, for a `p_value`.
    oahi_cutoff : float, optional
        Define cases as the subjects with at least this OAHI, instead of by the study's groups.
    jobs : int, optional
        The number of worker processes; -1 for all cores. By default, one for a small job and all
        cores for a large one. No result depends on it.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers are used instead.
    progress : callable, optional
        Called with ``(done, total)`` after each fold. Raise from it to cancel.
    **settings
        For "paper": `w` (9), `alpha` and `k` (tuned inside each fold if omitted), `rho` (0.05)
        and `index` ("template" or "absolute").

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import qcnb
    >>> result = evaluate(qcnb.demo_study(), "procrustes", repeats=1)
    >>> result.fold_count, result.auc > 0.5
    (10, True)
    """
    settings = resolve_settings(model, settings)
    design = make_design(
        study,
        repeats=repeats,
        seed=seed,
        test=test,
        permutations=permutations,
        oahi_cutoff=oahi_cutoff,
        jobs=jobs,
        scheduler=scheduler,
    )
    step = make_step_counter(progress, design.fit_count)
    return evaluate_model(design, model, settings, step)[0]


def evaluate_model(
    design: Design, model: str, settings: dict[str, Any], step: Callable[[], object]
) -> tuple[Evaluation, Fitter, FloatArray]:
    """Return the evaluation of a shape model, the function that fitted each fold, and its X."""
    sample, features = design.sample, make_features(design.study, model, settings)
    X = features.compute_matrix(design.study, sample.rows, in_mm=sample.in_mm)
    fit = MODELS[model].make_fitter(features, X, sample.clusters, design.settings["seed"])
    evaluation, rules = cross_validate(
        design, fit, X, model=model, settings=settings, features=features.names, step=step
    )
    selection = None
    if selected := [rule.selected for rule in rules if rule.selected is not None]:
        counts = np.bincount(np.concatenate(selected), minlength=X.shape[1])
        selection = features.summarize_selection(counts / len(rules))
    notes = (*design.notes, *features.get_notes(in_mm=sample.in_mm))
    return replace(evaluation, selection=selection, notes=notes), fit, X


def evaluate_covariates(
    design: Design, table: pd.DataFrame, step: Callable[[], object] = lambda: None
) -> Evaluation:
    """Return the evaluation of a logistic regression on `table`, which has the sample's rows."""
    # A category that a training fold lacks is a column of zeros there, and gets no weight.
    X, names = encode_covariates(table), tuple(table.columns)
    fit = partial(fit_covariate_rule, X)
    return cross_validate(
        design, fit, X, model="covariates", settings={"names": names}, features=names, step=step
    )[0]


def cross_validate(
    design: Design,
    fit: Fitter,
    X: FloatArray,
    *,
    model: str,
    settings: dict[str, Any],
    features: tuple[str, ...],
    step: Callable[[], object] = lambda: None,
) -> tuple[Evaluation, list[Rule]]:
    """Run `fit` on every fold and permutation. Return the evaluation and each fold's rule."""
    sample, mask, null = design.sample, design.test_mask, []
    scores, rules = score_out_of_fold(design, fit, X, step)
    score_permutation = partial(
        _score_permutation, fit, X, sample.clusters, design.folds, design.settings["seed"]
    )
    for accuracy in design.map_fits(score_permutation, design.draw_permutations()):
        null.append(accuracy)
        for _ in rules:
            step()
    evaluation = Evaluation(
        model=model,
        validation=design.description,
        settings=settings | design.settings,
        features=features,
        ids=sample.ids[mask],
        is_case=sample.is_case[mask],
        clusters=sample.clusters[mask],
        oahi=get_oahi(design.study)[sample.rows[mask]],
        scores=scores,
        folds=design.folds[:, mask],
        tuned=pd.DataFrame([rule.tuned for rule in rules]),
        null=np.array(null),
        synthetic=bool(design.study.attrs.get("synthetic")),
        notes=design.notes,
    )
    return evaluation, rules


def score_out_of_fold(
    design: Design, fit: Fitter, X: FloatArray, step: Callable[[], object]
) -> tuple[FloatArray, list[Rule]]:
    """Return the (repeat, tested subject) scores, and each fold's rule."""
    splits = [(r, split) for r, folds in enumerate(design.folds) for split in iter_splits(folds)]
    fit_split = partial(fit_and_score, fit, X, design.target)
    results = design.map_fits(fit_split, [split for _, split in splits])
    scores, rules = np.zeros(design.folds.shape), []
    with limit_blas_threads():  # Set once, rather than for each fold.
        for (repeat, (_, test)), (values, rule) in zip(splits, results, strict=True):
            scores[repeat, test] = values
            rules.append(rule)
            step()
    return scores[:, design.test_mask], rules


@limit_blas_threads()
def fit_and_score(
    fit: Fitter, X: FloatArray, target: np.ndarray, split: tuple[IndexArray, IndexArray]
) -> tuple[FloatArray, Rule]:
    """Fit the first rows of `split`. Return the scores of the second, and the rule."""
    rule = fit(target, split[0])
    return rule.score(X[split[1]]), rule


def _score_permutation(
    fit: Fitter,
    X: FloatArray,
    clusters: IndexArray,
    folds: IndexArray,
    seed: int,
    is_case: BoolArray,
) -> float:
    """Return the balanced accuracy for the permuted groups `is_case`, with folds of their own."""
    mask = folds[0] >= 0
    if mask.all():
        folds = assign_repeated_folds(is_case, clusters, len(folds), seed)
    scores = np.zeros(folds.shape)
    for repeat, repeat_folds in enumerate(folds):
        for split in iter_splits(repeat_folds):
            scores[repeat, split[1]] = fit_and_score(fit, X, is_case, split)[0]
    is_correct = (scores[:, mask] > 0) == is_case[mask]
    return float(np.mean(is_correct @ compute_balanced_weights(is_case[mask])))

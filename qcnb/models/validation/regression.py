"""Cross-validation of a model of a continuous outcome, beside the covariates alone."""

from collections.abc import Sequence
from functools import partial

import xarray as xr

from qcnb.models.covariates import describe_missing, encode_covariates, get_confounders
from qcnb.models.pipelines import fit_covariate_rule
from qcnb.models.registry import DEFAULT_MODEL, get_regressor_factory, make_features
from qcnb.models.rules import Fitter
from qcnb.models.validation.added_value import compute_inner_scores, stack_scores
from qcnb.models.validation.design import Design, TestSet, make_design
from qcnb.models.validation.evaluation import score_out_of_fold
from qcnb.models.validation.regression_results import RegressionEvaluation
from qcnb.progress import Progress, make_step_counter


def evaluate_regression(
    study: xr.Dataset,
    outcome: str,
    model: str = DEFAULT_MODEL,
    *,
    covariates: Sequence[str] | None = None,
    repeats: int = 5,
    seed: int = 0,
    test: TestSet | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> RegressionEvaluation:
    """Predict a numeric column from shape, from the covariates, and from both, on the same folds.

    Parameters
    ----------
    study : xarray.Dataset
    outcome : str
        A numeric column. Every subject with a value counts, with or without a group. A sleep index
        is modelled as log(1 + value), and any other column as it is.
    model : {"field", "conventional", "conventional_top10", "procrustes"}
    covariates : list of str, optional
        As in `compare`. The outcome is never one of them.
    repeats, seed, test, jobs, scheduler, progress
        As in `evaluate`.

    Returns
    -------
    RegressionEvaluation

    Examples
    --------
    >>> import qcnb
    >>> result = evaluate_regression(qcnb.demo_study(), "oahi", "procrustes", repeats=1)
    >>> result.outcome.label, result.r2 > 0
    ('log(1 + oahi)', True)
    """
    design = make_design(
        study,
        repeats=repeats,
        seed=seed,
        test=test,
        outcome=outcome,
        jobs=jobs,
        scheduler=scheduler,
    )
    return evaluate_regressor(design, model, covariates, progress)[0]


def evaluate_regressor(
    design: Design, model: str, covariates: Sequence[str] | None, progress: Progress | None
) -> tuple[RegressionEvaluation, Fitter]:
    """Return the evaluation for a design with an outcome, and the function that fitted shape."""
    study, sample, mask, outcome = design.study, design.sample, design.test_mask, design.outcome
    assert outcome is not None
    table = get_confounders(study, covariates).iloc[sample.rows]
    table = table.drop(columns=outcome.name, errors="ignore")
    make_fitter, features = get_regressor_factory(model), make_features(study, model, {})
    X = features.compute_matrix(study, sample.rows, in_mm=sample.in_mm)
    fit = make_fitter(features, X)
    step = make_step_counter(progress, design.fit_count * (1 + (not table.empty)))
    predictions = {"shape": score_out_of_fold(design, fit, X, step)[0]}
    if not table.empty:
        encoded = encode_covariates(table)
        fit_baseline = partial(fit_covariate_rule, encoded)
        predictions["covariates"] = score_out_of_fold(design, fit_baseline, encoded, step)[0]
        predictions["combined"] = stack_scores(
            design,
            (predictions["shape"], predictions["covariates"]),
            (
                compute_inner_scores(design, fit, X),
                compute_inner_scores(design, fit_baseline, encoded),
            ),
        )
    evaluation = RegressionEvaluation(
        model=model,
        outcome=outcome,
        validation=design.description,
        ids=sample.ids[mask],
        clusters=sample.clusters[mask],
        target=design.target[mask],
        predictions=predictions,
        folds=design.folds[:, mask],
        covariates=tuple(table.columns),
        synthetic=bool(study.attrs.get("synthetic")),
        notes=(*design.notes, *features.get_notes(in_mm=sample.in_mm), *describe_missing(table)),
    )
    return evaluation, fit

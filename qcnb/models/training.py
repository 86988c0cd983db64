"""Fitting a model to all the scored subjects of a study."""

from dataclasses import replace
from itertools import compress
from typing import Any, cast

import numpy as np
import xarray as xr

from qcnb.arrays import FloatArray
from qcnb.errors import InputError
from qcnb.models import calibration
from qcnb.models.batch_shift import read_batch_traits, summarize_training_traits
from qcnb.models.covariates import get_confounders, get_demographic_names, summarize_by_group
from qcnb.models.features.feature_sets import JACOBIAN_UNIT, FieldFeatures
from qcnb.models.model_file import TrainedModel, compute_subject_hashes
from qcnb.models.outliers import fit_outlier_limits
from qcnb.models.pipelines import build_field_pipeline, fit_linear_rule
from qcnb.models.registry import DEFAULT_MODEL, make_features, resolve_settings
from qcnb.models.rules import LinearRule, PaperRule
from qcnb.models.sample import get_scored_sample
from qcnb.models.validation.design import Design, make_design
from qcnb.models.validation.evaluation import evaluate_model
from qcnb.models.validation.regression import evaluate_regressor
from qcnb.models.validation.results import Evaluation
from qcnb.progress import Progress, make_step_counter
from qcnb.threads import limit_blas_threads


def train(
    study: xr.Dataset,
    model: str = DEFAULT_MODEL,
    *,
    outcome: str | None = None,
    sensitivity: float | None = None,
    prevalence: float | None = None,
    seed: int = 0,
    oahi_cutoff: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Fit a model to all the scored subjects of a study.

    Parameters
    ----------
    study, model
        As in `evaluate`.
    outcome : str, optional
        Predict this numeric column instead of the group, as in `evaluate_regression`.
    sensitivity : float, optional
        Set the threshold so that this fraction of new cases is expected above it. By default it is
        zero, which weighs the two groups equally.
    prevalence : float, optional
        The fraction of cases among the subjects that will be scored, at which the probabilities
        hold. By default, the training set's.
    seed, oahi_cutoff, jobs, scheduler, progress, **settings
        As in `evaluate`.

    Returns
    -------
    xarray.Dataset
        All that `predict` needs. The calibration and the threshold come from the out-of-fold scores
        of one nested cross-validation. `describe_privacy` says what it holds of the subjects.

    Examples
    --------
    >>> import qcnb
    >>> train(qcnb.demo_study(), "procrustes").attrs["length_unit"]
    'mm'
    """
    settings = resolve_settings(model, settings)
    requested = {"sensitivity": sensitivity, "prevalence": prevalence, "oahi_cutoff": oahi_cutoff}
    if outcome is not None and (given := [n for n, v in requested.items() if v is not None]):
        raise InputError(
            f"A model of the outcome {outcome} has no groups, so {' and '.join(given)} cannot "
            "apply. Leave out one or the other."
        )
    calibration.check_fraction("prevalence", prevalence)
    design = make_design(
        study,
        repeats=1,
        seed=seed,
        oahi_cutoff=oahi_cutoff,
        outcome=outcome,
        jobs=jobs,
        scheduler=scheduler,
    )
    study, sample = design.study, design.sample
    if outcome is None:
        calibration.check_sensitivity(sensitivity, int(sample.is_case.sum()))
        step = make_step_counter(progress, design.fit_count)
        evaluation, fit, _ = evaluate_model(design, model, settings, step)
        scores = evaluation.scores[0]
        output = _fit_threshold_and_calibration(evaluation, sensitivity, prevalence)
        result = _describe_classifier(evaluation, output["threshold"])
    else:
        regression, fit = evaluate_regressor(design, model, [], progress)
        scores = regression.predictions["shape"][0]
        output = {
            "outcome": design.outcome,
            "error_bounds": _compute_error_bounds(design.target - scores),
        }
        r2, error = regression.summary.iloc[0]
        result = f"its R² was {r2}, and its mean absolute error {error}"
    with limit_blas_threads():
        rule = cast(LinearRule | PaperRule, fit(design.target, np.arange(len(sample.rows))))
    settings |= {name: value for name, value in rule.tuned.items() if name in settings}
    settings |= {"seed": design.settings["seed"], "outcome": outcome, **requested}
    limits = fit_outlier_limits(study, sample.rows, in_mm=sample.in_mm)
    traits = read_batch_traits(study, sample.rows, limits, scores, training=True)
    return TrainedModel(
        name=model,
        features=make_features(study, model, settings),
        rule=rule,
        limits=limits,
        in_mm=sample.in_mm,
        training_hashes=_collect_training_hashes(design),
        training_summary=summarize_training_traits(traits, sample.is_case),
        **output,
    ).to_dataset(
        synthetic=int(bool(study.attrs.get("synthetic"))),
        trained_on=_describe_training_set(design),
        validation=f"In a {design.description} {result}.",
    )


def _fit_threshold_and_calibration(
    evaluation: Evaluation, sensitivity: float | None, prevalence: float | None
) -> dict[str, Any]:
    scores, is_case, threshold = evaluation.scores[0], evaluation.is_case, 0.0
    if sensitivity is not None:
        threshold = calibration.find_threshold(scores[is_case], sensitivity)
    fitted = calibration.fit_calibration(scores, is_case, prevalence)
    return {"threshold": threshold, "calibration": fitted}


def _describe_classifier(evaluation: Evaluation, threshold: float) -> str:
    texts = replace(evaluation, scores=evaluation.scores - threshold).formatted()
    return (
        f"its balanced accuracy was {texts['balanced_accuracy']}, with a sensitivity of "
        f"{texts['sensitivity']} and a specificity of {texts['specificity']}"
    )


def _compute_error_bounds(errors: FloatArray) -> FloatArray:
    """Return the bounds between which a new subject's error is expected 95% of the time."""
    return np.quantile(errors, [0.025, 0.975], method="weibull")


def weight_map(study: xr.Dataset) -> xr.Dataset:
    """Return the weights of the field model fitted to all subjects, on the study's (y, x) grid.

    Weights show what the model uses; `difference_map` tests where the groups differ.

    Parameters
    ----------
    study : xarray.Dataset

    Returns
    -------
    xarray.Dataset
        `mu` (complex) and `log_jacobian` are the change in score for a unit change in a patch.
        `importance` is the standard deviation, over the subjects, of the patch's term of the
        score. The attributes give each block's share of the prior variance.
    """
    sample, features = get_scored_sample(study), FieldFeatures(study, {})
    X = features.compute_matrix(study, sample.rows, in_mm=sample.in_mm)
    rule = fit_linear_rule(build_field_pipeline(features), X, sample.is_case, np.arange(len(X)))
    weights = features.split_channels(rule.weights)
    values = {
        "mu": weights[0] + 1j * weights[1],
        "log_jacobian": weights[2] / JACOBIAN_UNIT,
        "importance": np.einsum("icp,cp->ip", features.split_channels(X), weights).std(axis=0),
    }
    return xr.Dataset(
        {name: features.patches.to_grid(by_patch) for name, by_patch in values.items()},
        attrs={f"{block}_share": share for block, share in rule.tuned.items()},
    )


def _collect_training_hashes(design: Design) -> frozenset[str]:
    """Return the hashes of the scored subjects, of the reference, and of their duplicates."""
    study, ids = design.study, [*design.sample.ids, design.study.attrs["reference"]]
    is_training = np.isin(study["subject"], ids) | np.isin(
        study["duplicate_of"], [*filter(None, ids)]
    )
    return frozenset().union(*compress(compute_subject_hashes(study), is_training))


def _describe_training_set(design: Design) -> str:
    study, sample, oahi_cutoff = design.study, design.sample, design.settings["oahi_cutoff"]
    prefix = "synthetic " if study.attrs.get("synthetic") else ""
    if design.outcome is not None:
        low, high = design.outcome.inverse_transform(np.percentile(design.target, [25, 75]))
        return (
            f"{len(sample.rows)} {prefix}subjects, whose {design.outcome.name} had an "
            f"interquartile range of {low:.3g} to {high:.3g}"
        )
    text = f"{np.sum(~sample.is_case)} {prefix}controls and {sample.is_case.sum()} {prefix}cases"
    if oahi_cutoff is not None:
        text += f" with an OAHI of {oahi_cutoff:g} or more"
    # Other covariates are omitted: a kept column may hold personal names.
    table = get_confounders(study, get_demographic_names(study)).iloc[sample.rows]
    rows = summarize_by_group(table, sample.is_case).itertuples()
    summary = "; ".join(f"{row.covariate} {row.control} against {row.case}" for row in rows)
    return f"{text} ({summary})" if summary else text

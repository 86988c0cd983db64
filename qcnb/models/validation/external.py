"""Testing a saved model on a new labelled cohort."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray
from qcnb.cohort.types import Cohort
from qcnb.errors import InputError, format_list
from qcnb.models.covariates import get_confounders, get_oahi, regroup
from qcnb.models.inference.outcomes import read_outcome
from qcnb.models.model_file import describe_model
from qcnb.models.prediction import (
    assess_scored_batch,
    read_compatible_model,
    register_for,
    score_subjects,
)
from qcnb.models.sample import get_cluster_labels
from qcnb.models.validation.external_results import ModelValidation
from qcnb.models.validation.regression_results import RegressionEvaluation
from qcnb.models.validation.results import Evaluation
from qcnb.progress import Progress
from qcnb.study import describe_image_check

MIN_GROUP_SIZE = 2


def validate_model(
    model: xr.Dataset,
    cohort: Cohort | xr.Dataset,
    *,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> ModelValidation | RegressionEvaluation:
    """Test a trained model, unchanged, on new subjects whose group or outcome is known.

    Training subjects, duplicates and subjects without a label are excluded, and the notes say so.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train` or `open_model`. Its OAHI cut-off, if it has one, defines the groups.
    cohort : Cohort or xarray.Dataset
        A cohort, or the result of `register_for`.
    jobs, scheduler, progress
        As in `qcnb.register_cohort`; used only to register a cohort.

    Returns
    -------
    ModelValidation or RegressionEvaluation
        The second for a model of a continuous outcome.

    Examples
    --------
    >>> import qcnb
    >>> study = qcnb.demo_study()
    >>> model = qcnb.train(study.isel(subject=slice(0, None, 2)), "procrustes")
    >>> validate_model(model, study).auc > 0.5
    True
    """
    if isinstance(cohort, Cohort):
        with register_for(
            model, cohort, jobs=jobs, scheduler=scheduler, progress=progress
        ) as study:
            result = validate_model(model, study)
            return replace(result, notes=(*result.notes, *describe_image_check(study)))
    trained = read_compatible_model(model, cohort)
    study = regroup(cohort, json.loads(model.attrs["model_settings"]).get("oahi_cutoff"))
    table, groups = score_subjects(trained, study), study["group"].values
    values = np.where(groups == "", np.nan, groups == "case")
    if trained.outcome is not None:
        _, sample, observed = read_outcome(study.assign_attrs(reference=""), trained.outcome.name)
        values = np.full(len(table), np.nan)
        values[sample.rows] = trained.outcome.transform(observed)
    mask, notes = _select_subjects(study, table, np.isfinite(values))
    rows, table, values = np.flatnonzero(mask), table[mask], values[mask]
    is_case, scores = values == 1, table["score"].to_numpy()
    _check_sample(values, notes, is_regression=trained.outcome is not None)
    batch = assess_scored_batch(trained, study, rows, table, None if trained.outcome else is_case)
    shared: dict[str, Any] = {
        "model": trained.name,
        "validation": f"external validation on {len(rows)} subjects",
        "ids": table["subject"].to_numpy(str),
        "clusters": get_cluster_labels(study, rows),
        "folds": np.zeros((1, len(rows)), np.intp),
        "synthetic": bool(study.attrs.get("synthetic") or model.attrs.get("synthetic")),
    }
    if trained.outcome is not None:
        return RegressionEvaluation(
            outcome=trained.outcome,
            target=values,
            predictions={"shape": scores[None]},
            notes=(batch.statement, describe_model(model), *notes),
            **shared,
        )
    evaluation = Evaluation(
        settings=trained.features.settings,
        features=trained.features.names,
        is_case=is_case,
        oahi=get_oahi(study)[rows],
        scores=scores[None] - trained.threshold,
        tuned=pd.DataFrame(),
        **shared,
    )
    return ModelValidation(
        evaluation=evaluation,
        calibration=trained.calibration,
        threshold=trained.threshold,
        covariates=get_confounders(study).iloc[rows],
        batch=batch,
        model_description=describe_model(model),
        notes=tuple(notes),
    )


def _select_subjects(
    study: xr.Dataset, table: pd.DataFrame, is_labelled: BoolArray
) -> tuple[BoolArray, list[str]]:
    """Return the mask of the subjects to test, and a note for each reason to exclude one."""
    ids, originals = table["subject"].to_numpy(str), study["duplicate_of"].values
    is_training, clusters = table["in_training"].to_numpy(bool), study["cluster"].values
    is_training = is_training | np.isin(ids, originals[is_training])
    exclusions = {
        "training subject(s) of this model": is_training,
        "subject(s) in the cluster of a training subject": np.isin(
            clusters, clusters[is_training & (clusters != "")]
        ),
        "duplicate image(s)": originals != "",
        "subject(s) without a label": ~is_labelled,
    }
    mask, notes = np.ones(len(ids), bool), []
    for reason, is_excluded in exclusions.items():
        if len(excluded := ids[mask & is_excluded]):
            notes.append(f"Excluded {len(excluded)} {reason}: {format_list(excluded, quote='')}.")
        mask &= ~is_excluded
    if table["in_training"].isna().any():
        notes.append(
            "This model does not record its training subjects. If the cohort includes any, the "
            "results are optimistic."
        )
    return mask, notes


def _check_sample(values: np.ndarray, notes: list[str], *, is_regression: bool) -> None:
    if is_regression:
        is_enough = len(values) >= 2 * MIN_GROUP_SIZE and np.ptp(values) > 0
        found, needed = f"{len(values)} subject(s)", f"{2 * MIN_GROUP_SIZE}, whose outcome varies"
    else:
        is_enough = min(np.sum(values == 0), np.sum(values == 1)) >= MIN_GROUP_SIZE
        found = f"{np.sum(values == 0)} control(s) and {np.sum(values == 1)} case(s)"
        needed = f"{MIN_GROUP_SIZE} of each"
    if not is_enough:
        raise InputError(
            " ".join([f"The cohort has {found} to test, and validation needs {needed}.", *notes])
            + " Give labelled subjects that the model was not trained on."
        )

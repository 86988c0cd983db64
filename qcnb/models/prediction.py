"""Scoring new subjects with a trained model, and decomposing each score."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import BoolArray, FloatArray, IndexArray
from qcnb.cohort.types import Cohort
from qcnb.errors import InputError, format_list
from qcnb.models.batch_shift import MIN_BATCH_SIZE, BatchShift, assess_batch, read_batch_traits
from qcnb.models.calibration import expit
from qcnb.models.model_file import TrainedModel, compute_subject_hashes, describe_model
from qcnb.models.outliers import find_outlier_reasons
from qcnb.models.sample import BLOCK_SIZE
from qcnb.progress import Progress
from qcnb.study import covariates, describe_image_check, extract_reference, register_to_reference

DRIVER_COUNT = 3


class Explanation(NamedTuple):
    """A score as a sum of contributions, each positive towards "case", and the model's intercept.

    Attributes
    ----------
    score : float
    regions : pandas.Series
        The contribution of each landmark's neighbourhood and each measurement, largest first.
    map : xarray.DataArray or None
        The field's contributions on the (y, x) grid; None for a model of landmarks alone.
    """

    score: float
    regions: pd.Series
    map: xr.DataArray | None


def register_for(
    model: xr.Dataset,
    cohort: Cohort,
    *,
    accept: Sequence[str] = (),
    skip_unusable: bool | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Register new subjects exactly as the model's training subjects were.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train` or `open_model`.
    cohort : Cohort
    accept, skip_unusable, jobs, scheduler, progress
        As in `qcnb.register_cohort`.

    Returns
    -------
    xarray.Dataset
        A study in a temporary file. Close it, or use it in a `with` statement.
    """
    scales = {subject.id: subject.mm_per_pixel for subject in cohort.subjects}
    _check_scales(TrainedModel.from_dataset(model), scales)
    return register_to_reference(
        model,
        cohort,
        accept=accept,
        skip_unusable=skip_unusable,
        jobs=jobs,
        progress=progress,
        scheduler=scheduler,
    )


def predict(
    model: xr.Dataset,
    subjects: Cohort | xr.Dataset,
    *,
    accept: Sequence[str] = (),
    skip_unusable: bool | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Score each subject, independently of the others.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train` or `open_model`.
    subjects : Cohort or xarray.Dataset
        A cohort, or the result of `register_for`.
    accept, skip_unusable, jobs, scheduler, progress
        As in `qcnb.register_cohort`; used only to register a cohort.

    Returns
    -------
    pandas.DataFrame
        `subject`; `prediction` ("case" or "control"); `score`, a signed margin and not a
        probability; `unusual` and `why_unusual`, for a subject unlike every training subject;
        `drivers`, the regions that contribute most; `in_training`, true if the model was trained
        on this image or these landmarks; `probability` of being a case, at the model's prevalence;
        and the cohort's covariates. A format 1 model gives no `in_training` or `probability`.
        For a continuous outcome `prediction` is its value, and `low` and `high`, its 95% prediction
        interval, replace `probability`.
        ``attrs["note"]`` describes the model, and ``attrs["notes"]`` lists the warnings.

    Examples
    --------
    >>> import qcnb
    >>> study = qcnb.demo_study()
    >>> table = predict(qcnb.train(study, "procrustes"), study.isel(subject=[0, 1]))
    >>> table["in_training"].tolist()
    [True, True]
    """
    if isinstance(subjects, Cohort):
        with register_for(
            model,
            subjects,
            accept=accept,
            skip_unusable=skip_unusable,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        ) as study:
            table = predict(model, study)
            table.attrs["notes"] += describe_image_check(study)
        return table
    trained = read_compatible_model(model, subjects)
    table = score_subjects(trained, subjects)
    notes, rows = _get_notes(table), np.flatnonzero(~table["in_training"].astype(bool))
    if len(rows) >= MIN_BATCH_SIZE:
        batch = assess_scored_batch(trained, subjects, rows, table.iloc[rows])
        notes += [batch.statement] if batch.is_shifted else []
    carried = covariates(subjects).replace("", np.nan).dropna(axis=1, how="all")
    table = table.join(carried.reset_index(drop=True), suffixes=("", "_input"))
    table.attrs = {"note": describe_model(model), "notes": notes}
    return table


def score_subjects(trained: TrainedModel, study: xr.Dataset) -> pd.DataFrame:
    """Return the columns of `predict` that come from the model."""
    table = pd.DataFrame(
        _iter_predictions(trained, study),
        columns=["subject", "prediction", "score", "unusual", "why_unusual", "drivers"],
    )
    table["in_training"] = None
    if (training_hashes := trained.training_hashes) is not None:
        table["in_training"] = [bool(h & training_hashes) for h in compute_subject_hashes(study)]
    scores = table["score"].to_numpy(float)
    if trained.outcome is not None and trained.error_bounds is not None:
        for name, offset in zip(
            ("prediction", "low", "high"), (0, *trained.error_bounds), strict=True
        ):
            table[name] = trained.outcome.inverse_transform(scores + offset)
    elif trained.calibration is not None:
        table["probability"] = expit(trained.calibration.compute_log_odds(scores))
    else:
        table["probability"] = np.nan
    return table


def assess_scored_batch(
    trained: TrainedModel,
    study: xr.Dataset,
    rows: IndexArray,
    table: pd.DataFrame,
    is_case: BoolArray | None = None,
) -> BatchShift:
    """Compare `rows` of `study`, whose `score_subjects` is `table`, with the training set."""
    scores = table["score"].to_numpy()
    traits = read_batch_traits(study, rows, trained.limits, scores, training=False)
    return assess_batch(trained.training_summary, traits, table["unusual"].to_numpy(), is_case)


def explain(model: xr.Dataset, study: xr.Dataset, subject: str) -> Explanation:
    """Decompose the score of one subject.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train` or `open_model`.
    study : xarray.Dataset
        The result of `register_for`.
    subject : str
        The subject's id.

    Returns
    -------
    Explanation
    """
    trained = read_compatible_model(model, study)
    rows = np.flatnonzero(study["subject"].values == subject)
    if not len(rows):
        raise InputError(f'There is no subject "{subject}" in the study.')
    score, contributions = next(_iter_scores(trained, study.isel(subject=rows)))
    regions = _sum_by_region(contributions, trained.features.columns["region"])
    return Explanation(score, regions, trained.features.sum_on_grid(contributions))


def _check_scales(trained: TrainedModel, scales: Mapping[str, float]) -> None:
    missing = [subject for subject, scale in scales.items() if not np.isfinite(scale)]
    if missing and trained.in_mm and trained.features.uses_scale:
        raise InputError(
            f"The model was trained in mm, but there is no scale for subject(s) "
            f"{format_list(missing, quote='')}. Give each image's mm_per_pixel."
        )


def read_compatible_model(model: xr.Dataset, study: xr.Dataset) -> TrainedModel:
    """Parse `model`. Raise `InputError` unless `study` was registered as its training set was."""
    if not isinstance(study, xr.Dataset) or "subject" not in study.dims:
        raise InputError("predict needs a cohort, from qcnb.read_cohort(path), or a study.")
    trained = TrainedModel.from_dataset(model)
    _check_scales(
        trained, dict(zip(study["subject"].values, study["mm_per_pixel"].values, strict=True))
    )
    variables = [name for name in ("reference_points", "reference_film") if name in model]
    reference = extract_reference(study)
    matches = [name in study and model[name].equals(reference[name]) for name in variables]
    matches += [study.attrs[name] == model.attrs[name] for name in ("settings", "algorithm")]
    if not all(matches):
        raise InputError(
            "The study was registered to another reference, or with other settings, than the "
            "model's subjects. Give the cohort instead, and it will be registered as they were."
        )
    return trained


def _iter_predictions(trained: TrainedModel, study: xr.Dataset) -> Iterator[tuple]:
    regions = trained.features.columns["region"]
    for start in range(0, study.sizes["subject"], BLOCK_SIZE):
        block = study.isel(subject=slice(start, start + BLOCK_SIZE))
        for subject, reason, (score, contributions) in zip(
            block["subject"].values,
            find_outlier_reasons(trained.limits, block),
            _iter_scores(trained, block),
            strict=True,
        ):
            by_region = _sum_by_region(contributions, regions)
            is_high = by_region.sum() > 0 if trained.outcome else score > trained.threshold
            largest = by_region[(by_region > 0) == is_high][:DRIVER_COUNT]
            drivers = "; ".join(f"{region} {value:+.2f}" for region, value in largest.items())
            prediction = "case" if is_high else "control"
            yield str(subject), prediction, score, bool(reason), reason, drivers


def _iter_scores(trained: TrainedModel, study: xr.Dataset) -> Iterator[tuple[float, FloatArray]]:
    """Yield each score and its contributions. Row by row, rounding is the same in any batch."""
    in_mm = trained.in_mm and trained.features.uses_scale
    X = trained.features.compute_matrix(study, np.arange(study.sizes["subject"]), in_mm=in_mm)
    for row in X[:, None]:
        yield float(trained.rule.score(row)[0]), trained.rule.compute_contributions(row)[0]


def _sum_by_region(contributions: FloatArray, regions: pd.Series) -> pd.Series:
    sums = pd.Series(contributions).groupby(regions.to_numpy()).sum()
    return sums.sort_values(key=abs, ascending=False)


def _get_notes(table: pd.DataFrame) -> list[str]:
    notes = []
    if len(training_ids := table["subject"][table["in_training"].astype(bool)]):
        notes.append(
            f"{len(training_ids)} of {len(table)} are training subjects of this model: "
            f"{format_list(training_ids, quote='')}. Their scores are optimistic, and are no test "
            "of the model; qcnb evaluate --scores gives out-of-fold scores."
        )
    if count := table["unusual"].sum():
        notes.append(f"{count} of {len(table)} are unlike every training subject: see why_unusual.")
    return notes

"""The HTML reports of a continuous outcome, and of a saved model's validation."""

from inspect import unwrap
from typing import Any

import pandas as pd
import xarray as xr

from qcnb import models
from qcnb.figures import prediction, regions
from qcnb.figures.morph import morph_figure
from qcnb.figures.report.shell import Table, format_p_value, format_signed, write_page
from qcnb.figures.report.tables import build_landmark_table
from qcnb.figures.results import roc_figure
from qcnb.io.output import PathLike, check_output
from qcnb.models import ModelValidation, RegressionEvaluation
from qcnb.models.inference.anatomy import use_mean_image
from qcnb.models.validation.external_results import METRIC_LABELS


def write_outcome_report(
    study: xr.Dataset, regression: RegressionEvaluation, path: PathLike, *, overwrite: bool = False
) -> None:
    """Write how shape predicts a continuous outcome, and where, as one HTML file.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    regression : RegressionEvaluation
        The result of `qcnb.evaluate_regression` for `study`. The maps adjust for its covariates.
    path : str or path-like
    overwrite : bool
        Replace the file if it exists.
    """
    check_output(path, overwrite=overwrite)
    study = use_mean_image(study)  # The report holds no image of one subject.
    arguments = study, list(regression.covariates), regression.outcome.name
    landmarks = models.compare_shapes(*arguments)
    displacements = models.compare_displacements(*arguments)
    moved_regions = models.locate_differences(study, landmarks, displacements)
    _write_regression_page(
        regression,
        path,
        overwrite,
        figures={
            "morph": unwrap(morph_figure)(study, landmarks, displacements),
            "difference": unwrap(regions.difference_figure)(
                study, models.difference_map(*arguments)
            ),
        },
        tables={
            "landmark-differences": build_landmark_table(landmarks, study.attrs["scheme"]),
            "measurements": _build_measurement_table(models.compare_measurements(*arguments)),
        },
        finding=models.describe_differences(study, landmarks, moved_regions),
        linear_model=landmarks.attrs,
    )


def write_validation_report(
    validation: ModelValidation | RegressionEvaluation, path: PathLike, *, overwrite: bool = False
) -> None:
    """Write a saved model's results on a new cohort as one HTML file.

    Parameters
    ----------
    validation : ModelValidation or RegressionEvaluation
        The result of `qcnb.validate_model`.
    path : str or path-like
    overwrite : bool
        Replace the file if it exists.
    """
    if isinstance(validation, RegressionEvaluation):
        _write_regression_page(validation, path, overwrite, {}, {}, linear_model=None)
        return
    result = validation.evaluation
    figures = {"roc": unwrap(roc_figure)({result.model: result})}
    if validation.calibration is not None:
        figures["calibration"] = unwrap(prediction.plot_calibration)(validation)
    estimates = [
        (name, getattr(validation, name), *validation.intervals[name]) for name in METRIC_LABELS
    ]
    subjects = result.subjects[["group"]].assign(
        score=result.scores[0] + validation.threshold, probability=validation.probabilities
    )
    confusion = _format_table(validation.confusion_table, "Group")
    write_page(
        "validation.html.j2",
        path,
        overwrite=overwrite,
        figures=figures,
        tables={
            "metrics": Table(
                pd.DataFrame(estimates, columns=["metric", "value", "low", "high"]),
                _format_table(validation.summary, "Metric"),
            ),
            "confusion": Table(confusion, confusion),
            "subgroups": Table(
                validation.subgroups.reset_index(),
                _format_table(validation.subgroup_summary, "Subgroup"),
            ),
            "calibration": Table(validation.calibration_curve),
            "scores": Table(subjects.reset_index()),
        },
        synthetic=result.synthetic,
        validation=validation,
    )


def _write_regression_page(
    regression: RegressionEvaluation,
    path: PathLike,
    overwrite: bool,
    figures: dict[str, dict],
    tables: dict[str, Table],
    **variables: Any,
) -> None:
    summary, grades = _format_table(regression.summary, "Predictors"), regression.by_severity
    headers = ["n", "Observed, median", "Predicted, median", "Mean absolute error"]
    grade_texts = grades.map("{:.3g}".format).assign(subjects=grades["subjects"])
    write_page(
        "outcome.html.j2",
        path,
        overwrite=overwrite,
        figures=figures
        | {
            "predicted": unwrap(prediction.plot_predicted_outcome)(regression),
            "severity": unwrap(prediction.plot_by_severity)(regression),
        },
        tables=tables
        | {
            "models": Table(summary, summary),
            "by-severity": Table(
                grades.reset_index(), _format_table(grade_texts.set_axis(headers, axis=1), "Grade")
            ),
            "predictions": Table(regression.subjects.reset_index()),
        },
        synthetic=regression.synthetic,
        regression=regression,
        **variables,
    )


def _format_table(table: pd.DataFrame, index_header: str) -> pd.DataFrame:
    return table.rename_axis(index_header).reset_index().astype(str)


def _build_measurement_table(differences: pd.DataFrame) -> Table:
    rows = [
        (
            f"{name} ({unit})",
            "{} ({} to {})".format(*map(format_signed, estimate)),
            format_p_value(p),
        )
        for name, unit, *estimate, p in differences.itertuples()
    ]
    headers = ["Measurement", "Difference (95% CI)", "Corrected p"]
    return Table(differences.reset_index(), pd.DataFrame(rows, columns=headers))

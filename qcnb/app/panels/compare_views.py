"""The figures of the Compare tab. Each function returns a figure and its caption."""

from collections.abc import Callable
from typing import Any, NamedTuple

import xarray as xr

from qcnb import figures, models


class Analysis(NamedTuple):
    """A study, the `covariates` and the `outcome` (None for the groups), and their evaluation."""

    study: xr.Dataset
    covariates: list[str]
    outcome: str | None
    result: Any
    """A `Comparison`, or with an outcome a `RegressionEvaluation`."""


type View = Callable[[Analysis], tuple[Any, str]]


def list_views(analysis: Analysis) -> dict[str, View]:
    """Return the figures that `analysis` has, by label."""
    views: dict[str, View] = {"Mean shapes": _plot_mean_shapes, "μ map": _plot_difference}
    if analysis.outcome:
        return views | {"Predictions": _plot_predictions, "By severity": _plot_severity}
    views["ROC"] = _plot_roc
    if analysis.result.combined:
        views["Added value"] = _plot_added_value
    views["Calibration"] = _plot_calibration
    if "field" in analysis.result:
        views["Field weights"] = _plot_weights
    if "paper" in analysis.result:
        views["Paper’s vertices"] = _plot_selection
    return views


def _plot_mean_shapes(analysis: Analysis) -> tuple[Any, str]:
    study, covariates, outcome, _ = analysis
    shapes = models.compare_shapes(study, covariates, outcome)
    displacements = models.compare_displacements(study, covariates, outcome)
    regions = models.locate_differences(study, shapes, displacements)
    finding = models.describe_differences(study, shapes, regions)
    figure = figures.morph_figure(study, shapes, displacements)
    return figure, f"{finding} {shapes.attrs['adjustment']}"


def _plot_difference(analysis: Analysis) -> tuple[Any, str]:
    study, covariates, outcome, _ = analysis
    differences = models.difference_map(study, covariates, outcome)
    return figures.difference_figure(study, differences), (
        "Where μ depends on the outcome. Only outlined regions do so by more than chance would "
        f"give anywhere in the image. {differences.attrs['adjustment']}"
    )


def _plot_roc(analysis: Analysis) -> tuple[Any, str]:
    return figures.roc_figure(analysis.result), (
        "On subjects that the models had not seen. Hold the pointer over the table for what each "
        "model uses."
    )


def _plot_added_value(analysis: Analysis) -> tuple[Any, str]:
    return figures.prediction.plot_added_value(analysis.result), (
        "The AUC of shape and covariates together, minus that of the covariates alone, on the same "
        "folds. Shape adds something where the 95% interval lies above zero."
    )


def _plot_calibration(analysis: Analysis) -> tuple[Any, str]:
    headline = analysis.result.headline
    return figures.prediction.plot_calibration(headline), (
        f"{headline.label}: the observed share of cases against the cross-validated probability, "
        "at this study's prevalence. On the diagonal, the probabilities mean what they say."
    )


def _plot_weights(analysis: Analysis) -> tuple[Any, str]:
    return figures.weight_figure(analysis.study, models.weight_map(analysis.study)), (
        "How much each region moves the field model's score. This shows what the model uses; it "
        "is not a test."
    )


def _plot_selection(analysis: Analysis) -> tuple[Any, str]:
    figure = figures.selection_figure(analysis.study, analysis.result["paper"])
    return figure, "How often the paper's model kept each vertex, over the folds."


def _plot_predictions(analysis: Analysis) -> tuple[Any, str]:
    figure = figures.prediction.plot_predicted_outcome(analysis.result)
    return figure, "Each subject's outcome, predicted from shape by models that had not seen it."


def _plot_severity(analysis: Analysis) -> tuple[Any, str]:
    figure = figures.prediction.plot_by_severity(analysis.result)
    return figure, "The same predictions by observed grade, with their quartiles."

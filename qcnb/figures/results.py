"""Charts of model performance and registration quality."""

import json
from collections.abc import Mapping

import xarray as xr

from qcnb.figures import theme
from qcnb.figures.traces import (
    make_axis,
    make_diagonal,
    make_error_bars,
    make_group_markers,
    make_strip_plot,
    make_subplot_title,
    make_vertical_guide,
)
from qcnb.models import Comparison, Evaluation, format_interval
from qcnb.study import get_quality_table

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
}
_DASHES = {"conventional_top10": "dash", "covariates": "dot"}


def make_interval_marker(
    result: Evaluation, value: float, low: float, high: float, *, signed: bool = False
) -> dict:
    """Return a marker with a horizontal error bar, in the row and colour of `result`'s model."""
    colour = theme.get_model_colour(result.model)
    return {
        "x": [value],
        "y": [result.label],
        "error_x": make_error_bars([value], [low], [high], colour),
        "mode": "markers",
        "marker": {"color": colour, "size": 9},
        "hovertemplate": f"{format_interval(value, low, high, signed=signed)}<extra></extra>",
    }


@theme.validate_figure
def roc_figure(comparison: Mapping[str, Evaluation]) -> dict:
    """Plot each model's ROC curve, averaged over the folds.

    Parameters
    ----------
    comparison : Comparison
        The result of `qcnb.compare`, or any evaluations by model name.

    Returns
    -------
    plotly.graph_objects.Figure
        The legend gives each model's AUC.
    """
    curves = [
        {
            "x": curve["false_positive_rate"].round(4).tolist(),
            "y": curve["sensitivity"].round(4).tolist(),
            "name": f"{result.label} {result.auc:.2f}",
            "mode": "lines",
            "line": {"color": theme.get_model_colour(model), "dash": _DASHES.get(model, "solid")},
            "hovertemplate": f"{result.label}: %{{y:.2f}} at %{{x:.2f}}<extra></extra>",
        }
        for model, result in comparison.items()
        for curve in [result.roc]
    ]
    axis = {"range": [-0.01, 1.01], "dtick": 0.2, "constrain": "domain"}
    return theme.make_figure_dict(
        curves,
        synthetic=any(result.synthetic for result in comparison.values()),
        xaxis=make_axis("1 − specificity", **axis),
        yaxis=make_axis("Sensitivity", **axis),
        shapes=[make_diagonal(0, 1)],
        showlegend=True,
        legend={"orientation": "v", "x": 0.99, "y": 0.07, "title": {"text": "AUC"}}
        | {"bgcolor": "rgba(255,255,255,0.85)", "font": {"size": 11}},
        margin={"t": 10},
    )


@theme.validate_figure
def models_figure(comparison: Comparison) -> dict:
    """Plot each model's metrics with their 95% intervals.

    Parameters
    ----------
    comparison : Comparison
        The result of `qcnb.compare`.

    Returns
    -------
    plotly.graph_objects.Figure
        One panel each for balanced accuracy, sensitivity, specificity and AUC.
    """
    table, metrics = comparison.table, list(METRIC_NAMES)[1:]
    min_value = min(0.45, table[[f"{metric}_low" for metric in metrics]].to_numpy().min())
    markers, guides, annotations, axes = [], [], [], {}
    for index, (metric, axis) in enumerate(zip(metrics, ("", "2", "3", "4"), strict=True)):
        for result in comparison.values():
            marker = make_interval_marker(
                result, getattr(result, metric), *result.intervals[metric]
            )
            markers.append(marker | {"xaxis": f"x{axis}", "yaxis": f"y{axis}", "cliponaxis": False})
        if metric in ("balanced_accuracy", "auc"):
            guides.append(make_vertical_guide(0.5, axis))
        annotations.append(make_subplot_title(METRIC_NAMES[metric], axis))
        axes[f"xaxis{axis}"] = {
            "domain": [0.257 * index, 0.257 * index + 0.228],
            **{"range": [min_value - 0.03, 1.03], "dtick": 0.25, "tickangle": 0},
            "anchor": f"y{axis}",
        }
        axes[f"yaxis{axis}"] = {
            **{"range": [len(table) - 0.5, -0.5], "showgrid": False, "anchor": f"x{axis}"},
            **{"showticklabels": not index, "tickfont": {"size": 12, "color": theme.INK}},
            "ticksuffix": "  ",
        }
    if comparison.study.attrs["synthetic"]:
        annotations.append(theme.SYNTHETIC_LABEL | {"yshift": -42})
    layout = {"shapes": guides, "annotations": annotations, "margin": {"t": 28, "b": 44}}
    return theme.make_figure_dict(markers, synthetic=False, showlegend=False, **layout, **axes)


@theme.validate_figure
def scores_figure(evaluation: Evaluation) -> dict:
    """Plot each subject's mean out-of-fold score, by group.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `qcnb.evaluate`.

    Returns
    -------
    plotly.graph_objects.Figure
        A strip plot with quartiles. A score above 0 is classified as a case.
    """
    strips, y_axis = make_strip_plot(evaluation.subjects["score"], evaluation.subjects["group"])
    return theme.make_figure_dict(
        strips,
        synthetic=evaluation.synthetic,
        xaxis=make_axis(f"Score: {evaluation.label}"),
        yaxis=y_axis,
        margin={"t": 10},
        shapes=[make_vertical_guide(0)],
    )


@theme.validate_figure
def quality_figure(study: xr.Dataset) -> dict:
    """Plot each subject's registration quality, by group.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.

    Returns
    -------
    plotly.graph_objects.Figure
        Each map's largest |μ| and, if the study has images, their correlation with the reference
        before and after registration.
    """
    quality = get_quality_table(study).query("not is_reference")
    correlations = quality.dropna(subset=["similarity_before", "similarity_after"])
    strips, y_axis = make_strip_plot(quality["max_mu"], quality["group"])
    limit = json.loads(study.attrs["settings"])["max_mu"]
    limit_label = {"text": " limit", "x": limit, "y": 1, "yref": "y domain", "xanchor": "left"}
    axes = {"xaxis": make_axis("Largest |μ| of a subject's map", range=[0, 1]), "yaxis": y_axis}
    if not correlations.empty:
        axes["xaxis"]["domain"] = [0, 0.445]
        axes["xaxis2"] = make_axis(
            "Image correlation, by pose alone", domain=[0.555, 1], anchor="y2"
        )
        axes["yaxis2"] = make_axis("Image correlation, registered", anchor="x2")
    before, after = correlations["similarity_before"], correlations["similarity_after"]
    second_panel = {"xaxis": "x2", "yaxis": "y2"}
    second_panel["hovertemplate"] = "%{text}: %{x:.2f} → %{y:.2f}<extra></extra>"
    return theme.make_figure_dict(
        [strip | {"xaxis": "x", "yaxis": "y"} for strip in strips]
        + [
            each | second_panel for each in make_group_markers(before, after, correlations["group"])
        ],
        synthetic=bool(study.attrs["synthetic"]),
        margin={"t": 10},
        shapes=[make_vertical_guide(limit)],
        annotations=[limit_label | {"showarrow": False, "font": {"size": 11}}],
        **axes,
    )

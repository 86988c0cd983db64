"""Charts of added value, calibration, and the predictions of a continuous outcome."""

import numpy as np
import pandas as pd

from qcnb.arrays import FloatArray
from qcnb.figures import theme
from qcnb.figures.results import make_interval_marker
from qcnb.figures.traces import (
    make_axis,
    make_diagonal,
    make_error_bars,
    make_vertical_guide,
    round_to_range,
)
from qcnb.models import Comparison, Evaluation, ModelValidation, RegressionEvaluation
from qcnb.models.validation.external_results import (
    compute_calibration_curve,
    cross_fit_probabilities,
)

_LOG_TICKS = np.array([0, 1, 2, 5, 10, 20, 50, 100, 200])
_PROBABILITY_AXIS = {"range": [-0.02, 1.02], "dtick": 0.2}


@theme.validate_figure
def plot_added_value(comparison: Comparison) -> dict:
    """Plot the AUC that each model adds to the covariates, with its 95% interval.

    Parameters
    ----------
    comparison : Comparison
        The result of `qcnb.compare`. Without covariates the figure is empty.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    table = comparison.added_value
    markers = [
        make_interval_marker(comparison[str(model)], gain, low, high, signed=True)
        for model, (gain, low, high, *_) in table.iterrows()
    ]
    baseline = f" (AUC {comparison['covariates'].auc:.2f} alone)" if len(table) else ""
    limits = np.min([-0.02, *table["low"]]) - 0.02, np.max([0.1, *table["high"]]) + 0.04
    return theme.make_figure_dict(
        markers,
        synthetic=comparison.headline.synthetic,
        xaxis=make_axis(f"AUC gained by adding shape to the covariates{baseline}", range=limits),
        yaxis={"range": [len(table) - 0.5, -0.5], "showgrid": False, "ticksuffix": "  "}
        | {"tickfont": {"size": 12, "color": theme.INK}},
        shapes=[make_vertical_guide(0) | {"layer": "above"}],
        showlegend=False,
        margin={"t": 10},
    )


@theme.validate_figure
def plot_calibration(validation: ModelValidation | Evaluation) -> dict:
    """Plot the observed fraction of cases against the predicted probability.

    Parameters
    ----------
    validation : ModelValidation or Evaluation
        The result of `qcnb.validate_model`; for a model without probabilities the figure is empty.
        Or that of `qcnb.evaluate`, whose out-of-fold scores are then calibrated fold by fold. That
        shows how far the probabilities spread, but is no test of them on another population.

    Returns
    -------
    plotly.graph_objects.Figure
        Bins of equal count with 95% intervals, and a tick for each control (0) and case (1).
    """
    if isinstance(validation, Evaluation):
        result, probabilities = validation, cross_fit_probabilities(validation)
    else:
        result, probabilities = validation.evaluation, validation.probabilities
    curve, is_case = compute_calibration_curve(probabilities, result), result.is_case
    colour = theme.get_model_colour(result.model)
    ticks = [
        {
            "x": probabilities[mask].round(3).tolist(),
            "y": [y] * int(mask.sum()),
            "mode": "markers",
            "marker": {"symbol": "line-ns-open", "size": 8, "color": theme.GROUP_COLOURS[group]},
            "hoverinfo": "skip",
        }
        for y, group, mask in ((-0.04, "control", ~is_case), (1.04, "case", is_case))
    ]
    bins = {
        "x": curve["predicted"].tolist(),
        "y": curve["observed"].tolist(),
        "customdata": curve["subjects"].tolist(),
        "error_y": make_error_bars(curve["observed"], curve["low"], curve["high"], colour),
        "mode": "lines+markers",
        "marker": {"color": colour, "size": 9},
        "hovertemplate": "%{y:.2f} at %{x:.2f}, n = %{customdata}<extra></extra>",
    }
    return theme.make_figure_dict(
        [*ticks, bins],
        synthetic=result.synthetic,
        xaxis=make_axis("Predicted probability", **_PROBABILITY_AXIS),
        yaxis=make_axis("Observed fraction of cases", range=[-0.14, 1.08], dtick=0.2),
        shapes=[make_diagonal(0, 1)],
        showlegend=False,
        margin={"t": 10},
    )


@theme.validate_figure
def plot_predicted_outcome(regression: RegressionEvaluation) -> dict:
    """Plot each subject's outcome as predicted from shape against the observed one.

    Parameters
    ----------
    regression : RegressionEvaluation
        The result of `qcnb.evaluate_regression`.

    Returns
    -------
    plotly.graph_objects.Figure
        The axes have the model's scale, and ticks in the outcome's unit.
    """
    subjects = regression.subjects
    observed, predicted = regression.target, regression.outcome.transform(subjects["predicted"])
    low, high = _compute_range(regression)
    return theme.make_figure_dict(
        [_make_subject_markers(regression, subjects, observed, predicted)],
        synthetic=regression.synthetic,
        xaxis=_make_outcome_axis(regression, "Observed"),
        yaxis=_make_outcome_axis(regression, "Predicted"),
        shapes=[make_diagonal(low, high)],
        margin={"t": 10},
    )


@theme.validate_figure
def plot_by_severity(regression: RegressionEvaluation) -> dict:
    """Plot the predicted outcome by observed grade of the OAHI, or quartile of another outcome.

    Parameters
    ----------
    regression : RegressionEvaluation
        The result of `qcnb.evaluate_regression`.

    Returns
    -------
    plotly.graph_objects.Figure
        A strip plot with quartiles.
    """
    subjects = regression.subjects
    grades = subjects["grade"].cat.remove_unused_categories().cat
    codes, predicted = grades.codes.to_numpy(), regression.outcome.transform(subjects["predicted"])
    jitter = 0.5 * (np.arange(len(codes)) * 0.618 % 1 - 0.5)
    boxes = {
        "type": "box",
        "x": codes.tolist(),
        "y": round_to_range(predicted).tolist(),
        "boxpoints": False,
        "fillcolor": "rgba(0,0,0,0)",
        "line": {"color": theme.INK, "width": 1},
        "hoverinfo": "skip",
    }
    labels = [
        f"{theme.escape_text(grade)}<br>n = {count}"
        for grade, count in zip(grades.categories, np.bincount(codes), strict=True)
    ]
    ticks = {"tickvals": list(range(len(labels))), "ticktext": labels, "tickangle": 0}
    return theme.make_figure_dict(
        [_make_subject_markers(regression, subjects, codes + jitter, predicted), boxes],
        synthetic=regression.synthetic,
        xaxis=make_axis(_format_axis_title(regression, "Observed"), showgrid=False, **ticks),
        yaxis=_make_outcome_axis(regression, "Predicted"),
        showlegend=False,
        margin={"t": 10},
    )


def _make_subject_markers(
    regression: RegressionEvaluation, subjects: pd.DataFrame, x: FloatArray, y: FloatArray
) -> dict:
    colour, size = theme.get_model_colour(regression.model), 6.5 if len(x) < 400 else 3
    return {
        "x": round_to_range(x).tolist(),
        "y": round_to_range(y).tolist(),
        "text": [
            f"{theme.escape_text(subject)}: observed {observed:.3g}, predicted {predicted:.3g}"
            for subject, observed, predicted, _ in subjects.itertuples()
        ],
        "mode": "markers",
        "marker": {"color": colour, "size": size, "opacity": 0.7},
        "hovertemplate": "%{text}<extra></extra>",
    }


def _compute_range(regression: RegressionEvaluation) -> tuple[float, float]:
    predicted = regression.outcome.transform(regression.subjects["predicted"])
    values = np.append(regression.target, predicted)
    padding = 0.05 * np.ptp(values)
    return float(values.min() - padding), float(values.max() + padding)


def _format_axis_title(regression: RegressionEvaluation, prefix: str) -> str:
    name, unit = regression.outcome.name, regression.outcome.unit
    return theme.escape_text(f"{prefix} {name} ({unit})" if unit else f"{prefix} {name}")


def _make_outcome_axis(regression: RegressionEvaluation, prefix: str) -> dict:
    axis = make_axis(_format_axis_title(regression, prefix), range=_compute_range(regression))
    if regression.outcome.is_logarithmic:
        axis["tickvals"] = regression.outcome.transform(_LOG_TICKS).tolist()
        axis["ticktext"] = [str(tick) for tick in _LOG_TICKS]
    return axis

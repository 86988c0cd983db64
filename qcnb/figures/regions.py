"""Cohort-level maps: the group difference, the selected vertices and the field model's weights."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.errors import InputError
from qcnb.figures import backdrop, theme
from qcnb.figures.raster import interpolate_colours
from qcnb.figures.traces import make_contours

if TYPE_CHECKING:
    from qcnb.models import Evaluation


@theme.validate_figure
def difference_figure(study: xr.Dataset, differences: xr.Dataset) -> dict:
    """Plot the difference in mean μ between the groups, on the cohort's mean image.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    differences : xarray.Dataset
        The result of `qcnb.models.difference_map` for `study`.

    Returns
    -------
    plotly.graph_objects.Figure
        Colour is the modulus of the difference. A white contour encloses the vertices that are
        significant at a family-wise 5%, and the colour is faint outside it.
    """
    significant = differences["significant"].values
    figure = _plot_map(
        study,
        np.abs(differences["difference"].values),
        "|Δμ|",
        min_opacity=0.4 * significant,
        opacity_factor=np.where(significant, 1, 0.45),
    )
    note = "no test is possible" if differences.attrs["collinear"] else "nothing is significant"
    if significant.any():
        note = "white line: family-wise p ≤ 0.05"
        x, y = study["x"].values, study["y"].values
        figure["data"].append(make_contours(x, y, significant, 1.2, start=0.5, end=0.5, size=1))
    corner = {"xref": "paper", "yref": "paper", "x": 0.02, "y": 0.985, "showarrow": False}
    label = corner | {"text": note, "font": {"color": "white", "size": 11}}
    figure["layout"].setdefault("annotations", []).append(label)
    return figure


@theme.validate_figure
def selection_figure(study: xr.Dataset, evaluation: "Evaluation") -> dict:
    """Plot the fraction of folds in which the paper's model selected each vertex.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    evaluation : Evaluation
        The evaluation of the model "paper" on `study`.

    Returns
    -------
    plotly.graph_objects.Figure
        The windows' vertices, coloured on the cohort's mean image.
    """
    if not isinstance(evaluation.selection, xr.DataArray):
        raise InputError(
            f'The {evaluation.model} model selects no vertices. Pass the evaluation of "paper".'
        )
    fractions, tick_labels = evaluation.selection.values, ["0%", "50%", "100%"]
    return _plot_map(study, fractions, "Folds", limit=1, min_opacity=0.6, tick_labels=tick_labels)


@theme.validate_figure
def weight_figure(study: xr.Dataset, weights: xr.Dataset) -> dict:
    """Plot how much each patch contributes to the field model's score.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    weights : xarray.Dataset
        The result of `qcnb.models.weight_map` for `study`.

    Returns
    -------
    plotly.graph_objects.Figure
        The smoothed importance, coloured on the cohort's mean image.
    """
    importance = weights["importance"].values
    blurred = ndimage.gaussian_filter(np.nan_to_num(importance), 1.5)
    values = np.where(np.isnan(importance), np.nan, blurred)
    return _plot_map(study, values, "Weight", tick_labels=["none", "", "most"])


def _plot_map(
    study: xr.Dataset,
    values: NDArray,
    title: str,
    *,
    limit: float | None = None,
    tick_labels: list[str] | None = None,
    min_opacity: NDArray | float = 0.0,
    opacity_factor: NDArray | float = 1.0,
) -> dict:
    """Colour the backdrop image by `values`, from 0 to `limit`. NaN is transparent."""
    limit = limit or float(np.nanmax(values)) or 1.0
    fractions, is_mapped = np.nan_to_num(values / limit), np.isfinite(values)
    colours = interpolate_colours(fractions, theme.MAGNITUDE_SCALE)
    opacity = opacity_factor * is_mapped * np.clip(2 * fractions, min_opacity, 0.85)
    # Fade the image's edge before blending, so that values near the edge are not faded.
    image = backdrop.get_anonymous_image(study)
    grey = (0.8 * image * backdrop.compute_edge_fade(image))[..., None]
    pixels = grey + opacity[..., None] * (colours - grey)
    tick_labels = tick_labels or ["0", f"{limit / 2:.2g}", f"{limit:.2g}"]
    figure = backdrop.plot_on_image(
        study,
        backdrop.make_layout_image(study, pixels),
        [backdrop.make_reference_markers(study, size=4)],
        coloraxis=backdrop.make_inset_colour_axis(title, theme.MAGNITUDE_SCALE, tick_labels),
    )
    # Extend the axis ranges to every mapped vertex.
    x = [*study["x"].values[is_mapped.any(axis=0)], *figure["layout"]["xaxis"]["range"]]
    y = [*study["y"].values[is_mapped.any(axis=1)], *figure["layout"]["yaxis"]["range"]]
    figure["layout"]["xaxis"]["range"] = [min(x), max(x)]
    figure["layout"]["yaxis"]["range"] = [max(y), min(y)]
    return figure

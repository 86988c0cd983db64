"""The contributions to one subject's score."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from qcnb.figures import backdrop, theme
from qcnb.figures.raster import interpolate_colours
from qcnb.figures.subject import warp_subject_image
from qcnb.figures.traces import make_axis

_DIVERGING_SCALE = [theme.SKY, "#F7F7F7", theme.LIGHT_ORANGE]


def plot_score_contributions(contributions: pd.Series, *, synthetic: bool = False) -> theme.Figure:
    """Plot the first six of `contributions`, which are sorted by magnitude, as signed bars."""
    largest = contributions.iloc[5::-1]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": largest.tolist(),
        "y": [theme.escape_text(name) for name in largest.index],
        "marker": {"color": np.where(largest > 0, theme.ORANGE, theme.BLUE).tolist()},
        "hovertemplate": "%{y}: %{x:+.2f}<extra></extra>",
    }
    limit = 1.1 * float(largest.abs().max()) or 1
    title = "← control · part of the score · case →"
    return theme.new_figure(
        [bars],
        synthetic=synthetic,
        xaxis=make_axis(title, range=[-limit, limit], zeroline=True, zerolinecolor=theme.GREY),
        yaxis={"type": "category", "dtick": 1},
        margin={"l": 10, "r": 10, "t": 4, "b": 36},
    )


def plot_contribution_map(
    study: xr.Dataset, new_study: xr.Dataset, contributions: xr.DataArray
) -> theme.Figure:
    """Colour the warped image of `new_study`'s only subject by the per-vertex `contributions`."""
    values = ndimage.gaussian_filter(np.nan_to_num(contributions.values), 1.5)
    normalized = values / (np.abs(values).max() or 1)
    pixels = backdrop.overlay_colours(
        warp_subject_image(new_study.isel(subject=0)),
        interpolate_colours(0.5 + 0.5 * np.sign(normalized), _DIVERGING_SCALE),
        0.9 * np.abs(normalized) ** 0.6,
    )
    image, markers = (
        backdrop.make_layout_image(study, pixels),
        backdrop.make_reference_markers(study),
    )
    axis = backdrop.make_inset_colour_axis("Towards", _DIVERGING_SCALE, ["control", "", "case"])
    return theme.Figure(backdrop.plot_on_image(study, image, [markers], coloraxis=axis))

"""Landmark shapes as wireframes, and the principal modes of shape variation."""

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import minimum_spanning_tree

from qcnb.arrays import ComplexArray, IndexArray
from qcnb.figures import theme, traces

_MODE_DEVIATIONS = 2


def compute_wireframe(points: ComplexArray) -> IndexArray:
    """Return the (edge, 2) indices of the shortest lines that connect all `points`."""
    distances = np.abs(points[:, None] - points) / points.std()
    return np.transpose(minimum_spanning_tree(distances).nonzero())


@theme.validate_figure
def modes_figure(modes: xr.Dataset) -> dict:
    """Plot the principal modes of shape variation, and each subject's position on them.

    Parameters
    ----------
    modes : xarray.Dataset
        The result of `qcnb.models.compute_shape_modes`.

    Returns
    -------
    plotly.graph_objects.Figure
        A column for each mode: the shapes at -2 and +2 standard deviations above the scores.
    """
    mean, vectors = modes["mean_shape"].values, _MODE_DEVIATIONS * modes["vector"].values
    edges, names = compute_wireframe(mean), modes["landmark"].values
    bounds = traces.compute_bounds([mean + vectors, mean - vectors], 0.07)
    panels = []
    for index, vector in enumerate(vectors):
        panel_traces = [traces.make_lines(np.transpose([mean - vector, mean + vector]), theme.GREY)]
        for sign, colour in (-1, theme.PURPLE), (1, theme.GREEN):
            shape = mean + sign * vector
            legend = {"name": f"{sign * _MODE_DEVIATIONS:+} SD", "showlegend": not index}
            panel_traces.append(traces.make_lines(shape[edges], colour, 1.6, **legend))
            panel_traces.append(
                traces.make_markers(shape, colour, names, 5, mode="markers", hoverinfo="text")
            )
        if len(names) <= 30:
            font = {"color": theme.INK, "size": 10}
            labels = traces.make_landmark_markers(names, mean) | {"mode": "text", "textfont": font}
            panel_traces.append(labels)
        title = f"Mode {index + 1}: {modes['variance_fraction'].values[index]:.0%} of the variance"
        panel_traces = [{"showlegend": False} | trace for trace in panel_traces]
        panels.append(traces.FigurePanel(title, bounds, panel_traces))
    figure = traces.arrange_panels(
        *panels,
        height=500,
        synthetic=bool(modes.attrs["synthetic"]),
        showlegend=True,
        legend={"orientation": "v", "x": 0, "xanchor": "right", "y": 0.7, "yanchor": "middle"},
        margin={"l": 85, "r": 0, "t": 28, "b": 40},
    )
    layout = figure["layout"]
    for index in range(len(panels)):
        upper, lower = str(index + 1) if index else "", len(panels) + index + 1
        scores = modes["score"].isel(mode=index).to_series()
        strips, y_axis = traces.make_strip_plot(scores, modes["group"].values)
        figure["data"] += [strip | {"xaxis": f"x{lower}", "yaxis": f"y{lower}"} for strip in strips]
        layout[f"yaxis{upper}"]["domain"] = [0.32, 1]
        domain = layout[f"xaxis{upper}"]["domain"]
        layout[f"xaxis{lower}"] = traces.make_axis("Score (SD)", domain=domain, anchor=f"y{lower}")
        y_axis |= {"domain": [0, 0.29], "anchor": f"x{lower}", "showticklabels": not index}
        layout[f"yaxis{lower}"] = y_axis
    return figure

"""The paper's model at one setting. Figures are plain dicts, because sliders redraw them often."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from qcnb.figures import theme, traces
from qcnb.figures.backdrop import plot_on_image
from qcnb.study import get_reference_points

if TYPE_CHECKING:
    from qcnb.models import TuningResult

_MARGIN = {"l": 62, "r": 10, "t": 6, "b": 40}
_FIXED_AXIS = {"automargin": False, "fixedrange": True}
_SYNTHETIC_LABEL = theme.SYNTHETIC_LABEL | {"yshift": -38}  # Below the x axis, clear of the data.


def plot_windows(study: xr.Dataset, result: "TuningResult", image: dict, colour_axis: dict) -> dict:
    """Plot the windows and the selected vertices of `result` on a layout `image`."""
    x, y = study.variables["x"].values, study.variables["y"].values
    half_cell = (x[1] - x[0]) / 2
    selected = np.zeros((len(y), len(x)), np.int8)
    selected[y.searchsorted(result.chosen["y"]), x.searchsorted(result.chosen["x"])] = 1
    # One rectangle per horizontal run keeps the path short for any K.
    rows, edges = np.nonzero(np.diff(selected, prepend=0, append=0))
    runs = np.column_stack([x[edges[::2]], x[edges[1::2] - 1], y[rows[::2]], y[rows[::2]]])
    windows = result.windows.to_numpy()
    shapes = [
        _make_rectangles(runs, half_cell) | {"fillcolor": theme.LIGHT_ORANGE, "line": {"width": 0}},
        _make_rectangles(windows, half_cell) | {"line": {"color": "white", "width": 1}},
    ]
    # The offset clears a default window. It is constant, so a slider changes only the shapes.
    points = get_reference_points(study)
    anchors = traces.round_to_range(
        points + 9 * half_cell * traces.compute_label_directions(points)
    )
    labels = traces.make_landmark_markers(result.windows.index, points)
    labels |= {"x": anchors.real.tolist(), "y": anchors.imag.tolist(), "mode": "text"}
    return plot_on_image(study, image, [labels], shapes=shapes, coloraxis=colour_axis)


def plot_distances(result: "TuningResult", *, marked: str = "", synthetic: bool = False) -> dict:
    """Plot each subject's distance d by group, with the threshold. Circle the subject `marked`."""
    subjects, threshold = result.subjects, result.cut
    strips, y_axis = traces.make_strip_plot(subjects["d"], subjects["group"], quartiles=False)
    marked_points = [
        complex(x, y)
        for strip in strips
        for x, y, subject in zip(strip["x"], strip["y"], strip["customdata"], strict=True)
        if subject == marked
    ]
    circle = traces.make_markers(marked_points, theme.INK, size=14)
    circle["marker"] |= {"symbol": "circle-open", "line": {"width": 1.2}}
    line = {"type": "line", "x0": threshold, "x1": threshold, "y0": -0.8, "y1": 1.5}
    label = {"x": threshold, "y": -0.62, "xanchor": "left", "xshift": 3, "showarrow": False}
    label["text"] = f"threshold {threshold:.3g}"
    return theme.make_figure_dict(
        [*strips, circle],
        shapes=[line | {"line": {"color": theme.INK, "width": 1.5, "dash": "dash"}}],
        annotations=[label, _SYNTHETIC_LABEL] if synthetic else [label],
        xaxis=traces.make_axis("Distance d from the controls’ mean", **_FIXED_AXIS),
        yaxis=y_axis | _FIXED_AXIS,
        margin=_MARGIN,
        showlegend=False,
    )


def plot_accuracy_surface(
    surface: xr.DataArray, angle: float, k: int, *, synthetic: bool = False
) -> dict:
    """Plot accuracy against the α/β angle and K. Mark the maximum, and outline `angle` and `k`."""
    k_values, angles = surface.coords["k"].values, surface.coords["angle"].values
    log_k = np.log10(k_values)
    heatmap = traces.make_heatmap(
        log_k,
        angles,
        (100 * surface.values).round(1),
        customdata=[k_values.tolist()] * len(angles),
        hovertemplate="angle %{y}°, K = %{customdata}: %{z}%<extra></extra>",
    )
    row, column = np.unravel_index(surface.values.argmax(), surface.shape)
    maximum = traces.make_markers(complex(log_k[column], angles[row]), theme.INK, size=10)
    maximum["marker"]["symbol"] = "star"
    current = np.array([[np.log10(k) - 0.06, np.log10(k) + 0.06, angle - 4, angle + 4]])
    ticks = [tick for tick in (1, 3, 10, 30, 100, 300, 1000, 3000) if tick <= k_values[-1]]
    padding = min(float(angles[1] - angles[0]) / 2, 9) + 2
    axis = _FIXED_AXIS | {"showgrid": False}
    return theme.make_figure_dict(
        [heatmap, maximum],
        annotations=[_SYNTHETIC_LABEL] if synthetic else [],
        shapes=[
            _make_rectangles(current, 0) | {"layer": "above", "line": line}
            for line in ({"color": theme.INK, "width": 4}, {"color": "white", "width": 2})
        ],
        coloraxis=traces.make_colour_axis("", None, None, len=1, ticksuffix="%", ypad=0),
        xaxis=traces.make_axis("K", tickvals=np.log10(ticks).tolist(), ticktext=ticks, **axis)
        | {"range": [-0.1, float(log_k[-1]) + 0.05]},
        yaxis=traces.make_axis("α/β angle", tickvals=[0, 30, 60, 90], ticksuffix="°", **axis)
        | {"range": [-padding, 90 + padding]},
        margin=_MARGIN | {"r": 56, "autoexpand": False},
    )


def _make_rectangles(edges: np.ndarray, padding: float) -> dict:
    """Return one path shape with a rectangle per row (x0, x1, y0, y1) of `edges`."""
    padded = traces.round_to_range(edges + padding * np.array([-1, 1, -1, 1]))
    path = "".join(f"M{x0},{y0}H{x1}V{y1}H{x0}Z" for x0, x1, y0, y1 in padded.tolist())
    return {"type": "path", "path": path, "layer": "between", "fillrule": "nonzero"}

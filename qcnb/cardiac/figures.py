"""Plotly figures of beats, regression surfaces and estimates, as plain dicts for live sliders."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from qcnb.cardiac.beat import C_MAX, C_MIN, PARAMETERS, Beat
from qcnb.cardiac.estimate import Estimate
from qcnb.cardiac.leads import LEADS
from qcnb.cardiac.measure import Measurement
from qcnb.figures import theme
from qcnb.figures.traces import make_axis

COLOUR_SCALE = theme.make_colour_scale(theme.MAGNITUDE_SCALE)
COLOUR_BAR = {"thickness": 10, "outlinewidth": 0}
LINE_COLOURS = (theme.INK, theme.BLUE, theme.ORANGE)
LIGHT_GREY = "#A9B2BC"
# The chest leads are drawn at half height, as is usual when they would overlap.
LEAD_GAINS = np.repeat([1, 0.5], 6)
C_TICKS = [50, 100, 200, 500, 1000, 2000, 5000]


def plot_beat(beat: Beat, normal: Beat) -> dict:
    """Draw two slices of the activation map, and the twelve leads over those of `normal`."""
    times = beat.activation_ms
    slices = {
        "Along": times[:, times.shape[1] // 2].T,
        "Across": times[:, :, times.shape[2] // 3].T,
    }
    traces, layout = _make_lead_traces(
        {"normal": normal.ecg, "this beat": beat.ecg}, (LIGHT_GREY, theme.INK)
    )
    layout["xaxis"]["domain"] = [0.4, 1]
    for number, (name, plane) in enumerate(slices.items(), 2):
        x, y, top = f"x{number}", f"y{number}", 2 - number / 2
        traces.append(
            {"type": "heatmap", "z": plane[:, ::-1].round(1), "xaxis": x, "yaxis": y}
            | {"coloraxis": "coloraxis", "hoverongaps": False}
            | {"hovertemplate": "%{z} ms<extra></extra>"}
        )
        layout[f"xaxis{number}"] = {"domain": [0, 0.28], "anchor": y, "visible": False}
        layout[f"yaxis{number}"] = {"domain": [top - 0.5, top - 0.08], "anchor": x} | {
            "visible": False,
            "scaleanchor": x,
            "autorange": "reversed",
        }
        text = f"{name} the heart: right and left ventricle"
        layout["annotations"].append(_make_label(text, 0, top - 0.05, xref="paper", yref="paper"))
    colour_bar = COLOUR_BAR | {"x": 0.29, "len": 0.8, "title": {"text": "ms"}}
    colours = {"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": beat.qrs_ms, "colorbar": colour_bar}
    return theme.make_figure_dict(traces, synthetic=True, coloraxis=colours, height=440, **layout)


def plot_beats(beats: Mapping[str, Beat]) -> dict:
    """Draw up to three beats' twelve leads over each other."""
    traces, layout = _make_lead_traces(
        {name: beat.ecg for name, beat in beats.items()}, LINE_COLOURS
    )
    return theme.make_figure_dict(traces, synthetic=True, height=420, **layout)


def plot_measurement(measured: Measurement, *, synthetic: bool = False) -> dict:
    """Draw a recording's median beat, scaled to fit, and the QRS complex found in it."""
    ecg = measured.ecg * 1.1 / (measured.ecg.abs() * LEAD_GAINS).max().max()
    ecgs = {"median beat": ecg, "QRS complex": ecg.loc[0 : measured.qrs_ms]}
    traces, layout = _make_lead_traces(ecgs, (LIGHT_GREY, theme.INK))
    layout["xaxis"]["title"]["text"] = "a square is 40 ms wide; V1-V6 at half height"
    return theme.make_figure_dict(traces, synthetic=synthetic, height=400, **layout)


def plot_regression_surfaces(
    table: pd.DataFrame, regressor: BaseEstimator, errors: pd.DataFrame
) -> dict:
    """Draw a fitted regressor under its `training_set`, a panel for each diffusivity.

    A last panel shows `errors`, which has a row for each polynomial degree.
    """
    durations, axes = (
        np.linspace(table[name].min(), table[name].max(), 80) for name in ("duration", "axis")
    )
    grid = pd.DataFrame({"duration": np.tile(durations, 80), "axis": axes.repeat(80)})
    predicted = regressor.predict(grid)
    surfaces = np.where((predicted >= 0) & (predicted <= 1.2 * C_MAX), predicted, np.nan).round()
    traces: list[dict] = []
    layout: dict[str, Any] = {"annotations": []}
    for index, name in enumerate(PARAMETERS):
        suffix, left = index + 1 if index else "", 0.235 * index
        options = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": False, "name": name}
        marker = {"color": table[name], "coloraxis": "coloraxis", "size": 5}
        traces += [
            {"type": "heatmap", "x": durations, "y": axes, "z": surfaces[:, index].reshape(80, 80)}
            | {"coloraxis": "coloraxis", "hoverongaps": False, **options},
            {"x": table["duration"], "y": table["axis"], "mode": "markers", "hoverinfo": "skip"}
            | {"marker": marker | {"line": {"color": "white", "width": 0.5}}, **options},
            {"x": errors.index, "y": errors[name].round(), "name": name, "xaxis": "x4"}
            | {"yaxis": "y4", "line": {"color": LINE_COLOURS[index]}},
        ]
        layout[f"xaxis{suffix}"] = make_axis(
            "normalised duration", anchor=f"y{suffix}", domain=[left, left + 0.22]
        )
        layout[f"yaxis{suffix}"] = make_axis(
            "" if suffix else "normalised axis", anchor=f"x{suffix}", showticklabels=not suffix
        )
        layout[f"xaxis{suffix}"] |= {"range": durations[[0, -1]], "showgrid": False}
        layout[f"yaxis{suffix}"] |= {"range": axes[[0, -1]], "showgrid": False}
        layout["annotations"].append(_make_label(name, left, 1.04, xref="paper", yref="paper"))
    layout["xaxis4"] = make_axis("degree N", anchor="y4", domain=[0.8, 1], dtick=1)
    layout["yaxis4"] = make_axis("error on a new heart, mm²/s", anchor="x4", type="log", dtick="D2")
    layout["yaxis4"] |= {"range": np.log10([200, 40_000]), "tickformat": "~s"}
    colour_bar = COLOUR_BAR | {"orientation": "h", "x": 0.345, "y": -0.2, "yanchor": "top"}
    colour_bar |= {"len": 0.4, "title": {"text": "mm²/s", "side": "right"}}
    colours = {"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": C_MAX, "colorbar": colour_bar}
    return theme.make_figure_dict(traces, synthetic=True, coloraxis=colours, height=400, **layout)


def plot_estimate(estimate: Estimate) -> dict:
    """Draw an estimate within its ranges, and the beat simulated from it."""
    traces, layout = _make_lead_traces(
        {"simulated from the estimate": estimate.beat.ecg}, LINE_COLOURS
    )
    options = {"xaxis": "x2", "yaxis": "y2", "hovertemplate": "%{y:.0f} mm²/s<extra></extra>"}
    for index, name in enumerate(PARAMETERS):
        traces.append(
            {"x": [index] * 2, "y": estimate.ranges.get(name, []), "mode": "lines", **options}
            | {"name": "also matches", "showlegend": not index}
            | {"line": {"color": theme.SKY, "width": 14}}
        )
    values = [getattr(estimate, name) for name in PARAMETERS]
    marker = {"size": 11, "color": theme.INK if estimate.reached else theme.ORANGE}
    name = "estimate" if estimate.reached else "nearest, not a match"
    traces.append(
        {"x": [0, 1, 2], "y": values, "mode": "markers", "marker": marker, "name": name} | options
    )
    layout["xaxis"]["domain"] = [0.32, 1]
    layout["xaxis2"] = make_axis(
        "", anchor="y2", domain=[0, 0.26], range=[-0.5, 2.5], showgrid=False
    )
    layout["xaxis2"] |= {"tickvals": [0, 1, 2], "ticktext": PARAMETERS}
    layout["yaxis2"] = make_axis("diffusivity, mm²/s", anchor="x2", type="log", tickvals=C_TICKS)
    layout["yaxis2"]["range"] = np.log10([0.9 * C_MIN, 1.1 * C_MAX])
    return theme.make_figure_dict(traces, synthetic=True, height=400, **layout)


def _make_lead_traces(
    ecgs: Mapping[str, pd.DataFrame], colours: Sequence[str]
) -> tuple[list[dict], dict]:
    """Lay out the leads as on ECG paper: four columns of three, with one scale for all."""
    start = min(ecg.index[0] for ecg in ecgs.values()) - 40  # margin for the lead labels
    width = max(290, 50 * np.ceil((max(ecg.index[-1] for ecg in ecgs.values()) - start) / 50) + 30)
    column, row = np.divmod(np.arange(len(LEADS)), 3)
    x, y = column * width - start, -2.5 * row
    traces = []
    for (name, ecg), colour in zip(ecgs.items(), colours, strict=False):
        # A last row of NaN breaks the line between one lead and the next.
        time = np.append(ecg.index, np.nan)[:, None] + x
        voltages = np.vstack([ecg[list(LEADS)] * LEAD_GAINS, np.full(len(LEADS), np.nan)]) + y
        traces.append(
            {
                "x": time.T.ravel().round(1),
                "y": voltages.T.ravel().round(3),
                "name": theme.escape_text(name),
            }
            | {"mode": "lines", "line": {"color": colour, "width": 1.5}, "hoverinfo": "skip"}
        )
    grid_style = {"showticklabels": False, "gridcolor": "#F6DEDA", "tick0": 0}
    scale = "a square is 40 ms by 0.5 mV (1 mV in V1-V6)"
    return traces, {
        "xaxis": make_axis(scale, anchor="y", dtick=40, range=[0, 4 * width], **grid_style),
        "yaxis": make_axis("", anchor="x", dtick=0.5, range=[-6.5, 1.5], **grid_style),
        "annotations": [
            _make_label(lead, x[k] + start, y[k] + 0.4) for k, lead in enumerate(LEADS)
        ],
        "margin": {"l": 10, "r": 10, "t": 30, "b": 30},
    }


def _make_label(text: str, x: float, y: float, **options: str) -> dict:
    position = {"x": x, "y": y, "xanchor": "left", "yanchor": "middle", **options}
    return {"text": text, "showarrow": False, "font": {"size": 12, "color": theme.GREY}, **position}

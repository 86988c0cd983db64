"""Figures of the agreement between two tracings."""

import numpy as np

from qcnb.figures import theme, traces
from qcnb.figures.shapes import compute_wireframe
from qcnb.models import Agreement

_MAX_MEASUREMENTS = 3


@theme.validate_figure
def agreement_figure(agreement: Agreement) -> dict:
    """Plot each landmark's mean distance and systematic offset between two tracings.

    Parameters
    ----------
    agreement : Agreement
        The result of `qcnb.measure_agreement`.

    Returns
    -------
    plotly.graph_objects.Figure
        The two mean tracings to scale, and a bar for each landmark, largest first.
    """
    table = agreement.landmarks
    mean, offsets = table[["x", "y"]].to_numpy() @ [1, 1j], table[["dx", "dy"]].to_numpy() @ [1, 1j]
    first, second = mean - offsets / 2, mean + offsets / 2
    labels = traces.make_landmark_markers(table.index, mean)
    shapes = [
        traces.make_lines(first[compute_wireframe(first)], theme.RULE, 1.5),
        traces.make_lines(np.transpose([first, second]), theme.INK, 1.5),
        traces.make_markers(first, theme.BLUE, name="First tracing", showlegend=True),
        traces.make_markers(second, theme.ORANGE, name="Second tracing", showlegend=True),
        labels | {"mode": "text", "textfont": {"size": 11}},
    ]
    ranked = table.sort_values("distance")
    bar = {"type": "bar", "orientation": "h", "xaxis": "x2", "yaxis": "y2"}
    bar |= {"hovertemplate": "%{y}: %{x:.2f}<extra></extra>"}
    bars = [
        bar
        | {"x": ranked[column].tolist(), "y": list(map(theme.escape_text, ranked.index))}
        | {"name": name, "marker": {"color": colour}}
        for column, name, colour in (
            ("distance", "Mean distance", "#B8C2CC"),
            ("offset", "Systematic offset", theme.INK),
        )
    ]
    low, high = traces.compute_bounds(mean, 0.1)
    return theme.make_figure_dict(
        [*({"showlegend": False} | trace for trace in shapes), *bars],
        synthetic=agreement.synthetic,
        barmode="overlay",
        xaxis={"visible": False, "domain": [0, 0.48], "range": [low.real, high.real]},
        yaxis={"visible": False, "scaleanchor": "x", "range": [high.imag, low.imag]},
        xaxis2=traces.make_axis(agreement.unit, domain=[0.58, 1], anchor="y2"),
        yaxis2={"anchor": "x2", "type": "category", "ticksuffix": " "},
        margin={"l": 0},
    )


@theme.validate_figure
def bland_altman_figure(agreement: Agreement) -> dict:
    """Plot difference against mean for the three measurements with the lowest ICC.

    Parameters
    ----------
    agreement : Agreement
        The result of `qcnb.measure_agreement`.

    Returns
    -------
    plotly.graph_objects.Figure
        A marker for each subject, and lines at the bias and the 95% limits of agreement.
    """
    table = agreement.measurements.sort_values("icc").head(_MAX_MEASUREMENTS)
    markers, lines, titles, axes = [], [], [], {}
    for index, (name, row) in enumerate(table.iterrows()):
        axis = str(index + 1) if index else ""
        a, b = agreement.values[name, "a"], agreement.values[name, "b"]
        (trace,) = traces.make_group_markers((a + b) / 2, b - a, [""] * len(a))
        markers.append(trace | {"xaxis": f"x{axis}", "yaxis": f"y{axis}"})
        for column, dash in ("bias", "solid"), ("lower_limit", "dash"), ("upper_limit", "dash"):
            lines.append(
                {"type": "line", "xref": f"x{axis} domain", "x0": 0, "x1": 1, "yref": f"y{axis}"}
                | {
                    "y0": row[column],
                    "y1": row[column],
                    "line": {"color": theme.ORANGE, "dash": dash, "width": 1.5},
                }
            )
        titles.append(traces.make_subplot_title(f"{name}: ICC {row['icc']:.2f}", axis))
        domain = [(index + 0.1) / len(table), (index + 0.95) / len(table)]
        axes[f"xaxis{axis}"] = traces.make_axis(
            f"Mean ({row['unit']})", domain=domain, anchor=f"y{axis}"
        )
        axes[f"yaxis{axis}"] = traces.make_axis(
            "" if index else "Second − first", anchor=f"x{axis}"
        )
    return theme.make_figure_dict(
        markers, synthetic=agreement.synthetic, shapes=lines, annotations=titles, **axes
    )

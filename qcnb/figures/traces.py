"""Plotly traces, images, axes and panel rows, as plain dicts. Points are complex, with y down."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from qcnb.figures import theme
from qcnb.figures.raster import encode_image_uri

Bounds = tuple[complex, complex]
"""The top left and bottom right corners of a rectangle."""

GUIDE_LINE = {"color": theme.GREY, "width": 1, "dash": "dash"}
COLOUR_BAR_TRACE = {"x": [None], "y": [None], "marker": {"color": [0], "coloraxis": "coloraxis"}}
"""An empty trace. Plotly shows the layout's `coloraxis` only if a trace refers to it."""

_LINE_BREAK = complex(np.nan, np.nan)
_SIGNIFICANT_DIGITS = 5


class FigurePanel(NamedTuple):
    """A subplot that shows `bounds` with equal x and y scales."""

    title: str
    bounds: Bounds
    traces: Sequence[dict] = ()
    images: Sequence[dict] = ()


def round_to_range(values: ArrayLike) -> NDArray:
    """Round real or complex `values` to five significant digits of their range, to shorten JSON.

    A fixed number of decimals would destroy coordinates in small units, such as metres.
    """
    values = np.asarray(values, complex if np.iscomplexobj(values) else float)
    finite = values[np.isfinite(values)]
    value_range = np.abs(finite - finite[:1]).max(initial=0)
    if not value_range:
        return values
    return values.round(_SIGNIFICANT_DIGITS - int(np.ceil(np.log10(value_range))))


def compute_bounds(points: ArrayLike, margin: float = 0.05) -> Bounds:
    """Return the bounding box of `points`, padded by `margin` times its longer side."""
    z = np.asarray(points)
    low, high = complex(z.real.min(), z.imag.min()), complex(z.real.max(), z.imag.max())
    padding = margin * max((high - low).real, (high - low).imag) * (1 + 1j)
    return low - padding, high + padding


def sample_circles(centres: ArrayLike, radius: float, point_count: int = 33) -> NDArray:
    """Return a closed path of `point_count` points for each of `centres`, one per row."""
    return np.ravel(centres)[:, None] + radius * np.exp(2j * np.pi * np.linspace(0, 1, point_count))


def compute_label_directions(points: NDArray) -> NDArray:
    """Return, as ±1 ± i, the diagonal that leads away from each point's nearest neighbour."""
    offsets = points[:, None] - points + np.diag(np.full(len(points), np.inf))
    nearest = offsets[np.arange(len(points)), np.abs(offsets).argmin(axis=1)]
    return np.where(nearest.real > 0, 1, -1) + np.where(nearest.imag > 0, 1j, -1j)


def _make_scatter(points: ArrayLike, **properties: Any) -> dict:
    z = round_to_range(np.atleast_1d(points))
    trace = {"type": "scatter", "x": z.real.tolist(), "y": z.imag.tolist(), "hoverinfo": "skip"}
    return trace | properties


def make_lines(
    paths: Iterable[ArrayLike], colour: str, width: float = 1, **properties: Any
) -> dict:
    """Return one trace that draws each of `paths` as a separate polyline."""
    points = np.concatenate([np.empty(0), *(np.append(path, _LINE_BREAK) for path in paths)])
    line = {"color": colour, "width": width, "simplify": False}
    return _make_scatter(points, mode="lines", line=line) | properties


def make_grid_lines(vertices: NDArray, colour: str, *, stride: int = 1, width: float = 0.7) -> dict:
    """Return a trace of every `stride`-th row and column of the 2-D array `vertices`."""
    return make_lines([*vertices[::stride], *vertices.T[::stride]], colour, width)


def make_markers(
    points: ArrayLike, colour: str, labels: Iterable[str] = (), size: float = 7, **properties: Any
) -> dict:
    """Return a trace of markers at `points`, with optional `labels`, which are escaped."""
    text = [theme.escape_text(label) for label in labels]
    trace = _make_scatter(
        points,
        mode="markers+text" if text else "markers",
        text=text,
        textposition="top right",
        textfont={"color": colour, "size": 13},
        marker={"color": colour, "size": size, "line": {"color": theme.INK, "width": 0.7}},
    )
    return trace | properties


def make_landmark_markers(names: Iterable[str], points: NDArray, size: float = 6) -> dict:
    """Return white markers at `points`, labelled with `names` legibly on an image."""
    positions = [
        f"{'bottom' if direction.imag > 0 else 'top'} {'right' if direction.real > 0 else 'left'}"
        for direction in compute_label_directions(points)
    ]
    font = {"color": "white", "size": 11, "shadow": "0 0 3px black, 0 0 2px black"}
    return make_markers(
        points, "white", names, size, textposition=positions, textfont=font, hoverinfo="text"
    )


def make_heatmap(x: ArrayLike, y: ArrayLike, values: ArrayLike, **properties: Any) -> dict:
    """Return a heat map of the (y, x) array `values` that uses the layout's `coloraxis`."""
    trace = {name: round_to_range(array).tolist() for name, array in (("x", x), ("y", y))}
    trace |= {"type": "heatmap", "z": round_to_range(values).tolist(), "coloraxis": "coloraxis"}
    return trace | {"hovertemplate": "%{z:.2f}<extra></extra>", **properties}


def make_contours(
    x: ArrayLike, y: ArrayLike, values: ArrayLike, width: float = 0.5, **levels: float
) -> dict:
    """Return white contour lines of `values`. `levels` are plotly's start, end and size."""
    return make_heatmap(x, y, values, type="contour", hovertemplate=None, hoverinfo="skip") | {
        "contours": {"coloring": "none", **levels},
        "line": {"color": "white", "width": width},
        "coloraxis": None,
    }


def make_colour_axis(
    title: str,
    low: float | None,
    high: float | None,
    colours: list[str] = theme.MAGNITUDE_SCALE,
    **bar_properties: Any,
) -> dict:
    """Return the layout's `coloraxis`, from `low` to `high`, with its colour bar."""
    bar = {"title": {"text": title}, "thickness": 10, "len": 0.8, "outlinewidth": 0, "xpad": 4}
    scale = theme.make_colour_scale(colours)
    return {"cmin": low, "cmax": high, "colorscale": scale, "colorbar": bar | bar_properties}


def make_image(pixels: NDArray, origin: complex = 0, pixel_size: float = 1, zoom: int = 1) -> dict:
    """Return grey or RGB `pixels` (0-255) as a layout image, the first centred at `origin`."""
    corner = complex(origin) - pixel_size * (0.5 + 0.5j)
    return {
        "source": encode_image_uri(pixels, zoom=zoom),
        **{"xref": "x", "x": corner.real, "sizex": pixels.shape[1] * pixel_size},
        **{"yref": "y", "y": corner.imag, "sizey": pixels.shape[0] * pixel_size},
        **{"sizing": "stretch", "layer": "below"},
    }


def make_axis(title: str, **properties: Any) -> dict:
    """Return the layout of an axis with a `title`."""
    return {"title": {"text": title}, **properties}


def make_vertical_guide(x: float, axis: str = "") -> dict:
    """Return a dashed layout shape at `x`, across the subplot with the axis suffix `axis`."""
    extent = {"xref": f"x{axis}", "x0": x, "x1": x, "yref": f"y{axis} domain", "y0": 0, "y1": 1}
    return extent | {"type": "line", "line": GUIDE_LINE, "layer": "below"}


def make_diagonal(low: float, high: float) -> dict:
    """Return a dashed layout shape along y = x, from `low` to `high`."""
    return {"type": "line", "x0": low, "y0": low, "x1": high, "y1": high, "line": GUIDE_LINE}


def make_error_bars(values: ArrayLike, lows: ArrayLike, highs: ArrayLike, colour: str) -> dict:
    """Return a trace's `error_x` or `error_y`, from `lows` to `highs`."""
    above, below = np.subtract(highs, values).tolist(), np.subtract(values, lows).tolist()
    return {"array": above, "arrayminus": below, "width": 0, "color": colour}


def make_subplot_title(text: str, axis: str = "") -> dict:
    """Return an annotation above the subplot with the axis suffix `axis`."""
    position = {"xref": f"x{axis} domain", "yref": f"y{axis} domain", "x": 0.5, "y": 1}
    return position | {"text": text, "font": {"size": 13}, "yanchor": "bottom", "showarrow": False}


def make_group_markers(x: pd.Series, y: ArrayLike, groups: ArrayLike) -> list[dict]:
    """Return a trace per group, with a marker per subject. The index of `x` holds the ids."""
    ids, groups = x.index.to_numpy(), np.asarray(groups)
    x_values, y_values = round_to_range(x), round_to_range(y)
    return [
        {
            "x": x_values[in_group].tolist(),
            "y": y_values[in_group].tolist(),
            "text": [theme.escape_text(subject) for subject in ids[in_group]],
            "customdata": ids[in_group].tolist(),
            "name": group,
            "mode": "markers",
            "marker": {"color": colour, "size": 6.5 if len(x) < 400 else 3, "opacity": 0.75},
            "hovertemplate": "%{text}: %{x:.3g}<extra></extra>",
            "showlegend": False,
        }
        for group, colour in theme.GROUP_COLOURS.items()
        if (in_group := groups == group).any()
    ]


def make_strip_plot(
    values: pd.Series, groups: ArrayLike, *, quartiles: bool = True
) -> tuple[list[dict], dict]:
    """Return the traces and the y axis of a strip plot of `values`, with a row per group.

    The marker traces come first, then a box per group if `quartiles` is true.
    """
    groups = np.asarray(groups)
    names = [group for group in theme.GROUP_COLOURS if (groups == group).any()]
    # Golden-ratio jitter is even, and keeps each marker's y when the figure is redrawn.
    jitter = 0.6 * (np.arange(len(values)) * 0.618 % 1 - 0.5)
    rows = pd.Categorical(groups, names).codes
    traces = make_group_markers(values, rows + jitter, groups)
    if quartiles:
        box = {"type": "box", "orientation": "h", "boxpoints": False, "whiskerwidth": 0}
        box |= {"fillcolor": "rgba(0,0,0,0)", "hoverinfo": "skip", "showlegend": False}
        traces += [
            box | {"x": row["x"], "y0": y, "line": {"width": 1, "color": row["marker"]["color"]}}
            for y, row in enumerate(traces)
        ]
    labels = [f"{name}s" if name else "no group" for name in names]
    axis = {"tickvals": list(range(len(names))), "ticktext": labels, "showgrid": False}
    return traces, axis | {"range": [len(names) - 0.4, -0.8]}


def arrange_panels(
    *panels: FigurePanel, height: int = 330, synthetic: bool = False, **layout: Any
) -> dict:
    """Return a figure with `panels` in one row. `layout` overrides the default layout."""
    traces, images, annotations, axes = [], [], [], {}
    for index, panel in enumerate(panels):
        suffix = str(index + 1) if index else ""
        x, y, (low, high) = f"x{suffix}", f"y{suffix}", panel.bounds
        axis = {"visible": False, "constrain": "domain"}
        domain = [(index + 0.02) / len(panels), (index + 0.98) / len(panels)]
        x_range, y_range = [low.real, high.real], [high.imag, low.imag]
        axes[f"xaxis{suffix}"] = axis | {"range": x_range, "anchor": y, "domain": domain}
        axes[f"yaxis{suffix}"] = axis | {"range": y_range, "anchor": x, "scaleanchor": x}
        traces += [trace | {"xaxis": x, "yaxis": y} for trace in panel.traces]
        images += [image | {"xref": x, "yref": y} for image in panel.images]
        in_panel = {"xref": f"{x} domain", "yref": f"{y} domain", "showarrow": False}
        annotations.append(make_subplot_title(panel.title, suffix))
    if synthetic:
        annotations.append(theme.SYNTHETIC_LABEL | in_panel)
    margin = {"l": 0, "r": 0, "t": 28 if panels[0].title else 0, "b": 0}
    defaults = {"margin": margin, "showlegend": False, "uirevision": 1, "height": height}
    layout = axes | defaults | layout | {"images": images, "annotations": annotations}
    return theme.make_figure_dict(traces, synthetic=False, **layout)

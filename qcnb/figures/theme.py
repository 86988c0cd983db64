"""The colours, fonts and toolbar configuration of every figure."""

import functools
import html
from collections.abc import Callable, Iterable
from typing import Any, override

import plotly.graph_objects as go

# The Okabe-Ito palette, which is distinguishable with every type of colour blindness.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
SKY, AMBER, YELLOW = "#56B4E9", "#E69F00", "#F0E442"
INK, GREY, RULE = "#1F2933", "#66727F", "#E4E8EC"
GROUP_COLOURS = {"control": BLUE, "case": ORANGE, "": GREY}
LIGHT_ORANGE = "#FF8A3D"
_MODEL_COLOURS = {"paper": AMBER, "field": GREEN, "conventional": PURPLE, "procrustes": SKY}
_MODEL_COLOURS["conventional_top10"] = "#7B3F8C"

MAGNITUDE_SCALE = ["#440154", "#46327E", "#365C8D", "#277F8E", "#1FA187", "#4AC16D", "#A0DA39"]
MAGNITUDE_SCALE += ["#FDE725"]
# A cyclic scale: -180° and 180° have the same colour.
ANGLE_SCALE = ["#E2D9E2", "#95B5C7", "#6276BA", "#592A8F", "#2F1436", "#741E4F", "#B25652"]
ANGLE_SCALE += ["#CCA389", "#E2D9E2"]

FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Helvetica Neue', Arial, sans-serif"

CONFIG = {
    "showSendToCloud": False,  # That button would upload a subject's image to a cloud service.
    "displaylogo": False,
    "responsive": True,
    "showTips": False,
    "typesetMath": False,
    "modeBarButtonsToRemove": ["select2d", "lasso2d", "autoScale2d"],
}

_AXIS = {
    "gridcolor": RULE,
    "linecolor": RULE,
    "zeroline": False,
    "automargin": True,
    "title": {"standoff": 6, "font": {"size": 12, "color": GREY}},
    "tickfont": {"size": 11, "color": GREY},
}
TEMPLATE = {
    "layout": {
        "font": {"family": FONT, "size": 12, "color": INK},
        "title": {"x": 0, "xref": "paper", "font": {"size": 14}},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": [BLUE, ORANGE, GREEN, PURPLE, SKY, AMBER],
        "margin": {"l": 50, "r": 15, "t": 40, "b": 40},
        "hovermode": "closest",
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}

SYNTHETIC_LABEL = {
    "text": "synthetic",
    "xref": "paper",
    "yref": "paper",
    "x": 1,
    "y": 0,
    "xanchor": "right",
    "yanchor": "bottom",
    "showarrow": False,
    "font": {"size": 10, "color": "#7A4B00"},
    "bgcolor": "#FFF3D6",
    "borderpad": 2,
}


class Figure(go.Figure):
    """A plotly figure that applies `CONFIG` when it is shown or saved."""

    @override
    def show(self, *args: Any, **kwargs: Any) -> None:
        super().show(*args, **{"config": CONFIG, **kwargs})

    @override
    def to_html(self, *args: Any, **kwargs: Any) -> str:
        return super().to_html(*args, **{"config": CONFIG, **kwargs})

    @override
    def write_html(self, *args: Any, **kwargs: Any) -> None:
        super().write_html(*args, **{"config": CONFIG, **kwargs})

    def _ipython_display_(self) -> None:
        self.show()


def make_figure_dict(traces: Iterable[Any] = (), *, synthetic: bool = False, **layout: Any) -> dict:
    """Return a themed figure as plain dicts, which skips plotly's slow validation."""
    if synthetic:
        layout["annotations"] = [*layout.get("annotations", ()), SYNTHETIC_LABEL]
    return {"data": list(traces), "layout": {"template": TEMPLATE, **layout}}


def new_figure(traces: Iterable[Any] = (), *, synthetic: bool = False, **layout: Any) -> Figure:
    """Return a themed figure.

    Parameters
    ----------
    traces : iterable
        Plotly traces, as objects or dicts.
    synthetic : bool
        Add the label "synthetic" in the bottom right corner.
    **layout
        Plotly layout properties.

    Returns
    -------
    plotly.graph_objects.Figure
        A figure whose toolbar has no cloud upload button.

    Examples
    --------
    >>> new_figure([{"y": [1, 3]}], synthetic=True).layout.annotations[0].text
    'synthetic'
    """
    return Figure(make_figure_dict(traces, synthetic=synthetic, **layout))


def validate_figure[**P](plot: Callable[P, dict]) -> Callable[P, Figure]:
    """Make `plot` return a `Figure`. Reports use `inspect.unwrap` to get the faster dict."""

    @functools.wraps(plot)
    def plot_validated(*args: P.args, **kwargs: P.kwargs) -> Figure:
        return Figure(plot(*args, **kwargs))

    return plot_validated


def get_model_colour(model: str) -> str:
    """Return the colour that `model` has in every figure."""
    return _MODEL_COLOURS.get(model, INK)


def make_colour_scale(colours: list[str]) -> list[list]:
    """Return evenly spaced `colours` as a plotly.js colorscale."""
    return [[i / (len(colours) - 1), colour] for i, colour in enumerate(colours)]


def escape_text(text: object) -> str:
    """Escape HTML tags and plotly templates in `text`, so that it is displayed literally."""
    return html.escape(str(text), quote=False).replace("%{", "&#37;{")

"""A plotly figure as a widget.

Plotly's FigureWidget sends its 5 MB library with every figure. Here a kernel sends it once, and
an update sends the traces, the layout and the images only if they changed.
"""

from functools import cache
from importlib.resources import files
from pathlib import Path

import anywidget
import ipywidgets
import plotly.graph_objects as go
import traitlets
from plotly.io.json import to_json_plotly

from qcnb.figures.theme import CONFIG


class _PlotlyBundle(anywidget.AnyWidget):
    _esm = "export default {}"
    source = traitlets.Bytes().tag(sync=True)


@cache
def _get_plotly_bundle() -> _PlotlyBundle:
    return _PlotlyBundle(source=(files("plotly") / "package_data" / "plotly.min.js").read_bytes())


class Plot(anywidget.AnyWidget):
    """A widget that displays a plotly figure.

    Its height is its own `layout.height`, or else the figure's, or else 400 pixels.

    Parameters
    ----------
    figure : plotly.graph_objects.Figure or dict, optional
        The initial figure.

    Attributes
    ----------
    figure : plotly.graph_objects.Figure or dict or None
        The displayed figure.
    clicked : dict
        The `x`, `y` and `customdata` of the last point that was clicked.
    """

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _plotly = traitlets.Instance(_PlotlyBundle).tag(sync=True, **ipywidgets.widget_serialization)
    _config = traitlets.Dict(CONFIG).tag(sync=True)
    _traces = traitlets.Unicode("[]").tag(sync=True)
    _frame = traitlets.Unicode("{}").tag(sync=True)
    _images = traitlets.Unicode("[]").tag(sync=True)
    clicked = traitlets.Dict().tag(sync=True)

    def __init__(self, figure: go.Figure | dict | None = None) -> None:
        self.figure = figure
        super().__init__(
            _plotly=_get_plotly_bundle(), **({} if figure is None else _serialize_figure(figure))
        )

    def show(self, figure: go.Figure | dict) -> None:
        """Replace the displayed figure with `figure`."""
        self.figure = figure
        with self.hold_sync():
            for name, part in _serialize_figure(figure).items():
                setattr(self, name, part)


def _serialize_figure(figure: go.Figure | dict) -> dict[str, str]:
    content = figure if isinstance(figure, dict) else figure.to_dict()
    layout = dict(content["layout"])
    parts = {
        "_traces": content["data"],
        "_images": layout.pop("images", []),
        "_frame": layout,
    }
    return {name: to_json_plotly(part) for name, part in parts.items()}

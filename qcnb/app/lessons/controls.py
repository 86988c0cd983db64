"""The widget that every lesson is built on: controls, a figure and a caption."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets

from qcnb.app.widgets.layout import Panel
from qcnb.errors import InputError
from qcnb.figures.plot import Plot
from qcnb.figures.theme import ORANGE, RULE

CaptionedFigure = tuple[dict, str]
"""A figure and its HTML caption."""

MAX_WIDTH = "1000px"
_LABEL_STYLE = {"description_width": "initial"}
_SELECTOR_LAYOUT = {"margin": "0 24px 6px 0", "width": "auto"}


def make_slider(
    label: str,
    value: float,
    low: float,
    high: float,
    step: float,
    *,
    tooltip: str,
    continuous_update: bool = True,
) -> widgets.FloatSlider:
    """Return a slider. If `continuous_update` is false, it updates only on release."""
    slider_class = widgets.IntSlider if isinstance(step, int) else widgets.FloatSlider
    return slider_class(
        value=value,
        min=low,
        max=high,
        step=step,
        description=label,
        tooltip=tooltip,
        continuous_update=continuous_update,
        style=_LABEL_STYLE,
        layout={"flex": "1 1 240px", "max_width": "380px", "margin": "0 24px 0 0"},
    )


def make_toggle_buttons(
    label: str, options: Sequence[Any], value: Any, *, tooltip: str
) -> widgets.ToggleButtons:
    """Return toggle buttons for `options`, with `value` selected."""
    return widgets.ToggleButtons(
        options=options,
        value=value,
        description=label,
        tooltips=[tooltip] * len(options),
        style=_LABEL_STYLE | {"button_width": "auto"},
        layout=_SELECTOR_LAYOUT,
    )


def make_dropdown(
    label: str, options: Sequence[Any], value: Any, *, tooltip: str
) -> widgets.Dropdown:
    """Return a dropdown of `options`, with `value` selected."""
    appearance = {"style": _LABEL_STYLE, "layout": _SELECTOR_LAYOUT}
    return widgets.Dropdown(
        options=options, value=value, description=label, tooltip=tooltip, **appearance
    )


def make_lesson(
    render: Callable[..., CaptionedFigure],
    *,
    left_widget: widgets.Widget | None = None,
    **controls: Any,
) -> widgets.VBox:
    """Return a widget that calls `render` with the values of `controls` whenever one changes.

    The result has the attributes `controls`, `plot`, `caption` and `redraw`.
    """
    plot, caption = Plot(), widgets.HTML()

    def redraw(_: object = None) -> None:
        values = {name: control.value for name, control in controls.items()}
        try:
            figure, caption.value = render(**values)
            plot.show(figure)
        except InputError as error:
            caption.value = format_warning(html.escape(str(error)))
        except Exception as error:
            # Jupyter does not display an exception that is raised in a widget callback.
            caption.value = format_warning(html.escape(f"Unexpected error: {error!r}"))
            raise

    redraw()
    for control in controls.values():
        control.observe(redraw, "value")
    views = [plot] if left_widget is None else [left_widget, plot]
    for view in views:
        view.layout.flex = "1 1 0"
    rows = [widgets.HBox(views), caption]
    if controls:
        rows.insert(0, widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}))
    box = Panel(*rows)
    box.layout = {"border": f"1px solid {RULE}", "padding": "12px 14px", "max_width": MAX_WIDTH}
    box.controls, box.plot, box.caption, box.redraw = controls, plot, caption, redraw
    return box


def format_warning(text: str) -> str:
    """Return the HTML `text` in bold orange."""
    return f'<b style="color: {ORANGE}">{text}</b>'

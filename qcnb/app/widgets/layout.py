"""Building blocks of the panels. Text passed to these functions is escaped."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets

from qcnb.app.messages import adapt_message
from qcnb.errors import InputError

page_connected = threading.Event()
"""Unset while this kernel is preheated and no page has connected to it."""
if os.environ.get("VOILA_PREHEAT") != "True":
    page_connected.set()


class _StyleSheet(anywidget.AnyWidget):
    _esm = "export default { render({ model, el }) { el.hidden = true; model.send('shown') } }"
    _css = Path(__file__).with_name("style.css").read_text(encoding="utf-8")


class Panel(widgets.VBox):
    """A styled column of widgets. Closing it closes its descendants and cancels their jobs."""

    def __init__(self, *children: widgets.Widget) -> None:
        style_sheet = _StyleSheet()
        style_sheet.on_msg(self._resend_state)
        super().__init__([style_sheet, *children], _dom_classes=["qcnb"])

    def _resend_state(self, *_: object) -> None:
        """Send again the traits that a background job may have changed while the page loaded."""
        page_connected.set()
        for widget in iterate_descendants(self):
            traits = {"value", "disabled", "_dom_classes", "_traces", "_frame"} & {*widget.keys}
            widget.send_state(traits)
            widget.layout.send_state("display")

    def close(self) -> None:
        """Close the panel and its descendants."""
        if self.comm is not None:
            for widget in iterate_descendants(self):
                widget.close()
        super().close()


def iterate_descendants(box: widgets.Widget) -> Iterator[widgets.Widget]:
    """Yield the widgets inside `box`, without entering a nested `Panel`."""
    for child in getattr(box, "children", ()):
        yield child
        if not isinstance(child, Panel):
            yield from iterate_descendants(child)


class Notice(widgets.HTML):
    """A message area, hidden while it is empty."""

    def __init__(self) -> None:
        super().__init__(_dom_classes=["qcnb-notice"])

    def show_message(self, message: str, kind: str = "info") -> None:
        """Show `message`; `kind` is "info", "success", "warning" or "error"."""
        self.value = format_note(message, kind)

    def clear_message(self) -> None:
        """Remove the message, which hides the area."""
        self.value = ""

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show an exception raised in the block: ipywidgets discards those of a callback."""
        try:
            yield
        except Exception as error:
            self.show_message(format_error(error), "error")

    def wrap_callback(self, action: Callable[[], object]) -> Callable[..., None]:
        """Return a widget callback that clears the message, calls `action` and reports errors."""

        def run_action(*_: object) -> None:
            self.clear_message()
            with self.report_errors():
                action()

        return run_action


def format_error(error: Exception) -> str:
    """Return the message to show for `error`, and log the traceback if it is unexpected."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'File error'}: {error.strerror or error}."
    logging.getLogger("qcnb").error("Unexpected error in a panel", exc_info=error)
    return f"Internal error in qcnb ({error!r}). Please report it."


def format_note(message: str, kind: str = "info") -> str:
    """Return `message` as an HTML box; `kind` is "info", "success", "warning" or "error"."""
    role = "alert" if kind == "error" else "status"
    content = escape(adapt_message(message), quote=False)
    return f'<div class="qcnb-note qcnb-{kind}" role="{role}">{content}</div>'


def format_confounding(status: str, verdict: str) -> str:
    """Return the confounding `verdict` as HTML: green only if `status` is "balanced"."""
    kinds = {"balanced": "success", "partial": "warning", "confounded": "warning"}
    return format_note(verdict, kinds.get(status, "info"))


def format_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Return `rows` as an HTML table."""

    def format_row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    lines = [format_row(header, "th"), *(format_row(cells, "td") for cells in rows)]
    return f'<table class="qcnb-table">{"".join(lines)}</table>'


def format_card(title: str, value: str, detail: str, css_class: str = "", suffix: str = "") -> str:
    """Return an HTML card: `title`, then `value` in large type and its `suffix`, then `detail`."""
    return (
        f'<div class="qcnb-card {css_class}"><div>{escape(title)}</div>'
        f"<b>{escape(value)}</b> <span>{escape(suffix)}</span><small>{escape(detail)}</small></div>"
    )


def make_label(content: str = "", kind: str = "hint") -> widgets.Label:
    """Return a label with the CSS class of `kind`, in which MathJax ignores dollar signs."""
    return widgets.Label(content, _dom_classes=[f"qcnb-{kind}", "mathjax_ignore", "tex2jax_ignore"])


def make_button(
    label: str, on_click: Callable, *, tooltip: str, primary: bool = False
) -> widgets.Button:
    """Return a button that calls `on_click`; a `primary` one is filled."""
    style = "primary" if primary else ""
    button = widgets.Button(description=label, tooltip=tooltip, button_style=style)
    button.on_click(on_click)
    return button


def make_row(*children: widgets.Widget, kind: str = "row") -> widgets.HBox:
    """Return a horizontal box with the CSS class of `kind`."""
    return widgets.HBox(children, _dom_classes=[f"qcnb-{kind}"])


def make_column(*children: widgets.Widget, kind: str = "column", **layout: Any) -> widgets.VBox:
    """Return a vertical box with the CSS class of `kind` and the given `layout`."""
    return widgets.VBox(children, _dom_classes=[f"qcnb-{kind}"], layout=layout)


def make_section(title: str, *children: widgets.Widget) -> widgets.VBox:
    """Return `children` in a column under the heading `title`."""
    return make_column(make_label(title, "heading"), *children, kind="control")


def get_viewport_height(*, minus: int, fraction: float = 1) -> str:
    """Return a CSS height: `fraction` of the viewport's height after subtracting `minus` pixels."""
    return f"calc({fraction} * (var(--viewport-height, 620px) - {minus}px))"


def set_visible(widget: widgets.DOMWidget, visible: object = True) -> None:
    """Show `widget` if `visible` is truthy, and otherwise hide it."""
    widget.layout.display = None if visible else "none"


def set_options(selector: widgets.Widget, options: Sequence[tuple[str, Any]], value: Any) -> None:
    """Replace the (label, value) `options` of `selector`, and select `value` or else the first.

    ipywidgets resets the selection when options change, so the caller's observer must ignore the
    notifications that this sends.
    """
    values = [option_value for _, option_value in options]
    with selector.hold_sync():
        if tuple(options) != tuple(selector.options):
            selector.options = options
        if values:
            selector.index = values.index(value) if value in values else 0

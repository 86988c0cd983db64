"""Controls for the reading options."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from qcnb.app.messages import OPTION_LABELS
from qcnb.app.widgets.layout import Notice, make_column
from qcnb.errors import InputError

_LIST_OPTIONS = ("keep", "leave_out", "accept")
# By option: a placeholder or the (label, value) choices, and a tooltip.
_CONTROLS: dict[str, tuple[Any, str]] = {
    "control": ("such as healthy", "The value of the group column that means a control"),
    "names": ("paper, isbi2015 or a file", "Names for numbered landmarks"),
    "unit": ([("pixels", ""), ("mm", "mm"), ("cm", "cm")], "The unit of the landmark files"),
    "y_axis": ([("by file format", ""), ("down", "down"), ("up", "up")], "The direction of y"),
    "keep": ("such as device, site", "More columns to carry into the study"),
    "leave_out": ("such as H, Va", "Landmarks to ignore"),
    "columns": ("such as subject=Code", "Which column holds what, if the headers are unusual"),
    "accept": ("such as 007, 012", "Subjects whose image and landmarks you have verified"),
}


class ReadOptionsForm(widgets.Accordion):
    """A collapsed form with a control for each of `option_names`.

    `on_change` receives the changed option as a dict of one `ReadOptions` keyword.
    """

    def __init__(
        self,
        notice: Notice,
        on_change: Callable[[dict[str, Any]], object],
        option_names: Sequence[str] = tuple(_CONTROLS),
    ) -> None:
        self._notice, self._on_change, self._is_updating = notice, on_change, False
        self.controls = {name: _make_control(name) for name in option_names}
        form = make_column(*self.controls.values(), kind="control")
        super().__init__([form], titles=["How to read the files"])
        for name, control in self.controls.items():
            control.observe(lambda _, name=name: self._report_change(name), "value")

    def show_options(self, keywords: Mapping[str, Any]) -> None:
        """Fill in the controls from `ReadOptions` keywords, without calling `on_change`."""
        self._is_updating = True
        try:
            for name, control in self.controls.items():
                control.value = _format_option(keywords.get(name))
        finally:
            self._is_updating = False
        if self.controls.keys() & keywords.keys():
            self.selected_index = 0  # An option in force stays visible.

    def _report_change(self, name: str) -> None:
        if not self._is_updating:
            self._notice.clear_message()
            with self._notice.report_errors():
                self._on_change({name: _parse_option(name, self.controls[name].value)})


def _make_control(name: str) -> widgets.ValueWidget:
    choices, tooltip = _CONTROLS[name]
    shared = {"description": OPTION_LABELS[name], "tooltip": tooltip}
    if isinstance(choices, list):
        return widgets.Dropdown(options=choices, **shared)
    return widgets.Text(placeholder=choices, continuous_update=False, **shared)


def _format_option(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{role}={column}" for role, column in value.items()]
    return ", ".join(value) if isinstance(value, list | tuple) else value or ""


def _parse_option(name: str, text: str) -> Any:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if name == "columns":
        pairs = [item.partition("=") for item in items]
        if not all(role and column for role, _, column in pairs):
            raise InputError(f'--columns is "{text}", but must have the form role=header.')
        return {role.strip(): column.strip() for role, _, column in pairs}
    return items if name in _LIST_OPTIONS else text.strip() or None

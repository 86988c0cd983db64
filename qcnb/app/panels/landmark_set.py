"""The controls that choose which landmarks are traced."""

import ipywidgets as widgets

from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.layout import Notice, set_options, set_visible
from qcnb.app.workspace import WorkspaceState
from qcnb.cohort import SCHEMES

_SCHEME_LABELS = {"paper": "the paper’s 18, with airway", "isbi2015": "ISBI 2015’s 19"}
_CUSTOM = "custom"


class LandmarkSetControls(widgets.VBox):
    """A `scheme` dropdown and a text box for `names`, which set the workspace's added landmarks."""

    def __init__(self, view: WorkspaceView, notice: Notice) -> None:
        self._view, self._notice, self._is_updating = view, notice, False
        self._shown_names: list[str] | None = None
        self.scheme = widgets.Dropdown(tooltip="The landmarks to place on every image")
        self.names = widgets.Text(placeholder="Names, such as S, N, A, B", continuous_update=False)
        for control in (self.scheme, self.names):
            control.observe(self._handle_change, "value")
        super().__init__([self.scheme, self.names], _dom_classes=["qcnb-control"])

    def update_widgets(self, state: WorkspaceState, cohort_scheme: str) -> None:
        """Show the landmark set of `state`."""
        if state.added_landmarks == self._shown_names:
            return
        names = self._shown_names = state.added_landmarks
        matches = (key for key, scheme in SCHEMES.items() if list(scheme.names) == names)
        selected = next(matches, _CUSTOM if names else "")
        self._is_updating = True
        try:
            set_options(self.scheme, _list_choices(state, cohort_scheme), selected)
            self.names.value = ", ".join(names) if selected == _CUSTOM else ""
        finally:
            self._is_updating = False
        set_visible(self.names, selected == _CUSTOM)
        (self.remove_class if state.landmark_count else self.add_class)("qcnb-question")

    def _handle_change(self, _: object) -> None:
        if not self._is_updating:
            self._notice.wrap_callback(self._save_names)()

    def _save_names(self) -> None:
        assert self._view.workspace
        choice = self.scheme.value
        set_visible(self.names, choice == _CUSTOM)
        names = list(SCHEMES[choice].names) if choice in SCHEMES else []
        if choice == _CUSTOM:
            names = [name.strip() for name in self.names.value.split(",") if name.strip()]
        if names or not choice:
            self._view.workspace.set_added_landmarks(names)
            self._view.refresh()


def _list_choices(state: WorkspaceState, cohort_scheme: str) -> list[tuple[str, str]]:
    """Return the (label, value) choices of the dropdown."""
    if state.source_landmark_count:
        # Names outside any scheme could mean other landmarks than the built-in ones.
        schemes = [(f"Add {text}", key) for key, text in _SCHEME_LABELS.items() if cohort_scheme]
        return [("As in the files", ""), *schemes, ("Add other landmarks…", _CUSTOM)]
    schemes = [(text[0].upper() + text[1:], key) for key, text in _SCHEME_LABELS.items()]
    return [("Choose…", ""), *schemes, ("Other landmarks…", _CUSTOM)]

"""The dashboard: the panels as tabs over one workspace. A tab is built when first shown."""

from html import escape
from pathlib import Path

import ipywidgets as widgets
import xarray as xr

from qcnb import app
from qcnb.app.guidance import STUDY_TABS, TABS, get_guidance, get_tab_markers
from qcnb.app.session import is_public_server, list_opened_workspaces
from qcnb.app.view import WorkspaceView
from qcnb.app.widgets.heartbeat import Heartbeat
from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_note,
    make_button,
    make_label,
    make_row,
    set_visible,
)
from qcnb.app.workspace import Workspace, open_demo
from qcnb.errors import InputError
from qcnb.models.sample import get_scored_sample

_DISCLAIMER = "For research and teaching. Not a medical device."


class Dashboard(Panel):
    """All the panels as tabs, from opening a cohort to scoring a new patient.

    Parameters
    ----------
    study : xarray.Dataset, optional
        The study to show. By default the workspace last opened on this server, or else the demo.

    Attributes
    ----------
    source : WorkspaceView
        The open workspace; ``source.study`` is its study.
    panels : dict
        The panels built so far, by tab title.
    """

    def __init__(self, study: xr.Dataset | None = None) -> None:
        self.source = WorkspaceView(study)
        self.panels: dict[str, Panel] = {}
        self._panel_inputs: dict[str, tuple] = {}
        self._follows_session = study is None
        self._notice = Notice()
        self._heartbeat = Heartbeat(self._restore_page_state, self._poll_workspace)
        self._header = widgets.HTML(_dom_classes=["qcnb-header"])
        self._guidance_label = make_label(kind="guidance")
        self._next_button = make_button("", self._show_next_tab, tooltip="Go to the next step")
        self._status_bar = make_row(
            self._guidance_label, self._next_button, make_label(_DISCLAIMER), kind="status-bar"
        )
        self.tabs = widgets.Tab([widgets.VBox() for _ in TABS], titles=TABS)
        super().__init__(self._heartbeat, self._header, self._status_bar, self.tabs, self._notice)
        self.add_class("qcnb-dashboard")
        if self._follows_session:
            with self._notice.report_errors():
                self._open_session_workspace()
        self.source.add_observer(self._update_panels)
        self.show_tab(self._choose_first_tab())
        self.tabs.observe(lambda change: self.show_tab(TABS[change.new]), "selected_index")

    def show_tab(self, title: str) -> Panel:
        """Select a tab.

        Parameters
        ----------
        title : str
            The tab's title, such as "Subjects".

        Returns
        -------
        Panel
            The tab's panel.
        """
        self._ensure_panel(title)
        self.tabs.selected_index = TABS.index(title)
        self._update_header()
        if "Data" in self.panels:
            self.panels["Data"].set_active(title == "Data")
        return self.panels[title]

    def _ensure_panel(self, title: str) -> None:
        if title in self.panels:
            return
        self._panel_inputs[title] = self._get_panel_inputs(title)
        notice, panel = Notice(), None
        with notice.report_errors():
            panel = self._build_panel(title)
        if panel:
            notice.close()
        self.panels[title] = panel or Panel(notice)
        self.tabs.children[TABS.index(title)].children = [self.panels[title]]

    def _build_panel(self, title: str) -> Panel:
        view = self.source
        if title == "Data":
            return app.DataPanel(view, on_edit=self._show_landmarks)
        if title == "Landmarks":
            return app.LandmarksPanel(view)
        if title == "New patient":
            return app.PatientPanel(view.study, workspace=view.workspace)
        if view.study is None:
            message = "This tab needs a study. Open or register one on the Data tab."
            return Panel(widgets.HTML(format_note(message)))
        if title == "Compare":
            return app.ComparePanel(view.study, workspace=view.workspace)
        return getattr(app, f"{title}Panel")(view.study)

    def _get_panel_inputs(self, title: str) -> tuple:
        """Return the objects whose replacement requires the panel `title` to be rebuilt."""
        if title in STUDY_TABS:
            return self.source.workspace, self.source.study
        return () if title == "Data" else (self.source.workspace,)

    def _update_panels(self) -> None:
        for title in list(self.panels):
            inputs = zip(self._panel_inputs[title], self._get_panel_inputs(title), strict=True)
            if any(old is not new for old, new in inputs):
                self.tabs.children[TABS.index(title)].children = []
                self.panels.pop(title).close()
        self.show_tab(TABS[self.tabs.selected_index])

    def _update_header(self) -> None:
        view, title = self.source, TABS[self.tabs.selected_index]
        has_study = view.study is not None
        guidance = get_guidance(view.state, title, has_study=has_study)
        self._next_tab, self._guidance_label.value = guidance.tab, guidance.message
        self._next_button.description = f"{guidance.tab} →"
        set_visible(self._next_button, guidance.tab not in ("", title))
        bar = self._status_bar
        (bar.add_class if guidance.is_warning else bar.remove_class)("qcnb-warning")
        self._header.value = _format_header(view)
        markers = get_tab_markers(view.state, has_study=has_study)
        self.tabs.titles = [f"{tab}{markers.get(tab, '')}" for tab in TABS]
        directory = str(view.workspace.directory) if view.workspace else ""
        self._heartbeat.page_state = {"workspace": directory, "tab": title}

    def _show_next_tab(self, _: object) -> None:
        self.show_tab(self._next_tab)

    def _show_landmarks(self, subject_id: str | None) -> None:
        panel = self.show_tab("Landmarks")
        if subject_id and isinstance(panel, app.LandmarksPanel):
            panel.select_subject(subject_id)

    def _choose_first_tab(self) -> str:
        state = self.source.state
        if self.source.study is None or state.registration_progress:
            return get_guidance(state, "Data", has_study=False).tab
        try:
            get_scored_sample(self.source.study)
        except InputError:
            return "Subjects"
        return "Tune"

    def _open_session_workspace(self, preferred_directory: str = "") -> None:
        """Open `preferred_directory`, else the most recent workspace, else the demo."""
        directories = list_opened_workspaces()
        if Path(preferred_directory) in directories:
            directories = [Path(preferred_directory)]
        current = self.source.workspace
        if current and directories[:1] == [current.directory]:
            self.source.refresh()
        else:
            workspace = Workspace(directories[0]) if directories else open_demo()
            self.source.open_workspace(workspace, record=not directories)

    def _restore_page_state(self, page_state: dict) -> None:
        """Catch up with all that happened since this kernel was preheated."""
        if not self._follows_session:
            return
        self._follows_session = False
        with self._notice.report_errors():
            self._open_session_workspace(page_state.get("workspace", ""))
            workspace = self.source.workspace
            is_reload = workspace and page_state.get("workspace") == str(workspace.directory)
            tab = page_state.get("tab")
            self.show_tab(tab if is_reload and tab in TABS else self._choose_first_tab())

    def _poll_workspace(self) -> None:
        self._notice.clear_message()
        with self._notice.report_errors():
            self.source.refresh()
            if self.source.state.registration_progress:
                self._ensure_panel("Data")
                self.panels["Data"].resume_registration()


def _format_header(view: WorkspaceView) -> str:
    """Return the logo and the badges as HTML."""
    study, name = view.study, view.state.name
    is_synthetic = study is not None and bool(study.attrs["synthetic"])
    if is_synthetic and "synthetic" not in name.lower():
        name = f"Synthetic: {name}"
    size = "not registered" if study is None else f"{study.sizes['subject']} subjects"
    badges = [(f"{name} · {size}", is_synthetic)] if name else []
    if is_public_server():
        badges.append(("Public: do not upload patient data", True))
    spans = "".join(
        f'<span class="{"qcnb-warning" if is_warning else ""}">{escape(text)}</span>'
        for text, is_warning in badges
    )
    return f"<b>qcnb</b>{spans}"

"""The Compare tab: how well shape predicts an outcome beyond the covariates, and where."""

from pathlib import Path
from typing import Any

import ipywidgets as widgets
import xarray as xr

from qcnb import figures, models
from qcnb.app.panels.compare_views import Analysis, list_views
from qcnb.app.panels.model_controls import ModelControls, make_outcome_dropdown
from qcnb.app.session import create_temporary_directory
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_confounding,
    format_note,
    format_table,
    get_viewport_height,
    make_column,
    make_label,
    make_row,
    set_options,
    set_visible,
)
from qcnb.app.widgets.transfer import Download
from qcnb.app.workspace import Workspace
from qcnb.figures.plot import Plot
from qcnb.models.covariates import get_confounders
from qcnb.progress import Progress

_COVARIATE_LABELS = {"source": "traced or detected", "mm_per_pixel": "pixel size"}


class ComparePanel(Panel):
    """The cross-validated results for an outcome and covariates, their figures, and the report.

    Parameters
    ----------
    study : xarray.Dataset
        A registered cohort with controls and cases, or with a numeric outcome.
    workspace : Workspace, optional
        The workspace of `study`, which then stores the model.

    Attributes
    ----------
    comparison : Comparison or RegressionEvaluation
        The results that are shown.
    """

    def __init__(self, study: xr.Dataset, *, workspace: Workspace | None = None) -> None:
        self.study, self._notice = study, (notice := Notice())
        jobs = (Job(notice, cancellable=False) for _ in range(3))
        self._evaluation_job, self._figure_job, self._report_job = jobs
        self._figures: dict[str, tuple[Any, str]] = {}
        self._report_path: Path | None = None
        self._is_updating = False
        self.outcome = make_outcome_dropdown(study)
        self.covariates = {
            name: widgets.Checkbox(
                True, description=_COVARIATE_LABELS.get(name, name), indent=False
            )
            for name in get_confounders(study).columns
        }
        self.model_controls = ModelControls(study, workspace, self.outcome, notice)
        self.view, self.plot, self._caption = widgets.ToggleButtons(), Plot(), make_label()
        self.plot.layout.height = get_viewport_height(minus=176)
        self._plot_box = make_column(self.plot)
        self._figure_column = make_column(
            self.view, self._plot_box, self._figure_job, self._caption, kind="wide"
        )
        columns = make_row(self._build_result_column(), self._figure_column, kind="columns")
        super().__init__(notice, columns)
        for control in (self.outcome, *self.covariates.values()):
            control.observe(notice.wrap_callback(self._start_evaluation), "value")
        self.view.observe(lambda _: None if self._is_updating else self._draw_view(), "value")
        self._start_evaluation()

    def _build_result_column(self) -> widgets.Widget:
        self._table, self._method_label = widgets.HTML(), make_label()
        self._verdict = widgets.HTML(_dom_classes=["qcnb-verdict"])
        self._download = Download(
            "Download the report",
            self._get_report_path,
            notice=self._notice,
            tooltip="One HTML file with all the results and methods. It opens without a network",
        )
        self._download.add_class("qcnb-primary")
        model_form = make_column(
            self.model_controls, self.model_controls.export_controls, kind="control"
        )
        export = widgets.Accordion([model_form], titles=["Save a model"])
        summary = make_column(self._table, self._method_label, kind="results")
        # The open form replaces the table: its download would otherwise be out of view.
        export.observe(lambda change: set_visible(summary, change.new is None), "selected_index")
        self._results = make_column(
            summary, self._verdict, self._download, self._report_job, export, kind="results"
        )
        covariates = make_row(
            make_label("Covariates", "field"), *self.covariates.values(), kind="options"
        )
        set_visible(covariates, self.covariates)
        return make_column(
            make_column(self.outcome, covariates, kind="control"),
            self._evaluation_job,
            self._results,
            kind="sidebar",
            width="430px",
            max_height=get_viewport_height(minus=80),
        )

    def _start_evaluation(self) -> None:
        study, outcome = self.study, self.outcome.value
        for name, checkbox in self.covariates.items():
            set_visible(checkbox, name != outcome)
        covariates = [n for n, box in self.covariates.items() if box.value and n != outcome]

        def evaluate_models(progress: Progress) -> Analysis:
            keywords: dict[str, Any] = {"covariates": covariates, "progress": progress}
            if outcome:
                result: Any = models.evaluate_regression(study, outcome, **keywords)
            else:
                result = models.compare(study, **keywords)
            return Analysis(study, covariates, outcome, result)

        # Nothing of the previous choice may stand beside the new one.
        self._figure_job.cancel()
        self._report_job.cancel()
        self._figures, self._report_path, self._download.disabled = {}, None, True
        set_visible(self._results, False)
        set_visible(self._figure_column, False)
        self._evaluation_job.start("Cross-validating", evaluate_models, self._show_analysis)

    def _show_analysis(self, analysis: Analysis) -> None:
        self._analysis, self.comparison = analysis, (result := analysis.result)
        if analysis.outcome:
            summary, self._table.tooltip = result.summary, ""
            self._table.value = format_table(summary.itertuples(), ["", *summary.columns])
            self._method_label.value = f"{result.title}, with 95% intervals."
            verdict = format_note(result.verdict)
        else:
            self._table.value = _format_comparison(result)
            self._table.tooltip = "\n".join(f"{e.label}: {e.description}" for e in result.values())
            self._method_label.value = (
                f"{'Synthetic data. ' if result.headline.synthetic else ''}Nested "
                f"{result.headline.validation}. Accuracy is the mean of sensitivity and "
                "specificity; chance is 0.50."
            )
            verdict = format_confounding(result.confounding, result.verdict)
        self._verdict.value = verdict + "".join(format_note(n, "warning") for n in result.notes)
        self._is_updating = True
        try:
            set_options(self.view, [(name, name) for name in list_views(analysis)], self.view.value)
        finally:
            self._is_updating = False
        set_visible(self._results)
        set_visible(self._figure_column)
        self._draw_view()

    def _draw_view(self) -> None:
        label, analysis = self.view.value, self._analysis

        def show_figure(figure_and_caption: tuple[Any, str]) -> None:
            self._figures[label] = figure_and_caption
            figure, self._caption.value = figure_and_caption
            self.plot.show(figure)
            self._plot_box.remove_class("qcnb-pending")
            self._start_report()

        self._figure_job.cancel()
        if label in self._figures:
            show_figure(self._figures[label])
            return
        self._caption.value, create_figure = "", list_views(analysis)[label]
        self._plot_box.add_class("qcnb-pending")
        self._figure_job.start(
            "Drawing",
            lambda _: create_figure(analysis),
            show_figure,
            lambda _: self._start_report(),
        )

    def _start_report(self) -> None:
        """Write the report, once. It starts after the first figure, which it would delay."""
        study, _, outcome, result = self._analysis

        def write_report(progress: Progress) -> Path:
            path = create_temporary_directory() / "report.html"
            if outcome:
                figures.write_outcome_report(study, result, path)
            else:
                figures.write_report(study, result, path, progress=progress)
            return path

        def enable_download(path: Path) -> None:
            self._report_path, self._download.disabled = path, False

        if not self._report_path and not self._report_job.is_running:
            self._report_job.start("Writing the report", write_report, enable_download)

    def _get_report_path(self) -> Path:
        assert self._report_path
        return self._report_path


def _format_comparison(comparison: models.Comparison) -> str:
    rows = [
        (
            result.label,
            result.formatted()["balanced_accuracy"],
            *(f"{value:.2f}" for value in (result.sensitivity, result.specificity, result.auc)),
        )
        for result in comparison.values()
    ]
    return format_table(rows, ["Model", "Accuracy (95% CI)", "Sens.", "Spec.", "AUC"])

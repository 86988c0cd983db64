"""The Tune tab: the paper's model, recomputed as its settings change."""

from typing import Any

import ipywidgets as widgets
import numpy as np
import xarray as xr

from qcnb import models
from qcnb.app.widgets.jobs import Job, pause_background_jobs
from qcnb.app.widgets.layout import (
    Notice,
    Panel,
    format_card,
    format_confounding,
    get_viewport_height,
    make_button,
    make_column,
    make_label,
    make_row,
    make_section,
    page_connected,
)
from qcnb.figures.backdrop import make_layout_image
from qcnb.figures.plot import Plot
from qcnb.figures.subject import render_mu_overlay
from qcnb.figures.tuning import plot_accuracy_surface, plot_distances, plot_windows
from qcnb.progress import Progress

_NESTING_HINT = (
    "Choosing the best settings makes the first figure optimistic. Report the nested one: it "
    "chooses α/β and K without its test subjects."
)
_LEGEND = (
    "White squares are the windows; orange vertices are the K chosen. Click a dot or a cell in the "
    "charts to go to that subject or setting."
)
_RHO_STEP = 0.01
_INDEX_CHOICES = [("μ against the controls’ mean", "template"), ("μ itself", "absolute")]


class TunePanel(Panel):
    """Sliders `w`, `angle` (α/β), `rho` and `k`, and the paper's model at their values.

    Parameters
    ----------
    study : xarray.Dataset
        A registered cohort with controls and cases.

    Attributes
    ----------
    setting : TuningResult
        The result at the sliders' current values.
    """

    def __init__(self, study: xr.Dataset) -> None:
        self.study, self.tuner = study, models.Tuner(study)
        self._synthetic, self._notice = bool(study.attrs["synthetic"]), Notice()
        self._surface: xr.DataArray | None = None
        self._nested_results: dict[tuple, Any] = {}
        self._requested_k, self._is_updating = 100, False
        self._make_controls()
        self.windows, self.distances, self.accuracy = Plot(), Plot(), Plot()
        self.windows.layout.height = get_viewport_height(minus=216)
        self.distances.layout.height = self.accuracy.layout.height = get_viewport_height(
            minus=322, fraction=0.5
        )
        self._tuned_card, self._nested_card = widgets.HTML(), widgets.HTML()
        self._search_job, self._nested_job = (
            Job(self._notice, cancellable=False) for _ in range(2)
        )
        self._feature_label, self._weight_label = make_label(), make_label()
        self._method_label = make_label()
        self._confounding = widgets.HTML(_dom_classes=["qcnb-verdict"])
        self._surface_box, self._can_assess_confounding = make_column(self.accuracy), False
        controls = make_column(
            make_section("Window size", self.w, self._feature_label),
            make_section("Size against direction", self.angle, self._weight_label),
            make_section(
                "Vertices kept", self.k, make_label("Those that best tell the groups apart.")
            ),
            make_section(
                "Search step", self.rho, make_label("The search tries every ρ × 180° of α/β.")
            ),
            make_section("Deformation index", self.index),
            self.take_optimum,
            self._search_job,
            self._method_label,
            kind="controls",
            width="270px",
        )
        results = make_column(
            make_row(
                self._tuned_card,
                make_column(self._nested_card, self._nested_job, kind="stack"),
                kind="cards",
            ),
            make_label(_NESTING_HINT),
            make_label("Above the threshold is classified as a case", "heading"),
            self.distances,
            make_label("Accuracy over the search (★ best, □ these settings)", "heading"),
            self._surface_box,
            kind="wide",
        )
        image_column = make_column(
            make_row(make_label("|μ| of subject", "heading"), self.subject),
            self.windows,
            make_label(_LEGEND),
            kind="wide",
        )
        super().__init__(
            self._notice,
            make_row(controls, image_column, results, kind="columns"),
            self._confounding,
        )
        self._render_background(draw=False)
        self._start_search()
        self._observe_controls()

    def _make_controls(self) -> None:
        self.w = widgets.IntSlider(
            9, min=1, max=21, step=2, description="w",
            tooltip="The side of the window round each landmark, in grid vertices",
        )  # fmt: skip
        # The page rounds a slider's value to its step, so every searched angle must be a multiple.
        self.angle = widgets.FloatSlider(
            36, min=0, max=90, step=180 * _RHO_STEP, description="α/β", readout_format=".1f",
            tooltip="α and β are the cosine and the sine of this angle",
        ).add_class("qcnb-degrees")  # fmt: skip
        self.k = widgets.IntSlider(
            self._requested_k, min=1, max=self.tuner.n_indices(self.w.value), description="K",
            tooltip="The number of vertices kept. Click the number to type one",
        )  # fmt: skip
        self.rho = widgets.FloatSlider(
            0.05, min=_RHO_STEP, max=0.5, step=_RHO_STEP, description="ρ",
            tooltip="A smaller step tries more angles, and takes longer",
        )  # fmt: skip
        self.index = widgets.Dropdown(
            options=_INDEX_CHOICES, tooltip="The paper's text can be read in either way"
        )
        ids, is_case = self.tuner.sample.ids.tolist(), self.tuner.sample.is_case
        labels = [f"{n} · {'case' if c else 'control'}" for n, c in zip(ids, is_case, strict=True)]
        self.subject = widgets.Dropdown(
            options=list(zip(labels, ids, strict=True)),
            index=int(is_case.argmax()),
            tooltip="The subject whose image is shown under the windows",
        )
        self.take_optimum = make_button(
            "Take the optimum",
            self._notice.wrap_callback(self._select_optimum),
            tooltip="Move α/β and K to the search's most accurate setting",
            primary=True,
        )

    def _observe_controls(self) -> None:
        wrap = self._notice.wrap_callback
        for slider in (self.w, self.rho, self.index):
            slider.observe(wrap(self._start_search), "value")
        for slider in (self.angle, self.k):
            slider.observe(wrap(self._handle_slider_change), "value")
        self.subject.observe(wrap(self._render_background), "value")
        self.distances.observe(wrap(self._select_clicked_subject), "clicked")
        self.accuracy.observe(wrap(self._select_clicked_setting), "clicked")

    def _handle_slider_change(self) -> None:
        if not self._is_updating:
            self._requested_k = self.k.value
            self._draw_setting()

    def _set_sliders(self, angle: float, k: int) -> None:
        """Set both sliders, and draw once. `k` is clipped for this w, and restored for a larger."""
        self._is_updating, self._requested_k = True, k
        try:
            self.k.max = self.tuner.n_indices(self.w.value)
            self.angle.value, self.k.value = angle, k
        finally:
            self._is_updating = False
        self._draw_setting()

    def _draw_setting(self) -> None:
        pause_background_jobs()
        angle, k = self.angle.value, self.k.value
        alpha, beta = np.cos(np.radians(angle)).round(12), np.sin(np.radians(angle))
        result = self.tuner.at(w=self.w.value, alpha=float(alpha), k=k, index=self.index.value)
        self.setting = result
        marked, synthetic = self.subject.value, self._synthetic
        self.windows.show(plot_windows(self.study, result, *self._background))
        if self._surface is not None:
            self.accuracy.show(plot_accuracy_surface(self._surface, angle, k, synthetic=synthetic))
        self.distances.show(plot_distances(result, marked=marked, synthetic=synthetic))
        self._tuned_card.value = _format_accuracy_card(
            "Accuracy at these settings", result.evaluation
        )
        self._method_label.value = (
            "Accuracy is the mean of sensitivity and specificity, by "
            f"{result.evaluation.fold_count}-fold cross-validation, with its 95% interval."
        )
        if self._can_assess_confounding:
            status, _, verdict = self.tuner.assess_confounding(result)
            self._confounding.value = format_confounding(status, verdict)
        self._weight_label.value = f"α = {alpha:.2f} weighs |μ|; β = {beta:.2f} weighs arg μ."
        self._feature_label.value = (
            f"{result.w} × {result.w} vertices each: {result.n_features} features in all."
        )

    def _start_search(self) -> None:
        """Draw the current setting, then run the grid search and the nested estimate as jobs."""
        settings = {"w": self.w.value, "rho": round(self.rho.value, 4), "index": self.index.value}
        k_values = np.geomspace(1, self.tuner.n_indices(self.w.value), 48).round().astype(int)
        self._surface = None
        self._set_sliders(self.angle.value, self._requested_k)
        self._nested_job.cancel()
        self.take_optimum.disabled = True
        self._surface_box.add_class("qcnb-stale")
        self._nested_card.value = format_card("Nested estimate", "…", "", "qcnb-main")

        def show_surface(surface: xr.DataArray) -> None:
            self._surface, self.take_optimum.disabled = surface, False
            self._surface_box.remove_class("qcnb-stale")
            self._draw_setting()
            if self._can_assess_confounding:
                self._start_nested_estimate(settings)
            else:
                self._nested_job.start("", fit_covariate_model, show_confounding)

        def fit_covariate_model(_: Progress) -> None:
            # The first assessment imports scikit-learn; later ones take about a millisecond.
            page_connected.wait()
            self.tuner.assess_confounding(self.setting)

        def show_confounding(_: None) -> None:
            self._can_assess_confounding = True
            self._draw_setting()
            self._start_nested_estimate(settings)

        self._search_job.start(
            "Searching",
            lambda progress: self.tuner.surface(**settings, ks=k_values, progress=progress),
            show_surface,
        )

    def _start_nested_estimate(self, settings: dict[str, Any]) -> None:
        key = tuple(settings.values())

        def show_estimate(result: Any) -> None:
            self._nested_results[key] = result
            self._nested_card.value = _format_accuracy_card("Nested estimate", result, "qcnb-main")

        def compute_estimate(progress: Progress) -> Any:
            return models.evaluate(self.study, "paper", **settings, progress=progress)

        if key in self._nested_results:
            show_estimate(self._nested_results[key])
        else:
            self._nested_job.start("", compute_estimate, show_estimate)

    def _render_background(self, *, draw: bool = True) -> None:
        pixels, colour_axis = render_mu_overlay(self.study.sel(subject=self.subject.value))
        self._background = make_layout_image(self.study, pixels), colour_axis
        if draw:
            self._draw_setting()

    def _select_optimum(self) -> None:
        if self._surface is not None:
            best = self._surface.isel(self._surface.argmax(...))
            self._set_sliders(float(best["angle"]), int(best["k"]))

    def _select_clicked_subject(self) -> None:
        self.subject.value = self.distances.clicked["customdata"]

    def _select_clicked_setting(self) -> None:
        self._set_sliders(self.accuracy.clicked["y"], self.accuracy.clicked["customdata"])


def _format_accuracy_card(title: str, result: models.Evaluation, css_class: str = "") -> str:
    detail = f"sensitivity {result.sensitivity:.0%}, specificity {result.specificity:.0%}"
    low, high = result.intervals["balanced_accuracy"]
    value, interval = f"{result.balanced_accuracy:.1%}", f"{100 * low:.0f}–{high:.0%}"
    return format_card(title, value, detail, css_class, suffix=interval)

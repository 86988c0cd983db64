"""The controls that choose, train and download a model of a study."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import xarray as xr

from qcnb import models
from qcnb.app.session import create_temporary_directory
from qcnb.app.widgets.jobs import Job
from qcnb.app.widgets.layout import Notice, format_note, make_button, make_column, set_visible
from qcnb.app.widgets.transfer import Download
from qcnb.app.workspace import Workspace
from qcnb.errors import InputError
from qcnb.io.cells import parse_number
from qcnb.models.covariates import get_covariate_names
from qcnb.models.inference.outcomes import read_outcome
from qcnb.progress import Progress


def make_outcome_dropdown(study: xr.Dataset) -> widgets.Dropdown:
    """Return a dropdown of the groups, with the value None, and of each numeric column."""

    def is_outcome(name: str) -> bool:
        try:
            read_outcome(study, name)
        except InputError:
            return False
        return True

    choices: list[tuple] = [(name, name) for name in filter(is_outcome, get_covariate_names(study))]
    if not choices or (study["group"] != "").any():
        choices.insert(0, ("Case or control", None))
    return widgets.Dropdown(
        options=choices, index=0, description="Outcome", tooltip="What to predict"
    )


class ModelControls(widgets.VBox):
    """The `model`, `sensitivity` and `prevalence` with which to predict `outcome`.

    `on_change` is called when any of them changes. With a `workspace`, the model is stored there,
    and the controls start from its settings.
    """

    def __init__(
        self,
        study: xr.Dataset,
        workspace: Workspace | None,
        outcome: widgets.Dropdown,
        notice: Notice,
        on_change: Callable[[], object] = lambda: None,
    ) -> None:
        self._study, self._workspace, self._outcome = study, workspace, outcome
        self._trained: tuple[dict, xr.Dataset] | None = None
        self._job, self._on_change = Job(notice), on_change
        stored = workspace.read_state().model_settings if workspace else {}
        names = [name for name in models.MODELS if not models.get_unavailable_reason(study, name)]
        preferred = (name for name in (stored.get("model"), models.DEFAULT_MODEL) if name in names)
        self.model = widgets.Dropdown(
            options=[(models.MODELS[name].label, name) for name in names],
            value=next(preferred, next(iter(names), None)),
            description="Model",
            tooltip="\n".join(f"{m.label}: {m.description}" for m in models.MODELS.values()),
        )
        self.sensitivity = _make_percentage_box(
            "Sensitivity, %", stored.get("sensitivity"), "balanced",
            "Set the threshold to find this share of the cases",
        )  # fmt: skip
        self.prevalence = _make_percentage_box(
            "Prevalence, %", stored.get("prevalence"), "the study’s",
            "The share of cases among the patients whom you will score",
        )  # fmt: skip
        self.train_button = make_button(
            "Train the model to download",
            notice.wrap_callback(self._prepare_download),
            tooltip="On the whole study. The page then says what the file holds",
        )
        self._privacy_note = widgets.HTML()
        download = Download(
            "Download the model",
            self._write_model,
            notice=notice,
            tooltip="One netCDF file, for New patient and qcnb predict",
        )
        self._download_box = make_column(self._privacy_note, download, kind="control")
        self.export_controls = make_column(
            self.train_button, self._job, self._download_box, kind="control"
        )
        inputs = [self.model, self.sensitivity, self.prevalence]
        super().__init__(inputs, _dom_classes=["qcnb-control"])
        self._reset_download()
        for control in (outcome, *inputs):
            control.observe(notice.wrap_callback(self._handle_change), "value")

    def get_settings(self) -> dict[str, Any]:
        """Return the keywords of `qcnb.train`."""
        if outcome := self._outcome.value:
            return {"model": self.model.value, "outcome": outcome}
        return {
            "model": self.model.value,
            "sensitivity": _parse_percentage(self.sensitivity),
            "prevalence": _parse_percentage(self.prevalence),
        }

    def get_model(self, settings: dict[str, Any], progress: Progress) -> xr.Dataset:
        """Return the model for `settings`, training it if necessary. Safe in a job's thread."""
        if self._workspace:
            return self._workspace.get_model(settings, progress)
        if not (trained := self._trained) or trained[0] != settings:
            model = models.train(self._study, **settings, progress=progress)
            trained = self._trained = settings, model
        return trained[1]

    def _handle_change(self) -> None:
        self._reset_download()
        self._on_change()
        self.get_settings()  # Reports an invalid percentage at once.

    def _reset_download(self) -> None:
        self._job.cancel()
        for box in (self.sensitivity, self.prevalence):
            set_visible(box, not self._outcome.value)
        set_visible(self.train_button)
        set_visible(self._download_box, False)

    def _prepare_download(self) -> None:
        def offer_download(model: xr.Dataset) -> None:
            self._exported_model = model
            is_identifiable, text = models.describe_privacy(model)
            self._privacy_note.value = format_note(text, "warning" if is_identifiable else "info")
            set_visible(self.train_button, False)
            set_visible(self._download_box)

        settings = self.get_settings()
        self._job.start("Training", lambda step: self.get_model(settings, step), offer_download)

    def _write_model(self) -> Path:
        models.save_model(self._exported_model, path := create_temporary_directory() / "model.nc")
        return path


def _make_percentage_box(
    description: str, fraction: float | None, placeholder: str, tooltip: str
) -> widgets.Text:
    return widgets.Text(
        "" if fraction is None else f"{100 * fraction:g}",
        description=description,
        placeholder=placeholder,
        tooltip=tooltip,
        continuous_update=False,
    )


def _parse_percentage(text_box: widgets.Text) -> float | None:
    """Return the value of `text_box` as a fraction, or None if it is empty."""
    if not (text := text_box.value.strip(" %")):
        return None
    # From 1, so that a fraction such as 0.3 is not read as 0.3%.
    if not 1 <= (percentage := parse_number(text.replace(",", "."))) < 100:
        raise InputError(
            f'"{text_box.description}" is {text}, but must be a percentage of at least 1 and '
            "under 100."
        )
    return percentage / 100

"""The new patient's prediction, with its explanation."""

import math
from typing import NamedTuple

import ipywidgets as widgets
import pandas as pd
import xarray as xr

from qcnb import models
from qcnb.app.widgets.layout import (
    format_card,
    format_note,
    get_viewport_height,
    make_label,
    set_visible,
)
from qcnb.cohort import Cohort
from qcnb.figures.drivers import plot_contribution_map, plot_score_contributions
from qcnb.figures.plot import Plot


class PatientScore(NamedTuple):
    """The result of `score_patient`. `prediction` is the patient's row of `qcnb.predict`."""

    model: xr.Dataset
    registered: xr.Dataset
    prediction: pd.Series
    explanation: models.Explanation
    notes: list[str]


def score_patient(model: xr.Dataset, cohort: Cohort) -> PatientScore:
    """Register and score the only subject of `cohort`."""
    registered = models.register_for(model, cohort)
    table = models.predict(model, registered)
    prediction = table.iloc[0]
    notes = list(cohort.notes)
    if prediction["in_training"]:
        notes.append("The model was trained on this subject, so the result is optimistic.")
    if prediction["unusual"]:
        notes.append(f"Unlike every training subject: {prediction['why_unusual']}")
    explanation = models.explain(model, registered, prediction["subject"])
    return PatientScore(model, registered, prediction, explanation, notes)


class PatientResult(widgets.VBox):
    """A card and the contributions. The caller places `contribution_map` and `image_view`."""

    def __init__(self) -> None:
        self._card, self._model_label = widgets.HTML(), make_label()
        self.contributions, self.contribution_map = Plot(), Plot()
        self.contributions.layout.height = "140px"
        self.contribution_map.layout.height = get_viewport_height(minus=80)
        self.image_view = widgets.ToggleButtons(
            options=["Points", "Contribution map"],
            tooltips=["Edit the points", "Which regions raised or lowered the score"],
        )
        about = widgets.Accordion([self._model_label], titles=["About this model"])
        children = [self._card, self.image_view, self.contributions, about]
        super().__init__(children, _dom_classes=["qcnb-results"])

    def clear_score(self) -> None:
        """Hide the result, and select the view of the points."""
        self._card.value, self.image_view.value = "", "Points"
        set_visible(self, False)

    def show_score(self, score: PatientScore) -> None:
        """Show the prediction, the warnings and the contributions of `score`."""
        model, registered, prediction, explanation, notes = score
        is_synthetic = bool(model.attrs["synthetic"])
        if is_synthetic:
            notes = ["The model was trained on synthetic subjects.", *notes]
        warnings = "".join(format_note(note, "warning") for note in notes)
        self._card.value = _format_prediction(model, prediction) + warnings
        self._model_label.value = models.describe_model(model)
        # Both figures are labelled "control" and "case", which an outcome does not have.
        has_groups = "outcome" not in model.attrs
        if has_groups:
            figure = plot_score_contributions(explanation.regions, synthetic=is_synthetic)
            self.contributions.show(figure)
        if has_groups and explanation.map is not None:
            grid = registered.assign_attrs(synthetic=int(is_synthetic))
            self.contribution_map.show(plot_contribution_map(grid, registered, explanation.map))
            self.image_view.index = 1
        set_visible(self.contributions, has_groups)
        set_visible(self.image_view, has_groups and explanation.map is not None)
        set_visible(self)


def _format_prediction(model: xr.Dataset, prediction: pd.Series) -> str:
    if outcome := model.attrs.get("outcome"):
        interval = f"95% prediction interval {prediction['low']:.3g} to {prediction['high']:.3g}"
        value, unit = f"{prediction['prediction']:.3g}", model.attrs["outcome_unit"]
        return format_card(f"Predicted {outcome}", value, interval, "qcnb-main", unit)
    is_case, probability = prediction["prediction"] == "case", prediction["probability"]
    title = f"Shaped more like the {'cases' if is_case else 'controls'}"
    threshold = float(model.get("threshold", 0))
    if threshold:  # A threshold set for a sensitivity can call a control-like shape a case.
        title = f"Classified as a {prediction['prediction']}"
    detail = (
        f"Score {prediction['score']:+.2f}, {'above' if is_case else 'not above'} the threshold "
        f"of {threshold:.2f}."
    ).replace("-", "−")
    css_class = "qcnb-case" if is_case else "qcnb-main"
    if math.isnan(probability):
        return format_card(
            title, "", f"{detail} Train the model again for a probability.", css_class
        )
    # Rounding to 0% or 100% would claim certainty.
    value = "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"
    detail = f"At a prevalence of {100 * float(model['prevalence']):.3g}%. {detail}"
    return format_card(title, value, detail, css_class, "probability of being a case")

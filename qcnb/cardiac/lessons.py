"""The live panels of the cardiac walkthrough."""

from functools import cache
from html import escape

import ipywidgets as widgets
import numpy as np
import pandas as pd

from qcnb.app.lessons.controls import (
    CaptionedFigure,
    format_warning,
    make_lesson,
    make_slider,
    make_toggle_buttons,
)
from qcnb.cardiac import figures
from qcnb.cardiac.beat import C_MAX, C_MIN, PARAMETERS, Beat, simulate
from qcnb.cardiac.estimate import estimate_diffusivity
from qcnb.cardiac.heart import Heart
from qcnb.cardiac.measure import Measurement
from qcnb.cardiac.regression import leave_one_heart_out, make_regressor
from qcnb.cardiac.runs import CALIBRATION, training_set
from qcnb.figures.plot import Plot

TISSUES = ("the myocardium", "the left ventricle's fast layer", "the right ventricle's fast layer")


def activation(heart: Heart) -> widgets.VBox:
    """Return sliders for the three diffusivities, with the activation map and the ECG.

    Parameters
    ----------
    heart : Heart
        From `make_heart`.

    Returns
    -------
    ipywidgets.Widget
    """
    normal = simulate(heart)

    def render_figure(**diffusivities: float) -> CaptionedFigure:
        beat = simulate(heart, **diffusivities)
        caption = f"This beat: <b>{_format_features(beat)}</b>. Normal: {_format_features(normal)}."
        return figures.plot_beat(beat, normal), caption

    sliders = {
        name: widgets.FloatLogSlider(
            value,
            min=np.log10(C_MIN),
            max=np.log10(C_MAX),
            step=0.00125,  # resolves 100 and 4900
            description=name,
            tooltip=f"The diffusivity of {tissue}, in mm²/s",
            readout_format=".0f",
            style={"description_width": "initial"},
            layout={"flex": "1 1 220px", "margin": "0 24px 0 0"},
        )
        for name, value, tissue in zip(PARAMETERS, CALIBRATION["normal"], TISSUES, strict=True)
    }
    return make_lesson(render_figure, **sliders)


def calibration(heart: Heart) -> widgets.VBox:
    """Return the three calibration beats' ECGs, over each other.

    Parameters
    ----------
    heart : Heart
        From `make_heart`.

    Returns
    -------
    ipywidgets.Widget
    """
    beats = {
        name: simulate(heart, **dict(zip(PARAMETERS, c, strict=True)))
        for name, c in CALIBRATION.items()
    }
    figure = figures.plot_beats(beats)
    caption = "; ".join(f"<b>{name}</b>: {_format_features(beat)}" for name, beat in beats.items())
    return make_lesson(lambda: (figure, f"{caption}."))


def surfaces(runs: pd.DataFrame) -> widgets.VBox:
    """Return the regression surfaces, and their error on a new heart, against the degree.

    Parameters
    ----------
    runs : pandas.DataFrame
        From `simulate_runs` or `read_runs`.

    Returns
    -------
    ipywidgets.Widget
    """
    table = training_set(runs)

    @cache
    def fit_regressor(kind: str, degree: int) -> tuple:
        regressor = make_regressor(kind, degree=degree)
        error = leave_one_heart_out(runs, regressor)
        return regressor.fit(table[["duration", "axis"]], table[list(PARAMETERS)]), error

    errors = pd.DataFrame(
        {degree: fit_regressor("polynomial", degree)[1] for degree in range(1, 9)}
    ).T

    def render_figure(kind: str, degree: int) -> CaptionedFigure:
        degree_slider.disabled = kind != "polynomial"
        regressor, error = fit_regressor(kind, 3 if degree_slider.disabled else degree)
        error_text = ", ".join(f"<b>{error:,.0f}</b> for {name}" for name, error in error.items())
        caption = f"Mean absolute error on a heart left out, in mm²/s: {error_text}."
        return figures.plot_regression_surfaces(table, regressor, errors), caption

    kinds = [("polynomial", "polynomial"), ("MARS", "mars"), ("gradient boosting", "boosting")]
    degree_slider = make_slider("N", 3, 1, 8, 1, tooltip="The highest power of each feature")
    return make_lesson(
        render_figure,
        kind=make_toggle_buttons("", kinds, "polynomial", tooltip="The regressor"),
        degree=degree_slider,
    )


def median_beat(measured: Measurement, *, synthetic: bool = False) -> widgets.Widget:
    """Return a recording's median beat, with the QRS complex that was found in it.

    Parameters
    ----------
    measured : Measurement
        From `measure_ecg`.
    synthetic : bool
        Label the figure as synthetic.

    Returns
    -------
    ipywidgets.Widget
    """
    return Plot(figures.plot_measurement(measured, synthetic=synthetic))


def estimation(heart: Heart, *, qrs_ms: float = 95, axis_deg: float = 40) -> widgets.VBox:
    """Return sliders for a measurement, with the estimate and the ranges that match it.

    Parameters
    ----------
    heart : Heart
        From `make_heart`.
    qrs_ms, axis_deg : float
        Initial values of the sliders.

    Returns
    -------
    ipywidgets.Widget
    """

    def render_figure(pose: str, **measurement: float) -> CaptionedFigure:
        rotation = 0 if pose == poses[1] else None
        estimate = estimate_diffusivity(heart, rotation_deg=rotation, **measurement)
        verdict = escape(estimate.verdict)
        rotation_text = f"Rotation: <b>{round(estimate.rotation_deg)}°</b>. "
        caption = rotation_text + (verdict if estimate.reached else format_warning(verdict))
        return figures.plot_estimate(estimate), caption

    poses = ["pose unknown", "pose known"]
    return make_lesson(
        render_figure,
        pose=make_toggle_buttons(
            "", poses, poses[0], tooltip="Whether the heart may rotate in the frontal plane"
        ),
        qrs_ms=make_slider(
            "QRS, ms",
            round(qrs_ms),
            40,
            240,
            1,
            tooltip="The QRS duration",
            continuous_update=False,
        ),
        axis_deg=make_slider(
            "axis, °", round(axis_deg), -180, 180, 1, tooltip="The axis", continuous_update=False
        ),
    )


def _format_features(beat: Beat) -> str:
    return f"QRS {beat.qrs_ms:.0f} ms, axis {round(beat.axis_deg)}°"

"""The lessons of notebooks 4 and 5, on the threshold and on data leakage, and their figures."""

from dataclasses import replace

import ipywidgets as widgets
import numpy as np
import pandas as pd

from qcnb import models
from qcnb.app.lessons.controls import CaptionedFigure, make_lesson, make_slider
from qcnb.figures import theme, traces
from qcnb.figures.tuning import plot_distances
from qcnb.models.paper.formulas import rank_features


def cut(setting: models.TuningResult, *, synthetic: bool = True) -> widgets.VBox:
    """Show how the threshold on the distance d trades sensitivity against specificity.

    Parameters
    ----------
    setting : TuningResult
        The result of `qcnb.models.Tuner.at`.
    synthetic : bool
        Label the figure as synthetic.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the threshold.
    """
    d, is_case = setting.subjects["d"], setting.subjects["group"] == "case"

    def render_figure(threshold: float) -> CaptionedFigure:
        figure = plot_distances(replace(setting, cut=threshold), synthetic=synthetic)
        figure["layout"]["height"] = 240
        sensitivity = (d[is_case] > threshold).mean()
        specificity = (d[~is_case] <= threshold).mean()
        return figure, (
            f"Sensitivity (cases found) <b>{sensitivity:.0%}</b>, specificity (controls cleared) "
            f"<b>{specificity:.0%}</b>. Their mean is <b>{(sensitivity + specificity) / 2:.1%}</b>."
        )

    low, high = float(d.min()), float(d.max())
    tooltip = "A subject with a larger d is classified as a case"
    threshold = make_slider(
        "Threshold", setting.cut, low, high, (high - low) / 400, tooltip=tooltip
    )
    return make_lesson(render_figure, threshold=threshold)


def leak() -> widgets.VBox:
    """Cross-validate on pure noise, selecting the features outside and inside the folds.

    Returns
    -------
    ipywidgets.VBox
        The figure, with sliders for the subject count, the feature count and the seed.
    """
    return make_lesson(
        _render_leak_figure,
        subject_count=make_slider(
            "Subjects", 120, 20, 240, 20, tooltip="Half are cases", continuous_update=False
        ),
        feature_count=make_slider(
            "Features", 1200, 100, 5000, 100, tooltip="All are noise", continuous_update=False
        ),
        seed=make_slider(
            "Seed", 0, 0, 9, 1, tooltip="The random seed of the noise", continuous_update=False
        ),
    )


def _cross_validate_noise(subject_count: int, feature_count: int, seed: int) -> pd.DataFrame:
    """Return a nearest-centroid classifier's 10-fold accuracy by K, with and without leakage."""
    noise = np.random.default_rng(seed).standard_normal((subject_count, feature_count))
    is_case, folds = np.arange(subject_count) < subject_count // 2, np.arange(subject_count) % 10
    k_values = [k for k in (1, 3, 10, 30, 100, 300, 1000, 3000) if 2 * k <= feature_count]
    k_values.append(feature_count)
    leaked_ranking = rank_features(noise[~is_case], noise[is_case])
    is_correct = np.empty((2, subject_count, len(k_values)))
    for is_test in folds == np.arange(10)[:, None]:
        controls, cases = noise[~is_test & ~is_case], noise[~is_test & is_case]
        # Each feature's term of the squared distance to the controls' minus the cases' centroid.
        terms = (noise[is_test] - controls.mean(0)) ** 2 - (noise[is_test] - cases.mean(0)) ** 2
        for method, ranking in enumerate((leaked_ranking, rank_features(controls, cases))):
            scores = terms[:, ranking].cumsum(1)[:, np.array(k_values) - 1]
            is_correct[method, is_test] = (scores > 0) == is_case[is_test, None]
    names = ["Selected on all subjects", "Selected inside each fold"]
    return pd.DataFrame(is_correct.mean(axis=1).T, k_values, names)


def _render_leak_figure(subject_count: int, feature_count: int, seed: int) -> CaptionedFigure:
    accuracies = _cross_validate_noise(subject_count, feature_count, seed)
    k_values, (leaked, nested) = accuracies.index.tolist(), accuracies.to_numpy().T
    curves = [
        {"x": k_values, "y": accuracies[name].tolist(), "name": name, "mode": "lines+markers"}
        | {"line": {"color": colour, "width": 2.5}}
        for name, colour in zip(accuracies, (theme.ORANGE, theme.BLUE), strict=True)
    ]
    chance = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 0.5, "y1": 0.5}
    y_range = [min(0.28, accuracies.to_numpy().min() - 0.03), 1.02]
    figure = theme.make_figure_dict(
        curves,
        synthetic=True,
        height=320,
        shapes=[chance | {"line": traces.GUIDE_LINE}],
        xaxis=traces.make_axis("Features selected, K", type="log", tickvals=k_values),
        yaxis=traces.make_axis("10-fold accuracy", range=y_range, tickformat=".0%"),
    )
    return figure, (
        f"There is nothing to find. The leak reaches <b>{leaked.max():.0%}</b>; "
        f"without it the accuracy averages <b>{nested.mean():.0%}</b>."
    )

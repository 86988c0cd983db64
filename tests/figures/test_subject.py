import re

import numpy as np
import pytest
import xarray as xr

import qcnb
from qcnb.figures import new_figure, subject_figure, theme
from qcnb.figures.backdrop import get_backdrop_scale, make_layout_image
from qcnb.figures.subject import VIEWS, warp_subject_image
from qcnb.figures.tuning import plot_accuracy_surface, plot_distances, plot_windows
from qcnb.models import Tuner


@pytest.fixture(scope="module")
def study():
    return qcnb.register_cohort(qcnb.demo_cohort(controls=6, cases=5), reference="C001", jobs=1)


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_has_synthetic_label(study, view):
    figure = subject_figure(study, "P001", view=view)
    assert [label.text for label in figure.layout.annotations] == ["synthetic"]
    assert figure.layout.images[0].source.startswith("data:image/jpeg")


def test_warping_increases_correlation_with_reference(study):
    subject_data, reference = (
        study.sel(subject="P001"),
        study["film"].sel(subject=study.reference).values,
    )
    is_known = (
        (subject_data["film"].values > 0) & (reference > 0) & (warp_subject_image(subject_data) > 0)
    )
    before, after = (
        np.corrcoef(image[is_known], reference[is_known])[0, 1]
        for image in (subject_data["film"].values, warp_subject_image(subject_data))
    )
    assert 1 - after < 0.7 * (1 - before)


def test_ellipse_shape_matches_mu(study):
    z = study["x"] + 1j * study["y"]
    stretched = study.assign(displacement=xr.zeros_like(study["mu"]) + 0.2j * z.conj())
    trace = subject_figure(stretched, "P001", view="ellipses").data[0]
    ellipse = np.array(trace.x[:20]) + 1j * np.array(trace.y[:20])
    spectrum = np.fft.fft(ellipse)
    assert spectrum[-1] / spectrum[1] == pytest.approx(0.2j, abs=0.005)


def test_rectangles_cover_exactly_the_selected_vertices(study):
    result = Tuner(study).at(w=5, k=60)
    figure = theme.Figure(plot_windows(study, result, {}, {}))
    boxes = re.findall(r"M(.+?),(.+?)H(.+?)V(.+?)H", figure.layout.shapes[0].path)
    x, y = np.meshgrid(study["x"], study["y"])
    covered = sum((x0 < x) & (x < x1) & (y0 < y) & (y < y1) for x0, y0, x1, y1 in np.float64(boxes))
    chosen = set(zip(result.chosen["x"], result.chosen["y"], strict=True))
    assert set(zip(x[covered > 0], y[covered > 0], strict=True)) == chosen


def test_tuning_figures_are_valid_and_hold_the_results(study):
    tuner = Tuner(study)
    result, surface = tuner.at(), tuner.surface(ks=[1, 10, 100])
    strips = theme.Figure(plot_distances(result))
    assert [*strips.data[0].x, *strips.data[1].x] == pytest.approx(result.subjects["d"], abs=1e-4)
    assert strips.layout.shapes[0].x0 == result.cut
    heatmap = theme.Figure(plot_accuracy_surface(surface, 36, 10)).data[0]
    assert np.array(heatmap.z) == pytest.approx(100 * surface.values, abs=0.051)


def test_saved_figure_has_no_cloud_upload_button():
    assert '"showSendToCloud": false' in new_figure().to_html(include_plotlyjs=False)


def test_angle_scale_is_cyclic():
    assert theme.ANGLE_SCALE[0] == theme.ANGLE_SCALE[-1]


def rescale_coordinates(study, factor):
    lengths = ["points", "reference_points", "displacement", "pose_shift"]
    rescaled = study.assign_coords(x=study["x"] * factor, y=study["y"] * factor)
    rescaled["mm_per_pixel"] = study["mm_per_pixel"].variable / factor
    return rescaled.assign({name: study[name].variable * factor for name in lengths})


def get_scale_bar_length(figure):
    lengths = [trace.x[1] - trace.x[0] for trace in figure.data if "20 mm" in (trace.text or ())]
    return lengths[0] if lengths else None


@pytest.mark.parametrize("view", ["landmarks", "grid", "ellipses"])
def test_scale_bar_measures_the_subjects_own_landmarks(study, view):
    study = study.copy(deep=True)
    study["mm_per_pixel"].loc["P001"] *= 1.25
    subject_data = study.sel(subject="P001")
    first, second = subject_data["points"].values[:2]
    expected_mm = np.linalg.norm(first - second) * subject_data["mm_per_pixel"].item()
    figure = subject_figure(study, "P001", view=view)
    markers = next(trace for trace in figure.data if trace.mode == "markers+text")
    distance = np.hypot(markers.x[0] - markers.x[1], markers.y[0] - markers.y[1])
    assert 20 * distance / get_scale_bar_length(figure) == pytest.approx(expected_mm, rel=1e-3)


def test_subject_without_scale_has_a_scale_bar_only_in_the_reference_frame(study):
    study = study.copy(deep=True)
    study["mm_per_pixel"].loc["P001"] = np.nan
    assert get_scale_bar_length(subject_figure(study, "P001", view="grid")) is None
    expected = 20 / study["mm_per_pixel"].sel(subject=study.reference).item()
    assert get_scale_bar_length(subject_figure(study, "P001")) == pytest.approx(expected, rel=1e-3)


def test_template_has_the_median_scale_of_the_subjects(study):
    template_study = study.isel(subject=[0, 1, 2]).assign_attrs(reference="")
    template_study["mm_per_pixel"] = "subject", [0.1, 0.3, np.nan]
    template_study["pose_scale"] = "subject", [2j, 1, 1]
    assert get_backdrop_scale(template_study) == pytest.approx(0.25)


@pytest.mark.parametrize("view", ["grid", "ellipses"])
@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1e4])
def test_figure_is_independent_of_coordinate_unit(study, view, factor):
    expected = subject_figure(study, "P001", view=view).data
    actual = subject_figure(rescale_coordinates(study, factor), "P001", view=view).data
    for trace, expected_trace in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.array(trace.x) / factor, expected_trace.x, atol=0.05)
        np.testing.assert_allclose(np.array(trace.y) / factor, expected_trace.y, atol=0.05)


def test_window_labels_are_independent_of_coordinate_unit(study):
    expected, actual = (
        plot_windows(each, Tuner(each).at(), make_layout_image(each, np.zeros((2, 2))), {})
        for each in (study, rescale_coordinates(study, 1e-4))
    )
    labels, expected_labels = actual["data"][1], expected["data"][1]
    np.testing.assert_allclose(np.array(labels["x"]) * 1e4, expected_labels["x"], atol=0.05)

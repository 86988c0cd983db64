import base64
import io

import numpy as np
import pytest
import xarray as xr
from PIL import Image, ImageColor

import qcnb
from qcnb import figures, models
from qcnb.figures import theme


@pytest.fixture(scope="module")
def study():
    cohort = qcnb.demo_cohort(controls=8, cases=7)
    return qcnb.register_cohort(cohort, reference="C001", jobs=1, cells_per_radius=32)


@pytest.fixture(scope="module")
def comparison(study):
    return qcnb.compare(study, ["paper", "procrustes"], repeats=2, w=3, alpha=0.8, k=10)


def get_colour_at(figure, x, y):
    image = figure.layout.images[0]
    pixels = Image.open(io.BytesIO(base64.b64decode(image.source.partition(",")[2])))
    fractions = (x - image.x) / image.sizex, (y - image.y) / image.sizey
    return np.array(
        pixels.getpixel(tuple(np.multiply(fractions, pixels.size).astype(int).tolist()))
    )


def is_saturated(colour):
    return np.abs(colour - ImageColor.getrgb(theme.MAGNITUDE_SCALE[-1])).max() < 50


def test_area_under_each_curve_matches_legend(comparison):
    curves = figures.roc_figure(comparison).data
    for curve, result in zip(curves, comparison.values(), strict=True):
        assert curve.name == f"{result.label} {result.auc:.2f}"
        assert np.trapezoid(curve.y, curve.x) == pytest.approx(result.auc, abs=0.01)


def test_each_bar_spans_its_interval_in_its_own_panel(comparison):
    figure = figures.models_figure(comparison)
    panels = {"x": "balanced_accuracy", "x2": "sensitivity", "x3": "specificity", "x4": "auc"}
    by_label = {result.label: result for result in comparison.values()}
    assert len(figure.data) == 4 * len(comparison)
    for marker in figure.data:
        low, high = (
            marker.x[0] - marker.error_x.arrayminus[0],
            marker.x[0] + marker.error_x.array[0],
        )
        assert (low, high) == pytest.approx(by_label[marker.y[0]].intervals[panels[marker.xaxis]])
        assert figure.layout.xaxis.range[0] < low


def test_every_model_has_its_own_colour():
    assert len({theme.get_model_colour(name) for name in [*models.MODELS, "covariates"]}) == 6


def test_each_subject_has_a_marker_at_its_score(comparison):
    subjects = comparison["procrustes"].subjects
    for strip in figures.scores_figure(comparison["procrustes"]).data[:2]:
        members = subjects[subjects["group"] == strip.name]
        assert strip.text == tuple(members.index)
        assert strip.x == pytest.approx(members["score"].tolist(), abs=1e-4)


def test_simulated_difference_is_coloured_and_outlined(study):
    x, y = study["reference_points"].sel(landmark="Go").values
    region = np.hypot(study["x"] - x, study["y"] - y) < 25
    modified = study.assign(mu=study["mu"] + 0.8 * region * (study["group"] == "case"))
    figure = figures.difference_figure(modified, models.difference_map(modified, permutations=99))
    assert is_saturated(get_colour_at(figure, x, y))
    assert not is_saturated(
        get_colour_at(figure, *study["reference_points"].sel(landmark="N").values)
    )
    outline = figure.data[-1]
    rows, columns = np.nonzero(outline.z)
    centre = np.median(np.take(outline.x, columns)), np.median(np.take(outline.y, rows))
    assert centre == pytest.approx((x, y), abs=8)


def test_zero_difference_has_a_note_and_no_contour(study):
    identical = study.assign(mu=xr.zeros_like(study["mu"]))
    figure = figures.difference_figure(identical, models.difference_map(identical, permutations=19))
    assert "contour" not in [trace.type for trace in figure.data]
    assert figure.layout.annotations[-1].text == "nothing is significant"


def test_weight_in_grid_corner_is_not_faded_or_cropped(study):
    corner = (study["y"] > study["y"][-12]) & (study["x"] < study["x"][12])
    figure = figures.weight_figure(study, xr.Dataset({"importance": 1.0 * corner}))
    x, y = study["x"].values[5], study["y"].values[-5]
    assert is_saturated(get_colour_at(figure, x, y))
    assert figure.layout.xaxis.range[0] < x
    assert figure.layout.yaxis.range[0] > y


def test_only_the_papers_model_selects_vertices(study, comparison):
    with pytest.raises(qcnb.InputError, match="procrustes model selects no vertices"):
        figures.selection_figure(study, comparison["procrustes"])


def test_quality_excludes_reference_and_escapes_ids(study):
    ids = ["<b>x</b>" if name == "P001" else name for name in study["subject"].values]
    traces = figures.quality_figure(study.assign_coords(subject=ids)).data
    for axis in "x", "x2":
        plotted = [name for trace in traces if trace.xaxis == axis for name in trace.text or ()]
        assert len(plotted) == len(ids) - 1
        assert study.reference not in plotted
        assert "&lt;b&gt;x&lt;/b&gt;" in plotted


@pytest.mark.parametrize("synthetic", [0, 1])
def test_synthetic_label_follows_study_attribute(study, synthetic):
    study = study.assign_attrs(synthetic=synthetic)
    comparison = qcnb.compare(study, ["paper"], covariates=[], repeats=1, alpha=1, k=5)
    for figure in (
        figures.roc_figure(comparison),
        figures.models_figure(comparison),
        figures.scores_figure(comparison["paper"]),
        figures.selection_figure(study, comparison["paper"]),
        figures.difference_figure(study, models.difference_map(study, permutations=19)),
        figures.weight_figure(study, models.weight_map(study)),
        figures.quality_figure(study),
    ):
        assert [label.text for label in figure.layout.annotations].count("synthetic") == synthetic


@pytest.mark.parametrize("is_template", [True, False])
def test_maps_and_report_do_not_need_a_reference_subject(study, is_template, tmp_path):
    subset = study.drop_sel(subject=study.attrs["reference"])
    if is_template:
        subset = subset.assign_attrs(reference="")
    actual, expected = (
        figures.subject_figure(each, "P001", view="blend") for each in (subset, study)
    )
    assert actual.layout.images == expected.layout.images
    comparison = qcnb.compare(subset, ["procrustes"], repeats=1)
    figures.write_report(subset, comparison, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("<dd>a population template</dd>" in page) == is_template

import re

import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline

import qcnb
from qcnb import cardiac
from qcnb.app import lessons
from qcnb.app.lessons.controls import make_lesson, make_slider
from qcnb.figures import theme
from qcnb.models import Tuner
from qcnb.models.estimators import BaggedTTest

COHORT = qcnb.demo_cohort(controls=7, cases=6)
PAIR = COHORT["C001"], COHORT["P001"]


@pytest.fixture(scope="module")
def study():
    return qcnb.register_cohort(COHORT, reference="C001", jobs=1, progress=lambda *_: None)


def parse_bold_numbers(box):
    return [float(number) for number in re.findall(r"<b>([\d.]+)", box.caption.value)]


def assert_each_control_redraws(box):
    for control in box.controls.values():
        initial_value, serialized_figures = control.value, set()
        if hasattr(control, "options"):
            values = [item[1] if isinstance(item, tuple) else item for item in control.options][:6]
        else:
            values = control.min, control.max - control.step  # -180° equals 180°.
        for value in values:
            # A failed callback leaves the previous figure, so clear it first.
            if value != control.value:
                box.plot.figure = None
            control.value = value
            assert box.plot.figure is not None, box.caption.value
            serialized_figures.add(theme.Figure(box.plot.figure).to_json())
        assert len(serialized_figures) == len(values)
        control.value = initial_value


@pytest.mark.parametrize("name", ["ellipses", "gallery", "rebuild", "fold", "leak"])
def test_controls_update_lessons_without_arguments(name):
    assert_each_control_redraws(getattr(lessons, name)())


@pytest.mark.parametrize("name", ["morph", "spline", "splitting", "intensity", "pose"])
def test_controls_update_registration_lessons(name):
    assert_each_control_redraws(getattr(lessons, name)(*PAIR))


def test_controls_update_study_lessons(study):
    assert_each_control_redraws(lessons.index(study))
    assert_each_control_redraws(lessons.cut(Tuner(study).at()))


def test_gallery_reports_analytic_mu():
    box = lessons.gallery()
    box.controls["amount"].value = 0.5
    for box.controls["name"].value in "Turn and enlarge", "Exponential":
        assert parse_bold_numbers(box)[1] <= 0.01
    box.controls["name"].value = "Stretch"
    assert parse_bold_numbers(box) == [0.2, 0.2]


def test_fold_threshold_matches_notebook_exercise():
    box = lessons.fold()
    box.controls["displacement"].value = 0.46
    assert "No triangle" in box.caption.value
    box.controls["displacement"].value = 0.48
    assert "triangles are folded" in box.caption.value


def test_registration_lessons_match_notebook_text():
    caption = lessons.spline(*PAIR).caption.value
    assert "triangles are folded" in caption
    assert "Every landmark is matched" in caption
    landmark_error, image_error = parse_bold_numbers(lessons.intensity(*PAIR))
    assert image_error < landmark_error / 2
    assert parse_bold_numbers(lessons.pose(*PAIR))[0] < 0.02


def test_dragging_landmark_past_neighbour_relaxes_one():
    box = lessons.drag(*PAIR)
    assert "Every landmark is matched" in box.caption.value
    points = box.editor.points
    box.editor.points = points | {"Gn": (np.array(points["Me"]) - (25, 0)).tolist()}
    assert re.search("(Gn|Me) had to be relaxed", box.caption.value)


def test_leak_accuracies_match_scikit_learn():
    noise, labels = np.random.default_rng(0).standard_normal((120, 1200)), np.arange(120) < 60
    folds, select = PredefinedSplit(np.arange(120) % 10), BaggedTTest(100)
    leaky = cross_val_score(
        NearestCentroid(), select.fit_transform(noise, labels), labels, cv=folds
    )
    nested = cross_val_score(make_pipeline(select, NearestCentroid()), noise, labels, cv=folds)
    plotted = [trace["y"][trace["x"].index(100)] for trace in lessons.leak().plot.figure["data"]]
    assert plotted == pytest.approx([leaky.mean(), nested.mean()])


def test_input_error_is_escaped_in_caption():
    def render_figure(at):
        if at:
            raise qcnb.InputError("a < b")
        return {"data": [], "layout": {}}, "caption"

    box = make_lesson(render_figure, at=make_slider("", 0, 0, 1, 1, tooltip=""))
    box.controls["at"].value = 1
    assert "a &lt; b" in box.caption.value


def test_unexpected_error_is_shown_in_caption_and_raised():
    def render_figure(divisor):
        return {"data": [], "layout": {}}, str(1 / divisor)

    box = make_lesson(render_figure, divisor=make_slider("", 1, 0, 1, 1, tooltip=""))
    with pytest.raises(ZeroDivisionError):
        box.controls["divisor"].value = 0
    assert "ZeroDivisionError" in box.caption.value


def test_leak_axis_contains_both_curves():
    box = lessons.leak()
    box.controls["subject_count"].value = 20
    for box.controls["seed"].value in range(10):
        low, high = box.plot.figure["layout"]["yaxis"]["range"]
        assert all(low < y < high for trace in box.plot.figure["data"] for y in trace["y"])


def test_study_lessons_do_not_need_a_reference_subject(study):
    template_study = study.drop_sel(subject=study.reference).assign_attrs(reference="")
    named = {"mean": study["mu"].mean("subject")}
    for create_plot in (lambda s: lessons.fields(s, named), lambda s: lessons.index(s).plot):
        expected = create_plot(study).figure["layout"]["images"]
        assert create_plot(template_study).figure["layout"]["images"] == expected


def test_axis_of_90_degrees_needs_a_rotation_as_notebook_7_states():
    heart = cardiac.make_heart(seed=0)
    for rotation, expected in (0, False), (None, True):
        estimate = cardiac.estimate_diffusivity(
            heart, qrs_ms=105, axis_deg=90, rotation_deg=rotation
        )
        assert estimate.reached == expected

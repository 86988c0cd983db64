import sys
from dataclasses import replace

import numpy as np
import pytest

import qcnb
from qcnb.app import PointEditor
from qcnb.app.suggestions import suggest_points
from qcnb.app.widgets.image_editor import ImageLandmarkEditor
from qcnb.app.widgets.jobs import shorten_switch_interval
from qcnb.app.widgets.layout import Notice
from qcnb.app.workspace import Point
from qcnb.cohort import SCHEMES
from qcnb.cohort.schemes import get_typical_shape


def send_edit(editor, image_id, xy):
    changes = {"S": {"xy": xy, "source": "manual"}}
    editor._handle_request(editor, {"id": 1, "image_id": image_id, "changes": changes}, [])
    return editor._receipt["error"]


@pytest.fixture
def image(tiny_template):
    return qcnb.read_cohort(tiny_template / "cohort.csv")["C001"].film


def test_late_edit_is_refused_after_the_image_has_changed():
    editor = PointEditor(np.eye(9), {"S": (1, 1)})
    assert (send_edit(editor, 1, [2, 2]), editor.points) == ("", {"S": [2, 2]})
    editor.load(np.eye(9), {"S": (5, 5)})
    assert "Another image" in send_edit(editor, 1, [3, 3])
    assert editor.points == {"S": [5, 5]}


def test_edit_that_cannot_be_saved_is_reverted():
    def raise_disk_error(changes):
        raise OSError(28, "No space left on device")

    editor = PointEditor(np.eye(9), {"S": (1, 1)})
    editor.save_changes = raise_disk_error
    assert "No space left" in send_edit(editor, 1, [2, 2])
    assert editor.points == {"S": [1, 1]}


def test_non_square_pixels_are_shown_square_and_saved_in_file_pixels(image):
    saved = {}
    image_editor = ImageLandmarkEditor(Notice(), lambda changes, _: saved.update(changes), print)
    image_editor.open_image(replace(image, aspect=2.0), {"S": Point(10, 20)}, 0.4)
    assert image_editor.editor.points == {"S": [10, 40.5]}
    image_editor.editor.apply_changes({"S": {"xy": [11, 42.5], "source": "manual"}})
    assert saved == {"S": Point(11, 21)}


def test_scale_is_saved_only_when_valid_and_complete(image):
    scales, notice = [], Notice()
    image_editor = ImageLandmarkEditor(notice, print, scales.append)
    image_editor.open_image(image, {}, 0.4)
    image_editor.editor.ruler = [[0, 0], [30, 40]]
    image_editor.scale.value = "-1"
    assert (scales, image_editor.scale.value) == ([], "0.4")
    assert "positive number" in notice.value
    image_editor.length.value = "12,5"
    image_editor.scale.value = "0,100"
    image_editor.scale.value = ""
    assert scales == [0.25, 0.1, None]


@pytest.mark.parametrize("faces_left", [False, True])
@pytest.mark.parametrize("placed_count", [2, 8])
def test_suggestions_follow_the_pose_of_the_placed_points(faces_left, placed_count):
    names = SCHEMES["paper"].names
    template = dict(zip(names, get_typical_shape(names), strict=True))
    shape = {n: -z.conjugate() if faces_left else z for n, z in template.items()}
    expected = {name: 1000 + 600j + 7 * np.exp(0.2j) * z for name, z in shape.items()}
    placed = {name: expected.pop(name) for name in names[:placed_count]}
    assert suggest_points(template, placed, 2000 + 2400j) == pytest.approx(expected)


def test_switch_interval_is_restored_after_overlapping_jobs():
    original = sys.getswitchinterval()
    first, second = shorten_switch_interval(), shorten_switch_interval()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert sys.getswitchinterval() < original
    second.__exit__(None, None, None)
    assert sys.getswitchinterval() == original

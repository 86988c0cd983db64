import shutil

import pandas as pd
import pytest

import qcnb
from qcnb.app.workspace import Point, open_path
from qcnb.app.workspace.sources import find_sources


@pytest.fixture
def images(tiny_template, tmp_path):
    """A directory of 001.png, 002.png and 010.png."""
    directory = tmp_path / "clinic" / "xrays"
    directory.mkdir(parents=True)
    for path, name in zip(
        sorted(tiny_template.rglob("*.png")), ["001", "002", "010"], strict=False
    ):
        shutil.copy(path, directory / f"{name}.png")
    return directory


def get_groups(workspace):
    return {record.id: record.group for record in workspace.read_points().records}


@pytest.mark.parametrize("name", ["xrays/sleep.csv", "sleep.csv", "sleep.xlsx"])
def test_spreadsheet_in_or_beside_the_images_is_joined_by_id(images, name):
    path = images.parent / name
    if path.suffix == ".csv":
        path.write_text("Sleep study\n\nPatient ID;OAHI\n10;0,5\n1;7,5\n2;1,0\n")
    else:
        pd.DataFrame({"Patient ID": [10, 1, 2], "OAHI": [0.5, 7.5, 1]}).to_excel(path, index=False)
    assert find_sources(images.parent) == [path]
    workspace = open_path(path)
    assert get_groups(workspace) == {"010": "control", "001": "case", "002": "case"}
    assert [r.image_path.stem for r in workspace.read_points().records] == ["010", "001", "002"]
    assert get_groups(open_path(images)) == get_groups(workspace)


def test_added_spreadsheet_keeps_edits_and_names_unmatched_rows_and_images(images, tmp_path):
    workspace = open_path(images)
    workspace.set_added_landmarks(["a", "b", "c"])
    workspace.save_points({"001": {"a": Point(5, 6)}})
    (path := tmp_path / "groups.csv").write_text("subject,group\n1,case\n2,control\n3,case\n")
    workspace.import_spreadsheet(path)
    path.unlink()
    cohort = open_path(images).read_points()
    assert (cohort.records[0].group, cohort.records[0].points) == ("case", {"a": (5, 6)})
    for validation in (cohort, workspace.check_cohort()):
        messages = "\n".join(map(str, validation.problems))
        assert 'row 4 (subject 3): no image is called "3"' in messages
        assert "not used: 010.png" in messages


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,group\n1,case\n", 'needs a column "subject"'),
        ("subject,group\nA,case\n", 'has "A", but the images are called "001"'),
        ("subject,landmarks\n1,a.csv\n", "Open it as a cohort table"),
    ],
)
def test_unusable_spreadsheet_changes_nothing(images, tmp_path, content, message):
    workspace = open_path(images)
    state = workspace.read_state()
    (path := tmp_path / "groups.csv").write_text(content)
    with pytest.raises(qcnb.InputError, match=message):
        workspace.import_spreadsheet(path)
    assert workspace.read_state() == state
    assert not list(workspace.directory.glob("spreadsheet*"))


def test_id_that_matches_two_images_gets_neither(images):
    shutil.copy(images / "002.png", images / "01.png")
    (images / "groups.csv").write_text("subject,group\n1,case\n10,control\n")
    first, second = open_path(images / "groups.csv").read_points().records
    assert (first.film, second.id) == (None, "010")
    assert '"001.png"' in first.problems[0].text

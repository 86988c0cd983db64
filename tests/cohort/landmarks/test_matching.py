import json

import numpy as np
import pytest
from PIL import Image

from qcnb import InputError, check_cohort, read_cohort, read_landmarks


def assert_own_points(cohort, builder):
    assert len(cohort) == len(builder.points)
    for subject, subject_id in zip(cohort, builder.points, strict=True):
        np.testing.assert_allclose(subject.points, builder.get_points(subject_id), atol=1e-6)


def get_fatal_subjects(table, **options):
    return [problem.subject for problem in check_cohort(table, **options) if problem.fatal]


def format_tps_block(builder, subject_id, *fields):
    top = builder.heights[subject_id] - 1
    points = [f"{x} {top - y:.5f}" for x, y in builder.get_points(subject_id)]
    return "\n".join([f"LM={len(points)}", *points, *fields, ""])


@pytest.fixture
def builder(cohort_builder):

    cohort_builder.directory = cohort_builder.write_files().parent
    cohort_builder.heights = {}
    for subject_id in cohort_builder.points:
        with Image.open(cohort_builder.directory / f"{subject_id}.png") as image:
            cohort_builder.heights[subject_id] = image.height
    return cohort_builder


def write_own_files(builder, field, image_format="{}.png"):
    for row in builder.rows:
        subject_id, image = row["subject"], image_format.format(row["subject"])
        row["landmarks"] = f"{subject_id}.{'json' if field == 'imagePath' else 'tps'}"
        if field == "imagePath":
            shapes = [{"label": n, "points": [xy]} for n, xy in builder.points[subject_id].items()]
            text = json.dumps({"shapes": shapes, "imagePath": f"..\\scans\\{image}"})
        else:
            text = format_tps_block(builder, subject_id, f"{field}={image}")
        (builder.directory / row["landmarks"]).write_text(text)


@pytest.mark.parametrize("field", ["imagePath", "IMAGE", "ID"])
def test_file_that_names_another_rows_image_is_an_error(builder, field):
    write_own_files(builder, field)
    first, second = builder.rows[2:4]
    first["landmarks"], second["landmarks"] = second["landmarks"], first["landmarks"]
    cohort = read_cohort(builder.write_table(), skip_unusable=True)
    assert list(cohort.skipped) == ["003", "004"]
    np.testing.assert_allclose(cohort["005"].points, builder.get_points("005"), atol=1e-6)


@pytest.mark.parametrize("image", ["004.png", "excluded.png"])
def test_other_image_name_is_an_error_unless_accepted(builder, image):
    write_own_files(builder, "IMAGE")
    (builder.directory / "003.tps").write_text(format_tps_block(builder, "003", f"IMAGE={image}"))
    assert get_fatal_subjects(builder.write_table()) == ["003"]
    assert_own_points(read_cohort(builder.write_table(), accept=["003"]), builder)


def test_renamed_images_give_a_note(builder):
    write_own_files(builder, "imagePath", "IMG_9{}.jpg")
    cohort = read_cohort(builder.write_table())
    assert_own_points(cohort, builder)
    assert "renamed" in cohort.notes[0]


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("has_images", [False, True])
def test_counter_that_contradicts_image_names_is_not_used(builder, first_id, has_images):
    blocks = [
        format_tps_block(builder, subject_id, f"IMAGE=child{int(subject_id)}.jpg", f"ID={counter}")
        for counter, subject_id in enumerate(list(builder.points)[1:], first_id)
    ]
    (builder.directory / "all.tps").write_text("".join(blocks[::-1]))
    builder.set_column("landmarks", "all.tps")
    if not has_images:
        builder.drop_column("image")
    assert get_fatal_subjects(builder.write_table()) == list(builder.points)


@pytest.mark.parametrize("field", ["IMAGE={}.png\nID={}", "ID={}.png"])
def test_shared_tps_file_is_matched_by_image_name(builder, field):
    blocks = [
        format_tps_block(builder, subject_id, field.format(subject_id, index % 3))
        for index, subject_id in enumerate(reversed(builder.points))
    ]
    (builder.directory / "all.tps").write_text("".join(blocks))
    builder.set_column("landmarks", "all.tps")
    builder.set_column("subject", *"abcdefgh")
    assert_own_points(read_cohort(builder.write_table()), builder)


def test_equal_image_names_are_matched_by_directory(builder):
    blocks = []
    for row in builder.rows:
        path = builder.directory / row["subject"] / "ceph.png"
        path.parent.mkdir()
        (builder.directory / row["image"]).rename(path)
        row |= {"image": f"{row['subject']}/ceph.png", "landmarks": "all.tps"}
        blocks.append(format_tps_block(builder, row["subject"], f"IMAGE=D:/{row['image']}", "ID=0"))
    (builder.directory / "all.tps").write_text("".join(blocks[::-1]))
    assert_own_points(read_cohort(builder.write_table()), builder)


@pytest.mark.parametrize("label", ["stack:{}", "stack.tif:0001-0132-0235:{}.png", "{}"])
def test_imagej_stack_is_matched_by_slice_label(builder, label):
    rows = [
        {"Label": label.format(subject_id), "Mean": 100, "X": x, "Y": y}
        | ({"Slice": number} if ":" in label else {})
        for number, subject_id in enumerate(reversed(builder.points), 1)
        for x, y in builder.get_points(subject_id)
    ]
    builder.write_table([{" ": number} | row for number, row in enumerate(rows, 1)], "points.csv")
    assert_own_points(read_cohort(builder.write_table()), builder)


def test_unknown_subject_header_never_merges_subjects(builder):
    builder.drop_column("image")
    rows = [
        {"MRN": name, "x": x, "y": y}
        for name in builder.points
        for x, y in builder.get_points(name)
    ]
    with pytest.raises(InputError, match='"MRN" divides its 144 rows into 8 sets'):
        read_landmarks(builder.write_table(rows, "points.csv"))
    assert get_fatal_subjects(builder.write_table()) == list(builder.points)
    for row in builder.rows:
        row["MRN"] = row.pop("subject")
    assert_own_points(read_cohort(builder.write_table(), columns={"subject": "MRN"}), builder)


def test_anonymous_point_list_cannot_serve_many_subjects(builder):
    builder.drop_column("image")
    lines = (f"{x} {y}\n" for name in builder.points for x, y in builder.get_points(name))
    (builder.directory / "points.csv").write_text("".join(lines))
    assert get_fatal_subjects(builder.write_table()) == list(builder.points)


def test_id_of_an_excluded_subject_is_not_matched_to_an_image(builder):
    builder.rows[0]["subject"] = "new"
    assert get_fatal_subjects(builder.write_table()) == ["new"]

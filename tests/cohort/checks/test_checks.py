import shutil

import numpy as np
import pytest
from PIL import Image

from qcnb import InputError, check_cohort, read_cohort
from qcnb.cohort import ProblemCode, cohort_of_one


def swap_points(points, one, other):
    points[one], points[other] = points[other], points[one]


def transpose_subject(cohort_builder, subject):
    cohort_builder.images[subject] = cohort_builder.images[subject].T
    cohort_builder.transform_points(subject, lambda x, y: (y, x))


# The builder `b` and the subject `s` of each fault.
FAULTS = {
    ProblemCode.IMAGE_UNREADABLE: lambda b, s: b.rows[int(s) - 1].update(image="a.png"),
    ProblemCode.LANDMARKS_UNREADABLE: lambda b, s: b.rows[int(s) - 1].update(landmarks="a.csv"),
    ProblemCode.MISSING_LANDMARK: lambda b, s: b.points[s].pop("Va"),
    ProblemCode.REPEATED_LANDMARK: lambda b, s: b.points[s].update(GO=b.points[s].pop("Gn")),
    ProblemCode.SWAPPED_LANDMARKS: lambda b, s: swap_points(b.points[s], "N", "Go"),
    ProblemCode.LANDMARK_OUTSIDE_IMAGE: lambda b, s: b.points[s].update(H=(300, 5000)),
    ProblemCode.SHAPE_OUTLIER: lambda b, s: b.points[s].update(Ar=(0, 0)),
    ProblemCode.LANDMARKS_TOO_SMALL: lambda b, s: b.transform_points(
        s, lambda x, y: (x / 7, y / 7)
    ),
    ProblemCode.UPSIDE_DOWN: lambda b, s: b.flip_y(s),
    ProblemCode.MIRROR_IMAGE: transpose_subject,
    ProblemCode.IMPLAUSIBLE_SCALE: lambda b, s: b.rows[int(s) - 1].update(mm_per_pixel=10),
    ProblemCode.DEGENERATE_SHAPE: lambda b, s: b.transform_points(s, lambda x, y: (x, x)),
    ProblemCode.BLANK_IMAGE: lambda b, s: b.images.update({s: 0 * b.images[s]}),
}


@pytest.mark.parametrize("code", FAULTS)
def test_each_fault_makes_only_its_subject_unusable(cohort_builder, code):
    FAULTS[code](cohort_builder, "003")
    path = cohort_builder.write_files()
    problems = check_cohort(path)
    assert {problem.subject for problem in problems} == {"003"}
    assert any(problem.fatal and problem.code == code for problem in problems)
    cohort = read_cohort(path, skip_unusable=True)
    assert (len(cohort), list(cohort.skipped)) == (7, ["003"])
    assert not set(cohort.skipped["003"]) & set("./\\")


def test_all_faults_are_listed_at_once(cohort_builder):
    messages = {
        ProblemCode.IMAGE_UNREADABLE: "a.png does not exist",
        ProblemCode.MISSING_LANDMARK: '--leave-out "Va"',
        ProblemCode.SWAPPED_LANDMARKS: '"N" and "Go" are swapped',
        ProblemCode.UPSIDE_DOWN: "--y-axis up",
    }
    for number, code in enumerate(messages, 1):
        FAULTS[code](cohort_builder, f"00{number}")
    cohort_builder.rows[7]["subject"] = "007"
    with pytest.raises(InputError) as error:
        read_cohort(cohort_builder.write_files())
    for message in [*messages.values(), "duplicate id", "6 of 8 subjects", "--skip-unusable"]:
        assert message in str(error.value)


def test_undecodable_image_is_its_subjects_problem_even_without_landmarks(cohort_builder):
    del cohort_builder.points["004"]
    path = cohort_builder.write_files()
    for subject in ("003", "004"):  # a complete TIFF whose compressed strip is invalid
        image_path = cohort_builder.directory / f"{subject}.png"
        Image.fromarray(cohort_builder.images[subject]).save(
            image_path, "TIFF", compression="tiff_deflate"
        )
        data = image_path.read_bytes()
        image_path.write_bytes(data[:8] + bytes(100) + data[108:])
    skipped = read_cohort(path, skip_unusable=True).skipped
    assert list(skipped) == ["003", "004"]
    assert all(ProblemCode.IMAGE_UNREADABLE in reason for reason in skipped.values())


def test_mirrored_head_with_y_up_is_not_taken_for_a_rotated_one(cohort_builder):
    cohort_builder.mirror_subject("003")
    cohort_builder.flip_y("003")
    (problem,) = check_cohort(cohort_builder.write_files())
    assert (problem.subject, problem.code, problem.fatal) == ("003", ProblemCode.UPSIDE_DOWN, True)


@pytest.mark.parametrize("is_head", [True, False])
def test_size_limits_apply_only_to_heads(cohort_builder, is_head):
    if not is_head:
        cohort_builder.number_points()
    cohort_builder.rows[0]["mm_per_pixel"] *= 3
    cohort_builder.images["002"] = np.pad(cohort_builder.images["002"], 900)
    cohort_builder.transform_points("002", lambda x, y: (x + 900, y + 900))
    cohort = read_cohort(cohort_builder.write_files(), skip_unusable=True)
    assert list(cohort.skipped) == (["001", "002"] if is_head else [])


def test_leave_out_keeps_subjects_with_missing_landmark(cohort_builder):
    for subject in ("001", "002", "003", "004", "005"):
        del cohort_builder.points[subject]["H"]
    path = cohort_builder.write_files()
    assert len(read_cohort(path, skip_unusable=True)) == 3
    cohort = read_cohort(path, leave_out=["hyoid"])
    assert (len(cohort), len(cohort.landmarks), cohort.scheme) == (8, 17, "paper")


@pytest.mark.parametrize("left_out", [[], ["H", "Tant", "u1", "Va", "Phw", "ph1", "ph2", "Ba"]])
def test_a_head_that_faces_left_is_mirrored(cohort_builder, left_out):
    for name in left_out:
        for points in cohort_builder.points.values():
            del points[name]
    points, image = cohort_builder.get_points("002"), cohort_builder.images["002"]
    cohort_builder.mirror_subject("002")
    cohort = read_cohort(cohort_builder.write_files())
    assert [subject.id for subject in cohort.subjects if subject.mirrored] == ["002"]
    order = [list(cohort_builder.points["002"]).index(name) for name in cohort.landmarks]
    np.testing.assert_allclose(cohort["002"].points, points[order])
    np.testing.assert_array_equal(cohort["002"].film.load()[0], image)


def test_without_a_scheme_a_mirror_image_is_refused(cohort_builder):
    cohort_builder.number_points()
    cohort_builder.mirror_subject("001")
    (problem,) = check_cohort(cohort_builder.write_files())
    assert (problem.subject, problem.fatal) == ("001", True)
    assert "face the other way" in problem.message


@pytest.mark.parametrize("named", [True, False])
def test_y_up_in_every_file_is_refused_until_declared(cohort_builder, named):
    expected = cohort_builder.get_points("001")
    if not named:
        cohort_builder.number_points()
    for subject in cohort_builder.points:
        cohort_builder.flip_y(subject)
    with pytest.raises(InputError, match="--y-axis up"):
        read_cohort(cohort_builder.write_files())
    np.testing.assert_allclose(
        read_cohort(cohort_builder.write_table(), y_axis="up")["001"].points, expected
    )


def test_points_in_millimetres_are_refused_until_declared(cohort_builder):
    expected, scale = cohort_builder.get_points("001"), cohort_builder.rows[0]["mm_per_pixel"]
    for subject in cohort_builder.points:
        cohort_builder.transform_points(subject, lambda x, y: (x * scale, y * scale))
    with pytest.raises(InputError, match="--unit"):
        read_cohort(cohort_builder.write_files())
    np.testing.assert_allclose(
        read_cohort(cohort_builder.write_table(), unit="mm")["001"].points, expected
    )


def test_swap_in_every_subject_is_refused(cohort_builder):
    for points in cohort_builder.points.values():
        swap_points(points, "S", "N")
    with pytest.raises(InputError, match='"N" and "S" seem swapped in most subjects'):
        read_cohort(cohort_builder.write_files())


def test_a_scale_for_some_only_is_a_note(cohort_builder):
    cohort_builder.rows[4]["mm_per_pixel"] = ""
    (note,) = read_cohort(cohort_builder.write_files()).notes
    assert "only some subjects have a scale" in note
    assert "005" in note


def test_a_cohort_of_one_passes_the_same_checks(cohort_builder):
    expected = cohort_builder.get_points("001")
    cohort_builder.mirror_subject("001")
    cohort_builder.write_files()
    image, points = cohort_builder.directory / "001.png", cohort_builder.points["001"]
    scale = cohort_builder.rows[0]["mm_per_pixel"]
    (subject,) = cohort_of_one(image, points, mm_per_pixel=scale).subjects
    assert (subject.id, subject.group, subject.mirrored) == ("new", "", True)
    np.testing.assert_allclose(subject.points, expected)
    assert read_cohort(cohort_builder.write_table([cohort_builder.rows[0] | {"group": ""}]))[
        "001"
    ].mirrored
    with pytest.raises(InputError, match="implausible"):
        cohort_of_one(image, points, mm_per_pixel=10 * scale)
    swap_points(points, "S", "Me")
    with pytest.raises(InputError, match='"S" and "Me" are swapped'):
        cohort_of_one(image, points)


def test_check_command_reports_errors_and_writes_the_contact_sheet(cohort_builder, command):
    cohort_builder.set_column("group", "no", "yes")
    sheet = cohort_builder.directory / "sheet.png"
    valid = command("check", cohort_builder.write_files(), "--control", "no")
    assert (valid.returncode, valid.stdout.split(" (")[0]) == (0, "8 of 8 subjects can be used")
    cohort_builder.flip_y("004")
    invalid = command(
        "check", cohort_builder.write_files(), "--control", "no", "--contact-sheet", sheet
    )
    assert invalid.returncode == 1
    assert "row 5 (subject 004): the landmarks are upside down" in invalid.stdout
    with Image.open(sheet) as image:
        assert np.asarray(image).std() > 20


def test_the_real_cohort_has_one_duplicate_and_nothing_else(real_data):
    (problem,) = check_cohort(real_data / "isbi2015/cohort.csv")
    assert (problem.subject, problem.fatal) == ("173", False)
    assert "same image as subject 144" in problem.message
    lips = read_cohort(real_data / "isbi2015/lips.csv")
    assert (len(lips), len(lips.landmarks), lips.scheme, lips.notes) == (121, 10, "isbi2015", ())


def test_faults_injected_in_the_real_cohort(real_data, tmp_path):
    source = real_data / "isbi2015"
    shutil.copytree(source / "mean", tmp_path / "mean", copy_function=shutil.copyfile)
    (tmp_path / "images").symlink_to(source / "images")
    table = (source / "cohort.csv").read_text().splitlines()
    table[20] = table[20].replace(",0.1", ",1")
    table[21] = table[21].replace(",0.1", ",")
    table[22] = table[22].replace(".jpg", ".png")
    table[23] = table[23].replace("023,", "024,", 1)
    (tmp_path / "cohort.csv").write_text("\n".join(table))
    changes = {
        "011": lambda xy: xy[[*range(7), 8, 7, *range(9, 19)]],
        "012": lambda xy: xy[:18],
        "013": lambda xy: xy / 10,
        "014": lambda xy: xy * (1, -1) + (0, 2399),
        "015": lambda xy: xy + np.outer(np.arange(19) == 3, (0, 3000)),
        "016": lambda xy: xy + np.outer(np.arange(19) == 3, (0, 400)),
    }
    for name, change in changes.items():
        path = tmp_path / f"mean/{name}.txt"
        np.savetxt(path, change(np.loadtxt(path, delimiter=",", max_rows=19)), "%.1f", ",")
    problems = check_cohort(tmp_path / "cohort.csv")
    assert {(problem.subject, problem.code) for problem in problems} >= {
        ("011", ProblemCode.SWAPPED_LANDMARKS),
        ("012", ProblemCode.WRONG_LANDMARK_COUNT),
        ("013", ProblemCode.LANDMARKS_TOO_SMALL),
        ("014", ProblemCode.UPSIDE_DOWN),
        ("015", ProblemCode.LANDMARK_OUTSIDE_IMAGE),
        ("016", ProblemCode.SHAPE_OUTLIER),
        ("020", ProblemCode.IMPLAUSIBLE_SCALE),
        ("022", ProblemCode.IMAGE_UNREADABLE),
        ("024", ProblemCode.DUPLICATE_ID),
    }
    assert {problem.subject for problem in problems} == {*changes, "020", "022", "024", "173", ""}


def test_real_labelme_files(real_data, tmp_path):
    files = sorted((real_data / "landmark-files/labelme").iterdir())
    rows = [f"{path.stem[-3:]},{path},{path}" for path in files]
    (tmp_path / "a.csv").write_text("\n".join(["id,image,landmarks", *rows]))
    for names, causes in [(None, ['"l11" twice', 'no "l16"']), ("isbi2015", ["LI", "PogSoft"])]:
        problems = check_cohort(tmp_path / "a.csv", names=names)
        assert [problem.subject for problem in problems] == ["002", "086"]
        assert all(cause in p.message for cause, p in zip(causes, problems, strict=True))

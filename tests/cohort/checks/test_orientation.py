import numpy as np
import pytest
from PIL import ExifTags, Image

from qcnb import InputError, check_cohort, read_cohort
from qcnb.cohort import ProblemCode


def get_errors(path, **options):
    problems = check_cohort(path, **options)
    return {problem.subject: problem.code for problem in problems if problem.fatal}


def save_with_orientation(builder, row, stored, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    row["image"] = f"tagged{row['subject']}{suffix}"
    Image.fromarray(stored).save(builder.directory / row["image"], exif=exif)


@pytest.mark.parametrize(("orientation", "suffix"), [(6, ".jpg"), (3, ".tif"), (2, ".jpg")])
@pytest.mark.parametrize("tagged_count", [1, 8])
def test_landmarks_that_ignore_the_orientation_tag_are_refused(
    cohort_builder, orientation, suffix, tagged_count
):
    cohort_builder.number_points()
    rows = cohort_builder.rows[:tagged_count]
    for row in rows:
        stored = np.pad(cohort_builder.images[row["subject"]], ((0, 0), (0, 40)))
        save_with_orientation(cohort_builder, row, stored, orientation, suffix)
    expected = {row["subject"]: ProblemCode.ROTATED for row in rows}
    assert get_errors(cohort_builder.write_files()) == expected


def test_landmarks_that_follow_the_orientation_tag_pass(cohort_builder):
    cohort_builder.number_points()
    for row in cohort_builder.rows:
        stored = np.rot90(cohort_builder.images[row["subject"]])
        save_with_orientation(cohort_builder, row, stored, 6, ".jpg")
    assert check_cohort(cohort_builder.write_files()) == []


@pytest.mark.parametrize("is_head", [True, False])
@pytest.mark.parametrize("subject_count", [1, 8])
def test_landmarks_from_a_half_size_copy_are_refused(cohort_builder, is_head, subject_count):
    if not is_head:
        cohort_builder.number_points()
    cohort_builder.drop_column("mm_per_pixel")
    subjects = list(cohort_builder.points)[:subject_count]
    for subject in subjects:
        cohort_builder.transform_points(subject, lambda x, y: (x / 2, y / 2))
    path = cohort_builder.write_files()
    assert get_errors(path) == dict.fromkeys(subjects, ProblemCode.LANDMARKS_TOO_SMALL)
    assert get_errors(path, accept=subjects) == {}


def test_object_in_a_corner_is_usable_without_a_scheme(cohort_builder):
    cohort_builder.number_points()
    for subject, pixels in cohort_builder.images.items():
        cohort_builder.images[subject] = np.pad(pixels, (0, 600))
    assert get_errors(cohort_builder.write_files()) == {}


def test_numbered_landmarks_in_millimetres_are_refused(cohort_builder):
    cohort_builder.number_points()
    for row in cohort_builder.rows:
        scale = row["mm_per_pixel"]
        cohort_builder.transform_points(
            row["subject"], lambda x, y, scale=scale: (x * scale, y * scale)
        )
    expected = dict.fromkeys(cohort_builder.points, ProblemCode.LANDMARKS_TOO_SMALL)
    assert get_errors(cohort_builder.write_files()) == expected


def test_tps_file_with_y_measured_from_the_lowest_landmark_is_refused(cohort_builder):
    for subject in cohort_builder.points:
        margin = 639 - cohort_builder.get_points(subject)[:, 1].max()
        cohort_builder.transform_points(subject, lambda x, y, margin=margin: (x, y + margin))
    cohort_builder.set_column("landmarks", "all.tps")
    cohort_builder.write_tps()
    expected = dict.fromkeys(cohort_builder.points, ProblemCode.SHIFTED_ORIGIN)
    assert get_errors(cohort_builder.write_files(), names="paper") == expected


@pytest.mark.parametrize("factor", [None, 1.1])
def test_millimetres_with_two_different_scales_are_refused(cohort_builder, write_dicom, factor):
    del cohort_builder.rows[1:]
    expected = cohort_builder.get_points("001")
    cohort_builder.transform_points("001", lambda x, y: (0.44 * x, 0.44 * y))
    cohort_builder.rows[0] |= {"image": "001.dcm", "mm_per_pixel": 0.4}
    write_dicom(
        cohort_builder.directory / "001.dcm",
        cohort_builder.images["001"],
        ImagerPixelSpacing=[0.44, 0.44],
        EstimatedRadiographicMagnificationFactor=factor,
    )
    with pytest.raises(InputError, match=r"mm_per_pixel is 0\.4 and the DICOM spacing is 0\.44"):
        read_cohort(cohort_builder.write_files(), unit="mm")
    cohort_builder.drop_column("mm_per_pixel")
    subject = read_cohort(cohort_builder.write_table(), unit="mm")["001"]
    np.testing.assert_allclose(subject.points, expected)
    assert subject.mm_per_pixel == pytest.approx(0.44 / (factor or 1))

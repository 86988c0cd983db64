import numpy as np
import pytest
from typer.testing import CliRunner

from qcnb import InputError, check_cohort, read_cohort
from qcnb.cli import app
from qcnb.cohort import SCHEMES


def test_clinic_headers_are_recognized(cohort_builder):
    headers = {"subject": "Patient ID", "image": "X-ray file", "landmarks": "Landmark file"}
    cohort_builder.rows = [
        {headers.get(key, key): cell for key, cell in row.items()} for row in cohort_builder.rows
    ]
    cohort = read_cohort(cohort_builder.write_files())
    assert (cohort["003"].film.path.name, cohort.notes) == ("003.png", ())


def test_input_paths_include_the_files_of_skipped_subjects(cohort_builder):
    table = cohort_builder.write_files()
    (table.parent / "002.png").write_text("not an image")
    cohort = read_cohort(table, skip_unusable=True)
    assert list(cohort.skipped) == ["002"]
    assert set(cohort.input_paths) == set(table.parent.iterdir())


def test_contact_sheet_never_replaces_an_input_image(cohort_builder):
    table = cohort_builder.write_files()
    image = table.parent / "004.png"
    expected = image.read_bytes()
    arguments = ["check", str(table), "--contact-sheet", str(image), "--overwrite"]
    assert CliRunner().invoke(app, arguments).exit_code != 0
    assert image.read_bytes() == expected


def test_column_flag_assigns_a_role(cohort_builder):
    for row in cohort_builder.rows:
        row["MRN"] = row.pop("subject")
    table = cohort_builder.write_files()
    assert '"MRN"' in check_cohort(table)[0].message
    result = CliRunner().invoke(app, ["check", str(table), "--column", "subject=MRN"])
    assert "8 of 8 subjects" in result.stdout


def test_untraced_landmarks_are_nan_only_on_request(cohort_builder):
    cohort_builder.rows[0]["landmarks"] = ""
    del cohort_builder.points["002"], cohort_builder.points["003"]["H"]
    table = cohort_builder.write_files()
    errors = [problem for problem in check_cohort(table) if problem.fatal]
    assert [problem.subject for problem in errors] == ["001", "002", "003"]
    assert all("qcnb detect" in problem.message for problem in errors)
    cohort = read_cohort(table, allow_untraced=True)
    assert [np.isnan(s.points).all(axis=1).sum() for s in cohort] == [18, 18, 1, 0, 0, 0, 0, 0]
    (table.parent / "001.png").unlink()
    assert [p.subject for p in check_cohort(table, allow_untraced=True) if p.fatal] == ["001"]


def test_landmark_file_that_matches_no_subject_is_an_error(cohort_builder):
    cohort_builder.points = {f"x{name}": xy for name, xy in cohort_builder.points.items()}
    with pytest.raises(InputError, match="no points for this subject"):
        read_cohort(cohort_builder.write_files(), allow_untraced=True)


def test_images_alone_are_an_untraced_cohort(cohort_builder):
    cohort_builder.drop_column("landmarks")
    table = cohort_builder.write_files()
    for source in (table, table.parent):
        cohort = read_cohort(source, allow_untraced=True)
        assert [subject.id for subject in cohort] == list(cohort_builder.points)
        assert cohort["001"].points.shape == (0, 2)
    cohort = read_cohort(table.parent, allow_untraced=True, names="paper")
    assert (cohort.scheme, cohort.landmarks) == ("paper", SCHEMES["paper"].names)
    assert np.isnan(cohort["001"].points).all()
    with pytest.raises(InputError, match="qcnb detect"):
        read_cohort(table.parent)


def test_landmark_table_supplies_a_missing_scale(cohort_builder):
    scale = cohort_builder.rows[0]["mm_per_pixel"]
    cohort_builder.drop_column("mm_per_pixel")
    table = cohort_builder.write_files()
    header, *lines = (table.parent / "points.csv").read_text().splitlines()
    lines = [f"{header},mm_per_pixel", *(f"{line},{scale}" for line in lines)]
    (table.parent / "points.csv").write_text("\n".join(lines))
    assert read_cohort(table)["001"].mm_per_pixel == scale

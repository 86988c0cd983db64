import numpy as np
import pandas as pd
import pytest

from qcnb import InputError, check_cohort, read_cohort
from qcnb.cohort import SCHEMES, ReadOptions, validate_cohort, write_cohort


def assert_same_cohort(actual, expected):
    assert (actual.landmarks, actual.scheme) == (expected.landmarks, expected.scheme)
    assert actual.covariate_units == expected.covariate_units
    for after, before in zip(actual, expected, strict=True):
        assert (after.id, after.group, after.cluster) == (before.id, before.group, before.cluster)
        assert (after.film.digest, after.covariates) == (before.film.digest, before.covariates)
        assert after.mm_per_pixel == pytest.approx(before.mm_per_pixel)
        np.testing.assert_allclose(after.points, before.points)


def test_written_cohort_needs_no_column_or_control_option(cohort_builder, tmp_path):
    cohort_builder.set_column("group", "con", "sdb")
    cohort_builder.set_column("Visit (months)", "90", "102,5")
    cohort_builder.set_column("BMI (z-score)", "-1.12", "0.5")
    cohort_builder.set_column("Site", "01", "02")
    cohort_builder.set_column("Name", "A Name")
    keywords = {"control": "con", "columns": {"age": "Visit"}, "keep": ["site"]}
    table = cohort_builder.write_files()
    options = write_cohort(validate_cohort(table, ReadOptions(**keywords)), tmp_path / "out")
    assert options == ReadOptions(keep=["site"])
    output = tmp_path / "out/cohort.csv"
    assert_same_cohort(read_cohort(output, keep=["site"]), read_cohort(table, **keywords))
    written = pd.read_csv(output)
    assert (written.image[0], written.bmi_z[0], "Name" in written) == ("../001.png", -1.12, False)


def test_tps_cohort_round_trips(cohort_builder, tmp_path):
    cohort_builder.mirror_subject("003")
    cohort_builder.write_files()
    keywords = {"names": "paper", "unit": "cm", "leave_out": ["Va"]}
    tps = cohort_builder.write_tps(scale=cohort_builder.rows[0]["mm_per_pixel"] / 10)
    options = write_cohort(validate_cohort(tps, ReadOptions(**keywords)), tmp_path / "out")
    assert options == ReadOptions()
    assert_same_cohort(read_cohort(tmp_path / "out/cohort.csv"), read_cohort(tps, **keywords))


def test_detected_points_keep_source_and_uncertainty(cohort_builder, tmp_path):
    expected = {name: tuple(xy) for name, xy in cohort_builder.points.pop("002").items()}
    cohort_builder.rows[4]["group"] = "csae"
    validation = validate_cohort(cohort_builder.write_files(), ReadOptions(allow_untraced=True))
    record = validation.records[1]
    record.points, record.mm_per_pixel = expected, 0.33
    record.sources = dict.fromkeys(expected, "detected") | {"N": "reviewed"}
    record.uncertainties = dict.fromkeys(expected, 1.125)
    write_cohort(validation, tmp_path / "out")
    output = tmp_path / "out/cohort.csv"
    assert [problem.subject for problem in check_cohort(output) if problem.fatal] == ["005"]
    cohort = read_cohort(output, skip_unusable=True)
    np.testing.assert_array_equal(cohort["002"].points, list(expected.values()))
    assert cohort["002"].sources == ("reviewed", *["detected"] * 17)
    assert (cohort["002"].uncertainties, cohort["002"].mm_per_pixel) == ((1.125,) * 18, 0.33)
    assert set(cohort["001"].sources) == {"manual"}
    landmarks = pd.read_csv(tmp_path / "out/landmarks.csv")
    assert list(landmarks) == ["subject", "name", "x", "y", "source", "uncertainty"]
    assert landmarks.uncertainty[landmarks.source == "manual"].isna().all()


def test_untraced_directory_round_trips(cohort_builder, tmp_path):
    directory = cohort_builder.write_files().parent
    validation = validate_cohort(directory, ReadOptions(allow_untraced=True, names="paper"))
    validation.records[0].points = {"S": (200, 150)}
    validation.records[1].points = {"S": (210, 140)}
    options = write_cohort(validation, tmp_path / "out")
    records = validate_cohort(tmp_path / "out/cohort.csv", options).records
    assert [record.points for record in records] == [each.points for each in validation.records]
    assert all(record.usable for record in records)


def test_input_table_is_never_replaced(cohort_builder):
    table = cohort_builder.write_files()
    expected = table.read_bytes()
    with pytest.raises(InputError, match=r"cohort\.csv"):
        write_cohort(validate_cohort(table), table.parent, overwrite=True)
    assert table.read_bytes() == expected
    assert not (table.parent / "landmarks.csv").exists()


@pytest.mark.parametrize("excluded", [[], ["Ba"], ["Ba", "Or"]])
def test_wall_landmarks_are_unmatched_beside_isbi_landmarks(cohort_builder, excluded):
    extra = [name for name in SCHEMES["isbi2015"].names if name not in cohort_builder.names]
    for points in cohort_builder.points.values():
        points |= {name: np.add(points["A"], index + 1) for index, name in enumerate(extra)}
        for name in excluded:
            del points[name]
    assert validate_cohort(cohort_builder.write_files()).unmatched == ("Phw", "ph1", "ph2")

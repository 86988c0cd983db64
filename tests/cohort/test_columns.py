from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qcnb import InputError, read_cohort
from qcnb.cohort import check_cohort, is_sleep_index
from qcnb.io.tables import Sheet


@pytest.fixture
def write_table(tmp_path):
    """Return a function that writes a wide table of triangles, with the given columns first."""

    def write_columns(columns, *, add_id=True):
        frame = pd.DataFrame(columns)
        if add_id:
            frame["subject"] = [f"s{index}" for index in frame.index]
        noise = np.random.default_rng(0).normal(size=(len(frame), 6))
        frame[["x1", "y1", "x2", "y2", "x3", "y3"]] = np.add(noise, [0, 0, 90, 0, 0, 60]).round(2)
        frame.to_csv(tmp_path / "cohort.csv", index=False)
        return tmp_path / "cohort.csv"

    return write_columns


def get_covariate(cohort, name):
    return [subject.covariates[name] for subject in cohort]


@pytest.mark.parametrize("cluster", ["ND", "NA", "None", "null", "Nan"])
def test_cluster_id_that_resembles_a_missing_value_is_kept(write_table, cluster):
    cohort = read_cohort(write_table({"cluster": [cluster, cluster, "AB", "AB", "", "n/a", "-"]}))
    assert [subject.cluster for subject in cohort] == [cluster, cluster, "AB", "AB", "", "", ""]


def test_frequent_na_means_no_cluster(write_table):
    cohort = read_cohort(write_table({"cluster": ["twins"] * 2 + ["NA"] * 6}))
    assert [subject.cluster for subject in cohort] == ["twins"] * 2 + [""] * 6
    assert any('"NA"' in note for note in cohort.notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["ND", "NA", "ND"], ["ND", "NA", "ND"]),
        (["none", "mild", "n/a"], ["none", "mild", ""]),
        (["+", "-", ""], ["+", "-", ""]),
        (["North", "north", "North"], ["North"] * 3),
        (["1", "3", "NA"], [1, 3, np.nan]),
    ],
)
def test_kept_column_preserves_categories(write_table, cells, expected):
    cohort = read_cohort(write_table({"site": cells}), keep=["site"])
    np.testing.assert_equal(get_covariate(cohort, "site"), expected)


@pytest.mark.parametrize(
    ("cells", "control"),
    [
        (["none", "mild", "moderate-severe"], "none"),
        (["TD", "ND", "ND"], "TD"),
        (["control", "Mild OSA", "moderate/severe"], None),
    ],
)
def test_group_words_give_controls_and_cases(write_table, cells, control):
    cohort = read_cohort(write_table({"group": cells}), control=control)
    assert [subject.group for subject in cohort] == ["control", "case", "case"]


def test_severity_none_is_not_dropped_silently(write_table):
    with pytest.raises(InputError, match="--control"):
        read_cohort(write_table({"group": ["none", "mild", "severe"]}))


@pytest.mark.parametrize(
    ("header", "cell"),
    [("Age (months)", 126), ("age_months", 126), ("Age [y]", 10.5), ("Age (days)", 3835.125)],
)
def test_age_is_converted_to_years(write_table, header, cell):
    cohort = read_cohort(write_table({header: [cell] * 3}))
    assert get_covariate(cohort, "age") == pytest.approx([10.5] * 3)
    assert cohort.covariate_units == {"age": "years"}


@pytest.mark.parametrize("header", ["Alter (Monate)", "edad_meses", "Age en mois", "Age [m]"])
def test_unknown_age_unit_is_refused(write_table, header):
    with pytest.raises(InputError, match="has no unit that qcnb knows"):
        read_cohort(write_table({header: [126] * 3}), columns={"age": header})


@pytest.mark.parametrize("header", ["Alter", "Alter (years)", "Age at scan", "patient_age"])
def test_mapped_age_column_is_read_in_years(write_table, header):
    cohort = read_cohort(write_table({header: [10.5] * 3}), columns={"age": header})
    assert get_covariate(cohort, "age") == [10.5] * 3


def test_units_row_sets_the_age_unit(write_table):
    path = write_table({"age": [126] * 3})
    path.write_text(path.read_text().replace("\n", "\nmonths,,px,px,px,px,px,px\n", 1))
    assert get_covariate(read_cohort(path), "age") == [10.5] * 3


def test_bmi_z_score_is_a_separate_covariate(write_table):
    columns = {
        "BMI (z-score)": [-1.12, 0, 2.5],
        "BMI (kg/m²)": [14, 16, 25],
        "BMI (percentile)": 50,
    }
    cohort = read_cohort(write_table(columns | {"Neck (cm)": 28}), keep=["neck"])
    assert cohort["s0"].covariates == {"bmi": 14, "bmi_z": -1.12, "neck": 28}
    assert cohort.covariate_units == {"bmi": "kg/m2", "bmi_z": "z-score", "neck": "cm"}
    assert 'columns not used: "BMI (percentile)".' in cohort.notes[0]


def test_ahi_defines_groups_and_is_stored_once(write_table):
    path = write_table({"AHI (events/h)": [0.4, 1, 7]})
    assert [subject.group for subject in read_cohort(path)] == ["control", "case", "case"]
    assert read_cohort(path)["s0"].covariates == {"ahi": 0.4}
    assert read_cohort(path, keep=["AHI"])["s0"].covariates == {"AHI": 0.4}
    assert read_cohort(path, columns={"oahi": "AHI"})["s0"].covariates == {"oahi": 0.4}


def test_sleep_indices_are_recognized_by_name():
    assert all(map(is_sleep_index, ["AHI", "oAHI (events/h)", "ODI3", "rem_ahi", "Arousal index"]))
    assert not any(map(is_sleep_index, ["age", "period", "variant", "bmi_z", "site", "hair"]))


def test_columns_option_assigns_roles(write_table):
    path = write_table({"MRN": ["a", "b", "c"], "Dx": ["control", "OSA", ""]}, add_id=False)
    cohort = read_cohort(path, columns={"Subject": "mrn", "group": "Dx"})
    assert {s.id: s.group for s in cohort} == {"a": "control", "b": "case", "c": ""}
    with pytest.raises(InputError, match='no column "Chart"'):
        read_cohort(path, columns={"subject": "Chart"})
    with pytest.raises(InputError, match='"MRN" is not a role'):
        read_cohort(path, columns={"MRN": "subject"})


def test_data_frame_gives_the_same_cohort_as_its_file(write_table):
    path = write_table({"oahi": [0.5, np.nan, 12.125], "sex": ["F", None, "M"]})
    expected, actual = read_cohort(path), read_cohort(pd.read_csv(path, index_col="subject"))
    for before, after in zip(expected, actual, strict=True):
        np.testing.assert_equal(vars(after), vars(before))


def test_last_row_with_a_subject_id_is_not_a_summary(write_table):
    path = write_table({"build": ["slim", "stocky", "average"]})
    assert len(read_cohort(path)) == 3
    path.write_text(path.read_text() + "Mean,,1,1,90,1,1,60\nTotal,3\n")
    assert [subject.id for subject in read_cohort(path)] == ["s0", "s1", "s2"]


def test_kept_numbers_with_one_text_cell_give_a_note(write_table):
    cohort = read_cohort(write_table({"height": [120, 131, "#DIV/0!"]}), keep=["height"])
    assert any('"height" is read as categories' in note for note in cohort.notes)


def test_problems_of_a_sheet_name_its_own_path_and_rows():
    header = ["subject", "age", "x1", "y1", "x2", "y2", "x3", "y3"]
    rows = [(7, ["a", "old", "0", "0", "9", "0", "0", "7"])]
    [problem] = check_cohort(Sheet(Path("clinic.xlsx"), header, rows, "", [""] * 8))
    assert problem.location == "clinic.xlsx, row 7 (subject a)"

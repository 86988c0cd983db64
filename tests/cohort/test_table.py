import unicodedata

import numpy as np
import openpyxl
import pytest

from qcnb import InputError, check_cohort, read_cohort
from qcnb.cohort import SCHEMES, write_demo
from qcnb.cohort.reader import validate_cohort


def summarize_subjects(cohort):
    return [
        (s.id, s.group, s.mm_per_pixel, s.film.digest, s.points.round(4).tolist())
        for s in cohort.subjects
    ]


def test_plain_cohort_has_its_landmarks_groups_and_images(cohort_builder):
    cohort = read_cohort(cohort_builder.write_files())
    assert (cohort.scheme, cohort.unmatched) == ("paper", ("Phw", "ph1", "ph2"))
    assert (cohort.landmarks, cohort.notes, cohort.synthetic) == (cohort_builder.names, (), False)
    assert [subject.group for subject in cohort.subjects] == [
        row["group"] for row in cohort_builder.rows
    ]
    np.testing.assert_array_equal(cohort["007"].points, cohort_builder.get_points("007"))
    np.testing.assert_array_equal(cohort["007"].film.load()[0], cohort_builder.images["007"])


def test_demo_cohort_is_marked_synthetic(tmp_path):
    assert read_cohort(write_demo(tmp_path / "demo", controls=2, cases=2)).synthetic


@pytest.mark.parametrize(
    "encode_table",
    [
        lambda text: text.replace(",", ";").replace(";0.", ";0,").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: f"Étude, 2024\n\n{text},,,,\n".replace("\n", "\r\n").encode("cp1252"),
        lambda text: text.upper().replace(",", " , ").replace("MM_PER_", "mm per ").encode(),
        lambda text: text.replace(",00", ",C:\\Users\\me\\00").encode(),
        lambda text: text.replace(",points", ",.\\points").replace("subject", "ID").encode(),
        lambda text: text.replace("\n007,", '\n="007",').replace("case", "OSA").encode(),
    ],
)
def test_table_dialects_give_the_same_cohort(cohort_builder, encode_table):
    path = cohort_builder.write_files()
    expected = summarize_subjects(read_cohort(path))
    path.write_bytes(encode_table(path.read_text()))
    assert summarize_subjects(read_cohort(path)) == expected


def test_workbook_number_format_gives_leading_zeros(cohort_builder):
    expected = summarize_subjects(read_cohort(cohort_builder.write_files()))
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Children")
    sheet.append(list(cohort_builder.rows[0]))
    for row in cohort_builder.rows:
        sheet.append([int(row["subject"]), *list(row.values())[1:]])
        sheet.cell(sheet.max_row, 1).number_format = "000"
    workbook.save(cohort_builder.directory / "a.xlsx")
    assert summarize_subjects(read_cohort(cohort_builder.directory / "a.xlsx")) == expected
    workbook.copy_worksheet(sheet)
    workbook.save(cohort_builder.directory / "a.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_cohort(cohort_builder.directory / "a.xlsx")


def test_ids_and_paths_match_despite_zeros_accents_and_formula_escapes(cohort_builder):
    cohort_builder.points["'=1+1"] = cohort_builder.points.pop("003")
    cohort_builder.rows[2]["subject"], cohort_builder.rows[6]["subject"] = "=1+1", "7"
    cohort_builder.rows[0]["image"] = "Zoë.png"
    path = cohort_builder.write_files()
    (cohort_builder.directory / "001.png").rename(
        cohort_builder.directory / unicodedata.normalize("NFD", "zoë.PNG")
    )
    cohort = read_cohort(path)
    np.testing.assert_array_equal(cohort["7"].points, cohort_builder.get_points("007"))
    np.testing.assert_array_equal(cohort["=1+1"].points, cohort_builder.get_points("'=1+1"))


def test_oahi_text_defines_groups(cohort_builder):
    cohort_builder.drop_column("group")
    cohort_builder.set_column("OAHI (events/h)", "0,99", "1", " 5.2 /h", "<1", "≥5", "n/a", "", "0")
    subjects = read_cohort(cohort_builder.write_files()).subjects
    assert [s.group[:2] for s in subjects] == ["co", "ca", "ca", "co", "ca", "", "", "co"]
    oahi = [subject.covariates["oahi"] for subject in subjects]
    np.testing.assert_equal(oahi, [0.99, 1, 5.2, *[np.nan] * 4, 0])
    cohort_builder.set_column("OAHI (events/h)", "<5", "-99", "high", "≤1", "1", "1", "1", "1")
    fatal = [
        problem.subject for problem in check_cohort(cohort_builder.write_table()) if problem.fatal
    ]
    assert fatal == ["001", "002", "003", "004"]


@pytest.mark.parametrize(
    "words",
    [("con", "scz"), ("0", "1"), ("OSA-", "OSA+"), ("-", "+"), ("-1", "1"), ("OSA (–)", "OSA (+)")],
)
def test_unknown_group_words_require_control_option(cohort_builder, words):
    cohort_builder.set_column("group", *words)
    with pytest.raises(InputError, match="--control"):
        read_cohort(cohort_builder.write_files(), skip_unusable=True)
    cohort = read_cohort(cohort_builder.write_table(), control=words[0])
    assert [subject.group for subject in cohort.subjects] == ["control", "case"] * 4


def test_repeated_summary_word_is_a_category(cohort_builder):
    builds = ["slim", "average"] * 4
    cohort_builder.rows = [
        {"build": build} | row for build, row in zip(builds, cohort_builder.rows, strict=True)
    ]
    assert len(read_cohort(cohort_builder.write_files())) == 8


def test_iterating_a_cohort_yields_its_subjects(cohort_builder):
    cohort = read_cohort(cohort_builder.write_files())
    assert [subject.id for subject in cohort] == [row["subject"] for row in cohort_builder.rows]


@pytest.mark.parametrize("control", [None, "control"])
def test_misspelled_group_is_an_error(cohort_builder, control):
    cohort_builder.rows[1]["group"] = "contorl"
    with pytest.raises(InputError, match=r'row 3 \(subject 002\): the group "contorl"'):
        read_cohort(cohort_builder.write_files(), control=control)


@pytest.mark.parametrize("word", ["case?", "?control", "OSA (?)"])
def test_group_with_question_mark_is_an_error(cohort_builder, word):
    cohort_builder.rows[1]["group"] = word
    cohort_builder.rows[2]["group"] = "?"
    problems = [problem for problem in check_cohort(cohort_builder.write_files()) if problem.fatal]
    assert [(problem.subject, problem.code) for problem in problems] == [("002", "unknown group")]


def test_summary_names_group_columns_if_groups_are_absent(cohort_builder):
    assert "Groups come from" not in validate_cohort(cohort_builder.write_files()).summary
    cohort_builder.drop_column("group")
    cohort_builder.set_column("Diagnosis", "control", "OSA")
    assert 'a column "group" or "oahi"' in validate_cohort(cohort_builder.write_table()).summary


def test_only_standard_and_kept_columns_become_covariates(cohort_builder):
    columns = {"Age (years)": "7,5", "ArI": "3", "Name": "A Name", "Site": "07", "Height": "120"}
    for column, cell in columns.items():
        cohort_builder.set_column(column, cell)
    cohort_builder.set_column("Sex", "female", "F", "F", "m")
    cohort_builder.set_column("cluster", "twin", "Twin", "twin", "")
    subject = read_cohort(cohort_builder.write_files(), keep=["site", "height"])["001"]
    assert subject.covariates == {"age": 7.5, "ari": 3, "sex": "F", "site": "07", "height": 120}
    assert [s.cluster for s in read_cohort(cohort_builder.write_table()).subjects[:4]] == [
        *["twin"] * 3,
        "",
    ]
    with pytest.raises(InputError, match='no column "weight"'):
        read_cohort(cohort_builder.write_table(), keep="weight")


def test_names_match_in_any_case_form_and_order(cohort_builder):
    expected = summarize_subjects(read_cohort(cohort_builder.write_files()))
    full = {name: text.split(":")[0] for name, text in SCHEMES["paper"].definitions.items()}
    cohort_builder.points["002"] = {
        full[name]: xy for name, xy in reversed(cohort_builder.points["002"].items())
    }
    cohort_builder.points["003"] = {
        name.upper(): xy for name, xy in cohort_builder.points["003"].items()
    }
    assert summarize_subjects(read_cohort(cohort_builder.write_files())) == expected


def test_numbered_points_are_named_by_their_number(cohort_builder):
    expected = summarize_subjects(read_cohort(cohort_builder.write_files()))
    cohort_builder.number_points()
    cohort_builder.points["001"] = dict(sorted(cohort_builder.points["001"].items()))
    path = cohort_builder.write_files()
    assert read_cohort(path).scheme == ""
    table = cohort_builder.write_table(
        [{"no": i, "name": n} for i, n in enumerate(cohort_builder.names, 1)], "names.csv"
    )
    for names in ("paper", table, cohort_builder.names):
        assert summarize_subjects(read_cohort(path, names=names)) == expected
    with pytest.raises(InputError, match="scheme paper"):
        read_cohort(path, names=cohort_builder.names[::-1])


def test_labels_that_differ_only_in_case_stay_distinct(cohort_builder):
    cohort_builder.rename_landmarks(lambda name: {"A": "Li", "B": "LI"}.get(name, name))
    cohort = read_cohort(cohort_builder.write_files())
    assert (cohort.scheme, cohort.landmarks[5:7]) == ("", ("Li", "LI"))


def test_tps_file_is_read_as_cohort(cohort_builder):
    expected = read_cohort(cohort_builder.write_files())["002"]
    scale = expected.mm_per_pixel
    subject = read_cohort(cohort_builder.write_tps(scale=scale), names="paper")["002"]
    np.testing.assert_allclose(subject.points, expected.points)
    assert (subject.mm_per_pixel, subject.film.digest) == (scale, expected.film.digest)
    with pytest.raises(InputError, match="--unit cm"):
        read_cohort(cohort_builder.write_tps(scale=scale / 10), names="paper")
    subject = read_cohort(cohort_builder.directory / "all.tps", names="paper", unit="cm")["002"]
    assert subject.mm_per_pixel == pytest.approx(scale)
    np.testing.assert_allclose(subject.points, expected.points)


def test_tpsdig_counter_is_not_used_as_subject_id(cohort_builder):
    expected = summarize_subjects(read_cohort(cohort_builder.write_files()))
    cohort_builder.set_column("landmarks", cohort_builder.write_tps(ids=range(8)).name)
    assert summarize_subjects(read_cohort(cohort_builder.write_table(), names="paper")) == expected
    cohort_builder.write_tps(ids=range(8), suffix="-scan.png")
    with pytest.raises(InputError, match="count from 0"):
        read_cohort(cohort_builder.write_table(), skip_unusable=True)


def test_wide_table_is_read_as_cohort(cohort_builder):
    for row in cohort_builder.rows:
        for name, (x, y) in cohort_builder.points[row["subject"]].items():
            row |= {f"{name}_x": x, f"{name}_y": -y}
    for column in ("image", "landmarks", "mm_per_pixel"):
        cohort_builder.drop_column(column)
    subject = read_cohort(cohort_builder.write_table(), y_axis="up")["008"]
    assert (subject.film, subject.group) == (None, "case")
    np.testing.assert_array_equal(subject.points, cohort_builder.get_points("008"))


def test_non_square_pixels_are_made_square(cohort_builder, write_dicom):
    scale = cohort_builder.rows[0]["mm_per_pixel"]
    expected = cohort_builder.get_points("001")
    write_dicom(
        cohort_builder.directory / "a.dcm",
        cohort_builder.images["001"][::2],
        PixelSpacing=[2 * scale, scale],
    )
    cohort_builder.transform_points("001", lambda x, y: (x, (y + 0.5) / 2 - 0.5))
    cohort_builder.rows[0] |= {"image": "a.dcm", "mm_per_pixel": ""}
    subject = read_cohort(cohort_builder.write_files())["001"]
    np.testing.assert_allclose(subject.points, expected)
    assert (subject.mm_per_pixel, subject.scale_source) == (scale, "DICOM PixelSpacing")
    assert subject.film.load(4)[1].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("subject,weight\n1,20", "not a cohort table"),
        ("subject,landmarks\n", "no subjects"),
        ("subject,landmarks\n" + "a,b\n" * 10_001, "limit of 10,000 rows"),
    ],
    ids=["columns", "empty", "long"],
)
def test_unreadable_table_gives_one_fatal_problem(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    (problem,) = check_cohort(tmp_path / "a.csv")
    assert problem.fatal
    assert cause in problem.message

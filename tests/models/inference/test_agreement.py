import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import qcnb
from qcnb.models.inference.agreement import compute_icc


@pytest.fixture(scope="module")
def cohort():
    cohort = qcnb.demo_cohort(controls=10, cases=10)
    return replace(cohort, subjects=tuple(replace(each, mm_per_pixel=0.5) for each in cohort))


def test_icc_matches_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings, float)) == pytest.approx((0.29, 0.02, 0.76), abs=0.005)


def test_offset_is_found_whatever_the_order_of_subjects_and_landmarks(cohort):
    shift = np.outer(np.equal(cohort.landmarks, "H"), [6, -8])
    subjects = [replace(each, points=(each.points + shift)[::-1]) for each in cohort]
    second = replace(cohort, subjects=tuple(subjects[:0:-1]), landmarks=cohort.landmarks[::-1])
    result = qcnb.measure_agreement(cohort, second)
    assert result.landmarks.loc["H", ["distance", "dx", "dy"]].tolist() == pytest.approx([5, 3, -4])
    assert result.landmarks.drop("H")["distance"].max() == 0
    assert result.measurements.loc["S-N", "icc"] == pytest.approx(1)
    assert result.systematic_variance == pytest.approx(result.tracing_variance, abs=0.01)
    assert cohort.subjects[0].id in result.notes[0]


def test_tracings_in_different_units_are_rejected(cohort):
    scaled = tuple(replace(each, points=each.points / 2) for each in cohort)
    with pytest.raises(qcnb.InputError, match="same unit"):
        qcnb.measure_agreement(cohort, replace(cohort, subjects=scaled))


def test_command_exposes_soft_tissue_pogonion(real_data, command, tmp_path):
    ids = [f"{index:03}" for index in range(1, 201)]
    for tracer in "senior", "junior":
        paths = [real_data / "isbi2015" / tracer / f"{each}.txt" for each in ids]
        table = pd.DataFrame({"subject": ids, "landmarks": paths, "mm_per_pixel": 0.1})
        table.to_csv(tmp_path / f"{tracer}.csv", index=False)
    tables, report = (tmp_path / "senior.csv", tmp_path / "junior.csv"), tmp_path / "report.html"
    output = json.loads(command("agreement", *tables, "--json", "--report", report).stdout)
    assert output["landmarks"]["PogSoft"]["distance"] == pytest.approx(8.5, abs=0.1)
    assert output["measurements"]["S-N-A"]["icc"] == pytest.approx(0.67, abs=0.01)
    assert "differ most at soft tissue pogonion" in report.read_text(encoding="utf-8")

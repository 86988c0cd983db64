"""Files that a release wrote open whole, and give the scores that they gave then.

format-1 was written by release 0.1.0, from ``demo_cohort(controls=6, cases=5, effect=2, seed=3)``
at ``cells_per_radius=8``. Its scores.csv is for the cohort of `test_model_gives_released_scores`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qcnb

FORMAT_1 = Path(__file__).with_name("format-1")
MODELS = ["paper", "field", "procrustes", "conventional"]
SCORE_TOLERANCE = 0.05


@pytest.fixture
def full_size_directory(real_data):
    directory = real_data.parent / "released" / "format-1"
    if not directory.is_dir():
        pytest.skip(f"{directory} does not exist")
    return directory


@pytest.fixture(params=["coarse", "full size"])
def study_path(request):
    is_coarse = request.param == "coarse"
    return (FORMAT_1 if is_coarse else request.getfixturevalue("full_size_directory")) / "study.nc"


def assert_holds_stored_values(opened, path):
    with xr.open_dataset(path) as stored:
        for name, variable in stored.variables.items():
            stem, _, part = name.rpartition("_")
            actual = getattr(opened[stem], part) if part in ("real", "imag") else opened[name]
            np.testing.assert_array_equal(actual.values, variable.values, err_msg=name)
        for name in stored.attrs.keys() - {"format_version", "qcnb_version"}:
            assert opened.attrs[name] == stored.attrs[name]


def test_study_keeps_every_value_when_opened_and_saved(study_path, tmp_path):
    with qcnb.open_study(study_path) as study:
        assert_holds_stored_values(study, study_path)
        qcnb.save_study(study, tmp_path / "saved.nc")
    with qcnb.open_study(tmp_path / "saved.nc") as saved:
        assert_holds_stored_values(saved, study_path)


def test_study_is_evaluated_and_reported_without_its_reference(study_path, tmp_path):
    with qcnb.open_study(study_path) as study:
        comparison = qcnb.compare(study, ["field", "procrustes"], repeats=1)
        qcnb.figures.write_report(study, comparison, tmp_path / "report.html")
        expected = set(study["subject"].values) - {study.attrs["reference"]}
    assert set(comparison["field"].subjects.index) == expected
    assert "synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", MODELS)
def test_model_gives_released_scores(name):
    model = qcnb.open_model(FORMAT_1 / f"{name}.nc")
    assert_holds_stored_values(model, FORMAT_1 / f"{name}.nc")
    scores = qcnb.predict(model, qcnb.demo_cohort(controls=2, cases=2, effect=2, seed=4))["score"]
    expected = pd.read_csv(FORMAT_1 / "scores.csv")[name]
    np.testing.assert_allclose(scores, expected, atol=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", MODELS)
def test_full_size_model_gives_released_scores(name, full_size_directory):
    model = qcnb.open_model(full_size_directory / f"{name}.nc")
    actual = qcnb.predict(model, qcnb.read_cohort(full_size_directory / "new" / "cohort.csv"))
    expected = pd.read_csv(full_size_directory / f"{name}.csv")
    assert actual["subject"].tolist() == expected["subject"].tolist()
    np.testing.assert_allclose(actual["score"], expected["score"], atol=SCORE_TOLERANCE)

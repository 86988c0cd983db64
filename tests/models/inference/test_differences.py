from dataclasses import replace

import numpy as np
import pytest

import qcnb
from qcnb import models
from qcnb.cohort import SCHEMES, Cohort, Subject
from qcnb.cohort.schemes import get_typical_shape
from qcnb.geometry import as_xy
from qcnb.models.inference.anatomy import compute_anatomy_mask

NAMES = SCHEMES["isbi2015"].names
CHIN = ["B", "Pog", "Me", "Gn", "PogSoft"]


@pytest.fixture(scope="module")
def cohort():
    """The cases' chin is 6 mm further back. Poses and pixel sizes vary."""
    rng, subjects = np.random.default_rng(0), []
    for index in range(60):
        is_case, mm_per_pixel = index % 2, rng.uniform(0.1, 0.3)
        points = get_typical_shape(NAMES) + rng.normal(0, 0.5, (19, 2)) @ [1, 1j]
        points -= 6 * is_case * np.isin(NAMES, CHIN)
        points = as_xy((points * np.exp(1j * rng.normal(0, 0.01)) + 100 + 100j) / mm_per_pixel)
        group = "case" if is_case else "control"
        subjects.append(Subject(f"{index:03}", points, group=group, mm_per_pixel=mm_per_pixel))
    return Cohort(tuple(subjects), NAMES, "isbi2015")


@pytest.fixture(scope="module")
def study(cohort):
    return qcnb.register_cohort(cohort, jobs=1, cells_per_radius=16)


def test_local_difference_is_not_spread_over_other_landmarks(study):
    result = models.compare_shapes(study)
    assert result.attrs["unit"] == "mm"
    assert set(result.index[result["significant"]]) == set(CHIN)
    assert result.loc[CHIN, "dx"].tolist() == pytest.approx([-6] * 5, abs=0.5)
    assert result.drop(CHIN)["distance"].max() < 0.5


def test_dense_difference_agrees_with_landmarks_and_summary_names_the_chin(study):
    landmarks, dense = models.compare_shapes(study), models.compare_displacements(study)
    for name in "Gn", "S":
        x, y = study["reference_points"].sel(landmark=name).values
        actual = dense["difference"].sel(x=x, y=y, method="nearest").item()
        assert actual == pytest.approx(complex(*landmarks.loc[name, ["dx", "dy"]]), abs=0.7)
    regions = models.locate_differences(study, landmarks, dense)
    assert regions["region"].tolist()[0] in ("the chin", "the front of the lower jaw")
    summary = models.describe_differences(study, landmarks, regions)
    assert "the chin (" in summary
    assert "mm further back" in summary


def test_difference_without_a_scale_is_relative_to_size(cohort):
    subjects = tuple(replace(subject, mm_per_pixel=np.nan) for subject in cohort)
    study = qcnb.register_cohort(replace(cohort, subjects=subjects), jobs=1, cells_per_radius=16)
    result = models.compare_shapes(study, permutations=19)
    assert result.attrs["unit"] == "% of size"
    expected = 600 / np.std(get_typical_shape(NAMES))
    assert result.loc["Gn", "distance"] == pytest.approx(expected, rel=0.1)


def test_first_mode_is_the_planted_difference(study):
    modes = models.compute_shape_modes(study)
    score = modes["score"].sel(mode=1)
    assert abs(np.corrcoef(score, modes["group"] == "case")[0, 1]) > 0.97
    assert score.std(ddof=1) == pytest.approx(1)
    assert modes["variance_fraction"][0] > 10 * modes["variance_fraction"][1]


def test_lips_are_tested_and_named_and_the_air_is_not(real_data):
    cohort = qcnb.read_cohort(real_data / "isbi2015" / "lips.csv")
    study = qcnb.register_cohort(cohort, reference="002", jobs=1, cells_per_radius=32)
    points = np.loadtxt(real_data / "isbi2015/mean/002.txt", delimiter=",", max_rows=19)
    mask = study["mu"][0].copy(data=compute_anatomy_mask(study))
    for x, y in points[[NAMES.index("UL"), NAMES.index("LL")]]:
        assert mask.sel(x=x - 30, y=y, method="nearest")
        assert not mask.sel(x=x + 100, y=y, method="nearest")
    regions = models.locate_differences(
        study, models.compare_shapes(study), models.compare_displacements(study)
    )
    assert {"the upper lip", "the lower lip"} & set(regions["region"])

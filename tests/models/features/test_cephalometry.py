import numpy as np
import pytest

import qcnb
from qcnb import InputError
from qcnb.models import measurements


def replace_points(study, **points):
    study = study.copy(deep=True)
    for name, xy in points.items():
        study.points.values[:, study.indexes["landmark"].get_loc(name)] = xy
    return study


def test_known_lengths_and_angles(study):
    edited = replace_points(
        study, S=(0, 0), N=(60, 0), A=(60, 50), B=(110, 50), Go=(0, 80), Me=(60, 80), Gn=(40, 120)
    )
    row = measurements(replace_points(edited, H=(30, 100))).iloc[1]
    assert len(row) == 22
    expected = {"S-N": 30, "S-N-A": 90, "S-N-B": 135, "A-N-B": -45, "MP-H": 10, "S-N to Go-Gn": 45}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row["MP-H / Go-Gn"] == pytest.approx(20 / np.hypot(40, 40))


def test_measurements_are_invariant_to_pose_and_mirroring(study):
    moved = study.assign(
        points=study.points.copy(data=study.points.values @ [[-1.2, 1.6], [1.6, 1.2]] + 7),
        mm_per_pixel=study.mm_per_pixel / 2,
    )
    np.testing.assert_allclose(measurements(moved), measurements(study), atol=1e-9)


def test_missing_scale_makes_all_lengths_relative(study):
    one_unscaled = study.assign(mm_per_pixel=study.mm_per_pixel.where(study.subject != "005"))
    all_unscaled = study.assign(mm_per_pixel=study.mm_per_pixel * np.nan)
    assert measurements(one_unscaled).equals(measurements(all_unscaled))
    assert measurements(one_unscaled).attrs["units"]["S-N"] == "centroid sizes"
    assert "centroid size" in qcnb.evaluate(one_unscaled, "conventional", repeats=1).notes[-1]


def test_available_measurements_are_listed(study):
    result = qcnb.evaluate(study.sel(landmark=["S", "N", "A", "B"]), "conventional", repeats=1)
    assert result.features == ("S-N", "S-N-A", "S-N-B", "A-N-B")
    assert "4 of the 22" in result.notes[0]


def test_landmark_names_without_scheme_give_no_measurements(study):
    unnamed = study.assign_attrs(scheme="")
    with pytest.raises(InputError, match="needs cephalometric landmarks"):
        qcnb.evaluate(unnamed, "conventional")
    comparison = qcnb.compare(unnamed, repeats=1, w=3, alpha=1, k=5)
    assert list(comparison) == ["paper", "procrustes", "field"]
    assert list(comparison.skipped) == ["conventional", "conventional_top10"]


def test_coincident_landmarks_error_names_subject(study):
    degenerate = study.copy(deep=True)
    degenerate.points.loc["007", "Go"] = degenerate.points.loc["007", "Me"].values
    with pytest.raises(InputError, match="007"):
        qcnb.evaluate(degenerate, "conventional")

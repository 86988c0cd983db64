import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

import qcnb
from qcnb.study import subject_map


def test_held_out_error_is_lower_than_thin_plate_spline(real_data):
    study = qcnb.register_cohort(qcnb.read_cohort(real_data / "isbi2015/lips.csv"), reference="002")
    assert study.sizes["subject"] == 121
    assert study.folds.sum() == 0
    assert (study.residual * study.mm_per_pixel).max() < 0.001

    def load_landmarks(subject):
        return np.loadtxt(real_data / f"isbi2015/mean/{subject}.txt", delimiter=",", max_rows=19)

    held_out, errors = [6, 8, 10, 11, 12, 13, 14, 15, 18], []
    for subject in study.subject.values:
        spline = RBFInterpolator(study.reference_points, study.points.sel(subject=subject))
        errors.append(
            [
                np.linalg.norm(
                    transform(load_landmarks("002")[held_out]) - load_landmarks(subject)[held_out],
                    axis=1,
                ).mean()
                for transform in (subject_map(study, subject).to_subject, spline)
            ]
        )
    error, spline_error = 0.1 * np.mean(errors, axis=0)
    assert error < 2.5
    assert error < 0.7 * spline_error


def test_nineteen_landmarks_register_without_folds(real_data):
    study = qcnb.register_cohort(
        qcnb.read_cohort(real_data / "isbi2015/cohort.csv"), reference="002"
    )
    assert study.sizes["subject"] == 200
    assert study.folds.sum() == 0
    assert study.max_mu.max() <= 0.8
    assert (study.residual * study.mm_per_pixel).where(~study.relaxed).max() < 0.001
    assert study.relaxed.sum("landmark").max() <= 2
    assert study.relaxed.mean() < 0.02
    crossbites = study.relaxed.sel(subject=["023", "060", "089", "114", "175"])
    assert crossbites.sel(landmark=["LI", "UI"]).sum("landmark").values == pytest.approx(1)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcnb import InputError, cardiac
from qcnb.cardiac import beat
from qcnb.cardiac.leads import wrap_degrees

NAMES = ["c_myo", "c_lv", "c_rv"]


def test_25_runs_halve_polynomial_error_and_ranges_cover_true_values(runs, monkeypatch):
    solver_calls, solve = [], beat.compute_arrival_times
    monkeypatch.setattr(
        beat, "compute_arrival_times", lambda *given: solver_calls.append(1) or solve(*given)
    )
    errors, is_covered = [], []
    for seed, beats in cardiac.training_set(runs).groupby("heart"):
        heart = cardiac.make_heart(seed=seed)
        for run in beats.itertuples():
            found = cardiac.estimate_diffusivity(
                heart, qrs_ms=run.qrs_ms, axis_deg=run.axis_deg, rotation_deg=0
            )
            errors.append(abs(found.c_myo - run.c_myo))
            is_covered += [
                low <= getattr(run, n) <= high for n, (low, high) in found.ranges.items()
            ]
    assert len(solver_calls) == 25 * 4
    assert np.mean(errors) <= cardiac.leave_one_heart_out(runs).c_myo / 2
    assert sum(is_covered) >= 0.97 * 3 * len(errors)


@given(
    st.floats(1, 2000), st.floats(-720, 720), st.sampled_from([None, 0]), st.sampled_from([0, 5])
)
def test_estimate_is_in_range_and_reached_flag_is_correct(heart, ms, deg, rotation, noise):
    found = cardiac.estimate_diffusivity(
        heart, qrs_ms=ms, axis_deg=deg, rotation_deg=rotation, noise_ms=noise, noise_deg=noise
    )
    assert 50 <= found.c_myo <= min(found.c_lv, found.c_rv) <= max(found.c_lv, found.c_rv) <= 5000
    assert abs(found.rotation_deg) <= 90
    again = cardiac.simulate(heart, **{n: getattr(found, n) for n in [*NAMES, "rotation_deg"]})
    assert found.reached == (
        abs(again.qrs_ms - ms) <= 5 and abs(wrap_degrees(again.axis_deg - deg)) <= 3
    )


@pytest.mark.parametrize(("ms", "deg"), [(70, 75), (95, 40), (110, -45), (165, -70), (140, 115)])
def test_fitted_rotation_reaches_clinical_measurements(heart, ms, deg):
    found = cardiac.estimate_diffusivity(heart, qrs_ms=ms, axis_deg=deg)
    assert found.reached
    assert [found.beat.qrs_ms, found.beat.axis_deg] == pytest.approx([ms, deg], abs=1)
    assert all(low <= getattr(found, n) <= high for n, (low, high) in found.ranges.items())
    assert "says little" in str(found)


def test_rotation_prior_prefers_small_angles(heart):
    found = cardiac.estimate_diffusivity(heart, qrs_ms=90, axis_deg=0)
    assert abs(found.rotation_deg) < 15 < np.ptp(found.ranges["rotation_deg"])


@pytest.mark.parametrize(("slow", "fast"), [("c_lv", "c_rv"), ("c_rv", "c_lv")])
def test_block_side_is_identified_at_known_rotation(heart, slow, fast):
    block = cardiac.simulate(heart, **{slow: 100}, rotation_deg=15)
    found = cardiac.estimate_diffusivity(
        heart, qrs_ms=block.qrs_ms, axis_deg=block.axis_deg, rotation_deg=15
    )
    assert found.reached
    assert found.rotation_deg == 15
    assert getattr(found, slow) < 250 < 1000 < getattr(found, fast)


@pytest.mark.parametrize(
    ("ms", "deg", "rotation"), [(500, 0, None), (10, 0, None), (95, -170, None), (95, 90, 0)]
)
def test_unreachable_measurement_is_reported(heart, ms, deg, rotation):
    found = cardiac.estimate_diffusivity(heart, qrs_ms=ms, axis_deg=deg, rotation_deg=rotation)
    assert not found.reached
    assert not found.ranges
    assert "cannot reach" in repr(found)


@pytest.mark.parametrize(
    "setting", [{"qrs_ms": 0}, {"qrs_ms": np.nan}, {"axis_deg": np.nan}, {"noise_ms": -1}]
)
def test_impossible_measurements_are_refused_by_name(heart, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        cardiac.estimate_diffusivity(heart, **{"qrs_ms": 90, "axis_deg": 0} | setting)

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.utils.estimator_checks import check_estimator

from qcnb import InputError, cardiac
from qcnb.cardiac.runs import COLUMNS

NAMES = ["c_myo", "c_lv", "c_rv"]


@pytest.fixture
def two_heart_runs():
    """Two hearts; the second's axes straddle 180 degrees."""
    rows = [
        ("007", 100, 4900, 4900, 80, 20),
        ("007", 100, 100, 4900, 160, -30),
        ("007", 100, 4900, 100, 150, 70),
        ("007", 200, 900, 1000, 120, -5),
        ("b", 100, 4900, 4900, 100, 170),
        ("b", 100, 100, 4900, 200, 150),
        ("b", 100, 4900, 100, 190, -150),
        ("b", 500, 600, 2000, 50, -165),
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def test_normalisation_matches_known_values(two_heart_runs):
    table = cardiac.training_set(two_heart_runs)
    np.testing.assert_allclose(table[["duration", "axis"]], [[1.5, 0.25], [0.5, 0.75]])


def test_raw_axes_are_unwrapped(two_heart_runs):
    table = cardiac.training_set(
        two_heart_runs.assign(axis_deg=[175] * 4 + [-175] * 4), normalised=False
    )
    assert np.ptp(table["axis"]) == pytest.approx(10)


def test_test_heart_is_excluded_from_training(two_heart_runs):
    # Each heart is then predicted by the other's only beat.
    error = cardiac.leave_one_heart_out(two_heart_runs, DummyRegressor())
    assert error.to_dict() == {"c_myo": 300, "c_lv": 300, "c_rv": 1000}


def test_bin_spread_matches_known_values():
    c = [100, 300, 2000, 2600]
    runs = pd.DataFrame(dict(zip(COLUMNS, [0, c, c, c, [150, 149, 60, 61], 10], strict=True)))
    spread = cardiac.bin_uncertainty(runs, normalised=False)["c_myo"]
    assert spread["total"] == pytest.approx(np.std(c, ddof=1))
    assert spread["within a bin"] == pytest.approx(400 / np.sqrt(2))


@pytest.mark.parametrize("degree", [1, 3, 8])
def test_polynomial_has_every_product_of_powers_and_no_more(degree):
    x = np.random.default_rng(0).uniform([30, -40], [200, 60], (400, 2))
    model = clone(cardiac.make_regressor(degree=degree))
    within = ((x[:, 0] - 100) / 100 * x[:, 1] / 50) ** degree
    np.testing.assert_allclose(model.fit(x, within).predict(x), within, atol=1e-8)
    beyond = (x[:, 1] / 50) ** (degree + 1)
    assert np.abs(model.fit(x, beyond).predict(x) - beyond).max() > 1e-3


def test_mars_finds_hinges_and_their_product_and_prunes_rest():
    def truth(x):
        return 3 * np.maximum(0, x[:, 0] - 0.5) * np.maximum(0, 0.74 - x[:, 1]) + abs(x[:, 0] - 0.5)

    random = np.random.default_rng(0)
    x, new = random.random((2, 1000, 3))
    model = cardiac.MARS().fit(x, truth(x) + random.normal(0, 0.05, 1000))
    assert np.abs(model.predict(new) - truth(new)).mean() < 0.015
    assert len(model.terms_) < 12


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_mars_is_scikit_learn_estimator():
    results = check_estimator(cardiac.MARS(max_terms=7))
    assert "passed" in {result["status"] for result in results}


@pytest.mark.parametrize("kind", ["polynomial", "mars", "boosting"])
def test_regressor_outperforms_constant_on_held_out_heart(runs, kind):
    error = cardiac.leave_one_heart_out(runs, cardiac.make_regressor(kind, degree=2))
    assert error.c_myo < 0.6 * cardiac.leave_one_heart_out(runs, DummyRegressor()).c_myo


def test_runs_follow_sampling_constraints_and_match_simulation(runs, heart):
    assert runs[NAMES].stack().between(50, 5000).all()
    assert (runs.c_myo <= runs[["c_lv", "c_rv"]].min(axis=1)).all()
    beat = cardiac.simulate(heart, **runs.loc[7, NAMES])
    assert [beat.qrs_ms, beat.axis_deg] == pytest.approx(list(runs.loc[7, ["qrs_ms", "axis_deg"]]))


def test_read_runs_accepts_spreadsheet_export(two_heart_runs, tmp_path):
    two_heart_runs["qrs_ms"] += 0.5
    saved = (
        two_heart_runs.rename(columns=str.upper)
        .iloc[:, ::-1]
        .to_csv(sep=";", decimal=",", index=False)
    )
    (tmp_path / "runs.csv").write_text(f"My runs\n\n{saved}")
    pd.testing.assert_frame_equal(
        cardiac.read_runs(tmp_path / "runs.csv"), two_heart_runs, check_dtype=False
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda runs: runs.drop(index=5), "Heart b has no LBBB calibration beat"),
        (lambda runs: runs.drop(columns="c_rv"), "no column c_rv"),
        (lambda runs: runs.replace(900, None), "row 5, column c_lv: the value is missing"),
        (lambda runs: runs.replace(900, -900), "index 3: .* positive"),
        (lambda runs: runs.replace(-30, 70), "Heart 007: .* same axis"),
        (lambda runs: runs[:0], "no runs"),
        (lambda runs: runs[:4], "two hearts or more"),
    ],
)
def test_invalid_table_raises_input_error(two_heart_runs, tmp_path, corrupt, message):
    corrupt(two_heart_runs).to_csv(tmp_path / "runs.csv", index=False)
    with pytest.raises(InputError, match=message):
        cardiac.leave_one_heart_out(cardiac.read_runs(tmp_path / "runs.csv"))

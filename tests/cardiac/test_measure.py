import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wfdb

from qcnb import InputError, cardiac
from qcnb.cardiac.leads import LEADS, LIMB_LEADS
from qcnb.cardiac.measure import MARGIN_MS
from qcnb.cli.ecg import ecg as ecg_command

pytestmark = pytest.mark.filterwarnings("ignore:.* is deprecated; use:DeprecationWarning")


def make_synthetic_ecg(qrs_ms=100, axis_deg=50, hz=500, period_ms=800):
    """Ten seconds of P, QRS and T waves whose duration and axis are known."""
    time = np.arange(0, 10_000, 1000 / hz)
    since = time % period_ms

    def make_half_sine(start, width):
        return np.sin(np.pi * np.clip((since - start) / width, 0, 1))

    def make_lead_weights(degrees, chest):
        return np.append(np.cos(np.radians([degrees, degrees - 60])) @ LIMB_LEADS.T, chest)

    r, s = make_half_sine(200, 0.6 * qrs_ms), make_half_sine(200 + 0.6 * qrs_ms, 0.4 * qrs_ms)
    leads = np.outer(r**2 - 0.3 * s**2, make_lead_weights(axis_deg, np.linspace(-1, 1.5, 6)))
    leads += np.outer(0.1 * make_half_sine(40, 100) ** 2, make_lead_weights(60, np.ones(6)))
    leads += np.outer(
        0.25 * make_half_sine(280 + qrs_ms, 200) ** 2, make_lead_weights(30, np.ones(6))
    )
    leads += np.random.default_rng(0).normal(0, 0.005, leads.shape)
    return pd.DataFrame(leads, pd.Index(time, name="time_ms"), LEADS).round(4)


@pytest.fixture
def measure(tmp_path):
    def save_and_measure(table, sampling_hz=None, **options):
        table.to_csv(tmp_path / "ecg.csv", **options)
        return cardiac.measure_ecg(tmp_path / "ecg.csv", sampling_hz=sampling_hz)

    return save_and_measure


@pytest.fixture
def record(tmp_path):
    signals = make_synthetic_ecg().to_numpy()
    wfdb.wrsamp("7", 500, ["mV"] * 12, list(LEADS), signals, fmt=["16"] * 12, write_dir=tmp_path)
    return tmp_path / "7"


def get_features(measured):
    return [measured.qrs_ms, measured.axis_deg]


@pytest.mark.parametrize(
    ("ms", "deg", "hz", "period"),
    [(80, 50, 500, 600), (100, -40, 250, 1700), (130, 110, 360, 800), (170, -150, 1000, 1000)],
)
def test_synthetic_beat_is_measured(measure, ms, deg, hz, period):
    measured = measure(make_synthetic_ecg(ms, deg, hz, period))
    assert measured.qrs_ms == pytest.approx(ms, abs=12)
    assert measured.axis_deg == pytest.approx(deg, abs=3)
    assert not measured.notes


def test_simulated_beat_is_measured(measure, heart):
    beat = cardiac.simulate(heart, c_myo=80, rotation_deg=30)
    measured = measure(beat.recording())
    # A simulated complex has sharp ends, which the cardiologists' margin overshoots.
    assert measured.qrs_ms - 2 * MARGIN_MS == pytest.approx(beat.qrs_ms, abs=6)
    assert measured.axis_deg == pytest.approx(beat.axis_deg, abs=3)


def test_drift_hum_and_ectopic_beat_change_little(measure):
    clean = make_synthetic_ecg()
    seconds = clean.index.to_numpy() / 1000
    corrupted = clean.copy()
    corrupted.loc[4000:4800] = 2 * make_synthetic_ecg(160, -100).loc[4000:4800]
    drift_and_hum = np.sin(1.5 * seconds) + 0.1 * np.sin(2 * np.pi * 50 * seconds)
    corrupted += np.outer(drift_and_hum, np.append(LIMB_LEADS @ [1, 0.6], np.ones(6)))
    measured = measure(corrupted)
    assert get_features(measured) == pytest.approx(get_features(measure(clean)), abs=4)
    assert "left out" in measured.notes[0]


def test_leads_scaled_one_by_one_keep_their_axis(measure):
    clean = make_synthetic_ecg(axis_deg=75)
    measured = measure(clean / (clean.max() - clean.min()))
    assert get_features(measured) == pytest.approx(get_features(measure(clean)), abs=1)
    assert "scaled one by one" in measured.notes[0]


def test_all_file_formats_give_same_result(measure, record):
    ecg = make_synthetic_ecg()
    in_seconds = ecg.set_axis(pd.Index(ecg.index / 1000, name="Time (s)"))
    with_units = pd.concat([pd.DataFrame("'mV'", ["'seconds'"], LEADS), in_seconds])
    others = [
        cardiac.measure_ecg(record),
        cardiac.measure_ecg(f"{record}.hea"),
        cardiac.measure_ecg(f"{record}.dat"),
        measure(in_seconds.iloc[:, ::-1], sep=";", decimal=","),
        measure(1000 * ecg.rename(columns="Lead {} (µV)".format), sampling_hz=500, index=False),
        measure(with_units.rename(columns=str.lower), index_label="'Elapsed time'"),
    ]
    expected = get_features(measure(ecg))
    for other in others:
        assert get_features(other) == pytest.approx(expected, abs=0.1)
    eight = measure(ecg.drop(columns=["III", "aVR", "aVL", "aVF"]))
    assert get_features(eight) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("padding", [0, np.nan], ids=["zeros", "last value held"])
@pytest.mark.parametrize("column_count", [2, 4])
def test_print_layout_with_consecutive_leads_is_refused(measure, column_count, padding):
    ecg = make_synthetic_ecg()
    row_column = np.arange(len(ecg))[:, None] * column_count // len(ecg)
    layout = ecg.where(row_column == np.arange(12) * column_count // 12, padding).ffill().bfill()
    with pytest.raises(InputError, match="not recorded together"):
        measure(layout)


@pytest.mark.parametrize("delay_ms", [160, 400])
def test_leads_from_different_times_side_by_side_are_refused(measure, delay_ms):
    ecg = make_synthetic_ecg()
    ecg.iloc[:, 6:] = np.roll(ecg.iloc[:, 6:], delay_ms // 2, axis=0)
    with pytest.raises(InputError, match=r"not recorded together.*V1, V2, V3"):
        measure(ecg)


def test_interval_with_disconnected_limb_leads_is_excluded(measure):
    ecg = make_synthetic_ecg()
    ecg.iloc[:3200, :6] = 0
    measured = measure(ecg)
    assert measured.axis_deg == pytest.approx(50, abs=3)
    assert "6.4 to 10.0 s" in measured.notes[0]


def test_sampling_rate_must_agree_with_time_column(measure):
    ecg = make_synthetic_ecg(hz=250)
    assert get_features(measure(ecg, sampling_hz=250)) == get_features(measure(ecg))
    with pytest.raises(InputError, match=r"250 Hz.*is 500"):
        measure(ecg, sampling_hz=500)


def test_alternative_lead_and_time_names_give_same_result(measure):
    ecg = make_synthetic_ecg()
    clock = pd.Index([f"0:{ms / 1000:06.3f}" for ms in ecg.index], name="Elapsed time")
    variants = [
        ecg.rename(columns={"I": "DI", "II": "DII", "III": "DIII"}),
        ecg.rename(columns={"I": "Lead I (Einthoven)"}),
        ecg.assign(aVR=-ecg.aVR).rename(columns={"aVR": "-aVR"}),
        ecg.set_axis(clock),
    ]
    expected = get_features(measure(ecg))
    for variant in variants:
        assert get_features(measure(variant)) == pytest.approx(expected, abs=0.1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_header_with_suffixed_record_name_and_date_is_read(record):
    expected = get_features(cardiac.measure_ecg(record))
    header = record.with_suffix(".hea")
    signal_lines = header.read_text().replace("7.dat", "7.mat").partition("\n")[2]
    header.write_text(f"7.mat 12 500 5000 01-Jan-2020 00:00:00\n{signal_lines}")
    signal_file = record.with_suffix(".dat").rename(record.with_suffix(".mat"))
    for path in (record, signal_file):
        assert get_features(cardiac.measure_ecg(path)) == expected


def test_flat_chest_lead_is_left_out(measure):
    measured = measure(make_synthetic_ecg().assign(V3=0))
    assert get_features(measured) == pytest.approx([100, 50], abs=12)
    assert "V3" in measured.notes[0]


def make_noise(ecg):
    return np.random.default_rng(1).normal(size=ecg.shape) + 0 * ecg


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda ecg: ecg.drop(columns=["II", "V4"]), "missing leads II, V4"),
        (lambda ecg: ecg.rename(columns={"aVL": "i"}), "lead I twice"),
        (lambda ecg: ecg.set_axis(range(12), axis=1), "no header row"),
        (lambda ecg: ecg * 0, "no beats"),
        (make_noise, "no beats"),
        (lambda ecg: make_noise(ecg).cumsum(), "no beats"),
        (lambda ecg: (0 * ecg).add(np.sin(ecg.index / 30), axis=0), "no beats"),
        (lambda ecg: ecg.iloc[:300], "lasts 0.6 s"),
        (lambda ecg: ecg.iloc[:0], "no samples"),
        (lambda ecg: ecg.assign(II=-ecg.II), "break I \\+ III = II"),
        (lambda ecg: ecg.assign(V2=ecg.V2.drop(20)), "row 12, column V2: the value is missing"),
        (lambda ecg: ecg.drop(index=[20, 22]), "row 12: time does not rise"),
        (lambda ecg: ecg.rename_axis("sample"), "no time column"),
        (lambda ecg: ecg.rename_axis("time"), "no stated unit"),
        (lambda ecg: ecg.rename_axis("time_s"), "sampled at 0.5 Hz"),
    ],
)
def test_invalid_table_raises_input_error(measure, corrupt, message):
    with pytest.raises(InputError, match=rf"ecg\.csv.*{message}"):
        measure(corrupt(make_synthetic_ecg().iloc[:2500]))


def test_invalid_record_raises_input_error(record):
    header, data = record.with_suffix(".hea"), record.with_suffix(".dat")
    text = header.read_text()
    steps = [
        (lambda: header.write_text(text.replace("V5", "resp")), "missing lead V5"),
        (lambda: header.write_text(text.replace(" 5000", " 9000000", 1)), "more than 300,000"),
        (lambda: header.write_text("not a header"), "damaged"),
        (lambda: (header.write_text(text), data.write_bytes(b"\0" * 999)), "truncated"),
        (data.unlink, r"7\.dat.* missing"),
        (header.unlink, "no WFDB header"),
    ]
    for corrupt, message in steps:
        corrupt()
        with pytest.raises(InputError, match=message):
            cardiac.measure_ecg(record)


def test_ecg_command_prints_estimate(command, record, capsys):
    found = json.loads(command("ecg", record, "--json").stdout)
    assert found["reached"]
    assert [found["qrs_ms"], found["axis_deg"]] == get_features(cardiac.measure_ecg(record))
    ecg_command(record, rotation=-60)
    printed = capsys.readouterr()
    assert "cannot reach" in printed.out
    assert "not a medical device" in printed.err


def test_ludb_agrees_with_its_cardiologists_and_is_reached(real_data, heart):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/cardiac_ecg.py"))
    table = benchmark["measure_all"](real_data / "ludb")
    held_out = table[table.index % 4 != 1]
    assert (held_out.qrs_ms - held_out.marked_ms).abs().mean() <= 6
    medians = table.groupby("axis_class").axis_deg.median()
    assert (np.diff(medians[["left", "horizontal", "normal", "vertical"]]) > 0).all()
    fits = [
        cardiac.estimate_diffusivity(heart, qrs_ms=record.qrs_ms, axis_deg=record.axis_deg)
        for record in held_out.itertuples()
    ]
    assert np.mean([fit.reached for fit in fits]) >= 0.84

"""The QRS duration and electrical axis of a recorded ECG, read from its median beat."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import interpolate, ndimage, signal, special

from qcnb.arrays import FloatArray, IntArray
from qcnb.cardiac.leads import LEADS, LIMB_LEADS, compute_electrical_axis, compute_net_amplitude
from qcnb.cardiac.records import read_ecg
from qcnb.errors import InputError
from qcnb.io.output import PathLike

# Signals are resampled to 1 kHz, so that a sample is a millisecond.
HALF_BEAT_MS = 200
# Cardiologists mark each end of the complex this much further out than the slopes indicate.
MARGIN_MS = 5.5
MIN_DURATION_S = 2
# A lead that is constant for this long, while others vary, was not being recorded.
DROPOUT_S = 1.0
# Largest delay between the beats of two groups of leads that were recorded together.
# Within one wide QRS complex of LUDB, the delay reaches 110 ms.
MAX_LEAD_DELAY_MS = 130


@dataclass(frozen=True, eq=False)
class Measurement:
    """The result of `measure_ecg`.

    Attributes
    ----------
    qrs_ms, axis_deg : float
        The QRS duration and the frontal axis.
    beats : int
        How many beats of the commonest shape the median is taken over.
    ecg : DataFrame
        The median beat's twelve leads, indexed by ms from the start of the QRS complex.
    notes : tuple of str
        What was corrected or left out.
    """

    qrs_ms: float
    axis_deg: float
    beats: int
    ecg: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...] = ()


def measure_ecg(path: PathLike, *, sampling_hz: float | None = None) -> Measurement:
    """Measure the QRS duration and the electrical axis of a resting 12-lead ECG.

    Parameters
    ----------
    path : path
        A WFDB record, with or without ``.hea``; or a CSV or xlsx table with a column for each
        lead and one called ``time_s`` or ``time_ms``.
    sampling_hz : float, optional
        The sampling rate of a table that has no time column.

    Returns
    -------
    Measurement
        The QRS duration, the axis and the median beat.

    Raises
    ------
    InputError
        If the file is damaged, lacks a lead or shows no beats.
    """
    leads, sampling_hz = read_ecg(Path(path), sampling_hz)
    if not 100 <= sampling_hz <= 20_000:
        raise InputError(
            f"{path} is sampled at {sampling_hz:g} Hz, but 100 to 20,000 Hz is needed. "
            "Check the sampling rate, or the unit of time."
        )
    if (seconds := len(leads) / sampling_hz) < MIN_DURATION_S:
        raise InputError(
            f"{path} lasts {seconds:.2g} s. Give at least {MIN_DURATION_S} s, and better 10."
        )
    flat_leads = list(leads.columns[leads.max() == leads.min()])
    if "I" in flat_leads or "II" in flat_leads:
        raise InputError(f"{path}: no beats can be measured; flat leads: {', '.join(flat_leads)}.")
    leads = leads.drop(columns=flat_leads)
    interval = _find_common_interval(leads, sampling_hz, path)
    is_cropped, leads = len(leads[interval]) < len(leads), leads[interval]

    signals = _resample_and_denoise(leads.to_numpy(), sampling_hz)
    _check_synchrony(pd.DataFrame(signals, columns=leads.columns), path)
    peaks = _find_beats(signals)
    beats = _align_dominant_beats(signals, peaks) if len(peaks) else np.empty(0)
    if len(beats) < max(2, len(peaks) / 4):
        raise InputError(f"{path}: no beats found. It shows no repeated QRS complex above noise.")
    gain, notes = _estimate_lead_ii_gain(
        pd.DataFrame(beats.mean(axis=0), columns=leads.columns), path
    )
    median = pd.DataFrame(np.median(beats, axis=0), columns=leads.columns).reindex(columns=LEADS)
    median[list(LEADS[:6])] = np.median(beats[..., :2] * [1, gain] @ LIMB_LEADS.T, axis=0)
    if is_cropped:
        start_s, stop_s = interval.start / sampling_hz, interval.stop / sampling_hz
        notes.append(
            f"Only {start_s:.1f} to {stop_s:.1f} s has a signal in every lead, and is used."
        )
    if flat_leads:
        notes.append(f"Flat leads were left out: {', '.join(flat_leads)}.")
    if len(beats) < len(peaks):
        notes.append(f"{len(peaks) - len(beats)} of {len(peaks)} beats differ and were left out.")

    onset, offset = _find_qrs_bounds(median.dropna(axis=1).to_numpy())
    median.index = pd.Index(np.arange(len(median)) - onset, name="time_ms")
    median -= median.loc[-10:0].median()
    qrs = ndimage.median_filter(median.loc[0 : offset - onset, ["I", "II"]], 7, axes=0)
    axis_deg = float(compute_electrical_axis(compute_net_amplitude(qrs)))
    return Measurement(offset - onset, axis_deg, len(beats), median, tuple(notes))


def _find_common_interval(leads: pd.DataFrame, sampling_hz: float, path: PathLike) -> slice:
    """Return the longest range of samples in which every lead was recorded."""
    is_constant = leads.diff().fillna(0).to_numpy() == 0
    # The opening keeps runs of DROPOUT_S or more. A noise-free pause is constant in all leads.
    is_constant = ndimage.grey_opening(is_constant, size=(round(DROPOUT_S * sampling_hz), 1))
    is_dropout = is_constant & ~is_constant.all(axis=1, keepdims=True)
    runs = [run for (run,) in ndimage.find_objects(ndimage.label(~is_dropout.any(axis=1))[0])]
    longest = max(runs, key=lambda run: run.stop - run.start, default=slice(0, 0))
    if longest.stop - longest.start < MIN_DURATION_S * sampling_hz:
        names = ", ".join(leads.columns[is_dropout.any(axis=0)])
        raise InputError(
            f"{path}: the leads were not recorded together. {names} "
            f"are constant for part of the time, and no {MIN_DURATION_S} s have a signal in every "
            "lead. Export the simultaneous recording, not a 6x2 or 3x4 print layout."
        )
    return longest


def _check_synchrony(signals: pd.DataFrame, path: PathLike) -> None:
    """Raise `InputError` if a group of leads has its beats at other times than I and II."""
    limb_signals = signals[["I", "II"]].to_numpy()
    limb_peaks = _find_beats(limb_signals)
    peak_count = len(limb_peaks)
    if peak_count < 2 or 2 * len(_align_dominant_beats(limb_signals, limb_peaks)) <= peak_count:
        return  # Peaks that differ in shape are noise, so their times are not compared.
    for group in (LEADS[3:6], LEADS[6:9], LEADS[9:]):
        names = [lead for lead in group if lead in signals]
        if not names:
            continue
        peaks = _find_beats(signals[names].to_numpy())
        if len(peaks) < 2:
            continue
        delays = np.abs(peaks[:, None] - limb_peaks)
        # Noise adds false peaks to one side only, so the smaller median is used.
        delay_ms = min(np.median(delays.min(axis=0)), np.median(delays.min(axis=1)))
        if delay_ms > MAX_LEAD_DELAY_MS:
            raise InputError(
                f"{path}: the leads were not recorded together. The beats of {', '.join(names)} "
                f"are {delay_ms:.0f} ms from those of I and II (limit {MAX_LEAD_DELAY_MS}). "
                "Export the simultaneous recording, not a 6x2 or 3x4 print layout."
            )


def _apply_butterworth(
    signals: FloatArray, hz: float | tuple[float, float], kind: str
) -> FloatArray:
    return signal.sosfiltfilt(signal.butter(2, hz, kind, fs=1000, output="sos"), signals, axis=0)


def _resample_and_denoise(signals: FloatArray, sampling_hz: float) -> FloatArray:
    """Return the signals at 1 kHz, without baseline drift or mains hum."""
    signals = ndimage.uniform_filter1d(signals, max(1, round(sampling_hz / 1000)), axis=0)
    time = np.arange(len(signals)) * 1000 / sampling_hz
    signals = interpolate.make_interp_spline(time, signals)(np.arange(time[-1]))
    for mains_hz in (50, 60):
        signals = signal.filtfilt(*signal.iirnotch(mains_hz, 50, fs=1000), signals, axis=0)
    return _apply_butterworth(signals, 0.5, "highpass")


def _find_beats(signals: FloatArray) -> IntArray:
    """Return the peaks of the 8-30 Hz envelope that exceed the background level."""
    # The median filter removes pacemaker spikes.
    high_frequency = _apply_butterworth(
        ndimage.median_filter(signals, 15, axes=0), (8, 30), "bandpass"
    )
    scale = high_frequency.std(axis=0)
    power = ((high_frequency / np.maximum(scale, 0.1 * np.median(scale) + 1e-30)) ** 2).mean(axis=1)
    envelope = np.sqrt(ndimage.gaussian_filter1d(power, 30))
    peaks, _ = signal.find_peaks(envelope, distance=250, height=2 * np.percentile(envelope, 15))
    if len(peaks):
        # Even a slow heart has this many true beats, so one artefact cannot set the threshold.
        highest_peaks = np.sort(envelope[peaks])[-max(1, len(envelope) // 1500) :]
        peaks = peaks[envelope[peaks] > 0.45 * np.median(highest_peaks)]
    margin = HALF_BEAT_MS + 30
    return peaks[(peaks >= margin) & (peaks < len(signals) - margin)]


def _align_dominant_beats(signals: FloatArray, peaks: IntArray) -> FloatArray:
    """Return the beats of the commonest shape, aligned, as (beat, time, lead)."""
    bandpassed = _apply_butterworth(signals, (4, 40), "bandpass")
    bandpassed /= np.maximum(bandpassed.std(axis=0), 1e-30)

    def extract_waveforms(centres: IntArray) -> FloatArray:
        windows = bandpassed[centres[:, None] + np.arange(-80, 80, 2)].reshape(len(centres), -1)
        return windows / np.linalg.norm(windows, axis=1, keepdims=True)

    waveforms = extract_waveforms(peaks)
    template = waveforms[(waveforms @ waveforms.T).sum(axis=1).argmax()]
    shifts = np.arange(-30, 31)
    correlations = np.array([extract_waveforms(peaks + shift) @ template for shift in shifts])
    centres = (peaks + shifts[correlations.argmax(axis=0)])[correlations.max(axis=0) > 0.75]
    return signals[centres[:, None] + np.arange(-HALF_BEAT_MS, HALF_BEAT_MS)]


def _estimate_lead_ii_gain(beat: pd.DataFrame, path: PathLike) -> tuple[float, list[str]]:
    """Return the factor that puts lead II on lead I's scale, and any note about it.

    Some exports scale each lead to the same height, which rotates the axis. Each of III, aVR, aVL
    and aVF is a known sum of I and II, so fitting that sum gives the true ratio of their gains.
    """
    indices = [index for index in range(2, 6) if LEADS[index] in beat]
    if not indices:
        return 1.0, ["With I and II as the only limb leads, their gains could not be checked."]
    pair, others = beat[["I", "II"]].to_numpy(), beat[[LEADS[k] for k in indices]].to_numpy()
    fit = np.linalg.lstsq(pair, others)[0].T
    gains = fit / LIMB_LEADS[indices]
    error, fitted_error = (
        np.linalg.norm(others - pair @ sums.T) / np.linalg.norm(others)
        for sums in (LIMB_LEADS[indices], fit)
    )
    if error > 3 * fitted_error + 0.01 and gains.min() > 0:
        return float(np.median(gains[:, 1] / gains[:, 0])), [
            "The leads were scaled one by one. The limb leads' relative gains were restored from "
            "I + III = II and the like; amplitudes are not in mV."
        ]
    if error > 0.3:
        raise InputError(
            f"{path}: the limb leads break I + III = II or the like at any gain. "
            "Check their names and signs, and that they were recorded at the same time."
        )
    return 1.0, []


def _find_qrs_bounds(beat: FloatArray) -> tuple[float, float]:
    """Return where the QRS complex around the middle of `beat` starts and ends.

    The evidence at a sample is the excess of the leads' slopes over their background. Each bound
    is at the maximum of the cumulative evidence, summed outwards from the centre.
    """
    beat = ndimage.median_filter(beat, 15, axes=0)
    slope = np.abs(ndimage.gaussian_filter1d(beat, 2, axis=0, order=1))
    height = np.ptp(beat[HALF_BEAT_MS - 100 : HALF_BEAT_MS + 100], axis=0)
    background = height / 400 + 2.5 * np.quantile(slope, 0.3, axis=0) + 1e-30
    qrs_evidence = (slope / (slope + background)).mean(axis=1) - 0.425
    # A soft maximum, because the total is often nearly constant across a slurred bound.
    before, after = (
        special.softmax(np.cumsum(side) / 2.5) @ np.arange(HALF_BEAT_MS) + MARGIN_MS
        for side in (qrs_evidence[:HALF_BEAT_MS][::-1], qrs_evidence[HALF_BEAT_MS:])
    )
    return float(HALF_BEAT_MS - before), float(HALF_BEAT_MS + after)

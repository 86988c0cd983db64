"""From a QRS duration and an axis to diffusivities, through the patient's own forward model."""

import textwrap
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qcnb.arrays import FloatArray
from qcnb.cardiac.beat import (
    C_MAX,
    C_MIN,
    PARAMETERS,
    Beat,
    compute_activation_times,
    compute_potentials,
    simulate,
)
from qcnb.cardiac.heart import Heart
from qcnb.cardiac.leads import compute_electrical_axis, compute_net_amplitude, wrap_degrees
from qcnb.cardiac.response import (
    MAX_ROTATION_DEG,
    ResponseTable,
    compute_limb_fields,
    tabulate_response,
)
from qcnb.errors import InputError

# Tolerances within which a simulated beat matches a measurement.
MATCH_MS, MATCH_DEG = 5.0, 3.0
ROTATION_SD_DEG = 30.0
# Interpolation error of the response table against a direct simulation.
TABLE_RELATIVE_ERROR, TABLE_ERROR_DEG = 0.01, 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Diffusivities that explain a measurement; see `estimate_diffusivity`.

    Attributes
    ----------
    c_myo, c_lv, c_rv : float
        In mm²/s, with 50 <= c_myo <= c_lv, c_rv <= 5000.
    rotation_deg : float
        The heart's frontal rotation, as given or, if `rotation_fitted`, as fitted.
    ranges : dict
        Each parameter's lowest and highest value among all settings that match within 5 ms and
        3°. Empty if none does.
    qrs_ms, axis_deg : float
        The measurement.
    """

    c_myo: float
    c_lv: float
    c_rv: float
    rotation_deg: float
    rotation_fitted: bool
    ranges: dict[str, tuple[float, float]]
    qrs_ms: float
    axis_deg: float
    heart: Heart = field(repr=False)

    @cached_property
    def beat(self) -> Beat:
        """The beat simulated from the estimate."""
        parameters = {name: getattr(self, name) for name in (*PARAMETERS, "rotation_deg")}
        return simulate(self.heart, **parameters)

    @property
    def reached(self) -> bool:
        """Whether `beat` is within 5 ms and 3° of the measurement."""
        axis_error_deg = float(abs(wrap_degrees(self.beat.axis_deg - self.axis_deg)))
        return abs(self.beat.qrs_ms - self.qrs_ms) <= MATCH_MS and axis_error_deg <= MATCH_DEG

    @property
    def verdict(self) -> str:
        """A sentence that states whether the estimate reproduces the measurement."""
        simulated_text = f"{self.beat.qrs_ms:.0f} ms and {round(self.beat.axis_deg)}°"
        if not self.reached:
            return (
                f"The model cannot reach {self.qrs_ms:.0f} ms and {round(self.axis_deg)}°. These "
                f"values come nearest, with {simulated_text}; they do not explain the ECG."
            )
        caution = " With the rotation fitted, the axis says little about c_lv and c_rv."
        text = f"A beat simulated from these values has {simulated_text}."
        return text + caution if self.rotation_fitted else text

    def __repr__(self) -> str:
        lines = []
        for name in (*PARAMETERS, "rotation_deg"):
            unit = " mm²/s" if name in PARAMETERS else ""
            line = f"{name:<13}{round(getattr(self, name)):>5}{unit:6}"
            if name in self.ranges:
                line += "   matches from {} to {}".format(*map(round, self.ranges[name]))
            lines.append(line.rstrip())
        return "\n".join([*lines, *textwrap.wrap(self.verdict, 80)])


def estimate_diffusivity(
    heart: Heart,
    *,
    qrs_ms: float,
    axis_deg: float,
    rotation_deg: float | None = None,
    noise_ms: float = 0,
    noise_deg: float = 0,
) -> Estimate:
    """Find the diffusivities with which `heart` has this QRS duration and axis.

    Two features underdetermine three parameters. This returns the matching set nearest to the
    median under the book's distribution of diffusivities. Check `reached` before using it.
    The 25 simulations of `heart` are cached across calls; a fitted rotation needs one more.

    Parameters
    ----------
    heart : Heart
        From `make_heart`.
    qrs_ms, axis_deg : float
        The measurement.
    rotation_deg : float, optional
        The heart's frontal rotation if its pose is known: 0 for the pose of `heart`. By default
        it is fitted, within ±90°, under a normal prior with an SD of 30°.
    noise_ms, noise_deg : float
        The measurement's standard errors. Larger values give the prior more weight.

    Returns
    -------
    Estimate
        The diffusivities, their ranges and the beat simulated from them.

    Examples
    --------
    >>> from qcnb.cardiac import make_heart
    >>> estimate_diffusivity(make_heart(seed=0), qrs_ms=95, axis_deg=40).reached
    True
    """
    if not 0 < qrs_ms <= 2000:
        raise InputError(f"qrs_ms is {qrs_ms}. Give a duration in ms, above 0 and up to 2000.")
    if not np.isfinite([axis_deg, rotation_deg or 0]).all():
        raise InputError(f"axis_deg is {axis_deg}, rotation_deg {rotation_deg}. Give degrees.")
    if not (0 <= noise_ms < np.inf and 0 <= noise_deg < np.inf):
        raise InputError(f"noise_ms is {noise_ms} and noise_deg {noise_deg}. Give 0 or more.")
    fitted = rotation_deg is None
    table = tabulate_response(heart, None if rotation_deg is None else float(rotation_deg))
    axis_error_deg = np.abs(wrap_degrees(table.axis_deg - axis_deg))
    sd_ms = np.hypot(noise_ms, TABLE_RELATIVE_ERROR * qrs_ms)
    # Fitted rotations are tabulated 5° apart.
    sd_deg = np.hypot(noise_deg, 2.0 if fitted else TABLE_ERROR_DEG)

    samples, chi_squared, weights = _sample_posterior(table, qrs_ms, sd_ms, axis_error_deg / sd_deg)
    median = np.quantile(samples, 0.5, axis=0, weights=weights, method="inverted_cdf")
    # The marginal medians may not match jointly. c_myo is best identified, so it has most weight.
    distance = np.abs(samples - median) @ (1 / np.array([median[0] / 10, *median[1:3], 60]))
    best = samples[np.argmin(np.where(chi_squared <= chi_squared.min() + 2, distance, np.inf))]
    if fitted:
        best = _refine_parameters(heart, best, qrs_ms, axis_deg)

    ranges = _find_matching_ranges(table, qrs_ms, axis_error_deg <= MATCH_DEG, best)
    c_myo, c_lv, c_rv = map(float, np.clip(best[:3], C_MIN, C_MAX))
    return Estimate(c_myo, c_lv, c_rv, float(best[3]), fitted, ranges, qrs_ms, axis_deg, heart)


def _solve_c_myo(
    ratios: FloatArray, unit_qrs_ms: FloatArray | np.floating, qrs_ms: FloatArray | float
) -> FloatArray:
    """Return the valid c_myo whose duration is nearest to `qrs_ms`, by the scaling law."""
    max_c_myo = C_MAX / np.maximum(ratios[..., 1], ratios[..., 2])
    return np.clip((unit_qrs_ms / np.maximum(qrs_ms, 1e-3)) ** 2, C_MIN, max_c_myo)


def _sample_posterior(
    table: ResponseTable, qrs_ms: float, sd_ms: float, axis_z: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return likely settings (c_myo, c_lv, c_rv, rotation), with their χ² and their weights."""
    nearest_ms = table.unit_qrs_ms / np.sqrt(_solve_c_myo(table.ratios, table.unit_qrs_ms, qrs_ms))
    min_chi_squared = axis_z**2 + ((nearest_ms - qrs_ms)[:, None] / sd_ms) ** 2
    row, rotation_index = np.nonzero(min_chi_squared <= min_chi_squared.min() + 9)
    # Seven durations for each pair of ratios, offset between rows to cover the range evenly.
    steps = np.arange(-3, 4) + (row[:, None] * 0.618 % 1 - 0.5)
    target_ms = (qrs_ms + 0.8 * sd_ms * steps).ravel()
    row, rotation_index = row.repeat(7), rotation_index.repeat(7)

    ratios, unit_ms = table.ratios[row], table.unit_qrs_ms[row]
    c_myo = _solve_c_myo(ratios, unit_ms, target_ms)
    duration = unit_ms / np.sqrt(c_myo)
    chi_squared = axis_z[row, rotation_index] ** 2 + ((duration - qrs_ms) / sd_ms) ** 2

    # The book's density, 1 / (C_MAX - c_myo)², times the volume of a sample: its
    # steps are even in duration and in ratio^(-1/4).
    volume = c_myo**3 / duration * (ratios[:, 1] * ratios[:, 2]) ** 1.25
    prior = volume / (1.02 * C_MAX - c_myo) ** 2
    rotation = table.rotation_deg[rotation_index]
    if len(table.rotation_deg) > 1:
        prior *= np.exp(-((rotation / ROTATION_SD_DEG) ** 2) / 2)
    # Samples clipped to the valid range matter only if no other sample matches.
    prior[np.abs(duration - target_ms) > 1e-6] *= 1e-6
    weights = prior * np.exp((chi_squared.min() - chi_squared) / 2)
    return np.column_stack([c_myo[:, None] * ratios, rotation]), chi_squared, weights


def _refine_parameters(
    heart: Heart, parameters: FloatArray, qrs_ms: float, axis_deg: float
) -> FloatArray:
    """Correct the scale and rotation of `parameters` by one direct simulation."""
    ratios = parameters[:3] / parameters[0]
    times = compute_activation_times(heart, ratios)
    rotation = parameters[3]
    for step in (2.0, 0.4):
        candidates = (rotation + step * np.arange(-3, 4)).clip(-MAX_ROTATION_DEG, MAX_ROTATION_DEG)
        potentials = compute_potentials(times, compute_limb_fields(heart, candidates))
        axes_deg = compute_electrical_axis(compute_net_amplitude(potentials).reshape(-1, 2))
        rotation = candidates[np.abs(wrap_degrees(axes_deg - axis_deg)).argmin()]
    return np.array([*ratios * _solve_c_myo(ratios, times.max(), qrs_ms), rotation])


def _find_matching_ranges(
    table: ResponseTable, qrs_ms: float, axis_matches: np.ndarray, best: FloatArray
) -> dict[str, tuple[float, float]]:
    """Return each parameter's range over `best` and the table rows that match, or {}."""
    c_myo_bounds = [
        _solve_c_myo(table.ratios, table.unit_qrs_ms, qrs_ms + ms) for ms in (MATCH_MS, -MATCH_MS)
    ]
    duration_matches = (
        np.abs(table.unit_qrs_ms / np.sqrt(c_myo_bounds[0]) - qrs_ms) <= MATCH_MS + 1e-6
    )
    matches = axis_matches & duration_matches[:, None]
    if not matches.any():
        return {}
    rows = matches.any(axis=1)
    values = np.vstack(
        [best[:3], *(c_myo[rows, None] * table.ratios[rows] for c_myo in c_myo_bounds)]
    )
    matching = dict(zip(PARAMETERS, np.clip(values.T, C_MIN, C_MAX), strict=True))
    if len(table.rotation_deg) > 1:
        matching["rotation_deg"] = np.append(table.rotation_deg[matches.any(axis=0)], best[3])
    return {name: (float(row.min()), float(row.max())) for name, row in matching.items()}

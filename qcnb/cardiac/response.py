"""The QRS duration and axis of one heart at all diffusivities, interpolated from 25 runs.

Multiplying the three diffusivities by s² divides every time by s and preserves the axis. So
only two ratios need runs: each layer's slowness over the myocardium's, from 0.1 to 1.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from qcnb.arrays import FloatArray
from qcnb.cardiac.beat import compute_activation_times, compute_lead_field, compute_potentials
from qcnb.cardiac.heart import Heart
from qcnb.cardiac.leads import (
    LIMB_ELECTRODES,
    compute_electrical_axis,
    compute_net_amplitude,
    derive_leads,
)

MAX_ROTATION_DEG = 90.0
RUN_SLOWNESS = np.array([0.1, 0.27, 0.5, 0.76, 1.0])
MAP_SLOWNESS = np.linspace(0.1**0.5, 1, 21) ** 2
FINE_SLOWNESS = np.linspace(0.1**0.5, 1, 81) ** 2


class ResponseTable(NamedTuple):
    """A row for each pair of ratios on a fine grid."""

    ratios: FloatArray  # (1, c_lv / c_myo, c_rv / c_myo)
    unit_qrs_ms: FloatArray  # the QRS duration at c_myo = 1
    axis_deg: FloatArray  # a column for each rotation
    rotation_deg: FloatArray


@lru_cache(maxsize=2)
def tabulate_response(heart: Heart, rotation_deg: float | None) -> ResponseTable:
    """Tabulate `heart` at `rotation_deg`, or from -90° to 90° if that is None.

    The duration and the axis are maxima, and so not smooth. Activation maps and waveforms are much
    smoother, so those are interpolated between the runs and between rotations.
    """
    if rotation_deg is None:
        rotation_nodes, rotations = (np.linspace(-1, 1, n) * MAX_ROTATION_DEG for n in (7, 37))
        rotation_matrix = _make_interpolation_matrix(rotation_nodes, rotations, degree=5)
    else:
        rotation_nodes = rotations = np.array([rotation_deg])
        rotation_matrix = np.ones((1, 1))
    weights = compute_limb_fields(heart, rotation_nodes)

    runs = np.array(
        [compute_activation_times(heart, ratios) for ratios in _make_ratio_grid(RUN_SLOWNESS)]
    )
    runs = runs.reshape(len(RUN_SLOWNESS), len(RUN_SLOWNESS), -1)
    run_matrix = _make_interpolation_matrix(RUN_SLOWNESS, MAP_SLOWNESS, degree=3)
    durations, net_amplitudes = [], []
    for left in run_matrix:
        for times in run_matrix @ np.tensordot(left, runs, 1):
            waveforms = compute_potentials(times, weights).reshape(-1, len(rotation_nodes), 2)
            durations.append(times.max())
            net_amplitudes.append(compute_net_amplitude(rotation_matrix @ waveforms))

    upsampling_matrix = _make_interpolation_matrix(MAP_SLOWNESS, FINE_SLOWNESS, degree=1)
    upsampling_matrix = np.kron(upsampling_matrix, upsampling_matrix)
    axes = compute_electrical_axis(np.tensordot(upsampling_matrix, np.array(net_amplitudes), 1))
    return ResponseTable(
        _make_ratio_grid(FINE_SLOWNESS), upsampling_matrix @ durations, axes, rotations
    )


def compute_limb_fields(heart: Heart, rotations_deg: FloatArray) -> FloatArray:
    """Return the lead fields of I and II side by side, for each rotation in turn."""
    fields = [
        derive_leads(compute_lead_field(heart, angle, LIMB_ELECTRODES))[:, :2]
        for angle in rotations_deg
    ]
    return np.hstack(fields)


def _make_ratio_grid(slowness: FloatArray) -> FloatArray:
    return np.array([(1, left, right) for left in slowness for right in slowness]) ** -2


def _make_interpolation_matrix(
    nodes: FloatArray, positions: FloatArray, *, degree: int
) -> FloatArray:
    """Return the matrix that takes values at `nodes` to a spline's values at `positions`."""
    return make_interp_spline(nodes, np.eye(len(nodes)), degree)(positions)

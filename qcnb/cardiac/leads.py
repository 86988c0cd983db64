"""The twelve leads: how they follow from nine electrodes, and the axis read from them."""

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import FloatArray

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
# Einthoven's and Goldberger's identities: each limb lead as a sum of I and II.
LIMB_LEADS = np.array([[1, 0], [0, 1], [-1, 1], [-0.5, -0.5], [1, -0.5], [-0.5, 1]])
# Millimetres to the patient's left, feet and back, from the typical position of the ventricles.
ELECTRODES = np.array(
    [
        [-217, -125, 0],  # right arm
        [217, -125, 0],  # left arm
        [0, 250, 0],  # left leg
        [-55, -10, -90],  # V1
        [-5, -10, -95],
        [30, 10, -98],
        [65, 30, -90],
        [105, 30, -50],
        [125, 30, 10],  # V6
    ],
    dtype=float,
)
LIMB_ELECTRODES = ELECTRODES[:3]


def derive_leads(potentials: FloatArray) -> FloatArray:
    """Return the leads from the potentials at `ELECTRODES`, both along the last axis.

    `LIMB_ELECTRODES` alone give the six limb leads.
    """
    limb = (potentials[..., 1:3] - potentials[..., :1]) @ LIMB_LEADS.T
    chest = potentials[..., 3:] - potentials[..., :3].mean(axis=-1, keepdims=True)
    return np.concatenate([limb, chest], axis=-1)


def compute_net_amplitude(qrs: FloatArray) -> FloatArray:
    """Return each lead's highest peak plus its deepest, signed trough; time is the first axis."""
    return qrs.max(axis=0, initial=0) + qrs.min(axis=0, initial=0)


def compute_electrical_axis(amplitudes: FloatArray) -> FloatArray:
    """Return the frontal axis in degrees from the net `amplitudes` of I and II (the last axis)."""
    lead_i, lead_ii = amplitudes[..., 0], amplitudes[..., 1]
    return np.degrees(np.arctan2(2 * lead_ii - lead_i, np.sqrt(3) * lead_i))


def wrap_degrees(degrees: ArrayLike) -> FloatArray:
    """Return the same angles between -180 and 180."""
    return (np.asarray(degrees) + 180) % 360 - 180

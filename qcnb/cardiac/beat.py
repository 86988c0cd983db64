"""One beat: the activation of a heart, and the resulting QRS complex."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import ndimage, sparse
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from qcnb.arrays import FloatArray
from qcnb.cardiac.eikonal import compute_arrival_times
from qcnb.cardiac.heart import Heart
from qcnb.cardiac.leads import (
    ELECTRODES,
    LEADS,
    compute_electrical_axis,
    compute_net_amplitude,
    derive_leads,
)
from qcnb.errors import InputError

PARAMETERS = ("c_myo", "c_lv", "c_rv")
C_MIN, C_MAX = 50.0, 5000.0
# Speed in m/s over the square root of the diffusivity in mm²/s, for Mitchell-Schaeffer tissue.
SPEED_PER_ROOT_C = 0.0344
# The step in potential across the front at the body surface; chosen to give R waves near 1 mV.
FRONT_MV = 120.0
# Time is sampled in fractions of the QRS duration, which keeps the scaling law exact.
PHASE = np.arange(-10, 211) / 200


@dataclass(frozen=True, eq=False)
class Beat:
    """A simulated beat.

    Attributes
    ----------
    qrs_ms, axis_deg : float
        The time from the first voxel's activation to the last's, and the frontal axis.
    activation_ms : 3-D array
        Activation times on the heart's grid; NaN outside the tissue.
    ecg : DataFrame
        The twelve leads in mV, indexed by time in ms.
    """

    qrs_ms: float
    axis_deg: float
    activation_ms: FloatArray = field(repr=False)
    ecg: pd.DataFrame = field(repr=False)

    def recording(self, *, noise_mv: float = 0.01, seed: int = 0) -> pd.DataFrame:
        """Return ten seconds of this beat at 500 Hz, as `measure_ecg` reads them from a CSV file.

        The period is 0.8 s. There is electrode noise and drift, but no P or T wave.

        Parameters
        ----------
        noise_mv : float
            Standard deviation of the noise at each electrode.
        seed : int
            Seed of the noise.

        Returns
        -------
        pandas.DataFrame
            The twelve leads in mV, indexed by ``time_ms``.
        """
        rng = np.random.default_rng(seed)
        time_ms = np.arange(0, 10_000, 2)
        clean = [np.interp(time_ms % 800 - 300, self.ecg.index, self.ecg[name]) for name in LEADS]
        drift = 5 * np.sin(time_ms[:, None] / 700 + rng.uniform(0, 7, len(ELECTRODES)))
        noise = derive_leads(noise_mv * (drift + rng.normal(size=drift.shape)))
        index = pd.Index(time_ms, name="time_ms")
        return pd.DataFrame(np.transpose(clean) + noise, index, list(LEADS)).round(4)


def simulate(
    heart: Heart,
    *,
    c_myo: float = 100,
    c_lv: float = 4900,
    c_rv: float = 4900,
    rotation_deg: float = 0,
) -> Beat:
    """Activate `heart` from both sides of its septum and record the twelve leads.

    Parameters
    ----------
    heart : Heart
        From `make_heart`.
    c_myo, c_lv, c_rv : float
        Diffusivity in mm²/s of the myocardium along its fibres, and of the two fast layers.
    rotation_deg : float
        Rotation of the heart in the frontal plane, in the sense of the electrical axis.

    Returns
    -------
    Beat
        The activation times, the ECG and its two features.

    Examples
    --------
    >>> from qcnb.cardiac import make_heart
    >>> heart = make_heart(seed=0)
    >>> simulate(heart, c_lv=100).qrs_ms > simulate(heart).qrs_ms
    True
    """
    for name, value in zip(PARAMETERS, (c_myo, c_lv, c_rv), strict=True):
        if not 0 < value < np.inf:
            raise InputError(f"{name} is {value}. Give a positive diffusivity in mm²/s.")
    if not np.isfinite(rotation_deg):
        raise InputError(f"rotation_deg is {rotation_deg}. Give an angle in degrees.")
    times = compute_activation_times(heart, np.array([c_myo, c_lv, c_rv]))
    leads = derive_leads(compute_potentials(times, compute_lead_field(heart, rotation_deg)))
    activation = np.full(heart.labels.shape, np.nan)
    activation[heart.labels >= 0] = times
    time_ms = pd.Index(PHASE * times.max(), name="time_ms")
    return Beat(
        qrs_ms=float(times.max()),
        axis_deg=float(compute_electrical_axis(compute_net_amplitude(leads))),
        activation_ms=activation,
        ecg=pd.DataFrame(leads, index=time_ms, columns=list(LEADS)),
    )


def compute_activation_times(heart: Heart, diffusivities: FloatArray) -> FloatArray:
    """Return each tissue voxel's activation time in ms, given (c_myo, c_lv, c_rv)."""
    return compute_arrival_times(heart.medium, SPEED_PER_ROOT_C * np.sqrt(diffusivities))


def compute_lead_field(
    heart: Heart, rotation_deg: float, electrodes: FloatArray = ELECTRODES
) -> FloatArray:
    """Return the mV that each voxel adds to each electrode once it is activated.

    In a uniform, unbounded conductor an electrode reads ``-∫ ∇V · ∇(1/r) / 4π`` over the heart.
    After summation by parts, that is a fixed weight for each voxel's V.
    """
    centre = heart.points.mean(axis=0)
    # The inverse rotation of the electrodes is equivalent to rotating the heart.
    rotated = Rotation.from_euler("z", -rotation_deg, degrees=True).apply(electrodes - centre)
    flux = heart.differences @ (1 / cdist(heart.points, rotated + centre))
    return -FRONT_MV * heart.spacing_mm / (4 * np.pi) * (heart.differences.T @ flux)


def compute_potentials(times: FloatArray, weights: FloatArray) -> FloatArray:
    """Return, at each `PHASE`, the sum of the activated voxels' `weights` (their lead field)."""
    sample, remainder = np.divmod((times / times.max() - PHASE[0]) / (PHASE[1] - PHASE[0]), 1)
    fractions = np.column_stack([1 - remainder, remainder]).ravel()
    samples = (sample.astype(int)[:, None] + [0, 1]).ravel()
    arrivals = sparse.csc_array(
        (fractions, samples, 2 * np.arange(len(times) + 1)), shape=(len(PHASE), len(times))
    )
    # A cell's upstroke is not instant; smoothing also removes voxel discretisation steps.
    return ndimage.gaussian_filter1d(np.cumsum(arrivals @ weights, axis=0), 2.0, axis=0)

"""The deformation of the mean anatomy into one subject's: a smooth flow, in millimetres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qcnb.arrays import ComplexArray
from qcnb.geometry import as_complex


class Trait(NamedTuple):
    """A displacement of the tissue at `center`, with Gaussian widths `sigma` in x and in y."""

    center: complex
    sigma: complex
    direction: complex
    spread: float
    """Standard deviation between subjects of one group, mm."""
    case_shift: float = 0.0
    """Mean of the cases minus that of the controls, mm, at an effect of one."""


TRAITS = {
    "lower hyoid": Trait(15 + 100j, 17 + 13j, 1j, 3.5, 3.0),
    "narrower airway": Trait(1 + 76j, 7 + 16j, -1, 2.2, 1.8),
    "steeper mandibular plane": Trait(-3 + 66j, 14 + 14j, -1j, 3.0, 2.5),
    "set-back chin": Trait(58 + 94j, 26 + 20j, -1, 3.5, 2.0),
    "longer lower face": Trait(58 + 100j, 30 + 26j, 1j, 3.0, 2.0),
    "forward upper jaw": Trait(62 + 48j, 28 + 18j, 1, 2.0),
    "forward hyoid": Trait(20 + 99j, 14 + 13j, 1, 2.0),
    "fuller lips": Trait(80 + 64j, 10 + 12j, 1, 1.8),
    "longer nose": Trait(88 + 30j, 10 + 14j, 1, 2.2),
    "longer vault": Trait(-105 - 25j, 45 + 60j, -1, 4.5),
    "higher vault": Trait(-15 - 100j, 65 + 40j, -1j, 4.0),
    "flatter cranial base": Trait(-24 + 33j, 18 + 18j, -0.8 - 0.6j, 2.0),
    "forward neck": Trait(-25 + 165j, 80 + 40j, 1, 7.0),
}

# Besides its traits, a subject has small random differences: Gaussian bumps on a lattice.
_BUMP_X, _BUMP_Y = np.arange(-120, 121, 20.0), np.arange(-110, 151, 20.0)
_BUMP_SIGMA, _BUMP_SPREAD = 14.0, 0.9
_FLOW_STEPS = 3


class DeformationParameters(NamedTuple):
    """One subject's amount of each trait, and the displacement of each bump."""

    traits: NDArray[np.float64]
    bumps: ComplexArray


def sample_deformation(rng: np.random.Generator, effect: float) -> DeformationParameters:
    """Return random parameters whose traits are shifted by `effect` times `Trait.case_shift`."""
    spread, shift = np.array([(trait.spread, trait.case_shift) for trait in TRAITS.values()]).T
    traits = spread * rng.standard_normal(len(TRAITS)).clip(-2.5, 2.5) + effect * shift
    bumps = as_complex(rng.normal(0, _BUMP_SPREAD, (len(_BUMP_Y), len(_BUMP_X), 2)))
    bumps[_BUMP_Y < -20] *= 0.4  # the vault is smoother than the face
    return DeformationParameters(traits, bumps)


def apply_deformation(
    points: ComplexArray, deformation: DeformationParameters, *, time: float = 1.0
) -> ComplexArray:
    """Map `points` from the mean anatomy to the subject's, or back with `time=-1`.

    Integrating a smooth velocity, unlike adding a displacement, never folds the plane.
    """
    step = time / _FLOW_STEPS
    for _ in range(_FLOW_STEPS):
        midpoints = points + step / 2 * _compute_velocity(points, deformation)
        points = points + step * _compute_velocity(midpoints, deformation)
    return points


def _compute_velocity(points: ComplexArray, deformation: DeformationParameters) -> ComplexArray:
    x, y = points.real[:, None], points.imag[:, None]
    center, sigma, direction = np.array([trait[:3] for trait in TRAITS.values()]).T
    trait_weights = _evaluate_gaussian(x, center.real, sigma.real)
    trait_weights *= _evaluate_gaussian(y, center.imag, sigma.imag)
    bump_velocities = _evaluate_gaussian(y, _BUMP_Y, _BUMP_SIGMA) @ deformation.bumps
    bump_velocities *= _evaluate_gaussian(x, _BUMP_X, _BUMP_SIGMA)
    return trait_weights @ (deformation.traits * direction) + bump_velocities.sum(axis=1)


def _evaluate_gaussian(
    positions: NDArray, center: NDArray, sigma: NDArray | float
) -> NDArray[np.float64]:
    return np.exp(-0.5 * ((positions - center) / sigma) ** 2)

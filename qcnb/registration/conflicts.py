"""Selecting the landmark constraints that a fold-free map can satisfy, and relaxing the rest."""

from typing import NamedTuple

import numpy as np

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.registration.direct import ConstrainedEnergy

_RESIDUAL_TOLERANCE = 5e-6
"""In RMS radii: 0.0002 mm on a head."""
_CANDIDATE_COUNT = 4
_MAX_RETRIES = 8
_MAX_STAGES = 12


class ActiveConstraints(NamedTuple):
    """The mask of constrained landmarks, their energy, and feasible starting coefficients."""

    mask: BoolArray
    energy: ConstrainedEnergy
    start: FloatArray


def select_constraints(
    points: ComplexArray, shifts: FloatArray, full_energy: ConstrainedEnergy
) -> ActiveConstraints:
    """Constrain `points` to move by `shifts`, relaxing as few as keep |mu| within `max_mu`."""
    mask = np.ones(len(points), dtype=bool)
    start = np.zeros((2, *full_energy.basis.stiffness.shape), np.float32)
    relaxed = []
    while True:
        energy = full_energy.select_landmarks(mask)
        start, violation_point = _find_feasible_start(energy, shifts[:, mask], start)
        if violation_point is None:
            break
        candidates = _find_nearest(points[mask], violation_point)
        strain = energy.constraints.compute_strain(shifts[:, mask])
        relaxed.append(np.flatnonzero(mask)[candidates[strain[candidates].argmax()]])
        mask[relaxed[-1]] = False

    active = ActiveConstraints(mask, energy, start)
    # A landmark relaxed early may have conflicted only with a neighbour that was relaxed later.
    retry_indices = [
        index
        for order, index in enumerate(relaxed)
        if np.isin(relaxed[order + 1 :], _find_nearest(points, points[index])).any()
    ]
    for index in retry_indices[:_MAX_RETRIES]:
        mask = active.mask.copy()
        mask[index] = True
        energy = full_energy.select_landmarks(mask)
        start, violation_point = _find_feasible_start(energy, shifts[:, mask], active.start)
        if violation_point is None:
            active = ActiveConstraints(mask, energy, start)
    return active


def _find_nearest(points: ComplexArray, position: complex) -> np.ndarray:
    return np.argsort(np.abs(points - position), kind="stable")[:_CANDIDATE_COUNT]


def _find_feasible_start(
    energy: ConstrainedEnergy, shifts: FloatArray, current: FloatArray
) -> tuple[FloatArray, complex | None]:
    """Move the landmarks by `shifts` by continuation from `current`, in stages that never fold.

    Return feasible coefficients and None, or else the last stage and the worst violation's
    position.
    """
    constraints = energy.constraints
    target = constraints.impose_shifts(constraints.interpolate_shifts(shifts), shifts)
    residuals = np.hypot(*(constraints.compute_shifts(target) - shifts))
    if len(residuals) and residuals.max() > _RESIDUAL_TOLERANCE:
        return current, energy.points[residuals.argmax()]
    if energy.is_feasible(target):
        return target, None

    stage_limit = (1 + energy.settings.max_mu) / 2
    if current.any():
        target = constraints.impose_shifts(current, shifts)
    for _ in range(_MAX_STAGES):
        current, fraction = energy.limit_step(current, target, stage_limit)
        current, _ = energy.minimise(current, tolerance=1e-2, max_steps=20)
        target = constraints.impose_shifts(current, shifts)
        if energy.is_feasible(target):
            return target, None
        if fraction in (0, 1) or not energy.is_feasible(current):
            break
    cell_mu = energy.compute_squared_mu(current).max(axis=0)
    return current, complex(energy.basis.mesh.vertices[:-1, :-1].flat[cell_mu.argmax()])

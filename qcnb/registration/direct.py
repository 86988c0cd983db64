"""Direct minimisation of the energy, over the sine coefficients that satisfy the landmarks."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.registration.constraints import LandmarkConstraints
from qcnb.registration.distortion import DistortionTerm, compute_squared_mu
from qcnb.registration.image_term import ImageTerm
from qcnb.registration.lbfgs import minimise_lbfgs
from qcnb.registration.settings import Settings
from qcnb.registration.sines import SineBasis

_PENALTY_ONSET = 0.8
"""The fraction of `max_mu` above which |mu| is penalised."""
_PENALTY_WEIGHT = 6e3
_IMAGE_CURVATURE = 50.0
"""The image term's typical second derivative at unit weight, for the preconditioner."""


class EnergyTerm(Protocol):
    """A term of the energy, defined on every `step`-th vertex."""

    @property
    def step(self) -> int:
        """The stride, in vertices, of the grid on which the term is evaluated."""

    def evaluate(self, u: FloatArray, gradient: FloatArray) -> float:
        """Return the term's value at the displacement `u`, and add its gradient to `gradient`."""


class Objective:
    """A sum of energy terms, as a function of a preconditioned update to `start`.

    The first term has the finest grid. The gradient is projected onto `constraints`.
    """

    def __init__(
        self,
        terms: Sequence[EnergyTerm],
        basis: SineBasis,
        constraints: LandmarkConstraints,
        start: FloatArray,
    ) -> None:
        self._terms, self._constraints = terms, constraints
        self._transform = basis.get_transform(terms[0].step, constraints.scale.shape)
        self._start_displacement = basis.evaluate(start, terms[0].step)

    def to_coefficients(self, update: FloatArray) -> FloatArray:
        """Return the change of the sine coefficients that `update` stands for."""
        scale = self._constraints.scale
        return update.reshape(2, *scale.shape) * scale

    def evaluate(self, update: FloatArray) -> tuple[float, FloatArray]:
        """Return the energy and its gradient with respect to `update`."""
        u = self._transform.synthesise_field(self.to_coefficients(update), self._start_displacement)
        value, gradient = 0.0, np.zeros(u.shape, u.dtype)
        for term in self._terms:
            stride = term.step // self._terms[0].step
            if stride == 1:
                value += term.evaluate(u, gradient)
            else:
                level_gradient = gradient[:, ::stride, ::stride].copy()
                value += term.evaluate(u[:, ::stride, ::stride].copy(), level_gradient)
                gradient[:, ::stride, ::stride] = level_gradient
        return value, self._constraints.project_gradient(
            self._transform.apply_adjoint(gradient)
        ).ravel()


class ConstrainedEnergy:
    """The energy, with the landmarks at `points` constrained."""

    def __init__(self, basis: SineBasis, points: ComplexArray, settings: Settings) -> None:
        self.basis, self.points, self.settings = basis, points, settings
        self._level_constraints: dict[tuple[int, float], LandmarkConstraints] = {}
        self._superset: tuple[ConstrainedEnergy, BoolArray] | None = None

    @property
    def constraints(self) -> LandmarkConstraints:
        """The constraints on all coefficients."""
        return self._get_level_constraints(1, 0.0)

    def select_landmarks(self, mask: BoolArray) -> ConstrainedEnergy:
        """Return the energy in which only the landmarks of `mask` are constrained."""
        if mask.all():
            return self
        subset = ConstrainedEnergy(self.basis, self.points[mask], self.settings)
        subset._superset = self, mask.copy()
        return subset

    def compute_squared_mu(self, coefficients: FloatArray) -> FloatArray:
        """Return |mu|^2 on each triangle."""
        return compute_squared_mu(self.basis.evaluate(coefficients), self.basis.cell)

    def is_feasible(self, coefficients: FloatArray) -> bool:
        """Return whether |mu| is within `max_mu`."""
        return self.is_within_limit(self.basis.evaluate(coefficients), self.settings.max_mu)

    def limit_step(
        self, start: FloatArray, target: FloatArray, max_mu: float
    ) -> tuple[FloatArray, float]:
        """Return the coefficients nearest `target` within `max_mu`, and their step fraction."""
        fraction = find_feasible_step(
            self.basis.evaluate(start),
            self.basis.evaluate(target),
            lambda u: self.is_within_limit(u, max_mu),
        )
        return target if fraction == 1 else start + fraction * (target - start), fraction

    def is_within_limit(self, u: FloatArray, max_mu: float) -> bool:
        """Return whether the displacement `u` satisfies `max_mu`, less a rounding margin."""
        return bool(compute_squared_mu(u, self.basis.cell).max() ** 0.5 <= max_mu - 1e-4)

    def minimise(
        self,
        start: FloatArray,
        image_term: ImageTerm | None = None,
        *,
        step: int = 1,
        tolerance: float = 3e-4,
        max_steps: int = 100,
        penalty_weight: float = _PENALTY_WEIGHT,
    ) -> tuple[FloatArray, bool]:
        """Minimise on every `step`-th vertex; return the coefficients and whether it converged."""
        distortion_term = DistortionTerm(
            step=step,
            cell=self.basis.cell * step,
            size_weight=float(self.settings.size_weight),
            penalty_onset=_PENALTY_ONSET * self.settings.max_mu,
            penalty_weight=penalty_weight,
        )
        terms: list[EnergyTerm] = [distortion_term, image_term] if image_term else [distortion_term]
        constraints = self._get_level_constraints(step, image_term.weight if image_term else 0.0)
        objective = Objective(terms, self.basis, constraints, start)
        _, y_count, _, x_count = constraints.scale.shape
        update, converged = minimise_lbfgs(
            objective.evaluate,
            np.zeros(2 * constraints.scale.size, np.float32),
            tolerance=tolerance,
            max_steps=max_steps,
        )
        result = start.copy()
        result[..., :y_count, :, :x_count] += objective.to_coefficients(update)
        return result, converged

    def _get_level_constraints(self, step: int, image_weight: float) -> LandmarkConstraints:
        """Return the constraints on the sines that a grid of this `step` resolves."""
        key = step, image_weight
        if key in self._level_constraints:
            return self._level_constraints[key]
        if self._superset:
            superset, mask = self._superset
            constraints = superset._get_level_constraints(*key).select_landmarks(mask)
        else:
            stiffness = self.basis.get_level_stiffness(step)
            constraints = LandmarkConstraints.from_points(
                self.basis, self.points, stiffness + _IMAGE_CURVATURE * image_weight
            )
        return self._level_constraints.setdefault(key, constraints)


def solve_direct(
    energy: ConstrainedEnergy,
    start: FloatArray,
    shifts: FloatArray,
    image_terms: Sequence[ImageTerm],
) -> tuple[FloatArray, bool]:
    """Return the displacement that minimises `energy`, and whether the solver converged.

    `start` satisfies the landmark constraints and `max_mu`, and so does the result.
    """
    coefficients, image_term = start, None
    if not image_terms:
        coefficients, converged = energy.minimise(coefficients, tolerance=1e-6)
    for level in image_terms:
        image_term = level
        if level.selective:
            image_term = level.weight_by_agreement(energy.basis.evaluate(coefficients, level.step))
        coefficients, converged = energy.minimise(coefficients, image_term, step=level.step)
    coefficients = energy.constraints.impose_shifts(coefficients, shifts)
    u = energy.basis.evaluate(coefficients)
    if energy.is_within_limit(u, energy.settings.max_mu):
        return u, converged

    # A coarse level can miss a peak of |mu| that the full grid has.
    coefficients, converged = energy.minimise(
        coefficients, image_term, penalty_weight=30 * _PENALTY_WEIGHT, max_steps=25
    )
    coefficients, fraction = energy.limit_step(
        start, energy.constraints.impose_shifts(coefficients, shifts), energy.settings.max_mu
    )
    return energy.basis.evaluate(coefficients), converged and fraction == 1


def find_feasible_step(
    start: NDArray, target: NDArray, is_feasible: Callable[[NDArray], bool]
) -> float:
    """Bisect for the largest feasible fraction of the step from `start` to `target`."""
    if is_feasible(target):
        return 1.0
    fraction, step = 0.0, target - start
    for exponent in range(1, 7):
        if is_feasible(start + (fraction + 0.5**exponent) * step):
            fraction += 0.5**exponent
    return fraction

"""L-BFGS in single precision. SciPy's overhead per step exceeds the cost of the energy."""

from collections.abc import Callable

import numpy as np

from qcnb.arrays import FloatArray
from qcnb.jit import compile_kernel

MEMORY = 6
_MAX_BACKTRACKS = 12
_MIN_CURVATURE = 1e-20


def minimise_lbfgs(
    energy: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    *,
    tolerance: float,
    max_steps: int,
) -> tuple[FloatArray, bool]:
    """Return a minimiser of `energy`, and whether it converged within `max_steps`.

    It has converged when the relative decrease over three steps is at most `tolerance`. A NaN or
    infinite energy never converges.
    """
    x = start
    value, gradient = energy(x)
    steps, gradient_changes = np.empty((2, MEMORY, x.size), x.dtype)
    curvatures = np.empty(MEMORY)
    pair_count, scale = 0, 1.0
    values = [value]
    for _ in range(max_steps):
        step = _compute_direction(gradient, steps, gradient_changes, curvatures, pair_count, scale)
        slope = float(gradient @ step)
        for _ in range(_MAX_BACKTRACKS):
            trial = x + step
            new_value, new_gradient = energy(trial)
            if new_value <= value + 1e-4 * slope:
                break
            # The minimum of the parabola through both values and the slope, safeguarded.
            shrink = min(0.5, max(0.1, -slope / (2 * (new_value - value - slope))))
            step, slope = step * shrink, slope * shrink
        else:
            # If the values are finite, the remaining decrease is below the rounding error.
            return x, bool(np.isfinite(value + new_value + slope))
        slot = pair_count % MEMORY
        curvature, squared_change = _store_pair(
            step, gradient, new_gradient, steps[slot], gradient_changes[slot]
        )
        if curvature > _MIN_CURVATURE:
            curvatures[slot] = curvature
            pair_count, scale = pair_count + 1, curvature / squared_change
        x, value, gradient = trial, new_value, new_gradient
        values.append(value)
        if len(values) > 3 and values[-4] - value <= tolerance * value:
            return x, bool(np.isfinite(value))
    return x, False


@compile_kernel
def _store_pair(
    step: FloatArray,
    gradient: FloatArray,
    new_gradient: FloatArray,
    stored_step: FloatArray,
    stored_change: FloatArray,
) -> tuple[float, float]:
    """Store s = `step` and the gradient change y if s . y is positive; return s . y and y . y."""
    change = new_gradient - gradient
    curvature = _compute_dot(step, change)
    if curvature > _MIN_CURVATURE:
        for i in range(len(step)):
            stored_step[i], stored_change[i] = step[i], change[i]
    return curvature, _compute_dot(change, change)


@compile_kernel
def _compute_direction(
    gradient: FloatArray,
    steps: FloatArray,
    gradient_changes: FloatArray,
    curvatures: FloatArray,
    pair_count: int,
    scale: float,
) -> FloatArray:
    """Apply the inverse Hessian estimate to the negative gradient, by the two-loop recursion."""
    real = gradient.dtype.type
    direction = -gradient
    oldest = max(0, pair_count - MEMORY)
    alphas = np.empty(MEMORY)
    for index in range(pair_count - 1, oldest - 1, -1):
        slot = index % MEMORY
        alphas[slot] = _compute_dot(steps[slot], direction) / curvatures[slot]
        _add_scaled(direction, real(-alphas[slot]), gradient_changes[slot])
    direction *= real(scale)
    for index in range(oldest, pair_count):
        slot = index % MEMORY
        factor = alphas[slot] - _compute_dot(gradient_changes[slot], direction) / curvatures[slot]
        _add_scaled(direction, real(factor), steps[slot])
    return direction


@compile_kernel
def _compute_dot(first: FloatArray, second: FloatArray) -> float:
    total = first.dtype.type(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)


@compile_kernel
def _add_scaled(total: FloatArray, factor: np.floating, term: FloatArray) -> None:
    for i in range(len(total)):
        total[i] += factor * term[i]

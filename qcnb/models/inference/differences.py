"""Adjusted differences in μ, displacement, landmarks and measurements, from one linear model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from qcnb.arrays import BoolArray, ComplexArray
from qcnb.geometry import rms_radius
from qcnb.models.features.cephalometry import get_matched_points, measurements
from qcnb.models.features.patches import Patches
from qcnb.models.inference.anatomy import compute_anatomy_mask, use_mean_image
from qcnb.models.inference.design_matrix import DesignMatrix, build_design_matrix
from qcnb.models.inference.linear_model import LinearFit, fit_linear_model
from qcnb.models.inference.superimposition import fit_poses, select_stable_landmarks
from qcnb.models.validation.metrics import SIGNIFICANCE_LEVEL
from qcnb.progress import Progress
from qcnb.study import get_matched_names, get_mesh, get_reference_points

_MU_PATCH_SIDE = 2
_DISPLACEMENT_PATCHES_PER_RADIUS = 16
_MAX_PATCH_VALUES = 8_000_000
"""The limit on subjects x patches, 64 MB. Patches grow to keep it."""


class _Superimposition(NamedTuple):
    """Each subject's landmarks, and its pose relative to the least-squares fit to the reference."""

    points: ComplexArray
    scales: ComplexArray
    shifts: ComplexArray
    is_stable: BoolArray
    attrs: dict[str, Any]


def difference_map(
    study: xr.Dataset,
    covariates: Sequence[str] | None = None,
    outcome: str | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Test where mean μ differs between the groups, or changes with an outcome.

    The anatomy is tested in squares of 2 x 2 vertices, or larger ones in a very large study. If
    shape is unrelated to the effect given the covariates, the probability of any `p_value` of
    0.05 or less is at most 5%.

    Parameters
    ----------
    study : xarray.Dataset
    covariates : list of str, optional
        The covariates to adjust for. None: those of the confounding check. ``[]``: unadjusted.
    outcome : str, optional
        A numeric column to test instead of the group. Differences are then from its lower to its
        upper quartile.
    permutations, seed : int
        The number of permutations, and their random seed.
    progress : callable, optional
        Called with ``(done, total)``.

    Returns
    -------
    xarray.Dataset
        On the study's (y, x) grid, NaN outside the anatomy: `difference` (complex; cases minus
        controls), Hotelling's `t_squared`, the family-wise `p_value`, and `significant` at 5%.
        ``attrs["covariates"]`` lists the covariates and ``attrs["adjustment"]`` describes them.
        `p_value` is NaN everywhere if a covariate is collinear with the effect.

    Examples
    --------
    >>> difference_map(study, ["age"])["significant"].any()  # doctest: +SKIP
    """
    design = build_design_matrix(study, covariates, outcome)
    patches = _make_patches(study, design, _MU_PATCH_SIDE)
    mu = patches.read_means(study, "mu", design.rows)
    fit = fit_linear_model(design, mu, permutations=permutations, seed=seed, progress=progress)
    return _build_map(patches, fit, design.attrs | {"permutations": permutations})


def compare_shapes(
    study: xr.Dataset,
    covariates: Sequence[str] | None = None,
    outcome: str | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
) -> pd.DataFrame:
    """Test how far each landmark lies, in the mean case, from its position in the mean control.

    Position, rotation and size are removed by a fit to the landmarks that differ least, so that a
    local difference is not spread over the others.

    Parameters
    ----------
    study, covariates, outcome, permutations, seed
        As in `difference_map`.

    Returns
    -------
    pandas.DataFrame
        By matched landmark: `dx` (positive forward), `dy` (positive down), `distance`, the
        family-wise `p_value`, `significant`, `stable` (used for the fit), and the mean control's
        `x` and `y` in grid coordinates. ``attrs["unit"]`` is "mm", or "% of size" (RMS radius) if
        no subject has a scale. The other attributes are those of `difference_map`.

    Examples
    --------
    >>> compare_shapes(study).nlargest(3, "distance")  # doctest: +SKIP
    """
    design = build_design_matrix(study, covariates, outcome)
    frame = _superimpose(study, design)
    fit, control = _fit_positions(design, frame, frame.points, permutations=permutations, seed=seed)
    difference = fit.coefficient * frame.attrs["unit_per_pixel"]
    columns = {"dx": difference.real, "dy": difference.imag, "distance": np.abs(difference)}
    columns |= {"p_value": fit.p_value, "significant": fit.p_value <= SIGNIFICANCE_LEVEL}
    columns |= {"stable": frame.is_stable, "x": control.real, "y": control.imag}
    table = pd.DataFrame(columns, pd.Index(get_matched_names(study), name="landmark"))
    table.attrs = design.attrs | frame.attrs | {"permutations": permutations}
    return table


def compare_displacements(
    study: xr.Dataset,
    covariates: Sequence[str] | None = None,
    outcome: str | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
) -> xr.Dataset:
    """Test the difference in position at every point of the anatomy, as `compare_shapes` does.

    Parameters
    ----------
    study, covariates, outcome, permutations, seed
        As in `difference_map`.

    Returns
    -------
    xarray.Dataset
        The variables of `difference_map`, with `difference` as dx + i dy in ``attrs["unit"]``, and
        `control`: the displacement from each vertex to the mean control, in grid coordinates.
    """
    design = build_design_matrix(study, covariates, outcome)
    frame, mesh = _superimpose(study, design), get_mesh(study)
    cells_per_radius = rms_radius(get_reference_points(study)) / mesh.cell
    side = max(1, round(cells_per_radius / _DISPLACEMENT_PATCHES_PER_RADIUS))
    patches = _make_patches(study, design, side)
    positions = patches.read_means(study, "displacement", design.rows)
    positions += patches.centres
    fit, control = _fit_positions(design, frame, positions, permutations=permutations, seed=seed)
    fit = fit._replace(coefficient=fit.coefficient * frame.attrs["unit_per_pixel"])
    result = _build_map(patches, fit, design.attrs | frame.attrs | {"permutations": permutations})
    return result.assign(control=patches.to_grid(control - patches.centres))


def compare_measurements(
    study: xr.Dataset,
    covariates: Sequence[str] | None = None,
    outcome: str | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
) -> pd.DataFrame:
    """Test the difference in each conventional cephalometric measurement.

    Parameters
    ----------
    study, covariates, outcome, permutations, seed
        As in `difference_map`.

    Returns
    -------
    pandas.DataFrame
        By measurement: `unit`, the adjusted `difference`, its 95% interval `low` to `high`, and
        `p_value`. The p-value is corrected for the number of measurements; the interval is not.
    """
    design = build_design_matrix(study, covariates, outcome)
    in_mm = bool(np.isfinite(study.variables["mm_per_pixel"].values[design.rows]).all())
    values = measurements(study, in_mm=in_mm).iloc[design.rows].dropna(axis=1)
    fit = fit_linear_model(design, values.to_numpy(float), permutations=permutations, seed=seed)
    margin = special.stdtrit(fit.degrees_of_freedom, 0.975) * fit.standard_error
    if design.attrs["collinear"]:
        margin[:] = np.nan
    columns = {
        "unit": [values.attrs["units"][name] for name in values],
        "difference": fit.coefficient,
    }
    columns |= {"low": fit.coefficient - margin, "high": fit.coefficient + margin}
    table = pd.DataFrame(columns | {"p_value": fit.p_value}, values.columns.rename("measurement"))
    table.attrs = design.attrs | {"permutations": permutations}
    return table


def _make_patches(study: xr.Dataset, design: DesignMatrix, min_side: int) -> Patches:
    study = use_mean_image(study)
    mask = compute_anatomy_mask(study)
    side = int(np.ceil(np.sqrt(len(design.rows) * mask.sum() / _MAX_PATCH_VALUES)))
    # The mask fills the mean image's holes, which `Patches` would exclude again.
    grid = study.drop_vars("reference_film", errors="ignore")
    return Patches(grid, max(min_side, side), within=mask)


def _build_map(patches: Patches, fit: LinearFit, attrs: dict[str, Any]) -> xr.Dataset:
    p_value = patches.to_grid(fit.p_value)
    variables = {
        "difference": patches.to_grid(fit.coefficient),
        "t_squared": patches.to_grid(fit.t_squared),
        "p_value": p_value,
        "significant": p_value <= SIGNIFICANCE_LEVEL,
    }
    # netCDF attributes cannot be dicts, and `adjustment` has the same counts.
    attrs = {name: value for name, value in attrs.items() if name != "missing"}
    return xr.Dataset(variables, attrs=attrs | {"patch_side": patches.side})


def _superimpose(study: xr.Dataset, design: DesignMatrix) -> _Superimposition:
    original = get_matched_points(study)[design.rows]
    pose_scales, pose_shifts = fit_poses(get_reference_points(study), original)
    points = (original - pose_shifts) / pose_scales
    mean, fit = points.mean(axis=0), fit_linear_model(design, points, permutations=19)
    is_stable = select_stable_landmarks(mean, fit.coefficient, fit.standard_error)
    scales, shifts = fit_poses(mean[is_stable], points[:, is_stable])
    mm_per_pixel = study.variables["mm_per_pixel"].values[design.rows]
    subject_scales = mm_per_pixel * np.abs(pose_scales * scales)[:, 0]
    attrs = {"unit": "% of size", "unit_per_pixel": 100 / rms_radius(mean)}
    if np.isfinite(subject_scales).any():
        attrs = {"unit": "mm", "unit_per_pixel": float(np.nanmean(subject_scales))}
    return _Superimposition(points, scales, shifts, is_stable, attrs)


def _fit_positions(
    design: DesignMatrix, frame: _Superimposition, positions: ComplexArray, **options: Any
) -> tuple[LinearFit, ComplexArray]:
    """Return the fit of `positions` after superimposition, and the positions at effect 0.

    The stable landmarks were selected using the effect, which could inflate the error rate. So no
    p-value is below the smallest one of the least-squares superimposition, which does not use it.
    """
    superimposed = positions - frame.shifts.astype(positions.dtype)
    superimposed /= frame.scales
    fit = fit_linear_model(design, superimposed, **options)
    control = superimposed.mean(axis=0) - design.effect.mean() * fit.coefficient
    if not frame.is_stable.all():
        min_p_value = fit_linear_model(design, positions, **options).p_value.min()
        fit = fit._replace(p_value=np.maximum(fit.p_value, min_p_value))
    return fit, control

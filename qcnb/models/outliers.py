"""Detecting a new subject that lies outside the range of a model's training subjects."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import ComplexArray, FloatArray, IndexArray
from qcnb.models.features.cephalometry import compute_centroid_sizes, compute_landmark_shapes
from qcnb.models.features.patches import make_field_patches
from qcnb.study import get_matched_names

GLOBAL_REASONS = (
    "μ is far from the mean",
    "the image matches the reference poorly",
    "the head is larger, or the scale wrong",
    "the head is smaller, or the scale wrong",
)
"""The reason for each of the first statistics. One statistic for each landmark follows them."""
SIZE_STATISTICS = slice(2, 4)
GLOBAL_MARGIN, LANDMARK_MARGIN = 0.25, 1.0
"""Standard deviations beyond the training maximum. Landmarks get more, as they are many tests."""


class OutlierLimits(NamedTuple):
    """The training means of the shape and of μ, and the limit of each statistic (NaN: none)."""

    usual_shape: ComplexArray
    usual_mu: ComplexArray
    usual_limit: FloatArray


def fit_outlier_limits(study: xr.Dataset, rows: IndexArray, *, in_mm: bool) -> OutlierLimits:
    """Return the limits for the training subjects `rows`."""
    shapes, mu = _read_shapes_and_mu(study, rows)
    mean_shape, mean_mu = shapes.mean(axis=0), mu.mean(axis=0)
    # A deviation from the leave-one-out mean is comparable with that of a new subject.
    factor = len(rows) / (len(rows) - 1)
    deviations = (shapes - mean_shape) * factor, (mu - mean_mu) * factor
    statistics = np.ma.masked_invalid(_compute_statistics(study, rows, *deviations))
    margins = np.repeat([GLOBAL_MARGIN, LANDMARK_MARGIN], [len(GLOBAL_REASONS), len(mean_shape)])
    limits = (statistics.max(axis=0) + margins * statistics.std(axis=0)).filled(np.nan)
    if not in_mm:
        limits[SIZE_STATISTICS] = np.nan
    return OutlierLimits(mean_shape, mean_mu, limits)


def find_outlier_reasons(limits: OutlierLimits, study: xr.Dataset) -> list[str]:
    """Return for each subject of `study` the limits that it exceeds, as text; "" if none."""
    rows = np.arange(study.sizes["subject"])
    shapes, mu = _read_shapes_and_mu(study, rows)
    statistics = _compute_statistics(study, rows, shapes - limits.usual_shape, mu - limits.usual_mu)
    # A NaN statistic, such as the similarity of a blank image, counts as exceeding its limit.
    is_outlier = np.isfinite(limits.usual_limit) & ~(statistics <= limits.usual_limit + 1e-6)
    # The scale is optional for a model that does not use it.
    is_outlier[np.isnan(study.variables["mm_per_pixel"].values), SIZE_STATISTICS] = False
    landmarks, texts = get_matched_names(study), []
    for global_mask, landmark_mask in zip(
        *np.hsplit(is_outlier, [len(GLOBAL_REASONS)]), strict=True
    ):
        reasons = list(np.array(GLOBAL_REASONS)[global_mask])
        if landmark_mask.any():
            reasons.insert(0, f"unusual position of {', '.join(landmarks[landmark_mask])}")
        texts.append("; ".join(reasons))
    return texts


def compute_traits(
    limits: OutlierLimits, study: xr.Dataset, rows: IndexArray, *, leave_one_out: bool
) -> pd.DataFrame:
    """Return signed traits of `rows` by name. `leave_one_out` is for the training subjects."""
    shapes, mu = _read_shapes_and_mu(study, rows)
    factor = len(rows) / (len(rows) - 1) if leave_one_out else 1
    deviations = shapes - limits.usual_shape, (mu - limits.usual_mu) * factor
    statistics = _compute_statistics(study, rows, *deviations)
    traits = dict(zip(("distortion", "image mismatch", "head size"), statistics.T, strict=False))
    for name, deviation in zip(get_matched_names(study), deviations[0].T, strict=True):
        traits |= {f"x of {name}": deviation.real, f"y of {name}": deviation.imag}
    return pd.DataFrame(traits)


def _read_shapes_and_mu(study: xr.Dataset, rows: IndexArray) -> tuple[ComplexArray, ComplexArray]:
    mu = make_field_patches(study).read_means(study, "mu", rows)
    return compute_landmark_shapes(study, rows), mu


def _compute_statistics(
    study: xr.Dataset, rows: IndexArray, shape_deviations: ComplexArray, mu_deviations: ComplexArray
) -> FloatArray:
    """Return (subject, statistic); a larger value is more unusual."""
    log_size = np.log(compute_centroid_sizes(study) * study.variables["mm_per_pixel"].values)[rows]
    mismatch = 1 - study.variables["similarity_after"].values[rows]
    distortion = np.sqrt(np.mean(np.abs(mu_deviations) ** 2, axis=1))
    return np.column_stack([distortion, mismatch, log_size, -log_size, np.abs(shape_deviations)])

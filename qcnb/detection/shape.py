"""The Gaussian shape prior, and its posterior given weighted candidate positions."""

import numpy as np
from numpy.linalg import inv

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.detection.features import Pose
from qcnb.errors import InputError
from qcnb.geometry import Similarity, as_complex, as_xy, fit_similarity, rms_radius

MIN_POINT_COUNT = 3  # The fewest points that fix a pose and a facing.
# The smooth part of the prior: the SD and correlation length of each Gaussian kernel.
KERNELS = ((0.049, 0.5), (0.028, 0.12))
AFFINE_SD, INDEPENDENT_SD = 0.04, 0.011
KERNEL_WEIGHT = 8  # The kernels count as this many tracings.
MISSING = complex(np.nan, np.nan)
KNOWN_SD = 0.002
DAMPING = 0.6


def _fit_reweighted_similarity(source: ComplexArray, target: ComplexArray) -> Similarity:
    """Fit a similarity to the finite pairs, with Cauchy weights against misplaced points."""
    present = np.isfinite(source + target)
    source, target = source[present], target[present]
    weights, tolerance = np.ones(len(source)), 0.2 * rms_radius(target)
    for _ in range(6):
        source_mean, target_mean = np.average([source, target], axis=1, weights=weights)
        weighted = weights * (source - source_mean)
        scale = np.vdot(weighted, target - target_mean) / np.vdot(weighted, source - source_mean)
        similarity = Similarity(complex(scale), complex(target_mean - scale * source_mean))
        weights = 1 / (1 + (abs(similarity(source) - target) / tolerance) ** 2)
    return similarity


def fit_both_facings(mean_shape: ComplexArray, points: ComplexArray) -> list[Pose]:
    """Return the unmirrored and the mirrored pose that map `mean_shape` to the finite `points`."""
    return [
        Pose(*_fit_reweighted_similarity(shape, points), mirrored)
        for shape, mirrored in ((mean_shape, False), (-mean_shape.conj(), True))
    ]


def fit_pose(mean_shape: ComplexArray, points: ComplexArray) -> Pose:
    """Return the pose that maps `mean_shape` nearest to the finite `points`, in either facing."""
    poses = fit_both_facings(mean_shape, points)
    # Nearly collinear points fit both facings: the upright, then the unmirrored pose is preferred.
    costs = [
        np.nanmean(abs(pose.to_image(mean_shape) - points)) / np.nanstd(points)
        + 0.05 * abs(pose.tilt)
        + 0.05 * pose.mirrored
        for pose in poses
    ]
    return poses[np.argmin(costs)]


def align_tracings(tracings: ComplexArray) -> tuple[ComplexArray, list[Pose]]:
    """Return the mean shape of `tracings`, which have NaN for missing points, and their poses.

    The mean shape has the facing of most tracings, and their mean rotation.
    """
    present = np.isfinite(tracings)
    mean_shape: ComplexArray = tracings[present.sum(axis=1).argmax()]
    for iteration in range(len(tracings) + 3):
        usable = (present & np.isfinite(mean_shape)).sum(axis=1) >= MIN_POINT_COUNT
        aligned = np.array([fit_pose(mean_shape, row).to_model(row) for row in tracings[usable]])
        counts = present[usable].sum(axis=0)
        mean_shape = np.nansum(aligned, axis=0) / np.maximum(counts, 1)
        mean_shape[counts == 0] = np.nan
        mean_shape = (mean_shape - np.nanmean(mean_shape)) / np.nanstd(mean_shape)
        if usable.all() and iteration >= 2:
            break
    else:
        raise InputError(
            f"{(~usable).sum()} tracings share fewer than {MIN_POINT_COUNT} landmarks with the "
            "others, so they cannot be aligned. Trace all landmarks on one image."
        )
    if np.mean([fit_pose(mean_shape, row).mirrored for row in tracings]) > 0.5:
        mean_shape = -mean_shape.conj()
    angles = np.array([fit_pose(mean_shape, row).tilt for row in tracings])
    mean_shape = mean_shape * np.exp(1j * np.angle(np.exp(1j * angles).sum()))
    return mean_shape, [fit_pose(mean_shape, row) for row in tracings]


def fit_prior(
    shapes: ComplexArray, weights: FloatArray, tracing_count: int
) -> tuple[ComplexArray, FloatArray]:
    """Return the mean of `shapes`, and the precision of their coordinates (x0, y0, x1, ...).

    The sample covariance is shrunk towards smooth kernels, less as `tracing_count` grows.
    """
    reference = np.average(shapes, axis=0, weights=weights)
    reference = (reference - reference.mean()) / rms_radius(reference)
    aligned = np.array([fit_similarity(reference, shape).inverse(shape) for shape in shapes])
    mean = np.average(aligned, axis=0, weights=weights)
    deviations = as_xy(aligned - mean).reshape(len(shapes), -1)
    covariance = (deviations.T * weights) @ deviations / weights.sum()
    distances = abs(mean[:, None] - mean)
    kernel = AFFINE_SD**2 * np.outer(mean, mean.conj()).real + INDEPENDENT_SD**2 * np.eye(len(mean))
    for sd, length in KERNELS:
        kernel += sd**2 * np.exp(-0.5 * (distances / length) ** 2)
    shrinkage = KERNEL_WEIGHT / (KERNEL_WEIGHT + tracing_count - 1)
    covariance += shrinkage * (np.kron(kernel, np.eye(2)) - covariance)
    # Unit variance along the four similarity directions leaves the pose free.
    ones = np.ones_like(mean)
    similarities = as_xy(np.array([mean, 1j * mean, ones, 1j * ones])).reshape(4, -1)
    return mean, inv(covariance + similarities.T @ similarities)


def _compute_moments(points: FloatArray, log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each landmark's weighted mean, as a column vector, and covariance."""
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))[:, None]
    weights /= weights.sum(axis=2, keepdims=True)
    mean = weights @ points
    centred = points - mean
    return mean.mT, (centred.mT * weights) @ centred


def compute_posterior(
    precision: FloatArray,
    candidates: ComplexArray,
    log_likelihoods: FloatArray,
    bandwidth: float,
    known: ComplexArray,
    iteration_count: int = 6,
) -> tuple[ComplexArray, FloatArray]:
    """Return each landmark's posterior mean and RMS spread, by expectation propagation.

    Positions are offsets from the prior's mean. A landmark's likelihood is a mixture of Gaussians
    of SD `bandwidth` at its row of `candidates`, or a point mass where `known` is finite.
    """
    count, identity = len(candidates), np.eye(2)
    diagonal, free = np.arange(count), np.isnan(known)[:, None, None]
    points = as_xy(candidates)
    # Each likelihood is approximated by a Gaussian site, held as its natural parameters.
    mean, covariance = _compute_moments(points, np.zeros(candidates.shape))
    site_precision = np.where(
        free, inv(covariance + 9 * bandwidth**2 * identity), identity / KNOWN_SD**2
    )
    site_shift = site_precision @ np.where(free, mean, as_xy(np.nan_to_num(known))[..., None])
    for _ in range(iteration_count):
        joint = precision.reshape(count, 2, count, 2).copy()
        joint[diagonal, :, diagonal] += site_precision
        joint = inv(joint.reshape(precision.shape))
        marginal_precision = inv(joint.reshape(count, 2, count, 2)[diagonal, :, diagonal])
        marginal_mean = (joint @ site_shift.ravel()).reshape(count, 2, 1)
        # The cavity distribution is the prediction of a landmark from all the others.
        cavity_precision = marginal_precision - site_precision
        cavity_shift = marginal_precision @ marginal_mean - site_shift
        cavity_covariance = inv(cavity_precision)
        cavity_mean = cavity_covariance @ cavity_shift
        innovation_precision = inv(cavity_covariance + bandwidth**2 * identity)
        innovations = points - cavity_mean.mT
        distances = np.einsum("lki,lki->lk", innovations @ innovation_precision, innovations)
        mean, covariance = _compute_moments(innovations, log_likelihoods - distances / 2)
        gain = cavity_covariance @ innovation_precision
        mean = cavity_mean + gain @ mean
        covariance = bandwidth**2 * gain + gain @ covariance @ gain.mT
        # A multimodal likelihood can give a negative precision, which is clipped.
        values, vectors = np.linalg.eigh(inv(covariance) - cavity_precision)
        new_precision = (vectors * np.maximum(values, 1)[:, None]) @ vectors.mT
        new_shift = (new_precision + cavity_precision) @ mean - cavity_shift
        site_precision += DAMPING * free * (new_precision - site_precision)
        site_shift += DAMPING * free * (new_shift - site_shift)
    positions = np.where(np.isnan(known), as_complex(mean[..., 0]), known)
    return positions, np.sqrt(np.trace(covariance, axis1=1, axis2=2))

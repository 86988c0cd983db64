"""`fit_detector`: validation of the input, and the order of the training steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import BoolArray, ComplexArray, FloatArray, IndexArray
from qcnb.detection.calibration import (
    FOLD_COUNT,
    FOLD_STEPS,
    calibrate_errors,
    calibrate_threshold,
    compute_outlier_ratios,
    cross_validate,
    estimate_without_tracing,
)
from qcnb.detection.cascade import run_cascade
from qcnb.detection.detector import (
    Detector,
    compute_spreads,
    convert_points,
    locate_in_either_polarity,
)
from qcnb.detection.search import list_angles
from qcnb.detection.self_training import (
    ROUND_COUNT,
    erase_points,
    load_pyramid,
    make_sample,
    self_train,
)
from qcnb.detection.shape import MIN_POINT_COUNT, MISSING, align_tracings
from qcnb.errors import InputError, format_list
from qcnb.geometry import as_xy
from qcnb.progress import Progress, make_step_counter
from qcnb.threads import limit_blas_threads

MAX_LANDMARKS = 500
MAX_TRACED, MAX_UNTRACED = 200, 40  # The images whose features are in memory, about 1 MB each.
CALIBRATION_COUNT = 14  # Untraced images on which the typical spreads are measured.
MIN_TRACING_RADIUS = 4  # Pixels.


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingResult:
    """A detector, and the cross-validation of the tracings that trained it.

    Attributes
    ----------
    detector : Detector
        The detector.
    residuals : ndarray of shape (image_count, landmark_count, 2)
        The out-of-fold detection minus the traced point, in that image's pixels. NaN where a
        point is not traced, or is traced on no image of another fold.
    landmark_errors : ndarray of shape (landmark_count,)
        The mean length of each landmark's `residuals`. NaN with one traced image.
    outlier_points : ndarray of bool, shape (image_count, landmark_count)
        The traced points that disagree with the other tracings. Training treats them as missing.
        Needs at least four tracings.
    outlier_tracings : ndarray of int
        The indices of the images that have such points, the largest disagreement first.
    untraced_count : int
        The number of untraced images that self-training used.
    """

    detector: Detector
    residuals: FloatArray
    landmark_errors: FloatArray
    outlier_points: BoolArray
    outlier_tracings: IndexArray
    untraced_count: int


def _validate_tracings(tracings: ArrayLike, image_count: int) -> tuple[ComplexArray, BoolArray]:
    """Return `tracings` as complex numbers, and which have enough points to count as traced."""
    shape = np.shape(tracings)
    if len(shape) != 3 or shape[::2] != (image_count, 2):
        raise InputError(
            f"tracings has shape {shape}. For {image_count} images, pass an array of shape "
            f"({image_count}, landmark_count, 2), with NaN for the points that are not traced."
        )
    if not MIN_POINT_COUNT <= shape[1] <= MAX_LANDMARKS:
        raise InputError(
            f"tracings has {shape[1]} landmarks. A detector needs from {MIN_POINT_COUNT} to "
            f"{MAX_LANDMARKS}."
        )
    points = convert_points(tracings, "tracings")
    traced = np.isfinite(points).sum(axis=1) >= MIN_POINT_COUNT
    if not traced.any():
        raise InputError(
            f"No image has {MIN_POINT_COUNT} or more traced landmarks. Trace at least one image."
        )
    if len(absent := np.flatnonzero(np.isnan(points[traced]).all(axis=0))):
        raise InputError(
            f"The landmarks at index {format_list(map(str, absent), quote='')} are traced on no "
            f"image that has {MIN_POINT_COUNT} or more points. Trace them, or leave them out."
        )
    for index in np.flatnonzero(traced):
        if (radius := np.nanstd(points[index])) < MIN_TRACING_RADIUS:
            raise InputError(
                f"The tracing at index {index} has an RMS radius of {radius:.3g} pixels, below "
                f"the minimum of {MIN_TRACING_RADIUS}. Give the coordinates in pixels."
            )
    return points, traced


def _subsample(indices: IndexArray, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced `indices`."""
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).astype(int)]


@limit_blas_threads()
def fit_detector(
    images: Sequence[ArrayLike], tracings: ArrayLike, *, progress: Progress | None = None
) -> TrainingResult:
    """Train a landmark detector on traced images, and on untraced ones by self-training.

    Parameters
    ----------
    images : sequence of 2-D arrays
        Grey images of any sizes and ranges, with square pixels. Only ``len(images)`` and
        ``images[index]`` are used and no image is kept, so the sequence can load on demand. Every
        traced image is read, and at most 54 untraced ones. An image may be read several times.
    tracings : array of shape (image_count, landmark_count, 2)
        The (x, y) pixel coordinates of 3 to 500 landmarks, NaN where a point is not traced. An
        image with fewer than three points counts as untraced. Objects may face either way.
    progress : callable, optional
        Called with the number of finished steps and their total. It may raise to cancel.

    Returns
    -------
    TrainingResult
        The detector, the cross-validated errors, and the tracings that disagree with the rest.

    Raises
    ------
    InputError
        If an image or tracing is invalid, or a landmark is traced on no image.

    Examples
    --------
    >>> from qcnb.detection import detect_points
    >>> image = np.zeros((120, 140))
    >>> image[30:90, 40:60] = image[70:90, 40:100] = 1
    >>> corners = [[40, 30], [60, 70], [100, 90], [40, 90]]
    >>> detector = fit_detector([image], [corners]).detector
    >>> detect_points(detector, np.roll(image, 15, axis=1)).points.round()[0]
    array([55., 30.])
    """
    points, is_traced = _validate_tracings(tracings, len(images))
    all_traced = np.flatnonzero(is_traced)
    mean_shape, pose_list = align_tracings(points[is_traced])
    poses = dict(zip(all_traced.tolist(), pose_list, strict=True))
    # The first tracing of each landmark is always used, because some landmarks may be rare.
    first_indices = all_traced[np.isfinite(points[is_traced]).argmax(axis=0)]
    used = np.union1d(_subsample(all_traced, MAX_TRACED), first_indices)
    untraced = _subsample(np.flatnonzero(~is_traced), MAX_UNTRACED)
    # In a large cohort, most of these are not among the images that train the detector.
    calibration = _subsample(np.flatnonzero(~is_traced)[1:-1], CALIBRATION_COUNT)
    unknown = np.full(len(mean_shape), MISSING)
    step_count = len(all_traced) + len(calibration) + ROUND_COUNT * (len(used) + len(untraced))
    step_count += FOLD_STEPS * (min(len(used), FOLD_COUNT) + 1)
    count_step = make_step_counter(progress, step_count)

    def count_steps(count: int) -> None:
        for _ in range(count):
            count_step()

    samples, relative_radii = {}, []
    for index in used.tolist():
        pyramid = load_pyramid(images, index, points[index])
        samples[index] = make_sample(pyramid, poses[index], mean_shape, points[index])
        relative_radii.append(abs(poses[index].scale) / np.sqrt(pyramid[0].size))
        count_step()
    residuals = np.full(points.shape, MISSING)
    residuals[used], spreads = cross_validate(list(samples.values()), count_steps)
    radii = np.ones((len(points), 1))
    radii[is_traced, 0] = [abs(pose.scale) for pose in pose_list]
    ratios = compute_outlier_ratios(abs(residuals) / radii)
    distances = abs(residuals) / radii / np.maximum(ratios, 1)  # Outliers count at their limit.

    # Outliers are detected like missing points. With many of them, no point of a tracing is used.
    rejected = ratios > 1
    rejected[3 * rejected.sum(axis=1) > np.isfinite(points).sum(axis=1)] = True
    inlier_points = np.where(rejected, MISSING, points)
    samples = {
        index: erase_points(sample, inlier_points[index], mean_shape)
        for index, sample in samples.items()
        if not rejected[index].all() or rejected[used].all()
    }
    settings = {
        "search_angles": list_angles([poses[index] for index in samples]),
        "relative_radius": float(np.quantile(relative_radii, 0.25)),
        "symmetric": False,
        "landmark_errors": spreads,
        "typical_spreads": spreads,
    }
    count_steps(ROUND_COUNT * (len(used) - len(samples)))
    detector, detected = self_train(settings, images, inlier_points, samples, untraced, count_steps)
    observed, object_scores = [], []
    for index in calibration.tolist():
        pyramid = load_pyramid(images, index, unknown)
        score, features, _ = locate_in_either_polarity(detector, pyramid)
        if features is not None and score >= detector.min_score:
            object_scores.append(score)
            observed.append(compute_spreads(run_cascade(detector, features, unknown)))
        count_step()
    if 2 * len(observed) >= CALIBRATION_COUNT:
        spreads = np.mean(observed, axis=0)
    detector = replace(
        detector,
        landmark_errors=calibrate_errors(distances, spreads),
        typical_spreads=spreads,
        min_score=calibrate_threshold(detector, object_scores),
    )
    count_steps(FOLD_STEPS)

    # Tracings beyond MAX_TRACED are unseen, so the final detector validates them.
    for index in np.setdiff1d(all_traced, used).tolist():
        pyramid = load_pyramid(images, index, points[index])
        sample = make_sample(pyramid, poses[index], mean_shape, points[index])
        shape = estimate_without_tracing(detector, sample)[-1].shape
        residuals[index] = poses[index].to_image(shape) - points[index]
        ratios[index] = compute_outlier_ratios((abs(residuals) / radii)[[*used, index]])[-1]
        count_step()
    worst_first = np.argsort(-ratios.max(axis=1), kind="stable")
    return TrainingResult(
        detector=detector,
        residuals=as_xy(np.where(np.isnan(residuals), MISSING, residuals)),
        landmark_errors=np.ma.masked_invalid(abs(residuals)).mean(axis=0).filled(np.nan),
        outlier_points=ratios > 1,
        outlier_tracings=worst_first[: (ratios > 1).any(axis=1).sum()],
        untraced_count=len(detected),
    )

"""The trained detector, and detection on one image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.detection.cascade import Cascade, Estimate, run_cascade
from qcnb.detection.features import Features, Pose, build_pyramid, compute_features
from qcnb.detection.search import list_radii, measure_pose_distance, score_pose, search_poses
from qcnb.detection.shape import MISSING, fit_both_facings
from qcnb.errors import InputError
from qcnb.geometry import as_complex, as_xy, fit_similarity
from qcnb.threads import limit_blas_threads

MAX_DOUBT = 1.3
MIRROR_PENALTY = 0.05  # Fraction of the score, so that a tie selects the commoner facing.
NEGATIVE_MARGIN = 1.25  # Factor by which an inverted image must exceed the score and the threshold.


class ObjectNotFoundError(InputError):
    """No region of the image resembles the object on which the detector was trained."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Detector(Cascade):
    """A trained landmark detector: numeric arrays and scalars only, and no image.

    ``Detector(**vars(detector))`` rebuilds it. Lengths are in RMS radii of the landmarks, and a
    score is about 1 on a training image and 0 on a random region.

    Attributes
    ----------
    mean_shape : ndarray of shape (landmark_count, 2)
        The mean of the aligned shapes.
    shape_precision : ndarray of shape (2 * landmark_count, 2 * landmark_count)
        The inverse covariance of the shape prior.
    coarse_templates, fine_templates : ndarray of shape (landmark_count, weight_count)
        Each landmark's linear discriminants. The two have different weight counts.
    regressors : ndarray of shape (2, landmark_count, weight_count, 2)
        For each regression stage and landmark, the map from a descriptor to an offset.
    tracing_count : int
        The number of tracings that it was trained on.
    search_templates : ndarray of shape (angle_count, weight_count)
        The linear discriminants of the whole object.
    search_angles : ndarray of shape (angle_count,)
        Their tilts, in radians.
    relative_radius : float
        The training objects' radius over the square root of their images' area.
    symmetric : bool
        Whether the object resembles its reflection, as a frontal face does. It is then never
        detected as mirrored, which would exchange its left and right landmarks.
    min_score, typical_score : float
        The score below which an image has no object, and the expected score of an object.
    landmark_errors, typical_spreads : ndarray of shape (landmark_count,)
        Each landmark's expected error, and the posterior spread at which it holds.
    """

    search_templates: FloatArray
    search_angles: FloatArray
    relative_radius: float
    symmetric: bool
    min_score: float
    typical_score: float
    landmark_errors: FloatArray
    typical_spreads: FloatArray


class Detection(NamedTuple):
    """The landmarks of one image.

    Attributes
    ----------
    points : ndarray of shape (landmark_count, 2)
        The (x, y) pixel coordinates. Known points are returned unchanged.
    uncertainties : ndarray of shape (landmark_count,)
        The expected distance to the point that the tracer would place, in pixels. 0 if known.
    doubt : float
        The mean expected error of the detected points over that on a typical image, or half of
        the largest such ratio of one point if that is more. 0 if all points are known.
    doubtful : bool
        Whether `doubt` exceeds `MAX_DOUBT`, so that the image needs review.
    mirrored : bool
        Whether the object faces the other way than most of the traced ones.
    """

    points: FloatArray
    uncertainties: FloatArray
    doubt: float
    doubtful: bool
    mirrored: bool


def convert_points(points: ArrayLike, name: str) -> ComplexArray:
    """Return `points` as complex numbers, NaN where a coordinate is NaN."""
    xy = np.asarray(points, dtype=float)
    if np.isinf(xy).any():
        raise InputError(f"{name} has an infinite coordinate. Use NaN for a missing point.")
    return np.where(np.isnan(xy).any(axis=-1), np.nan, as_complex(np.nan_to_num(xy)))


def _convert_known(detector: Detector, known: ArrayLike | None) -> ComplexArray:
    shape = detector.mean_shape.shape
    if known is not None and np.shape(known) != shape:
        raise InputError(
            f"known has shape {np.shape(known)}, but the detector has {shape[0]} landmarks. "
            f"Pass an array of shape {shape}, with NaN for the points to detect."
        )
    return convert_points(np.full(shape, np.nan) if known is None else known, "known")


def _update_pose(pose: Pose, mean_shape: ComplexArray, shape: ComplexArray) -> Pose:
    """Return the pose of `shape`, which is in the model frame of `pose`."""
    reference = -mean_shape.conj() if pose.mirrored else mean_shape
    return Pose(*fit_similarity(reference, pose.to_image(shape)), pose.mirrored)


def compute_score(estimates: list[Estimate]) -> float:
    """Return the mean template score: about 1 on the training images, 0 on a random region."""
    return float(np.mean([estimate.scores for estimate in estimates[:2]]))


def _select_pose(
    detector: Detector, pyramid: list[FloatArray], poses: list[Pose], known: ComplexArray
) -> tuple[float, Features]:
    """Refine `poses` with the template stages, and return the best one's score and features."""
    mean_shape = as_complex(detector.mean_shape)

    def penalize_mirroring(score: float, pose: Pose) -> float:
        return score - abs(score) * MIRROR_PENALTY * pose.mirrored

    def refine_pose(pose: Pose) -> tuple[float, Pose]:
        features = compute_features(pyramid, pose, mean_shape, coarse_only=True)
        estimates = run_cascade(detector, features, pose.to_model(known), stage_count=1)
        score = penalize_mirroring(compute_score(estimates), pose)
        return score, _update_pose(pose, mean_shape, estimates[0].shape)

    refined = sorted(map(refine_pose, poses), key=lambda item: -item[0])
    matches: list[tuple[float, Features]] = []
    for score, pose in refined:
        if matches and (score < 0.8 * refined[0][0] or len(matches) == 3):
            break
        pose = refine_pose(pose)[1]
        if all(
            pose.mirrored != other.pose.mirrored or measure_pose_distance(pose, other.pose) > 0.15
            for _, other in matches
        ):
            features = compute_features(pyramid, pose, mean_shape)
            estimates = run_cascade(detector, features, pose.to_model(known), stage_count=2)
            pose = _update_pose(pose, mean_shape, estimates[-1].shape)
            # The rigid template cannot deform to fit a texture, as the landmarks' templates can.
            rigid_score = score_pose(pyramid, detector.search_templates, pose)
            matches.append(((2 * compute_score(estimates) + rigid_score) / 3, features))
    return max(matches, key=lambda item: penalize_mirroring(item[0], item[1].pose))


def _count_distinct(points: ComplexArray) -> int:
    return len(np.unique(points[np.isfinite(points)]))


def _is_conclusive(detector: Detector, score: float) -> bool:
    """Return whether `score` is high enough to end the search."""
    return score >= (detector.min_score + detector.typical_score) / 2


def locate_object(
    detector: Detector,
    pyramid: list[FloatArray],
    known: ComplexArray | None = None,
    facings: tuple[bool, ...] = (),
) -> tuple[float, Features | None]:
    """Return the score and features of the best match, or ``(-inf, None)`` if nothing fits.

    `facings` are the allowed values of `Pose.mirrored`, by default those of `detector`.
    """
    facings = facings or ((False,) if detector.symmetric else (False, True))
    mean_shape = as_complex(detector.mean_shape)
    known = np.full(len(mean_shape), MISSING) if known is None else known
    best: tuple[float, Features | None] = -np.inf, None
    is_known, anchor = np.isfinite(known), None
    if is_known.any():
        anchor = np.array([mean_shape[is_known].mean(), known[is_known].mean()])
    for radii in list_radii(pyramid[0].shape, detector.relative_radius):
        poses = search_poses(
            pyramid, detector.search_templates, detector.search_angles, radii, facings, anchor
        )
        if _count_distinct(known) >= 2:
            fitted_poses = fit_both_facings(mean_shape, known)
            poses += [pose for pose in fitted_poses if pose.mirrored in facings]
        if poses and (match := _select_pose(detector, pyramid, poses, known))[0] > best[0]:
            best = match
        if _is_conclusive(detector, best[0]):
            break
    return best


def locate_in_either_polarity(
    detector: Detector, pyramid: list[FloatArray], known: ComplexArray | None = None
) -> tuple[float, Features | None, list[FloatArray]]:
    """Return the result of `locate_object`, and `pyramid`, inverted if that matches far better.

    A negative has the same edges with the opposite sign, and can pass the threshold by chance.
    """
    score, features = locate_object(detector, pyramid, known)
    if not _is_conclusive(detector, score):
        inverted: list[FloatArray] = [1 - octave for octave in pyramid]
        inverted_score, inverted_features = locate_object(detector, inverted, known)
        if inverted_score > NEGATIVE_MARGIN * max(score, detector.min_score):
            return inverted_score, inverted_features, inverted
    return score, features, pyramid


@limit_blas_threads()
def extract_features(
    detector: Detector, image: ArrayLike, known: ArrayLike | None = None
) -> Features:
    """Find the object in `image`, and compute its features. This is most of a detection's cost.

    Parameters
    ----------
    detector : Detector
        The trained detector.
    image : 2-D array
        A grey image of any size and range, with square pixels.
    known : array of shape (landmark_count, 2), optional
        Points that are already placed, NaN elsewhere. They select among several objects.

    Returns
    -------
    Features
        An input for `detect_points` with the same detector, in place of `image`.

    Raises
    ------
    ObjectNotFoundError
        If no region resembles the traced objects, and fewer than two points are known.
    """
    points, pyramid = _convert_known(detector, known), build_pyramid(image)
    score, features, _ = locate_in_either_polarity(detector, pyramid, points)
    if score < detector.min_score and _count_distinct(points) == 1:  # The point may be misplaced.
        score, features, _ = locate_in_either_polarity(detector, pyramid)
    if features is None or (score < detector.min_score and _count_distinct(points) < 2):
        raise ObjectNotFoundError(
            f"No region of the image resembles the traced images: the best match scores "
            f"{max(score, 0):.2f}, below the threshold {detector.min_score:.2f}. Check that the "
            "image shows the same kind of object, upright, or place at least two of its landmarks."
        )
    return features


def compute_spreads(estimates: list[Estimate]) -> FloatArray:
    """Return each landmark's uncalibrated uncertainty, from its posterior and template score."""
    # The exponents come from a log-linear regression of the errors on cephalograms.
    last = estimates[-1]
    return (last.spreads * np.exp(-np.minimum(last.scores, 1.5))) ** 0.6


@limit_blas_threads()
def detect_points(
    detector: Detector, image: ArrayLike | Features, known: ArrayLike | None = None
) -> Detection:
    """Detect the landmarks of one image. The result depends on the arguments only.

    Parameters
    ----------
    detector : Detector
        The trained detector.
    image : 2-D array or Features
        A grey image of any size and range, with square pixels. To detect again as `known` grows,
        pass the result of `extract_features`, which fixes the object's pose and facing.
    known : array of shape (landmark_count, 2), optional
        Points that are already placed, NaN elsewhere. They are kept, and constrain the others.

    Returns
    -------
    Detection
        The points, their expected errors, and whether the image needs review.

    Raises
    ------
    ObjectNotFoundError
        If no region resembles the traced objects, and fewer than two points are known.
    """
    features = image if isinstance(image, Features) else extract_features(detector, image, known)
    pose, known_points = features.pose, _convert_known(detector, known)
    estimates = run_cascade(detector, features, pose.to_model(known_points))
    free = np.isnan(known_points)
    ratios = free * compute_spreads(estimates) / detector.typical_spreads
    errors = ratios * detector.landmark_errors
    mean_ratio = errors.sum() / detector.landmark_errors[free].sum() if free.any() else 0.0
    doubt = max(mean_ratio, ratios.max() / 2)
    return Detection(
        points=as_xy(np.where(free, pose.to_image(estimates[-1].shape), known_points)),
        uncertainties=errors * abs(pose.scale),
        doubt=float(doubt),
        doubtful=bool(doubt > MAX_DOUBT),
        mirrored=bool(pose.mirrored),
    )

"""Landmark detection on one image, in that image's own pixels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qcnb.arrays import FloatArray
from qcnb.cohort import ImageSource
from qcnb.cohort.landmarks.labels import get_canonical_names
from qcnb.detection import Detection, Detector, Features, detect_points, extract_features
from qcnb.errors import InputError, format_list
from qcnb.io.images import ImageFile
from qcnb.tracing.detector_file import (
    DetectorLike,
    decode_detector,
    get_landmark_names,
    resolve_detector,
)
from qcnb.tracing.images import (
    MIN_RADIUS,
    ImageLike,
    ReducedImage,
    get_mean_side,
    load_reduced,
    resolve_image,
)

type KnownPoints = Mapping[str, Sequence[float]]

_RELOAD_RADIUS = 0.7 * MIN_RADIUS


class PreparedImage(NamedTuple):
    """The features of the object in one image, as `prepare_image` returns them.

    Parameters
    ----------
    features : Features
        The features, about 1 MB.
    grid : ReducedImage
        The pixel grid on which they were computed, without its pixels.
    last_pixel : ndarray of shape (2,)
        The x and y of the original image's bottom right pixel.
    """

    features: Features
    grid: ReducedImage
    last_pixel: FloatArray


def prepare_image(
    detector: DetectorLike, image: ImageLike, known: KnownPoints | None = None
) -> PreparedImage:
    """Do the slow part of `detect_landmarks` once: decode, find the object, compute features.

    Parameters
    ----------
    detector, image, known
        As for `detect_landmarks`. Here `known` only guides the search for the object.

    Returns
    -------
    PreparedImage
        To pass as `image` to `detect_landmarks`, with the same detector and any `known`.

    Raises
    ------
    qcnb.detection.ObjectNotFoundError
        As for `detect_landmarks`.
    """
    detector = resolve_detector(detector)
    points = _arrange_known(known, get_landmark_names(detector), detector.attrs["scheme"])
    return compute_image_features(decode_detector(detector), resolve_image(image), points)


def detect_landmarks(
    detector: DetectorLike, image: ImageLike | PreparedImage, known: KnownPoints | None = None
) -> pd.DataFrame:
    """Detect the landmarks of one image.

    Parameters
    ----------
    detector : xarray.Dataset or path-like
        The result of `train_detector`, or its file.
    image : path-like, array, image source or PreparedImage
        An image file, a gray or RGB array, a subject's `film`, or the result of `prepare_image`.
        The object may have any position and size, and face either way.
    known : mapping of str to (float, float), optional
        Points that are already placed. They are returned exactly, and improve the others.

    Returns
    -------
    pandas.DataFrame
        A row for each landmark: `name`; `x` and `y` in the image's own pixels as a viewer
        displays it, y down; and `uncertainty`, the expected error in pixel widths, NaN for a
        known point. ``attrs["doubt"]`` is the total uncertainty relative to a typical image's,
        and ``attrs["doubtful"]`` says whether the image needs review.

    Raises
    ------
    qcnb.detection.ObjectNotFoundError
        An `InputError`, if no region of the image resembles the traced images.

    Examples
    --------
    >>> import qcnb
    >>> detector = qcnb.train_detector(qcnb.demo_cohort(controls=3, cases=0))
    >>> new = qcnb.demo_cohort(controls=0, cases=1)["P001"]
    >>> points = qcnb.detect_landmarks(detector, new.film, known={"N": new.points[0]})
    >>> list(points.columns), len(points)
    (['name', 'x', 'y', 'uncertainty'], 18)
    """
    detector = resolve_detector(detector)
    names, parameters = get_landmark_names(detector), decode_detector(detector)
    points = _arrange_known(known, names, detector.attrs["scheme"])
    if not isinstance(image, PreparedImage):
        image = compute_image_features(parameters, resolve_image(image), points)
    detection = detect_original_points(parameters, image, points)
    x, y = detection.points.T
    table = pd.DataFrame({"name": names, "x": x, "y": y, "uncertainty": detection.uncertainties})
    table.attrs = {"doubt": detection.doubt, "doubtful": detection.doubtful}
    return table


def compute_image_features(
    parameters: Detector, image: ImageSource | FloatArray, known: FloatArray
) -> PreparedImage:
    """Find the object in `image`. `known` is (landmark, 2) in its own pixels, NaN if unknown."""

    def extract_reduced_features(reduced: ReducedImage) -> Features:
        try:
            return extract_features(parameters, reduced.pixels, reduced.from_original(known))
        except InputError as error:
            location = f"{image.path}: " if isinstance(image, ImageFile) else ""
            raise type(error)(f"{location}{error}") from None

    reduced = load_reduced(image, parameters.relative_radius * get_mean_side(image))
    last_pixel = np.array(getattr(image, "shape", reduced.pixels.shape)[::-1]) - 1.0
    _check_inside_image(known, last_pixel)
    features = extract_reduced_features(reduced)
    radius = abs(features.pose.scale)
    if radius < _RELOAD_RADIUS and reduced.pixel_size[0] > 1.5:  # smaller than in training
        reduced = load_reduced(image, radius * reduced.pixel_size[0])
        features = extract_reduced_features(reduced)
    return PreparedImage(features, reduced._replace(pixels=np.empty((0, 0))), last_pixel)


def detect_original_points(
    parameters: Detector, image: PreparedImage, known: FloatArray
) -> Detection:
    """Return the detection in the original's pixels, with `known` exact and all points inside."""
    _check_inside_image(known, image.last_pixel)
    detection = detect_points(parameters, image.features, image.grid.from_original(known))
    points = image.grid.to_original(detection.points)
    clipped, is_known = points.clip(0, image.last_pixel), np.isfinite(known).all(axis=1)
    # A landmark beyond the border cannot be registered. Its shift adds to its expected error.
    shifts = np.where(is_known, 0, np.linalg.norm(points - clipped, axis=1))
    uncertainties = detection.uncertainties * image.grid.pixel_size[0]
    return detection._replace(
        points=np.where(is_known[:, None], known, clipped),
        uncertainties=np.where(is_known, np.nan, uncertainties + shifts),
        doubtful=detection.doubtful or bool((shifts > uncertainties).any()),
    )


def match_names(labels: Sequence[str], names: Sequence[str], scheme: str) -> dict[str, str]:
    """Map each of `labels` that means one of `names`, in any spelling or synonym, to that name."""
    canonical = get_canonical_names([list(names)], scheme, labels)
    matches = {label: label if label in names else canonical[label] for label in labels}
    return {label: name for label, name in matches.items() if name in names}


def _arrange_known(known: KnownPoints | None, names: list[str], scheme: str) -> FloatArray:
    """Return `known` as a (landmark, 2) array in the order of `names`, NaN where absent."""
    given = {str(label): point for label, point in dict({} if known is None else known).items()}
    matches = match_names(list(given), names, scheme)
    if unknown := [label for label in given if label not in matches]:
        raise InputError(
            f"known has {format_list(unknown)}, but the detector's landmarks are "
            f"{format_list(names, max_count=30)}."
        )
    points = np.full((len(names), 2), np.nan)
    for label, point in given.items():
        try:
            x, y = point
            points[names.index(matches[label])] = x, y
        except TypeError, ValueError:
            raise InputError(f'known["{label}"] is {point!r}. Give its (x, y) in pixels.') from None
    return points


def _check_inside_image(known: FloatArray, last_pixel: FloatArray) -> None:
    for x, y in known[((known < -1) | (known > last_pixel + 1)).any(axis=1)][:1]:
        width, height = last_pixel + 1
        raise InputError(
            f"known has the point ({x:g}, {y:g}), outside the image of {width:g} x {height:g} "
            "pixels. Give x and y in that image's own pixels."
        )

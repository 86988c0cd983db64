"""Training on traced images, and on the points that the detector finds on the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import ComplexArray, FloatArray, IndexArray
from qcnb.detection.cascade import Example, run_cascade, train_cascade
from qcnb.detection.detector import (
    Detector,
    compute_score,
    locate_in_either_polarity,
    locate_object,
)
from qcnb.detection.features import Pose, build_pyramid, compute_features
from qcnb.detection.search import crop_thumbnail, train_search_templates
from qcnb.errors import InputError
from qcnb.geometry import as_xy

SYMMETRY_FRACTION = (
    0.66  # Of the typical score, which a symmetric object reaches in the wrong facing.
)
ROUND_COUNT = 2
KEPT_FRACTION = 0.85  # Of the untraced images, by score, in each round of self-training.
THRESHOLD_FRACTIONS = 0.45, 0.65  # The range of min_score, in fractions of the typical score.


class Sample(NamedTuple):
    """What training keeps of one image. `known` is its tracing in pixels, NaN where untraced."""

    example: Example
    thumbnail: FloatArray
    known: ComplexArray
    score: float  # Of the detection of its untraced points, -inf before there is one.


def load_pyramid(images: Sequence[ArrayLike], index: int, known: ComplexArray) -> list[FloatArray]:
    """Load one image, and check that at least half of its traced points lie inside it."""
    image = images[index]
    try:
        pyramid = build_pyramid(image)
    except InputError as error:
        raise InputError(f"Image at index {index}: {error}") from None
    height, width = pyramid[0].shape
    points = as_xy(known[np.isfinite(known)])
    outside_count = ((points < -1) | (points > (width, height))).any(axis=1).sum()
    if 2 * outside_count > len(points):
        raise InputError(
            f"Image at index {index}: {outside_count} of {len(points)} traced points lie outside "
            f"its {width} x {height} pixels. Give the coordinates in the pixels of that image."
        )
    return pyramid


def weight_examples(traced: list[Sample], detected: list[Sample]) -> list[Example]:
    """Return examples with a total weight of at most 3 for each landmark's detected points."""
    samples = traced + detected
    present = np.array([np.isfinite(sample.known) for sample in samples])
    present[len(traced) :] = False  # One or two points do not make a tracing.
    usable = ~present & np.array([[np.isfinite(sample.score)] for sample in samples])
    weights = np.where(present, 1, usable * np.minimum(0.5, 3 / np.maximum(usable.sum(axis=0), 1)))
    return [
        sample.example._replace(weights=row + 1e-9)
        for sample, row in zip(samples, weights, strict=True)
    ]


def _train_on_samples(
    settings: dict[str, Any], traced: list[Sample], detected: list[Sample], *, regression: bool
) -> Detector:
    """Train the cascade and the search templates. `settings` has the detector's other fields."""
    examples = weight_examples(traced, detected)
    cascade = train_cascade(examples, len(traced), regression=regression)
    thumbnails = [sample.thumbnail for sample in traced + detected][:60]
    # A template is an average over its examples, so an unseen image scores less if they are few.
    weights = np.array([example.weights.mean() for example in examples])
    typical_score = 1 / (1 + 0.8 * (weights**2).sum() / weights.sum() ** 2)
    return Detector(
        **settings,
        **vars(cascade),
        search_templates=train_search_templates(thumbnails, settings["search_angles"]),
        typical_score=float(typical_score),
        min_score=float(THRESHOLD_FRACTIONS[0] * typical_score),
    )


def _detect_missing_points(detector: Detector, sample: Sample) -> Sample:
    """Return `sample` with its untraced points detected again."""
    features = sample.example.features
    estimates = run_cascade(detector, features, features.pose.to_model(sample.known))
    example = sample.example._replace(shape=estimates[-1].shape)
    return sample._replace(example=example, score=compute_score(estimates))


def make_sample(
    pyramid: list[FloatArray], pose: Pose, mean_shape: ComplexArray, known: ComplexArray
) -> Sample:
    """Crop one image at `pose`. Its untraced points start at the mean shape, with no score."""
    shape = np.where(np.isfinite(known), pose.to_model(known), mean_shape)
    example = Example(compute_features(pyramid, pose, mean_shape), shape, np.ones(len(shape)))
    return Sample(example, crop_thumbnail(pyramid, pose), known, -np.inf)


def erase_points(sample: Sample, known: ComplexArray, mean_shape: ComplexArray) -> Sample:
    """Return `sample` without the traced points that are NaN in `known`."""
    shape = np.where(np.isfinite(known), sample.example.shape, mean_shape)
    return sample._replace(example=sample.example._replace(shape=shape), known=known)


def _is_symmetric(
    detector: Detector, images: Sequence[ArrayLike], traced: dict[int, Sample]
) -> bool:
    """Return whether the traced objects also match in the wrong facing, and one facing prevails."""
    facings = {index: sample.example.features.pose.mirrored for index, sample in traced.items()}
    if sum(facings.values()) > max(1, 0.2 * len(facings)):
        return False
    scores = [
        locate_object(detector, build_pyramid(images[index]), facings=(not mirrored,))[0]
        for index, mirrored in list(facings.items())[:3]
    ]
    return bool(np.median(scores) > SYMMETRY_FRACTION * detector.typical_score)


def self_train(
    settings: dict[str, Any],
    images: Sequence[ArrayLike],
    points: ComplexArray,
    traced: dict[int, Sample],
    untraced: IndexArray,
    count_steps: Callable[[int], object],
) -> tuple[Detector, list[Sample]]:
    """Detect the missing points of `traced` and `untraced` images, and train on them too.

    Return the final detector, and the untraced images that it was trained on.
    """
    samples, detected = dict(traced), list[Sample]()
    partial = [index for index in traced if np.isnan(points[index]).any()]
    detector = _train_on_samples(settings, list(traced.values()), [], regression=False)
    detector = replace(detector, symmetric=_is_symmetric(detector, images, traced))
    settings = settings | {"symmetric": detector.symmetric}
    for round_index in range(ROUND_COUNT):
        count_steps(len(traced) - len(partial))
        if round_index and (partial or detected):
            completed = [samples[index] for index in traced]
            detector = _train_on_samples(settings, completed, detected, regression=True)
        for index in [*partial, *untraced]:
            # The search is repeated only where the previous detector found no good match.
            if index not in samples or samples[index].score < detector.min_score:
                pyramid = load_pyramid(images, index, points[index])
                score, features, pyramid = locate_in_either_polarity(
                    detector, pyramid, points[index]
                )
                if features is not None and (score >= detector.min_score or index in traced):
                    example = Example(features, points[index], np.ones(points.shape[1]))
                    thumbnail = crop_thumbnail(pyramid, features.pose)
                    samples[index] = Sample(example, thumbnail, points[index], score)
            if index in samples:
                samples[index] = _detect_missing_points(detector, samples[index])
            count_steps(1)
        detected = [samples[index] for index in untraced if index in samples]
        detected.sort(key=lambda sample: -sample.score)
        del detected[int(np.ceil(KEPT_FRACTION * len(detected))) :]
    completed = [samples[index] for index in traced]
    return _train_on_samples(settings, completed, detected, regression=True), detected

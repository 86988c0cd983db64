"""Cross-validation of the tracings, and the expected errors and threshold that follow."""

from collections.abc import Callable

import numpy as np

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.detection.cascade import Cascade, Estimate, run_cascade, train_cascade
from qcnb.detection.detector import (
    Detector,
    compute_spreads,
    locate_object,
)
from qcnb.detection.features import blur, build_pyramid
from qcnb.detection.self_training import (
    THRESHOLD_FRACTIONS,
    Sample,
    weight_examples,
)
from qcnb.detection.shape import MISSING

FOLD_COUNT = 5
FOLD_STEPS = 10  # Progress steps for one training of the cascade; an image is one step.
DEFAULT_SPREAD = 0.06  # With one tracing and no other image to measure it on.
OUTLIER_RATIO, MIN_OUTLIER_DISTANCE = 5.0, 0.12


def estimate_without_tracing(cascade: Cascade, sample: Sample) -> list[Estimate]:
    """Run `cascade` on the crop of `sample`, without its traced points."""
    return run_cascade(cascade, sample.example.features, np.full(len(sample.known), MISSING))


def cross_validate(
    samples: list[Sample], count_steps: Callable[[int], object]
) -> tuple[ComplexArray, FloatArray]:
    """Return the out-of-fold residuals in pixels, and each landmark's mean spread.

    Untraced images are left out: their detected points would carry the held-out tracing into
    the fold, and make the errors too small.
    """
    known = np.array([sample.known for sample in samples])
    folds = np.arange(len(samples)) % FOLD_COUNT
    residuals, spreads = np.full(known.shape, MISSING), []
    if len(samples) == 1:
        count_steps(FOLD_STEPS)
        return residuals, np.full(known.shape[1], DEFAULT_SPREAD)
    for fold in np.unique(folds):
        others = [samples[index] for index in np.flatnonzero(folds != fold)]
        cascade = train_cascade(weight_examples(others, []), len(others))
        testable = np.isfinite(known[folds != fold]).any(axis=0)
        for index in np.flatnonzero(folds == fold):
            estimates = estimate_without_tracing(cascade, samples[index])
            points = samples[index].example.features.pose.to_image(estimates[-1].shape)
            residuals[index, testable] = (points - known[index])[testable]
            spreads.append(compute_spreads(estimates))
        count_steps(FOLD_STEPS)
    return residuals, np.mean(spreads, axis=0)


def compute_outlier_ratios(distances: FloatArray) -> FloatArray:
    """Return `distances` (tracings x landmarks) over their limits for an outlier, 0 for NaN."""
    masked = np.ma.masked_invalid(distances)
    if len(distances) < 4 or not masked.count():
        return np.zeros(distances.shape)
    typical = np.maximum(np.ma.median(masked, axis=0), np.ma.median(masked))
    ratios = masked / np.maximum(OUTLIER_RATIO * typical, MIN_OUTLIER_DISTANCE)
    return np.where(masked.count(axis=0) >= 4, ratios.filled(0), 0)


def calibrate_errors(distances: FloatArray, spreads: FloatArray) -> FloatArray:
    """Return each landmark's expected error, from out-of-fold `distances` and typical `spreads`.

    A landmark's own mean distance weighs more as it has more tracings. The mean over all
    landmarks is that of `distances`, or of `spreads` if there are none.
    """
    counts = np.isfinite(distances).sum(axis=0)
    if not counts.any():
        return spreads
    overall = max(float(np.nanmean(distances)), 1e-3)
    means = (np.nansum(distances, axis=0) + overall) / (counts + 1)
    weights = counts / (counts + 8)
    errors = means**weights * (overall * spreads**2 / np.mean(spreads**2)) ** (1 - weights)
    return errors * overall / np.average(errors, weights=counts)


def calibrate_threshold(detector: Detector, object_scores: list[float]) -> float:
    """Return a threshold below `object_scores` and, if possible, above random textures'."""
    rng = np.random.default_rng(0)
    textures = (blur(rng.random((200, 200), np.float32), sigma, 1) for sigma in (1.0, 2.0, 4.0))
    score = max(locate_object(detector, build_pyramid(image))[0] for image in textures)
    low, high = np.multiply(THRESHOLD_FRACTIONS, detector.typical_score)
    # With few examples the scores of real objects are low, and need a wider margin.
    high = min(high, detector.typical_score - 0.28, 0.75 * min(object_scores, default=np.inf))
    return float(max(low, min(1.1 * score, high)))

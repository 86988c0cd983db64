"""The cascade that moves the mean shape onto an object: two template and two regression stages."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.detection.features import Descriptor, Features, make_descriptor, make_disc
from qcnb.detection.shape import compute_posterior, fit_prior
from qcnb.geometry import as_complex, as_xy, fit_similarity


class Stage(NamedTuple):
    """The settings of one stage."""

    descriptor: Descriptor
    offset_sd: float  # Of the training samples around the traced point.
    ridge: float  # Relative to the descriptor's mean variance.
    candidates: ComplexArray  # Offsets from the current estimate that detection evaluates.
    bandwidth: float  # SD of the likelihood around each candidate.
    augmentation: float = 1.0  # Factor on SCALE_SD and SHEAR_SD.


COARSE = Stage(make_descriptor((0, 3, 0.12)), 0.35, 3, make_disc(6, 0.06), 0.03)
FINE = Stage(make_descriptor((2, 3, 0.033), (1, 3, 0.077)), 0.15, 2, make_disc(8, 0.023), 0.012)
REGRESSIONS = (
    Stage(make_descriptor((2, 3, 0.033), (1, 2, 0.085)), 0.026, 0.5, make_disc(1, 0.035), 0.008),
    Stage(make_descriptor((3, 3, 0.018), (2, 2, 0.046)), 0.013, 1, make_disc(1, 0.018), 0.005),
)
# Fifty tracings support a third scale of context, and have enough variation of their own.
CONTEXT_TRACINGS = 50
CONTEXT_REGRESSIONS = tuple(
    stage._replace(descriptor=make_descriptor(*discs), offset_sd=offset_sd, augmentation=0.5)
    for stage, offset_sd, discs in (
        (REGRESSIONS[0], 0.021, ((2, 3, 0.03), (1, 2, 0.07), (0, 2, 0.15))),
        (REGRESSIONS[1], 0.013, ((3, 3, 0.015), (2, 2, 0.04), (1, 2, 0.09))),
    )
)
SHARPNESS = 22.0  # Log-likelihood of a perfect match with a template, against the background.
SCALE_SD, SHEAR_SD = 0.09, 0.07  # Of the random linear maps that augment the training samples.
REGRESSION_SAMPLES = 1500
MANY_TRACINGS = 25  # From this count on, the regressions are more accurate than the templates.


@dataclass(frozen=True, kw_only=True, eq=False)
class Cascade:
    """The learnt parameters of the stages. Each weight vector ends with its intercept."""

    mean_shape: FloatArray
    shape_precision: FloatArray
    coarse_templates: FloatArray
    fine_templates: FloatArray
    regressors: FloatArray
    tracing_count: int


class Example(NamedTuple):
    """One training image: its features, its model-frame points and each point's weight."""

    features: Features
    shape: ComplexArray
    weights: FloatArray


class Estimate(NamedTuple):
    """The model-frame points after a stage, their posterior spreads and template scores."""

    shape: ComplexArray
    spreads: FloatArray
    scores: FloatArray


def _get_regressions(tracing_count: int) -> tuple[Stage, ...]:
    return CONTEXT_REGRESSIONS if tracing_count >= CONTEXT_TRACINGS else REGRESSIONS


def _draw_normal(rng: np.random.Generator, count: int) -> ComplexArray:
    """Draw complex numbers whose parts are standard normal."""
    return rng.standard_normal(2 * count).view(complex)


def _draw_samples(
    examples: list[Example],
    landmark: int,
    stage: Stage,
    offset_sd: float,
    count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, ComplexArray]:
    """Return `count` descriptors near `landmark`, and their offsets to it in their own axes."""
    cumulative = np.cumsum([0, *(example.weights[landmark] for example in examples)])
    bounds = np.floor(count * cumulative / cumulative[-1] + rng.random()).astype(int)
    scale = np.exp(stage.augmentation * SCALE_SD * _draw_normal(rng, count))
    shear = stage.augmentation * SHEAR_SD * _draw_normal(rng, count)
    axes = np.column_stack([scale * (1 + shear), 1j * scale * (1 - shear)])
    offsets = offset_sd * _draw_normal(rng, count)
    shifts = offsets.real * axes[:, 0] + offsets.imag * axes[:, 1]
    rows = [
        stage.descriptor.sample(features, shape[landmark] - shifts[start:stop], axes[start:stop])
        for (features, shape, _), start, stop in zip(examples, bounds, bounds[1:], strict=False)
        if stop > start
    ]
    return np.concatenate(rows), offsets


def solve_ridge(gram: FloatArray, right: FloatArray, ridge: FloatArray | float) -> FloatArray:
    """Solve ``gram @ x = right`` after adding `ridge` times its mean diagonal to `gram`."""
    gram[np.diag_indices_from(gram)] += ridge * gram.diagonal().mean() + 1e-6
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right, check_finite=False)


def _train_templates(examples: list[Example], stage: Stage, rng: np.random.Generator) -> FloatArray:
    """Fit linear discriminants that score 1 at a landmark and 0, on average, around it."""
    count = len(examples[0].shape)
    size = len(stage.descriptor.penalties)
    gram, backgrounds, contrasts = np.zeros((size, size), np.float32), [], []
    for landmark in range(count):
        arguments = examples, landmark, stage
        rows, _ = _draw_samples(*arguments, stage.offset_sd, max(200, 5000 // count), rng)
        backgrounds.append(rows.mean(axis=0))
        rows -= backgrounds[-1]
        gram += rows.T @ rows  # All landmarks share one covariance.
        rows, _ = _draw_samples(*arguments, stage.bandwidth, 200, rng)
        contrasts.append(rows.mean(axis=0) - backgrounds[-1])
    ridge = stage.ridge * stage.descriptor.penalties
    weights = solve_ridge(gram, np.transpose(contrasts), ridge).T
    # A landmark in a featureless region has a weak response, which must not be amplified.
    responses = np.vecdot(weights, contrasts)
    weights /= np.maximum(responses, 0.25 * np.median(responses) + 1e-12)[:, None]
    return np.column_stack([weights, -np.vecdot(weights, backgrounds)])


def _train_regressors(
    examples: list[Example], stage: Stage, tracing_count: int, rng: np.random.Generator
) -> FloatArray:
    """Fit ridge regressions from a descriptor to the offset of its landmark."""
    effective_count = min(len(examples), tracing_count + 10)  # Detected shapes have a low weight.
    ridge = stage.ridge * max(1, 40 / effective_count) ** 0.7 * stage.descriptor.penalties
    sample_count = max(REGRESSION_SAMPLES, 30 * tracing_count)
    regressors = []
    for landmark in range(len(examples[0].shape)):
        rows, offsets = _draw_samples(examples, landmark, stage, stage.offset_sd, sample_count, rng)
        mean = rows.mean(axis=0)
        rows -= mean
        weights = solve_ridge(rows.T @ rows, rows.T @ as_xy(offsets).astype(np.float32), ridge)
        regressors.append(np.vstack([weights, as_xy(offsets.mean()) - mean @ weights]))
    return np.array(regressors, np.float32)


def train_cascade(
    examples: list[Example], tracing_count: int, *, regression: bool = True
) -> Cascade:
    """Train on `examples`, of which the first `tracing_count` are traced, the rest detected."""
    rng = np.random.default_rng(0)
    shapes = np.array([example.shape for example in examples])
    weights = np.array([example.weights.mean() for example in examples])
    mean_shape, precision = fit_prior(shapes, weights, tracing_count)
    stages = _get_regressions(tracing_count) if regression else ()
    return Cascade(
        mean_shape=as_xy(mean_shape),
        shape_precision=precision,
        coarse_templates=_train_templates(examples, COARSE, rng),
        fine_templates=_train_templates(examples, FINE, rng),
        regressors=np.array([_train_regressors(examples, s, tracing_count, rng) for s in stages]),
        tracing_count=tracing_count,
    )


def _apply_weights(
    features: Features, stage: Stage, weights: FloatArray, positions: ComplexArray, scale: complex
) -> FloatArray:
    """Apply each landmark's `weights` to the descriptors at its row of `positions`."""
    axes = np.tile([scale, 1j * scale], (positions.shape[1], 1))
    return np.array(
        [
            stage.descriptor.sample(features, row, axes) @ vector[:-1] + vector[-1]
            for row, vector in zip(positions, weights, strict=True)
        ],
        float,
    )


def run_cascade(
    cascade: Cascade, features: Features, known: ComplexArray, *, stage_count: int | None = None
) -> list[Estimate]:
    """Return the estimate after each stage. `known` is in the model frame, NaN where unknown."""
    mean_shape = as_complex(cascade.mean_shape)
    regressions = list(
        zip(_get_regressions(cascade.tracing_count), cascade.regressors, strict=False)
    )
    if cascade.tracing_count >= MANY_TRACINGS:
        regressions = regressions[:1] + regressions
    stages = [(COARSE, None), (FINE, None), *regressions]
    shape, estimates = mean_shape, []
    for stage, regressors in stages[:stage_count]:
        pose = fit_similarity(mean_shape, shape)
        candidates = shape[:, None] + stage.candidates
        sharpness = SHARPNESS
        if regressors is not None:
            for _ in range(2):
                steps = _apply_weights(features, stage, regressors, candidates, pose.scale)
                candidates += pose.scale * as_complex(steps)
            sharpness *= 0.7 / (1 + cascade.tracing_count / MANY_TRACINGS)
        scorer = FINE, cascade.fine_templates
        if stage is COARSE:
            scorer = COARSE, cascade.coarse_templates
        scores = _apply_weights(features, *scorer, candidates, pose.scale)
        offsets, spreads = compute_posterior(
            cascade.shape_precision,
            pose.inverse(candidates) - mean_shape[:, None],
            sharpness * scores,
            stage.bandwidth,
            pose.inverse(known) - mean_shape,
        )
        shape = pose(mean_shape + offsets)
        scores = _apply_weights(features, *scorer, shape[:, None], pose.scale)[:, 0]
        estimates.append(Estimate(shape, spreads, scores))
    return estimates

"""The population template: a cohort's mean shape and mean image."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.errors import InputError
from qcnb.geometry import as_complex, as_xy, fit_similarity, procrustes
from qcnb.registration.mean_image import (
    apply_polarities,
    average_images,
    normalise_exposure,
    sharpen_mean,
)
from qcnb.registration.overlays import crop_to_landmarks, mask_overlays
from qcnb.registration.reference import Reference, check_landmarks
from qcnb.registration.sampling import warp_samples
from qcnb.registration.settings import Settings
from qcnb.threads import limit_blas_threads

type ImageLoader = Callable[[float], tuple[NDArray, FloatArray | tuple[float, float]]]
"""Return an image, reduced to pixels of at most the given size, and its pixels' x and y size."""

SAMPLE_SIZE = 40
_MIN_UNCROPPED_COUNT = 5
"""Fewer images cannot outvote a label in the border of one, so their borders are cropped."""
_LEVEL_COUNTS = (2, 2)
"""The number of pyramid levels in each round after the first, which uses landmarks alone."""


@dataclass(frozen=True, eq=False, repr=False)
class Template:
    """A population template, from `build_template`.

    Parameters
    ----------
    points : ndarray of float, shape (n_landmarks, 2)
        The mean shape, at the subjects' median position, rotation and size, in their pixels.
    reference : Reference
        The matched landmarks and the mean image, ready to register subjects. Its `samples` is
        None if there was no usable image.
    rounds : tuple of ndarray
        The mean image after each round, on ``reference.mesh``. The last is ``reference.samples``.
    included_ids, excluded_ids : tuple of str
        The sampled subjects whose images are in the mean, and those whose images are unreadable,
        constant or unlike the rest.
    """

    points: FloatArray
    reference: Reference
    rounds: tuple[FloatArray, ...] = ()
    included_ids: tuple[str, ...] = ()
    excluded_ids: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Template: {len(self.points)} landmarks, mean of {len(self.included_ids)} images>"


@limit_blas_threads()
def build_template(
    landmarks: Mapping[str, ArrayLike],
    image_loaders: Mapping[str, ImageLoader] | None = None,
    settings: Settings | None = None,
    *,
    matched: BoolArray | None = None,
    map_function: Callable[[Callable, list], Iterable] = map,
) -> Template:
    """Build a template from all subjects' landmarks and a sample of their images.

    The result does not depend on the order of the subjects or on `map_function`.

    Parameters
    ----------
    landmarks : mapping of str to array_like
        Each subject's ``(n_landmarks, 2)`` points, by id.
    image_loaders : mapping of str to callable, optional
        By id, a function like ``subject.film.load``. At most `SAMPLE_SIZE` are called, once each.
    settings : Settings, optional
        The settings with which subjects will be registered to the template.
    matched : ndarray of bool, optional
        The landmarks that registration uses; by default all. The others are only averaged.
    map_function : callable
        A parallel replacement for `map` that keeps the order.

    Returns
    -------
    Template

    Examples
    --------
    >>> small, large = [[-3, -1], [3, -1], [0, 2]], [[-9, -3], [9, -3], [0, 6]]
    >>> build_template({"a": small, "b": large}).points[0].round(3)
    array([-6., -2.])
    """
    settings, image_loaders = settings or Settings(), image_loaders or {}
    ids = _sort_subjects(landmarks)
    shapes = [as_complex(landmarks[subject_id]) for subject_id in ids]
    if len(sizes := {shape.shape for shape in shapes}) != 1:
        raise InputError(
            "A template needs at least one subject, and the same landmarks for each. "
            f"The landmark counts are {sorted(size[0] for size in sizes)}."
        )
    selection = slice(None) if matched is None else matched
    points = {key: shape[selection] for key, shape in zip(ids, shapes, strict=True)}
    for subject_id in ids:
        check_landmarks(points[subject_id], f'subject "{subject_id}"')
    mean_shape = _compute_mean_shape(np.array(shapes), selection)
    reference = Reference(mean_shape[selection], settings)

    sample_ids = [subject_id for subject_id in ids if subject_id in image_loaders][:SAMPLE_SIZE]
    if not sample_ids:
        return Template(as_xy(mean_shape), reference)
    sample_points = [points[subject_id] for subject_id in sample_ids]
    tasks = [(points[subject_id], image_loaders[subject_id]) for subject_id in sample_ids]
    load_samples = partial(_load_samples, reference, crop=len(tasks) < _MIN_UNCROPPED_COUNT)
    samples = np.array(list(map_function(load_samples, tasks)))
    rounds, included = _run_rounds(reference, sample_points, samples, map_function)
    return Template(
        as_xy(mean_shape),
        reference.with_samples(rounds[-1] if rounds else None),
        tuple(rounds),
        included_ids=tuple(sorted(np.array(sample_ids)[included].tolist())),
        excluded_ids=tuple(sorted(np.array(sample_ids)[~included].tolist())),
    )


def select_template_sample(landmarks: Mapping[str, ArrayLike]) -> list[str]:
    """Return the ids of a pseudo-random sample of at most `SAMPLE_SIZE` subjects.

    Parameters
    ----------
    landmarks : mapping of str to array_like
        The points of each subject that has an image, by id.

    Returns
    -------
    list of str
        The sample that `build_template` uses. It is independent of the order of the subjects.
    """
    return _sort_subjects(landmarks)[:SAMPLE_SIZE]


def _sort_subjects(landmarks: Mapping[str, ArrayLike]) -> list[str]:
    """Sort the ids by a hash of their landmarks, which is unrelated to group, site and order."""

    def compute_key(subject_id: str) -> tuple[bytes, str]:
        points = as_complex(landmarks[subject_id]).astype(np.complex64)
        return hashlib.sha256(points.tobytes()).digest(), subject_id

    return sorted(landmarks, key=compute_key)


def _compute_mean_shape(shapes: ComplexArray, selection: BoolArray | slice) -> ComplexArray:
    """Return the Procrustes mean of `shapes`, fitted on `selection`, in their median pose."""
    unit_mean = procrustes(shapes[:, selection])[1]
    poses = [fit_similarity(unit_mean, shape[selection]) for shape in shapes]
    aligned = np.array([pose.inverse(shape) for pose, shape in zip(poses, shapes, strict=True)])
    scales, centroids = np.array(poses).T
    mean_angle = np.angle((scales / np.abs(scales)).sum())
    angle = mean_angle + np.median(np.angle(scales * np.exp(-1j * mean_angle)))
    centroid = complex(np.median(centroids.real), np.median(centroids.imag))
    mean = np.ma.masked_invalid(aligned).mean(axis=0).filled(np.nan)
    return np.median(np.abs(scales)) * np.exp(1j * angle) * mean + centroid


def _run_rounds(
    reference: Reference,
    points: list[ComplexArray],
    samples: FloatArray,
    map_function: Callable[[Callable, list], Iterable],
) -> tuple[list[FloatArray], BoolArray]:
    """Alternate registration and averaging; return each round's mean and the images included."""
    images = normalise_exposure(samples)
    rounds: list[FloatArray] = []
    for level_count in (0, *_LEVEL_COUNTS) if reference.settings.intensity_weight else (0,):
        task = partial(_estimate_displacement, reference, level_count)
        displacements = np.array(list(map_function(task, list(zip(points, images, strict=True)))))
        if not rounds:
            # Overlays are masked before the image term is used, because it would align them.
            poses = [fit_similarity(reference.points, subject_points) for subject_points in points]
            images = mask_overlays(reference, images, displacements, poses)
        warped = warp_samples(images, displacements / reference.mesh.cell)
        mean = average_images(reference, warped)
        included = mean.polarities != 0
        if not included.any():
            return [], included
        # Registration makes any image resemble the mean, so a mismatch stays excluded.
        images = apply_polarities(images, mean.polarities)
        rounds.append(mean.samples)
        reference = reference.with_samples(mean.samples)
    return [*rounds[:-1], sharpen_mean(reference, mean, warped)], included


def _load_samples(
    reference: Reference, task: tuple[ComplexArray, ImageLoader], *, crop: bool
) -> FloatArray:
    """Return a subject's image on the grid, or NaN if it is unreadable or mirrored."""
    points, load_image = task
    try:
        pixels, pixel_size = load_image(reference.compute_max_pixel_size(points))
        samples = reference.sample_image(pixels, points, pixel_size)
    except InputError:  # It is reported when this subject is registered.
        return np.full(reference.mesh.shape, np.nan, np.float32)
    image_size = np.multiply(pixel_size, pixels.shape[::-1])
    return crop_to_landmarks(reference, samples, points, image_size) if crop else samples


def _estimate_displacement(
    reference: Reference, level_count: int, task: tuple[ComplexArray, FloatArray]
) -> ComplexArray:
    points, samples = task
    if np.isnan(samples).all():
        return np.zeros(reference.mesh.shape, np.complex64)
    return reference.estimate_displacement(points, samples, level_count)

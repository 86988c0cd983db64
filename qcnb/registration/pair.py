"""Registration of one pair of images."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.errors import InputError
from qcnb.registration.maps import QuasiConformalMap
from qcnb.registration.reference import Reference
from qcnb.registration.settings import Settings
from qcnb.threads import limit_blas_threads

if TYPE_CHECKING:
    from qcnb.registration.splitting import Iterate


def register(
    reference_image: ArrayLike | None,
    subject_image: ArrayLike | None,
    reference_landmarks: ArrayLike,
    subject_landmarks: ArrayLike,
    **settings: Any,
) -> QuasiConformalMap:
    """Return the fold-free map from the reference to the subject that matches points and images.

    Parameters
    ----------
    reference_image, subject_image : array_like or None
        2-D arrays of any real dtype and size, or both None to use the landmarks alone.
    reference_landmarks, subject_landmarks : array_like, shape (n, 2)
        x and y in each image's own pixels, in the same order.
    **settings
        `method`, `intensity_weight`, `size_weight`, `max_mu`, `cells_per_radius`: see `Settings`.

    Returns
    -------
    QuasiConformalMap

    Examples
    --------
    >>> square = [[0, 0], [10, 0], [10, 10], [0, 10]]
    >>> m = register(None, None, square, [[5, 5], [25, 5], [25, 19], [5, 19]])
    >>> m.to_subject([[10, 10]]).round(3)
    array([[25., 19.]])
    """
    reference, points, samples = _prepare_pair(
        reference_image, subject_image, reference_landmarks, subject_landmarks, Settings(**settings)
    )
    shape = None if reference_image is None else np.shape(reference_image)
    return replace(reference.register(points, samples), reference_shape=shape)


@limit_blas_threads()
def splitting_iterates(
    reference_image: ArrayLike | None,
    subject_image: ArrayLike | None,
    reference_landmarks: ArrayLike,
    subject_landmarks: ArrayLike,
    **settings: Any,
) -> "list[Iterate]":
    """Return each iteration of ``register(..., method="splitting")``, coarse to fine.

    Parameters
    ----------
    reference_image, subject_image, reference_landmarks, subject_landmarks, **settings
        As for `register`.

    Returns
    -------
    list of Iterate
        Named tuples of `mesh`, `coupling`, `mu`, `nu` and `mapping`.
    """
    from qcnb.registration.splitting import iterate_splitting

    reference, points, samples = _prepare_pair(
        reference_image, subject_image, reference_landmarks, subject_landmarks, Settings(**settings)
    )
    _, shifts, active = reference.constrain_landmarks(points)
    terms = reference.build_image_terms(samples) if reference.settings.intensity_weight else []
    return list(iterate_splitting(reference.points, shifts, active, terms))


def _prepare_pair(
    reference_image: ArrayLike | None,
    subject_image: ArrayLike | None,
    reference_landmarks: ArrayLike,
    subject_landmarks: ArrayLike,
    settings: Settings,
) -> tuple[Reference, ComplexArray, FloatArray | None]:
    """Validate the arguments; return the reference, and the subject's points and samples."""
    if (reference_image is None) != (subject_image is None):
        raise InputError(
            "Only one of reference_image and subject_image is None. Pass both, or None for both."
        )
    reference = Reference(_parse_landmarks(reference_landmarks, "reference"), settings)
    points = _parse_landmarks(subject_landmarks, "subject")
    if reference_image is None or subject_image is None:
        return reference, points, None
    reference_samples = _sample_image(reference, reference_image, reference.points, "reference")
    subject_samples = _sample_image(reference, subject_image, points, "subject")
    return reference.with_samples(reference_samples), points, subject_samples


def _parse_landmarks(landmarks: ArrayLike, role: str) -> ComplexArray:
    shape = np.shape(landmarks)
    if len(shape) != 2 or shape[1] != 2:
        raise InputError(f"The {role}'s landmarks have the shape {shape}, but must be (n, 2).")
    return np.ascontiguousarray(landmarks, dtype=float).view(complex)[:, 0]


def _sample_image(
    reference: Reference, image: ArrayLike, points: ComplexArray, role: str
) -> FloatArray:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"The {role} image is a {pixels.dtype} array of shape {pixels.shape}, but must be "
            "2-D and real. qcnb.read_image returns such an array."
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        row, column = np.argwhere(~np.isfinite(pixels))[0]
        raise InputError(f"The {role} image is NaN or infinite at row {row}, column {column}.")
    samples = reference.sample_image(pixels, points)
    if np.isnan(samples).all():
        raise InputError(
            f"The {role}'s landmarks lie outside its {pixels.shape[1]} x {pixels.shape[0]} image. "
            "Pass them as x, y in that image's pixels."
        )
    return samples

"""Least-squares fits of position, rotation and scale."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcnb.errors import InputError
from qcnb.geometry.points import as_complex, match_representation


class Similarity(NamedTuple):
    """The map z -> scale * z + shift. Calling it maps complex or ``(..., 2)`` points.

    Parameters
    ----------
    scale : complex
        Its modulus is the magnification, and its argument the rotation.
    shift : complex
        The translation.
    """

    scale: complex
    shift: complex

    def __call__(self, points: ArrayLike) -> NDArray:
        """Map `points`, and return them in the same representation."""
        return match_representation(self.scale * as_complex(points) + self.shift, points)

    @property
    def inverse(self) -> Similarity:
        """The inverse map."""
        return Similarity(1 / self.scale, -self.shift / self.scale)


def rms_radius(points: ArrayLike) -> float:
    """Return the root-mean-square distance of `points` from their centroid.

    Parameters
    ----------
    points : array_like
        Complex points of shape ``(n,)``, or real ones of shape ``(n, 2)``.

    Returns
    -------
    float

    Examples
    --------
    >>> rms_radius([[0, 10], [6, 18]])
    5.0
    """
    return float(np.std(as_complex(points)))


def fit_similarity(source: ArrayLike, target: ArrayLike) -> Similarity:
    """Return the similarity that maps `source` to `target` with the least squared error.

    Parameters
    ----------
    source, target : array_like
        Corresponding points: complex of shape ``(n,)``, or real of shape ``(n, 2)``.

    Returns
    -------
    Similarity

    Examples
    --------
    >>> fit_similarity([[0, 0], [1, 0]], [[5, 0], [5, 2]])
    Similarity(scale=2j, shift=(5+0j))
    """
    source, target = as_complex(source), as_complex(target)
    if source.shape != target.shape:
        raise InputError(
            f"source has {source.size} points and target has {target.size}. "
            "Pass the same points in the same order."
        )
    centred = source - source.mean()
    scale = np.vdot(centred, target - target.mean()) / np.vdot(centred, centred)
    return Similarity(complex(scale), complex(target.mean() - scale * source.mean()))


def is_mirrored(source: ArrayLike, target: ArrayLike) -> bool:
    """Return whether the reflection of `source` fits `target` better than `source` does.

    Parameters
    ----------
    source, target : array_like
        Corresponding points: complex of shape ``(n,)``, or real of shape ``(n, 2)``.

    Returns
    -------
    bool
    """
    reflected_fit = fit_similarity(as_complex(source).conj(), target)
    return abs(reflected_fit.scale) > abs(fit_similarity(source, target).scale)


def procrustes(shapes: ArrayLike, mean: ArrayLike | None = None) -> tuple[NDArray, NDArray]:
    """Centre each shape, scale it to unit norm and rotate it to fit the mean shape.

    Parameters
    ----------
    shapes : array_like
        Complex of shape ``(n_shapes, n_points)``, or real of shape ``(n_shapes, n_points, 2)``.
    mean : array_like, optional
        The shape to fit. By default the full Procrustes mean, oriented like the first shape.

    Returns
    -------
    aligned, mean : ndarray
        In the representation of `shapes`, complex or real.
    """
    points = as_complex(shapes)
    if points.ndim != 2:
        raise InputError(
            f"shapes has the shape {np.shape(shapes)}, but must be (n_shapes, n_points, 2), "
            "or (n_shapes, n_points) if complex."
        )
    centred = points - points.mean(axis=1, keepdims=True)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    if mean is None:
        leading = np.linalg.svd(unit, full_matrices=False).Vh[0]
        mean = leading * np.exp(1j * np.angle(np.vdot(leading, unit[0])))
    mean = as_complex(mean)
    aligned = unit * np.exp(1j * np.angle(unit.conj() @ mean))[:, None]
    return match_representation(aligned, shapes), match_representation(mean, shapes)

"""Contrast stretching of grayscale images."""

import numpy as np
from numpy.typing import NDArray


def stretch_contrast(
    pixels: NDArray, low: float = 0.5, high: float = 99.5, *, sample: NDArray | None = None
) -> NDArray[np.float32]:
    """Map two percentiles of the gray values to 0 and 1, and clip the values beyond them.

    Parameters
    ----------
    pixels : ndarray
        Gray values of any shape. NaN is ignored for the percentiles, and stays NaN.
    low, high : float
        The percentiles, from 0 to 100. If their values are equal, the minimum and the maximum
        are used; a constant image becomes 0.
    sample : ndarray, optional
        The values from which the percentiles are computed, such as ``pixels[mask]``.
        The default is `pixels`.

    Returns
    -------
    ndarray of float32
        Values from 0 to 1, with the shape of `pixels`.

    Examples
    --------
    >>> stretch_contrast(np.array([10, 20, 30, 40, 50]), 25, 75)
    array([0. , 0. , 0.5, 1. , 1. ], dtype=float32)
    """
    pixels = np.asarray(pixels, np.float32)
    values = pixels if sample is None else np.asarray(sample, np.float32)
    values = values[np.isfinite(values)]
    if not values.size:
        return pixels * 0
    black, white = np.percentile(values, [low, high]).tolist()
    if black == white:
        black, white = float(values.min()), float(values.max())
    return np.clip((pixels - black) / (white - black or 1), 0, 1)

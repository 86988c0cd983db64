"""The choice of which images to trace first."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from qcnb.detection.features import (
    MIRRORED_CHANNELS,
    Pose,
    build_pyramid,
    compute_channels,
    crop_image,
)
from qcnb.errors import InputError

SIDE = 64
MAX_CANDIDATES = 1000


def _describe_image(image: ArrayLike) -> np.ndarray:
    """Return the coarse orientation channels of the square around `image`: (8, 9, 9)."""
    pyramid = build_pyramid(image)
    height, width = pyramid[0].shape
    pose = Pose(max(height, width) + 0j, complex(width - 1, height - 1) / 2, False)
    crop = crop_image(pyramid, pose, -0.5 - 0.5j, 1 + 1j, SIDE)
    return np.sqrt(compute_channels(crop, 4.0, 8))


def select_varied_images(images: Iterable[ArrayLike], count: int) -> list[int]:
    """Return the indices of `count` images that together represent all of `images`.

    Each next image is the one that most reduces the total distance from every image to its nearest
    chosen one (greedy k-medoids). The first is the most typical, a smaller `count` gives a prefix
    of the same list, and blank images come last. A reflection counts as the same image.

    Parameters
    ----------
    images : iterable of 2-D arrays
        Grey images. Thumbnails of 128 pixels are enough, and only one is in memory at a time.
    count : int
        The number of images to choose. At most 1,000 indices are returned.

    Returns
    -------
    list of int
        Distinct indices into `images`, in the order in which to trace them.
    """
    if count < 0:
        raise InputError(f"count is {count}. Pass the number of images to choose, 0 or more.")
    channels = np.array([_describe_image(image) for image in images])
    if not len(channels):
        return []
    direct = channels.reshape(len(channels), -1)
    mirrored = channels[:, MIRRORED_CHANNELS, :, ::-1].reshape(direct.shape)
    sample = np.linspace(0, len(direct) - 1, min(len(direct), MAX_CANDIDATES)).astype(int)
    distances = np.minimum(*(cdist(direct[sample], rows[sample]) for rows in (direct, mirrored)))
    blank = ~direct[sample].any(axis=1)
    distances = distances[:, ~blank]
    nearest, chosen = np.full(distances.shape[1], np.inf), list[int]()
    for _ in range(min(count, len(sample))):
        costs = np.minimum(distances, nearest).sum(axis=1) + blank * (distances.sum() + 1)
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return sample[chosen].tolist()

"""Loading an image at the size that the detector needs, and converting its coordinates."""

import math
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from qcnb.arrays import FloatArray
from qcnb.cohort import ImageSource
from qcnb.errors import InputError
from qcnb.io.images import ImageFile, open_image
from qcnb.io.output import PathLike

type ImageLike = PathLike | ImageSource | ArrayLike

MIN_RADIUS = 150
"""An image is reduced only as long as the landmarks' RMS radius keeps this many pixels."""
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow converts image files


class ReducedImage(NamedTuple):
    """Gray `pixels`, nearly square, and their width and height in the original's own pixels."""

    pixels: FloatArray
    pixel_size: FloatArray

    def from_original(self, points: FloatArray) -> FloatArray:
        """Convert (..., 2) `points` from the original's pixels to those of `pixels`."""
        return (points + 0.5) / self.pixel_size - 0.5

    def to_original(self, points: FloatArray) -> FloatArray:
        """Convert (..., 2) `points` from the pixels of `pixels` to the original's."""
        return (points + 0.5) * self.pixel_size - 0.5


def resolve_image(image: ImageLike) -> ImageSource | FloatArray:
    """Return a path as an `ImageFile`, an image source as it is, and an array in gray values."""
    if isinstance(image, str | os.PathLike):
        return open_image(image)
    if hasattr(image, "digest"):
        return image  # type: ignore[return-value]
    pixels = np.asarray(image)
    is_colour = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if not (pixels.ndim == 2 or is_colour) or pixels.dtype.kind not in "buif" or not pixels.size:
        raise InputError(
            f"image has shape {pixels.shape} and dtype {pixels.dtype}. Pass a path, or a numeric "
            "array of shape (rows, columns) or (rows, columns, 3)."
        )
    return np.asarray(pixels[..., :3] @ _LUMA_WEIGHTS if is_colour else pixels, np.float32)


def get_aspect(image: ImageSource | FloatArray) -> float:
    """Return the height of a pixel of `image` divided by its width."""
    return image.aspect if isinstance(image, ImageFile) else 1.0


def get_mean_side(image: ImageSource | FloatArray) -> float:
    """Return the square root of the area in square pixels, or 1 if only `load` can tell it."""
    return math.sqrt(math.prod(getattr(image, "shape", ())) * get_aspect(image))


def load_reduced(image: ImageSource | FloatArray, radius: float) -> ReducedImage:
    """Load `image`, reduced as far as an object with an RMS `radius` in its pixels allows."""
    step = max(radius / MIN_RADIUS, 1)
    if isinstance(image, np.ndarray):
        factor = 2 ** int(math.log2(step))  # as `ImageFile.load` reduces
        return ReducedImage(np.asarray(Image.fromarray(image).reduce(factor)), np.full(2, factor))
    pixels, pixel_size = image.load(step)
    if pixel_size.max() > 1.01 * pixel_size.min():
        extent = pixels.shape[::-1] * pixel_size
        size = np.rint(extent / pixel_size.min()).astype(int)
        pixels = np.asarray(Image.fromarray(pixels).resize(size.tolist(), Image.Resampling.BICUBIC))
        pixel_size = extent / size
    return ReducedImage(pixels, pixel_size / (1, get_aspect(image)))

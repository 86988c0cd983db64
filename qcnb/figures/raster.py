"""Arrays as JPEG images, which a browser renders much faster than heat maps."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from qcnb.io import contrast


def convert_to_grey_levels(image: NDArray) -> NDArray[np.uint8]:
    """Return `image` as grey levels for display, 0-255, with NaN as 0."""
    stride = max(1, max(image.shape) // 500)
    stretched = contrast.stretch_contrast(image, 0.2, 99.8, sample=image[::stride, ::stride])
    return np.nan_to_num(255 * stretched, copy=False).astype(np.uint8)


def interpolate_colours(fractions: NDArray, scale: list[str]) -> NDArray[np.float64]:
    """Return the RGB values (0-255) of the colour `scale` at `fractions` (0-1)."""
    stops = np.linspace(0, 1, len(scale))
    channels = np.transpose([ImageColor.getrgb(colour) for colour in scale])
    return np.stack([np.interp(fractions, stops, channel) for channel in channels], axis=-1)


def encode_image_uri(pixels: NDArray, *, zoom: int = 1, longest_side: int = 1000) -> str:
    """Return grey or RGB `pixels`, 0-255, as a JPEG data URI.

    `zoom` upsamples before encoding, which hides JPEG block artefacts in an enlarged image.
    """
    image = Image.fromarray(np.asarray(pixels).astype(np.uint8))
    image = image.resize((zoom * image.width, zoom * image.height))
    image.thumbnail((longest_side, longest_side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()

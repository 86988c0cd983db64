"""Rendering of one synthetic subject's X-ray image."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from qcnb.arrays import ComplexArray
from qcnb.cohort.synthetic.atlas import ATLAS_ORIGIN, ATLAS_PIXEL_MM, render_atlas
from qcnb.cohort.synthetic.variation import DeformationParameters, apply_deformation

HEIGHT, WIDTH = 640, 600
DETECTOR_MM = 0.4
_FLOW_SPACING = 10  # pixels between the nodes at which the deformation is integrated
RENDERING_VERSION = 1
"""Part of each image's digest. Increase it when the same parameters give other pixels."""


@dataclass(frozen=True, eq=False)
class SyntheticImage:
    """An image rendered on demand. The subject's point `z`, in mm, is at `scale z + shift`."""

    deformation: DeformationParameters
    scale: complex
    shift: complex
    seed: int

    @property
    def digest(self) -> str:
        """A hash of the parameters and of `RENDERING_VERSION`."""
        parameters = np.concatenate(
            [*map(np.ravel, self.deformation), [self.scale, self.shift, self.seed]]
        )
        return hashlib.sha256(bytes([RENDERING_VERSION]) + parameters.tobytes()).hexdigest()

    def map_to_pixels(self, anatomy: ComplexArray) -> ComplexArray:
        """Return the pixel positions in this image of points of the mean `anatomy`."""
        return self.scale * apply_deformation(anatomy, self.deformation) + self.shift

    def load(self, step: float = 1.0) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
        """Return the pixels at full size, whatever `step` is, and their size (1, 1)."""
        return self.render_pixels().astype(np.float32), np.ones(2)

    def render_pixels(self) -> NDArray[np.uint8]:
        """Return the 8-bit image, with bone bright."""
        rng = np.random.default_rng(self.seed)
        positions = self._compute_atlas_positions()
        absorption, texture = (
            ndimage.map_coordinates(layer, positions, order=order, mode="nearest")
            for layer, order in zip(render_atlas(), (1, 0), strict=True)
        )
        absorption += texture * (0.3 * _sample_noise(rng, 3) + 0.35 * _sample_noise(rng, 8))
        absorption *= 1 + 0.012 * _sample_noise(rng, 26) + 0.025 * _sample_noise(rng, 120)
        absorption += _draw_head_holder(*self.map_to_pixels(np.array([-22.5 + 23j, 73.5 - 5j])))
        exposure, contrast, noise = rng.uniform((0.72, 1.3, 1.5), (0.95, 1.6, 3.0)).tolist()
        gray = 10 + 245 * (1 - np.exp(-((exposure * absorption.clip(1e-3)) ** contrast)))
        gray += noise * rng.standard_normal(gray.shape, np.float32)
        return gray.clip(0, 255).astype(np.uint8)

    def _compute_atlas_positions(self) -> NDArray[np.float32]:
        """Return the row and column of the atlas that each pixel shows."""
        # One ring of extra nodes, as upsampling cannot extrapolate.
        y, x = np.mgrid[-1 : HEIGHT // _FLOW_SPACING + 1, -1 : WIDTH // _FLOW_SPACING + 1]
        nodes = _FLOW_SPACING * (x + 1j * y + (0.5 + 0.5j)) - (0.5 + 0.5j)
        mean_positions = apply_deformation(
            (nodes.ravel() - self.shift) / self.scale, self.deformation, time=-1
        )
        indices = (mean_positions.reshape(nodes.shape) - ATLAS_ORIGIN) / ATLAS_PIXEL_MM
        return np.array([_upsample_grid(indices.imag), _upsample_grid(indices.real)])


def _upsample_grid(coarse: NDArray[np.floating]) -> NDArray[np.float32]:
    """Resize `coarse`, without its outer ring, to the size of the image."""
    inner = (1, 1, coarse.shape[1] - 1, coarse.shape[0] - 1)
    image = Image.fromarray(coarse.astype(np.float32))
    return np.asarray(image.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, inner))


def _sample_noise(rng: np.random.Generator, size: int) -> NDArray[np.float32]:
    """Return Gaussian noise that is smooth over `size` pixels."""
    return _upsample_grid(rng.standard_normal((HEIGHT // size + 2, WIDTH // size + 2), np.float32))


def _draw_head_holder(ear: complex, brow: complex) -> NDArray[np.floating]:
    """Return the absorption of the ear rod, the forehead rest with its ruler, and the label."""
    image = Image.new("L", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(image)
    draw.circle((ear.real, ear.imag), 13, outline=45, width=2)
    x, y = brow.real, brow.imag
    draw.rounded_rectangle((x + 2, y - 8, x + 50, y + 8), 8, fill=26)
    draw.rounded_rectangle((x + 36, -10, x + 54, y + 8), 6, fill=36)
    for tick in range(9):
        tick_y = y - 24 - tick * 5 / DETECTOR_MM
        draw.line((x + (47 if tick % 2 else 42), tick_y, x + 54, tick_y), fill=150, width=2)
    draw.text((14, 12), "SYNTHETIC", fill=130, font_size=17)
    return np.asarray(image.filter(ImageFilter.SMOOTH), np.float32) / 100

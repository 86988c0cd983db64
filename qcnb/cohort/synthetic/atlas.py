"""Rasterization of the mean anatomy's outlines into an atlas of X-ray absorption."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.interpolate import CubicSpline

from qcnb.cohort.synthetic import anatomy

ATLAS_ORIGIN = -140 - 130j  # the position of the top-left pixel, in mm
ATLAS_PIXEL_MM = 0.4
ATLAS_SHAPE = (760, 660)
_OVERSAMPLING = 3
_CORTEX_MM = 0.9

Box = tuple[slice, slice]


@cache
def render_atlas() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the absorption and the strength of the bone texture, as `ATLAS_SHAPE` arrays."""
    absorption, texture = np.zeros((2, *ATLAS_SHAPE), np.float32)
    for solid in (anatomy.HEAD, *anatomy.BONES, *anatomy.TEETH, *anatomy.SOFT_TISSUES):
        curve = _interpolate_outline(solid.outline, closed=True) + solid.shift / ATLAS_PIXEL_MM
        box, coverage = _rasterize_curve(curve, margin=3 * solid.blur / ATLAS_PIXEL_MM + 2)
        depth = ATLAS_PIXEL_MM * np.maximum(
            ndimage.distance_transform_edt(coverage > 0.5) + coverage - 1.2, 0
        )
        # The beam crosses a rounded body along a chord.
        chord = np.sqrt(1 - (1 - np.minimum(depth / solid.depth, 1)) ** 2)
        rim = coverage * np.exp(-((depth / _CORTEX_MM) ** 2))
        density = solid.density * chord + solid.cortex * rim
        absorption[box] += ndimage.gaussian_filter(density, solid.blur / ATLAS_PIXEL_MM)
        if solid.texture:
            texture[box] += solid.texture * chord
    for plate in anatomy.PLATES:
        _add_plate(absorption, plate)
    return absorption, texture


def _interpolate_outline(outline: str, *, closed: bool) -> NDArray[np.complex128]:
    """Return a spline through the outline's points, in the atlas's pixels."""
    knots = np.array([complex(*map(float, point.split(","))) for point in outline.split()])
    knots = (np.append(knots, knots[:1] if closed else []) - ATLAS_ORIGIN) / ATLAS_PIXEL_MM
    # Square roots of the chords keep the spline from looping at sharp corners.
    parameters = np.append(0, np.cumsum(np.sqrt(abs(np.diff(knots)))))
    spline = CubicSpline(parameters, knots, bc_type="periodic" if closed else "natural")
    return spline(np.linspace(0, parameters[-1], 16 * len(knots)))


def _get_bounding_box(curve: NDArray[np.complex128], margin: float) -> Box:
    rows, columns = (
        slice(max(int(values.min() - margin), 0), min(int(values.max() + margin) + 1, size))
        for values, size in zip((curve.imag, curve.real), ATLAS_SHAPE, strict=True)
    )
    return rows, columns


def _rasterize_curve(
    curve: NDArray[np.complex128], margin: float
) -> tuple[Box, NDArray[np.float64]]:
    """Return the bounding box of a closed `curve`, and the fraction of each pixel inside it."""
    rows, columns = box = _get_bounding_box(curve, margin)
    size = _OVERSAMPLING * (columns.stop - columns.start), _OVERSAMPLING * (rows.stop - rows.start)
    vertices = _OVERSAMPLING * (curve - complex(columns.start - 0.5, rows.start - 0.5))
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).polygon(vertices.view(float).tolist(), fill=255)
    return box, np.asarray(mask.reduce(_OVERSAMPLING)) / 255


def _add_plate(absorption: NDArray[np.float32], plate: anatomy.Plate) -> None:
    curve = _interpolate_outline(plate.outline, closed=False)
    lengths = np.append(0, np.cumsum(abs(np.diff(curve))))
    arc_lengths = np.arange(0, lengths[-1])
    curve = np.interp(arc_lengths, lengths, curve)
    sigma = plate.width / ATLAS_PIXEL_MM / 2.355
    rows, columns = box = _get_bounding_box(curve, 3 * sigma + 1)
    # A row of Gaussian dots one pixel apart is a line, and each dot is separable.
    row_weights = np.exp(-0.5 * ((np.r_[rows][:, None] - curve.imag) / sigma) ** 2)
    column_weights = np.exp(-0.5 * ((np.r_[columns][:, None] - curve.real) / sigma) ** 2)
    taper = np.sqrt(np.sin(np.pi * arc_lengths / lengths[-1]))
    absorption[box] += (
        plate.density * (row_weights * taper) @ column_weights.T / (sigma * np.sqrt(2 * np.pi))
    )

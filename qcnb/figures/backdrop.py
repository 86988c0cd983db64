"""Figures on a study's grid: the background image, colour overlays and the scale bar.

Nothing here assumes that the reference is one of the study's subjects.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from PIL import ImageColor
from scipy import ndimage

from qcnb.figures import theme, traces
from qcnb.figures.raster import convert_to_grey_levels
from qcnb.geometry import as_complex
from qcnb.models.inference.anatomy import use_mean_image
from qcnb.models.model_file import MIN_ANONYMOUS_IMAGE_COUNT
from qcnb.study import get_mesh

BACKGROUND_COLOUR = "#0C0F12"
_SCALE_BAR_MM = 20


def get_backdrop_image(study: xr.Dataset) -> NDArray:
    """Return the reference's image, possibly a subject's: 1-255 on the grid, 0 where unknown."""
    if "reference_film" not in study:
        return np.zeros((study.sizes["y"], study.sizes["x"]))
    return normalize_image(study["reference_film"].values)


def get_anonymous_image(study: xr.Dataset) -> NDArray:
    """Return the cohort's mean image for figures that are shared; all 0 if the cohort is small."""
    study = use_mean_image(study)
    if (
        "reference_film" in study
        and study["reference_film"].attrs["image_count"] < MIN_ANONYMOUS_IMAGE_COUNT
    ):
        study = study.drop_vars("reference_film")
    return get_backdrop_image(study)


def get_subject_scale(study: xr.Dataset) -> NDArray:
    """Return each subject's millimetres per grid unit, after pose removal. NaN if unknown."""
    return study.variables["mm_per_pixel"].values * abs(study.variables["pose_scale"].values)


def get_backdrop_scale(study: xr.Dataset) -> float:
    """Return the millimetres per grid unit of every cohort-level map, or NaN if unknown.

    It is the reference's scale if the reference is a subject, and otherwise the subjects' median.
    """
    scales, ids = get_subject_scale(study), study.indexes["subject"]
    if study.attrs["reference"] in ids:
        return float(scales[ids.get_loc(study.attrs["reference"])])
    return float(np.nanmedian(scales)) if np.isfinite(scales).any() else np.nan


def normalize_image(image: NDArray) -> NDArray:
    """Stretch the contrast of `image` over 1-255, and set its NaN pixels to 0."""
    return np.where(np.isfinite(image), np.maximum(convert_to_grey_levels(image), 1.0), 0)


def compute_edge_fade(image: NDArray) -> NDArray:
    """Return weights that fall smoothly from 1 to 0 at the edge of `image`'s nonzero region."""
    blurred = ndimage.gaussian_filter((image > 0).astype(float), 3, mode="constant")
    return np.clip(2.2 * blurred - 1.2, 0, 1)


def overlay_colours(image: NDArray, colours: NDArray, opacity: NDArray) -> NDArray:
    """Blend RGB `colours` into the nonzero region of `image`, or into black if it has none."""
    if not image.any():
        return opacity[..., None] * colours
    grey = image[..., None]
    # Modulating the colours by `grey` keeps the anatomy visible at full opacity.
    shaded = np.minimum(colours * (0.8 + grey / 800), 255)
    blended = 0.8 * grey + opacity[..., None] * (shaded - 0.8 * grey)
    return blended * compute_edge_fade(image)[..., None]


def make_layout_image(study: xr.Dataset, pixels: NDArray) -> dict:
    """Return grey or RGB `pixels`, one per vertex of the study's grid, as a layout image."""
    mesh = get_mesh(study)
    rgb = np.maximum(np.atleast_3d(pixels), ImageColor.getrgb(BACKGROUND_COLOUR))
    return traces.make_image(rgb, mesh.origin, float(mesh.cell), zoom=2)


def make_inset_colour_axis(title: str, colours: list[str], tick_labels: list[str]) -> dict:
    """Return a `coloraxis` whose bar lies in the bottom left corner of the image."""
    font = {"color": "white", "size": 11}
    bar = {"tickvals": np.linspace(0, 1, len(tick_labels)).tolist(), "ticktext": tick_labels}
    bar |= {"x": 0, "xanchor": "left", "y": 0.01, "yanchor": "bottom", "xpad": 12}
    axis = traces.make_colour_axis(title, 0, 1, colours, len=130, lenmode="pixels", **bar)
    axis["colorbar"] |= {"title": {"text": title, "font": font}, "tickfont": font}
    return axis


def make_reference_markers(study: xr.Dataset, size: float = 6) -> dict:
    """Return a trace of all the reference's landmarks."""
    points = as_complex(study["reference_points"].values)
    return traces.make_landmark_markers(study["landmark"].values, points, size)


def make_scale_bar(end: complex, mm_per_unit: float) -> list[dict]:
    """Return the trace of a scale bar whose right `end` is given; none if the scale is NaN."""
    if not np.isfinite(mm_per_unit):
        return []
    path = [end - _SCALE_BAR_MM / mm_per_unit, end]
    label = {"text": [f"{_SCALE_BAR_MM} mm", "", ""], "textposition": "top right"}
    bar = traces.make_lines([path], "white", 2, mode="lines+text", textfont={"color": "white"})
    return [bar | label]


def plot_on_image(
    study: xr.Dataset,
    image: dict,
    overlays: list[dict],
    *,
    mm_per_unit: float | None = None,
    **layout: Any,
) -> dict:
    """Return a figure of the traces `overlays` on a layout `image`, cropped to the landmarks.

    `mm_per_unit` sets the scale bar: None uses `get_backdrop_scale`, and NaN omits the bar.
    """
    points = as_complex(study.variables["reference_points"].values)
    low, high = traces.compute_bounds(points, 0.24)
    margin = high.real - points.real.max()
    if "coloraxis" in layout:
        overlays = [traces.COLOUR_BAR_TRACE, *overlays]
    scale = get_backdrop_scale(study) if mm_per_unit is None else mm_per_unit
    overlays = [*overlays, *make_scale_bar(high - float(margin) * (1 + 0.15j), scale)]
    return theme.make_figure_dict(
        overlays,
        synthetic=bool(study.attrs["synthetic"]),
        images=[image],
        xaxis={"visible": False, "range": [low.real, high.real]},
        yaxis={"visible": False, "range": [high.imag, low.imag], "scaleanchor": "x"},
        margin={"l": 0, "r": 0, "t": 0, "b": 0, "autoexpand": False},
        plot_bgcolor=BACKGROUND_COLOUR,
        paper_bgcolor=BACKGROUND_COLOUR,
        modebar={"bgcolor": BACKGROUND_COLOUR, "color": "#9AA5B1"},
        showlegend=False,
        uirevision=1,
        **layout,
    )

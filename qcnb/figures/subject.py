"""One subject's image, with its landmarks, its map or its μ.

Coordinates are the reference's pixels, with the subject's pose removed. `subject_data` is a study
with one subject selected.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.errors import InputError
from qcnb.figures import backdrop, theme, traces
from qcnb.figures.backdrop import make_layout_image
from qcnb.figures.raster import interpolate_colours
from qcnb.geometry import as_complex
from qcnb.study import get_mesh

VIEWS = ("landmarks", "grid", "magnitude", "angle", "ellipses", "blend")
MU_COLOUR_LIMIT = 0.4
"""The |μ| at which colours saturate. It is constant, so that subjects are comparable."""


def subject_figure(
    study: xr.Dataset, subject: str, *, view: str = "magnitude", blend: float = 0.5
) -> theme.Figure:
    """Plot one subject of a study.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    subject : str
        The subject's id.
    view : {"landmarks", "grid", "ellipses", "magnitude", "angle", "blend"}
        The first three show the subject's own image, with its own scale bar. "magnitude" (|μ|) and
        "angle" (arg μ) show that image warped to the reference, and "blend" mixes the warped image
        with the reference's. These three have the reference's scale bar.
    blend : float
        The weight of the subject's image in the "blend" view, from 0 to 1.

    Returns
    -------
    plotly.graph_objects.Figure
        Relaxed landmarks are drawn as crosses.
    """
    if view not in VIEWS:
        raise InputError(f'There is no view "{view}". Choose from {", ".join(VIEWS)}.')
    if subject not in study.indexes["subject"]:
        raise InputError(f'The study has no subject "{subject}".')
    subject_data = study.sel(subject=subject)
    points = as_complex(study["reference_points"].values)
    overlays, options = [], dict[str, Any]()
    if view in ("magnitude", "angle"):
        pixels, options["coloraxis"] = render_mu_overlay(subject_data, view)
    elif view == "blend":
        reference = _fade_edges(backdrop.get_backdrop_image(study))
        pixels = (1 - blend) * reference + blend * _fade_edges(warp_subject_image(subject_data))
    else:
        pixels = _fade_edges(_get_subject_image(subject_data))
        points = as_complex(subject_data["points"].values) - subject_data["pose_shift"].values
        points /= subject_data["pose_scale"].values
        options["mm_per_unit"] = backdrop.get_subject_scale(subject_data).item()
        if view != "landmarks":
            pixels, overlays = 0.65 * pixels, [_make_map_lines(subject_data, view)]
    markers = traces.make_landmark_markers(study["landmark"].values, points)
    is_relaxed = subject_data["relaxed"].values.astype(bool)
    markers["marker"] |= {
        "symbol": np.where(is_relaxed, "x", "circle").tolist(),
        "color": np.where(is_relaxed, theme.AMBER, "white").tolist(),
        "size": np.where(is_relaxed, 11, 6).tolist(),
    }
    image = make_layout_image(study, pixels)
    return theme.Figure(backdrop.plot_on_image(study, image, [*overlays, markers], **options))


def warp_subject_image(subject_data: xr.Dataset) -> NDArray:
    """Return the subject's image warped to the reference's frame, 0-255."""
    mesh = get_mesh(subject_data)
    indices = (mesh.vertices + subject_data["displacement"].values - mesh.origin) / mesh.cell
    image = _get_subject_image(subject_data)
    return ndimage.map_coordinates(image, [indices.imag, indices.real], order=1)


def render_mu_overlay(subject_data: xr.Dataset, view: str = "magnitude") -> tuple[NDArray, dict]:
    """Return the warped image coloured by |μ| or arg μ, as RGB pixels, and its `coloraxis`."""
    mu = subject_data["mu"].values
    saturation = np.minimum(np.abs(mu) / MU_COLOUR_LIMIT, 1)
    if view == "magnitude":
        scale, fractions, opacity = theme.MAGNITUDE_SCALE, saturation, 0.9 * saturation**0.7
        title, tick_labels = "|μ|", ["0", f"{MU_COLOUR_LIMIT / 2:g}", f"≥{MU_COLOUR_LIMIT:g}"]
    else:
        scale, fractions = theme.ANGLE_SCALE, np.angle(mu) / (2 * np.pi) + 0.5
        title, tick_labels = "arg μ", ["−180°", "−90°", "0°", "90°", "180°"]
        opacity = 0.8 * np.minimum(4 * saturation, 1)  # arg μ is noise where |μ| is near 0.
    colours = interpolate_colours(fractions, scale)
    pixels = backdrop.overlay_colours(warp_subject_image(subject_data), colours, opacity)
    return pixels, backdrop.make_inset_colour_axis(title, scale, tick_labels)


def _get_subject_image(subject_data: xr.Dataset) -> NDArray:
    if "film" not in subject_data:
        return np.zeros(subject_data["mu"].shape)
    image = subject_data["film"].values
    return backdrop.normalize_image(np.where(image > 0, image, np.nan))


def _fade_edges(image: NDArray) -> NDArray:
    return image * backdrop.compute_edge_fade(image)


def _make_map_lines(subject_data: xr.Dataset, view: str) -> dict:
    """Return a trace of the reference's grid lines, or of small circles, under the map."""
    mapping = get_mesh(subject_data).vertices + subject_data["displacement"].values
    stride = max(2, max(mapping.shape) // 28)
    if view == "grid":
        return traces.make_grid_lines(mapping, theme.SKY, stride=stride, width=1)
    centres, d_y, d_x = (
        field[::stride, ::stride].reshape(-1, 1) for field in (mapping, *np.gradient(mapping))
    )
    circle = traces.sample_circles(0, 0.33 * stride, 21)
    return traces.make_lines(centres + d_x * circle.real + d_y * circle.imag, theme.SKY)

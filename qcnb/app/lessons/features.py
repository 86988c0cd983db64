"""The lessons of notebook 3, on features, and their figures."""

from collections.abc import Mapping

import ipywidgets as widgets
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from qcnb import models
from qcnb.app.lessons.controls import (
    MAX_WIDTH,
    CaptionedFigure,
    make_dropdown,
    make_lesson,
    make_slider,
)
from qcnb.figures import backdrop, theme, traces
from qcnb.figures.plot import Plot
from qcnb.figures.raster import interpolate_colours
from qcnb.figures.traces import FigurePanel, make_markers
from qcnb.models.features.cephalometry import DISTANCES
from qcnb.models.paper.formulas import compute_template
from qcnb.study import get_matched_names, get_mesh, get_reference_points, scored

_INDEX_SCALE = ["#FCFBFD", "#DADAEB", "#9E9AC8", "#6A51A3", "#3F007D"]  # Pale, under the markers.
_LABEL_FONT = {"color": theme.INK, "weight": 600, "shadow": "0 0 3px white, 0 0 3px white"}
_MAX_WINDOW_WIDTH = 21


def fields(study: xr.Dataset, named: Mapping[str, xr.DataArray], *, top: float = 0.2) -> Plot:
    """Show the modulus of several fields on the reference image.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    named : mapping of str to xarray.DataArray
        Fields with dimensions (y, x), by panel title.
    top : float
        The modulus at which the colours saturate.

    Returns
    -------
    Plot
        One panel per field.
    """
    image, points = backdrop.get_backdrop_image(study), get_reference_points(study)
    overlays = [make_markers(points, "white", size=4), traces.COLOUR_BAR_TRACE]
    panels = []
    for title, field in named.items():
        saturation = np.minimum(abs(field.values) / top, 1)
        colours = interpolate_colours(saturation, theme.MAGNITUDE_SCALE)
        pixels = backdrop.overlay_colours(image, colours, 0.5 + 0.35 * saturation)
        images = [backdrop.make_layout_image(study, pixels)]
        panels.append(FigurePanel(title, traces.compute_bounds(points, 0.16), overlays, images))
    synthetic, colour_axis = bool(study.attrs["synthetic"]), traces.make_colour_axis("|μ|", 0, top)
    return _make_plot(
        traces.arrange_panels(*panels, height=350, synthetic=synthetic, coloraxis=colour_axis)
    )


def distances(study: xr.Dataset) -> Plot:
    """Show the paper's three distances by group.

    Parameters
    ----------
    study : xarray.Dataset
        A registered cohort with the paper's landmarks.

    Returns
    -------
    Plot
        One strip plot per distance.
    """
    is_scored, measurements = scored(study), models.measurements(study)
    groups, strips, axes = study["group"].values[is_scored], [], {}
    for column, name in enumerate(DISTANCES):
        suffix = str(column + 1) if column else ""
        column_strips, axes["yaxis"] = traces.make_strip_plot(measurements[name][is_scored], groups)
        strips += [strip | {"xaxis": f"x{suffix}"} for strip in column_strips]
        domain = [(column + 0.04) / len(DISTANCES), (column + 0.96) / len(DISTANCES)]
        title = f"{name} ({measurements.attrs['units'][name]})"
        axes[f"xaxis{suffix}"] = traces.make_axis(title, domain=domain)
    layout = axes | {"height": 230, "margin": {"l": 60, "r": 10, "t": 10, "b": 45}}
    return _make_plot(
        theme.make_figure_dict(strips, synthetic=bool(study.attrs["synthetic"]), **layout)
    )


def _make_plot(figure: dict) -> Plot:
    plot = Plot(figure)
    plot.layout.max_width = MAX_WIDTH
    return plot


def index(study: xr.Dataset) -> widgets.VBox:
    """Show how one subject's μ becomes the deformation index in one landmark's window.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.

    Returns
    -------
    ipywidgets.VBox
        The figure, with controls for the landmark, the subject and the index's parameters.
    """
    image = backdrop.make_layout_image(study, backdrop.get_backdrop_image(study))
    names = get_matched_names(study).tolist()
    rows, columns = models.window_vertices(study, w=_MAX_WINDOW_WIDTH)
    mu = study["mu"].isel(subject=scored(study))
    windows = {
        name: mu.isel(y=slice(y.min(), y.max() + 1), x=slice(x.min(), x.max() + 1)).load()
        for name, y, x in zip(names, rows, columns, strict=True)
    }

    def render_figure(
        landmark: str, subject: str, variant: str, w: int, angle: int
    ) -> CaptionedFigure:
        inner = slice((_MAX_WINDOW_WIDTH - w) // 2, (_MAX_WINDOW_WIDTH + w) // 2)
        window = windows[landmark][:, inner, inner]
        template = compute_template(window.values[window["group"] == "control"], variant)
        alpha = float(np.cos(np.radians(angle)))
        return _plot_index(study, image, window, subject, template, alpha), (
            f"α = <b>{alpha:.2f}</b> and β = <b>{np.sin(np.radians(angle)):.2f}</b>. {len(names)} "
            f"windows of {w} × {w} give <b>{len(names) * w * w}</b> indices per subject. "
            "Blue dots are controls, and orange ones cases."
        )

    ids, default_name = mu["subject"].values.tolist(), "H" if "H" in names else names[0]
    variants = [("the template", "template"), ("zero", "absolute")]
    return make_lesson(
        render_figure,
        landmark=make_dropdown("Landmark", names, default_name, tooltip="The centre of the window"),
        subject=make_dropdown("Subject", ids, ids[-1], tooltip="The subject whose index is shown"),
        variant=make_dropdown("Measured from", variants, "template", tooltip="The index's origin"),
        w=make_slider("w", 9, 1, _MAX_WINDOW_WIDTH, 2, tooltip="The window's width, in vertices"),
        angle=make_slider("α/β angle (°)", 20, 0, 90, 5, tooltip="α is its cosine, and β its sine"),
    )


def _plot_index(
    study: xr.Dataset,
    image: dict,
    window: xr.DataArray,
    subject: str,
    template: NDArray,
    alpha: float,
) -> dict:
    """Plot the index as a function of μ at the centre of `window`, and `subject`'s index in it."""
    centre = window.sizes["x"] // 2
    centre_mu, centre_template = window[:, centre, centre], template[centre, centre]
    subject_mu = window.sel(subject=subject).values
    limit = 1.1 * float(abs(centre_mu).max())
    axis = np.linspace(-limit, limit, 81)
    surface = models.deformation_index(axis + 1j * axis[:, None], centre_template, alpha=alpha)
    mu_plane = [
        traces.make_heatmap(axis, axis, surface, zsmooth="best"),
        traces.make_contours(axis, axis, surface) | {"ncontours": 14},
        traces.make_lines([[-limit, limit], [-1j * limit, 1j * limit]], theme.GREY, 0.6),
        *(
            make_markers(centre_mu[centre_mu["group"] == group], theme.GROUP_COLOURS[group], size=6)
            for group in ("control", "case")
        ),
        make_markers(centre_template, "white", ["template"], 11, textfont=_LABEL_FONT),
        make_markers(subject_mu[centre, centre], theme.YELLOW, [subject], 11, textfont=_LABEL_FONT),
    ]
    x, y, cell = window["x"].values, window["y"].values, float(get_mesh(study).cell)
    # Passing cell edges, not centres, also sets the size of a 1 x 1 window.
    x_edges, y_edges = (np.append(values, values[-1] + cell) - cell / 2 for values in (x, y))
    subject_index = models.deformation_index(subject_mu, template, alpha=alpha)
    heatmap = traces.make_heatmap(x_edges, y_edges, subject_index, xgap=1, ygap=1)
    position, corner = complex(x[centre], y[centre]), 1 + 1j
    mu_bounds = -limit * corner, limit * corner
    return traces.arrange_panels(
        FigurePanel("Every subject's μ at the landmark", mu_bounds, mu_plane),
        FigurePanel(
            f"The index of {theme.escape_text(subject)} in the window",
            (position - 17 * cell * corner, position + 17 * cell * corner),
            [heatmap],
            [image],
        ),
        height=400,
        synthetic=bool(study.attrs["synthetic"]),
        coloraxis=traces.make_colour_axis("E", 0, float(surface.max()), _INDEX_SCALE),
        uirevision=None,
    )

"""The lessons of notebook 1, on the Beltrami coefficient, and their figures."""

import ipywidgets as widgets
import numpy as np
from numpy.typing import NDArray

from qcnb.app.lessons.controls import (
    CaptionedFigure,
    format_warning,
    make_lesson,
    make_slider,
    make_toggle_buttons,
)
from qcnb.figures import traces
from qcnb.figures.theme import BLUE, GREY, INK, ORANGE, RULE
from qcnb.figures.traces import FigurePanel, make_lines, make_markers
from qcnb.geometry import GridMesh, beltrami_coefficient, jacobian, linear_beltrami_solver

_MESH = GridMesh((41, 41), cell=0.05, origin=-1 - 1j)
_LETTER_F = np.array([0.3 - 0.5j, -0.2 - 0.5j, -0.2, 0.2, -0.2, -0.2 + 0.5j])
_GRID_COLOUR = "#C3CBD3"
_FILL_COLOURS = {BLUE: "rgba(0,114,178,0.14)", ORANGE: "rgba(213,94,0,0.2)"}


def _evaluate_gaussian(z: NDArray, radius: float) -> NDArray:
    return np.exp(-((abs(z) / radius) ** 2))


_EXAMPLE_MAPS = {
    "Stretch": lambda z, t: z + t * z.real,
    "Shear": lambda z, t: z + t * z.imag,
    "Turn and enlarge": lambda z, t: (1 + t) * np.exp(1j * t) * z,
    "Exponential": lambda z, t: np.expm1(t * z) / t if t else z,
    "Bulge": lambda z, t: z * (1 + t * _evaluate_gaussian(z, 0.55)),
    "Swirl": lambda z, t: z * np.exp(1.5j * t * _evaluate_gaussian(z, 0.6)),
}


def ellipses() -> widgets.VBox:
    """Show how a constant μ maps a circle to an ellipse.

    Returns
    -------
    ipywidgets.VBox
        The figure, with sliders for |μ| and arg μ.
    """

    def render_figure(modulus: float, angle: int) -> CaptionedFigure:
        figure = _plot_ellipse(modulus * np.exp(1j * np.radians(angle)))
        if modulus == 0:
            return figure, "μ = 0: the circle stays a circle."
        if np.isclose(modulus, 1):
            return figure, format_warning("|μ| = 1: the plane has collapsed onto a line.")
        if modulus > 1:
            return figure, format_warning("|μ| > 1: the plane has turned over. The F is mirrored.")
        return figure, (
            f"The ellipse is <b>{(1 + modulus) / (1 - modulus):.2f}</b> times as long as it is "
            f"wide, and its long axis lies at <b>{angle / 2:g}°</b>."
        )

    return make_lesson(
        render_figure,
        modulus=make_slider("|μ|", 0.35, 0, 1.3, 0.05, tooltip="How much the circle is distorted"),
        angle=make_slider(
            "arg μ (°)", 60, -180, 180, 5, tooltip="Twice the direction of the long axis"
        ),
    )


def _plot_ellipse(mu: complex) -> dict:
    """Plot `mu` in the unit disc, and a circle and a letter before and after z + mu conj(z)."""
    colour = BLUE if abs(mu) < 1 else ORANGE
    circle, square = traces.sample_circles(0, 1), GridMesh((9, 9), 0.25, -1 - 1j).vertices
    corner = max(1.7, 1.05 + 1.42 * abs(mu)) * (1 + 1j)
    major_axis = np.exp(0.5j * np.angle(mu)) * np.array([-1, 1])

    def make_panel(title: str, mu: complex, colour: str) -> FigurePanel:
        grid, ellipse, axis, letter = (
            z + mu * z.conj() for z in (square, circle, major_axis, _LETTER_F)
        )
        lines = [
            traces.make_grid_lines(grid, _GRID_COLOUR),
            make_lines(ellipse, colour, 2.5, fill="toself", fillcolor=_FILL_COLOURS[colour]),
            make_lines([axis], colour),
            make_lines([letter], INK, 4),
        ]
        return FigurePanel(title, (-corner, corner), lines)

    disc = [
        make_lines(circle, GREY, fill="toself", fillcolor="#F5F7F9"),
        make_lines([[-1.4, 1.4], [-1.4j, 1.4j]], RULE),
        make_lines([[0, mu]], colour, 2),
        make_markers(mu, colour, ["μ"], size=12),
        make_markers([0, 1, 1j], GREY, ["0", "1", "i"], size=3),
    ]
    return traces.arrange_panels(
        FigurePanel("μ in the unit disc", (-1.5 - 1.5j, 1.5 + 1.5j), disc),
        make_panel("Before", 0, BLUE),
        make_panel("After", mu, colour),
        height=300,
    )


def gallery() -> widgets.VBox:
    """Compare the μ of six maps of the plane.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a button for each map and a slider for its amplitude.
    """

    def render_figure(name: str, amount: float) -> CaptionedFigure:
        mapping = _EXAMPLE_MAPS[name](_MESH.vertices, amount)
        modulus, area = abs(beltrami_coefficient(_MESH, mapping)), jacobian(_MESH, mapping)
        return _plot_mapping(mapping, mu_limit=0.6), (
            f"|μ| runs from <b>{modulus.min():.2f}</b> to <b>{modulus.max():.2f}</b>. "
            f"Areas are multiplied by {area.min():.2f} to {area.max():.2f}."
        )

    return make_lesson(
        render_figure,
        name=make_toggle_buttons("", list(_EXAMPLE_MAPS), "Swirl", tooltip="The map to show"),
        amount=make_slider("Amount", 0.8, 0, 1, 0.05, tooltip="At 0 the map is the identity"),
    )


def rebuild() -> widgets.VBox:
    """Show the map that the Linear Beltrami Solver reconstructs from a Gaussian patch of μ.

    Returns
    -------
    ipywidgets.VBox
        The figure, with sliders for the patch's |μ|, arg μ and radius.
    """

    def render_figure(modulus: float, angle: int, radius: float) -> CaptionedFigure:
        patch = _evaluate_gaussian(_MESH.vertices, radius)
        target_mu = modulus * np.exp(1j * np.radians(angle)) * patch
        mapping = linear_beltrami_solver(_MESH, target_mu, sliding=True)
        actual_mu = _MESH.to_vertices(beltrami_coefficient(_MESH, mapping))
        return _plot_mapping(mapping, mu_limit=0.8), (
            f"At the centre you asked for |μ| = <b>{modulus:.2f}</b>, and the map has "
            f"<b>{abs(actual_mu[20, 20]):.2f}</b>. {describe_folds(_MESH, mapping)}"
        )

    return make_lesson(
        render_figure,
        modulus=make_slider("|μ|", 0.6, 0, 0.9, 0.05, tooltip="|μ| at the centre of the patch"),
        angle=make_slider("arg μ (°)", 90, -180, 180, 5, tooltip="Twice the direction of stretch"),
        radius=make_slider("Radius", 0.45, 0.2, 0.7, 0.05, tooltip="The size of the patch"),
    )


def fold() -> widgets.VBox:
    """Displace the centre of a square horizontally until the map folds.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the displacement.
    """

    def render_figure(displacement: float) -> CaptionedFigure:
        mapping = _MESH.vertices + displacement * _evaluate_gaussian(_MESH.vertices, 0.4)
        max_mu = abs(beltrami_coefficient(_MESH, mapping)).max()
        caption = f"The largest |μ| is <b>{max_mu:.2f}</b>. {describe_folds(_MESH, mapping)}"
        return _plot_mapping(mapping, mu_limit=1), caption

    displacement = make_slider("Push", 0.7, 0, 0.9, 0.02, tooltip="How far the centre moves")
    return make_lesson(render_figure, displacement=displacement)


def _plot_mapping(mapping: NDArray, *, mu_limit: float) -> dict:
    """Plot small circles before and after `mapping`, and its |μ| from 0 to `mu_limit`."""
    mu, stride = _MESH.to_vertices(beltrami_coefficient(_MESH, mapping)), 4
    spacing = stride * _MESH.cell
    centres = _MESH.vertices[:-stride:stride, :-stride:stride] + spacing * (0.5 + 0.5j)
    bounds = traces.compute_bounds([_MESH.vertices, mapping], 0.02)
    circles = traces.sample_circles(centres, 0.34 * spacing)

    def make_panel(title: str, mapping: NDArray) -> FigurePanel:
        mapped_circles = _MESH.interpolate(mapping, circles)
        lines = [
            traces.make_grid_lines(mapping, _GRID_COLOUR, stride=stride),
            make_lines(mapped_circles, BLUE, fill="toself", fillcolor=_FILL_COLOURS[BLUE]),
            make_fold_trace(_MESH, mapping),
        ]
        return FigurePanel(title, bounds, lines)

    # Line segments along the direction of maximum stretch, which is half of arg μ.
    centre_mu = _MESH.interpolate(mu, centres)
    saturation = np.minimum(abs(centre_mu) / mu_limit, 1)
    offsets = 0.4 * spacing * np.sqrt(saturation) * np.exp(0.5j * np.angle(centre_mu))
    segments = np.stack([centres - offsets, centres + offsets], axis=-1)[saturation > 0.02]
    heatmap = traces.make_heatmap(_MESH.x, _MESH.y, abs(mu), zsmooth="best")
    title = "|μ|, and the direction of stretch"
    return traces.arrange_panels(
        make_panel("Before", _MESH.vertices),
        make_panel("After", mapping),
        FigurePanel(title, bounds, [heatmap, make_lines(segments, "white", 1.3)]),
        height=300,
        coloraxis=traces.make_colour_axis("|μ|", 0, mu_limit),
    )


def make_fold_trace(mesh: GridMesh, mapping: NDArray) -> dict:
    """Return a trace that fills the triangles on which the Jacobian of `mapping` is at most 0."""
    corners = np.stack(mesh.corners(mapping), axis=-1)[jacobian(mesh, mapping) <= 0]
    outlines = corners[:, [0, 1, 2, 0]]
    return make_lines(outlines, ORANGE, 0, fill="toself", fillcolor="rgba(230,100,0,0.7)")


def describe_folds(mesh: GridMesh, mapping: NDArray) -> str:
    """Return an HTML sentence with the number of triangles that `mapping` folds."""
    count = (jacobian(mesh, mapping) <= 0).sum()
    return format_warning(f"{count} triangles are folded.") if count else "No triangle is folded."

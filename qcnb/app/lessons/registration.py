"""The lessons of notebook 2, on registration, and their figures."""

from typing import Any, cast

import ipywidgets as widgets
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

from qcnb.app.lessons.controls import (
    CaptionedFigure,
    format_warning,
    make_lesson,
    make_slider,
    make_toggle_buttons,
)
from qcnb.app.lessons.maps import describe_folds, make_fold_trace
from qcnb.app.widgets.point_editor import PointEditor
from qcnb.cohort import SCHEMES, Subject
from qcnb.cohort.synthetic.rendering import SyntheticImage
from qcnb.figures import traces
from qcnb.figures.raster import convert_to_grey_levels
from qcnb.figures.subject import MU_COLOUR_LIMIT
from qcnb.figures.theme import YELLOW
from qcnb.figures.traces import FigurePanel, compute_bounds, make_markers
from qcnb.geometry import GridMesh, Similarity, as_complex, as_xy, beltrami_coefficient
from qcnb.registration import QuasiConformalMap, Settings, register, splitting_iterates

_LANDMARKS = [name for name in SCHEMES["paper"].names if name not in SCHEMES["paper"].unmatched]
# Points of the mean synthetic head that are not landmarks: the orbital floor, ear, incisor, nose,
# lips, chin, molars and vertebrae.
_TEST_POINTS = np.array(
    [52 + 19j, -22 + 23j, 69 + 68j, 89 + 30j, 81 + 58j, 78 + 73j, 70 + 92j, 30 + 60j, -18 + 87j]
)
_BRIGHTNESS = 0.62  # Dimmed, so that lines are visible on bone.


class _SubjectView:
    """An image and its matched landmarks, with the panels that draw on them."""

    def __init__(self, pixels: NDArray, xy: NDArray) -> None:
        self.pixels, self.xy, self.points = pixels, xy, as_complex(xy)
        self.image = traces.make_image(_BRIGHTNESS * convert_to_grey_levels(pixels))
        self.bounds = compute_bounds(self.points, 0.24)

    def register_subject(self, moving: _SubjectView, **settings: Any) -> QuasiConformalMap:
        return register(self.pixels, moving.pixels, self.xy, moving.xy, **settings)

    def make_grid_panel(
        self, title: str, mesh: GridMesh, mapping: NDArray, points: NDArray, stride: int = 8
    ) -> FigurePanel:
        """Return a panel of the grid under `mapping`, its folded triangles and `points`."""
        grid = traces.make_grid_lines(mapping, "#9AD8FF", stride=stride)
        overlays = [grid, make_fold_trace(mesh, mapping), make_markers(points, YELLOW, size=6)]
        return FigurePanel(title, self.bounds, overlays, [self.image])

    def make_mu_panel(self, title: str, mesh: GridMesh, triangle_mu: NDArray) -> FigurePanel:
        """Return a panel of the modulus of `triangle_mu`."""
        stride = max(1, max(mesh.shape) // 110)
        modulus = abs(mesh.to_vertices(triangle_mu)[::stride, ::stride]).round(3)
        x, y = mesh.x[::stride], mesh.y[::stride]
        heatmap = traces.make_heatmap(x, y, modulus, opacity=0.68, zsmooth="best")
        markers = make_markers(self.points, "white", size=5)
        return FigurePanel(title, self.bounds, [heatmap, markers], [self.image])


def _load_view(subject: Subject) -> _SubjectView:
    pixels = cast(SyntheticImage, subject.film).load()[0]
    return _SubjectView(pixels, subject.points[: len(_LANDMARKS)])


def _plot_panels(*panels: FigurePanel, height: int = 340, limit: float = MU_COLOUR_LIMIT) -> dict:
    colour_axis = traces.make_colour_axis("|μ|", 0, limit)
    return traces.arrange_panels(*panels, height=height, synthetic=True, coloraxis=colour_axis)


def _compute_mapping(result: QuasiConformalMap, amount: float = 1) -> NDArray:
    return result.pose(result.mesh.vertices + amount * result.displacement)


def _compute_rms(values: NDArray) -> float:
    return float(np.sqrt(np.mean(abs(values) ** 2)))


def _describe_result(result: QuasiConformalMap) -> str:
    relaxed = ", ".join(_LANDMARKS[index] for index in result.relaxed)
    status = (
        format_warning(f"{relaxed} had to be relaxed.") if relaxed else "Every landmark is matched."
    )
    return f"The largest |μ| is <b>{result.max_mu:.2f}</b>. {status}"


def morph(reference: Subject, subject: Subject) -> widgets.VBox:
    """Interpolate the grid between the pose alone and the full map.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the fraction of the displacement.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    result = fixed.register_subject(moving)
    mesh = result.mesh

    def render_figure(amount: float) -> CaptionedFigure:
        mapping = _compute_mapping(result, amount)
        mapped_points = mesh.interpolate(mapping, fixed.points)
        error_mm = abs(mapped_points - moving.points).mean() * subject.mm_per_pixel
        return _plot_panels(
            fixed.make_grid_panel("The reference", mesh, mesh.vertices, fixed.points),
            moving.make_grid_panel("The subject", mesh, mapping, mapped_points),
            fixed.make_mu_panel("|μ|, on the reference", mesh, beltrami_coefficient(mesh, mapping)),
        ), f"On average the mapped landmarks are <b>{error_mm:.1f} mm</b> from the subject's own."

    tooltip = "At 0 the grid is only rotated, scaled and shifted"
    return make_lesson(
        render_figure, amount=make_slider("Deformation", 1, 0, 1, 0.05, tooltip=tooltip)
    )


def drag(reference: Subject, subject: Subject) -> widgets.VBox:
    """Register again whenever the user drags one of the subject's landmarks.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, beside a landmark editor, which is its attribute `editor`.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    (left, top), (right, bottom) = as_xy(np.array(moving.bounds)).astype(int)
    origin, crop = np.array([left, top]), moving.pixels[top:bottom, left:right]
    editor = PointEditor(crop, dict(zip(_LANDMARKS, moving.xy - origin, strict=True)), height=440)

    def render_figure() -> CaptionedFigure:
        xy = np.array([editor.points[name] for name in _LANDMARKS]) + origin
        result = register(None, None, fixed.xy, xy)
        panel = moving.make_grid_panel("", result.mesh, _compute_mapping(result), as_complex(xy))
        return _plot_panels(panel, height=440), _describe_result(result)

    box = make_lesson(render_figure, left_widget=editor)
    box.editor = editor
    editor.observe(box.redraw, "points")
    return box


def spline(reference: Subject, subject: Subject) -> widgets.VBox:
    """Displace the uvula until a thin-plate spline folds, beside the quasi-conformal map.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the displacement.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    uvula, gonion = _LANDMARKS.index("u1"), _LANDMARKS.index("Go")
    moving.bounds = compute_bounds(moving.points[uvula] + np.array([-95 - 62j, 65 + 72j]), 0)

    def render_figure(displacement_mm: int) -> CaptionedFigure:
        xy = moving.xy.copy()
        xy[uvula, 0] -= displacement_mm / subject.mm_per_pixel
        result = register(None, None, fixed.xy, xy)
        mesh, points = result.mesh, as_complex(xy)
        spline_xy = RBFInterpolator(fixed.xy, xy)(as_xy(mesh.vertices.ravel()))
        spline_mapping = as_complex(spline_xy).reshape(mesh.shape)
        panels = [
            moving.make_grid_panel("Thin-plate spline", mesh, spline_mapping, points, 3),
            moving.make_grid_panel("Quasi-conformal", mesh, _compute_mapping(result), points, 3),
        ]
        labels = make_markers(points[[uvula, gonion]], YELLOW, ["u1", "Go"], size=9)
        panels = [panel._replace(traces=[*panel.traces, labels]) for panel in panels]
        caption = f"Left: {describe_folds(mesh, spline_mapping)} Right: {_describe_result(result)}"
        return _plot_panels(*panels, height=380), caption

    displacement = make_slider("Push (mm)", 16, 0, 34, 2, tooltip="How far back the uvula moves")
    return make_lesson(render_figure, displacement_mm=displacement)


def splitting(reference: Subject, subject: Subject) -> widgets.VBox:
    """Step through the iterations of the paper's splitting scheme.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the iteration.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    fixed.bounds = compute_bounds(fixed.points, 0.08)
    iterates = splitting_iterates(fixed.pixels, moving.pixels, fixed.xy, moving.xy)

    def render_figure(iteration: int) -> CaptionedFigure:
        iterate = iterates[iteration - 1]
        mesh = iterate.mesh
        rebuilt_mu = beltrami_coefficient(mesh, iterate.mapping)
        return _plot_panels(
            fixed.make_mu_panel("μ after the pull", mesh, iterate.mu),
            fixed.make_mu_panel("ν, its smoothed copy", mesh, iterate.nu),
            fixed.make_mu_panel("μ of the rebuilt map", mesh, rebuilt_mu),
            limit=0.3,
        ), (
            f"The grid is {mesh.shape[0]} × {mesh.shape[1]} and s = {iterate.coupling:.0f}. μ and "
            f"ν differ by <b>{_compute_rms(iterate.mu - iterate.nu):.3f}</b> (root mean square)."
        )

    iteration = make_slider("Round", 2, 1, len(iterates), 1, tooltip="Coarse to fine")
    return make_lesson(render_figure, iteration=iteration)


def intensity(reference: Subject, subject: Subject) -> widgets.VBox:
    """Vary the weight of the image term, and measure the error at points that are not landmarks.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a button for each weight.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    true_points, subject_points = (
        cast(SyntheticImage, each.film).map_to_pixels(_TEST_POINTS) for each in (reference, subject)
    )

    def evaluate_weight(title: str, weight: float) -> tuple[FigurePanel, float]:
        result = fixed.register_subject(moving, intensity_weight=weight)
        mapped_points = as_complex(result.to_reference(as_xy(subject_points)))
        errors = traces.make_lines(np.column_stack([true_points, mapped_points]), YELLOW, 2)
        overlays = [errors, make_markers(true_points, YELLOW, size=5)]
        image = _make_composite_image(fixed.pixels, result.warp(moving.pixels))
        error_mm = float(abs(mapped_points - true_points).mean()) * reference.mm_per_pixel
        return FigurePanel(title, fixed.bounds, overlays, [image]), error_mm

    baseline_panel, baseline_error = evaluate_weight("Landmarks alone", 0)

    def render_figure(factor: float) -> CaptionedFigure:
        panel, error = evaluate_weight("Landmarks and images", factor * Settings().intensity_weight)
        return _plot_panels(baseline_panel, panel, height=440), (
            f"At {len(true_points)} test points the mean error is <b>{baseline_error:.1f} mm</b> "
            f"with landmarks alone, and <b>{error:.1f} mm</b> with the images."
        )

    factors = {"b = 0": 0, "b ÷ 100": 0.01, "b ÷ 10": 0.1, "The default b": 1, "b × 10": 10}
    factor = make_toggle_buttons(
        "", list(factors.items()), 1, tooltip="The weight of the image term"
    )
    return make_lesson(render_figure, factor=factor)


def _make_composite_image(reference: NDArray, warped: NDArray) -> dict:
    """Return `reference` in blue and `warped` in orange, which sum to grey where they agree."""

    def sharpen_image(image: NDArray) -> NDArray:
        grey = convert_to_grey_levels(image).astype(np.float32)
        return (30 + 0.7 * grey + 2 * (grey - ndimage.gaussian_filter(grey, 7))).clip(0, 255)

    blue, orange = sharpen_image(reference), sharpen_image(warped)
    return traces.make_image(np.stack([orange, (blue + orange) / 2, blue], axis=-1))


def pose(reference: Subject, subject: Subject) -> widgets.VBox:
    """Rotate and scale the subject's image, and show that μ is invariant.

    Parameters
    ----------
    reference, subject : Subject
        Two subjects of `qcnb.demo_cohort`. `subject` is registered to `reference`.

    Returns
    -------
    ipywidgets.VBox
        The figure, with sliders for the rotation and the magnification.
    """
    fixed, moving = _load_view(reference), _load_view(subject)
    original = fixed.register_subject(moving)
    pixel_centres = GridMesh(moving.pixels.shape).vertices
    image_centre = complex(pixel_centres.mean())

    def render_figure(rotation: int, magnification: float) -> CaptionedFigure:
        scale = magnification * np.exp(1j * np.radians(rotation))
        transform = Similarity(scale, image_centre - scale * moving.points.mean())
        source = transform.inverse(pixel_centres)
        pixels = ndimage.map_coordinates(moving.pixels, [source.imag, source.real], order=1)
        moved = _SubjectView(pixels, as_xy(transform(moving.points)))
        moved.bounds = 0j, 2 * image_centre
        result = fixed.register_subject(moved)
        mesh, mapping = result.mesh, _compute_mapping(result)
        return _plot_panels(
            moved.make_grid_panel("The subject, moved", mesh, mapping, moved.points),
            fixed.make_mu_panel("|μ| now", mesh, result.triangle_mu),
            fixed.make_mu_panel("|μ| before", mesh, original.triangle_mu),
        ), (
            f"μ has changed by <b>{_compute_rms(result.triangle_mu - original.triangle_mu):.3f}"
            f"</b>, where it is itself {_compute_rms(original.triangle_mu):.3f} (both RMS)."
        )

    return make_lesson(
        render_figure,
        rotation=make_slider(
            "Turn (°)", 25, -90, 90, 5, tooltip="The tilt of the head", continuous_update=False
        ),
        magnification=make_slider(
            "Size", 1.1, 0.7, 1.2, 0.05, tooltip="The magnification", continuous_update=False
        ),
    )

"""The lesson of notebook 8, on the stages of the landmark detector."""

import ipywidgets as widgets
import numpy as np
import xarray as xr

from qcnb.app.lessons.controls import CaptionedFigure, make_dropdown, make_lesson, make_slider
from qcnb.cohort import Subject
from qcnb.detection.cascade import run_cascade
from qcnb.figures import theme, traces
from qcnb.geometry import as_complex, as_xy
from qcnb.io import stretch_contrast
from qcnb.tracing import prepare_image
from qcnb.tracing.detector_file import decode_detector, get_landmark_names

_STAGE_NAMES = ("The mean shape, placed by the search", "Coarse templates", "Fine templates")
_CLOSE_UP_RADII = 0.13  # half the side of the close-up, in RMS radii of the landmarks


def explore_cascade(
    detector: xr.Dataset, subject: Subject, *, synthetic: bool = True
) -> widgets.VBox:
    """Step through the stages by which a detector places the landmarks of one image.

    Parameters
    ----------
    detector : xarray.Dataset
        The result of `qcnb.train_detector`.
    subject : Subject
        A traced subject with an image and the detector's landmarks. Its points are shown for
        comparison, and the detector does not see them.
    synthetic : bool
        Label the figure as synthetic.

    Returns
    -------
    ipywidgets.VBox
        The image and a close-up, with a slider for the stage and a choice of landmark.
    """
    assert subject.film
    names, traced = get_landmark_names(detector), as_complex(subject.points)
    shapes = _compute_stage_shapes(detector, subject)
    scale, unit = (subject.mm_per_pixel, "mm") if subject.mm_per_pixel > 0 else (1, "px")
    errors = scale * abs(shapes - traced)
    pixels, pixel_size = subject.film.load(traced.std() / 150)
    gray = (255 * stretch_contrast(pixels)).astype(np.uint8)
    image = traces.make_image(gray, (pixel_size[0] - 1) / 2 * (1 + 1j), pixel_size[0])

    def render_figure(stage: int, landmark: str) -> CaptionedFigure:
        index = names.index(landmark)
        markers = [
            traces.make_lines(shapes[: stage + 1].T, theme.LIGHT_ORANGE, 1.5),
            traces.make_markers(traced, theme.SKY, size=7),
            traces.make_markers(shapes[stage], theme.LIGHT_ORANGE, size=7),
        ]
        centre, reach = traced[index], _CLOSE_UP_RADII * traced.std() * (1 + 1j)
        corners = centre + reach * np.array([1, 1j, -1, -1j, 1])
        overview = [*markers, traces.make_lines([corners], "white")]
        figure = traces.arrange_panels(
            traces.FigurePanel(
                "All landmarks", traces.compute_bounds(traced, 0.1), overview, [image]
            ),
            traces.FigurePanel(
                theme.escape_text(landmark), (centre - reach, centre + reach), markers, [image]
            ),
            height=420,
            synthetic=synthetic,
            uirevision=landmark,
        )
        regression = f"Regression {stage - len(_STAGE_NAMES) + 1}"
        return figure, (
            f"<b>{_STAGE_NAMES[stage] if stage < len(_STAGE_NAMES) else regression}.</b> The "
            f"estimates (orange) are <b>{errors[stage].mean():.1f} {unit}</b> from the traced "
            f"points (blue) on average, and {errors[stage, index]:.1f} {unit} in the close-up."
        )

    return make_lesson(
        render_figure,
        stage=make_slider("Stage", 0, 0, len(shapes) - 1, 1, tooltip="How many stages have run"),
        landmark=make_dropdown("Close-up", names, names[errors[0].argmax()], tooltip="A landmark"),
    )


def _compute_stage_shapes(detector: xr.Dataset, subject: Subject) -> np.ndarray:
    """Return the complex points before the first stage and after each: (stage, landmark)."""
    assert subject.film
    parameters, prepared = decode_detector(detector), prepare_image(detector, subject.film)
    mean_shape = as_complex(parameters.mean_shape)
    estimates = run_cascade(parameters, prepared.features, np.full_like(mean_shape, np.nan))
    shapes = np.array([mean_shape, *(estimate.shape for estimate in estimates)])
    return as_complex(prepared.grid.to_original(as_xy(prepared.features.pose.to_image(shapes))))

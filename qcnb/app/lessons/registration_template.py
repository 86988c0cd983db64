"""The lesson of notebook 2 on the population template."""

import ipywidgets as widgets
import numpy as np

from qcnb.app.lessons.controls import CaptionedFigure, make_lesson, make_slider
from qcnb.arrays import FloatArray
from qcnb.cohort import Cohort
from qcnb.figures import traces
from qcnb.figures.backdrop import normalize_image
from qcnb.geometry import as_complex
from qcnb.registration import build_template
from qcnb.registration.mean_image import average_images, normalise_exposure

_SUBJECT_COUNT = 20
_ALIGNMENTS = (
    "only rotated, scaled and shifted",
    "warped by their landmarks",
    "registered to the mean of round 1, with the image term",
    "registered to the mean of round 2, and the mean is sharpened",
)


def explore_template(cohort: Cohort) -> widgets.VBox:
    """Step through the rounds in which a template is built from a sample of `cohort`.

    Parameters
    ----------
    cohort : Cohort
        Subjects with images.

    Returns
    -------
    ipywidgets.VBox
        The figure, with a slider for the round.
    """
    matched = ~np.isin(cohort.landmarks, cohort.unmatched)
    subjects = cohort.subjects[:: max(len(cohort) // _SUBJECT_COUNT, 1)]
    points = {subject.id: as_complex(subject.points[matched]) for subject in subjects}
    images = {subject.id: subject.film.load() for subject in subjects if subject.film}
    template = build_template(points, {key: lambda _, key=key: images[key] for key in images})
    reference, mesh = template.reference, template.reference.mesh
    samples = [
        reference.sample_image(pixels, points[key], pixel_size)
        for key, (pixels, pixel_size) in images.items()
    ]
    pose_only_mean = average_images(reference, normalise_exposure(np.array(samples))).samples
    means = [pose_only_mean, *template.rounds]
    bounds = traces.compute_bounds(reference.points, 0.22)
    centre, extent = sum(bounds) / 2, bounds[1] - bounds[0]
    face_bounds = centre - 0.2j * extent.imag, centre + 0.5 * extent.real + 0.3j * extent.imag
    is_inside = reference.hull_distance < 0.3

    def measure_edge_strength(mean: FloatArray) -> float:
        return float(np.sqrt(np.nanmean(np.square(np.gradient(mean))[:, is_inside])))

    def render_figure(round_index: int) -> CaptionedFigure:
        mean = means[round_index]
        image = traces.make_image(normalize_image(mean), mesh.origin, float(mesh.cell), zoom=3)
        figure = traces.arrange_panels(
            traces.FigurePanel(f"The mean of {len(images)} images", bounds, [], [image]),
            traces.FigurePanel("Its teeth and lips", face_bounds, [], [image]),
            height=420,
            synthetic=cohort.synthetic,
        )
        gain = measure_edge_strength(mean) / measure_edge_strength(pose_only_mean)
        return figure, (
            f"The images are {_ALIGNMENTS[round_index]}. "
            f"Edges are <b>{gain:.2f}</b> times as steep as in round 0."
        )

    tooltip = "Each round aligns the images better, and averages them again"
    return make_lesson(
        render_figure, round_index=make_slider("Round", 0, 0, len(means) - 1, 1, tooltip=tooltip)
    )

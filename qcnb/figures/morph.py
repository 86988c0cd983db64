"""The mean control and the mean case, with arrows, a morph slider and an exaggeration control.

Both are the cohort's one mean image, deformed, so neither shows more of a person than it does.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from qcnb.arrays import ComplexArray
from qcnb.figures import backdrop, theme, traces
from qcnb.figures.shapes import compute_wireframe
from qcnb.geometry import GridMesh
from qcnb.models.inference.findings import locate_differences
from qcnb.study import get_mesh

_EXAGGERATIONS = (1, 2, 3)
_STEP_COUNT = 6
_ARROWS_PER_RADIUS = 7
_MAX_ARROW_LENGTH = 0.25
"""In RMS radii. The initial exaggeration is the largest at which no arrow is longer."""
_MAX_LABELS = 30
_COARSE_STRIDE = 4
_GAMMA = 0.7
"""Brightens the soft tissue, which is almost as dark as air."""
_LABEL_FONT = {"size": 12, "shadow": "0 0 3px black, 0 0 2px black, 0 0 1px black"}


@theme.validate_figure
def morph_figure(study: xr.Dataset, landmarks: pd.DataFrame, displacements: xr.Dataset) -> dict:
    """Plot the mean control with arrows to the mean case, and a morph between the two.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    landmarks : pandas.DataFrame
        The result of `qcnb.models.compare_shapes`.
    displacements : xarray.Dataset
        The result of `qcnb.models.compare_displacements` with the same arguments.

    Returns
    -------
    plotly.graph_objects.Figure
        Significant arrows are yellow. The slider and the buttons need no Python. A study without
        images, or with fewer than ten, is drawn as wireframes.

    Examples
    --------
    >>> shapes = qcnb.models.compare_shapes(study)  # doctest: +SKIP
    >>> morph_figure(study, shapes, qcnb.models.compare_displacements(study))  # doctest: +SKIP
    """
    attrs, mesh, image = landmarks.attrs, get_mesh(study), backdrop.get_anonymous_image(study)
    scale, has_image = attrs["unit_per_pixel"], bool(image.any())
    control, difference = _get_vectors(landmarks, scale)
    radius, is_significant = control.std(), landmarks["significant"].to_numpy()
    edges = compute_wireframe(control)[: 0 if has_image else None]
    largest = np.abs(difference[is_significant]).max(initial=0)
    initial = int(
        np.clip(_MAX_ARROW_LENGTH * radius // (largest or np.inf), 1, max(_EXAGGERATIONS))
    )
    initial = initial if largest else 1

    arrows: list[tuple] = [
        (control[~is_significant], difference[~is_significant], "#C3CCD5", 1.5),
        (control[is_significant], difference[is_significant], theme.YELLOW, 2.5),
    ]
    if "reference_film" in study:
        arrows.insert(0, (*_sample_arrows(mesh, displacements, radius), theme.AMBER, 1))

    def make_moving_traces(exaggeration: int, step: int) -> list[dict]:
        shape = control + exaggeration * step / _STEP_COUNT * difference
        return [
            traces.make_lines(shape[edges], theme.LIGHT_ORANGE, 1.5),
            traces.make_markers(shape, theme.LIGHT_ORANGE, size=7),
            *(
                _make_arrows(start, exaggeration * vector, *style)
                for start, vector, *style in arrows
            ),
        ]

    levels = sorted({factor * step for factor in _EXAGGERATIONS for step in range(_STEP_COUNT + 1)})
    frames = _warp_frames(image, mesh, displacements, levels) if has_image else []
    bounds = traces.compute_bounds(control, 0.24)
    control_traces = [
        traces.make_lines(control[edges], theme.SKY, 1.5),
        traces.make_markers(control, theme.SKY, size=5),
    ]
    moving = make_moving_traces(initial, _STEP_COUNT)
    mm_per_unit = scale if attrs["unit"] == "mm" else np.nan
    scale_bar = backdrop.make_scale_bar(
        bounds[0].real + 0.6 * radius + 1j * (bounds[1].imag - 0.1 * radius), mm_per_unit
    )
    labels = _make_labels(landmarks, locate_differences(study, landmarks, displacements))
    left = [*control_traces, *moving[2:], *labels, *scale_bar]
    trace_indices = [len(left) + 2, len(left) + 3, *range(2, len(moving))]
    low, high = (
        theme.escape_text(end if attrs["outcome"] else end.removesuffix("s"))
        for end in attrs["contrast"]
    )

    def get_title(exaggeration: int, step: int) -> str:
        title = {0: f"Mean {low}", _STEP_COUNT: f"Mean {high}"}.get(
            step, f"{step / _STEP_COUNT:.0%} of the way to the mean {high}"
        )
        return f"{title}, difference × {exaggeration}" if exaggeration > 1 and step else title

    def make_update(exaggeration: int, step: int, trace_count: int | None, **layout: Any) -> dict:
        updated = make_moving_traces(exaggeration, step)[:trace_count]
        layout["annotations[1].text"] = get_title(exaggeration, step)
        for index, level in enumerate(levels[: len(frames)], start=1):
            layout[f"images[{index}].visible"] = level == exaggeration * step
        data = {axis: [trace[axis] for trace in updated] for axis in "xy"}
        return {"method": "update", "args": [data, layout, trace_indices[:trace_count]]}

    step_labels = [low, *[""] * (_STEP_COUNT - 1), high]
    sliders, buttons = [], []
    for factor in _EXAGGERATIONS:
        steps = [
            make_update(factor, step, 2) | {"label": label, "value": str(step)}
            for step, label in enumerate(step_labels)
        ]
        sliders.append(
            {"steps": steps, "active": _STEP_COUNT, "visible": factor == initial, "ticklen": 0}
            | {"x": 0.56, "len": 0.38, "y": 0, "pad": {"t": 14}, "currentvalue": {"visible": False}}
            | {"minorticklen": 0, "bgcolor": "#9AA5B1", "borderwidth": 0}
        )
        layout: dict[str, Any] = {"annotations[0].text": f"Mean {low}, arrows × {factor}"}
        for index, other in enumerate(_EXAGGERATIONS):
            layout[f"sliders[{index}].visible"] = other == factor
            layout[f"sliders[{index}].active"] = _STEP_COUNT
        buttons.append(make_update(factor, _STEP_COUNT, None, **layout) | {"label": f"× {factor}"})

    right_images = [
        frame | {"visible": level == initial * _STEP_COUNT}
        for frame, level in zip(frames, levels, strict=False)
    ]
    right = [*control_traces, *moving[:2]]
    figure = traces.arrange_panels(
        traces.FigurePanel(f"Mean {low}, arrows × {initial}", bounds, left, frames[:1]),
        traces.FigurePanel(get_title(initial, _STEP_COUNT), bounds, right, right_images),
        height=560,
        synthetic=bool(study.attrs["synthetic"]),
        font={"color": "white"},
        margin={"l": 0, "r": 0, "t": 34, "b": 70, "autoexpand": False},
        plot_bgcolor=backdrop.BACKGROUND_COLOUR,
        paper_bgcolor=backdrop.BACKGROUND_COLOUR,
        sliders=sliders,
        updatemenus=[
            {"type": "buttons", "direction": "right", "buttons": buttons, "active": initial - 1}
            | {"x": 0.2, "xanchor": "left", "y": 0, "yanchor": "top", "pad": {"t": 12}}
            | {"bgcolor": "#7B8794", "borderwidth": 0, "font": {"color": theme.INK}}
        ],
    )
    caption = {"xref": "paper", "yref": "paper", "x": 0.19, "y": 0, "yshift": -18}
    caption |= {"xanchor": "right", "yanchor": "top", "showarrow": False}
    figure["layout"]["annotations"].append(caption | {"text": "Exaggeration", "name": "control"})
    return figure


def _get_vectors(table: pd.DataFrame, scale: float) -> tuple[ComplexArray, ComplexArray]:
    """Return the positions and the differences of `table`'s rows, in grid coordinates."""
    x, y, dx, dy = table[["x", "y", "dx", "dy"]].to_numpy(float).T
    return x + 1j * y, (dx + 1j * dy) / scale


def _make_arrows(starts: ComplexArray, vectors: ComplexArray, colour: str, width: float) -> dict:
    trace = traces.make_lines(np.transpose([starts, starts + vectors]), colour, width)
    head = {
        "symbol": "arrow",
        "angleref": "previous",
        "size": [0, 4 + 2.5 * width, 0] * len(starts),
    }
    return trace | {
        "mode": "lines+markers",
        "marker": head | {"color": colour, "opacity": 1, "line": {"width": 0}},
    }


def _sample_arrows(
    mesh: GridMesh, displacements: xr.Dataset, radius: float
) -> tuple[ComplexArray, ComplexArray]:
    """Return the starts and vectors of the significant displacements, on a coarse lattice."""
    stride = max(1, round(radius / mesh.cell / _ARROWS_PER_RADIUS))
    mask = np.zeros(mesh.shape, bool)
    mask[::stride, ::stride] = displacements["significant"].values[::stride, ::stride]
    vectors = displacements["difference"].values[mask] / displacements.attrs["unit_per_pixel"]
    return mesh.vertices[mask] + displacements["control"].values[mask], vectors


def _make_labels(landmarks: pd.DataFrame, regions: pd.DataFrame) -> list[dict]:
    """Return the landmarks' names, and the distance at each of the named `regions`."""
    unit = " mm" if landmarks.attrs["unit"] == "mm" else "%"
    names = traces.make_landmark_markers(landmarks.index, _get_vectors(landmarks, 1)[0])
    names["hovertext"] = [
        f"{name}: {distance:.1f}{unit}, p = {p_value:.3f}"
        for name, distance, p_value in zip(
            names["text"], landmarks["distance"], landmarks["p_value"], strict=True
        )
    ]
    names["text"] = [
        f"<b>{name} {distance:.1f}{unit}</b>"
        if original in regions["landmark"].values
        else (name if len(landmarks) <= _MAX_LABELS else "")
        for name, (original, distance) in zip(
            names["text"], landmarks["distance"].items(), strict=True
        )
    ]
    colours = np.where(landmarks["significant"], theme.YELLOW, "white").tolist()
    untraced = regions[regions["landmark"] == ""]
    distances = traces.make_markers(_get_vectors(untraced, 1)[0], theme.AMBER, size=5)
    distances["textposition"] = "top left"
    distances["text"] = [f"<b>{distance:.1f}{unit}</b>" for distance in untraced["distance"]]
    return [
        names | {"mode": "text", "textfont": _LABEL_FONT | {"color": colours}},
        distances | {"mode": "markers+text", "textfont": _LABEL_FONT | {"color": theme.AMBER}},
    ]


def _warp_frames(
    image: NDArray, mesh: GridMesh, displacements: xr.Dataset, levels: list[int]
) -> list[dict]:
    """Return `image` deformed to the mean control plus each of `levels` steps of the difference."""
    is_outside = np.isnan(displacements["difference"].values)
    nearest = ndimage.distance_transform_edt(
        is_outside, return_distances=False, return_indices=True
    )
    control, difference = (
        ndimage.gaussian_filter(
            field[tuple(nearest)] / mesh.cell, displacements.attrs["patch_side"] / 2
        )
        for field in (
            displacements["control"].values,
            displacements["difference"].values / displacements.attrs["unit_per_pixel"],
        )
    )
    pixels = 255 * (image / 255) ** _GAMMA * backdrop.compute_edge_fade(image)
    rows, columns = np.indices(mesh.shape)
    targets = columns + 1j * rows
    coarse_targets = targets[::_COARSE_STRIDE, ::_COARSE_STRIDE]

    def interpolate(values: NDArray, positions: NDArray) -> NDArray:
        coordinates = positions.imag, positions.real
        return ndimage.map_coordinates(values, coordinates, order=1, mode="nearest")

    frames = []
    for level in levels:
        field = control + level / _STEP_COUNT * difference
        # Damped fixed-point iteration for the inverse map: source + field(source) = target.
        offsets = field[::_COARSE_STRIDE, ::_COARSE_STRIDE]
        for _ in range(6):
            offsets = (offsets + interpolate(field, coarse_targets - offsets)) / 2
        warped = interpolate(pixels, targets - interpolate(offsets, targets / _COARSE_STRIDE))
        # The grey level of the figure's background, so that the image has no visible border.
        frames.append(traces.make_image(np.maximum(warped, 14), mesh.origin, mesh.cell, zoom=2))
    return frames

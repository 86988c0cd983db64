"""The point editor on an image file, with suggestions and a scale."""

import math
from collections.abc import Callable, Mapping, Sequence

import ipywidgets as widgets
import xarray as xr

from qcnb.app.suggestions import ImageDetector, suggest_points
from qcnb.app.widgets.layout import (
    Notice,
    get_viewport_height,
    make_button,
    make_column,
    set_visible,
)
from qcnb.app.widgets.point_editor import MAX_IMAGE_SIDE, PointChanges, PointEditor
from qcnb.app.workspace import Point
from qcnb.cohort import SCHEMES
from qcnb.errors import InputError
from qcnb.io import ImageFile
from qcnb.io.cells import parse_number


class ImageLandmarkEditor:
    """An `editor` and its `scale_controls`, in the image file's own pixels.

    Parameters
    ----------
    notice : Notice
        Shows the errors of the scale controls.
    save_points : callable
        Receives each edit as a dict of name to `Point` or None, and a dict of the detected points
        that follow from it. If it raises, the edit is reverted.
    save_scale : callable
        Likewise receives the new mm per pixel, or None.
    """

    def __init__(
        self,
        notice: Notice,
        save_points: Callable[[dict[str, Point | None], dict[str, Point]], object],
        save_scale: Callable[[float | None], object],
    ) -> None:
        self.image: ImageFile | None = None
        self.mm_per_pixel = math.nan
        self._detector: xr.Dataset | None = None
        self._image_detector: ImageDetector | None = None
        self._template: Mapping[str, complex] = {}
        self._save_points, self._save_scale = save_points, save_scale
        self.editor = PointEditor()
        self.editor.layout.height = get_viewport_height(minus=80)
        self.editor.save_changes = self._save_changes
        # Text boxes, since a number input drops a decimal comma and reads "0,1" as 1.
        self.scale = widgets.Text(
            description="mm per pixel", placeholder="unknown", continuous_update=False
        )
        self.length = widgets.Text(
            description="Length, mm", tooltip="Between your two marks", continuous_update=False
        )
        self._measure_button = make_button(
            "Measure on the image’s ruler",
            self._toggle_measuring,
            tooltip="Click two marks on the ruler, then type their distance",
        )
        self.scale_controls = make_column(
            self.scale, self._measure_button, self.length, kind="control"
        )
        self.close_image()
        self.editor.observe(lambda _: self._update_suggestions(), "points")
        self.scale.observe(notice.wrap_callback(self._read_scale), "value")
        self.editor.observe(notice.wrap_callback(self._compute_scale), "ruler")
        self.length.observe(notice.wrap_callback(self._compute_scale), "value")

    def set_landmarks(
        self, names: Sequence[str], template: Mapping[str, complex], *, has_scheme: bool
    ) -> None:
        """List `names`, with built-in definitions if `has_scheme`, and suggest from `template`."""
        self._template = template
        definitions: dict[str, str] = {}
        for scheme in SCHEMES.values() if has_scheme else ():
            definitions |= scheme.definitions
        self.editor.definitions = {name: definitions.get(name, "") for name in names}
        self.editor.names = list(names)
        self._update_suggestions()

    def set_detector(self, detector: xr.Dataset | None) -> None:
        """Suggest missing points with `detector`, and adjust detected ones after each edit."""
        self._detector = detector
        self._reset_image_detector()
        self._update_suggestions()

    def _reset_image_detector(self) -> None:
        self._image_detector = None
        if self._detector is not None and self.image:
            self._image_detector = ImageDetector(self._detector, self.image)

    def detect_points(self, points: Mapping[str, Point]) -> dict[str, Point]:
        """Return the detector's estimates of the listed landmarks that no person has placed."""
        detected = self._image_detector.detect_points(points) if self._image_detector else {}
        return {name: point for name, point in detected.items() if name in self.editor.names}

    @property
    def is_doubtful(self) -> bool:
        """Whether the last result of `detect_points` needs a careful review."""
        return bool(self._image_detector and self._image_detector.is_doubtful)

    def open_image(
        self, image: ImageFile, points: Mapping[str, Point], mm_per_pixel: float
    ) -> None:
        """Show `image`. If it cannot be decoded, the editor is left empty and disabled."""
        try:
            pixels, pixel_size = image.load(max(image.shape) / MAX_IMAGE_SIDE)
        except Exception:
            self.close_image()
            raise
        # Set after the old points are gone: they must not be given to the new image's detector.
        self.image = None
        self._measure_button.disabled = self.scale.disabled = False
        with self.editor.hold_sync():
            self.editor.load(pixels, pixel=pixel_size)
            self.image = image
            self._reset_image_detector()
            self.show_values(points, mm_per_pixel)

    def close_image(self) -> None:
        """Empty the editor, and disable the scale controls."""
        self.image = self._image_detector = None
        self.editor.load(None)
        self.show_values({}, math.nan)
        self._measure_button.disabled = self.scale.disabled = True
        set_visible(self.length, False)

    def show_values(self, points: Mapping[str, Point], mm_per_pixel: float) -> None:
        """Replace the points and the scale that are shown, without saving them."""
        image, editor = self.image, self.editor
        previous_points = editor.points
        with editor.hold_sync():
            editor.sources = {name: point.source for name, point in points.items()}
            editor.uncertainties = {n: p.uncertainty for n, p in points.items() if p.uncertainty}
            editor.points = (
                {n: image.to_square_pixels(p[:2]).tolist() for n, p in points.items()}
                if image
                else {}
            )
            if editor.points == previous_points:  # Otherwise the observer has done it.
                self._update_suggestions()
        self.mm_per_pixel = mm_per_pixel
        self.scale.value = _format_scale(mm_per_pixel)

    def _get_points(self) -> dict[str, Point]:
        assert self.image
        to_file_pixels, sources = self.image.from_square_pixels, self.editor.sources
        return {
            name: Point(*to_file_pixels(xy).tolist())._replace(source=sources.get(name, "manual"))
            for name, xy in self.editor.points.items()
        }

    def _save_changes(self, changes: PointChanges) -> PointChanges:
        assert self.image
        edited = {name: self._to_point(change) for name, change in changes.items()}
        points = {name: point for name, point in (self._get_points() | edited).items() if point}
        names = {name for name, point in points.items() if point.source == "detected"}
        estimates = self.detect_points(points) if names else {}
        adjusted = {name: estimates[name] for name in (names & estimates.keys()) - edited.keys()}
        self._save_points(edited, adjusted)
        return {
            name: {"xy": self.image.to_square_pixels(point[:2]).tolist()} | point._asdict()
            for name, point in adjusted.items()
        }

    def _to_point(self, change: dict | None) -> Point | None:
        if change is None:
            return None
        assert self.image
        x, y = self.image.from_square_pixels(change["xy"]).tolist()
        return Point(x, y, change["source"], change.get("uncertainty"))

    def _update_suggestions(self) -> None:
        editor, image = self.editor, self.image
        if not image or set(editor.names) <= editor.points.keys():
            editor.suggested = {}
            return
        placed = {name: complex(*xy) for name, xy in editor.points.items()}
        detected = {
            name: complex(*image.to_square_pixels(point[:2]))
            for name, point in self.detect_points(self._get_points()).items()
        }
        fitted = suggest_points(self._template, detected | placed, complex(*image.square_size))
        editor.suggested = {
            name: [z.real, z.imag]
            for name, z in (fitted | detected).items()
            if name in editor.names and name not in placed
        }

    def _toggle_measuring(self, _: object) -> None:
        self.editor.ruler, self.editor.measuring = [], not self.editor.measuring

    def _read_scale(self) -> None:
        if self.scale.value == _format_scale(self.mm_per_pixel):
            return
        previous = self.mm_per_pixel
        try:
            if self.image:
                value = _parse_positive_number(self.scale)
                self.mm_per_pixel = value or math.nan
                self._save_scale(value)
        except Exception:
            self.mm_per_pixel = previous
            raise
        finally:
            self.scale.value = _format_scale(self.mm_per_pixel)

    def _compute_scale(self) -> None:
        ruler = self.editor.ruler
        set_visible(self.length, len(ruler) == 2)
        if len(ruler) < 2:
            self.length.value = ""
        elif (length := _parse_positive_number(self.length)) and math.dist(*ruler) > 0:
            self.scale.value = f"{length / math.dist(*ruler):.4g}"


def _format_scale(mm_per_pixel: float) -> str:
    return "" if math.isnan(mm_per_pixel) else f"{mm_per_pixel:g}"


def _parse_positive_number(text_box: widgets.Text) -> float | None:
    """Parse the value of `text_box`, with either decimal mark; None if it is empty."""
    if not (text := text_box.value.strip()):
        return None
    if not (value := parse_number(text.replace(",", "."))) > 0:
        raise InputError(f'"{text_box.description}" is {text}, but must be a positive number.')
    return value

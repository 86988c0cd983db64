"""A widget that places and drags named points on an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import anywidget
import numpy as np
import traitlets
from numpy.typing import ArrayLike, NDArray

from qcnb.app.widgets.layout import format_error
from qcnb.app.widgets.scripts import read_script
from qcnb.figures.raster import convert_to_grey_levels, encode_image_uri

MAX_IMAGE_SIDE = 3000
PointChanges = Mapping[str, dict | None]
"""By point name, its new ``xy``, ``source`` and ``uncertainty``, or None if it was removed."""


class PointEditor(anywidget.AnyWidget):
    """Place, drag and review named points on an image, with zoom and undo.

    Parameters
    ----------
    image : ndarray, optional
        Greyscale pixels.
    points : mapping of str to (x, y), optional
        The points that are already placed.
    names : sequence of str
        Points to place in turn. If given, they are listed beside the image.
    definitions : mapping of str to str, optional
        The description to show for each name.
    height : int
        The widget's height in CSS pixels.

    Attributes
    ----------
    points : dict
        Each placed point's ``[x, y]`` in image pixels. Observe it to follow the edits.
    suggested : dict
        Proposed positions, drawn hollow. They enter `points` only when moved or accepted.
    sources : dict
        By name, "detected" or "reviewed". Every other point is manual.
    uncertainties : dict
        By name, the expected error in pixels. It is drawn as a circle around a detected point.
    save_changes : callable or None
        Receives each edit before `points` changes. The page reports "Saved" only after it has
        returned; if it raises, the edit is reverted and the error is shown. It may return
        further changes, which are applied with the edit.
    on_advance : callable or None
        Called when the user accepts all the points of the image. Enables the Enter key for that.

    Examples
    --------
    >>> PointEditor(np.eye(9), {"S": (2, 3)}).points
    {'S': [2.0, 3.0]}
    """

    _esm = read_script(__file__)
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    _image = traitlets.Dict().tag(sync=True)
    _receipt = traitlets.Dict(help="The id and the error of the last request.").tag(sync=True)
    _reports_saving = traitlets.Bool().tag(sync=True)
    _can_advance = traitlets.Bool().tag(sync=True)
    names: traitlets.List[str] = traitlets.List().tag(sync=True)
    definitions = traitlets.Dict().tag(sync=True)
    points = traitlets.Dict().tag(sync=True)
    suggested = traitlets.Dict().tag(sync=True)
    sources = traitlets.Dict().tag(sync=True)
    uncertainties = traitlets.Dict().tag(sync=True)
    measuring = traitlets.Bool(help="Whether clicks set the ends of `ruler`.").tag(sync=True)
    advance_label = traitlets.Unicode("Accept and go on").tag(sync=True)
    ruler: traitlets.List[list[float]] = traitlets.List(help="Up to two points.").tag(sync=True)
    save_changes = traitlets.Callable(None, allow_none=True)
    on_advance = traitlets.Callable(None, allow_none=True)

    def __init__(
        self,
        image: NDArray | None = None,
        points: Mapping[str, ArrayLike] | None = None,
        *,
        names: Sequence[str] = (),
        definitions: Mapping[str, str] | None = None,
        height: int = 480,
    ) -> None:
        super().__init__(
            names=list(names), definitions=dict(definitions or {}), layout={"height": f"{height}px"}
        )
        self.on_msg(self._handle_request)
        if image is not None:
            self.load(image, points)

    def load(
        self,
        image: NDArray | None,
        points: Mapping[str, ArrayLike] | None = None,
        *,
        pixel: ArrayLike = (1.0, 1.0),
    ) -> None:
        """Replace the image and all points, and clear the undo history.

        Parameters
        ----------
        image : ndarray or None
            Greyscale pixels. None empties the editor.
        points : mapping of str to (x, y), optional
            The points that are already placed.
        pixel : (float, float)
            The width and height of a pixel of `image`, in the unit of `points`.
        """
        description = {"id": self._image.get("id", 0) + 1}
        if image is not None:
            width, height = np.multiply(image.shape[::-1], pixel).tolist()
            uri = encode_image_uri(convert_to_grey_levels(image), longest_side=MAX_IMAGE_SIDE)
            description |= {"uri": uri, "width": width, "height": height}
        with self.hold_sync():
            self.ruler, self.measuring = [], False
            self.suggested, self.sources, self.uncertainties = {}, {}, {}
            self.points = {
                name: np.asarray(xy, float).tolist() for name, xy in (points or {}).items()
            }
            self._image = description

    def apply_changes(self, changes: PointChanges) -> None:
        """Save `changes` through `save_changes`, then update the traits.

        Parameters
        ----------
        changes : mapping
            By name, a dict of ``xy``, ``source`` and ``uncertainty``, or None to remove the point.
        """
        if self.save_changes is not None:
            changes = {**changes, **(self.save_changes(changes) or {})}
        with self.hold_sync():
            fields = {"sources": "source", "uncertainties": "uncertainty", "points": "xy"}
            for trait_name, field in fields.items():
                values = getattr(self, trait_name) | {
                    name: change and change.get(field) for name, change in changes.items()
                }
                self.set_trait(trait_name, {k: v for k, v in values.items() if v is not None})

    @traitlets.observe("save_changes", "on_advance")
    def _publish_capabilities(self, _: object) -> None:
        self._reports_saving, self._can_advance = bool(self.save_changes), bool(self.on_advance)

    def _handle_request(self, _: object, request: dict, buffers: list) -> None:
        error_message = ""
        try:
            if request["image_id"] == self._image["id"]:
                self._execute_request(request)
            elif request.get("changes"):
                error_message = "Another image was opened before the edit arrived."
        except Exception as error:
            error_message = format_error(error)
        # A trait, since the page applies trait updates in order but may see a message earlier.
        self._receipt = {"id": request["id"], "error": error_message}

    def _execute_request(self, request: dict) -> None:
        if "ruler" in request:
            self.ruler, self.measuring = request["ruler"], len(request["ruler"]) < 2
        if request.get("changes"):
            self.apply_changes(request["changes"])
        if request.get("advance") and self.on_advance is not None:
            self.on_advance()

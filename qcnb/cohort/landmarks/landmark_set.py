"""One subject's landmarks as a file stores them, before naming and unit conversion."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from qcnb.errors import InputError
from qcnb.io.cells import parse_number

MAX_LANDMARKS = 500
MISSING_POINT = complex(math.nan, math.nan)
IMAGE_SUFFIX = re.compile(r"(?i)\.(png|jpe?g|tiff?|bmp|dcm|dicom|ima|jp2|webp|gif|p[gp]m)$")


@dataclass
class LandmarkSet:
    """Points x + iy in the file's own unit and y direction; NaN where marked as missing."""

    id: str = ""
    points: list[complex] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """Empty if the points are identified by their order alone."""
    format: str = "table"
    """"table", "tps", "labelme", or "isbi" for a point list with the layout of ISBI 2015."""
    scale: float = math.nan
    """The SCALE of a TPS file."""
    scale_cell: str = ""
    """The first cell of a long table's column mm_per_pixel that is not empty."""
    image: str = ""
    """The name or path of the image on which the points were marked, if the file gives it."""
    image_shape: tuple[int, int] | None = None
    ignored: str = ""
    """The kind of annotation that the file has besides points, such as "curves"."""
    sources: list[str] = field(default_factory=list)
    """By point, or empty: "manual", "detected" or "reviewed"."""
    uncertainties: list[float] = field(default_factory=list)
    """By point, or empty: the expected error in pixels."""
    errors: list[str] = field(default_factory=list)
    """Each continues a sentence whose subject is the file name."""

    @property
    def has_points(self) -> bool:
        """Whether any point has coordinates."""
        return any(math.isfinite(point.real) for point in self.points)

    def add_table_point(
        self, label: str, cells: Sequence[str], decimal_mark: str, row_number: int
    ) -> None:
        """Append the point with the x and y `cells`. Record the first parse error."""
        try:
            point = parse_point(cells, decimal_mark)
        except InputError as error:
            self.errors = self.errors or [f"has an error in row {row_number}: {error}"]
            point = MISSING_POINT
        self.labels.append(label)
        self.points.append(point)

    def list_errors(self) -> list[str]:
        """Return the errors of the format's parser, and those that any format can have."""
        errors = list(self.errors)
        if not self.points and not errors:
            ignored = f"{self.ignored} but " if self.ignored else ""
            count = " (LM=0)" if self.format == "tps" else ""
            errors.append(f"has {ignored}no points{count}. Mark the landmarks as points.")
        if "" in self.labels:
            errors.append("has a point without a name, among named ones.")
        return errors


def parse_point(cells: Sequence[str], decimal_mark: str) -> complex:
    """Parse two cells as x + iy. Return `MISSING_POINT` if either is missing."""
    if len(cells) != 2:
        raise InputError(f'"{" ".join(cells)[:40]}" is not two numbers.')
    x, y = (parse_number(cell, decimal_mark) for cell in cells)
    return complex(x, y) if math.isfinite(x + y) else MISSING_POINT


def get_image_stem(path: str) -> str:
    """Return the file name of a Windows or POSIX `path`, without an image file's suffix."""
    return IMAGE_SUFFIX.sub("", PureWindowsPath(path).name)


def check_landmark_count(landmark_set: LandmarkSet, source: str) -> None:
    """Raise `InputError`, naming `source`, if the set has more than `MAX_LANDMARKS` points."""
    if len(landmark_set.points) > MAX_LANDMARKS:
        raise InputError(
            f"{source} has {len(landmark_set.points):,} points for one subject; the limit is "
            f'{MAX_LANDMARKS}. If they are of several subjects, it needs a column "subject".'
        )


def describe_duplicate_labels(labels: Sequence[str], absent_names: str = "") -> list[str]:
    """Return an error for each repeated label. `absent_names` lists labels it may stand for."""
    remedy = ". Remove or rename one."
    if absent_names:
        remedy = f" and no {absent_names}. Rename one of them."
    return [
        f'has "{label}" {"twice" if count == 2 else f"{count} times"}{remedy}'
        for label, count in Counter(labels).items()
        if count > 1 and label
    ]

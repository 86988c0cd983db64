"""The contact sheet: a grid of every subject's landmarks on its image, for visual review."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy.spatial import ConvexHull

from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import SubjectRecord
from qcnb.errors import InputError
from qcnb.geometry import as_complex, as_xy
from qcnb.io.contrast import stretch_contrast
from qcnb.io.images import ImageFile
from qcnb.io.output import PathLike, atomic_output, check_output

_TILE_SIZE, _CAPTION_HEIGHT, _COLUMN_COUNT, _TILES_PER_PAGE = 400, 36, 6, 120
_SOURCE_COLORS = {"manual": "#ffd23f", "reviewed": "#5be37d", "detected": "#ff7ad9"}
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)
# With any other error the landmarks may be off the anatomy, and so next to a burned-in name.
_CODES_WITH_VALID_POSITIONS = {
    ProblemCode.MISSING_LANDMARK,
    ProblemCode.REPEATED_LANDMARK,
    ProblemCode.SWAPPED_LANDMARKS,
    ProblemCode.DUPLICATE_ID,
    ProblemCode.UNKNOWN_GROUP,
}


def write_contact_sheet(
    records: Sequence[SubjectRecord],
    path: PathLike,
    *,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> list[Path]:
    """Draw each subject's landmarks on its image, with 120 subjects on a page.

    Manual points are yellow, reviewed ones green and detected ones pink. An image is shown only
    near its landmarks, or blurred, so that a burned-in name is illegible.

    Parameters
    ----------
    records : sequence of SubjectRecord
        The subjects, usable or not.
    path : path-like
        The PNG, JPEG or PDF file of the first page. Further pages end in ``-2``, ``-3``, ...
    overwrite : bool
        Whether to replace existing files.
    inputs : iterable of path-like
        Files that are never replaced, in addition to the subjects' images.

    Returns
    -------
    list of Path
        The files that were written.
    """
    path = Path(path)
    file_format = Image.registered_extensions().get(path.suffix.lower())
    if file_format not in ("PNG", "JPEG", "PDF"):
        raise InputError(f"{path}: a contact sheet's name must end in .png, .jpg or .pdf.")
    starts = range(0, len(records), _TILES_PER_PAGE)
    pages = [records[start : start + _TILES_PER_PAGE] for start in starts]
    paths = [path, *(path.with_stem(f"{path.stem}-{n + 1}") for n in range(1, len(pages)))]
    inputs = [*inputs, *(record.film.path for record in records if record.film)]
    for page_path in paths:
        check_output(page_path, overwrite=overwrite, inputs=inputs)
    for page_path, page in zip(paths, pages, strict=True):
        with atomic_output(page_path, overwrite=overwrite) as temporary_path:
            _draw_page(page).save(temporary_path, file_format)
    return paths


def _draw_page(records: Sequence[SubjectRecord]) -> Image.Image:
    column_count, row_height = min(_COLUMN_COUNT, len(records)), _TILE_SIZE + _CAPTION_HEIGHT
    row_count = math.ceil(len(records) / column_count)
    page = Image.new("RGB", (column_count * _TILE_SIZE, row_count * row_height))
    for index, record in enumerate(records):
        row, column = divmod(index, column_count)
        page.paste(_draw_tile(record), (column * _TILE_SIZE, row * row_height))
    return page


def _draw_tile(record: SubjectRecord) -> Image.Image:
    tile = Image.new("RGB", (_TILE_SIZE, _TILE_SIZE + _CAPTION_HEIGHT))
    points = np.array(list(record.points.values()), float).reshape(-1, 2)
    if record.film:
        crop, points = _crop_image(record, record.film, points)
        tile.paste(crop)
    elif len(points):
        extent = np.ptp(points, axis=0).max() or 1
        points = 30 + (_TILE_SIZE - 70) * (points - points.min(axis=0)) / extent
    draw, font, z = ImageDraw.Draw(tile), ImageFont.load_default(12), as_complex(points)
    for name, point in zip(record.points, z, strict=True):
        x, y = np.clip([point.real, point.imag], 2, _TILE_SIZE - 3).tolist()
        source = record.sources.get(name, "manual")
        draw.circle((x, y), 3, fill=_SOURCE_COLORS[source], outline="black")
        # A label is offset away from the centroid, where other landmarks are fewest.
        label = point + 12 * np.exp(1j * np.angle(point - z.mean()))
        x, y = np.clip([label.real, label.imag], 8, _TILE_SIZE - 8).tolist()
        anchor = "lm" if label.real > point.real + 6 else "mm"
        draw.text((x, y), name, "#7fdbff", font, anchor, stroke_width=1, stroke_fill="black")
    color = "#ff6b5e" if not record.usable else "#ffd23f" if record.problems else "white"
    codes = ", ".join(dict.fromkeys(str(problem.code) for problem in record.problems))
    draw.text((6, _TILE_SIZE - 2), f"{record.id}\n{codes}", color, ImageFont.load_default(14))
    source_counts = Counter(record.sources.get(name, "manual") for name in record.points)
    if set(source_counts) - {"manual"}:
        for row, source in enumerate(filter(source_counts.get, _SOURCE_COLORS)):
            position, text = (_TILE_SIZE - 6, 4 + 14 * row), f"{source_counts[source]} {source}"
            draw.text(position, text, _SOURCE_COLORS[source], font, "ra")
    draw.rectangle((0, 0, *tile.size), outline="#444")
    return tile


def _crop_image(
    record: SubjectRecord, image: ImageFile, points: NDArray
) -> tuple[Image.Image, NDArray]:
    """Return the part of `image` that may be shown, and the (n, 2) `points` in its pixels."""
    points, size = image.to_square_pixels(points) + 0.5, image.square_size
    z = as_complex(points)
    codes = {p.code for p in record.problems if p.fatal or p.code == ProblemCode.SHAPE_OUTLIER}
    is_on_anatomy = len(z) > 2 and z.std() > 1 and codes <= _CODES_WITH_VALID_POSITIONS
    if is_on_anatomy:
        dilated = as_xy((z[:, None] + 0.25 * z.std() * _UNIT_CIRCLE).ravel())
        # The outer tenth of the image is shown only as far as a landmark reaches into it.
        bounds = np.vstack([points, 0.1 * size, 0.9 * size])
        outline = dilated[ConvexHull(dilated).vertices].clip(bounds.min(axis=0), bounds.max(axis=0))
        low, high = outline.min(axis=0) - 1, outline.max(axis=0) + 1
    else:  # the whole image, blurred, shows where the landmarks lie
        outline, low, high = size * (0.5 + 0.44 * as_xy(_UNIT_CIRCLE)), np.zeros(2), size
    zoom = (_TILE_SIZE - 40) / (high - low).max()
    width, height = np.maximum(np.rint((high - low) * zoom), 1).astype(int).tolist()
    mask, points = Image.new("L", (width, height)), (points - low) * zoom
    try:
        pixels, pixel_size = image.load(1.5 / zoom)
    except InputError:
        return mask, points
    box = np.clip([low / pixel_size, high / pixel_size], 0, pixels.shape[::-1]).ravel().tolist()
    pixels = np.asarray(Image.fromarray(pixels).resize(mask.size, Image.Resampling.BILINEAR, box))
    ImageDraw.Draw(mask).polygon(((outline - low) * zoom).ravel().tolist(), fill=1)
    is_inside = np.asarray(mask, bool)
    gray = stretch_contrast(pixels, sample=pixels[is_inside]) * is_inside
    crop = Image.fromarray((255 * gray).astype(np.uint8))
    return crop if is_on_anatomy else crop.filter(ImageFilter.GaussianBlur(4)), points

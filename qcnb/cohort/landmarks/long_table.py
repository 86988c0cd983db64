"""Long landmark tables: one row for each point."""

import math
from collections import Counter
from collections.abc import Sequence

from qcnb.cohort.headers import FILE_HEADERS, IMAGE_HEADERS, ROLE_HEADERS, SUBJECT_HEADERS
from qcnb.cohort.landmarks import imagej
from qcnb.cohort.landmarks.landmark_set import LandmarkSet, get_image_stem
from qcnb.cohort.types import LANDMARK_SOURCES
from qcnb.errors import InputError, format_list
from qcnb.io.cells import is_missing, normalize_header, parse_number
from qcnb.io.tables import Sheet, find_column

_NAME_HEADERS = (
    "landmark",
    "landmarkname",
    "point",
    "pointname",
    "landmarkid",
    "lm",
    "label",
    "name",
)
_X_HEADERS = ("x", "xpx", "xmm", "xcoordinate")
_Y_HEADERS = ("y", "ypx", "ymm", "ycoordinate")


def is_long_header(header: list[str]) -> bool:
    """Return whether `header` has the columns x and y."""
    return None not in (find_column(header, _X_HEADERS), find_column(header, _Y_HEADERS))


def parse_long_table(sheet: Sheet, subject_headers: Sequence[str] = ()) -> list[LandmarkSet]:
    """Return a landmark set for each subject or image of `sheet`.

    `subject_headers` are normalized headers of the subject column, besides the standard ones.
    """
    x_column, y_column = sheet.find_column(*_X_HEADERS), sheet.find_column(*_Y_HEADERS)
    assert x_column is not None and y_column is not None
    if len(set(sheet.get_cells(sheet.find_column("z")))) > 1:
        raise InputError(f"{sheet.path} has 3-D points. If z does not matter, remove its column.")
    subject_column, image_column, name_column = _find_key_columns(sheet, subject_headers)
    if subject_column is None and image_column is None:
        sheet = imagej.select_point_rows(sheet, name_column)
    keys = _read_row_keys(sheet, subject_column, image_column, name_column)
    if not any(subject or image for subject, image, _ in keys):
        _check_single_subject(
            sheet, [label for *_, label in keys], {x_column, y_column, name_column}
        )

    decimal_mark = sheet.detect_decimal_mark(x_column, y_column)
    provenance = zip(*_read_provenance(sheet), strict=True)
    scale_column = sheet.find_column(*ROLE_HEADERS["mm_per_pixel"])
    landmark_sets: dict[tuple[str, str], LandmarkSet] = {}
    for (row_number, cells), (subject, image, label) in zip(sheet.rows, keys, strict=True):
        if (subject, image) not in landmark_sets:
            landmark_id = subject or get_image_stem(image)
            landmark_sets[subject, image] = LandmarkSet(landmark_id, image=image)
        landmark_set = landmark_sets[subject, image]
        if scale_column is not None:
            landmark_set.scale_cell = landmark_set.scale_cell or cells[scale_column]
        coordinates = cells[x_column], cells[y_column]
        landmark_set.add_table_point(label, coordinates, decimal_mark, row_number)
        _add_provenance(landmark_set, *next(provenance), row_number)
    for landmark_set in landmark_sets.values():
        if not any(landmark_set.labels):
            landmark_set.labels = []
    return list(landmark_sets.values())


def _find_key_columns(
    sheet: Sheet, subject_headers: Sequence[str]
) -> tuple[int | None, int | None, int | None]:
    """Return the indices of the subject, image and landmark name columns."""
    subject_column = sheet.find_column(*subject_headers, *SUBJECT_HEADERS)
    image_column = sheet.find_column(*IMAGE_HEADERS, *FILE_HEADERS)
    name_column = sheet.find_column(*_NAME_HEADERS)
    ids = sheet.get_cells(subject_column)
    if subject_column is not None and len(set(ids)) == len(ids) > 1:
        # An "id" that differs in every row identifies the points, not the subjects.
        if name_column is None:
            return None, image_column, subject_column
        if normalize_header(sheet.header[subject_column]) == "id":
            return None, image_column, name_column
    return subject_column, image_column, name_column


def _read_row_keys(
    sheet: Sheet, subject_column: int | None, image_column: int | None, name_column: int | None
) -> list[tuple[str, str, str]]:
    """Return the subject id, the image name and the landmark label of each row."""
    subjects, images, labels = map(sheet.get_cells, (subject_column, image_column, name_column))
    key_column = image_column if subject_column is None else subject_column
    for row_number, cells in sheet.rows:
        if key_column is not None and not cells[key_column]:
            header = sheet.header[key_column]
            raise InputError(f'{sheet.path}, row {row_number}: "{header}" is empty.')
    if key_column is None or any(":" in label for label in labels):
        split = imagej.split_labels(sheet, name_column)
        images = [image or title for image, (title, _) in zip(images, split, strict=True)]
        labels = [label for _, label in split]
    set_keys = list(zip(subjects, images, strict=True))
    # A label that is the same for all points of a subject is an image title.
    if len(set(zip(set_keys, labels, strict=True))) == len(set(set_keys)) < len(labels):
        labels = [""] * len(labels)
    return [(*key, label) for key, label in zip(set_keys, labels, strict=True)]


def _check_single_subject(sheet: Sheet, labels: list[str], used_columns: set[int | None]) -> None:
    """Raise `InputError` if a column with an unknown header divides the rows into subjects."""
    if any(labels) and 2 * len(set(labels)) > len(labels):
        return
    for column, header in enumerate(sheet.header):
        is_known = normalize_header(header) in {*imagej.MEASUREMENT_HEADERS, "source"}
        counts = Counter(sheet.get_cells(column))
        sizes = sorted(counts.values())
        has_equal_blocks = len(sizes) > 1 and sizes[len(sizes) // 2] >= max(3, 0.75 * sizes[-1])
        if has_equal_blocks and sizes[-2] >= 3 and not is_known and column not in used_columns:
            raise InputError(
                f'{sheet.path} has no column "subject", but "{header}" divides its {len(labels)} '
                f"rows into {len(counts)} sets ({format_list(counts, max_count=3)}). "
                "Rename the column "
                'of subject ids to "subject", or remove it if the points are of one subject.'
            )


def _read_provenance(sheet: Sheet) -> tuple[list[str], list[str]]:
    """Return the cells of the columns "source" and "uncertainty"."""
    sources = [normalize_header(cell) for cell in sheet.get_cells(sheet.find_column("source"))]
    if not set(sources) & set(LANDMARK_SOURCES):  # the column has another meaning
        return sheet.get_cells(None), sheet.get_cells(None)
    return sources, sheet.get_cells(sheet.find_column("uncertainty"))


def _add_provenance(
    landmark_set: LandmarkSet, source: str, uncertainty_cell: str, row_number: int
) -> None:
    source, uncertainty = "manual" if is_missing(source) else source, math.nan
    try:
        if source not in LANDMARK_SOURCES:
            raise InputError(f'the source "{source}" is none of {format_list(LANDMARK_SOURCES)}.')
        if uncertainty_cell:
            uncertainty = parse_number(uncertainty_cell, "," if "," in uncertainty_cell else ".")
    except InputError as error:
        landmark_set.errors = landmark_set.errors or [f"has an error in row {row_number}: {error}"]
    landmark_set.sources.append(source)
    landmark_set.uncertainties.append(uncertainty)

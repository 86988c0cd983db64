"""Wide landmark tables: one row for each subject, and an x and a y column for each point."""

import re
from collections.abc import Sequence

from qcnb.cohort.headers import FILE_HEADERS, IMAGE_HEADERS, SUBJECT_HEADERS
from qcnb.cohort.landmarks.landmark_set import LandmarkSet, get_image_stem
from qcnb.errors import InputError, format_list
from qcnb.io.tables import Sheet

_AXIS_SUFFIX = re.compile(r"(?i)(?P<label>.+?)(?P<gap>[ _.:(\[-]*)(?P<axis>[xyz])[)\]]?")
_AXIS_PREFIX = re.compile(r"(?i)(?!x.?ray)(?P<axis>[xyz])(?P<gap>[ _.:-]*)(?P<label>.+)")
_UNIT_SUFFIX = re.compile(r"\s*[(\[](px|mm|pixels?)[)\]]$")

_AxisColumns = dict[str, list[tuple[str, int]]]
"""By landmark label, each axis with its column index."""


def is_wide_header(header: list[str]) -> bool:
    """Return whether `header` has an x and a y column for each of three or more points."""
    return _count_xy_pairs(_find_axis_columns(header)) >= 3


def find_coordinate_columns(header: list[str]) -> set[int]:
    """Return the indices of a wide table's x and y columns, or none for another table."""
    axis_columns = _find_axis_columns(header) if is_wide_header(header) else {}
    return {column for pair in axis_columns.values() for _, column in pair}


def parse_wide_table(sheet: Sheet, subject_headers: Sequence[str] = ()) -> list[LandmarkSet]:
    """Return a landmark set for each row of `sheet`.

    `subject_headers` are normalized headers of the subject column, besides the standard ones.
    """
    xy_columns = {}
    for label, columns in _find_axis_columns(sheet.header).items():
        if sorted(axis for axis, _ in columns) != ["x", "y"]:
            headers = format_list(sheet.header[column] for _, column in columns)
            raise InputError(
                f'{sheet.path}: point "{label}" needs one x and one y column, but has {headers}.'
            )
        xy_columns[label] = [column for _, column in sorted(columns)]
    decimal_mark = sheet.detect_decimal_mark(*find_coordinate_columns(sheet.header))
    subject_column = sheet.find_column(*subject_headers, *SUBJECT_HEADERS)
    if subject_column is None and not sheet.header[0]:
        subject_column = 0  # the row names that R and pandas write
    images = sheet.get_cells(sheet.find_column(*IMAGE_HEADERS, *FILE_HEADERS))
    landmark_sets = []
    for (row_number, cells), image in zip(sheet.rows, images, strict=True):
        subject_id = get_image_stem(image) if subject_column is None else cells[subject_column]
        landmark_set = LandmarkSet(subject_id, image=image)
        for label, (x, y) in xy_columns.items():
            landmark_set.add_table_point(label, (cells[x], cells[y]), decimal_mark, row_number)
        landmark_sets.append(landmark_set)
    return landmark_sets


def _find_axis_columns(header: list[str]) -> _AxisColumns:
    """Parse headers such as S_x or x1, with the pattern that gives more x-y pairs."""
    candidates = []
    for pattern in (_AXIS_SUFFIX, _AXIS_PREFIX):
        axis_columns: _AxisColumns = {}
        delimited_labels = set()
        for column, cell in enumerate(header):
            if match := pattern.fullmatch(_UNIT_SUFFIX.sub("", cell)):
                axis_columns.setdefault(match["label"], []).append((match["axis"].lower(), column))
                if match["gap"] or match["label"].isdecimal():
                    delimited_labels.add(match["label"])
        # "sex", "year" and "BMI z" are not coordinates. "Go_x" without "Go_y" is an error.
        candidates.append(
            {
                label: columns
                for label, columns in axis_columns.items()
                if len(columns) > 1 or (label in delimited_labels and columns[0][0] != "z")
            }
        )
    return max(candidates, key=_count_xy_pairs)


def _count_xy_pairs(axis_columns: _AxisColumns) -> int:
    return sum({"x", "y"} <= {axis for axis, _ in columns} for columns in axis_columns.values())

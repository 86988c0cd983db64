"""Lists of `x y` or `name x y` lines without a header, among them the files of ISBI 2015."""

import re
from itertools import dropwhile, takewhile
from pathlib import Path

import numpy as np

from qcnb.cohort.checks.shape_statistics import is_similar_shape
from qcnb.cohort.landmarks.landmark_set import LandmarkSet, parse_point
from qcnb.cohort.schemes import SCHEMES, get_typical_shape
from qcnb.errors import InputError
from qcnb.io.cells import detect_decimal_mark
from qcnb.io.tables import DELIMITERS, Row, iter_table_candidates

_COORDINATE = re.compile(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?")
_COMMENT = re.compile(r"#( |$)|sep=")
_TITLE = re.compile(r"[^\W\d].{3,}")
_FORMAT_HINT = (
    "Each line should hold x and y; a table needs a header with the columns x and y, or a pair "
    "such as S_x and S_y for each point."
)


def parse_point_list(data: bytes, path: Path) -> LandmarkSet:
    """Return the points listed in `data`. `path` names the file in errors."""
    delimiter, rows = _split_rows(data, path)
    # ISBI's files may end with 8 lines of one class number each.
    class_count = len(list(takewhile(_is_class_row, reversed(rows))))
    if class_count > 1:
        del rows[-class_count:]
    rows = list(dropwhile(_is_title_row, rows)) or rows
    decimal_mark = detect_decimal_mark((c for _, cells in rows for c in cells[-2:]), delimiter)
    landmark_set = LandmarkSet()
    if _has_label_column(rows):
        landmark_set.labels = [cells.pop(0) for _, cells in rows]
    for line_number, cells in rows:
        try:
            landmark_set.points.append(parse_point(cells, decimal_mark))
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error} {_FORMAT_HINT}") from None
    has_isbi_layout = class_count > 1 or (delimiter != " " and path.suffix.lower() == ".txt")
    if has_isbi_layout and len(rows) == len(SCHEMES["isbi2015"].names) and not landmark_set.labels:
        landmark_set.format = "isbi"
    return landmark_set


def is_isbi(landmark_sets: list[LandmarkSet]) -> bool:
    """Return whether most `landmark_sets` have both ISBI's file layout and its shape."""
    shapes = np.array([each.points for each in landmark_sets if each.format == "isbi"])
    if not len(shapes) or 2 * len(shapes) < len(landmark_sets):
        return False
    shapes = shapes[np.isfinite(shapes).all(axis=1) & (shapes.std(axis=1) > 0)]
    typical_shape = np.array(get_typical_shape(SCHEMES["isbi2015"].names))
    return len(shapes) > 0 and is_similar_shape(shapes, typical_shape)


def _split_rows(data: bytes, path: Path) -> tuple[str, list[Row]]:
    """Return the delimiter with which most rows end in two numbers, and the non-empty cells."""

    def count_point_rows(delimiter: str) -> int:
        return sum(
            len(cells) in (2, 3) and all(map(_COORDINATE.fullmatch, cells[-2:]))
            for _, cells in candidates[delimiter]
        )

    candidates = {
        delimiter: [
            (n, [*filter(None, cells)]) for n, cells in rows if not _COMMENT.match(cells[0])
        ]
        for delimiter, _, rows in iter_table_candidates(path, data, DELIMITERS + " ")
    }
    if not candidates:
        raise InputError(f"{path}, line 1: no delimiter separates two numbers. {_FORMAT_HINT}")
    delimiter = max(candidates, key=count_point_rows)
    return delimiter, candidates[delimiter]


def _is_class_row(row: Row) -> bool:
    return bool(re.fullmatch(r"\d", "".join(row[1]).strip(",;")))


def _is_title_row(row: Row) -> bool:
    return len(row[1]) == 1 and bool(_TITLE.fullmatch(row[1][0]))


def _has_label_column(rows: list[Row]) -> bool:
    """Return whether each row has three cells, of which the first is a name or a row count."""
    if not rows or any(len(cells) != 3 for _, cells in rows):
        return False
    labels = {cells[0] for _, cells in rows}
    if all(re.fullmatch(r"[-+\d.,]+", label) for label in labels):  # the row may be x, y, z
        return labels <= set(map(str, range(2 * len(rows))))
    return True

"""ImageJ Results tables: long tables whose Label column names the image, not the landmark."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from qcnb.cohort.landmarks.landmark_set import IMAGE_SUFFIX
from qcnb.io.cells import normalize_header
from qcnb.io.tables import Sheet

MEASUREMENT_HEADERS = frozenset(
    {"area", "mean", "stddev", "mode", "min", "max", "median", "intden", "rawintden", "ch"}
    | {"slice", "frame", "counter", "count", "xm", "ym", "bx", "by", "width", "height"}
)
_SUMMARY_LABELS = ["Mean", "SD", "Min", "Max"]
_ROI_NUMBER = re.compile(r"[\d-]+")


def select_point_rows(sheet: Sheet, label_column: int | None) -> Sheet:
    """Drop the rows that Summarize appends, and sort the rest by ImageJ's row count."""
    rows = sheet.rows
    if sheet.get_cells(label_column)[-4:] == _SUMMARY_LABELS:
        rows = rows[:-4]
    if not normalize_header(sheet.header[0]) and all(cells[0].isdecimal() for _, cells in rows):
        rows = sorted(rows, key=lambda row: int(row[1][0]))
    return replace(sheet, rows=rows)


def split_labels(sheet: Sheet, label_column: int | None) -> list[tuple[str, str]]:
    """Return the image name and the landmark name of each row; either may be empty.

    A label is "title", "title:landmark", or in a stack "title:slice" or "title:landmark:slice".
    A label that has none of these forms is a landmark name.
    """
    labels, slices = sheet.get_cells(label_column), sheet.get_cells(sheet.find_column("slice"))
    parts = [label.split(":") for label in labels]
    has_one_title = len({each[0] for each in parts}) == 1
    if has_one_title and (len(set(slices)) > 1 or _names_images([each[-1] for each in parts])):
        # ImageJ writes the slice number if the slice has no label. It is not a subject id.
        return [
            (f"slice {number}" if len(each) == 1 or each[-1] == number else each[-1], name)
            for each, number in zip(parts, slices, strict=True)
            for name in [_join_landmark_name(each[1:-1])]
        ]
    is_label_header = label_column is not None and sheet.header[label_column].lower() == "label"
    has_titles = is_label_header and _names_images([each[0] for each in parts])
    return [
        (each[0], _join_landmark_name(each[1:]))
        if has_titles or IMAGE_SUFFIX.search(each[0])
        else ("", label)
        for each, label in zip(parts, labels, strict=True)
    ]


def _names_images(values: list[str]) -> bool:
    """Return whether `values` form two or more consecutive runs, each of three rows or more."""
    counts = Counter(values)
    run_count = 1 + sum(value != following for value, following in pairwise(values))
    return run_count == len(counts) > 1 and min(counts.values()) >= 3


def _join_landmark_name(parts: list[str]) -> str:
    return ":".join(part for part in parts if not _ROI_NUMBER.fullmatch(part))

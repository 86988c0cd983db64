"""Joining a directory of images to a spreadsheet, which has a row for each but names no file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from qcnb.cohort import ProblemCode, ReadOptions, validate_cohort
from qcnb.cohort.headers import SUBJECT_HEADERS, assign_roles, has_role
from qcnb.cohort.landmarks.landmark_set import IMAGE_SUFFIX, get_image_stem
from qcnb.cohort.landmarks.long_table import is_long_header
from qcnb.cohort.landmarks.wide_table import is_wide_header
from qcnb.cohort.paths import normalize_file_name
from qcnb.cohort.problems import CohortValidation
from qcnb.cohort.table import MAX_SUBJECTS
from qcnb.errors import InputError, format_list
from qcnb.io.tables import MAX_TABLE_MB, Sheet, read_bytes, read_table_sheet


def list_images(directory: Path) -> list[Path]:
    """Return the image files directly in `directory`, sorted by name."""
    paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if IMAGE_SUFFIX.search(path.name) and path.is_file())


def read_spreadsheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    """Read a table that has subject ids and no landmarks. `columns` is as in `ReadOptions`."""
    sheet = read_table_sheet(
        path,
        read_bytes(path, MAX_TABLE_MB),
        lambda row: len(row) > 1 and has_role(row, "subject", columns),
        limit=MAX_SUBJECTS,
        id_headers=SUBJECT_HEADERS,
    )
    if sheet is None:
        raise InputError(
            f'{path} needs a column "subject" that holds the names of the image files without '
            'their suffix, such as 007 for 007.jpg, and another column such as "group" or "oahi".'
        )
    header = sheet.header
    if has_role(header, "landmarks", columns) or is_wide_header(header) or is_long_header(header):
        raise InputError(f"{path} has landmarks or names their files. Open it as a cohort table.")
    return sheet


def validate_joined_cohort(
    image_directory: Path, spreadsheet_path: Path, options: ReadOptions
) -> CohortValidation:
    """Read and check the images of `image_directory` that have a row in the spreadsheet.

    A subject's id is the stem of its image, as without a spreadsheet, so its edits carry over.
    """
    sheet = read_spreadsheet(spreadsheet_path, options.columns)
    roles, images = assign_roles(sheet, options.columns), list_images(image_directory)
    keys = [get_image_stem(cell) for cell in sheet.get_cells(roles.get("image", roles["subject"]))]
    matches = _match_images(keys, images)
    if not any(matches):
        stems = format_list([get_image_stem(image.name) for image in images], max_count=3)
        raise InputError(
            f"No row of {spreadsheet_path} matches an image: "
            f"it has {format_list(keys, max_count=3)}, "
            f"but the images are called {stems}. Make the ids and the file names agree."
        )
    validation = validate_cohort(_set_image_column(sheet, roles, matches), options)
    for record, key, candidates in zip(validation.records, keys, matches, strict=True):
        if len(candidates) != 1:
            codes = (ProblemCode.IMAGE_UNREADABLE, ProblemCode.NO_LANDMARKS)
            record.problems = [problem for problem in record.problems if problem.code not in codes]
            names = format_list([image.name for image in candidates])
            text = f"{names} all match. Keep one." if candidates else f'no image is called "{key}".'
            record.add_problem(ProblemCode.IMAGE_UNREADABLE, text)
    if unmatched := sorted(image.name for image in set(images).difference(*matches)):
        text = f"images with no row, so not used: {format_list(unmatched, quote='')}."
        validation.add_problem(text, fatal=False)
    return validation


def _set_image_column(sheet: Sheet, roles: dict[str, int], matches: list[list[Path]]) -> Sheet:
    """Return `sheet` with each row's only match as its image, and that image's stem as its id."""
    width = len(sheet.header)
    column = roles.get("image", width)

    def set_cell(cells: list[str], value: str) -> list[str]:
        return [*cells[:column], value, *cells[column + 1 : width]]

    rows = []
    for (row_number, cells), candidates in zip(sheet.rows, matches, strict=True):
        path = str(candidates[0]) if len(candidates) == 1 else ""
        cells = set_cell(cells, path)
        cells[roles["subject"]] = get_image_stem(path) or cells[roles["subject"]]
        rows.append((row_number, cells))
    header = sheet.header if "image" in roles else [*sheet.header, "image"]
    return replace(sheet, header=header, rows=rows, units=set_cell(sheet.units, ""))


def _match_images(keys: list[str], images: list[Path]) -> list[list[Path]]:
    """Return the images whose stem is each of `keys`, or else is so but for leading zeros."""

    def strip_zeros(name: str) -> str:
        return re.sub(r"^0+(?=\d+$)", "", name)  # Excel stores 007 as 7.

    exact: dict[str, list[Path]] = {}
    unpadded: dict[str, list[Path]] = {}
    for image in images:
        stem = normalize_file_name(get_image_stem(image.name))
        exact.setdefault(stem, []).append(image)
        unpadded.setdefault(strip_zeros(stem), []).append(image)
    names = map(normalize_file_name, keys)
    return [exact.get(name) or unpadded.get(strip_zeros(name), []) for name in names]

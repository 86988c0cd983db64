"""Writing a cohort with new or edited landmarks, without changing the user's own files."""

import math
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from qcnb.cohort.columns import get_age_unit
from qcnb.cohort.landmarks.labels import detect_scheme
from qcnb.cohort.options import ReadOptions
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.cohort.table import NOT_DETECTED_CELL
from qcnb.errors import InputError
from qcnb.io.cells import split_unit
from qcnb.io.output import PathLike, atomic_output, check_output, format_csv

COHORT_FILE_NAME = "cohort.csv"
LANDMARKS_FILE_NAME = "landmarks.csv"
_LANDMARK_COLUMNS = ["subject", "name", "x", "y", "source", "uncertainty"]
# Only the original file shows these errors, so a copy of its points would pass the checks.
_SOURCE_FILE_ERRORS = {
    ProblemCode.IMAGE_SIZE_MISMATCH,
    ProblemCode.INVALID_LANDMARK_FILE,
    ProblemCode.NO_SCALE,
}


def write_cohort(
    validation: CohortValidation, output_directory: PathLike, *, overwrite: bool = False
) -> ReadOptions:
    """Write cohort.csv and landmarks.csv from the records of a validated cohort.

    cohort.csv has every subject, usable or not, and the columns that were read, as typed.
    landmarks.csv has `subject, name, x, y, source, uncertainty`, in the image file's own pixels
    with y down. No image is read or copied.

    Parameters
    ----------
    validation : CohortValidation
        The result of `validate_cohort`. To change what is written, first edit the `points`,
        `sources`, `uncertainties` or `mm_per_pixel` of its records.
    output_directory : path-like
        Created if it does not exist.
    overwrite : bool
        Replace existing files. A file in ``validation.input_paths`` is never replaced.

    Returns
    -------
    ReadOptions
        The options with which to read the new cohort.csv.
    """
    import pandas as pd

    directory = Path(output_directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The directory {directory} cannot be created: {error.strerror}."
        ) from None
    landmark_rows = [list(_iter_landmark_rows(record)) for record in validation.records]
    tables = {
        directory / LANDMARKS_FILE_NAME: pd.DataFrame(
            [row for rows in landmark_rows for row in rows], columns=_LANDMARK_COLUMNS
        ),
        directory / COHORT_FILE_NAME: pd.DataFrame(
            _build_cohort_columns(validation, directory, list(map(bool, landmark_rows))),
            dtype=object,
        ),
    }
    for path in tables:
        check_output(path, overwrite=overwrite, inputs=validation.input_paths)
    for path, table in tables.items():
        with atomic_output(path, overwrite=overwrite) as temporary_path:
            text = format_csv(table)
            # Excel needs the byte order mark to decode UTF-8.
            temporary_path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig")

    options = validation.options
    names = list(dict.fromkeys(row[1] for rows in landmark_rows for row in rows))
    needs_names = validation.scheme and detect_scheme([list(map(str, names))]) != validation.scheme
    return ReadOptions(
        names=(validation.scheme if needs_names else None) if names else options.names,
        y_axis="down" if options.y_axis else None,
        keep=options.keep,
        accept=options.accept,
        skip_unusable=options.skip_unusable,
        allow_untraced=options.allow_untraced,
    )


def _iter_landmark_rows(record: SubjectRecord) -> Iterator[tuple[object, ...]]:
    """Yield the rows of landmarks.csv for `record`, unless its points cannot be trusted."""
    codes = {problem.code for problem in record.problems if problem.fatal}
    is_edited = record.points != record.original_points
    if ProblemCode.DUPLICATE_ID in codes or (codes & _SOURCE_FILE_ERRORS and not is_edited):
        return
    for name, (x, y) in record.points.items():
        source = record.sources.get(name, "manual")
        uncertainty = math.nan if source == "manual" else record.uncertainties.get(name, math.nan)
        if math.isfinite(x + y):
            yield record.id, name, float(x), float(y), source, float(uncertainty)


def _build_cohort_columns(
    validation: CohortValidation, directory: Path, has_landmarks: list[bool]
) -> dict[str, list[object]]:
    """Return the cells of cohort.csv by header. Each header is recognized without options."""
    records, sheet = validation.records, validation.sheet
    typed_cells = {
        role: sheet.get_cells(column) if sheet else []
        for role, column in validation.role_columns.items()
    }
    columns: dict[str, list[object]] = {"subject": []}
    for record in records:
        has_id = all(problem.code != ProblemCode.NO_ID for problem in record.problems)
        columns["subject"].append(record.id if has_id else "")
    if any(record.image_path for record in records):
        columns["image"] = [_format_image_path(record.image_path, directory) for record in records]
    columns["landmarks"] = [*map(_get_landmarks_cell, records, has_landmarks, strict=True)]
    if validation.options.control is not None and "group" in typed_cells:
        pairs = zip(records, typed_cells["group"], strict=True)
        typed_cells["group"] = [record.group or cell for record, cell in pairs]
    scale_cells = typed_cells.pop("mm_per_pixel", [""] * len(records))
    scales = [_get_scale_cell(*pair) for pair in zip(records, scale_cells, strict=True)]
    if any(scales):
        columns["mm_per_pixel"] = scales
    if sheet is None:
        return columns

    kept_indices = validation.kept_columns.values()
    for role, column in sorted(validation.role_columns.items(), key=lambda item: item[1]):
        is_written = role in ("subject", "image", "landmarks", "mm_per_pixel")
        if not is_written and column not in kept_indices:
            unit = get_age_unit(sheet, column) if role == "age" else "years"
            header = role if unit == "years" else f"age ({unit})"
            columns[header] = [*map(_preserve_negative_number, typed_cells[role])]
    for column in kept_indices:
        header, unit = sheet.header[column], sheet.get_unit(column)
        header = f"{header} ({unit})" if unit and not split_unit(header)[1] else header
        columns.setdefault(header, [*map(_preserve_negative_number, sheet.get_cells(column))])
    return columns


def _get_landmarks_cell(record: SubjectRecord, has_landmarks: bool) -> str:
    if has_landmarks:
        return LANDMARKS_FILE_NAME
    codes = {problem.code for problem in record.problems}
    return NOT_DETECTED_CELL if ProblemCode.NOT_DETECTED in codes else ""


def _format_image_path(path: Path | None, directory: Path) -> str:
    """Return `path` relative to `directory`, or absolute if it is on another Windows drive."""
    if path is None:
        return ""
    path = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(path, directory.resolve())).as_posix()
    except ValueError:
        return str(path)


def _get_scale_cell(record: SubjectRecord, typed_cell: str) -> object:
    """Return the record's scale, unless the image file gives the same one or there is none."""
    is_from_image = record.film is not None and record.mm_per_pixel == record.film.mm_per_pixel
    return typed_cell if is_from_image or math.isnan(record.mm_per_pixel) else record.mm_per_pixel


def _preserve_negative_number(cell: str) -> object:
    """Return a negative number as a Decimal, which `format_csv` does not escape as a formula."""
    return Decimal(cell) if re.fullmatch(r"-\d+(\.\d+)?", cell) else cell

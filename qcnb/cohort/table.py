"""Reading a cohort table, a TPS file or an image directory into one record for each subject."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from qcnb.cohort.columns import read_columns
from qcnb.cohort.headers import SUBJECT_HEADERS, assign_roles, has_role
from qcnb.cohort.landmarks.files import read_landmark_sets
from qcnb.cohort.landmarks.landmark_set import IMAGE_SUFFIX, check_landmark_count, get_image_stem
from qcnb.cohort.landmarks.long_table import is_long_header
from qcnb.cohort.landmarks.matching import LandmarkMatcher
from qcnb.cohort.landmarks.tps import is_tps
from qcnb.cohort.landmarks.wide_table import is_wide_header, parse_wide_table
from qcnb.cohort.options import ReadOptions
from qcnb.cohort.paths import make_path_resolver
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.errors import InputError, format_list
from qcnb.io.cells import is_missing, normalize_header
from qcnb.io.images import open_image
from qcnb.io.output import PathLike
from qcnb.io.tables import MAX_TABLE_MB, Sheet, convert_data_frame, read_bytes, read_table_sheet

if TYPE_CHECKING:
    import pandas as pd

MAX_SUBJECTS = 10_000
NOT_DETECTED_CELL = "not detected"
"""The landmarks cell that `qcnb detect` writes for an image that shows no object."""

type CohortSource = PathLike | pd.DataFrame | Sheet
type _PathResolver = Callable[[str], Path]


def read_table(source: CohortSource, options: ReadOptions) -> CohortValidation:
    """Read each subject's cells, image header and landmark set. The points are not yet named."""
    sheet: Sheet | None
    input_paths: list[Path] = []
    if not isinstance(source, str | os.PathLike):
        sheet = source if isinstance(source, Sheet) else convert_data_frame(source)
        path, base_directory = sheet.path, Path()
    elif (path := Path(source)).is_dir():
        sheet, base_directory = _list_image_directory(path), path
    else:
        data = read_bytes(path, MAX_TABLE_MB)
        sheet = None if is_tps(data) else _read_cohort_sheet(path, data, options)
        base_directory, input_paths = path.parent, [path]
    validation = CohortValidation(str(path), sheet=sheet, options=options)
    resolve_path = make_path_resolver(base_directory)
    if sheet is None:
        _read_tps_cohort(validation, path, resolve_path)
    else:
        input_paths += _read_rows(validation, sheet, resolve_path)

    input_paths += [record.image_path for record in validation.records if record.image_path]
    if isinstance(options.names, str | os.PathLike) and Path(options.names).is_file():
        input_paths.append(Path(options.names))
    validation.input_paths = tuple(dict.fromkeys(path.absolute() for path in input_paths))
    id_counts = Counter(record.id for record in validation.records)
    for record in validation.records:
        if (count := id_counts[record.id]) > 1:
            text = f'duplicate id: {count} rows are "{record.id}". Give each its own.'
            record.add_problem(ProblemCode.DUPLICATE_ID, text)
    return validation


def _is_cohort_header(row: list[str], options: ReadOptions) -> bool:
    has_subject, has_landmarks, has_image = (
        has_role(row, role, options.columns) for role in ("subject", "landmarks", "image")
    )
    return is_wide_header(row) or (has_subject and (has_landmarks or has_image))


def _read_cohort_sheet(path: Path, data: bytes, options: ReadOptions) -> Sheet:
    def is_partial_header(row: list[str]) -> bool:
        roles = ("subject", "image", "landmarks", "group")
        return len(row) > 1 and any(has_role(row, role, options.columns) for role in roles)

    id_headers = SUBJECT_HEADERS
    if "subject" in options.columns:
        id_headers = (normalize_header(options.columns["subject"]),)
    # The second search only finds the header that the error message lists.
    for is_header in (lambda row: _is_cohort_header(row, options), is_partial_header):
        if sheet := read_table_sheet(
            path, data, is_header, limit=MAX_SUBJECTS, id_headers=id_headers
        ):
            return sheet
    raise _make_header_error(path, [])


def _make_header_error(path: Path, header: list[str]) -> InputError:
    actual = f" Its columns are {format_list(header)}." if header else ""
    return InputError(
        f"{path} is not a cohort table: it needs one row for each subject, with the columns "
        '"subject" and "landmarks" or "image", or a pair such as S_x and S_y for each point.'
        f"{actual} Assign other headers with --column, such as --column subject=MRN "
        "(columns= in Python)."
    )


def _list_image_directory(directory: Path) -> Sheet:
    """Return a table with a row for each image file in `directory`, named by the file's stem."""
    names = sorted(
        path.name
        for path in directory.iterdir()
        if IMAGE_SUFFIX.search(path.name) and path.is_file() and not path.name.startswith(".")
    )
    if not names:
        raise InputError(
            f"{directory} is a directory with no image file (.dcm, .png, .jpg, .tif or .bmp) "
            "directly in it. Give a cohort table, or the directory that holds the images."
        )
    rows = [(number, [get_image_stem(name), name]) for number, name in enumerate(names, 1)]
    return Sheet(directory, ["subject", "image"], rows, "", ["", ""])


def _check_subject_count(path: Path, count: int) -> None:
    if count > MAX_SUBJECTS:
        raise InputError(f"{path} has {count:,} subjects; the limit is {MAX_SUBJECTS:,}. Split it.")


def _read_rows(
    validation: CohortValidation, sheet: Sheet, resolve_path: _PathResolver
) -> list[Path]:
    """Add a record for each row of `sheet`. Return the paths of the landmark files."""
    roles = validation.role_columns = assign_roles(sheet, validation.options.columns)
    if not _is_cohort_header(sheet.header, validation.options) or is_long_header(sheet.header):
        raise _make_header_error(sheet.path, sheet.header)
    if not sheet.rows:
        raise InputError(f"{sheet.path} has no subjects below its header.")
    _check_subject_count(sheet.path, len(sheet.rows))
    ids, image_names = sheet.get_cells(roles.get("subject")), sheet.get_cells(roles.get("image"))
    inline_sets = parse_wide_table(sheet) if is_wide_header(sheet.header) else []
    if "subject" not in roles:
        ids = [landmark_set.id for landmark_set in inline_sets]
        if not any(ids):
            raise InputError(f'{sheet.path} needs a column "subject", or --column subject=HEADER.')

    for (row_number, _), subject_id, image_name in zip(sheet.rows, ids, image_names, strict=True):
        location = f"{sheet.path}, row {row_number}"
        if subject_id:
            record = SubjectRecord(subject_id, f"{location} (subject {subject_id})")
        else:
            record = SubjectRecord(f"row {row_number}", location)
            text = "the subject id is empty. Fill it in, or remove the row."
            record.add_problem(ProblemCode.NO_ID, text)
        validation.records.append(record)
        if "image" in roles:
            _open_record_image(record, image_name, resolve_path)

    landmark_paths = []
    if inline_sets:
        check_landmark_count(inline_sets[0], str(sheet.path))
        for record, landmark_set in zip(validation.records, inline_sets, strict=True):
            record.landmark_set, record.landmark_file = landmark_set, "the row"
    else:
        landmark_paths = _read_landmark_files(validation, sheet, resolve_path)
    read_columns(validation, sheet)
    if "image" not in roles and not inline_sets:
        text = 'no column is called "image", so only landmarks are used.'
        validation.add_problem(text, fatal=False)
    return landmark_paths


def _read_landmark_files(
    validation: CohortValidation, sheet: Sheet, resolve_path: _PathResolver
) -> list[Path]:
    """Read each landmark file once, and assign its sets to the records. Return the paths."""
    roles = validation.role_columns
    records_by_path: dict[Path, list[SubjectRecord]] = {}
    cells = sheet.get_cells(roles.get("landmarks"))
    for record, cell in zip(validation.records, cells, strict=True):
        if cell.casefold() == NOT_DETECTED_CELL:
            text = "`qcnb detect` found nothing like the traced images. Trace or replace the image."
            is_fatal = not validation.options.allow_untraced
            record.add_problem(ProblemCode.NOT_DETECTED, text, fatal=is_fatal)
        elif is_missing(cell) and not resolve_path(cell).is_file():
            validation.add_untraced(record, "no landmark file is given.")
        else:
            record.landmark_file = cell
            records_by_path.setdefault(resolve_path(cell), []).append(record)
    matcher = LandmarkMatcher(validation, sheet.get_cells(roles.get("image")))
    subject_headers = [normalize_header(sheet.header[roles["subject"]])]
    for path, records in records_by_path.items():
        try:
            landmark_sets = read_landmark_sets(path, subject_headers)
        except InputError as error:
            for record in records:
                record.add_problem(ProblemCode.LANDMARKS_UNREADABLE, str(error))
        else:
            matcher.assign_sets(landmark_sets, records)
    matcher.report_unknown_images()
    return list(records_by_path)


def _read_tps_cohort(validation: CohortValidation, path: Path, resolve_path: _PathResolver) -> None:
    """Add a record for each block of the TPS file `path`."""
    landmark_sets = read_landmark_sets(path)
    _check_subject_count(path, len(landmark_sets))
    image_names = [landmark_set.image for landmark_set in landmark_sets if landmark_set.image]
    has_images = any(resolve_path(name).is_file() for name in image_names)
    if image_names and not has_images:
        validation.add_problem(
            f"none of its images ({image_names[0]}, ...) is in its directory, so only landmarks "
            "are used.",
            fatal=False,
        )
    for position, landmark_set in enumerate(landmark_sets, 1):
        location = f"{path}, specimen {position} (subject {landmark_set.id})"
        record = SubjectRecord(landmark_set.id, location)
        record.landmark_set, record.landmark_file = landmark_set, "the specimen"
        validation.records.append(record)
        if has_images:
            _open_record_image(record, landmark_set.image, resolve_path)


def _open_record_image(record: SubjectRecord, image_name: str, resolve_path: _PathResolver) -> None:
    try:
        if not image_name:
            raise InputError("no image is given. Give one for every subject, or for none.")
        record.image_path = resolve_path(image_name).absolute()
        record.film = open_image(resolve_path(image_name))
    except InputError as error:
        record.add_problem(ProblemCode.IMAGE_UNREADABLE, str(error))

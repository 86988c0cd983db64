"""Reading a landmark file of any supported format."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qcnb.cohort.headers import SUBJECT_HEADERS
from qcnb.cohort.landmarks.labelme import parse_labelme
from qcnb.cohort.landmarks.labels import detect_scheme, get_canonical_names
from qcnb.cohort.landmarks.landmark_set import (
    LandmarkSet,
    check_landmark_count,
    describe_duplicate_labels,
)
from qcnb.cohort.landmarks.long_table import is_long_header, parse_long_table
from qcnb.cohort.landmarks.point_list import is_isbi, parse_point_list
from qcnb.cohort.landmarks.tps import is_tps, parse_tps
from qcnb.cohort.landmarks.wide_table import is_wide_header, parse_wide_table
from qcnb.cohort.schemes import SCHEMES
from qcnb.errors import InputError, format_list
from qcnb.io.images import MAX_IMAGE_MB
from qcnb.io.output import PathLike
from qcnb.io.tables import MAX_TABLE_MB, decode_text, is_workbook, read_bytes, read_table_sheet

if TYPE_CHECKING:
    import pandas as pd

_ONLY_NUMBERS = re.compile(rb"[-\d\s.,;]*")


def read_landmarks(path: PathLike) -> "pd.DataFrame":
    """Read a landmark file, with its coordinates unchanged.

    Parameters
    ----------
    path : path-like
        A long or wide table (CSV or xlsx), a point list, or an ISBI, tpsDig, LabelMe or ImageJ
        file.

    Returns
    -------
    pandas.DataFrame
        Columns subject, name, x, y, with NaN for a point marked as missing. The landmarks of a
        built-in scheme get their short names, and unnamed ones are "1", "2", ... If the file names
        no subject, its own name is the subject. ``attrs["y_axis"]`` is "up" for a TPS file and
        "down" otherwise; only `read_cohort` flips y, since that needs the image height.

    Raises
    ------
    InputError
        If the file cannot be parsed, or repeats a subject id or a landmark name.
    """
    import pandas as pd

    path = Path(path)
    landmark_sets = read_landmark_sets(path)
    if not landmark_sets:
        raise InputError(f"{path} has no points below its header.")
    if is_isbi(landmark_sets):
        label_lists = [list(SCHEMES["isbi2015"].names)]
    else:
        label_lists = [
            landmark_set.labels or [str(index + 1) for index in range(len(landmark_set.points))]
            for landmark_set in landmark_sets
        ]
    canonical_names = get_canonical_names(label_lists, detect_scheme(label_lists))
    id_counts = Counter(landmark_set.id for landmark_set in landmark_sets)
    ids_by_error: dict[str, list[str]] = {}
    rows = []
    for landmark_set, labels in zip(landmark_sets, label_lists, strict=True):
        names = [canonical_names[label] for label in labels]
        errors = landmark_set.list_errors() + describe_duplicate_labels(names)
        if id_counts[landmark_set.id] > 1:
            errors.append("has the same id more than once.")
        for error in errors:
            ids_by_error.setdefault(error, []).append(landmark_set.id)
        for name, point in zip(names, landmark_set.points, strict=True):
            rows.append((landmark_set.id or path.stem, name, point.real, point.imag))
    if ids_by_error:
        messages = (_format_error(path, *item, len(landmark_sets)) for item in ids_by_error.items())
        raise InputError("\n".join(messages))
    table = pd.DataFrame(rows, columns=["subject", "name", "x", "y"])
    table.attrs["y_axis"] = "up" if landmark_sets[0].format == "tps" else "down"
    return table


def read_landmark_sets(path: Path, subject_headers: Sequence[str] = ()) -> list[LandmarkSet]:
    """Read every landmark set of `path`. An error that concerns one set is recorded in that set.

    `subject_headers` are normalized headers of a table's subject column, besides the standard ones.
    """
    is_json = path.suffix.lower() == ".json"
    data = read_bytes(path, MAX_IMAGE_MB if is_json else MAX_TABLE_MB)
    if is_json:
        landmark_sets = [parse_labelme(decode_text(data, path), path)]
    elif is_tps(data):
        landmark_sets = parse_tps(decode_text(data, path), path)
    else:
        landmark_sets = _parse_table_or_list(path, data, subject_headers)
    if len(landmark_sets) > 1 and not all(landmark_set.id for landmark_set in landmark_sets):
        raise InputError(f'{path}: each row needs an id, in a column "subject" or "id".')
    for landmark_set in landmark_sets:
        check_landmark_count(landmark_set, str(path))
    return landmark_sets


def _parse_table_or_list(
    path: Path, data: bytes, subject_headers: Sequence[str]
) -> list[LandmarkSet]:
    def is_header(row: list[str]) -> bool:
        return is_wide_header(row) or is_long_header(row)

    # The header search dominates the time for a small file, and a file of numbers has no header.
    if not _ONLY_NUMBERS.fullmatch(data):
        id_headers = (*subject_headers, *SUBJECT_HEADERS)
        if sheet := read_table_sheet(path, data, is_header, id_headers=id_headers):
            parse_table = parse_wide_table if is_wide_header(sheet.header) else parse_long_table
            return parse_table(sheet, subject_headers)
    if is_workbook(data):
        raise InputError(f"{path} has no sheet with the columns x and y, or S_x, S_y and so on.")
    return [parse_point_list(data, path)]


def _format_error(path: Path, error: str, ids: list[str], set_count: int) -> str:
    if set_count == 1:
        return f"{path} {error}"
    id_list = format_list(ids, quote="", max_count=10)
    return f"{path}, for {len(ids)} of its {set_count} subjects ({id_list}), {error}"

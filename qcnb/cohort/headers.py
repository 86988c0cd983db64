"""Which column of a cohort table has which role."""

from collections.abc import Mapping, Sequence
from itertools import product

from qcnb.cohort.types import SLEEP_INDICES
from qcnb.errors import InputError, format_list
from qcnb.io.cells import normalize_header, split_unit
from qcnb.io.tables import Sheet, find_column


def _combine_words(*alternatives: str) -> tuple[str, ...]:
    """Return every concatenation of one "|"-separated word from each of `alternatives`."""
    return tuple(map("".join, product(*(words.split("|") for words in alternatives))))


# Normalized headers, in order of priority.
SUBJECT_HEADERS = (
    *("subject", "subjectid", "id", "patientid", "participantid", "studyid", "specimen"),
    *_combine_words("subject|patient|participant|study|child|case|record", "id|no|number|code"),
    *("participant", "patient"),
)
IMAGE_HEADERS = _combine_words(
    "image|film|xray|xrayimage|radiograph|cephalogram|ceph", "|file|path|filename"
) + _combine_words("image|dicom", "name|file")
FILE_HEADERS = ("file", "filename")
"""In a landmark table, these name the image too."""
_PER_HOUR = "|eventsh|eventshr|eventsperhour|perhour|1h|eh"
ROLE_HEADERS = {
    "subject": SUBJECT_HEADERS,
    "image": IMAGE_HEADERS,
    "landmarks": _combine_words("landmarks|landmark|points|tracing", "|file|path|filename"),
    "group": ("group",),
    "mm_per_pixel": _combine_words("|scale", "mmperpixel|mmperpx|mmpixel|mmpx")
    + _combine_words("pixelspacing|pixelsize", "|mm|mmpx|mmpixel"),
    "cluster": ("cluster", "clusterid"),
    "synthetic": ("synthetic",),
    "sex": ("sex", "gender"),
    "age": _combine_words("age|agein", "|years|yrs|months|month|mo|mos|mths|weeks|wks|days"),
    "bmi": _combine_words("bmi|bodymassindex", "|kgm2"),
    "bmi_z": (*_combine_words("bmi|bmiforage", "z|zscore|sds"), "zbmi"),
    **{name: _combine_words(name, _PER_HOUR) for name in SLEEP_INDICES},
}
# For the other roles, text in brackets is a unit and changes the meaning: "BMI (percentile)".
_UNITLESS_ROLES = ("subject", "image", "landmarks", "group", "cluster", "sex")


def parse_column_mapping(columns: Mapping[str, str]) -> dict[str, str]:
    """Return the option `columns` with its roles validated and spelled as in `ROLE_HEADERS`."""
    roles = {normalize_header(role): role for role in ROLE_HEADERS}
    if unknown := [role for role in columns if normalize_header(role) not in roles]:
        raise InputError(
            f"--column: {format_list(unknown)} is not a role. Give ROLE=HEADER, where ROLE is one "
            f"of {', '.join(ROLE_HEADERS)}."
        )
    return {roles[normalize_header(role)]: str(header) for role, header in columns.items()}


def has_role(header: Sequence[str], role: str, columns: Mapping[str, str]) -> bool:
    """Return whether `header` has a column for `role`, by default or by the option `columns`."""
    names = (*ROLE_HEADERS[role], *([normalize_header(columns[role])] if role in columns else []))
    return find_column([*header, *(split_unit(cell)[0] for cell in header)], names) is not None


def find_named_column(sheet: Sheet, name: str) -> int | None:
    """Return the index of the column that the user calls `name`, with or without its unit."""
    key = normalize_header(name)
    index = sheet.find_column(key)
    return _find_column_without_unit(sheet.header, [key]) if index is None else index


def assign_roles(sheet: Sheet, columns: Mapping[str, str]) -> dict[str, int]:
    """Return the column index for each role that `sheet` has. `columns` maps roles to headers."""
    indices = {}
    for role, header in columns.items():
        if (index := find_named_column(sheet, header)) is None:
            raise InputError(
                f'{sheet.path} has no column "{header}" for --column {role}=, only '
                f"{format_list(sheet.header)}."
            )
        indices[role] = index
    # A units row can change the role: "BMI" above "z-score".
    headers = [
        f"{header} ({unit})"
        if normalize_header(unit) in ("zscore", "sds", "percentile")
        else header
        for header, unit in zip(sheet.header, sheet.units, strict=False)
    ]
    for index in indices.values():
        headers[index] = ""
    for role, names in ROLE_HEADERS.items():
        index = find_column(headers, names)
        if index is None and role in _UNITLESS_ROLES:
            index = _find_column_without_unit(headers, names)
        if index is not None and role not in indices:
            sheet.find_column(normalize_header(sheet.header[index]))  # refuses a repeated header
            indices[role] = index
    return indices


def _find_column_without_unit(header: Sequence[str], names: Sequence[str]) -> int | None:
    return find_column([split_unit(cell)[0] for cell in header], names)

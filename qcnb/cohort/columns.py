"""Parsing the cohort table's columns of scale, cluster, group and covariates."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from qcnb.cohort.groups import read_groups
from qcnb.cohort.headers import find_named_column
from qcnb.cohort.landmarks.wide_table import find_coordinate_columns
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation
from qcnb.cohort.types import SLEEP_INDICES
from qcnb.errors import InputError, format_list
from qcnb.io.cells import is_blank, is_missing, normalize_header, parse_number
from qcnb.io.tables import Sheet

# role: (unit, minimum, maximum)
_MEASUREMENTS = {
    "age": ("years", 0, 300),
    "bmi": ("kg/m2", 0, 300),
    "bmi_z": ("z-score", -20, 20),
    **dict.fromkeys(SLEEP_INDICES, ("events/h", 0, 300)),
}
_AGE_UNIT_PATTERNS = {
    "months": r"month|(\b|age)mos?\b|mths",
    "weeks": r"week|wks",
    "days": r"days",
    "years": r"year|yrs?\b|\by\b",
}
# Any other header may state a unit in words that qcnb does not know: "edad en meses".
_UNITLESS_AGE_HEADER = re.compile(r"\w+|.* age|(.* )?age at .*")
_AGE_UNITS_PER_YEAR = {"years": 1, "months": 12, "weeks": 365.25 / 7, "days": 365.25}
_CASE_THRESHOLD = 1  # events/h
_SEX_CODES = {"male": "m", "boy": "m", "female": "f", "girl": "f"}
_UNIT_SUFFIX = re.compile(r"(?i)\s*((events)?\s*(/|per )h(ou)?r?|y(ea)?rs?|y)$")
_BOUND = re.compile(r"(<=|>=|[<>≤≥])\s*(.+)")


def read_columns(validation: CohortValidation, sheet: Sheet) -> None:
    """Fill in the records of `validation`, which has one for each row of `sheet`."""
    roles = validation.role_columns

    def get_cells(role: str) -> list[str]:
        return sheet.get_cells(roles.get(role))

    validation.synthetic = any(
        not is_missing(cell) and normalize_header(cell) not in ("0", "no", "false")
        for cell in get_cells("synthetic")
    )
    _read_clusters(validation, get_cells("cluster"))
    _read_scales(validation, get_cells("mm_per_pixel"))
    if "sex" in roles:
        _read_sexes(validation, get_cells("sex"))

    filled_roles = (r for r in ("group", "oahi", "ahi") if not all(map(is_missing, get_cells(r))))
    group_role = next(filled_roles, "group")
    if group_role == "group":
        read_groups(validation, get_cells("group"))
    elif group_role == "ahi":
        validation.add_problem(
            f'the groups come from "{sheet.header[roles["ahi"]]}", with the threshold for '
            f'children: {_CASE_THRESHOLD} event/h or more is a case. Add a column "group" to '
            "define them otherwise.",
            fatal=False,
        )
    for role in _MEASUREMENTS:
        if role in roles:
            _read_measurements(validation, sheet, role, defines_group=role == group_role)
    _read_kept_columns(validation, sheet)
    _report_unused_columns(validation, sheet)

    ungrouped = [record.id for record in validation.records if not record.group and record.usable]
    if 0 < len(ungrouped) < len(validation.records):
        text = f"no group, so never scored: {format_list(ungrouped, quote='')}."
        validation.add_problem(text, fatal=False)


def _unify_spelling(cells: list[str], get_key: Callable[[str], str]) -> list[str]:
    """Replace the `cells` that have the same key by their commonest spelling."""
    spellings = {get_key(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
    return [spellings[get_key(cell)] for cell in cells]


def _parse_measurement(cell: str) -> float:
    """Parse a value that is below 1,000, in which a comma is therefore a decimal mark."""
    return parse_number(cell, "," if "," in cell else ".")


def _read_clusters(validation: CohortValidation, cells: list[str]) -> None:
    """Set the cluster ids. A word such as NA is an id, unless it is too frequent for one."""
    clusters = _unify_spelling(["" if is_blank(cell) else cell for cell in cells], str.casefold)
    sizes = Counter(filter(None, clusters))
    # To erase an id would leak between folds, while to keep a placeholder only joins a few rows.
    max_size = max((size for name, size in sizes.items() if not is_missing(name)), default=0)
    placeholders = [
        name
        for name, size in sizes.items()
        if is_missing(name) and name.casefold() != "nd" and size > max(2 * max_size, 4)
    ]
    for name in placeholders:
        validation.add_problem(
            f'the cluster "{name}" has {sizes[name]} rows, and is taken to mean no cluster. If it '
            "is an id, rename it.",
            fatal=False,
        )
    for record, cluster in zip(validation.records, clusters, strict=True):
        record.cluster = "" if cluster in placeholders else cluster


def _read_sexes(validation: CohortValidation, cells: list[str]) -> None:
    def get_sex_code(cell: str) -> str:
        return _SEX_CODES.get(normalize_header(cell), normalize_header(cell))

    cells = [{"♂": "M", "♀": "F"}.get(cell, cell) for cell in cells]
    for record, sex in zip(validation.records, _unify_spelling(cells, get_sex_code), strict=True):
        record.covariates["sex"] = "" if is_missing(sex) else sex


def _read_scales(validation: CohortValidation, cells: list[str]) -> None:
    """Set each record's scale from `cells`, or else from its landmark table."""
    for record, own_cell in zip(validation.records, cells, strict=True):
        cell = own_cell or (record.landmark_set.scale_cell if record.landmark_set else "")
        try:
            scale = _parse_measurement(re.sub(r"\s*mm(/px|/pixel)?$", "", cell))
            if scale <= 0:
                raise InputError(f"{cell} is an implausible scale.")
        except InputError as error:
            text = f"mm_per_pixel: {error} Correct it, or leave it empty."
            record.add_problem(ProblemCode.INVALID_SCALE, text)
            continue
        if not math.isnan(scale):
            record.mm_per_pixel, record.scale_source = scale, "table"


def get_age_unit(sheet: Sheet, column: int) -> str:
    """Return the unit of `column`: a key of `_AGE_UNITS_PER_YEAR`, or else the unknown text."""
    header = sheet.header[column]
    text = f"{header} {sheet.units[column]}".casefold().replace("_", " ").strip(" -")
    for unit, pattern in _AGE_UNIT_PATTERNS.items():
        if re.search(pattern, text):
            return unit
    return sheet.get_unit(column) or ("years" if _UNITLESS_AGE_HEADER.fullmatch(text) else header)


def _read_measurements(
    validation: CohortValidation, sheet: Sheet, role: str, *, defines_group: bool
) -> None:
    """Set the numeric covariate `role`, and with `defines_group` each record's group."""
    column = validation.role_columns[role]
    divisor = _AGE_UNITS_PER_YEAR.get(get_age_unit(sheet, column)) if role == "age" else 1
    if divisor is None:
        validation.add_problem(
            f'the age column "{sheet.header[column]}" has no unit that qcnb knows. Rename it to '
            '"age (years)", "age (months)", "age (weeks)" or "age (days)".'
        )
        return
    validation.covariate_units[role] = _MEASUREMENTS[role][0]
    for record, cell in zip(validation.records, sheet.get_cells(column), strict=True):
        try:
            record.covariates[role], group = _parse_covariate(cell, role, divisor)
        except InputError as error:
            record.covariates[role] = math.nan
            remedy = (
                "Correct it, or leave it empty." if defines_group else "It is taken as missing."
            )
            text = f"{role}: {error} {remedy}"
            record.add_problem(ProblemCode.INVALID_VALUE, text, fatal=defines_group)
            continue
        if defines_group:
            record.group = group
        elif role == "oahi" and group and record.group and group != record.group:
            record.add_problem(
                ProblemCode.GROUP_CONTRADICTS_OAHI,
                f"the group is {record.group}, but the OAHI is that of a {group}. "
                "The group is used.",
                fatal=False,
            )


def _parse_covariate(cell: str, role: str, divisor: float) -> tuple[float, str]:
    """Return the value of `cell` over `divisor`, and the group that it implies as a sleep index.

    A bound such as "<1" gives NaN, and a group if it lies on one side of the threshold.
    """
    text = _UNIT_SUFFIX.sub("", cell) if divisor == 1 else cell
    bound = _BOUND.fullmatch(text)
    value = _parse_measurement(bound[2] if bound else text) / divisor
    _, minimum, maximum = _MEASUREMENTS[role]
    if value < minimum or value > maximum:
        raise InputError(f"{cell} is implausible: the range is {minimum} to {maximum}.")
    if not bound:
        return value, "" if math.isnan(value) else "control" if value < _CASE_THRESHOLD else "case"
    if role in ("oahi", "ahi"):
        is_upper_bound = bound[1][0] in "<≤"
        if not is_upper_bound and value >= _CASE_THRESHOLD:
            return math.nan, "case"
        is_below = value <= _CASE_THRESHOLD if bound[1] == "<" else value < _CASE_THRESHOLD
        if is_upper_bound and is_below:
            return math.nan, "control"
    raise InputError(f'"{cell}" is only a bound.')


def _read_kept_columns(validation: CohortValidation, sheet: Sheet) -> None:
    """Add the columns of the option `keep` as covariates, under the names given there."""
    roles = {column: role for role, column in validation.role_columns.items()}
    for name in validation.options.keep:
        column = find_named_column(sheet, name)
        column = validation.role_columns.get(name) if column is None else column
        if column is None:
            text = f'there is no column "{name}" to keep, only {format_list(sheet.header)}.'
            validation.add_problem(text)
        elif column in validation.kept_columns.values():
            continue
        elif (role := roles.get(column)) in ("ahi", "bmi_z"):
            validation.kept_columns[name] = column
            validation.covariate_units[name] = validation.covariate_units.pop(role)
            for record in validation.records:
                record.covariates[name] = record.covariates.pop(role)
        elif role in (None, "image", "landmarks"):
            validation.kept_columns[name] = column
            if unit := sheet.get_unit(column):
                validation.covariate_units[name] = unit
            values = _infer_values(validation, name, sheet.get_cells(column))
            for record, value in zip(validation.records, values, strict=True):
                record.covariates[name] = value


def _infer_values(
    validation: CohortValidation, name: str, cells: list[str]
) -> Sequence[float | str]:
    """Return the `cells` of the column `name` as numbers if all are, else as categories.

    Codes with leading zeros, such as 007, are categories. So are words such as "none" or ND,
    unless all other cells are numbers.
    """
    if not all(map(is_missing, cells)) and not any(re.match(r"0\d", cell) for cell in cells):
        try:
            return [parse_number(cell, "" if "," in cell else ".") for cell in cells]
        except InputError as error:
            if 2 * sum(bool(re.fullmatch(r"[-+]?[\d.,]+", cell)) for cell in cells) > len(cells):
                text = f'the column "{name}" is read as categories, since {error}'
                validation.add_problem(text, fatal=False)
    has_signs = "+" in cells
    cells = [cell if not is_blank(cell) or (has_signs and cell == "-") else "" for cell in cells]
    return _unify_spelling(cells, str.casefold)


def find_unused_columns(validation: CohortValidation, sheet: Sheet) -> list[int]:
    """Return the indices of the named columns that have no role, coordinate or `keep` entry."""
    used_columns = {*validation.role_columns.values(), *validation.kept_columns.values()}
    used_columns |= find_coordinate_columns(sheet.header)
    return [index for index, name in enumerate(sheet.header) if name and index not in used_columns]


def _report_unused_columns(validation: CohortValidation, sheet: Sheet) -> None:
    columns = find_unused_columns(validation, sheet)
    if unused_headers := [sheet.header[index] for index in columns if any(sheet.get_cells(index))]:
        validation.add_problem(
            f"columns not used: {format_list(unused_headers, max_count=100)}. "
            "Add one as a covariate "
            "with --keep HEADER, or give it a role with --column ROLE=HEADER.",
            fatal=False,
        )

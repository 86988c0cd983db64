"""Parsing the `names` option, which gives names to numbered landmarks."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from qcnb.cohort.landmarks.landmark_set import describe_duplicate_labels
from qcnb.cohort.options import Names
from qcnb.cohort.schemes import SCHEMES, normalize_label
from qcnb.errors import InputError
from qcnb.io.cells import normalize_header
from qcnb.io.tables import MAX_TABLE_MB, iter_table_candidates, read_bytes

_INTEGER_CELL = re.compile(r"\d{1,4}(\.\d+)?([eE]\+?0?\d)?")
_NAME_HEADERS = ("name", "landmark", "point", "label", "to", "new")


def get_declared_scheme(names: Names) -> str:
    """Return the built-in scheme that the option `names` selects, or ""."""
    key = normalize_header(names) if isinstance(names, str) else ""
    return key if key in SCHEMES else ""


def read_name_mapping(names: Names) -> dict[str, str]:
    """Return the landmark name for each number or normalized label of the option `names`."""
    if names is None:
        return {}
    if scheme := get_declared_scheme(names):
        names = SCHEMES[scheme].names
    if isinstance(names, Mapping):
        pairs = [[str(label), str(name)] for label, name in names.items()]
    elif isinstance(names, Sequence) and not isinstance(names, str):
        pairs = [[str(number), name] for number, name in enumerate(names, 1)]
    elif Path(names).is_file():
        pairs = _read_names_table(Path(names))
    else:
        schemes = ", ".join(SCHEMES)
        raise InputError(f'--names: "{names}" is neither a scheme ({schemes}) nor a file.')
    for column in zip(*pairs, strict=True):
        if errors := describe_duplicate_labels(column):
            raise InputError(f"--names {errors[0]}")
    return {normalize_label(label): name for label, name in pairs}


def _read_names_table(path: Path) -> list[list[str]]:
    """Return the [label, name] pairs of a two-column table, in which numbers may come second."""
    candidates = (
        [filled[:2] for _, cells in rows if len(filled := [*filter(None, cells)]) > 1]
        for _, _, rows in iter_table_candidates(path, read_bytes(path, MAX_TABLE_MB))
    )
    if not (pairs := max(candidates, key=len, default=[])):
        raise InputError(f"{path} needs two columns: each point's number or label, and its name.")
    for ordered_pairs in (pairs, [pair[::-1] for pair in pairs]):
        numbered_pairs = [
            [str(int(float(label))), name]
            for label, name in ordered_pairs
            if _INTEGER_CELL.fullmatch(label)
        ]
        if 2 * len(numbered_pairs) > len(pairs):  # the other rows are a title and a header
            return numbered_pairs
    has_header = normalize_header(pairs[0][1]) in _NAME_HEADERS
    return pairs[1:] if has_header else pairs

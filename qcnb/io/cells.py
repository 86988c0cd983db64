"""Parsing the text of table cells: headers, units, numbers and missing values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from qcnb.errors import InputError

_MISSING_WORDS = {"", "na", "nan", "none", "null", "nd", "missing", "unknown"}
_BLANK = re.compile(r"(?i)[\s.?–—-]*|#?n[/.]a\.?")
_IGNORED_UNIT = re.compile(
    r"[(\[](px|pixels?|mm|y|yrs?|years?|(events|n)?/h(ou)?r?|kg/m\^?2|m/f|f/m)[)\]]"
)
_BRACKETED_UNIT = re.compile(r"(.*?)\s*[(\[]([^(\[]*)[)\]]")
# No value reaches 100,000, so only this form can have either a thousands or a decimal mark.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d?([., '’])\d{3}(?!\1)[.,]\d+|[+-]?[1-9]\d?([ '’])\d{3}")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def clean_cell(cell: str) -> str:
    """Strip `cell` of outer whitespace, invisible characters and spreadsheet text escapes."""
    if not (cell.isascii() and cell.isprintable()):
        cell = re.sub(r"\s", " ", re.sub("[\0\x1a\u200b\u200e\u202a\u202c\ufeff]", "", cell))
        cell = unicodedata.normalize("NFC", cell)
    cell = cell.strip()
    # Spreadsheets escape text as '=1+1 or as ="007".
    escaped = cell.startswith(("'", "=")) and re.fullmatch(r"'([=+@-].*)|=\"(.+)\"", cell)
    return escaped[1] or escaped[2] if escaped else cell


@lru_cache(maxsize=4096)
def normalize_header(text: str) -> str:
    """Reduce a header or keyword to lower-case letters and digits, without a default unit."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\W_]", "", _IGNORED_UNIT.sub("", folded))


def split_unit(header: str) -> tuple[str, str]:
    """Split a header such as "Age (months)" into its name and its unit, which may be empty."""
    match = _BRACKETED_UNIT.fullmatch(header)
    return (match[1], match[2].strip()) if match else (header, "")


def is_missing(cell: str) -> bool:
    """Return whether `cell` stands for a missing number: blank, or a word such as NA or ND."""
    return normalize_header(cell) in _MISSING_WORDS


def is_blank(cell: str) -> bool:
    """Return whether `cell` is empty, a dash, "?" or "n/a", which no identifier can be."""
    return _BLANK.fullmatch(cell) is not None


def parse_number(cell: str, decimal_mark: str = ".") -> float:
    """Parse `cell` as a number, or return NaN if it is missing.

    `decimal_mark` decides the meaning of "1,234". If it is empty, that form raises `InputError`.
    """
    if len(cell) < 15 and cell.isdecimal():
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        if not decimal_mark:
            raise InputError(
                f'"{cell}" could have a decimal mark or a thousands mark. Save the file without '
                "thousands marks, or with another number of decimals."
            )
        text = text.replace("." if decimal_mark == "," else ",", "")
    elif grouped := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2], "")
    if _PLAIN_NUMBER.fullmatch(text) and abs(value := float(text.replace(",", "."))) < 1e15:
        return value
    if is_missing(text):
        return math.nan
    raise InputError(f'"{cell}" is not a number.')


def detect_decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """Return the decimal mark of the numbers in `cells`, or "" if it is ambiguous.

    `delimiter` is that of the text file, or "" for a workbook.
    """
    marks, has_three_digit_integer = [], False
    for cell in cells:
        has_three_digit_integer |= bool(delimiter) and len(cell) == 3 and cell.isdecimal()
        if match := re.search(r"[.,](?=\d+$)", cell):
            marks.append((match[0], bool(_AMBIGUOUS_NUMBER.fullmatch(cell))))
    unambiguous_marks = {mark for mark, is_ambiguous in marks if not is_ambiguous}
    if len(unambiguous_marks) == 1:
        return unambiguous_marks.pop()
    default = "," if delimiter == ";" else "."
    return "" if has_three_digit_integer or any(mark != default for mark, _ in marks) else default

"""Reading tables from delimited text, xlsx workbooks and data frames."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bs4 import UnicodeDammit

from qcnb.errors import InputError
from qcnb.io.cells import clean_cell, detect_decimal_mark, normalize_header, split_unit

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_MB = 32
MAX_ROWS = 500_000
MAX_WORKBOOK_COLUMNS = 2048
DELIMITERS = ";\t,|"
_MAX_TITLE_ROWS = 50
_UNIT_CELL = re.compile(
    r"(?i)[(\[].*[)\]]|'.*'|[mcuµμ]m|px|pixels?|mm/(px|pixel)|y(ea)?rs?|months?|weeks?|days?"
    r"|.*/h|kg(/m.)?|z-?score|[muµμ]?V|(?-i:m?s)|sec(onds)?|%|-|"
)
_SUMMARY_WORDS = {"total", "totals", "sum", "mean", "average", "median"}
_FILE_NAME = re.compile(r".+\.[A-Za-z]{3,4}")

Row = tuple[int, list[str]]
"""A row number as an editor shows it, and the row's cells."""


def read_bytes(path: Path, limit_mb: int) -> bytes:
    """Read `path`. Raise `InputError` if it is missing, empty or larger than `limit_mb`."""
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        if path.stat().st_size > limit_mb * 2**20:
            raise InputError(f"{path} is larger than the limit of {limit_mb} MB for such a file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not data:
        raise InputError(f"{path} is empty. Export or copy it again.")
    return data


def decode_text(data: bytes, path: Path) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252 `data`. `path` names the file in errors."""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or text.count("\0") > len(data) / 50 + 1:
        raise InputError(f"{path} is not text that qcnb can read. Save it as CSV UTF-8 or xlsx.")
    return text


def is_workbook(data: bytes) -> bool:
    """Return whether `data` has the ZIP signature of an xlsx file."""
    return data.startswith(b"PK\x03\x04")


def find_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the index in `header` of the first of the normalized `names` that it contains."""
    keys = [normalize_header(cell) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


@dataclass(frozen=True)
class Sheet:
    """A table of text cells. Every row has at least as many cells as the header."""

    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str
    """Empty for a workbook or a data frame."""
    units: list[str]
    """By column, the cell of a units row below the header, or "". That row is not in `rows`."""

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of the normalized `names`. Refuse a repeated header."""
        index = find_column(self.header, names)
        if index is not None:
            keys = [normalize_header(cell) for cell in self.header]
            if keys.count(keys[index]) > 1:
                raise InputError(
                    f'{self.path} has two columns called "{self.header[index]}". '
                    "Rename or remove one."
                )
        return index

    def get_cells(self, column: int | None) -> list[str]:
        """Return the cells of `column`, or an empty cell for each row if `column` is None."""
        return ["" if column is None else cells[column] for _, cells in self.rows]

    def get_unit(self, column: int) -> str:
        """Return the unit of `column`, from brackets in its header or from the units row."""
        return split_unit(self.header[column])[1] or self.units[column].strip("()[]'-")

    def detect_decimal_mark(self, *columns: int) -> str:
        """Return the decimal mark of the numbers in `columns`, or "" if it is ambiguous."""
        cells = (row[column] for _, row in self.rows for column in columns)
        return detect_decimal_mark(cells, self.delimiter)


def read_table_sheet(
    path: Path,
    data: bytes,
    is_header: Callable[[list[str]], bool],
    *,
    limit: int = MAX_ROWS,
    id_headers: Sequence[str] = (),
) -> Sheet | None:
    """Read the CSV or xlsx table below the first row that `is_header` accepts, or return None.

    More than `limit` rows raise `InputError`. Trailing summary rows, such as "Total", are dropped,
    unless they have an id in the first of the normalized `id_headers` that the table has.
    """
    sheets = {}
    for delimiter, title, rows in iter_table_candidates(path, data):
        candidates = (cells for _, cells in islice(rows, _MAX_TITLE_ROWS))
        header = next(filter(is_header, candidates), None)
        if header is None:
            continue
        body = _read_body(path, rows, header, delimiter, limit)
        units = [""] * len(header)
        if body and _is_units_row(body[0][1]):
            units = body.pop(0)[1]
        _drop_summary_rows(body, find_column(header, id_headers))
        _strip_zero_decimals(body, len(header))
        sheets[title] = Sheet(path, header, body, delimiter, units)
        if delimiter:
            break
    if len(sheets) > 1:
        raise InputError(
            f"{path} has such a table on several sheets ({', '.join(sheets)}). "
            "Save the one to use as a file of its own."
        )
    return next(iter(sheets.values()), None)


def convert_data_frame(frame: "pd.DataFrame") -> Sheet:
    """Return `frame` as a sheet with rows numbered from 1. A named index becomes a column."""
    named_levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(named_levels) if named_levels else frame
    header = [clean_cell(str(name)) for name in frame.columns]
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = enumerate(([_format_value(value) for value in row] for row in values), 1)
    filled_rows = [row for row in rows if any(row[1])]
    return Sheet(Path("DataFrame"), header, filled_rows, "", [""] * len(header))


def iter_table_candidates(
    path: Path, data: bytes, delimiters: str = DELIMITERS
) -> Iterator[tuple[str, str, Iterator[Row]]]:
    """Yield (delimiter, worksheet title, non-empty rows) for each way to split the file.

    Text has a candidate for each of `delimiters` that occurs in it, and a workbook has one for
    each visible worksheet. The caller selects the candidate that has the expected content.
    """
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or locked Excel file. Save it as plain xlsx or CSV.")
    if is_workbook(data):
        for title, rows in _read_worksheets(path, data).items():
            yield "", title, iter(rows)
    else:
        text = decode_text(data, path)
        for delimiter in delimiters:
            if delimiter in text[:100_000]:
                yield delimiter, "", _iter_csv_rows(path, text, delimiter)


def _read_body(
    path: Path, rows: Iterator[Row], header: list[str], delimiter: str, limit: int
) -> list[Row]:
    """Return `rows` padded to the width of `header`, without repetitions of `header`."""
    body = list(islice((row for row in rows if row[1] != header), limit + 1))
    if len(body) > limit:
        raise InputError(f"{path} has more than the limit of {limit:,} rows. Split it.")
    for row_number, cells in body:
        if delimiter and any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {row_number} has {len(cells)} cells, but the header has "
                f'{len(header)}. Quote any cell that contains "{delimiter}", or name every column.'
            )
        cells += [""] * (len(header) - len(cells))
    return body


def _is_units_row(cells: list[str]) -> bool:
    return any(cells[1:]) and all(_UNIT_CELL.fullmatch(cell) for cell in cells)


def _drop_summary_rows(rows: list[Row], id_column: int | None) -> None:
    """Delete trailing rows of totals or means from `rows`."""

    def get_first_word(cells: list[str]) -> str:
        return normalize_header(next(filter(None, cells)))

    def is_summary(cells: list[str]) -> bool:
        if (word := get_first_word(cells)) not in _SUMMARY_WORDS:
            return False
        row_id = "" if id_column is None else normalize_header(cells[id_column])
        # In "Total, 8" the id column holds a count, so an id needs a third cell.
        has_id = row_id not in ("", word) and sum(map(bool, cells)) > 2
        # A word that starts several rows is a category, such as an "average" build.
        is_repeated = sum(get_first_word(other) == word for _, other in rows) > 1
        return not (has_id or is_repeated or any(map(_FILE_NAME.fullmatch, cells)))

    while rows and is_summary(rows[-1][1]):
        rows.pop()


def _strip_zero_decimals(rows: list[Row], column_count: int) -> None:
    """Remove the ".0" that some programs append to every value of an integer column."""
    for column in range(column_count):
        if all(re.fullmatch(r"\d+[.,]0|", cells[column]) for _, cells in rows):
            for _, cells in rows:
                cells[column] = cells[column][:-2]


def _iter_csv_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    row_number = column_count = 0
    try:
        for row_number, raw_cells in enumerate(reader, 1):
            # After an unclosed quote, csv.reader returns the following rows as one cell.
            column_count = max(column_count, len(raw_cells))
            if any(_contains_rows(cell, delimiter, column_count) for cell in raw_cells):
                raise csv.Error
            cells = [clean_cell(cell) for cell in raw_cells]
            if any(cells) and not cells[0].startswith("```"):
                yield row_number, cells
    except csv.Error:
        raise InputError(
            f'{path}, near row {row_number + 1}: a quote (") is never closed.'
        ) from None


def _contains_rows(cell: str, delimiter: str, column_count: int) -> bool:
    return "\n" in cell and cell.partition("\n")[2].count(delimiter) >= max(column_count - 1, 2)


def _read_worksheets(path: Path, data: bytes) -> dict[str, list[Row]]:
    """Return the non-empty rows of each visible worksheet, by title."""
    import openpyxl

    # openpyxl warns about styles and extensions that it ignores. Only values are read here.
    warnings.filterwarnings("ignore", module=r"openpyxl\.")
    worksheets = {}
    try:
        for worksheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True):
            if worksheet.sheet_state == "visible":
                worksheet.reset_dimensions()  # some programs write wrong dimensions
                rows = enumerate(map(_format_workbook_row, worksheet.rows), 1)
                filled_rows = (row for row in rows if row[1])
                max_row_count = MAX_ROWS + _MAX_TITLE_ROWS + 1
                worksheets[worksheet.title] = list(islice(filled_rows, max_row_count))
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib, the XML parser and openpyxl share no base class
        raise InputError(
            f"{path} is damaged or not xlsx ({error}). Save it again as xlsx or CSV."
        ) from error
    return worksheets


def _format_workbook_row(row: Sequence[Any]) -> list[str]:
    """Return the text of openpyxl cells, up to the last non-empty one."""
    # One formatted cell in column XFD makes openpyxl pad the row to 16,384 cells.
    filled = [cell for cell in row[:MAX_WORKBOOK_COLUMNS] if cell.value is not None]
    cells = [""] * (filled[-1].column if filled else 0)
    for cell in filled:
        cells[cell.column - 1] = _format_value(cell.value, cell.number_format or "")
    return cells if any(cells) else []


def _format_value(value: object, number_format: str = "") -> str:
    """Return `value` as text, with the leading zeros of a `number_format` such as "000"."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else clean_cell(str(value))
    if float(value).is_integer():
        width = len(number_format) if re.fullmatch("0+", number_format) else 0
        return str(int(value)).zfill(width)
    return str(value)

"""Reading a 12-lead ECG from a WFDB record or a table."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from qcnb.arrays import FloatArray
from qcnb.cardiac.leads import LEADS
from qcnb.errors import InputError
from qcnb.io.cells import normalize_header, parse_number
from qcnb.io.tables import MAX_TABLE_MB, Sheet, read_bytes, read_table_sheet

MAX_SAMPLES = 300_000
_RATE_TOLERANCE = 0.01
_SIGNAL_SUFFIXES = (".dat", ".mat")
_SUFFIXED_RECORD_NAME = re.compile(rb"\A([\w-]+)\.(?:mat|dat)(?= )")
_CLOCK = re.compile(r"['\[]*(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)['\]]*")
# DI, DII and DIII are the names in Romance languages; "Lead I (Einthoven)" is DICOM's.
_LEAD = re.compile(
    r"(?:mdc)?(?:ecg)?(?:lead|d(?=i))?(i{1,3}|av[rlf]|v[1-6])(?:einthoven)?(?:[muμ]?v)?"
)
# Cabrera's layout shows -aVR.
_NEGATED_LEAD = re.compile(r"(?i)(?:^|[ (_])[-−–] ?(?=av[rlf]|v\d|i{1,3}\b)")
_TIME = re.compile(r"(?:(?:elapsed)?time|t)(ms|msec|milliseconds|s|sec|seconds)?|ms|seconds")


def read_ecg(path: Path, sampling_hz: float | None) -> tuple[pd.DataFrame, float]:
    """Return the leads that a file has, a column each, and their sampling rate."""
    stem = path.with_suffix("") if path.suffix in (".hea", *_SIGNAL_SUFFIXES) else path
    if (stem == path and path.is_file()) or path.is_dir():
        return _read_table(path, sampling_hz)
    header = Path(f"{stem}.hea")
    if not header.is_file():
        raise InputError(
            f"{path}: there is no such table, and no WFDB header {header}. "
            "Give a CSV file, or a record with its .hea and .dat files side by side."
        )
    if sampling_hz is not None:
        raise InputError(f"{header} gives its own sampling rate. Leave that option out.")
    return _read_wfdb(header)


def parse_numeric_columns(sheet: Sheet, columns: Sequence[int]) -> FloatArray:
    """Return these columns of a table, in which every cell must hold a number."""
    decimal = sheet.detect_decimal_mark(*columns)
    values = np.empty((len(sheet.rows), len(columns)))
    for row, (line, cells) in enumerate(sheet.rows):
        for index, column in enumerate(columns):
            try:
                values[row, index] = value = parse_number(cells[column], decimal)
                if np.isnan(value):
                    raise InputError("the value is missing.")
            except InputError as error:
                location = f"{sheet.path}, row {line}, column {sheet.header[column]}"
                raise InputError(f"{location}: {error}") from None
    return values


@contextmanager
def _open_record_name(header: Path) -> Iterator[str]:
    """Yield the record's name for wfdb: an absolute path, which it cannot parse as a URL."""
    content = read_bytes(header, MAX_TABLE_MB)
    corrected = _SUFFIXED_RECORD_NAME.sub(rb"\1", content, count=1)
    if corrected == content:
        yield str(header.absolute().with_suffix(""))
        return
    # wfdb rejects a suffix in the record's name, and reads headers only from files.
    with tempfile.TemporaryDirectory() as directory:
        for signal_file in filter(Path.is_file, map(header.with_suffix, _SIGNAL_SUFFIXES)):
            Path(directory, signal_file.name).write_bytes(read_bytes(signal_file, MAX_TABLE_MB))
        Path(directory, header.name).write_bytes(corrected)
        yield str(Path(directory, header.stem))


def _read_wfdb(header: Path) -> tuple[pd.DataFrame, float]:
    import wfdb

    # wfdb warns of header fields that are not used here, such as the date.
    with _open_record_name(header) as name, warnings.catch_warnings(action="ignore"):
        try:
            is_too_long = (wfdb.rdheader(name).sig_len or 0) > MAX_SAMPLES
            record = None if is_too_long else wfdb.rdrecord(name)
        except FileNotFoundError as error:
            raise InputError(
                f"{header} needs {error.filename or error}, which is missing."
            ) from None
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            wfdb.io.header.HeaderSyntaxError,
        ) as error:
            raise InputError(
                f"{header} or its signal file is damaged or truncated: {error}"
            ) from error
    if record is None:
        raise InputError(f"{header} has more than {MAX_SAMPLES:,} samples. Export ten seconds.")
    indices = _find_leads(header, record.sig_name or [])
    signals = pd.DataFrame(record.p_signal[:, list(indices.values())], columns=list(indices))
    signals *= _get_lead_signs(record.sig_name, indices)
    for lead, is_invalid in signals.isna().items():
        if is_invalid.mean() > 0.01:
            raise InputError(
                f"{header}: {is_invalid.mean():.0%} of lead {lead} is marked as invalid."
            )
    return signals.interpolate(limit_direction="both"), float(record.fs)


def _read_table(path: Path, sampling_hz: float | None) -> tuple[pd.DataFrame, float]:
    def is_header(cells: list[str]) -> bool:
        return sum(bool(_LEAD.fullmatch(normalize_header(cell))) for cell in cells) > 1

    sheet = read_table_sheet(path, read_bytes(path, MAX_TABLE_MB), is_header, limit=MAX_SAMPLES)
    if sheet is None:
        raise InputError(f"{path} has no header row that names the leads: {', '.join(LEADS)}.")
    indices = _find_leads(path, sheet.header)
    if len(sheet.rows) < 2:
        raise InputError(f"{path} has no samples below its header.")
    signals = pd.DataFrame(
        parse_numeric_columns(sheet, list(indices.values())), columns=list(indices)
    )
    return signals * _get_lead_signs(sheet.header, indices), _get_sampling_rate(sheet, sampling_hz)


def _get_lead_signs(names: Sequence[str], indices: dict[str, int]) -> list[int]:
    return [-1 if _NEGATED_LEAD.search(names[index]) else 1 for index in indices.values()]


def _find_leads(path: Path, names: Sequence[str | None]) -> dict[str, int]:
    lead_keys = [
        match and match[1] for match in (_LEAD.fullmatch(normalize_header(n or "")) for n in names)
    ]
    if repeated := [lead for lead in LEADS if lead_keys.count(lead.lower()) > 1]:
        raise InputError(f"{path} has lead {repeated[0]} twice. Rename or remove one.")
    indices = {lead: lead_keys.index(lead.lower()) for lead in LEADS if lead.lower() in lead_keys}
    if missing := [lead for lead in (*LEADS[:2], *LEADS[6:]) if lead not in indices]:
        raise InputError(
            f"{path} is missing {'leads' if len(missing) > 1 else 'lead'} {', '.join(missing)}. "
            "A 12-lead ECG is needed; only III, aVR, aVL and aVF can be left out."
        )
    return indices


def _get_sampling_rate(sheet: Sheet, given_hz: float | None) -> float:
    """Return the rate of the time column, or `given_hz` if the column does not contradict it."""
    remedy = "give the sampling rate with --sampling-hz (sampling_hz= in Python)."
    names = [normalize_header(name) for name in sheet.header]
    column = next((index for index, name in enumerate(names) if _TIME.fullmatch(name)), None)
    if column is None:
        if given_hz is None:
            raise InputError(f"{sheet.path} has no time column. Add time_s or time_ms, or {remedy}")
        return given_hz
    times, is_clock = _parse_times(sheet, column)
    step = (times[-1] - times[0]) / (len(times) - 1)
    deviations = np.abs(np.diff(times) - step)
    if step <= 0 or (given_hz is None and deviations.max() >= 0.9 * step):
        raise InputError(
            f"{sheet.path}, row {sheet.rows[deviations.argmax() + 1][0]}: time does not rise in "
            f"even steps. Restore the missing rows or digits, or remove the column and {remedy}"
        )
    if names[column].endswith(("ms", "msec", "milliseconds")) and not is_clock:
        rate_hz = 1000 / step
    elif is_clock or names[column].endswith(("s", "sec")) or step < 0.02:
        rate_hz = 1 / step
    elif given_hz is not None:
        return given_hz
    else:
        raise InputError(
            f'{sheet.path}: "{sheet.header[column]}" rises by {step:g}, in no stated unit. '
            f"Call it time_ms if it is in milliseconds, or {remedy}"
        )
    if given_hz is not None and abs(given_hz / rate_hz - 1) > _RATE_TOLERANCE:
        raise InputError(
            f'{sheet.path}: the column "{sheet.header[column]}" gives {rate_hz:.4g} Hz, but '
            f"--sampling-hz is {given_hz:g}. Leave the option out, or correct or remove the column."
        )
    return rate_hz if given_hz is None else given_hz


def _parse_times(sheet: Sheet, column: int) -> tuple[FloatArray, bool]:
    """Return the time column, and whether it is clock text ([h:]m:s), converted to seconds."""
    matches = [_CLOCK.fullmatch(cells[column]) for _, cells in sheet.rows]
    if not all(matches):
        return parse_numeric_columns(sheet, [column])[:, 0], False
    parts = [[float(part.replace(",", ".")) for part in m.groups("0")] for m in matches if m]
    return np.array(parts) @ [3600, 60, 1], True

"""Tables of simulated beats, one row a run, and the book's normalisation of them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from qcnb.cardiac.beat import (
    C_MAX,
    C_MIN,
    PARAMETERS,
    compute_activation_times,
    compute_lead_field,
    compute_potentials,
)
from qcnb.cardiac.heart import Heart
from qcnb.cardiac.leads import (
    LIMB_ELECTRODES,
    compute_electrical_axis,
    compute_net_amplitude,
    derive_leads,
    wrap_degrees,
)
from qcnb.cardiac.records import parse_numeric_columns
from qcnb.errors import InputError
from qcnb.io.cells import normalize_header
from qcnb.io.output import PathLike
from qcnb.io.tables import MAX_TABLE_MB, read_bytes, read_table_sheet

COLUMNS = ("heart", *PARAMETERS, "qrs_ms", "axis_deg")
CALIBRATION = {"normal": (100, 4900, 4900), "LBBB": (100, 100, 4900), "RBBB": (100, 4900, 100)}


def simulate_runs(hearts: Iterable[Heart], *, beats: int = 500, seed: int = 0) -> pd.DataFrame:
    """Run the three calibration beats, then `beats` random ones, on each heart.

    c_myo is uniform on 50-5000 mm²/s, and then c_lv and c_rv are uniform on c_myo-5000.

    Parameters
    ----------
    hearts : iterable of Heart
        From `make_heart`.
    beats : int
        Number of random beats for each heart.
    seed : int
        Seed of the diffusivities.

    Returns
    -------
    DataFrame
        Columns heart (numbered from 0), c_myo, c_lv, c_rv, qrs_ms and axis_deg.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for heart_index, heart in enumerate(hearts):
        c_myo = rng.uniform(C_MIN, C_MAX, (beats, 1))
        samples = np.hstack([c_myo, rng.uniform(c_myo, C_MAX, (beats, 2))])
        weights = compute_lead_field(heart, 0, LIMB_ELECTRODES)
        for diffusivities in np.vstack([list(CALIBRATION.values()), samples]):
            times = compute_activation_times(heart, diffusivities)
            leads = derive_leads(compute_potentials(times, weights))
            axis = compute_electrical_axis(compute_net_amplitude(leads))
            rows.append((heart_index, *diffusivities, times.max(), axis))
    return pd.DataFrame(rows, columns=list(COLUMNS))


def read_runs(path: PathLike) -> pd.DataFrame:
    """Read another simulator's runs from a CSV or xlsx table.

    Parameters
    ----------
    path : path
        A table with the columns that `simulate_runs` returns.

    Returns
    -------
    pandas.DataFrame
        One row for each run.
    """
    path = Path(path)
    keys = [normalize_header(name) for name in COLUMNS]
    sheet = read_table_sheet(
        path,
        read_bytes(path, MAX_TABLE_MB),
        lambda row: len({*keys} & {*map(normalize_header, row)}) > 1,
    )
    indices = [sheet.find_column(name) if sheet else None for name in keys]
    if sheet is None or None in indices:
        missing = [name for name, index in zip(COLUMNS, indices, strict=True) if index is None]
        raise InputError(f"{path} has no column {', '.join(missing)}. Add or rename it.")
    if not sheet.rows:
        raise InputError(f"{path} has no runs below its header.")
    heart, *others = (index for index in indices if index is not None)
    if unnamed_rows := [line for line, cells in sheet.rows if not cells[heart]]:
        raise InputError(f"{path}, row {unnamed_rows[0]} names no heart. Fill in that cell.")
    runs = pd.DataFrame(parse_numeric_columns(sheet, others), columns=list(COLUMNS[1:]))
    runs.insert(0, "heart", [cells[heart] for _, cells in sheet.rows])
    return runs


def training_set(runs: pd.DataFrame, *, normalised: bool = True) -> pd.DataFrame:
    """Return the runs other than the calibration beats, with the columns `duration` and `axis`.

    Normalised, these are QRSd / QRSd_normal and (α - α_LBBB) / (α_RBBB - α_LBBB), from the same
    heart's calibration beats. Raw, they are in ms and degrees, and no calibration is needed.

    Parameters
    ----------
    runs : pandas.DataFrame
        From `simulate_runs` or `read_runs`.
    normalised : bool
        Whether each heart's features are scaled by its calibration beats.

    Returns
    -------
    pandas.DataFrame
        The columns of `runs`, with `duration` and `axis`.
    """
    if missing := [name for name in COLUMNS if name not in runs]:
        raise InputError(f"The table of runs has no column {', '.join(missing)}.")
    values = runs[list(COLUMNS[1:])].apply(pd.to_numeric, errors="coerce")
    is_invalid = ~np.isfinite(values).all(axis=1) | (values.iloc[:, :4] <= 0).any(axis=1)
    if (is_invalid := is_invalid | runs["heart"].isna()).any():
        raise InputError(
            f"The table of runs, index {is_invalid.idxmax()}: a run needs a heart, an axis, "
            "and a positive duration and diffusivities."
        )
    runs = runs.assign(**values).reset_index(drop=True)
    calibration_masks = {
        name: pd.DataFrame(np.isclose(values.iloc[:, :3], c)).all(axis=1)
        for name, c in CALIBRATION.items()
    }
    duration, axis = runs["qrs_ms"], runs["axis_deg"]

    if normalised:
        for name, rows in calibration_masks.items():
            if missing_hearts := sorted(map(str, {*runs["heart"]} - {*runs["heart"][rows]})):
                raise InputError(
                    f"Heart {missing_hearts[0]} has no {name} calibration beat. "
                    f"Add a run with c_myo, c_lv, c_rv = {CALIBRATION[name]}."
                )
        normal, left, right = (
            runs[rows].drop_duplicates("heart").set_index("heart").loc[runs["heart"]].reset_index()
            for rows in calibration_masks.values()
        )
        axis_range = wrap_degrees(right["axis_deg"] - left["axis_deg"])
        if (is_degenerate := np.abs(axis_range) < 1).any():
            raise InputError(
                f"Heart {runs['heart'][is_degenerate.argmax()]}: its blocks have the same axis, "
                "so its axis cannot be normalised. Leave it out, or use normalised=False."
            )
        duration = duration / normal["qrs_ms"]
        axis = pd.Series(wrap_degrees(axis - left["axis_deg"] - axis_range / 2) / axis_range + 0.5)
    else:
        circular_mean = np.angle(np.exp(1j * np.radians(axis.to_numpy())).sum(), deg=True)
        axis = pd.Series(circular_mean + wrap_degrees(axis - circular_mean))
    return runs.assign(duration=duration, axis=axis)[
        ~np.any(list(calibration_masks.values()), axis=0)
    ]

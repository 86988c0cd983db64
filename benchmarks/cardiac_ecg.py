"""Measure LUDB's ECGs, compare with its cardiologists, and fit the default heart to each.

Reads the records in $QCNB_DATA/ludb. Those numbered 1, 5, 9, ... set `measure_ecg`'s constants.
"""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb

from qcnb import cardiac
from qcnb.cardiac.leads import LEADS, wrap_degrees


def read_annotated_qrs_ms(record):
    """Return the median, over leads and beats, of the cardiologists' QRS durations."""
    samples = []
    for lead in LEADS:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            annotations = wfdb.rdann(str(record), lead.lower())
        for found in re.finditer(r"\(N\)", "".join(annotations.symbol)):
            samples.append(
                annotations.sample[found.start() + 2] - annotations.sample[found.start()]
            )
    return np.median(samples) * 2  # LUDB is sampled at 500 Hz


def measure_all(directory):
    rows = {}
    for header in directory.glob("*.hea"):
        measured = cardiac.measure_ecg(header)
        axis_class = re.search(r"Electric axis of the heart: (\w+)", header.read_text())
        rows[int(header.stem)] = {
            "qrs_ms": measured.qrs_ms,
            "axis_deg": measured.axis_deg,
            "marked_ms": read_annotated_qrs_ms(header.with_suffix("")),
            "axis_class": axis_class and axis_class[1],
        }
    return pd.DataFrame.from_dict(rows, orient="index").sort_index()


def main():
    table = measure_all(Path(os.environ["QCNB_DATA"]) / "ludb")
    error = table.qrs_ms - table.marked_ms
    for name, part in error.groupby(np.where(table.index % 4 == 1, "development", "held out")):
        print(
            f"QRS duration, {len(part)} {name} records: mean absolute error "
            f"{part.abs().mean():.1f} ms, bias {part.mean():+.1f}, worst {part.abs().max():.0f}"
        )
    print(f"{(table.marked_ms >= 80).mean():.0%} of the marked durations reach 80 ms\n")
    by_class = table.groupby("axis_class").axis_deg.agg(["median", "size"])
    print(by_class.sort_values("median").round(), end="\n\n")

    heart = cardiac.make_heart(seed=0)
    for name, rotation in (("fitted rotation", None), ("fixed pose", 0)):
        fits = [
            cardiac.estimate_diffusivity(heart, qrs_ms=ms, axis_deg=deg, rotation_deg=rotation)
            for ms, deg in zip(table.qrs_ms, table.axis_deg, strict=True)
        ]
        axis_errors = wrap_degrees([fit.beat.axis_deg - fit.axis_deg for fit in fits])
        print(
            f"{name}: {np.mean([fit.reached for fit in fits]):.0%} match within 5 ms and 3°; "
            f"mean error {np.mean([abs(fit.beat.qrs_ms - fit.qrs_ms) for fit in fits]):.1f} ms and "
            f"{np.abs(axis_errors).mean():.1f}°; "
            f"median |rotation| {np.median([abs(fit.rotation_deg) for fit in fits]):.0f}°"
        )


if __name__ == "__main__":
    main()

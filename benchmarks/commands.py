"""Wall-clock time of whole commands, beside another version of qcnb in the same run.

    git worktree add ../qcnb-0.1.0 87e4d5f
    QCNB_DATA=DIRECTORY python benchmarks/commands.py ../qcnb-0.1.0

Each command starts a new process, with its compiled code cached. The versions alternate, and the
shortest of the repeats is printed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import qcnb

CURRENT_SOURCE = Path(__file__).parents[1]
DENSE_SUBJECT_COUNT = 20
# Polylines through ISBI's landmarks, along which the dense landmarks are interpolated.
OUTLINES = ["N Sn UL LL PogSoft", "Ar Go Me Gn Pog B LI", "PNS ANS A UI", "Po S Or"]


def time_command(source, *arguments):
    environment = os.environ | {"PYTHONPATH": str(source)}
    command_line = [sys.executable, "-P", "-m", "qcnb", *map(str, arguments)]
    start = time.perf_counter()
    subprocess.run(command_line, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def write_single_subject_table(lips_path, directory):
    row = pd.read_csv(lips_path, dtype=str).head(1)
    for column in ("image", "landmarks"):
        row[column] = [str(lips_path.parent / name) for name in row[column]]
    row.to_csv(directory / "single.csv", index=False)
    return directory / "single.csv"


def write_dense_table(isbi_directory, directory):
    """Write a wide table with 189 landmarks on outlines, each with 0.1 mm of noise."""
    cohort = qcnb.read_cohort(isbi_directory / "cohort.csv")
    rng, rows = np.random.default_rng(0), []
    for subject in cohort.subjects[:DENSE_SUBJECT_COUNT]:
        named = dict(zip(cohort.landmarks, subject.points @ [1, 1j], strict=True))
        outlines = []
        for names, count in zip(map(str.split, OUTLINES), (60, 69, 30, 30), strict=True):
            positions = np.linspace(0, len(names) - 1, count)
            outlines.append(np.interp(positions, range(len(names)), [named[n] for n in names]))
        points = np.concatenate(outlines).view(float) + rng.normal(0, 1, 2 * 189)
        headers = [f"p{index + 1}_{axis}" for index in range(189) for axis in "xy"]
        coordinates = dict(zip(headers, points.round(2), strict=True))
        rows.append({"subject": subject.id, "image": subject.film.path, **coordinates})
    pd.DataFrame(rows).to_csv(directory / "dense.csv", index=False)
    return directory / "dense.csv", rows[0]["subject"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("baseline", type=Path, help="source directory of the other version")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    lips_path = Path(os.environ["QCNB_DATA"], "isbi2015", "lips.csv").resolve()
    sources = {"baseline": arguments.baseline.resolve(), "current": CURRENT_SOURCE}
    timings = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        single_path = write_single_subject_table(lips_path, directory)
        dense_path, dense_reference = write_dense_table(lips_path.parent, directory)
        for repeat in range(arguments.repeats):
            for version, source in sources.items():
                study, default_study, dense_study, model, report = (
                    directory / f"{version}-{repeat}-{suffix}"
                    for suffix in ("a.nc", "b.nc", "c.nc", "model.nc", "report.html")
                )
                dense_options = ["--reference", dense_reference, "--skip-unusable"]
                commands = {
                    "register --reference 002": [lips_path, "--reference", "002", "-o", study],
                    "register": [lips_path, "-o", default_study],
                    "evaluate --report": [default_study, "--report", report],
                    "train": [default_study, "-o", model],
                    "predict one subject": [model, single_path],
                    "register 189 landmarks": [dense_path, *dense_options, "-o", dense_study],
                }
                for label, options in commands.items():
                    seconds = time_command(source, label.split()[0], *options)
                    timings.append((label, version, seconds))
    table = pd.DataFrame(timings, columns=["command", "version", "seconds"]).pivot_table(
        "seconds", "command", "version", aggfunc="min", sort=False
    )
    print(table.assign(speedup=table["baseline"] / table["current"]).round(2).to_string())


if __name__ == "__main__":
    main()

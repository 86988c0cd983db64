"""Seconds for each step through the library, the command and the dashboard.

    python benchmarks/interfaces.py [SUBJECT_COUNT ...]

Each cohort is synthetic, with small images. The dashboard's times are those of its panels, until
all their background work is done; browser.py times the page.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import qcnb
from qcnb import app
from qcnb.cohort import write_demo
from qcnb.figures import write_report
from qcnb.tracing import write_detected_cohort

NO_PROGRESS = {"progress": lambda done, total: None}


def time_steps(steps, results):
    """Time each step in order, and store its return value in `results` for the later steps."""
    seconds = {}
    for name, step in steps.items():
        start = time.perf_counter()
        results[name] = step()
        seconds[name] = time.perf_counter() - start
    return seconds


def time_library(table, partly_traced_table, directory):
    results = {}
    steps = {
        "check": lambda: qcnb.read_cohort(table),
        "detect": lambda: write_detected_cohort(partly_traced_table, directory / "library"),
        "register": lambda: qcnb.register_cohort(
            results["check"], output=directory / "library.nc", **NO_PROGRESS
        ),
        "evaluate": lambda: qcnb.compare(results["register"]),
        "report": lambda: write_report(
            results["register"], results["evaluate"], directory / "library.html"
        ),
        "evaluate an outcome": lambda: qcnb.evaluate_regression(results["register"], "oahi"),
        "train": lambda: qcnb.train(results["register"]),
        "predict all": lambda: qcnb.predict(results["train"], results["check"], **NO_PROGRESS),
    }
    return time_steps(steps, results)


def time_commands(table, partly_traced_table, directory):
    def make_step(*arguments):
        command_line = [sys.executable, "-m", "qcnb", *map(str, arguments)]
        return lambda: subprocess.run(command_line, check=True, capture_output=True)

    study, model = directory / "study.nc", directory / "model.nc"
    steps = {
        "check": make_step("check", table),
        "detect": make_step("detect", partly_traced_table, "-o", directory / "command"),
        "register": make_step("register", table, "-o", study),
        "evaluate and report": make_step("evaluate", study, "--report", directory / "command.html"),
        "evaluate an outcome": make_step("evaluate", study, "--outcome", "oahi"),
        "train": make_step("train", study, "-o", model),
        "predict all": make_step("predict", model, table),
    }
    return time_steps(steps, {})


def time_dashboard(table):
    results, data_panel = {}, app.DataPanel()
    steps = {
        "check": lambda: data_panel.open_file(table),
        "register": data_panel.register.click,
        "show a subject": lambda: app.SubjectsPanel(data_panel.source.study),
        "tune": lambda: app.TunePanel(data_panel.source.study),
        "move K": lambda: results["tune"].k.set_trait("value", 150),
        "evaluate and report": lambda: app.ComparePanel(data_panel.source.study),
    }
    return time_steps(steps, results)


def time_interfaces(subject_count):
    counts = {"controls": subject_count // 2, "cases": subject_count // 2, "seed": 1}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        table = write_demo(directory / "traced", **counts)
        partly_traced_table = write_demo(directory / "partly-traced", traced=10, **counts)
        seconds = {
            "library": time_library(table, partly_traced_table, directory),
            "command": time_commands(table, partly_traced_table, directory),
            "dashboard": time_dashboard(table),
        }
    return pd.concat({interface: pd.Series(times) for interface, times in seconds.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("subject_counts", type=int, nargs="*", default=[20, 120, 1200])
    columns = {count: time_interfaces(count) for count in parser.parse_args().subject_counts}
    print(pd.DataFrame(columns).to_string(float_format="{:.2f}".format))

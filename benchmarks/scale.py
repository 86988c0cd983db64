"""How time and peak memory grow with the number of subjects.

    python benchmarks/scale.py [--sizes 1000 10000]
    QCNB_DATA=DIRECTORY python benchmarks/scale.py --registration

The first form times the models and the maps on noisy copies of the synthetic study, stored on disk
at the default grid size: about 1 MB for each subject, in the temporary directory. The second times
the registration of repeated ISBI 2015 images, from full-size JPEGs to a saved study. Each timing
runs in a new process with one BLAS thread, after a small warm-up run.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

import qcnb
from qcnb import models
from qcnb.io.netcdf import write_fields, write_metadata

FIELD_NAMES = "mu", "log_jacobian", "displacement", "film"
LABEL_NOISE = 0.15
"""The fraction of copies with a random group, so that no model separates the groups perfectly."""
TASKS = {
    "train field": partial(qcnb.train, jobs=1),
    **{
        f"evaluate {model}": partial(qcnb.evaluate, model=model, repeats=1, jobs=1)
        for model in models.MODELS
    },
    "difference_map": models.difference_map,
    "compare_displacements": models.compare_displacements,
    "compare_shapes": models.compare_shapes,
    "weight_map": models.weight_map,
}


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_megabytes():
    """Return the peak resident memory of this process, or of its largest finished child."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(usage.ru_maxrss for usage in usages) / (1e6 if sys.platform == "darwin" else 1e3)


def write_tiled_study(path, subject_count):
    """Write copies of the synthetic study's subjects, with noise in fields, points and groups."""
    study, rng = qcnb.demo_study().load(), np.random.default_rng(0)
    sources = np.arange(subject_count) % study.sizes["subject"]
    fields = {name: study[name].values for name in FIELD_NAMES}
    # A random slice of one long array is much cheaper than new noise for each subject.
    vertex_count = fields["mu"][0].size
    noise = rng.standard_normal(100 * vertex_count, np.float32)
    spreads = {name: np.median(fields[name].std(axis=0)) for name in FIELD_NAMES[:-1]}

    def generate_rows():
        for source in sources:
            row = {name: values[source].copy() for name, values in fields.items()}
            for name, spread in spreads.items():
                values = row[name].reshape(-1).view(np.float32)
                values += spread * noise[rng.integers(98 * vertex_count) :][: len(values)]
            yield row

    metadata = study.drop_vars(FIELD_NAMES).isel(subject=sources)
    groups = metadata["group"].values
    groups = np.where(rng.random(subject_count) < LABEL_NOISE, rng.permutation(groups), groups)
    metadata = metadata.assign_coords(
        subject=[f"{index:05}" for index in range(subject_count)],
        group=metadata["group"].variable.copy(data=groups),
    )
    metadata["points"].values += rng.normal(size=metadata["points"].shape)
    path.touch()
    write_fields(path, generate_rows(), subject_count, {name: study[name].attrs for name in fields})
    write_metadata(path, metadata, kind="study")


def measure_task(name, path):
    """Return the CPU seconds and the peak megabytes of one of `TASKS`."""
    with qcnb.open_study(path) as study:
        indices = [np.flatnonzero(study["group"] == group)[:15] for group in ("control", "case")]
        TASKS[name](study.isel(subject=np.sort(np.concatenate(indices))))
        with threadpool_limits(1):
            start = time.process_time()
            TASKS[name](study)
            return time.process_time() - start, get_peak_megabytes()


def print_model_scaling(sizes):
    print(f"| Task | CPU s, {sizes[0]} | CPU s, {sizes[1]} | Ratio | Peak MB | Peak MB |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{size}.nc") for size in sizes]
        for path, size in zip(paths, sizes, strict=True):
            run_in_new_process(write_tiled_study, path, size)
        for name in TASKS:
            small, large = (run_in_new_process(measure_task, name, path) for path in paths)
            times = f"{small[0]:.2f} | {large[0]:.2f} | {large[0] / small[0]:.1f}"
            print(f"| {name} | {times} | {small[1]:.0f} | {large[1]:.0f} |", flush=True)


def make_repeated_cohort(subject_count, table_name):
    cohort = qcnb.read_cohort(Path(os.environ["QCNB_DATA"], "isbi2015", table_name))
    rng = np.random.default_rng(0)
    subjects = (
        replace(subject, id=str(row), points=rng.normal(subject.points, 0.5))
        for row, subject in enumerate(islice(cycle(cohort.subjects), subject_count - 1))
    )
    return replace(cohort, subjects=(cohort["002"], *subjects))


def measure_registration(subject_count, jobs, table_name):
    """Return the seconds for each subject, and the peak megabytes of the largest process."""
    options = {"reference": "002", "jobs": jobs, "progress": lambda done, total: None}
    qcnb.register_cohort(make_repeated_cohort(8, table_name), **options)
    cohort = make_repeated_cohort(subject_count, table_name)
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        start = time.perf_counter()
        qcnb.register_cohort(cohort, output=Path(directory, "study.nc"), **options)
        seconds = time.perf_counter() - start
    get_reusable_executor().shutdown()
    return seconds / subject_count, get_peak_megabytes()


def print_registration_scaling():
    print("| Table | Subjects | Workers | ms a subject | Relative to the first row | Peak MB |")
    print("|---" * 6 + "|")
    cases = [(size, jobs, "lips.csv") for size in (120, 1200) for jobs in (1, 2)]
    baseline = None
    for size, jobs, table_name in [*cases, (120, 1, "cohort.csv")]:
        seconds, peak = run_in_new_process(measure_registration, size, jobs, table_name)
        baseline = baseline or seconds
        cells = f"{1000 * seconds:.1f} | {seconds / baseline:.2f} | {peak:.0f}"
        print(f"| {table_name} | {size} | {jobs} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs=2, type=int, default=[1000, 10_000], metavar="COUNT")
    parser.add_argument("--registration", action="store_true")
    arguments = parser.parse_args()
    if arguments.registration:
        print_registration_scaling()
    else:
        print_model_scaling(arguments.sizes)

"""Live tuning against a literal loop over SciPy's t-test, as ratios within one run.

    python benchmarks/tuning.py [--scale]

With QCNB_DATA set it uses 120 ISBI 2015 images and their 19 windows, else the synthetic cohort.
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import ttest_ind
from threadpoolctl import threadpool_limits

import qcnb
from qcnb.models import Tuner, difference_map, measurements, window_vertices
from qcnb.study import scored

W, ALPHA, K = 9, 0.8, 500


def cross_validate_directly(mu, distances, is_case, folds):
    """Return the out-of-fold predictions of a direct implementation of the paper's rule."""
    predictions = np.empty(len(mu), bool)
    for fold in np.unique(folds):
        train = folds != fold
        controls, cases = train & ~is_case, train & is_case
        template = mu[controls].mean(axis=0)
        angle_term = np.abs(np.angle(mu * template.conj())) / np.pi
        index = ALPHA * np.abs(np.abs(mu) - np.abs(template)) + np.sqrt(1 - ALPHA**2) * angle_term
        p = np.ones(mu.shape[1])
        for left_out in np.flatnonzero(train):
            mask = np.arange(len(mu)) != left_out
            p = np.minimum(p, ttest_ind(index[controls & mask], index[cases & mask]).pvalue)
        features = np.hstack([index[:, p.argsort()[:K]], distances / distances[train].max(axis=0)])
        d = np.linalg.norm(features - features[controls].mean(axis=0), axis=1)
        ordered = np.sort(d[train])
        cuts = (ordered[1:] + ordered[:-1]) / 2
        accuracies = (d[cases, None] > cuts).mean(axis=0) + (d[controls, None] < cuts).mean(axis=0)
        best = np.lexsort((np.diff(ordered), accuracies.round(9)))[-1]
        predictions[~train] = d[~train] > cuts[best]
    return predictions


def measure_seconds(function, runs=3):
    function()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def make_study(path):
    if "QCNB_DATA" not in os.environ:
        qcnb.save_study(qcnb.demo_study(), path)
        return qcnb.open_study(path)
    cohort = qcnb.read_cohort(Path(os.environ["QCNB_DATA"]) / "isbi2015" / "cohort.csv")
    return qcnb.register_cohort(replace(cohort, subjects=cohort.subjects[:121]), output=path)


def measure_speed(study):
    def evaluate_fixed_settings(source=study):
        return qcnb.evaluate(source, "paper", w=W, alpha=ALPHA, k=K, repeats=1)

    loaded, result, rows = study.compute(), evaluate_fixed_settings(), scored(study)
    mu = loaded["mu"].values[rows][:, *window_vertices(study, w=W)].reshape(rows.sum(), -1)
    distances = measurements(study).filter(["MP-H", "H-Phw", "ph1-ph2"]).to_numpy()[rows]
    data = mu.astype(complex), distances, result.is_case, result.folds[0]
    agreement_count = np.sum(cross_validate_directly(*data) == (result.scores[0] > 0))
    baseline = measure_seconds(lambda: cross_validate_directly(*data))
    print(f"{len(mu)} subjects, {mu.shape[1]} indices; {agreement_count} get the baseline's class")
    print(f"{'Baseline':44}{baseline:9.3f} s")

    tuner, values = Tuner(study), iter(np.linspace(0, 1, 99))
    for label, function, target in (
        ("One setting, study on disk", evaluate_fixed_settings, 1 / 50),
        ("One setting, study in memory", lambda: evaluate_fixed_settings(loaded), 1 / 50),
        ("Sweep at rho = 0.01 over every K", lambda: Tuner(loaded).surface(rho=0.01), 1),
        ("Slider: K", lambda: tuner.at(k=1 + int(900 * next(values))), None),
        ("Slider: alpha", lambda: tuner.at(alpha=next(values)), None),
        ("Slider: w", lambda: tuner.at(w=9 + round(98 * next(values)) % 2), None),
        ("All models, 5 x 10-fold, nested", lambda: qcnb.compare(study), 20),
    ):
        duration = measure_seconds(function, runs=1 if target == 20 else 7)
        goal = f" (target {target:g})" if target else ""
        print(f"{label:44}{duration:9.3f} s {duration / baseline:8.4f} x baseline{goal}")


def measure_scale(study, directory):
    """Time a study with ten copies of each subject. Its accuracy is meaningless."""
    large = study.drop_vars(["displacement", "film"]).isel(subject=np.tile(range(120), 10))
    qcnb.save_study(
        large.assign_coords(subject=[f"{i}" for i in range(1200)]), directory / "large.nc"
    )
    with qcnb.open_study(directory / "large.nc") as large:
        for label, function in (
            ("All models, one repeat", lambda source: qcnb.compare(source, repeats=1)),
            ("Difference map", difference_map),
        ):
            small_time, large_time = (
                measure_seconds(lambda f=function, s=s: f(s), runs=1) for s in (study, large)
            )
            tracemalloc.start()
            function(large)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ratio = large_time / 1200 / (small_time / study.sizes["subject"])
            print(f"{label}, n = 1,200: {large_time:.1f} s, {ratio:.2f} x a subject, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="also time 1,200 subjects")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, make_study(Path(name) / "study.nc") as opened:
        threadpool_limits(1)
        measure_speed(opened)
        if arguments.scale:
            measure_scale(opened, Path(name))

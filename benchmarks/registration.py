"""Accuracy, speed and invariance of `qcnb.register` on the ISBI 2015 images, beside its peers.

    QCNB_DATA=DIRECTORY python benchmarks/registration.py [--reference N] [--subjects FIRST LAST]

The peers come with `pip install -e ".[benchmarks]"`.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
    os.environ[variable] = "1"

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates

import qcnb
from qcnb.geometry import GridMesh, Similarity, as_complex, as_xy
from qcnb.registration import build_template
from qcnb.registration.sampling import compute_hull_distance

GIVEN = [0, 1, 2, 3, 4, 5, 7, 9, 16, 17]  # S, N, Or, Po, A, B, Me, Go, PNS, ANS
HELD_OUT = [index for index in range(19) if index not in GIVEN]
MM_PER_PIXEL = 0.8


def load_subject(number, reduction=8):
    """Return an image, averaged over blocks, and its mean landmarks."""
    directory = Path(os.environ["QCNB_DATA"], "isbi2015")
    image = Image.open(directory / f"images/{number:03d}.jpg").convert("F").reduce(reduction)
    points = np.loadtxt(directory / f"mean/{number:03d}.txt", delimiter=",", max_rows=19)
    return np.asarray(image), (points + 0.5) / reduction - 0.5


def resample_image(image, transform, shape):
    x, y = transform(as_xy(GridMesh(shape).vertices.ravel())).T
    return map_coordinates(image, [y, x], order=1).reshape(shape)


def run_qcnb(fixed, moving, source, target, points, **settings):
    start = time.process_time()
    result = qcnb.register(fixed, moving, source, target, **settings)
    seconds = time.process_time() - start
    return result.to_subject(points), seconds


def run_spline(fixed, moving, source, target, points):
    start = time.process_time()
    return RBFInterpolator(source, target)(points), time.process_time() - start


def run_ants(fixed, moving, source, target, points):
    from uv import find_uv_bin

    spline = RBFInterpolator(source, target)
    script = Path(__file__).with_name("ants_syn.py")
    with tempfile.TemporaryDirectory() as directory:
        initial = resample_image(moving, spline, fixed.shape)
        np.savez(Path(directory, "pair.npz"), fixed=fixed, moving=initial, points=points)
        subprocess.run([find_uv_bin(), "run", "--quiet", "--script", script, directory], check=True)
        with np.load(Path(directory, "result.npz")) as result:
            return spline(result["points"]), float(result["seconds"])


def run_dipy(fixed, moving, source, target, points):
    from dipy.align import VerbosityLevels
    from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
    from dipy.align.metrics import CCMetric

    spline = RBFInterpolator(source, target)
    initial = resample_image(moving, spline, fixed.shape)
    solver = SymmetricDiffeomorphicRegistration(CCMetric(2))
    solver.verbosity = VerbosityLevels.NONE
    start = time.process_time()
    result = solver.optimize(fixed, initial)
    seconds = time.process_time() - start
    return spline(result.transform_points(points[:, ::-1].copy())[:, ::-1]), seconds


# Each registers a pair, and returns the mapped `points` and its CPU seconds.
METHODS = {
    "qcnb": run_qcnb,
    "qcnb, landmarks alone": partial(run_qcnb, intensity_weight=0),
    "qcnb, splitting": partial(run_qcnb, method="splitting"),
    "thin-plate spline": run_spline,
    "ANTs SyN-CC": run_ants,
    "DIPY SyN-CC": run_dipy,
}


def summarise_residuals(residuals, seconds):
    """Return a table row from complex (subject, landmark) residuals in pixels."""
    residuals = MM_PER_PIXEL * np.array(residuals)
    held_out = residuals[:, HELD_OUT]
    return {
        "error, mm": np.abs(held_out).mean(),
        "centred error, mm": np.abs(held_out - held_out.mean(axis=0)).mean(),
        "drift, mm": np.abs(residuals[:, GIVEN]).mean(),
        "CPU s": np.mean(seconds),
    }


def measure_template(subjects):
    """Register `subjects` to their template. The time per subject includes building it."""
    images, landmarks = zip(*map(load_subject, subjects), strict=True)
    start = time.process_time()
    reference = build_template(
        {str(index): points[GIVEN] for index, points in enumerate(landmarks)},
        {str(index): lambda _, image=image: (image, (1, 1)) for index, image in enumerate(images)},
    ).reference
    maps = [
        reference.register(points[GIVEN], reference.sample_image(image, points[GIVEN]))
        for image, points in zip(images, landmarks, strict=True)
    ]
    seconds = (time.process_time() - start) / len(maps)
    # Each subject is scored against the mean of the other subjects' points on the template.
    on_template = np.array([m.to_reference(xy) for m, xy in zip(maps, landmarks, strict=True)])
    sources = (on_template.sum(axis=0) - on_template) / (len(maps) - 1)
    mapped = [m.to_subject(source) for m, source in zip(maps, sources, strict=True)]
    return summarise_residuals(as_complex(mapped) - as_complex(landmarks), seconds)


def measure_accuracy(reference, subjects, methods):
    fixed, source = load_subject(reference)
    results = {name: [] for name in methods}
    for number in [subjects[0], *subjects]:  # The first iteration is a warm-up.
        moving, target = load_subject(number)
        for name in methods:
            mapped, seconds = METHODS[name](fixed, moving, source[GIVEN], target[GIVEN], source)
            results[name].append((as_complex(mapped - target), seconds))
    rows = {name: summarise_residuals(*zip(*results[name][1:], strict=True)) for name in methods}
    table = pd.DataFrame(rows | {"qcnb, template": measure_template(subjects)}).T
    if "ANTs SyN-CC" in table.index:
        syn = table.loc["ANTs SyN-CC"]
        table["error / SyN's"] = table["error, mm"] / syn["error, mm"]
        table["centred / SyN's"] = table["centred error, mm"] / syn["centred error, mm"]
        table["speed / SyN's"] = syn["CPU s"] / table["CPU s"]
    return table


def measure_invariance(reference, subjects):
    """Return the RMS change of mu inside the landmarks' hull, averaged over the subjects."""
    references = {reduction: load_subject(reference, reduction) for reduction in (4, 8, 16)}
    pose = Similarity(1.15 * np.exp(1j * np.radians(10)), 70 + 10j)
    source = references[8][1][GIVEN]
    rows = []

    def register_subject(image, points, reduction=8, **settings):
        fixed, landmarks = references[reduction]
        return qcnb.register(fixed, image, landmarks[GIVEN], points[GIVEN], **settings)

    def compute_change(first, second):
        inside = compute_hull_distance(first.mesh, as_complex(source)) == 0
        return np.sqrt(np.mean(np.abs(first.mu.values - second.mu.values)[inside] ** 2))

    for number in subjects:
        image, points = load_subject(number)
        rotated = resample_image(image, lambda p: as_xy(pose.inverse(as_complex(p))), (420, 400))
        posed = rotated, as_xy(pose(as_complex(points)))
        full, alone = (
            register_subject(image, points),
            register_subject(image, points, intensity_weight=0),
        )
        # Fixed points 2 mm from each landmark, on ever finer grids.
        probe_points = (as_complex(source)[:, None] + 2.5 * 1j ** np.arange(4)).ravel()
        maps = [
            register_subject(image, points, intensity_weight=0, cells_per_radius=cells)
            for cells in (32, 64, 128, 256)
        ]
        steps = np.diff([m.mesh.interpolate(m.mu.values, probe_points) for m in maps], axis=0)
        random_points = np.random.default_rng(number).random((2000, 2)) * [241, 299]
        rows.append(
            [
                compute_change(alone, register_subject(*posed, intensity_weight=0)),
                compute_change(full, register_subject(*posed)),
                *(
                    compute_change(full, register_subject(*load_subject(number, size), size))
                    for size in (16, 4)
                ),
                *np.sqrt(np.mean(np.abs(steps) ** 2, axis=1)),
                np.abs(full.to_reference(full.to_subject(random_points)) - random_points).max(),
            ]
        )
    names = [
        "rotated and scaled, landmarks alone",
        "rotated and scaled",
        "half the resolution",
        "twice the resolution",
        *(f"near landmarks, {cells} to {2 * cells} cells a radius" for cells in (32, 64, 128)),
        "round trip, largest error in pixels",
    ]
    return pd.Series(np.mean(rows, axis=0), names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=int, default=2)
    parser.add_argument("--subjects", type=int, nargs=2, default=(151, 190))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--no-invariance", action="store_true")
    arguments = parser.parse_args()
    numbers = range(arguments.subjects[0], arguments.subjects[1] + 1)
    format_options = {"float_format": "{:.4g}".format}
    print(
        measure_accuracy(arguments.reference, numbers, arguments.methods).to_string(
            **format_options
        )
    )
    if not arguments.no_invariance:
        print(
            "\nChange of mu\n"
            + measure_invariance(arguments.reference, numbers).to_string(**format_options)
        )

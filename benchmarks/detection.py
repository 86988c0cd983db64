"""Accuracy, invariance, uncertainty and speed of the landmark detector on ISBI 2015.

    QCNB_DATA=DIRECTORY python benchmarks/detection.py [--parts PART ...] [--counts N ...]

Some of images 001-150 are traced and the others are untraced. Images 151-200 are the test set.
"""

import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ[variable] = "1"

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import spearmanr

import qcnb
from qcnb.detection import detect_points, fit_detector
from qcnb.geometry import as_complex, as_xy

DATA_DIRECTORY = Path(os.environ["QCNB_DATA"], "isbi2015")
DEVELOPMENT, TEST = range(1, 151), range(151, 201)
REDUCTION, MM_PER_PIXEL = 2, 0.2
# The similarity about the image's centre, the canvas over the scaled image, the shift in image
# widths, and the reflection.
POSES = {
    "unchanged": (1, 1, 0, False),
    "moved": (1, 1, -0.1 - 0.08j, False),
    "scaled by 0.8": (0.8, 1.25, 0, False),
    "scaled by 1.5": (1.5, 1, 0, False),
    "tilted by +20 degrees": (np.exp(1j * np.radians(20)), 1.2, 0, False),
    "tilted by -20 degrees": (np.exp(-1j * np.radians(20)), 1.2, 0, False),
    "on a canvas twice as wide": (1, 2, 0.4 - 0.3j, False),
    "mirrored": (1, 1, 0, True),
}


def load_image(number, reduction=REDUCTION):
    """Decode a JPEG at 1 / `reduction` of its size."""
    with Image.open(DATA_DIRECTORY / f"images/{number:03d}.jpg") as image:
        image.draft("L", (image.width // reduction, image.height // reduction))
        return np.asarray(image.convert("L"))


def load_points(number, reduction=REDUCTION):
    points = np.loadtxt(DATA_DIRECTORY / f"mean/{number:03d}.txt", delimiter=",", max_rows=19)
    return (points + 0.5) / reduction - 0.5


class DevelopmentImages:
    """The images 001-150, decoded on demand."""

    def __len__(self):
        return len(DEVELOPMENT)

    def __getitem__(self, index):
        return load_image(DEVELOPMENT[index])


def list_first(count):
    return (125,) if count == 1 else tuple(DEVELOPMENT[:count])


@cache
def train_on(traced):
    missing = np.full((19, 2), np.nan)
    tracings = [load_points(number) if number in traced else missing for number in DEVELOPMENT]
    return fit_detector(DevelopmentImages(), tracings)


@cache
def evaluate_on_test_set(traced):
    result = train_on(traced)
    detections = [detect_points(result.detector, load_image(number)) for number in TEST]
    residuals = [item.points - load_points(n) for item, n in zip(detections, TEST, strict=True)]
    errors = MM_PER_PIXEL * np.linalg.norm(residuals, axis=2)
    uncertainties = MM_PER_PIXEL * np.array([item.uncertainties for item in detections])
    return {
        "error, mm": errors.mean(),
        "within 2 mm": (errors <= 2).mean(),
        "cross-validated, mm": MM_PER_PIXEL * result.landmark_errors.mean(),
        "uncertainty / error": uncertainties.mean() / errors.mean(),
        "Spearman": spearmanr(uncertainties.ravel(), errors.ravel()).statistic,
        "doubtful": np.mean([item.doubtful for item in detections]),
    }


def measure_first(counts):
    return pd.DataFrame({count: evaluate_on_test_set(list_first(count)) for count in counts}).T


def measure_draws(counts):
    rows = {}
    for count in (count for count in counts if count < len(DEVELOPMENT)):
        draws = [np.random.default_rng(seed).permutation(DEVELOPMENT)[:count] for seed in range(5)]
        table = pd.DataFrame(evaluate_on_test_set(tuple(draw)) for draw in draws)
        rows[count] = {**table.mean(), "SD of error, mm": table["error, mm"].std()}
    return pd.DataFrame(rows).T


def transform_case(image, points, scale, canvas, shift, mirrored):
    """Return `image` and `points` in another pose, on a black canvas."""
    size = complex(*image.shape[::-1])
    new_size = np.round(size * abs(scale) * canvas)
    offset = new_size / 2 + shift * size.real - scale * size / 2
    a, b = 1 / complex(scale), -offset / scale
    coefficients = a.real, -a.imag, b.real, a.imag, a.real, b.imag
    width, height = int(new_size.real), int(new_size.imag)
    image = Image.fromarray(image).transform(
        (width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    points = as_xy(scale * as_complex(points + 0.5) + offset) - 0.5
    if mirrored:
        return np.asarray(image)[:, ::-1], points * (-1, 1) + (width - 1, 0)
    return np.asarray(image), points


def measure_poses(_counts):
    detector, errors = train_on(list_first(10)).detector, {name: [] for name in POSES}
    for number in TEST:
        case = load_image(number), load_points(number)
        for name, pose in POSES.items():
            image, points = transform_case(*case, *pose)
            distances = np.linalg.norm(detect_points(detector, image).points - points, axis=1)
            errors[name].append(MM_PER_PIXEL * distances.mean() / abs(pose[0]))
    means = pd.DataFrame(errors).mean()
    return pd.DataFrame({"error, mm": means, "ratio": means / means["unchanged"]})


def measure_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_speed(_counts):
    """Time detection and training against the `qcnb.register` call of registration.py."""
    given = [0, 1, 2, 3, 4, 5, 7, 9, 16, 17]
    detector, rows = train_on(list_first(25)).detector, []  # This warms up training.
    fixed, source = load_image(2, 8).astype("f4"), load_points(2, 8)[given]

    def detect_from_file(number, reduction):
        detect_points(detector, load_image(number, reduction))

    for number in (151, *range(151, 191)):  # The first turn warms up.
        moving, target = load_image(number, 8).astype("f4"), load_points(number, 8)[given]
        rows.append(
            {
                "qcnb.register": measure_seconds(qcnb.register, fixed, moving, source, target),
                "detect, decoding at half size": measure_seconds(detect_from_file, number, 2),
                "detect, decoding at full size": measure_seconds(detect_from_file, number, 1),
            }
        )
    seconds = pd.DataFrame(rows[1:]).mean()
    seconds["train on 25"] = measure_seconds(train_on.__wrapped__, list_first(25))
    return pd.DataFrame({"CPU s": seconds, "ratio": seconds / seconds["qcnb.register"]})


PARTS = {
    "first": ("The first n images traced (image 125 for n = 1)", measure_first),
    "draws": ("Five random draws of n traced images", measure_draws),
    "poses": ("Other poses, ten traced", measure_poses),
    "speed": ("Speed", measure_speed),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--counts", nargs="+", type=int, default=(1, 5, 10, 25, 150))
    arguments = parser.parse_args()
    for title, measure in map(PARTS.get, arguments.parts):
        table = measure(arguments.counts).to_string(float_format="{:.3f}".format)
        print(f"{title}\n{table}\n", flush=True)

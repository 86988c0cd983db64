"""The book's experiment: estimate the diffusivities of simulated beats, one heart left out.

The book's size is `--beats 500`. Errors are in mm²/s.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from qcnb import cardiac

NAMES = ["c_myo", "c_lv", "c_rv"]
NOISE_MS, NOISE_DEG = 5, 3


def add_noise(runs):
    """Add measurement noise, except to the calibration beats, which nobody has to measure."""
    random, noisy = np.random.default_rng(1), runs.copy()
    rows = cardiac.training_set(runs).index
    noisy.loc[rows, "qrs_ms"] += random.normal(0, NOISE_MS, len(rows))
    noisy.loc[rows, "axis_deg"] += random.normal(0, NOISE_DEG, len(rows))
    return noisy


def compute_forward_model_errors(runs, **noise):
    """Return the error of `estimate_diffusivity`, and how often its ranges hold the truth."""
    errors, held = [], []
    for seed, beats in tqdm(cardiac.training_set(runs).groupby("heart"), "own model", leave=False):
        heart = cardiac.make_heart(seed=int(seed))
        for _, beat in beats.iterrows():
            estimate = cardiac.estimate_diffusivity(
                heart, qrs_ms=beat.qrs_ms, axis_deg=beat.axis_deg, rotation_deg=0, **noise
            )
            errors.append([abs(getattr(estimate, name) - beat[name]) for name in NAMES])
            ranges = [estimate.ranges.get(name, (0, 0)) for name in NAMES]
            held.append([a <= c <= b for (a, b), c in zip(ranges, beat[NAMES], strict=True)])
    return pd.DataFrame(errors, columns=NAMES).mean(), np.mean(held, axis=0)


def compare_methods(runs, **noise):
    methods = {
        "polynomial, N = 3, normalised": (cardiac.make_regressor(), True),
        "polynomial, N = 3, raw": (cardiac.make_regressor(), False),
        "MARS, normalised": (cardiac.make_regressor("mars"), True),
        "gradient boosting, normalised": (cardiac.make_regressor("boosting"), True),
    }
    errors = {
        name: cardiac.leave_one_heart_out(runs, regressor, normalised=normalised)
        for name, (regressor, normalised) in methods.items()
    }
    errors["estimate_diffusivity"], held = compute_forward_model_errors(runs, **noise)
    table = pd.DataFrame(errors).T
    print(table.round().to_string())
    print(f"c_myo error, own model / polynomial: {table.c_myo.iloc[-1] / table.c_myo.iloc[0]:.2f}")
    print(f"Share of true values inside the ranges: {held.round(3)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hearts", type=int, default=19)
    parser.add_argument("--beats", type=int, default=50)
    parser.add_argument("--keep", type=Path, help="a CSV file for the runs, reused if it exists")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        runs = cardiac.read_runs(options.keep)
    else:
        hearts = map(cardiac.make_heart, tqdm(range(options.hearts), "hearts", leave=False))
        runs = cardiac.simulate_runs(hearts, beats=options.beats)
        if options.keep:
            runs.to_csv(options.keep, index=False)

    beats = cardiac.training_set(runs)
    print(f"{len(beats)} synthetic beats of {beats.heart.nunique()} hearts;", end=" ")
    print(f"{(beats.qrs_ms >= 80).mean():.1%} reach 80 ms")
    print("\nStandard deviation", cardiac.bin_uncertainty(runs).round(), sep="\n")
    by_degree = {
        degree: cardiac.leave_one_heart_out(runs, cardiac.make_regressor(degree=degree))
        for degree in range(1, 9)
    }
    print("\nMean absolute error against N", pd.DataFrame(by_degree).round(), sep="\n")
    print("\nMean absolute error, exact features")
    compare_methods(runs)
    print(f"\nMean absolute error, noise of {NOISE_MS} ms and {NOISE_DEG}° in training and testing")
    compare_methods(add_noise(runs), noise_ms=NOISE_MS, noise_deg=NOISE_DEG)


if __name__ == "__main__":
    main()

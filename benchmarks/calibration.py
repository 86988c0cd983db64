"""The error rate of the added-value test, and the calibration of a trained model.

    python benchmarks/calibration.py added-value [POOL.nc]
    python benchmarks/calibration.py threshold STUDY.nc

`added-value` uses the synthetic cohorts of benchmarks/inference.py. `threshold` replaces the groups
of STUDY.nc, the registered ISBI images, by a noisy function of the angle A-N-B.
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from inference import draw_study, register_pool
from tqdm import tqdm

import qcnb

NULL_COUNT, EFFECT_COUNT, SPLIT_COUNT = 200, 50, 40
REPEATS, SENSITIVITY = 1, 0.9
LABEL_NOISE = 0.75
"""In standard deviations of the angle."""


def measure_added_value(pool: xr.Dataset) -> None:
    """Print how often the test rejects, with and without an effect that is independent of age."""
    for chin_effect, count in (True, EFFECT_COUNT), (False, NULL_COUNT):
        studies = (draw_study(pool, seed, chin_effect=chin_effect) for seed in range(count))
        studies = tqdm(studies, total=count, mininterval=20)
        table = pd.concat(qcnb.compare(s, ["field"], repeats=REPEATS).added_value for s in studies)
        print(f"Chin effect {chin_effect}: {np.sum(table['p_value'] < 0.05)} of {count} rejected")
        print(table.mean().round(3).to_string(), flush=True)


def measure_threshold(study: xr.Dataset) -> None:
    """Print the held-out results of models trained on random halves, each with new label noise."""
    angle, rows = qcnb.models.measurements(study)["A-N-B"].to_numpy(), []
    for seed in range(SPLIT_COUNT):
        rng = np.random.default_rng(seed)
        liability = angle + rng.normal(0, LABEL_NOISE * angle.std(), len(angle))
        groups = np.where(liability > np.median(liability), "case", "control")
        labelled = study.assign_coords(group=("subject", groups))
        train, test = map(np.sort, np.array_split(rng.permutation(len(angle)), 2))
        model = qcnb.train(labelled.isel(subject=train), sensitivity=SENSITIVITY)
        result = qcnb.validate_model(model, labelled.isel(subject=test))
        names = "auc", "sensitivity", "specificity", "calibration_slope", "brier_score"
        rows.append({name: getattr(result, name) for name in (*names, "is_shifted")})
    print(f"{SPLIT_COUNT} splits of {len(angle)} subjects")
    print(
        pd.DataFrame(rows).astype(float).agg(["mean", "sem", "median", "std"]).round(3).to_string()
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["added-value"]:
            measure_added_value(register_pool())
        case ["added-value", path]:
            measure_added_value(qcnb.open_study(path).load())
        case ["threshold", path]:
            measure_threshold(qcnb.open_study(path).load())
        case _:
            sys.exit(__doc__)

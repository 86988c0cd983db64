"""Error rate and power of the adjusted tests, on synthetic cohorts that age confounds.

Run `python benchmarks/inference.py`. Shape depends on age, and the group on age alone.
"""

from collections import Counter

import numpy as np
import xarray as xr
from scipy.special import expit

import qcnb
from qcnb import models
from qcnb.cohort import SCHEMES, Cohort, Subject
from qcnb.cohort.schemes import get_typical_shape
from qcnb.geometry import as_xy

POOL_SIZE, COHORT_SIZE, NULL_COHORTS, EFFECT_COHORTS, PERMUTATIONS = 600, 120, 200, 50, 199
NAMES = SCHEMES["isbi2015"].names
CHIN = np.isin(NAMES, ["Pog", "Me", "Gn", "PogSoft"])
CHIN_MM, NOISE_MM, MM_PER_PIXEL = 3.0, 1.0, 0.1


def register_pool() -> xr.Dataset:
    """Register the landmarks of `POOL_SIZE` children, then the same with the chin set back."""
    rng, typical = np.random.default_rng(0), np.array(get_typical_shape(NAMES))
    ages = rng.uniform(5, 15, (POOL_SIZE, 1))
    # Each year the face grows 1% longer, and each child has its own linear deformation.
    shapes = typical + 0.01j * (ages - 10) * typical.imag
    shapes += (rng.normal(0, 0.015, (POOL_SIZE, 1, 2)) @ [1, 1j]) * typical.conj()
    shapes += rng.normal(0, NOISE_MM, (*shapes.shape, 2)) @ [1, 1j]
    subjects = tuple(
        Subject(
            f"{prefix}{index:03}",
            as_xy((shape - setback * CHIN + 80 + 80j) / MM_PER_PIXEL),
            group="control",
            mm_per_pixel=MM_PER_PIXEL,
            covariates={"age": ages[index, 0]},
        )
        for prefix, setback in (("N", 0), ("R", CHIN_MM))
        for index, shape in enumerate(shapes)
    )
    cohort = Cohort(subjects, NAMES, "isbi2015", synthetic=True)
    return qcnb.register_cohort(cohort, jobs=1, cells_per_radius=16).load()


def draw_study(pool: xr.Dataset, seed: int, *, chin_effect: bool = False) -> xr.Dataset:
    """Draw a cohort from `pool`, and its groups from age. Optionally set the cases' chin back."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(POOL_SIZE, COHORT_SIZE, replace=False)
    is_case = rng.random(COHORT_SIZE) < expit(0.5 * (pool["age"].values[rows] - 10))
    study = pool.isel(subject=rows + POOL_SIZE * (is_case & chin_effect))
    return study.assign_coords(group=("subject", np.where(is_case, "case", "control")))


def run_tests(study: xr.Dataset, covariates: list[str] | None, seed: int) -> dict[str, bool]:
    """Return whether each test rejects at 5%, and whether the summary names the chin first."""
    options = {"permutations": PERMUTATIONS, "seed": seed}
    landmarks = models.compare_shapes(study, covariates, **options)
    displacements = models.compare_displacements(study, covariates, **options)
    regions = models.locate_differences(study, landmarks, displacements)
    measurements = models.compare_measurements(study, covariates, **options)
    return {
        "mu map": bool(models.difference_map(study, covariates, **options)["significant"].any()),
        "displacement": bool(displacements["significant"].any()),
        "landmarks": bool(landmarks["significant"].any()),
        "measurements": bool((measurements["p_value"] <= 0.05).any()),
        "chin named first": regions["region"].tolist()[:1] == ["the chin"],
    }


def main() -> None:
    pool = register_pool()
    for label, cohort_count, chin_effect, covariates in (
        ("No effect, adjusted", NULL_COHORTS, False, None),
        ("No effect, unadjusted", NULL_COHORTS, False, []),
        (f"Chin {CHIN_MM:g} mm back, adjusted", EFFECT_COHORTS, True, None),
    ):
        counts: Counter[str] = Counter()
        for seed in range(cohort_count):
            results = run_tests(draw_study(pool, seed, chin_effect=chin_effect), covariates, seed)
            counts.update({name: int(result) for name, result in results.items()})
        print(f"{label}, of {cohort_count}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()

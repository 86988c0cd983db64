import numpy as np
import pytest
import xarray as xr

NAMES = "N S Ba ANS PNS A B Gn Me Go Ar H Tant u1 Va Phw ph1 ph2".split()  # noqa: SIM905


def make_noise_study(
    controls=20, cases=20, *, effect=0.0, seed=0, size=24, names=NAMES, **covariates
):
    """Noise on a small grid. Cases have `effect` more μ hyoid_mask H, and H itself lower.

    The first subject is the reference, so `covariates` have one more value than the groups.
    """
    rng = np.random.default_rng(seed)
    is_case = np.repeat([False, True], [controls + 1, cases])
    n, grid = len(is_case), 4.0 * np.arange(size)
    reference = np.random.default_rng(1).uniform(0.15, 0.85, (len(names), 2)) * grid[-1]
    hyoid = names.index("H") if "H" in names else 0
    points = reference + rng.normal(0, 1, (n, *reference.shape))
    points[is_case, hyoid, 1] += effect
    noise = rng.normal(0, 0.05, (3, n, size, size))
    hyoid_mask = np.hypot(grid - reference[hyoid, 0], grid[:, None] - reference[hyoid, 1]) < 14
    mu = noise[0] + 1j * noise[1] + 0.05 * effect * hyoid_mask * is_case[:, None, None]
    mu[0] = noise[2, 0] = 0
    field_dims, landmark_dims = ("subject", "y", "x"), ("subject", "landmark")
    return xr.Dataset(
        {
            "mu": (field_dims, mu.astype(np.complex64)),
            "log_jacobian": (field_dims, noise[2].astype(np.float32)),
            "displacement": (field_dims, np.zeros(mu.shape, np.complex64)),
            "reference_points": (("landmark", "xy"), reference),
            "points": ((*landmark_dims, "xy"), points),
            "relaxed": (landmark_dims, np.zeros((n, len(names)), bool)),
            "similarity_after": ("subject", np.full(n, np.nan)),
            "mm_per_pixel": ("subject", np.full(n, 0.5)),
            "mirrored": ("subject", np.zeros(n, bool)),
        },
        {
            "subject": [f"{i:03}" for i in range(n)],
            "y": grid,
            "x": grid,
            "landmark": names,
            "matched": ("landmark", ~np.isin(names, ["Phw", "ph1", "ph2"])),
            "group": ("subject", np.where(is_case, "case", "control")),
            "cluster": ("subject", np.full(n, "")),
            "duplicate_of": ("subject", np.full(n, "")),
            **{name: ("subject", v, {"role": "covariate"}) for name, v in covariates.items()},
        },
        {
            "reference": "000",
            "scheme": "paper" * (names is NAMES),
            "settings": "{}",
            "algorithm": "fake",
            "synthetic": 1,
        },
    )


@pytest.fixture(scope="session")
def make_study():
    return make_noise_study


@pytest.fixture(scope="session")
def study():
    return make_noise_study(effect=3)

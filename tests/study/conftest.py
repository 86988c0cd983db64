from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

import qcnb


@dataclass(frozen=True)
class ArrayImage:
    pixels: np.ndarray

    @property
    def digest(self):
        return str(hash(self.pixels.tobytes()))

    def load(self, step=1.0):
        return self.pixels, np.ones(2)


@pytest.fixture(scope="session")
def array_image():
    return ArrayImage


@pytest.fixture(scope="session")
def rendered_cohort():
    """Twelve synthetic subjects, whose images are rendered only once."""
    cohort = qcnb.demo_cohort(controls=6, cases=6)
    subjects = [replace(one, film=ArrayImage(one.film.load()[0])) for one in cohort]
    return replace(cohort, subjects=tuple(subjects))


@pytest.fixture(scope="session")
def register_coarsely():
    return partial(qcnb.register_cohort, cells_per_radius=16, jobs=1, progress=lambda *_: None)


@pytest.fixture(scope="session")
def coarse_study(rendered_cohort, register_coarsely):
    return register_coarsely(rendered_cohort)

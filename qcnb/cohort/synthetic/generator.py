"""A cohort of synthetic subjects, in memory or as files."""

from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from qcnb.cohort.synthetic.anatomy import LANDMARKS
from qcnb.cohort.synthetic.rendering import DETECTOR_MM, SyntheticImage
from qcnb.cohort.synthetic.variation import sample_deformation
from qcnb.cohort.table import MAX_SUBJECTS
from qcnb.cohort.types import Cohort, Subject
from qcnb.errors import InputError
from qcnb.io.output import PathLike, atomic_output, format_csv

MARKING_ERROR_MM = 0.8  # on each axis, which makes the mean radial error 1 mm
MAX_EFFECT = 3.0
_SELLA_PIXEL = 308 + 292j


def demo_cohort(
    *, controls: int = 60, cases: int = 60, effect: float = 1.0, seed: int = 0
) -> Cohort:
    """Return synthetic subjects with lateral head X-rays and the paper's 18 landmarks.

    Images are rendered when they are loaded. No result on them is evidence about sleep apnea.

    Parameters
    ----------
    controls, cases : int
        The sizes of the groups, at most 10,000 together. Their ids are ``C001``, ... and
        ``P001``, ...; a subject does not depend on the sizes.
    effect : float
        How much the cases differ on average, from 0 (not at all) to 3. At 1, by 2 to 3 mm in the
        hyoid, the airway and the lower jaw.
    seed : int
        Another seed gives other subjects.

    Returns
    -------
    Cohort
        The controls and then the cases, with age, sex, BMI and OAHI.

    Examples
    --------
    >>> demo_cohort(controls=2, cases=1)["P001"].points.shape
    (18, 2)
    """
    if min(controls, cases) < 0 or not 0 < controls + cases <= MAX_SUBJECTS:
        raise InputError(
            f"Cannot generate {controls:,} controls and {cases:,} cases. Ask for 1 to "
            f"{MAX_SUBJECTS:,} subjects in all."
        )
    if not 0 <= effect <= MAX_EFFECT:
        raise InputError(f"The effect is {effect}. Choose one from 0 to {MAX_EFFECT:g}.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    subjects = (
        *(_generate_subject("control", number, 0.0, seed) for number in range(1, controls + 1)),
        *(_generate_subject("case", number, effect, seed) for number in range(1, cases + 1)),
    )
    return Cohort(subjects, tuple(LANDMARKS), "paper", ("Phw", "ph1", "ph2"), synthetic=True)


def _generate_subject(group: str, number: int, effect: float, seed: int) -> Subject:
    is_case = group == "case"
    rng = np.random.default_rng([seed, is_case, number])
    age, sex = rng.uniform(7, 12), str(rng.choice(["F", "M"]))
    size = 1 + 0.012 * (age - 10) + (0.01 if sex == "M" else -0.01) + rng.normal(0, 0.02)
    mm_per_pixel = round(DETECTOR_MM / rng.uniform(0.97, 1.05), 4)
    image = SyntheticImage(
        sample_deformation(rng, effect),
        scale=size / mm_per_pixel * np.exp(1j * np.radians(rng.normal(0, 3))),
        shift=_SELLA_PIXEL + complex(*rng.normal(0, 7, 2)),
        seed=int(rng.integers(2**32)),
    )
    exact = image.map_to_pixels(np.array(list(LANDMARKS.values())))
    points = np.column_stack([exact.real, exact.imag])
    points += rng.normal(0, MARKING_ERROR_MM / mm_per_pixel, points.shape)
    bmi = (13 + 0.4 * age + effect) * rng.lognormal(0, 0.13)
    oahi = 1 + rng.lognormal(1.2, 0.9) if is_case else rng.uniform(0, 0.9)
    return Subject(
        f"{'P' if is_case else 'C'}{number:03d}",
        points.round(2).astype(np.float64),
        image,
        group,
        mm_per_pixel,
        scale_source="table",
        covariates={"age": round(age, 1), "sex": sex, "bmi": round(bmi, 1), "oahi": round(oahi, 1)},
    )


def _select_traced_ids(cohort: Cohort, count: int) -> set[str]:
    """Return `count` ids at evenly spaced ranks of the subjects, sorted by group and size."""
    if not 0 <= count <= len(cohort):
        raise InputError(f"traced is {count}. Choose from 0 to the {len(cohort)} subjects.")
    subjects = sorted(cohort, key=lambda subject: (subject.group, subject.points.var(axis=0).sum()))
    return {subjects[int((index + 0.5) * len(subjects) / count)].id for index in range(count)}


def write_demo(
    folder: PathLike,
    *,
    controls: int = 60,
    cases: int = 60,
    effect: float = 1.0,
    seed: int = 0,
    traced: int | None = None,
) -> Path:
    """Write `demo_cohort` as cohort.csv, landmarks.csv and a PNG image for each subject.

    Parameters
    ----------
    folder : path-like
        The output directory, which is created if necessary. If any of the files exists, nothing
        is written.
    controls, cases, effect, seed
        As for `demo_cohort`.
    traced : int, optional
        The number of subjects that keep their landmarks, spread over both groups and all head
        sizes. The other images are left for `qcnb detect`. By default all are traced.

    Returns
    -------
    Path
        The path of cohort.csv.
    """
    import pandas as pd

    cohort = demo_cohort(controls=controls, cases=cases, effect=effect, seed=seed)
    traced_ids = _select_traced_ids(cohort, len(cohort) if traced is None else traced)
    directory = Path(folder)
    image_names = [f"films/{subject.id}.png" for subject in cohort.subjects]
    for name in ("cohort.csv", "landmarks.csv", *image_names):
        if (directory / name).exists():
            raise InputError(f"{directory / name} already exists. Choose a new or empty directory.")
    (directory / "films").mkdir(parents=True, exist_ok=True)
    rows, landmark_rows = [], []
    for subject, image_name in zip(cohort.subjects, image_names, strict=True):
        with atomic_output(directory / image_name) as temporary_path:
            pixels = cast(SyntheticImage, subject.film).render_pixels()
            Image.fromarray(pixels).save(temporary_path, "PNG", compress_level=1)
        landmark_file = "landmarks.csv" if subject.id in traced_ids else ""
        rows.append(
            {"subject": subject.id, "image": image_name, "landmarks": landmark_file}
            | {"group": subject.group, "mm_per_pixel": subject.mm_per_pixel}
            | {**subject.covariates, "synthetic": 1}
        )
        if landmark_file:
            points = zip(LANDMARKS, subject.points, strict=True)
            landmark_rows += [(subject.id, name, *point) for name, point in points]
    # The table comes last, so that it never names a file that is not there.
    for name, table in (
        ("landmarks.csv", pd.DataFrame(landmark_rows, columns=["subject", "name", "x", "y"])),
        ("cohort.csv", pd.DataFrame(rows)),
    ):
        with atomic_output(directory / name) as temporary_path:
            temporary_path.write_text(format_csv(table), encoding="utf-8")
    return directory / "cohort.csv"

"""The new patient's files: reading uploaded landmarks, and keeping the work across reloads."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from qcnb.app.session import create_temporary_directory
from qcnb.app.workspace import Point
from qcnb.cohort import ReadOptions, SubjectRecord, validate_cohort
from qcnb.errors import InputError
from qcnb.io import ImageFile
from qcnb.io.output import atomic_output, format_csv


def read_patient_landmarks(
    image: ImageFile, path: Path, mm_per_pixel: float, options: Mapping[str, Any]
) -> SubjectRecord:
    """Read the landmark file `path` for `image`, as a row of a cohort table is read and checked.

    The subject's id is the stem of the image's name. `options` are keywords of `ReadOptions`.
    """
    row = {"subject": image.path.stem, "image": str(image.path), "landmarks": str(path.absolute())}
    table = pd.DataFrame([row | {"mm_per_pixel": mm_per_pixel}])
    validation = validate_cohort(table, ReadOptions(**options, allow_untraced=True))
    if errors := [problem.text for problem in validation.problems if problem.fatal]:
        raise InputError(f"{path.name} was not used: {' '.join(errors)}")
    return validation.records[0]


def write_patient_points(image: ImageFile, points: Mapping[str, Point], scale: float) -> Path:
    """Write `points` and the `scale` in mm per pixel to a temporary CSV file."""
    subject_id = image.path.stem
    rows = [(subject_id, name, point.x, point.y, scale) for name, point in points.items()]
    table = pd.DataFrame(rows, columns=["subject", "name", "x", "y", "mm_per_pixel"]).round(6)
    path = create_temporary_directory() / f"{subject_id}-points.csv"
    path.write_text(format_csv(table), encoding="utf-8")
    return path


@dataclass
class PatientState:
    """The inputs of the New patient tab. A path is "" until that file has been opened."""

    image_path: str = ""
    points: dict[str, Point] = field(default_factory=dict)
    mm_per_pixel: float = math.nan
    model_path: str = ""
    detector_path: str = ""


def save_patient(path: Path, state: PatientState) -> None:
    """Store `state` as JSON."""
    with atomic_output(path, overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps(asdict(state)), encoding="utf-8")


def load_patient(path: Path) -> PatientState:
    """Return what `save_patient` stored."""
    state = PatientState(**json.loads(path.read_bytes()))
    state.points = {name: Point(*fields) for name, fields in state.points.items()}
    return state

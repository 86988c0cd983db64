"""The contents of ``edits.json``, and their application to the subjects of the user's files.

Only changed points are stored. All others are read from the user's files, so a correction made
there still takes effect.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

from qcnb.cohort import ProblemCode, SubjectRecord
from qcnb.cohort.landmarks.labels import detect_scheme
from qcnb.cohort.problems import CohortValidation

# These faults are in a landmark file, so they would not be found again in the exported points.
_LANDMARK_FILE_CODES = (
    ProblemCode.IMAGE_NAME_MISMATCH,
    ProblemCode.IMAGE_SIZE_MISMATCH,
    ProblemCode.INVALID_LANDMARK_FILE,
    ProblemCode.LANDMARKS_UNREADABLE,
    ProblemCode.NO_SCALE,
    ProblemCode.WRONG_LANDMARK_COUNT,
)


class Point(NamedTuple):
    """A landmark in the image file's own pixels, with y running down."""

    x: float
    y: float
    source: str = "manual"
    """"manual", "detected" or "reviewed"."""
    uncertainty: float | None = None
    """The expected error in pixels."""


class SubjectEdits(TypedDict):
    """The edits made on one image of one subject."""

    points: dict[str, list | None]
    """The fields of `Point` by landmark name; None for a removed point."""
    mm_per_pixel: float | None


Edits = dict[str, dict[str, SubjectEdits]]
"""By subject id, then by image hash: points do not carry over to a replaced image."""


def get_record_points(record: SubjectRecord) -> dict[str, Point]:
    """Return the points of `record` by name, each with its source and uncertainty."""
    points = {}
    for name, (x, y) in record.points.items():
        uncertainty = record.uncertainties.get(name, math.nan)
        source = record.sources.get(name, "manual")
        points[name] = Point(x, y, source, None if math.isnan(uncertainty) else uncertainty)
    return points


def get_editable_records(validation: CohortValidation) -> dict[str, SubjectRecord]:
    """Return the records that have an image and a unique id, by id."""
    id_counts = Counter(record.id for record in validation.records)
    return {r.id: r for r in validation.records if r.film and id_counts[r.id] == 1}


def get_subject_edits(edits: Edits, record: SubjectRecord) -> SubjectEdits | None:
    """Return the edits made on the current image of `record`, if any."""
    return edits.get(record.id, {}).get(record.film.content_hash) if record.film else None


def has_landmark_file_error(record: SubjectRecord) -> bool:
    """Return whether the landmark file of `record` was refused."""
    return any(p.fatal and p.code in _LANDMARK_FILE_CODES for p in record.problems)


def apply_edits(
    source: CohortValidation, edits: Edits, added_names: Sequence[str]
) -> CohortValidation:
    """Return a copy of `source` with the current points and scales.

    The records keep the problems found in `source`; the checks are not run again.
    """
    left_out = {name.strip() for name in ",".join(source.options.leave_out).split(",")}
    names = tuple(
        dict.fromkeys([*source.landmarks, *(n for n in added_names if n not in left_out)])
    )
    records = [
        _apply_subject_edits(record, get_subject_edits(edits, record), names)
        for record in source.records
    ]
    scheme = (
        source.scheme if source.landmarks or not added_names else detect_scheme([[*added_names]])
    )
    return replace(source, records=records, landmarks=names, scheme=scheme)


def _apply_subject_edits(
    record: SubjectRecord, subject_edits: SubjectEdits | None, names: tuple[str, ...]
) -> SubjectRecord:
    merged: Mapping[str, Point | list | None] = {}
    if not has_landmark_file_error(record):
        merged = get_record_points(record)
    if subject_edits:
        merged = {**merged, **subject_edits["points"]}
        if scale := subject_edits["mm_per_pixel"]:
            record = replace(record, mm_per_pixel=scale, scale_source="given")
    points = {name: Point(*fields) for name in names if (fields := merged.get(name))}
    return replace(
        record,
        points={name: (point.x, point.y) for name, point in points.items()},
        sources={name: point.source for name, point in points.items()},
        uncertainties={n: p.uncertainty for n, p in points.items() if p.uncertainty is not None},
    )


def find_unused_edits(current: CohortValidation, edits: Edits) -> list[str]:
    """Return the ids of subjects with an edit whose row, image or landmark no longer exists."""
    records = get_editable_records(current)
    unused_ids = []
    for subject_id in edits:
        subject_edits = subject_id in records and get_subject_edits(edits, records[subject_id])
        if not subject_edits or any(
            point and name not in current.landmarks
            for name, point in subject_edits["points"].items()
        ):
            unused_ids.append(subject_id)
    return unused_ids

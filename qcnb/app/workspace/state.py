"""The contents of ``workspace.json``, and the staleness that follows from them."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

STATE_FILE = "workspace.json"
FORMAT_VERSION = 1
TARGET_TRACING_COUNT = 10
"""How many images the page asks for before a detection. More lower its error little."""


class Step(StrEnum):
    """A result that is stored as ``<value>.nc`` in the workspace."""

    DETECTOR = "detector"
    STUDY = "study"
    MODEL = "model"


class Status(StrEnum):
    """Whether a step's file exists and was computed from the current inputs."""

    MISSING = "missing"
    CURRENT = "current"
    STALE = "stale"


@dataclass(frozen=True, kw_only=True)
class WorkspaceState:
    """A snapshot of ``workspace.json``. It is cheap to read, and changes with every write."""

    name: str
    format_version: int = FORMAT_VERSION
    source: str = ""
    """The cohort table or image directory, absolute or relative to the workspace; "" if none."""
    spreadsheet: str = ""
    """A table of groups and covariates for an image directory, located as `source` is."""
    is_demo: bool = False
    external_study: str = ""
    """A study file that stands for ``study.nc`` until the cohort is registered."""

    options: dict[str, Any] = field(default_factory=dict)
    """Keywords of `ReadOptions`."""
    added_landmarks: list[str] = field(default_factory=list)
    """The landmarks that are traced in addition to those of the source."""
    reference: str = ""

    source_digest: str = ""
    """Of the user's files, when they were last read."""
    cohort_digest: str = ""
    """Of the current points, scales, images and columns."""
    training_digest: str = ""
    """Of the manual and reviewed points, from which a detector learns."""
    built_from: dict[str, str] = field(default_factory=dict)
    """By step, the value that `get_input_digest` had when its computation started."""

    edit_count: int = 0
    subject_count: int = 0
    source_landmark_count: int = 0
    landmark_count: int = 0
    has_outcome: bool = False
    """Whether any subject has a group or a covariate."""
    traced_count: int = 0
    """Subjects whose landmarks are all manual or reviewed."""
    incomplete_count: int = 0
    """Subjects that lack a landmark."""
    unreviewed_count: int = 0
    """Subjects with a point whose source is "detected"."""

    suggested_ids: list[str] | None = None
    """The images to trace before the first detection; None until they have been chosen."""
    review_order: list[str] = field(default_factory=list)
    """The subjects of the last detection, most doubtful first."""
    review_notes: dict[str, str] = field(default_factory=dict)
    """By subject, what the last detection found wrong. A note goes when its subject is accepted."""
    model_settings: dict[str, Any] = field(default_factory=dict)
    """The keywords of `qcnb.train` for ``model.nc``."""

    registration_progress: list[int] | None = None
    """The done and total counts of a registration that was requested and has not ended."""
    new_template: bool = False
    """Whether the requested registration rebuilds the template."""
    image_mismatches: dict[str, str] = field(default_factory=dict)
    """By subject, the likely cause for which the image check stopped the last registration."""

    def get_input_digest(self, step: Step) -> str:
        """Return a digest of the current inputs of `step`."""
        if step is Step.DETECTOR:
            return self.training_digest
        if step is Step.STUDY:
            return compute_digest([self.cohort_digest, self.options, self.reference])
        return self.built_from.get(Step.STUDY, "")

    def get_status(self, step: Step) -> Status:
        """Return the status of `step`. A model is also stale when its study is."""
        if step not in self.built_from:
            return Status.CURRENT if step is Step.STUDY and self.external_study else Status.MISSING
        has_stale_study = step is Step.MODEL and self.get_status(Step.STUDY) is Status.STALE
        if has_stale_study or self.built_from[step] != self.get_input_digest(step):
            return Status.STALE
        return Status.CURRENT


def compute_digest(value: object) -> str:
    """Return a hash of the JSON form of `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]

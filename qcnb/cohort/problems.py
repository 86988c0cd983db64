"""The result of validating a cohort: a record for each subject, and the problems found."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from qcnb.cohort.landmarks.landmark_set import LandmarkSet
from qcnb.cohort.options import ReadOptions
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.schemes import SCHEMES, normalize_label
from qcnb.cohort.types import format_counts
from qcnb.io.images import ImageFile
from qcnb.io.tables import Sheet


@dataclass(frozen=True)
class Problem:
    """One error or note of `check_cohort`.

    Parameters
    ----------
    location : str
        The file, and the row and subject if there is one.
    text : str
        The cause and the remedy.
    fatal : bool
        Whether the subject is unusable or, if there is no subject, the whole cohort.
    subject : str
        The subject id, or "" for a problem of the whole cohort.
    code : ProblemCode or None
        The kind of problem, or None for a problem of the whole cohort.
    """

    location: str
    text: str
    fatal: bool = True
    subject: str = ""
    code: ProblemCode | None = None

    @property
    def message(self) -> str:
        """The location followed by the text."""
        return f"{self.location}: {self.text}" if self.location else self.text

    def __str__(self) -> str:
        return self.message


@dataclass(eq=False)
class SubjectRecord:
    """All that could be read of one row of a cohort table, whether it is usable or not.

    Attributes that are not listed are those of `Subject`.

    Parameters
    ----------
    location : str
        The file, row and subject id, for messages.
    film : ImageFile or None
        The image, never mirrored.
    points : dict of str to (float, float)
        The marked landmarks by name, in the image file's own pixels, y down.
    sources, uncertainties : dict
        By landmark name. An absent name means "manual" and NaN.
    landmark_set : LandmarkSet or None
        The points as the file stores them.
    landmark_file : str
        How messages refer to the landmark file.
    problems : list of Problem
        This subject's errors and notes.
    image_path : Path or None
        The absolute path that the row names, even if it is unreadable.
    original_points : dict of str to (float, float)
        A copy of `points` after validation, by which `write_cohort` detects edits.
    """

    id: str
    location: str
    film: ImageFile | None = None
    points: dict[str, tuple[float, float]] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    uncertainties: dict[str, float] = field(default_factory=dict)
    mm_per_pixel: float = math.nan
    scale_source: str = ""
    group: str = ""
    cluster: str = ""
    covariates: dict[str, float | str] = field(default_factory=dict)
    landmark_set: LandmarkSet | None = None
    landmark_file: str = ""
    mirrored: bool = False
    duplicate_of: str = ""
    problems: list[Problem] = field(default_factory=list)
    image_path: Path | None = None
    original_points: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)

    @property
    def usable(self) -> bool:
        """Whether no problem is fatal."""
        return not any(problem.fatal for problem in self.problems)

    def add_problem(self, code: ProblemCode, text: str, *, fatal: bool = True) -> None:
        """Append a problem of this subject."""
        self.problems.append(Problem(self.location, text, fatal, self.id, code))


@dataclass(repr=False)
class CohortValidation:
    """A cohort with its unusable subjects and all its problems, as `validate_cohort` returns it.

    Attributes that are not listed are those of `Cohort`.

    Parameters
    ----------
    source : str
        The path of the table, for messages.
    records : list of SubjectRecord
        One for each row.
    sheet : Sheet or None
        The table as typed, with a row for each record. None for a TPS file.
    named_by_order : bool
        Whether the landmark names were assigned by number or position.
    cohort_problems : list of Problem
        The problems that concern no single subject.
    options : ReadOptions
        The options with which the cohort was read.
    role_columns, kept_columns : dict of str to int
        The index in `sheet` of each role's column, and of each column of ``options.keep``.
    """

    source: str
    records: list[SubjectRecord] = field(default_factory=list)
    sheet: Sheet | None = None
    landmarks: tuple[str, ...] = ()
    scheme: str = ""
    named_by_order: bool = False
    synthetic: bool = False
    cohort_problems: list[Problem] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)
    input_paths: tuple[Path, ...] = ()
    covariate_units: dict[str, str] = field(default_factory=dict)
    role_columns: dict[str, int] = field(default_factory=dict)
    kept_columns: dict[str, int] = field(default_factory=dict)

    @property
    def unmatched(self) -> tuple[str, ...]:
        """The landmarks on the pharyngeal wall, also where they were added to ISBI's."""
        keys = set(map(normalize_label, SCHEMES["paper"].unmatched if self.scheme else ()))
        return tuple(name for name in self.landmarks if normalize_label(name) in keys)

    @property
    def problems(self) -> list[Problem]:
        """The problems of the cohort, then those of each subject."""
        subject_problems = [problem for record in self.records for problem in record.problems]
        return self.cohort_problems + subject_problems

    @property
    def summary(self) -> str:
        """The groups, landmarks, scales and covariates that were read, for the user to confirm."""
        if any(problem.fatal for problem in self.cohort_problems):
            return "The cohort cannot be used as it is."
        usable = [record for record in self.records if record.usable]
        noun = "synthetic subjects" if self.synthetic else "subjects"
        count = f"{len(usable)} of {len(self.records)} {noun} can be used"
        if not usable:
            return f"{count}."
        groups = format_counts(record.group or "no group" for record in usable)
        scales = format_counts(record.scale_source or "none" for record in usable)
        has_groups = any(record.group for record in usable)
        hint = "" if has_groups else ' Groups come from a column "group" or "oahi".'
        covariates = [
            f"{name} ({unit})" if unit and unit not in name else name
            for name in usable[0].covariates
            for unit in [self.covariate_units.get(name)]
        ]
        return (
            f"{count} ({groups}), {'with' if usable[0].film else 'without'} images.{hint}\n"
            f"Landmarks ({self.scheme or 'no built-in scheme'}): "
            f"{', '.join(self.landmarks) or 'none'}.\n"
            f"Scale: {scales}. Covariates: {', '.join(covariates) or 'none'}."
        )

    def __repr__(self) -> str:
        return f"<CohortValidation: {len(self.records)} records, {len(self.problems)} problems>"

    def add_problem(self, text: str, *, fatal: bool = True) -> None:
        """Append a problem of the whole cohort."""
        self.cohort_problems.append(Problem(self.source, text, fatal))

    def add_untraced(self, record: SubjectRecord, cause: str) -> None:
        """Report that `record` has no landmarks, unless the options allow that for an image."""
        if record.image_path is None:
            record.add_problem(ProblemCode.NO_LANDMARKS, cause)
        elif not self.options.allow_untraced:
            remedy = "Trace the image, or let `qcnb detect` place its landmarks."
            record.add_problem(ProblemCode.NO_LANDMARKS, f"{cause} {remedy}")


def format_problems(problems: Iterable[Problem]) -> list[str]:
    """Return a line for each problem, or one line for a text that over three subjects share."""
    problems_by_text: dict[str, list[Problem]] = {}
    for problem in problems:
        problems_by_text.setdefault(problem.text, []).append(problem)
    lines = []
    for first, *others in problems_by_text.values():
        if len(others) < 3:
            lines += [problem.message for problem in (first, *others)]
        else:
            ids = ", ".join(problem.subject for problem in others)
            lines.append(f"{first.message} The same for {len(others)} more: {ids}.")
    return lines

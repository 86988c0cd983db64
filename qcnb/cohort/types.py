"""A cohort and its subjects, as `read_cohort` returns them."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

SLEEP_INDICES = ("oahi", "ahi", "rdi", "odi", "ari", "rai")
"""The sleep indices that are read from a cohort table by default."""
LANDMARK_SOURCES = ("manual", "detected", "reviewed")

_SLEEP_INDEX = re.compile(
    r"(?<![a-z])(n?rem|supine|total|log)?([ocm]?ahi|[oc]ai|o?rdi|odi|ari|rai|rei)(?![a-z])"
    r"|(apno?ea|hypopno?ea|arousal|desaturation|respiratory.(disturbance|event)).?index"
)


def is_sleep_index(name: str) -> bool:
    """Return whether a covariate is a sleep-study index: an outcome, and so not a confounder.

    Parameters
    ----------
    name : str
        A column header or covariate name, in any letter case, with or without a unit.

    Returns
    -------
    bool

    Examples
    --------
    >>> [is_sleep_index(name) for name in ("AHI (events/h)", "odi3", "REM_AHI", "period")]
    [True, True, True, False]
    """
    return _SLEEP_INDEX.search(name.casefold()) is not None


class ImageSource(Protocol):
    """A subject's image, decoded on demand. It can be pickled and sent to a worker process."""

    @property
    def digest(self) -> str:
        """A hash that changes whenever `load` would return other pixels."""

    def load(self, step: float = 1.0) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
        """Return grayscale pixels (bone bright) and the x and y size of one pixel.

        The image may be downsampled to a pixel size of at most `step`. A point `p` of
        `Subject.points` lies at `(p + 0.5) / size - 0.5` in the returned array.
        """


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    """One row of a cohort.

    Parameters
    ----------
    id : str
        The subject id.
    points : ndarray of shape (landmark, 2)
        x and y in square pixels of the image, y down, after any mirroring. NaN for an untraced
        landmark, which only ``allow_untraced=True`` permits.
    film : ImageSource or None
        The image.
    group : str
        "control", "case", or "" if unknown.
    mm_per_pixel : float
        The scale, or NaN.
    scale_source : str
        The origin of the scale, such as "table".
    mirrored : bool
        Whether the image and the landmarks were mirrored to face right.
    duplicate_of : str
        The id of an earlier subject with the same image. Only that subject is scored.
    cluster : str
        Subjects with the same cluster id share a cross-validation fold.
    covariates : mapping of str to float or str
        A missing number is NaN, and a missing category is "".
    sources : tuple of str
        For each landmark "manual" (the default), "detected" or "reviewed".
    uncertainties : tuple of float
        For each landmark the expected error in pixels, or NaN (the default).
    """

    id: str
    points: NDArray[np.float64]
    film: ImageSource | None = None
    group: str = ""
    mm_per_pixel: float = np.nan
    scale_source: str = ""
    mirrored: bool = False
    duplicate_of: str = ""
    cluster: str = ""
    covariates: Mapping[str, float | str] = field(default_factory=dict)
    sources: tuple[str, ...] = ()
    uncertainties: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not self.sources:
            object.__setattr__(self, "sources", ("manual",) * len(self.points))
        if not self.uncertainties:
            object.__setattr__(self, "uncertainties", (np.nan,) * len(self.points))

    def __repr__(self) -> str:
        return (
            f"<Subject {self.id!r}: {self.group or 'no group'}, {len(self.points)} landmarks, "
            f"{'with' if self.film else 'without'} image>"
        )

    def _repr_html_(self) -> str:
        has_scale = not np.isnan(self.mm_per_pixel)
        rows = {
            "Group": self.group or "none",
            "Landmarks": f"{np.isfinite(self.points).all(axis=1).sum()} of {len(self.points)}",
            "Image": ("mirrored" if self.mirrored else "yes") if self.film else "none",
            "Scale": f"{self.mm_per_pixel:g} mm/pixel" if has_scale else "none",
            "Cluster": self.cluster or "none",
            "Covariates": ", ".join(f"{k}: {v}" for k, v in self.covariates.items()) or "none",
        }
        return _format_html_table(f"Subject {self.id}", rows)


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Usable subjects that share one set of landmarks. Either all have an image, or none has.

    Iterating yields the subjects, and ``cohort[subject_id]`` returns one.

    Parameters
    ----------
    subjects : tuple of Subject
        In the order of the table.
    landmarks : tuple of str
        The landmark names, in the order of `Subject.points`.
    scheme : str
        "paper", "isbi2015", or "" for any other set of landmarks.
    unmatched : tuple of str
        Landmarks that do not correspond between subjects, and are used only for distances.
    synthetic : bool
        Whether the data are synthetic.
    skipped : mapping of str to str
        The problem codes of each subject that `skip_unusable` excluded. Studies store this
        mapping, so it holds no file paths.
    notes : tuple of str
        The messages of the non-fatal problems.
    covariate_units : mapping of str to str
        The unit of each covariate that has one, such as ``{"age": "years"}``.
    input_paths : tuple of Path
        The absolute paths of the table and of every file that it names, for skipped subjects
        too. Commands refuse to overwrite them. They are never stored.
    accept : tuple of str
        Ids of the subjects whose image the user has confirmed to match its landmarks.
    skip_unusable : bool
        Whether registration, too, excludes unusable subjects instead of raising.
    """

    subjects: tuple[Subject, ...]
    landmarks: tuple[str, ...]
    scheme: str = ""
    unmatched: tuple[str, ...] = ()
    synthetic: bool = False
    skipped: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    covariate_units: Mapping[str, str] = field(default_factory=dict)
    input_paths: tuple[Path, ...] = ()
    accept: tuple[str, ...] = ()
    skip_unusable: bool = False

    def __len__(self) -> int:
        return len(self.subjects)

    def __iter__(self) -> Iterator[Subject]:
        return iter(self.subjects)

    def __getitem__(self, subject_id: str) -> Subject:
        return self._subjects_by_id[subject_id]

    @cached_property
    def _subjects_by_id(self) -> dict[str, Subject]:
        return {subject.id: subject for subject in self.subjects}

    def __repr__(self) -> str:
        return (
            f"<Cohort: {len(self)} {'synthetic ' if self.synthetic else ''}subjects "
            f"({format_counts(subject.group or 'no group' for subject in self)}), "
            f"{len(self.landmarks)} landmarks, "
            f"{'with' if any(subject.film for subject in self) else 'without'} images>"
        )

    def _repr_html_(self) -> str:
        covariates = dict.fromkeys(name for subject in self for name in subject.covariates)
        rows = {
            "Groups": format_counts(subject.group or "no group" for subject in self),
            "Landmarks": ", ".join(self.landmarks) or "none",
            "Scheme": self.scheme or "none",
            "Images": str(sum(subject.film is not None for subject in self)),
            "Covariates": ", ".join(covariates) or "none",
            "Skipped subjects": str(len(self.skipped)),
            "Notes": str(len(self.notes)),
        }
        title = f"Cohort of {len(self)} {'synthetic ' if self.synthetic else ''}subjects"
        return _format_html_table(title, rows)


def format_counts(values: Iterable[str]) -> str:
    """Return each distinct value with its count, such as "case: 3, control: 4"."""
    return ", ".join(f"{value}: {count}" for value, count in sorted(Counter(values).items()))


def _format_html_table(title: str, rows: Mapping[str, str]) -> str:
    body = "".join(
        f'<tr><th>{name}</th><td style="text-align: left">{html.escape(value)}</td></tr>'
        for name, value in rows.items()
    )
    return f"<table><caption>{html.escape(title)}</caption>{body}</table>"

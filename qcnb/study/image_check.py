"""The check that each subject's image belongs with its landmarks, run before any registration."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qcnb.arrays import BoolArray, FloatArray
from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.types import Cohort, ImageSource, Subject
from qcnb.errors import InputError
from qcnb.geometry import as_complex, fit_similarity, procrustes, rms_radius
from qcnb.study.consensus import Consensus, build_consensus, orient_consensus
from qcnb.study.image_agreement import EdgeMap, Frame
from qcnb.study.records import ReferenceData

type SubjectMap = Callable[[Callable, Sequence[Subject]], Iterable]
"""Applies a function to subjects in order, possibly in parallel."""

_SAMPLE_SIZE = 32
_MAX_SUBJECTS_LISTED = 20


class ImageMismatchError(InputError):
    """Raised when images do not agree with their landmarks.

    Parameters
    ----------
    message : str
        The text for the user.
    causes : dict of str to str, optional
        The likely cause for each affected subject id; kept as the attribute `causes`.
    """

    def __init__(self, message: str, causes: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.causes = causes or {}


class Verdict(NamedTuple):
    """The outcome for one subject. `code` is None if the image is usable."""

    code: ProblemCode | None = None
    cause: str = ""
    is_negative: bool = False


@dataclass(frozen=True)
class InvertedImage:
    """An `ImageSource` that reverses the gray values of another."""

    source: ImageSource

    @property
    def digest(self) -> str:
        """A hash that differs from that of the source."""
        return f"{self.source.digest}-inverted"

    def load(self, step: float = 1.0) -> tuple[FloatArray, np.ndarray]:
        """Return the source's pixels with inverted grey values, and their size."""
        pixels, pixel_size = self.source.load(step)
        return pixels.max() - pixels + pixels.min(), pixel_size


def hash_image(image: ImageSource | None) -> str:
    """Hash an image's content, ignoring mirroring and inversion. Return "" for None."""
    if image is None:
        return ""
    if isinstance(image, InvertedImage):
        return hash_image(image.source)
    return hashlib.sha256(getattr(image, "content_hash", image.digest).encode()).hexdigest()[:32]


def check_against_cohort(
    cohort: Cohort, map_subjects: SubjectMap, known_verdicts: Mapping[str, Verdict]
) -> dict[str, Verdict]:
    """Compare each image with the consensus of a seeded sample. The groups play no part.

    Subjects in `known_verdicts` passed an earlier check, and keep their verdicts.
    """
    verdicts = dict(known_verdicts)
    pending = [subject for subject in cohort if subject.id not in verdicts]
    if not pending:
        return verdicts
    originals = [subject for subject in cohort if not subject.duplicate_of] or cohort.subjects
    indices = np.random.default_rng(0).permutation(len(originals))[:_SAMPLE_SIZE]
    sample = [originals[index] for index in np.sort(indices)]
    matched = ~np.isin(cohort.landmarks, cohort.unmatched)
    shapes = as_complex([subject.points[matched] for subject in sample])
    radius_in_pixels = float(np.median([rms_radius(shape) for shape in shapes]))
    frame = Frame.from_points(procrustes(shapes)[1], radius_in_pixels)

    results = map_subjects(partial(_load_edge_map, frame, matched), sample)
    loaded = {subject.id: result for subject, result in zip(sample, results, strict=True)}
    edge_maps = {key: value for key, value in loaded.items() if isinstance(value, EdgeMap)}
    consensus, common_shift = build_consensus(frame, edge_maps)
    if consensus is None:
        for subject in pending:
            verdict = loaded.get(subject.id)
            if not isinstance(verdict, Verdict):
                verdict = _make_cohort_verdict(frame, matched, subject, common_shift)
            verdicts[subject.id] = verdict
        return verdicts

    known_signs = {key: -1 if value.is_negative else 1 for key, value in verdicts.items()}
    consensus = orient_consensus(consensus, edge_maps, known_signs, is_head=bool(cohort.scheme))
    for subject in pending:
        if subject.id in loaded:
            verdicts[subject.id] = _judge_edge_map(consensus, subject, loaded[subject.id])
    remaining = [subject for subject in pending if subject.id not in loaded]
    return verdicts | _judge_subjects(consensus, matched, remaining, map_subjects)


def check_against_reference(
    cohort: Cohort, reference: ReferenceData, map_subjects: SubjectMap
) -> dict[str, Verdict]:
    """Compare each image with the reference's alone, so no verdict depends on other subjects."""
    assert reference.samples is not None
    mesh = reference.prepare().mesh
    points = (as_complex(reference.points[reference.matched]) - mesh.origin) / mesh.cell
    frame = Frame.from_points(points, rms_radius(points))
    edge_map = frame.compute_edge_map(reference.samples, np.ones(2), points)
    if edge_map is None:
        raise InputError(
            "The reference's image is blank, so new images cannot be registered to it. Register "
            "the training cohort again, and train again."
        )
    consensus = Consensus(frame, edge_map.warped)
    return _judge_subjects(consensus, reference.matched, cohort.subjects, map_subjects)


def apply_verdicts(cohort: Cohort, verdicts: Mapping[str, Verdict]) -> Cohort:
    """Return `cohort` with its negatives inverted, and without its unusable subjects.

    Raise `ImageMismatchError` if one is unusable without `cohort.skip_unusable`, or if all are.
    """
    failures = {
        subject.id: verdict
        for subject in cohort
        if (verdict := verdicts[subject.id]).code is not None
        and not (subject.id in cohort.accept and verdict.code is ProblemCode.IMAGE_MISMATCH)
    }
    if failures and not (cohort.skip_unusable and len(failures) < len(cohort)):
        causes = {subject_id: verdict.cause for subject_id, verdict in failures.items()}
        raise ImageMismatchError(_format_failures(failures, len(cohort)), causes)
    subjects: list[Subject] = []
    replacements: dict[str, str] = {}
    for subject in cohort:
        if subject.id in failures:
            continue
        if subject.film is not None and verdicts[subject.id].is_negative:
            subject = replace(subject, film=InvertedImage(subject.film))
        # The first usable copy of a skipped subject's image becomes the original.
        if subject.duplicate_of in failures:
            original_id = replacements.setdefault(subject.duplicate_of, subject.id)
            subject = replace(
                subject, duplicate_of="" if original_id == subject.id else original_id
            )
        subjects.append(subject)
    skipped = {subject_id: str(verdict.code) for subject_id, verdict in failures.items()}
    return replace(cohort, subjects=tuple(subjects), skipped={**cohort.skipped, **skipped})


def _load_edge_map(frame: Frame, matched: BoolArray, subject: Subject) -> EdgeMap | Verdict:
    """Return the subject's edge map, or the verdict on an image that has none."""
    assert subject.film is not None
    points = as_complex(subject.points[matched])
    pixels_per_cell = abs(fit_similarity(frame.points, points).scale)
    try:
        pixels, pixel_size = subject.film.load(max(1.0, pixels_per_cell))
    except InputError as error:
        return Verdict(ProblemCode.IMAGE_UNREADABLE, str(error))
    return frame.compute_edge_map(pixels, pixel_size, points) or Verdict(
        ProblemCode.BLANK_IMAGE, "The image is blank around the landmarks. Export it again."
    )


def _judge_subjects(
    consensus: Consensus, matched: BoolArray, subjects: Sequence[Subject], map_subjects: SubjectMap
) -> dict[str, Verdict]:
    verdicts = map_subjects(partial(_judge_subject, consensus, matched), subjects)
    return {subject.id: verdict for subject, verdict in zip(subjects, verdicts, strict=True)}


def _judge_subject(consensus: Consensus, matched: BoolArray, subject: Subject) -> Verdict:
    return _judge_edge_map(consensus, subject, _load_edge_map(consensus.frame, matched, subject))


def _judge_edge_map(consensus: Consensus, subject: Subject, edge_map: EdgeMap | Verdict) -> Verdict:
    if isinstance(edge_map, Verdict):
        return edge_map
    agreement = consensus.measure_agreement(subject.id, edge_map)
    if consensus.is_match(agreement):
        return Verdict(is_negative=agreement.is_negative)
    cause = f"The image does not match its landmarks (correlation {agreement.correlation:.2f}"
    if np.isfinite(consensus.median_correlation):
        cause += f"; the cohort's median is {consensus.median_correlation:.2f}"
    if agreement.shift is None:
        cause += (
            "). It may be another subject's, or have been resized, cropped, rotated or mirrored "
            "after tracing; or --unit or --y-axis may be wrong."
        )
    else:
        shift = _format_shift(agreement.shift * edge_map.pixels_per_cell, subject)
        cause += (
            f"). It fits better with every landmark moved {shift}: the landmarks are offset, or "
            "the image is another subject's."
        )
    return Verdict(ProblemCode.IMAGE_MISMATCH, cause)


def _make_cohort_verdict(
    frame: Frame, matched: BoolArray, subject: Subject, common_shift: complex | None
) -> Verdict:
    if common_shift is None:
        cause = (
            "Aligned by their landmarks, the cohort's images do not agree with each other. The "
            "image column may be off by a row, the images may have been resized, cropped or "
            "rotated after tracing, or the landmarks' origin, --unit or --y-axis may be wrong."
        )
    else:
        points = as_complex(subject.points[matched])
        direction = _format_direction(
            common_shift * fit_similarity(frame.points, points).scale, subject
        )
        cause = (
            f"The cohort's images fit better with all landmarks moved {direction}, by about "
            f"{abs(common_shift) / rms_radius(frame.points):.0%} of their RMS radius. The "
            "landmarks' origin may be offset, or the images cropped or padded after tracing."
        )
    return Verdict(ProblemCode.IMAGE_MISMATCH, cause)


def _format_direction(shift: complex, subject: Subject) -> str:
    """Name the main direction of `shift` as seen in the subject's image file."""
    if abs(shift.imag) >= abs(shift.real):
        return "down" if shift.imag > 0 else "up"
    return "right" if (shift.real > 0) != subject.mirrored else "left"


def _format_shift(shift: complex, subject: Subject) -> str:
    length_mm = abs(shift) * subject.mm_per_pixel
    length = f"{length_mm:.0f} mm" if np.isfinite(length_mm) else f"{abs(shift):.0f} pixels"
    return f"about {length}, mainly {_format_direction(shift, subject)}"


def _format_failures(failures: Mapping[str, Verdict], subject_count: int) -> str:
    ids_by_cause: dict[str, list[str]] = {}
    for subject_id, verdict in failures.items():
        ids_by_cause.setdefault(verdict.cause, []).append(subject_id)
    groups = list(ids_by_cause.items())
    lines = [
        f"{'Subject' if len(ids) == 1 else 'Subjects'} {', '.join(ids)}: {cause}"
        for cause, ids in groups[:_MAX_SUBJECTS_LISTED]
    ]
    if other_ids := [key for _, ids in groups[_MAX_SUBJECTS_LISTED:] for key in ids]:
        lines.append(f"Also unusable: {', '.join(other_ids)}.")
    remedy = (
        f"{len(failures)} of {subject_count} subjects cannot be used. Inspect them with "
        "`qcnb check --contact-sheet`, and correct them."
    )
    if len(failures) < subject_count:
        remedy += " To go on without them: --skip-unusable (skip_unusable=True in Python)."
    if any(verdict.code is ProblemCode.IMAGE_MISMATCH for verdict in failures.values()):
        remedy += " To keep one that is correct: --accept ID (accept=[ID] in Python)."
    return "\n".join([*lines, remedy])

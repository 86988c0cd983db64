"""Training a detector on the manual and reviewed points of a cohort."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from qcnb import __version__
from qcnb.arrays import FloatArray
from qcnb.cohort import (
    Cohort,
    ImageSource,
    ProblemCode,
    ReadOptions,
    Subject,
    SubjectRecord,
    build_cohort,
    validate_cohort,
)
from qcnb.cohort.table import CohortSource
from qcnb.detection import Detector, fit_detector
from qcnb.detection.shape import MIN_POINT_COUNT
from qcnb.detection.training import MIN_TRACING_RADIUS
from qcnb.errors import InputError, format_list
from qcnb.io.checkpoints import Arrays, load_checkpoint, save_checkpoint
from qcnb.io.images import ImageFile
from qcnb.progress import Progress
from qcnb.tracing.detector_file import encode_detector
from qcnb.tracing.images import get_aspect, get_mean_side, load_reduced

_PARAMETER_PREFIX = "detector."


class Tracing(NamedTuple):
    """A subject's unmirrored image, and its manual and reviewed points in that image's pixels."""

    subject: Subject
    image: ImageSource
    points: FloatArray

    @property
    def point_count(self) -> int:
        """The number of points that are not NaN."""
        return int(np.isfinite(self.points).all(axis=1).sum())

    def compute_radius(self) -> float:
        """Return the RMS radius of the points, in pixel widths."""
        return float(np.sqrt(np.nanvar(self.points * (1, get_aspect(self.image)), axis=0).sum()))


@dataclass(frozen=True)
class _LazyImages(Sequence):
    """The reduced pixels of each of `images`, decoded on access. `radii` are the objects'."""

    images: Sequence[ImageSource]
    radii: Sequence[float]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> FloatArray:  # type: ignore[override]
        return load_reduced(self.images[index], self.radii[index]).pixels


def train_detector(
    cohort: Cohort | CohortSource, *, progress: Progress | None = None
) -> xr.Dataset:
    """Train a landmark detector on a cohort's own tracings.

    It learns from the manual and reviewed points, also of partial tracings. Untraced images serve
    unlabelled, and so do images whose points were merely detected. It never uses the groups or
    the covariates, and does not depend on the order of the subjects.

    Parameters
    ----------
    cohort : Cohort, path-like or pandas.DataFrame
        A cohort with images, at least one of them traced, or its table. Read a table that has
        untraced rows with ``read_cohort(path, allow_untraced=True)``, or pass its path.
    progress : callable, optional
        Called with the number of finished steps and their total. It may raise to cancel.

    Returns
    -------
    xarray.Dataset
        The detector, for `detect_landmarks` and `save_detector`. Its `validation_error` is each
        landmark's cross-validated error.

    Raises
    ------
    InputError
        If the cohort has no images, or a landmark is traced on none of them.

    Examples
    --------
    >>> import qcnb
    >>> detector = qcnb.train_detector(qcnb.demo_cohort(controls=1, cases=0))
    >>> detector.sizes["landmark"], detector["validation_error"].attrs["units"]
    (18, 'mm')
    """
    if not isinstance(cohort, Cohort):
        validation = validate_cohort(cohort, ReadOptions(allow_untraced=True))
        validation.records = [
            record for record in validation.records if not has_blank_image(record)
        ]
        cohort = build_cohort(validation)
    return train_and_validate(cohort, progress=progress)[0]


def train_and_validate(
    cohort: Cohort, *, checkpoint_directory: Path | None = None, progress: Progress | None = None
) -> tuple[xr.Dataset, dict[str, list[str]]]:
    """Return the detector, and by subject id the traced landmarks that disagree with the rest."""
    tracings = _collect_tracings(cohort)
    traced = [tracing for tracing in tracings if tracing.point_count >= MIN_POINT_COUNT]
    traced_counts = _count_traced_points(traced, cohort.landmarks)
    key = compute_checkpoint_key(
        [tracing.image.digest for tracing in tracings], [tracing.points for tracing in tracings]
    )
    if (result := load_checkpoint(checkpoint_directory, key)) is None:
        result = _fit_tracings(traced, tracings[len(traced) :], progress)
        save_checkpoint(checkpoint_directory, key, result)

    parameters = {
        name.removeprefix(_PARAMETER_PREFIX): values
        for name, values in result.items()
        if name.startswith(_PARAMETER_PREFIX)
    }
    detector = encode_detector(Detector(**parameters), cohort.landmarks)
    scales = np.array([[tracing.subject.mm_per_pixel] for tracing in traced])
    has_scale = np.isfinite(scales).all()
    distances = np.ma.masked_invalid(result["distances"] * (scales if has_scale else 1))
    detector["validation_error"] = (
        "landmark",
        distances.mean(axis=0).filled(np.nan),
        {"long_name": "mean cross-validated error", "units": "mm" if has_scale else "px"},
    )
    description = {"long_name": "number of images on which the landmark is traced", "units": "1"}
    detector["traced_count"] = "landmark", traced_counts, description
    detector.attrs = {
        "scheme": cohort.scheme,
        "synthetic": int(cohort.synthetic),
        "untraced_count": int(result["untraced_count"]),
    }
    outlier_landmarks = {
        traced[index].subject.id: list(compress(cohort.landmarks, result["outlier_points"][index]))
        for index in result["outlier_tracings"]
    }
    return detector, outlier_landmarks


def compute_checkpoint_key(*inputs: object) -> str:
    """Hash the arrays, numbers and strings that determine a result, and qcnb's version."""
    digest = hashlib.sha256(__version__.encode())
    for values in map(np.asarray, inputs):
        digest.update(repr(values.shape).encode() + values.tobytes())
    return digest.hexdigest()[:32]


def has_blank_image(record: SubjectRecord) -> bool:
    """Return whether `record` is untraced, and unusable only because its image is blank."""
    codes = {problem.code for problem in record.problems if problem.fatal}
    return codes == {ProblemCode.BLANK_IMAGE} and not record.points


def _collect_tracings(cohort: Cohort) -> list[Tracing]:
    """Return a tracing for each distinct image: the traced ones first, each kind in hash order."""
    tracings = []
    for subject in cohort:
        if (image := subject.film) is None:
            raise InputError('A detector needs images. Give the cohort table a column "image".')
        is_detected = np.array([source == "detected" for source in subject.sources], bool)
        points = np.where(is_detected[:, None], np.nan, subject.points)
        if isinstance(image, ImageFile):
            # Only complete tracings are mirrored on reading, but untraced images face either way.
            points = image.from_square_pixels(points)
            points = image.mirror_x(points) if image.mirrored else points
            image = replace(image, mirrored=False)
        tracings.append(Tracing(subject, image, points))
    # A second copy of an image would leak between the folds. The most complete tracing is kept.
    tracings.sort(key=lambda tracing: tracing.point_count)
    originals = {
        tracing.subject.duplicate_of or tracing.subject.id: tracing for tracing in tracings
    }
    by_point_count = sorted(originals.values(), key=lambda tracing: tracing.point_count)
    distinct = {tracing.image.digest: tracing for tracing in by_point_count}
    return sorted(
        distinct.values(),
        key=lambda tracing: (tracing.point_count < MIN_POINT_COUNT, tracing.image.digest),
    )


def _count_traced_points(traced: list[Tracing], landmarks: tuple[str, ...]) -> np.ndarray:
    """Return on how many images each landmark is traced. Raise if that is 0 for any."""
    if not traced:
        raise InputError(
            f"No image has {MIN_POINT_COUNT} or more manual or reviewed points. Trace at least "
            "one image; ten are better."
        )
    counts = np.isfinite([tracing.points for tracing in traced]).all(axis=2).sum(axis=0)
    if absent := list(compress(landmarks, counts == 0)):
        raise InputError(
            f"No traced image has a manual or reviewed point for {format_list(absent)}. Trace "
            f'what is missing on a few images, or exclude it: --leave-out "{",".join(absent)}".'
        )
    for tracing in traced:
        if (radius := tracing.compute_radius()) < MIN_TRACING_RADIUS:
            raise InputError(
                f"The points of subject {tracing.subject.id} lie within about {radius:.2g} pixels "
                "of their centroid. Give the coordinates in pixels, or their unit with --unit."
            )
    return counts


def _fit_tracings(
    traced: list[Tracing], untraced: list[Tracing], progress: Progress | None
) -> Arrays:
    """Fit on reduced images. The `distances` of the result are in original pixel widths."""
    tracings = traced + untraced
    radii = [tracing.compute_radius() for tracing in traced]
    relative_radius = np.median(
        radii / np.array([get_mean_side(tracing.image) for tracing in traced])
    )
    radii += [relative_radius * get_mean_side(tracing.image) for tracing in untraced]
    points, pixel_widths = np.array([tracing.points for tracing in tracings]), []
    for index, tracing in enumerate(tracings):
        if tracing.point_count:
            reduced = load_reduced(tracing.image, radii[index])
            points[index] = reduced.from_original(tracing.points)
            pixel_widths.append(reduced.pixel_size[:1])
    images = _LazyImages([tracing.image for tracing in tracings], radii)
    result = fit_detector(images, points, progress=progress)
    distances = np.linalg.norm(result.residuals[: len(traced)], axis=2)
    return {
        **{_PARAMETER_PREFIX + name: value for name, value in vars(result.detector).items()},
        "distances": distances * pixel_widths[: len(traced)],
        "outlier_points": result.outlier_points,
        "outlier_tracings": result.outlier_tracings,
        "untraced_count": result.untraced_count,
    }

"""One subject's registration results. Worker processes import this, so it avoids xarray."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qcnb.arrays import BoolArray, ComplexArray, FloatArray
from qcnb.cohort.types import ImageSource, Subject
from qcnb.errors import InputError
from qcnb.geometry import as_complex
from qcnb.registration import Reference, Settings
from qcnb.registration.overlays import crop_to_landmarks
from qcnb.registration.settings import ALGORITHM

if TYPE_CHECKING:
    import xarray as xr

RECORD_DIMENSIONS = {
    **dict.fromkeys(["mu", "log_jacobian", "displacement", "film"], ("y", "x")),
    **dict.fromkeys(["residual", "relaxed"], ("landmark",)),
    **dict.fromkeys(["pose_scale", "pose_shift", "max_mu", "folds", "converged"], ()),
    **dict.fromkeys(["similarity_before", "similarity_after"], ()),
}
"""The variables that registration computes, and their dimensions for one subject."""

type Record = dict[str, NDArray]


@dataclass(frozen=True)
class ReferenceData:
    """The picklable inputs of a `Reference`. Two are equal if their digests are."""

    digest: str
    points: FloatArray
    matched: BoolArray
    samples: FloatArray | None
    settings: Settings

    @classmethod
    def from_dataset(cls, dataset: "xr.Dataset") -> ReferenceData:
        """Read the reference of a study or a model."""
        points, matched = dataset["reference_points"].values, dataset["matched"].values
        samples = dataset["reference_film"].values if "reference_film" in dataset else None
        return cls.from_arrays(points, matched, samples, dataset.attrs["settings"])

    @classmethod
    def from_arrays(
        cls, points: FloatArray, matched: BoolArray, samples: FloatArray | None, settings: str
    ) -> ReferenceData:
        """Hash the inputs. `settings` is JSON, as in a study's attribute."""
        image = "" if samples is None else samples
        digest = _compute_digest(ALGORITHM, settings, points, matched, image)
        return cls(digest, points, matched, samples, Settings(**json.loads(settings)))

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReferenceData) and other.digest == self.digest

    def compute_fingerprint(self, subject: Subject) -> str:
        """Hash every input on which the subject's record depends."""
        image_digest = subject.film.digest if subject.film else ""
        return _compute_digest(self.digest, subject.points, image_digest)

    @lru_cache(maxsize=1)  # noqa: B019
    def prepare(self) -> Reference:
        """Build the `Reference`, once in each process."""
        return Reference(as_complex(self.points[self.matched]), self.settings, self.samples)


def _compute_digest(*parts: str | NDArray) -> str:
    data = (part.encode() if isinstance(part, str) else part.tobytes() for part in parts)
    return hashlib.sha256(b"\0".join(data)).hexdigest()[:32]


def sample_subject_image(
    reference: Reference, image: ImageSource, points: ComplexArray
) -> tuple[FloatArray, FloatArray]:
    """Return `image` on the grid, and a copy for storage that is NaN away from the landmarks."""
    pixels, pixel_size = image.load(reference.compute_max_pixel_size(points))
    samples = reference.sample_image(pixels, points, pixel_size)
    return samples, crop_to_landmarks(reference, samples, points, pixel_size * pixels.shape[::-1])


def register_subject(reference_data: ReferenceData, subject: Subject) -> Record:
    """Register one subject, and return its values of the variables in `RECORD_DIMENSIONS`."""
    reference, matched = reference_data.prepare(), reference_data.matched
    points = as_complex(subject.points[matched])
    samples = stored_samples = None
    try:
        if reference_data.samples is not None and subject.film is not None:
            samples, stored_samples = sample_subject_image(reference, subject.film, points)
            if stored_samples.tobytes() == reference_data.samples.tobytes():
                samples = stored_samples  # Identical inputs give the reference a mu of exactly 0.
        result = reference.register(points, samples)
    except InputError as error:
        raise InputError(f"Subject {subject.id}: {error}") from None
    residual, relaxed = np.full(len(matched), np.nan), np.zeros_like(matched)
    residual[matched] = result.residuals
    relaxed[np.flatnonzero(matched)[result.relaxed]] = True
    record = {
        "mu": result.mesh.to_vertices(result.triangle_mu),
        "log_jacobian": result.log_jacobian,
        "displacement": result.displacement,
        "pose_scale": result.pose.scale,
        "pose_shift": result.pose.shift,
        "residual": residual,
        "relaxed": relaxed,
        "max_mu": result.max_mu,
        "folds": result.folds,
        "similarity_before": result.similarity[0],
        "similarity_after": result.similarity[1],
        "converged": result.converged,
    }
    if stored_samples is not None:
        record["film"] = _quantize_image(stored_samples)
    return {name: np.asarray(value) for name, value in record.items()}


def _quantize_image(samples: FloatArray) -> NDArray[np.uint8]:
    """Scale `samples` to the range 1-255, with 0 for NaN."""
    low, high = np.fmin.reduce(samples, axis=None), np.fmax.reduce(samples, axis=None)
    return np.fmax(1.5 + 254 * (samples - low) / (high - low or 1), 0).astype(np.uint8)

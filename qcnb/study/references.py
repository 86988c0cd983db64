"""The reference of a study: a population template, or one of the subjects."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict

import numpy as np
import xarray as xr

from qcnb.arrays import BoolArray
from qcnb.cohort.types import Cohort, Subject
from qcnb.errors import InputError
from qcnb.geometry import as_complex, procrustes
from qcnb.registration import Reference, Settings
from qcnb.registration.settings import ALGORITHM
from qcnb.study.checkpoint import TEMPLATE_KEY, CheckpointStore
from qcnb.study.records import Record, ReferenceData, sample_subject_image


def choose_reference(cohort: Cohort, *, seed: int | None = None) -> str:
    """Choose a subject to pass as `reference`: a control, or any subject if there is no control.

    Parameters
    ----------
    cohort : Cohort
        The subjects. Duplicates are never chosen.
    seed : int, optional
        Draw the reference at random with this seed, as the paper does. By default it is the
        candidate whose landmarks are nearest to the cohort's mean shape.

    Returns
    -------
    str
        The reference's subject id.
    """
    originals = [subject for subject in cohort if not subject.duplicate_of] or cohort.subjects
    controls = np.flatnonzero([subject.group == "control" for subject in originals])
    candidates = controls if len(controls) else np.arange(len(originals))
    if seed is not None:
        return originals[np.random.default_rng(seed).choice(candidates)].id
    matched = compute_matched_mask(cohort)
    shapes, mean = procrustes(as_complex([subject.points[matched] for subject in originals]))
    return originals[candidates[np.linalg.norm(shapes - mean, axis=1)[candidates].argmin()]].id


def compute_matched_mask(cohort: Cohort) -> BoolArray:
    """Return the mask of the landmarks that constrain the maps."""
    return ~np.isin(cohort.landmarks, cohort.unmatched)


def get_reference_from_cohort(cohort: Cohort, reference_id: str) -> Subject:
    """Return the subject `reference_id`, or raise `InputError` with the reason for its absence."""
    ids = [subject.id for subject in cohort]
    if reference_id in ids:
        return cohort[reference_id]
    cause = f"Its ids begin {', '.join(ids[:3])}."
    if reference_id in cohort.skipped:
        cause = f"It was skipped ({cohort.skipped[reference_id]}). Choose another."
    raise InputError(f'The reference "{reference_id}" is not in the cohort. {cause}')


def build_subject_reference(cohort: Cohort, reference_id: str, settings: Settings) -> xr.Dataset:
    """Build the part of a study that `extract_reference` returns, from one subject."""
    subject = get_reference_from_cohort(cohort, reference_id)
    arrays: Record = {"points": subject.points}
    if subject.film is not None:
        reference = Reference(as_complex(subject.points[compute_matched_mask(cohort)]), settings)
        arrays["samples"] = sample_subject_image(reference, subject.film, reference.points)[1]
    return _build_dataset(cohort, reference_id, settings, arrays)


def build_template_reference(
    cohort: Cohort,
    settings: Settings,
    map_function: Callable[[Callable, list], Iterable],
    store: CheckpointStore | None = None,
    previous_study: xr.Dataset | None = None,
) -> xr.Dataset:
    """Build the part of a study that `extract_reference` returns, from a population template.

    The template of `previous_study`, or else that of an interrupted run in `store`, is reused if
    `store` has a current record that was registered to it. Otherwise every subject must be
    registered anyway (the settings, the landmark set or all subjects changed), and a new one is
    built.
    """
    if store is None:
        return _build_dataset(cohort, "", settings, _build_template(cohort, settings, map_function))
    matched = compute_matched_mask(cohort)
    for arrays in filter(None, (_read_template(previous_study), store.load_record(TEMPLATE_KEY))):
        data = ReferenceData.from_arrays(
            arrays["points"], matched, arrays.get("samples"), _format_settings(settings)
        )
        if any(data.compute_fingerprint(subject) in store for subject in cohort):
            return _build_dataset(cohort, "", settings, arrays)
    arrays = _build_template(cohort, settings, map_function)
    store.save_record(TEMPLATE_KEY, arrays)
    return _build_dataset(cohort, "", settings, arrays)


def _build_template(
    cohort: Cohort, settings: Settings, map_function: Callable[[Callable, list], Iterable]
) -> Record:
    # Imported on demand: prediction and a subject reference do not need it.
    from qcnb.registration import build_template

    subjects = [
        subject
        for subject in cohort
        if not subject.duplicate_of and subject.id not in cohort.accept
    ] or cohort.subjects
    image_loaders = {subject.id: subject.film.load for subject in subjects if subject.film}
    template = build_template(
        {subject.id: subject.points for subject in subjects},
        image_loaders,
        settings,
        matched=compute_matched_mask(cohort),
        map_function=map_function,
    )
    if not image_loaders:
        return {"points": template.points}
    if (samples := template.reference.samples) is None:
        raise InputError(
            f"No template can be built: the {len(template.excluded_ids)} sampled images are "
            "unreadable or blank around their landmarks. Run `qcnb check` on the cohort."
        )
    return {
        "points": template.points,
        # The fingerprints hash the bytes, and netCDF keeps only one bit pattern of NaN.
        "samples": np.where(np.isnan(samples), np.nan, samples).astype(np.float32),
        "image_count": np.array(len(template.included_ids)),
    }


def _read_template(study: xr.Dataset | None) -> Record | None:
    if study is None or study.attrs["reference"]:
        return None
    arrays = {"points": study["reference_points"].values}
    if (image := study.get("reference_film")) is not None:
        arrays |= {"samples": image.values, "image_count": np.array(image.attrs["image_count"])}
    return arrays


def _format_settings(settings: Settings) -> str:
    return json.dumps(asdict(settings))


def _build_dataset(
    cohort: Cohort, reference_id: str, settings: Settings, arrays: Record
) -> xr.Dataset:
    matched = compute_matched_mask(cohort)
    mesh = Reference(as_complex(arrays["points"][matched]), settings).mesh
    variables: dict[str, tuple] = {"reference_points": (("landmark", "xy"), arrays["points"])}
    if "samples" in arrays:
        attributes = {} if reference_id else {"image_count": int(arrays["image_count"])}
        variables["reference_film"] = ("y", "x"), arrays["samples"], attributes
    return xr.Dataset(
        variables,
        coords={
            "y": mesh.y,
            "x": mesh.x,
            "landmark": list(cohort.landmarks),
            "xy": ["x", "y"],
            "matched": ("landmark", matched),
        },
        attrs={
            "reference": reference_id,
            "scheme": cohort.scheme,
            "settings": _format_settings(settings),
            "algorithm": ALGORITHM,
        },
    )

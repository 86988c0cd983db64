"""The format of a trained model: an xarray Dataset of plain arrays, saved as one netCDF file."""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import xarray as xr

from qcnb.arrays import FloatArray
from qcnb.errors import InputError
from qcnb.io.netcdf import open_dataset, write_dataset
from qcnb.io.output import PathLike
from qcnb.models.calibration import Calibration
from qcnb.models.features.cephalometry import (
    compute_centroid_sizes,
    get_length_unit,
    get_matched_points,
)
from qcnb.models.features.feature_sets import FeatureSet
from qcnb.models.inference.outcomes import Outcome
from qcnb.models.outliers import OutlierLimits
from qcnb.models.registry import get_model_spec, make_features
from qcnb.models.rules import LinearRule, PaperRule
from qcnb.study import extract_reference

VARIABLES: dict[str, tuple[str | tuple[()], str]] = {
    "weights": ("feature", "weight of each feature"),
    "centre": ("feature", "training mean that is subtracted from each feature"),
    "intercept": ((), "score at the centre"),
    "mean_shape": ("matched_landmark", "Procrustes mean to which the landmarks are aligned"),
    "template": ("vertex", "template Beltrami coefficient at each window vertex"),
    "maxima": ("distance", "divisor of each distance"),
    "selected": ("feature", "indices of the selected features"),
    "control_variance": ("feature", "variance of each selected feature in the training controls"),
    "cut": ((), "threshold on the distance from the centre"),
    "spread": ((), "standard deviation of the training distances from the centre"),
    "usual_shape": ("matched_landmark", "training mean of the aligned landmarks"),
    "usual_mu": ("patch", "training mean of the Beltrami coefficient"),
    "usual_limit": ("trait", "limit of each outlier statistic"),
    "threshold": ((), "score above which a subject is called a case"),
    "calibration_slope": ((), "change in the log odds of being a case for a unit of score"),
    "calibration_intercept": ((), "log odds of being a case at a score of zero"),
    "prevalence": ((), "fraction of cases at which the probabilities hold"),
    "error_bounds": (
        "bound",
        "2.5% and 97.5% quantiles of the transformed outcome minus the score",
    ),
}
"""The dimension and `long_name` of each stored number of a `TrainedModel`."""

SCORE_NOTE = (
    "A score is a signed margin in units of its spread over the training subjects, and is not a "
    "probability."
)
UNCALIBRATED_NOTE = (
    "A positive score means case. This model gives no probability, because the release that "
    "trained it stored no calibration: train it again to get one."
)
DISCLAIMER = (
    "The model says nothing of children unlike those above. "
    "qcnb is a research and teaching tool, not a medical device."
)
MIN_ANONYMOUS_IMAGE_COUNT = 10
"""An individual's face or burnt-in text may be recognisable in the mean of fewer images."""


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The parts of a model Dataset that prediction uses."""

    name: str
    features: FeatureSet
    rule: LinearRule | PaperRule
    limits: OutlierLimits
    in_mm: bool
    training_hashes: frozenset[str] | None
    """`compute_subject_hashes` of the training subjects; None in format 1."""
    training_summary: xr.DataArray | None = None
    """The result of `summarize_training_traits`; None in format 1."""
    threshold: float = 0.0
    calibration: Calibration | None = None
    """None in format 1, and for a continuous outcome."""
    outcome: Outcome | None = None
    error_bounds: FloatArray | None = None

    @classmethod
    def from_dataset(cls, model: xr.Dataset) -> Self:
        """Read the result of `train` or `open_model`. Raise `InputError` for anything else."""
        if "length_unit" not in getattr(model, "attrs", {}):
            raise InputError(
                "model is not a trained model. Give the result of train or open_model."
            )
        name, settings = model.attrs["model"], json.loads(model.attrs["model_settings"])
        values = settings | {key: model[key].values[()] for key in VARIABLES if key in model}
        rule_type, hashes = get_model_spec(name).rule_type, model.attrs.get("training_hashes")
        calibration = outcome = None
        if "calibration_slope" in model:
            calibration = Calibration(*(float(values[key]) for key in Calibration._fields))
        if "outcome" in model.attrs:
            outcome = Outcome(model.attrs["outcome"], model.attrs["outcome_unit"])
        return cls(
            name=name,
            features=make_features(model, name, settings),
            rule=rule_type(
                **{f.name: values[f.name] for f in fields(rule_type) if f.name in values}
            ),
            limits=OutlierLimits(*(values[key] for key in OutlierLimits._fields)),
            in_mm=model.attrs["length_unit"] == "mm",
            training_hashes=None if hashes is None else frozenset(hashes.split()),
            training_summary=model.get("training_summary"),
            threshold=float(values.get("threshold", 0)),
            calibration=calibration,
            outcome=outcome,
            error_bounds=values.get("error_bounds"),
        )

    def to_dataset(self, **attributes: Any) -> xr.Dataset:
        """Return the reference, the stored `VARIABLES` and the attributes as one Dataset."""
        values = self.limits._asdict()
        values |= {f.name: getattr(self.rule, f.name) for f in fields(self.rule) if not f.kw_only}
        if self.calibration is not None:
            values |= self.calibration._asdict() | {"threshold": self.threshold}
        if self.outcome is not None:
            values["error_bounds"] = self.error_bounds
            attributes |= {"outcome": self.outcome.name, "outcome_unit": self.outcome.unit}
        variables = {
            key: (dimension, values[key], {"long_name": long_name})
            for key, (dimension, long_name) in VARIABLES.items()
            if values.get(key) is not None
        }
        return (
            extract_reference(self.features.reference)
            .assign({**variables, "training_summary": self.training_summary})
            .assign_attrs(
                model=self.name,
                model_settings=json.dumps(self.features.settings),
                features=json.dumps(self.features.names),
                length_unit=get_length_unit(self.in_mm),
                training_hashes=" ".join(sorted(self.training_hashes or ())),
                **attributes,
            )
        )


def compute_subject_hashes(study: xr.Dataset) -> list[set[str]]:
    """Return one-way hashes of each subject's landmarks and, if it has one, of its image.

    The landmark hash does not depend on position, rotation, size or mirroring.
    """
    points = get_matched_points(study)
    radii = np.abs(points - points.mean(axis=1, keepdims=True))
    shapes = (radii / compute_centroid_sizes(study)[:, None]).round(7).astype("<f8")
    images = study["image_hash"].values if "image_hash" in study else [""] * len(shapes)
    return [
        {
            hashlib.sha256(data).hexdigest()[:16]
            for data in (shape.tobytes(), image.encode())
            if data
        }
        for shape, image in zip(shapes, images, strict=True)
    ]


def save_model(model: xr.Dataset, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a trained model atomically, as one netCDF file.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train`.
    path : str or path-like
    overwrite : bool
        Replace `path` if it exists.
    """
    write_dataset(model, path, kind="model", overwrite=overwrite)


def open_model(path: PathLike) -> xr.Dataset:
    """Read a saved model into memory.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    xarray.Dataset
    """
    with open_dataset(path, kind="model") as model:
        return model.load()


def describe_model(model: xr.Dataset) -> str:
    """Describe a model's training subjects, its validation result and the meaning of a score.

    Parameters
    ----------
    model : xarray.Dataset
        The result of `train` or `open_model`.

    Returns
    -------
    str
    """
    return (
        f"The {model.attrs['model']} model was trained on {model.attrs['trained_on']}. "
        f"{model.attrs['validation']} {_describe_output(model)} {DISCLAIMER}"
    )


def _describe_output(model: xr.Dataset) -> str:
    if "outcome" in model.attrs:
        outcome = Outcome(model.attrs["outcome"])
        return (
            f"The score is the predicted {outcome.label}; prediction is in the unit of "
            f"{outcome.name}, with its 95% prediction interval from low to high."
        )
    if "calibration_slope" not in model:
        return f"{SCORE_NOTE} {UNCALIBRATED_NOTE}"
    settings = json.loads(model.attrs["model_settings"])
    rule = "which weighs the two groups equally"
    if settings["sensitivity"] is not None:
        rule = f"chosen for a sensitivity of {100 * settings['sensitivity']:.4g}%"
    source, percentage = "as stated in training", 100 * float(model["prevalence"])
    if settings["prevalence"] is None:
        source = "that of the training set; train with --prevalence for another population"
    return (
        f"{SCORE_NOTE} A case is a score above {float(model['threshold']):.3g}, {rule}. "
        f"The probability holds at a prevalence of {percentage:.3g}%, {source}."
    )


def describe_privacy(study: xr.Dataset) -> tuple[bool, str]:
    """Describe the subject data that a model contains. Show this before saving one.

    Parameters
    ----------
    study : xarray.Dataset
        A study, or a model trained on it.

    Returns
    -------
    is_identifiable : bool
        Whether a person could be recognised in the model.
    text : str
    """
    has_image = "reference_film" in study
    if reference := study.attrs["reference"]:
        contents = "image and landmarks" if has_image else "landmarks"
        return True, (
            f"The model holds the id and the {contents} of the reference, subject {reference}, "
            "because new subjects are registered to them. Share it only as you would that "
            "subject's data, or register without --reference."
        )
    if not has_image:
        return False, "The model holds the mean landmarks, and no subject's image or id."
    count = study["reference_film"].attrs.get("image_count")
    if count is not None and count < MIN_ANONYMOUS_IMAGE_COUNT:
        return True, (
            f"The model holds the mean of only {count} image(s), in which a person may be "
            f"recognised: {MIN_ANONYMOUS_IMAGE_COUNT} are needed to hide one. Share it only as "
            "you would the images."
        )
    return False, "The model holds the cohort's mean image, and no subject's own image or id."

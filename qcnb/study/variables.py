"""The variables of a study: their descriptions, units and types."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class VariableSpec(NamedTuple):
    """The netCDF attributes of a variable. `units` is None for text; "1" means no unit."""

    long_name: str
    units: str | None = "1"
    dtype: DTypeLike | None = None
    """The type to restore where `Dataset.where` has converted it to float."""


VARIABLE_SPECS = {
    "subject": VariableSpec("subject id", None),
    "landmark": VariableSpec("landmark name", None),
    "xy": VariableSpec("axis", None),
    "x": VariableSpec("x in the reference image", "pixel"),
    "y": VariableSpec("y in the reference image", "pixel"),
    "matched": VariableSpec("landmark constrains the map", dtype=bool),
    "group": VariableSpec("group", None),
    "cluster": VariableSpec("cross-validation cluster", None),
    "duplicate_of": VariableSpec("earlier subject with the same image", None),
    "scored": VariableSpec("subject has a group, and is not the reference or a duplicate"),
    "reference_points": VariableSpec("reference landmark position", "pixel"),
    "reference_film": VariableSpec("reference image"),
    "points": VariableSpec("landmark position in the subject's image", "pixel"),
    "source": VariableSpec("origin of the landmark position", None),
    "fingerprint": VariableSpec("hash of the registration's inputs", None),
    "image_hash": VariableSpec("hash of the image content", None),
    "mm_per_pixel": VariableSpec("image scale", "mm/pixel"),
    "scale_source": VariableSpec("origin of the image scale", None),
    "mirrored": VariableSpec("image was mirrored", dtype=bool),
    "inverted": VariableSpec("image was a negative, and was inverted", dtype=bool),
    "accepted": VariableSpec("subject was accepted by the user", dtype=bool),
    "mu": VariableSpec("Beltrami coefficient"),
    "log_jacobian": VariableSpec("log of the area ratio"),
    "displacement": VariableSpec("displacement with the pose removed", "pixel"),
    "film": VariableSpec("image with the pose removed", dtype=np.uint8),
    "residual": VariableSpec("landmark residual", "pixel"),
    "relaxed": VariableSpec("landmark was relaxed", dtype=bool),
    "pose_scale": VariableSpec("scale and rotation of the pose"),
    "pose_shift": VariableSpec("translation of the pose", "pixel"),
    "max_mu": VariableSpec("largest modulus of the Beltrami coefficient"),
    "folds": VariableSpec("number of folded triangles", dtype=np.int64),
    "converged": VariableSpec("solver converged", dtype=bool),
    "similarity_before": VariableSpec("image correlation with the pose removed"),
    "similarity_after": VariableSpec("image correlation after registration"),
}

COVARIATE_SPECS = {
    "age": VariableSpec("age", "years"),
    "bmi": VariableSpec("body mass index", "kg/m2"),
    "oahi": VariableSpec("obstructive apnea-hypopnea index", "events/h"),
    "ahi": VariableSpec("apnea-hypopnea index", "events/h"),
    "rdi": VariableSpec("respiratory disturbance index", "events/h"),
    "odi": VariableSpec("oxygen desaturation index", "events/h"),
    "ari": VariableSpec("arousal index", "events/h"),
    "rai": VariableSpec("respiratory arousal index", "events/h"),
}


def get_variable_name(column: str) -> str:
    """Return a covariate's variable name. netCDF separates coordinate names with spaces."""
    return re.sub(r"\W+", "_", column)

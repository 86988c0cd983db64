"""LabelMe JSON files."""

import json
from pathlib import Path

from qcnb.cohort.landmarks.landmark_set import LandmarkSet, parse_point
from qcnb.errors import InputError
from qcnb.io.cells import clean_cell


def parse_labelme(text: str, path: Path) -> LandmarkSet:
    """Return the shapes of `text` that have one point. `path` names the file in errors."""
    landmark_set = LandmarkSet(format="labelme")
    try:
        document = json.loads(text)
        for shape in document["shapes"]:
            if len(shape["points"]) == 1:
                landmark_set.points.append(parse_point([*map(str, shape["points"][0])], "."))
                landmark_set.labels.append(
                    clean_cell("" if shape["label"] is None else str(shape["label"]))
                )
            else:
                landmark_set.ignored = "lines or outlines"
        landmark_set.image = clean_cell(str(document.get("imagePath") or ""))
        if document.get("imageHeight") and document.get("imageWidth"):
            landmark_set.image_shape = int(document["imageHeight"]), int(document["imageWidth"])
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except KeyError, TypeError, ValueError, RecursionError:
        raise InputError(
            f'{path} is not a LabelMe file: it needs "shapes", each with a label and points.'
        ) from None
    return landmark_set

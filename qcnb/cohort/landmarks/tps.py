"""tpsDig files: blocks of LM=n, n lines of x y, any curves, then IMAGE=, ID= and SCALE=."""

import math
import re
from collections import Counter
from pathlib import Path

from qcnb.cohort.landmarks.landmark_set import (
    IMAGE_SUFFIX,
    MISSING_POINT,
    LandmarkSet,
    get_image_stem,
    parse_point,
)
from qcnb.errors import InputError
from qcnb.io.cells import clean_cell, parse_number


def is_tps(data: bytes) -> bool:
    """Return whether a line near the start of `data` begins with LM= or LM3=."""
    return bool(re.search(rb"(?i)(?<![ -~])\s*LM3?\s*=", data[:2000].replace(b"\0", b"")))


def parse_tps(text: str, path: Path) -> list[LandmarkSet]:
    """Return a landmark set for each block of `text`. `path` names the file in errors."""
    landmark_sets: list[LandmarkSet] = []
    declared_counts: list[int] = []
    in_landmarks = False
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.strip(" \t\x1a")
        key, equals_sign, value = map(clean_cell, line.partition("="))
        key, location = key.upper(), f"{path}, line {line_number}"
        if key == "LM3":
            raise InputError(f"{location}: these points are 3-D; qcnb needs x and y only.")
        if key == "LM":
            if not value.isdecimal():
                raise InputError(f'{location}: LM= must give the number of points, not "{value}".')
            landmark_sets.append(LandmarkSet(format="tps"))
            declared_counts.append(int(value))
        if not landmark_sets or not line:
            continue
        landmark_set = landmark_sets[-1]
        try:
            if equals_sign:
                in_landmarks = key == "LM"
                _set_field(landmark_set, key, value)
            elif in_landmarks:
                point = parse_point(re.split(r"\s+", line), "," if "," in line else ".")
                landmark_set.points.append(MISSING_POINT if point == -1 - 1j else point)
        except InputError as error:
            message = f"has an error in line {line_number}: {error}"
            landmark_set.errors = landmark_set.errors or [message]
    for landmark_set, count in zip(landmark_sets, declared_counts, strict=True):
        if len(landmark_set.points) != count and not landmark_set.errors:
            message = f"says LM={count} but has {len(landmark_set.points)} points."
            landmark_set.errors.append(message)
    _assign_ids(landmark_sets)
    return landmark_sets


def _set_field(landmark_set: LandmarkSet, key: str, value: str) -> None:
    if key in ("CURVES", "OUTLINES") and value != "0":
        landmark_set.ignored = "curves"
    elif key == "ID":
        landmark_set.id = value
    elif key == "IMAGE":
        landmark_set.image = value
    elif key == "SCALE":
        scale = parse_number(value.replace(",", "."))
        landmark_set.scale = math.nan if scale in (0, 1) else scale  # both mean uncalibrated


def _assign_ids(landmark_sets: list[LandmarkSet]) -> None:
    """Replace ids that are absent, or that restart in concatenated files, by image names."""
    id_counts = Counter(landmark_set.id for landmark_set in landmark_sets)
    ids_restart = id_counts["0"] > 1 or id_counts["1"] > 1
    for position, landmark_set in enumerate(landmark_sets, 1):
        if not landmark_set.image and IMAGE_SUFFIX.search(landmark_set.id):
            landmark_set.image = landmark_set.id
        is_uninformative = not landmark_set.id or id_counts["0"] == len(landmark_sets) > 1
        if landmark_set.image and (is_uninformative or ids_restart):
            landmark_set.id = get_image_stem(landmark_set.image)
        elif is_uninformative:
            landmark_set.id = str(position)

"""Conversion of each subject's landmarks to the pixels of its image, and choice of its scale."""

import math
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from qcnb.cohort.problem_codes import ProblemCode
from qcnb.cohort.problems import CohortValidation, SubjectRecord
from qcnb.errors import format_list
from qcnb.io.images import ImageFile

Y_AXIS_HINT = (
    "Does y run the other way in the landmark file? Then use --y-axis up, or --y-axis down for "
    "TPS (y_axis= in Python)."
)
_MM_PER_UNIT = {"px": 1.0, "mm": 1.0, "cm": 10.0}  # with "px", a TPS SCALE is in mm
_MAX_COORDINATE = 1e9
_SCALE_TOLERANCE = 0.005  # moves a landmark by 1 mm at 200 mm from the origin


def convert_coordinates(validation: CohortValidation) -> list[SubjectRecord]:
    """Convert each record's points to its image's pixels. Return those with a complete shape."""
    options, names, complete = validation.options, validation.landmarks, []
    for record in validation.records:
        _choose_scale(record, options.unit)
        if not record.landmark_set or not record.points:
            continue
        if ignored := record.landmark_set.ignored:
            text = f"its {ignored} are not used."
            record.add_problem(ProblemCode.IGNORED_ANNOTATIONS, text, fatal=False)
        if _convert_points(record, options.unit, options.y_axis) and names:
            _check_inside_image(record, names)
            if set(names) <= set(record.points) and _check_area(record, names):
                complete.append(record)
    _check_origin(validation)
    return complete


def is_y_up(record: SubjectRecord, y_axis: str | None) -> bool:
    """Return whether y runs up in the record's landmark file, given the option `y_axis`."""
    if y_axis is None:
        return record.landmark_set is not None and record.landmark_set.format == "tps"
    return y_axis == "up"


def get_square_pixel_points(record: SubjectRecord, names: tuple[str, ...]) -> NDArray[np.float64]:
    """Return the (landmark, 2) points in square pixels of the image, after any mirroring."""
    points = np.array([record.points[name] for name in names], float)
    if not record.film:
        return points * (-1, 1) if record.mirrored else points
    return record.film.to_square_pixels(record.film.mirror_x(points) if record.mirrored else points)


def find_outside_points(points: NDArray, image: ImageFile) -> NDArray[np.bool_]:
    """Return a mask of the (n, 2) `points`, in the file's pixels, that lie outside `image`."""
    return ((points < -0.99) | (points > image.shape[::-1])).any(axis=1)


def _choose_scale(record: SubjectRecord, unit: str) -> None:
    """Use the table's scale, else that of a TPS file, else that of a DICOM file."""
    scales = {record.scale_source: record.mm_per_pixel}
    if record.landmark_set:
        scales["TPS SCALE"] = record.landmark_set.scale * _MM_PER_UNIT[unit]
    if record.film and record.film.scale_source:
        scales[f"DICOM {record.film.scale_source}"] = record.film.mm_per_pixel
    known = [(source, scale) for source, scale in scales.items() if scale > 0]
    if known:
        record.scale_source, record.mm_per_pixel = known[0]
    for source, scale in known[1:]:
        if not 0.8 < scale / record.mm_per_pixel < 1.25:  # more than magnification explains
            record.add_problem(
                ProblemCode.SCALES_DIFFER,
                f"{record.mm_per_pixel:g} mm a pixel ({record.scale_source}) is used as the scale, "
                f"but {source} is {scale:g}.",
                fatal=False,
            )


def _convert_points(record: SubjectRecord, unit: str, y_axis: str | None) -> bool:
    """Convert `record.points` to pixels with y down. Return False after reporting a problem."""
    assert record.landmark_set
    image, points = record.film, np.array(list(record.points.values()), float)
    # With a TPS SCALE, `unit` is that of the scale and the points are in pixels.
    if unit != "px" and math.isnan(record.landmark_set.scale):
        if not image:
            record.mm_per_pixel, record.scale_source = _MM_PER_UNIT[unit], "unit"
        elif pixel_width := _find_measured_pixel_width(record, image, unit):
            points *= _MM_PER_UNIT[unit] / (pixel_width * np.array([1, image.aspect]))
        else:
            return False
    if is_y_up(record, y_axis):
        points = image.flip_y(points) if image else points * (1, -1)
    record.points = {
        name: (x, y) for name, (x, y) in zip(record.points, points.tolist(), strict=True)
    }
    return True


def _find_measured_pixel_width(record: SubjectRecord, image: ImageFile, unit: str) -> float | None:
    """Return the mm a pixel with which the points were measured; report it if it is unknown."""
    if math.isnan(record.mm_per_pixel):
        text = f"the landmarks are in {unit}, so the image needs a scale. Give mm_per_pixel."
        record.add_problem(ProblemCode.NO_SCALE, text)
        return None
    if not image.scale_source:
        return record.mm_per_pixel
    # ImageJ measures with the file's spacing, and ignores the magnification factor.
    spacing = image.mm_per_pixel * image.magnification
    is_own_scale = record.scale_source.startswith("DICOM")
    if is_own_scale or abs(record.mm_per_pixel / spacing - 1) < _SCALE_TOLERANCE:
        return spacing
    record.add_problem(
        ProblemCode.SCALES_DIFFER,
        f"the landmarks are in {unit}, but mm_per_pixel is {record.mm_per_pixel:g} and the DICOM "
        f"spacing is {spacing:g}, so their position on the image is ambiguous. If they were "
        "measured with the DICOM spacing, as ImageJ does, clear mm_per_pixel; otherwise export "
        "them in pixels.",
    )
    return None


def _check_inside_image(record: SubjectRecord, landmarks: tuple[str, ...]) -> None:
    names = [name for name in landmarks if name in record.points]
    if not record.film or not record.landmark_set or not names:
        return
    rows, columns = record.film.shape
    marked_shape = record.landmark_set.image_shape
    if marked_shape and marked_shape != (rows, columns):
        record.add_problem(
            ProblemCode.IMAGE_SIZE_MISMATCH,
            f"{record.landmark_file} was marked on an image of {marked_shape[1]} x "
            f"{marked_shape[0]} pixels, but this image has {columns} x {rows}. Give the image "
            "that was marked.",
        )
        return
    points = np.array([record.points[name] for name in names])
    if (is_outside := find_outside_points(points, record.film)).any():
        labels = (f'"{name}" ({x:g}, {y:g})' for name, (x, y) in zip(names, points, strict=True))
        record.add_problem(
            ProblemCode.LANDMARK_OUTSIDE_IMAGE,
            f"outside the image, which has {columns} x {rows} pixels: "
            f"{format_list(compress(labels, is_outside), quote='', max_count=4)}. "
            "Correct the landmarks, or give the image on which they were marked.",
        )


def _check_origin(validation: CohortValidation) -> None:
    """Report y coordinates that an export shifted so that each subject's lowest is 0."""
    bottom_margins = {
        record: record.film.shape[0] - 1 - max(y for _, y in record.points.values())
        for record in validation.records
        if record.film and record.points and is_y_up(record, validation.options.y_axis)
    }
    shifted = [record for record, margin in bottom_margins.items() if margin == 0]
    if len(shifted) < min(3, len(bottom_margins) / 2):  # a landmark can lie on the last row
        return
    for record in shifted:
        if record.id not in validation.options.accept:
            record.add_problem(
                ProblemCode.SHIFTED_ORIGIN,
                "the lowest landmark has y = 0 exactly, so y seems to be measured from it and not "
                "from the bottom of the image, as in StereoMorph's TPS export. Export the "
                "landmarks in the image's coordinates, or leave out the images.",
            )


def _check_area(record: SubjectRecord, names: tuple[str, ...]) -> bool:
    """Return whether the landmarks span an area, and report a problem if they do not."""
    points = get_square_pixel_points(record, names)
    magnitudes = np.abs(points).max(axis=1)
    if not magnitudes.max() < _MAX_COORDINATE:
        text = (
            f'"{names[magnitudes.argmax()]}" has a coordinate of magnitude {magnitudes.max():g}, '
            f"above the limit of {_MAX_COORDINATE:g}. Correct it."
        )
    else:
        length, width = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if width > 1e-3 * length and length > 1e-9:
            return True
        text = "the landmarks lie on one line. Check the x and y columns."
    record.add_problem(ProblemCode.DEGENERATE_SHAPE, text)
    return False

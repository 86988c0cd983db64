"""A study's mean image, and the region of its grid that is anatomy and not air."""

import json

import numpy as np
import xarray as xr
from scipy import ndimage

from qcnb.arrays import BoolArray
from qcnb.geometry import Similarity, rms_radius
from qcnb.registration.sampling import compute_hull_distance
from qcnb.registration.settings import MARGIN
from qcnb.study import get_mesh, get_reference_points

LANDMARK_MARGIN = 0.35
"""Without images, the tested margin around the landmarks' hull, in RMS radii: 15 mm on a head."""
_IMAGE_MARGIN = MARGIN - 0.15
"""The margin in which the image term has its full weight. Beyond it, the map mostly returns to
its fixed boundary, and mirrors differences further in; only the skin's edge still constrains it."""
_SKIN_DEPTH = 0.2
_AIR_LEVEL = 0.05
"""The air next to the skin is darker than this fraction of the mean image's range."""
_HULL_MARGIN = 0.05


def use_mean_image(study: xr.Dataset) -> xr.Dataset:
    """Return `study` with a mean of its images as `reference_film`, never one subject's image.

    A template is such a mean already, and like the result has the attribute `image_count`, the
    number of images that it averages. The result is for figures and tests, not for registration.
    """
    if "reference_film" not in study or "image_count" in study["reference_film"].attrs:
        return study
    rows = np.flatnonzero(study.variables["duplicate_of"].values == "")
    # Imported on demand: a study with a template does not need the registration.
    from qcnb import registration

    points = study.variables["points"].values
    ids = registration.select_template_sample({str(row): points[row] for row in rows})
    sample = study.isel(subject=sorted(map(int, ids)))
    settings = registration.Settings(**json.loads(study.attrs["settings"]))
    images = sample["film"].values
    samples, polarities = registration.compute_mean_image(
        registration.Reference(get_reference_points(study), settings),
        np.where(images > 0, images, np.float32(np.nan)),
        sample["displacement"].values,
        list(
            map(
                Similarity,
                sample["pose_scale"].values,
                sample["pose_shift"].values,
                strict=True,
            )
        ),
    )
    image_count = int(np.count_nonzero(polarities))
    return study.assign(reference_film=(("y", "x"), samples, {"image_count": image_count}))


def compute_anatomy_mask(study: xr.Dataset) -> BoolArray:
    """Return the vertices that were registered, except the air around the head.

    Air is what is dark outside the landmarks' hull, and all that lies beyond it. Without images
    the mask is the hull and a margin.
    """
    points, mesh = get_reference_points(study), get_mesh(study)
    radius = rms_radius(points)
    hull_distance = compute_hull_distance(mesh, points) / radius
    image = use_mean_image(study)["reference_film"].values if "reference_film" in study else np.nan
    if not (is_known := np.isfinite(image)).any():
        return hull_distance <= LANDMARK_MARGIN
    low, high = np.percentile(np.asarray(image)[is_known], [1, 99])
    is_inside = hull_distance <= _HULL_MARGIN
    is_dark = (image <= low + _AIR_LEVEL * (high - low)) & ~is_inside
    # Further out a filter or a head holder can be as bright as skin, so follow each line inwards.
    vertices = np.indices(mesh.shape)
    nearest = ndimage.distance_transform_edt(
        ~is_inside, return_distances=False, return_indices=True
    )
    is_air = is_dark.copy()
    for fraction in np.linspace(0, 1, round(MARGIN * radius / mesh.cell)):
        is_air |= is_dark[tuple(np.rint(vertices + fraction * (nearest - vertices)).astype(int))]
    is_skin = (
        ndimage.distance_transform_edt(~(is_air & is_known)) * mesh.cell <= _SKIN_DEPTH * radius
    )
    is_registered = is_known & ((hull_distance <= _IMAGE_MARGIN) | (is_skin & is_air.any()))
    mask = ndimage.binary_fill_holes((is_registered & ~is_air) | is_inside)
    return ndimage.median_filter(mask, 2 * round(0.03 * radius / mesh.cell) + 1)

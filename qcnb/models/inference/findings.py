"""The anatomical names of the differences that the tests found, as a table and as a sentence."""

import numpy as np
import pandas as pd
import xarray as xr

from qcnb.arrays import ComplexArray
from qcnb.cohort.schemes import SCHEMES, get_typical_shape
from qcnb.geometry import fit_similarity, rms_radius
from qcnb.study import get_mesh, get_reference_points

_REGIONS = {
    "the chin": "Pog Gn Me PogSoft",
    "the front of the lower jaw": "B",
    "the angle of the lower jaw": "Go",
    "the jaw joint": "Ar",
    "the front of the upper jaw": "A ANS",
    "the back of the hard palate": "PNS",
    "the upper lip": "UL",
    "the lower lip": "LL",
    "the base of the nose": "Sn",
    "the incisor region": "UI LI",
    "the bridge of the nose": "N",
    "the rim of the orbit": "Or",
    "the ear canal": "Po",
    "the cranial base": "S Ba",
    "the hyoid bone": "H",
    "the tip of the tongue": "Tant",
    "the soft palate": "u1",
    "the base of the tongue": "Va",
    "the pharynx": "Phw ph1 ph2",
}
_REGION_BY_LANDMARK = {name: region for region, names in _REGIONS.items() for name in names.split()}
_FULL_NAMES = {
    name: definition.partition(":")[0]
    for scheme in SCHEMES.values()
    for name, definition in scheme.definitions.items()
}
_UNLOCATABLE = ("Tant",)
"""The tongue's tip lies on the incisors in projection, so a position does not identify it."""
_NAMING_DISTANCE = 0.2
"""In RMS radii, 9 mm on a head: an untraced point is named only this near to known anatomy."""
_MIN_RELATIVE_DISTANCE = 0.4
_MAX_REGIONS = 2


def get_full_name(landmark: str, scheme: str) -> str:
    """Return "Pogonion" for "Pog". Outside a scheme a label has no known meaning, and is kept."""
    return _FULL_NAMES.get(landmark, landmark) if scheme else landmark


def locate_differences(
    study: xr.Dataset, landmarks: pd.DataFrame, displacements: xr.Dataset
) -> pd.DataFrame:
    """Name the anatomy with the largest significant differences in position.

    Parameters
    ----------
    study : xarray.Dataset
    landmarks : pandas.DataFrame
        The result of `compare_shapes`.
    displacements : xarray.Dataset
        The result of `compare_displacements`. It is used only if the study has images.

    Returns
    -------
    pandas.DataFrame
        At most two traced and two untraced regions, largest first, each with at least 40% of the
        largest `distance`: `region`, `landmark` ("" if the region is untraced), `dx`, `dy`,
        `distance`, `p_value`, and the mean control's `x` and `y`.
    """
    scheme = study.attrs["scheme"]
    traced = landmarks.reset_index()
    traced["region"] = [
        _REGION_BY_LANDMARK[name] if scheme and name in _REGION_BY_LANDMARK else f"landmark {name}"
        for name in landmarks.index
    ]
    table = traced[traced["significant"]].sort_values("distance", ascending=False)
    if "reference_film" in study and displacements["significant"].any():
        # Ranked by T², because tissue next to a landmark moves far by interpolation alone.
        untraced = _name_vertices(study, landmarks.index, displacements)
        untraced = untraced.sort_values("t_squared", ascending=False)
        table = pd.concat([table, untraced[~untraced["region"].isin(traced["region"])]])
    table = table[table["distance"] >= _MIN_RELATIVE_DISTANCE * table["distance"].max()]
    table = table.drop_duplicates("region")
    table = table.groupby(table["landmark"].to_numpy() == "").head(_MAX_REGIONS)
    columns = ["region", "landmark", "dx", "dy", "distance", "p_value", "x", "y"]
    return table[columns].sort_values("distance", ascending=False, ignore_index=True)


def describe_differences(study: xr.Dataset, landmarks: pd.DataFrame, regions: pd.DataFrame) -> str:
    """Return the `regions` of `locate_differences` as a sentence, with directions and sizes.

    Parameters
    ----------
    study : xarray.Dataset
    landmarks : pandas.DataFrame
        The result of `compare_shapes`.
    regions : pandas.DataFrame
        The result of `locate_differences`.

    Returns
    -------
    str
    """
    attrs, scheme = landmarks.attrs, study.attrs["scheme"]
    low, high = attrs["contrast"]
    if attrs["collinear"]:
        return f"No difference in shape can be attributed to being {high} rather than {low}."
    if regions.empty:
        return f"No part of the anatomy lies significantly elsewhere in {high} than in {low}."
    clauses: dict[bool, list[str]] = {True: [], False: []}
    for row in regions.to_dict("records"):
        amount = f"{row['distance']:.1f}{' mm' if attrs['unit'] == 'mm' else attrs['unit']}"
        region, name = row["region"], get_full_name(row["landmark"], scheme)
        if name.lower() not in region.lower():
            region += f" ({name[0].lower()}{name[1:]})"
        clause = f"{region} lies {amount} {_name_direction(row['dx'], row['dy'], scheme)}"
        clauses[bool(row["landmark"])].append(clause)
    traced, untraced = (", and ".join(clauses[is_traced]) for is_traced in (True, False))
    inferred = f"judging by the images, without a landmark there, {untraced}" if untraced else ""
    listing = "; ".join(filter(None, [traced, inferred]))
    return f"{'At' if attrs['outcome'] else 'In'} {high}, compared with {low}, {listing}."


def _name_direction(dx: float, dy: float, scheme: str) -> str:
    left, right = ("back", "forward") if scheme else ("left", "right")
    components = {
        f"further {right if dx > 0 else left}": abs(dx),
        "lower" if dy > 0 else "higher": abs(dy),
    }
    return " and ".join(
        name for name, size in components.items() if size >= 0.45 * np.hypot(dx, dy)
    )


def _name_vertices(study: xr.Dataset, traced: pd.Index, displacements: xr.Dataset) -> pd.DataFrame:
    """Return a row for each significant vertex that can be named, with its `region`."""
    points, mask = get_reference_points(study), displacements["significant"].values
    vertices, radius = get_mesh(study).vertices[mask], rms_radius(points)
    difference = displacements["difference"].values[mask]
    positions = vertices + displacements["control"].values[mask]
    table = pd.DataFrame(
        {"landmark": "", "dx": difference.real, "dy": difference.imag, "distance": abs(difference)}
        | {
            "p_value": displacements["p_value"].values[mask],
            "x": positions.real,
            "y": positions.imag,
        }
    )
    table["t_squared"] = displacements["t_squared"].values[mask]
    if study.attrs["scheme"] and set(traced) <= _REGION_BY_LANDMARK.keys():
        names = [name for name in _REGION_BY_LANDMARK if name in traced or name not in _UNLOCATABLE]
        distances = np.abs(vertices[:, None] - _predict_positions(names, list(traced), points))
        table["region"] = np.array([_REGION_BY_LANDMARK[name] for name in names])[
            distances.argmin(1)
        ]
        is_near = distances <= _NAMING_DISTANCE * radius
        # Next to a traced landmark, the map only interpolates that landmark's own difference.
        return table[is_near.any(axis=1) & ~is_near[:, np.isin(names, traced)].any(axis=1)]
    # Without a scheme, only the peak can be described, and only by its nearest landmark.
    peak = int(table["distance"].argmax())
    distances = np.abs(points - vertices[peak])
    peak_row = table.iloc[[peak]].assign(region=f"the area nearest to {traced[distances.argmin()]}")
    return peak_row if distances.min() > _NAMING_DISTANCE * radius else peak_row[:0]


def _predict_positions(names: list[str], traced: list[str], points: ComplexArray) -> ComplexArray:
    """Return where a typical head has `names`, given the `points` of its `traced` landmarks."""
    typical, known = np.array(get_typical_shape(names)), np.array(get_typical_shape(traced))
    pose = fit_similarity(known, points)
    weights = 1 / (np.abs(typical[:, None] - known) ** 2 + 1e-6)
    return pose(typical) + weights @ (points - pose(known)) / weights.sum(axis=1)

"""Agreement between two tracings of the same images."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from qcnb.arrays import ComplexArray, FloatArray
from qcnb.cohort import Cohort, Subject
from qcnb.errors import InputError, format_list
from qcnb.geometry import as_complex, procrustes
from qcnb.io.images import ImageFile
from qcnb.models.features.cephalometry import MEASUREMENTS
from qcnb.models.inference.findings import get_full_name

_MIN_SUBJECTS = _MIN_LANDMARKS = 3
_MAX_RELATIVE_DISTANCE = 0.5
"""In RMS radii. A subject's tracings that are further apart are not of the same image."""


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """The result of `measure_agreement`. Every difference is the second tracing minus the first.

    Attributes
    ----------
    landmarks : pandas.DataFrame
        By landmark: the mean `distance` and its `sd`; the systematic offset `dx` (positive
        forward), `dy` (positive down) and its length `offset`; and the mean position `x`, `y`.
    measurements : pandas.DataFrame
        By measurement: `unit`; `icc`, which is ICC(2,1), and its 95% interval `icc_low` to
        `icc_high`; the `bias`, and the Bland-Altman `lower_limit` and `upper_limit`.
    values : pandas.DataFrame
        By subject, each measurement under "a" and under "b".
    tracing_variance : float
        The fraction of shape variance that is due to tracing, from a Procrustes ANOVA.
    systematic_variance : float
        The part of `tracing_variance` that is the same in all subjects.
    unit : str
        The unit of length: "mm" if every subject has a scale, else "px".
    scheme : str
        The landmark scheme, or "".
    notes : tuple of str
        The subjects and landmarks that were not compared.
    synthetic : bool
        Whether either cohort is synthetic.
    """

    landmarks: pd.DataFrame
    measurements: pd.DataFrame
    values: pd.DataFrame
    tracing_variance: float
    systematic_variance: float
    unit: str
    scheme: str
    notes: tuple[str, ...]
    synthetic: bool

    @property
    def summary(self) -> str:
        """The main findings as text."""
        landmark = str(self.landmarks["distance"].idxmax())
        largest, name = self.landmarks.loc[landmark], get_full_name(landmark, self.scheme)
        name = f"{name[0].lower()}{name[1:]} ({landmark})" if name != landmark else landmark
        sentences = [
            f"In {len(self.values)} {'synthetic ' if self.synthetic else ''}subjects the tracings "
            f"lie {self.landmarks['distance'].mean():.1f} {self.unit} apart on average.",
            f"They differ most at {name}: by {largest['distance']:.1f} {self.unit}, with a "
            f"systematic offset of {largest['offset']:.1f} {self.unit}.",
            f"Tracing accounts for {self.tracing_variance:.0%} of the variance in shape.",
        ]
        if len(icc := self.measurements["icc"].dropna()):
            sentences.append(f"The lowest ICC is {icc.min():.2f}, for {icc.idxmin()}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return the tables by row, and the other results, as JSON types. NaN becomes None."""
        tables = {"landmarks": self.landmarks, "measurements": self.measurements}
        names = "tracing_variance", "systematic_variance", "unit", "summary", "synthetic"
        output = {name: json.loads(table.to_json(orient="index")) for name, table in tables.items()}
        output |= {name: getattr(self, name) for name in names}
        return output | {"subject_count": len(self.values)}

    def __repr__(self) -> str:
        landmarks = self.landmarks.drop(columns=["x", "y"]).sort_values("distance", ascending=False)
        tables = [landmarks.rename_axis(f"landmark ({self.unit})"), self.measurements]
        texts = [
            table.reset_index().to_string(index=False, float_format="{:z.2f}".format)
            for table in tables
            if len(table)
        ]
        return "\n\n".join([self.summary.replace(". ", ".\n"), *texts])


def measure_agreement(cohort_a: Cohort, cohort_b: Cohort) -> Agreement:
    """Compare two tracings of the same images: two people's, or a person's and the detector's.

    Parameters
    ----------
    cohort_a, cohort_b : Cohort
        From `read_cohort`. They are matched by subject id and landmark name, and compared in each
        image's own coordinates. A scale in either cohort serves both.

    Returns
    -------
    Agreement

    Examples
    --------
    >>> import qcnb
    >>> cohort = qcnb.demo_cohort(controls=3, cases=3)
    >>> float(measure_agreement(cohort, cohort).measurements["icc"].min().round(6))
    1.0
    """
    ids, names, points, notes = _match_cohorts(cohort_a, cohort_b)
    scales = np.array(
        [[cohort[each].mm_per_pixel for each in ids] for cohort in (cohort_a, cohort_b)]
    )
    scales = np.where(np.isnan(scales[0]), scales[1], scales[0])
    unit = "mm" if np.isfinite(scales).all() else "px"
    if unit == "mm":
        points = points * scales[:, None]
    differences = points[1] - points[0]
    offsets, distances = differences.mean(axis=0), np.abs(differences)
    positions = (points - points.mean(axis=2, keepdims=True)).mean(axis=(0, 1))
    landmarks = pd.DataFrame(
        {"distance": distances.mean(axis=0), "sd": distances.std(axis=0, ddof=1)}
        | {"dx": offsets.real, "dy": offsets.imag, "offset": np.abs(offsets)}
        | {"x": positions.real, "y": positions.imag},
        pd.Index(names, name="landmark"),
    )
    scheme = cohort_a.scheme or cohort_b.scheme
    points_by_name = dict(zip(names, np.moveaxis(points, 2, 0), strict=True)) if scheme else {}
    measurements, values = _compare_measurements(points_by_name, ids, unit)
    matched = ~np.isin(names, [*cohort_a.unmatched, *cohort_b.unmatched])
    return Agreement(
        landmarks,
        measurements,
        values,
        *_partition_shape_variance(points[..., matched]),
        unit=unit,
        scheme=scheme,
        notes=notes,
        synthetic=cohort_a.synthetic or cohort_b.synthetic,
    )


def compute_icc(ratings: FloatArray) -> tuple[float, float, float]:
    """Return Shrout and Fleiss's ICC(2,1) of (target, rater) `ratings`, and its 95% interval."""
    n, k = ratings.shape
    targets, raters, error = _compute_mean_squares(ratings)
    with np.errstate(invalid="ignore", divide="ignore"):
        icc = (targets - error) / (targets + (k - 1) * error + k * (raters - error) / n)
        if not icc < 1 - 1e-12:  # Perfect agreement, or NaN for constant ratings.
            return float(icc), float(icc), float(icc)
        # Satterthwaite's degrees of freedom for the denominator.
        a, b = k * icc * raters, (n * (1 + (k - 1) * icc) - k * icc) * error
        freedom = (k - 1) * (n - 1) * (a + b) ** 2 / ((n - 1) * a**2 + b**2)
        quantiles = special.fdtri(n - 1, freedom, [0.975, 0.025])
        rest = k * raters + (k * n - k - n) * error
        low, high = n * (targets - quantiles * error) / (quantiles * rest + n * targets)
    return float(icc), float(low), float(high)


def _compute_mean_squares(ratings: FloatArray | ComplexArray) -> FloatArray:
    """Return the two-way ANOVA's target, rater and error mean squares, summed over further axes."""
    n, k = ratings.shape[:2]
    centred = ratings - ratings.mean(axis=(0, 1))
    targets, raters = centred.mean(axis=1, keepdims=True), centred.mean(axis=0, keepdims=True)
    squares = [np.sum(np.abs(each) ** 2) for each in (targets, raters, centred - targets - raters)]
    return np.multiply(squares, [k / (n - 1), n / (k - 1), 1 / ((n - 1) * (k - 1))])


def _partition_shape_variance(points: ComplexArray) -> tuple[float, float]:
    """Return the fractions of variance due to all tracing error, and to the tracers' offset."""
    shapes = procrustes(np.concatenate(points))[0].reshape(points.shape).swapaxes(0, 1)
    subjects, tracers, error = _compute_mean_squares(shapes)
    systematic = max(tracers - error, 0) / len(shapes)
    total = max(subjects - error, 0) / 2 + systematic + error or 1
    return float((systematic + error) / total), float(systematic / total)


def _compare_measurements(
    points: dict[str, ComplexArray], ids: list[str], length_unit: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the agreement of each measurement that `points` allow, and its values."""
    rows, values = {}, {}
    for name, (formula, landmarks, unit) in MEASUREMENTS.items():
        if points.keys() >= set(landmarks):
            with np.errstate(invalid="ignore"):  # Coincident points give NaN.
                ratings = formula(*(points[landmark] for landmark in landmarks))
            values[name, "a"], values[name, "b"] = ratings
            a, b = ratings = ratings[:, np.isfinite(ratings).all(axis=0)]
            bias, margin = np.mean(b - a), 1.96 * np.std(b - a, ddof=1)
            limits = bias - margin, bias + margin
            rows[name] = unit.replace("length", length_unit), *compute_icc(ratings.T), bias, *limits
    columns = ["unit", "icc", "icc_low", "icc_high", "bias", "lower_limit", "upper_limit"]
    table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("measurement")
    return table, pd.DataFrame(values, pd.Index(ids, name="subject"))


def _match_cohorts(
    a: Cohort, b: Cohort
) -> tuple[list[str], list[str], ComplexArray, tuple[str, ...]]:
    """Return the shared ids and names, the (cohort, subject, landmark) points, and notes."""
    if not isinstance(a, Cohort) or not isinstance(b, Cohort):
        raise InputError("cohort_a and cohort_b must be cohorts, from qcnb.read_cohort.")
    notes = []

    def intersect(kind: str, first: list[str], second: list[str], min_count: int) -> list[str]:
        common = set(first) & set(second)
        if len(common) < min_count:
            raise InputError(
                f"The cohorts share {len(common)} {kind}(s), and at least {min_count} are needed. "
                f"The first has {format_list(first)}; the second has {format_list(second)}. Give "
                f"each {kind} the same name in both."
            )
        if others := [name for name in first + second if name not in common]:
            notes.append(f"In one cohort only, and not compared: {kind} {format_list(others)}.")
        return [name for name in first if name in common]

    ids = intersect("subject", [each.id for each in a], [each.id for each in b], _MIN_SUBJECTS)
    names = intersect("landmark", list(a.landmarks), list(b.landmarks), _MIN_LANDMARKS)
    points = np.array(
        [
            np.array([_get_image_points(cohort[each]) for each in ids])[
                :, [cohort.landmarks.index(name) for name in names]
            ]
            for cohort in (a, b)
        ]
    )
    is_mirrored = np.array([a[each].mirrored for each in ids])[:, None]
    points = np.where(is_mirrored, -points.conj(), points)
    distances = np.median(np.abs(points[1] - points[0]), axis=1) / points[0].std(axis=1)
    if (is_apart := ~(distances <= _MAX_RELATIVE_DISTANCE)).any():
        raise InputError(
            f"The two tracings of subject(s) {format_list(np.array(ids)[is_apart])} are incomplete "
            f"or lie over {_MAX_RELATIVE_DISTANCE} RMS radii apart. Both must be of the same "
            "image, in the same unit, and with the same origin and y axis."
        )
    is_original = np.array([a[each].duplicate_of not in ids for each in ids])
    if not is_original.all():
        notes.append(f"Duplicate images, not compared: {format_list(np.array(ids)[~is_original])}.")
    return np.array(ids)[is_original].tolist(), names, points[:, is_original], tuple(notes)


def _get_image_points(subject: Subject) -> ComplexArray:
    """Return the subject's points as x + iy, without the mirroring that `read_cohort` applied."""
    points = as_complex(subject.points)
    if not subject.mirrored:
        return points
    return (subject.film.shape[1] - 1 if isinstance(subject.film, ImageFile) else 0) - points.conj()

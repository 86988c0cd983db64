"""The self-contained HTML report of a study's results."""

import json
import platform
from importlib.metadata import version
from inspect import unwrap
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import qcnb
from qcnb import models
from qcnb.errors import InputError
from qcnb.figures import prediction, regions, results
from qcnb.figures.backdrop import get_backdrop_scale
from qcnb.figures.morph import morph_figure
from qcnb.figures.report.shell import Table, write_page
from qcnb.figures.report.tables import (
    build_report_tables,
    get_adjustment_covariates,
    get_subject_statuses,
)
from qcnb.figures.shapes import modes_figure
from qcnb.io.output import PathLike, check_output
from qcnb.models import Comparison, window_vertices
from qcnb.models.covariates import get_oahi
from qcnb.models.inference.anatomy import use_mean_image
from qcnb.models.model_file import MIN_ANONYMOUS_IMAGE_COUNT
from qcnb.models.sample import get_scored_sample
from qcnb.models.validation.confounding import EQUIVALENCE_MARGIN
from qcnb.progress import Progress
from qcnb.study import (
    get_matched_mask,
    get_matched_names,
    get_mesh,
    get_quality_table,
    normalize_study,
)

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "xarray", "plotly")
_IDENTIFYING_VARIABLES = ("subject", "points", "reference_points")


def write_report(
    study: xr.Dataset,
    comparison: Comparison,
    path: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write the results atomically as one HTML file that works offline.

    Parameters
    ----------
    study : xarray.Dataset
        The registered cohort.
    comparison : Comparison
        The result of `qcnb.compare` for `study`. Its groups are used, so `oahi_cutoff` applies.
    path : str or path-like
        The output file.
    overwrite : bool
        Replace the file if it exists.
    progress : callable, optional
        Called with ``(done, total)``. Raise an exception in it to cancel.

    Raises
    ------
    InputError
        If `comparison` is not a comparison of `study`, or `path` exists and `overwrite` is false.

    Examples
    --------
    >>> write_report(study, qcnb.compare(study), "report.html")  # doctest: +SKIP
    """
    check_output(path, overwrite=overwrite)
    if not isinstance(comparison, Comparison):
        raise InputError('A report needs qcnb.compare(study); for one model, add ["field"].')
    study, variables = normalize_study(study), comparison.study.variables
    if not all(study.variables[name].equals(variables[name]) for name in _IDENTIFYING_VARIABLES):
        raise InputError(
            "The comparison is of another study. Pass qcnb.compare(study) of this one."
        )
    seed, covariates = comparison.headline.settings["seed"], get_adjustment_covariates(comparison)

    def report_percent(done: int) -> None:
        if progress:
            progress(done, 100)

    # Every figure is drawn from this study, which has no image of the reference subject.
    study = use_mean_image(comparison.study)
    report_percent(20)
    landmarks = models.compare_shapes(study, covariates, seed=seed)
    displacements = models.compare_displacements(study, covariates, seed=seed)
    measurements = models.compare_measurements(study, covariates, seed=seed)
    differences = models.difference_map(
        study,
        covariates,
        seed=seed,
        progress=lambda done, total: report_percent(40 + 30 * done // total),
    )
    weights = models.weight_map(comparison.study) if "field" in comparison else None
    modes = models.compute_shape_modes(study)
    report_percent(85)

    plots: dict[str, tuple] = {
        "morph": (morph_figure, study, landmarks, displacements),
        "difference": (regions.difference_figure, study, differences),
        "modes": (modes_figure, modes),
        "models": (results.models_figure, comparison),
        "roc": (results.roc_figure, comparison),
        "scores": (results.scores_figure, comparison.headline),
        "registration": (results.quality_figure, study),
    }
    if comparison.combined:
        plots["added-value"] = (prediction.plot_added_value, comparison)
    if "paper" in comparison:
        plots["selection"] = (regions.selection_figure, study, comparison["paper"])
    if weights is not None:
        plots["weights"] = (regions.weight_figure, study, weights)
    figures = {name: unwrap(plot)(*arguments) for name, (plot, *arguments) in plots.items()}
    tables = build_report_tables(comparison, landmarks, measurements)
    mode_scores = modes["score"].to_pandas().add_prefix("mode_")
    tables["modes"] = Table(
        pd.concat([modes["group"].to_series(), mode_scores], axis=1).reset_index()
    )
    moved_regions = models.locate_differences(study, landmarks, displacements)
    report_percent(100)
    write_page(
        "report.html.j2",
        path,
        overwrite=overwrite,
        figures=figures,
        tables=tables,
        synthetic=bool(study.attrs["synthetic"]),
        **_describe_cohort(study),
        **_describe_results(comparison),
        finding=models.describe_differences(study, landmarks, moved_regions),
        linear_model=landmarks.attrs,
        stable_landmarks=landmarks.index[landmarks["stable"]].tolist(),
        region=_describe_region(differences),
        weights=None if weights is None else weights.attrs,
        versions={"qcnb": qcnb.__version__, "Python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
    )


def _describe_cohort(study: xr.Dataset) -> dict[str, Any]:
    """Return the template variables that describe the subjects and their registration."""
    sample, quality = get_scored_sample(study), get_quality_table(study)
    status, matched = get_subject_statuses(study), get_matched_mask(study)
    originals = quality["duplicate_of"]
    excluded = {
        reason: [
            f"{name} (same as {originals[name]})" if originals.get(name) else name for name in ids
        ]
        for reason, ids in status[status != "scored"].groupby(status, sort=False).groups.items()
    }
    image_count = study["reference_film"].attrs["image_count"] if "reference_film" in study else 0
    cell_mm = get_mesh(study).cell * get_backdrop_scale(study)
    return {
        "study": study.attrs,
        "has_images": "film" in study,
        "image_count": image_count,
        "shows_image": image_count >= MIN_ANONYMOUS_IMAGE_COUNT,
        "case_threshold": _find_case_threshold(study),
        "total": len(status),
        "controls": int(np.sum(~sample.is_case)),
        "cases": int(sample.is_case.sum()),
        "clusters": len(np.unique(sample.clusters)),
        "in_mm": sample.in_mm,
        "excluded": excluded,
        **{
            flag: quality.index[quality[flag].astype(bool)].tolist()
            for flag in ("mirrored", "inverted", "accepted")
        },
        "matched": study["landmark"].values[matched].tolist(),
        "unmatched": study["landmark"].values[~matched].tolist(),
        "quality": quality.query("not is_reference"),
        "registration": json.loads(study.attrs["settings"]),
        "grid": (study.sizes["x"], study.sizes["y"]),
        "cell_mm": cell_mm if np.isfinite(cell_mm) else None,
    }


def _describe_results(comparison: Comparison) -> dict[str, Any]:
    return {
        "comparison": comparison,
        "headline": comparison.headline,
        "model_labels": {model: result.label for model, result in comparison.items()},
        "sleep_index": "OAHI"
        if "oahi" in map(str.lower, map(str, comparison.study.variables))
        else "AHI",
        "held_out": not comparison.headline.folds.any(),
        "equivalence_margin": EQUIVALENCE_MARGIN,
        "top_windows": _get_top_windows(comparison) if "paper" in comparison else None,
    }


def _get_top_windows(comparison: Comparison) -> pd.Series:
    """Return the fraction of the paper model's selected vertices in each of the top 3 windows."""
    study, paper = comparison.study, comparison["paper"]
    fractions = np.asarray(paper.selection)[window_vertices(study, w=paper.settings["w"])]
    by_window = pd.Series(fractions.sum(axis=(1, 2)) / fractions.sum(), get_matched_names(study))
    return by_window[by_window > 0].nlargest(3)


def _find_case_threshold(study: xr.Dataset) -> dict[str, float] | None:
    """Return the controls' highest and the cases' lowest OAHI, if it separates the groups."""
    sample = get_scored_sample(study)
    oahi = pd.Series(get_oahi(study)[sample.rows])
    highest, lowest = oahi[~sample.is_case].max(), oahi[sample.is_case].min()
    return {"highest": highest, "lowest": lowest} if highest < lowest and not oahi.hasnans else None


def _describe_region(differences: xr.Dataset) -> dict[str, float]:
    """Return the significant fraction of the tested area, and the smallest p-value."""
    tested_count = differences["t_squared"].count().item()
    return {
        "fraction": differences["significant"].sum().item() / tested_count,
        "p": differences["p_value"].min().item(),
    }

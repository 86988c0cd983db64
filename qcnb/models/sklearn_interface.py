"""A study and a model as the arguments of scikit-learn's model selection."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.model_selection import PredefinedSplit

from qcnb.models.registry import DEFAULT_MODEL, MODELS, make_features, resolve_settings
from qcnb.models.validation.design import make_design


def for_sklearn(
    study: xr.Dataset,
    model: str = DEFAULT_MODEL,
    *,
    return_groups: bool = False,
    as_frame: bool = False,
    **settings: Any,
) -> tuple[Any, ...]:
    """Return a model as an unfitted Pipeline, with the data of the scored subjects.

    Parameters
    ----------
    study : xarray.Dataset
    model, **settings
        As in `qcnb.evaluate`.
    return_groups : bool
        Also return `groups` and `cv`. Without them a splitter cannot keep a cluster in one fold,
        so X and y then hold only the first control and the first case of each cluster, and a
        warning says so.
    as_frame : bool
        Return X as a DataFrame with feature names and y as a Series, both indexed by subject.

    Returns
    -------
    pipeline : sklearn.pipeline.Pipeline
        With `alpha` and `k` given, the paper's steps are "windows", "index", "select" and
        "threshold"; otherwise "windows" and "search".
    X : ndarray of float
        (subject, feature).
    y : ndarray of bool
        True for a case.
    groups : ndarray of int
        With `return_groups`: a label for each subject, equal within a cluster.
    cv : sklearn.model_selection.PredefinedSplit
        With `return_groups`: the folds of the first repeat of `qcnb.evaluate`.

    Examples
    --------
    >>> import qcnb
    >>> from sklearn.model_selection import cross_val_score
    >>> study = qcnb.demo_study()
    >>> pipeline, X, y, groups, cv = for_sklearn(study, "procrustes", return_groups=True)
    >>> cross_val_score(pipeline, X, y, cv=cv).shape
    (10,)
    """
    design = make_design(study, repeats=1, seed=0)
    sample, features = design.sample, make_features(study, model, resolve_settings(model, settings))
    indices = np.arange(len(sample.rows))
    if not return_groups:
        indices = np.sort(np.unique(2 * sample.clusters + sample.is_case, return_index=True)[1])
        if len(np.unique(sample.clusters)) < len(sample.rows):
            warnings.warn(
                "The study has clusters, and a cluster split across folds leaks. X and y hold at "
                f"most one control and one case of each: {len(indices)} of {len(sample.rows)} "
                "subjects. To use all of them, call pipeline, X, y, groups, cv = for_sklearn(..., "
                "return_groups=True) and pass cv=cv.",
                stacklevel=2,
            )
    X: Any = features.compute_matrix(study, sample.rows[indices], in_mm=sample.in_mm)
    y: Any = sample.is_case[indices]
    if as_frame:
        subjects = pd.Index(sample.ids[indices], name="subject")
        X = pd.DataFrame(X, subjects, features.get_column_names())
        y = pd.Series(y, subjects, name="is_case")
    pipeline = MODELS[model].build_pipeline(features)
    if return_groups:
        return pipeline, X, y, sample.clusters, PredefinedSplit(design.folds[0])
    return pipeline, X, y

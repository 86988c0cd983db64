"""The registry of models: everything that depends on a model's name is defined here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, override

import xarray as xr

from qcnb.arrays import FloatArray, IndexArray
from qcnb.errors import InputError
from qcnb.models import pipelines, regression_rules
from qcnb.models.features.feature_sets import (
    FeatureSet,
    FieldFeatures,
    LandmarkFeatures,
    MeasurementFeatures,
    WindowFeatures,
)
from qcnb.models.paper import search
from qcnb.models.rules import Fitter, LinearRule, PaperRule

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """The definition of a linear model. Every model weighs the two groups equally.

    Attributes
    ----------
    label, description : str
        A readable name, and the features and classifier in one line.
    feature_set : type
        The `FeatureSet`, which computes X and names its columns and their regions.
    build_pipeline : callable
        Returns the unfitted scikit-learn Pipeline for an instance of `feature_set`.
    rule_type : type
        The fitted form, whose arrays a model file stores.
    default_settings : dict
    check_settings : callable
        Validates complete settings and returns them.
    make_regressor : callable or None
        Returns the fitter for a continuous outcome, given the feature set and X.
    """

    label: str
    description: str
    feature_set: type[FeatureSet] = field(repr=False)
    build_pipeline: Callable[[Any], "Pipeline"] = field(repr=False)
    rule_type: type[LinearRule | PaperRule] = field(default=LinearRule, repr=False)
    default_settings: dict[str, Any] = field(default_factory=dict, repr=False)
    check_settings: Callable[[dict[str, Any]], dict[str, Any]] = field(default=dict, repr=False)
    make_regressor: Callable[[Any, FloatArray], Fitter] | None = field(default=None, repr=False)

    def make_fitter(
        self, features: FeatureSet, X: FloatArray, clusters: IndexArray, seed: int
    ) -> Fitter:
        """Return a function that fits the model to any rows of `X`."""
        return partial(pipelines.fit_linear_rule, self.build_pipeline(features), X)

    def __str__(self) -> str:
        return self.description


class PaperSpec(ModelSpec):
    """The paper's model. It bypasses its Pipeline, to convert μ to polar form only once."""

    @override
    def make_fitter(
        self, features: FeatureSet, X: FloatArray, clusters: IndexArray, seed: int
    ) -> Fitter:
        polar = search.PolarFeatures(X, len(features.measurements))
        return partial(search.fit_paper_rule, polar, clusters, features.settings, seed)


MODELS = {
    "paper": PaperSpec(
        "Published rule",
        "The paper's rule: deformation index in windows, bagged t-test, distance threshold",
        WindowFeatures,
        pipelines.build_paper_pipeline,
        PaperRule,
        search.DEFAULT_SETTINGS,
        search.check_settings,
    ),
    "conventional": ModelSpec(
        "Measurements",
        "Cephalometric measurements and a linear SVM",
        MeasurementFeatures,
        pipelines.build_svm_pipeline,
        make_regressor=regression_rules.make_measurement_regressor,
    ),
    "conventional_top10": ModelSpec(
        "Top 10 measurements",
        "The best ten cephalometric measurements and a linear SVM",
        MeasurementFeatures,
        partial(pipelines.build_svm_pipeline, k=10),
        make_regressor=partial(regression_rules.make_measurement_regressor, k=10),
    ),
    "procrustes": ModelSpec(
        "Landmark shape",
        "Procrustes coordinates and shrinkage LDA",
        LandmarkFeatures,
        pipelines.build_procrustes_pipeline,
        make_regressor=regression_rules.make_landmark_regressor,
    ),
    "field": ModelSpec(
        "Deformation field",
        "A regularised linear model of the whole μ field, the area change and the landmarks",
        FieldFeatures,
        pipelines.build_field_pipeline,
        make_regressor=regression_rules.make_field_regressor,
    ),
}
DEFAULT_MODEL = "field"


def get_model_spec(model: str) -> ModelSpec:
    """Return ``MODELS[model]``. Raise `InputError` for an unknown name."""
    if model not in MODELS:
        raise InputError(f'There is no model "{model}". Choose one of {", ".join(MODELS)}.')
    return MODELS[model]


def get_regressor_factory(model: str) -> Callable[[Any, FloatArray], Fitter]:
    """Return `make_regressor` of `model`. Raise `InputError` if it can only classify."""
    if (factory := get_model_spec(model).make_regressor) is None:
        names = ", ".join(name for name, spec in MODELS.items() if spec.make_regressor)
        raise InputError(
            f"The {model} model only classifies. For an outcome, choose one of {names}."
        )
    return factory


def resolve_settings(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` validated, and completed with the defaults of `model`."""
    spec = get_model_spec(model)
    if unknown := [name for name in settings if name not in spec.default_settings]:
        raise InputError(
            f"The {model} model has no setting {', '.join(unknown)}. "
            f"Only the paper model has settings: {', '.join(search.DEFAULT_SETTINGS)}."
        )
    return spec.check_settings(spec.default_settings | settings)


def get_unavailable_reason(study: xr.Dataset, model: str) -> str:
    """Return why the landmarks of a study do not allow a model.

    Parameters
    ----------
    study : xarray.Dataset
    model : str
        A key of `MODELS`.

    Returns
    -------
    str
        The reason and its remedy; empty if the model is available.
    """
    return get_model_spec(model).feature_set(study, {}).get_unavailable_reason()


def make_features(reference: xr.Dataset, model: str, settings: dict[str, Any]) -> FeatureSet:
    """Return the feature set of `model`. Raise `InputError` if the landmarks do not allow it."""
    features = get_model_spec(model).feature_set(reference, settings)
    if reason := features.get_unavailable_reason():
        raise InputError(reason)
    return features

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    PredefinedSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.utils.estimator_checks import check_estimator

import qcnb
from qcnb import InputError
from qcnb.models import MODELS, estimators, for_sklearn, weight_map
from qcnb.models.field import FieldClassifier, _estimate_block_variances


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {}) for model in MODELS if model != "paper"),
        ("paper", {"w": 3, "rho": 0.25}),
        ("paper", {"w": 3, "alpha": 0.7, "k": 20}),
    ],
)
def test_cross_val_predict_matches_evaluate(make_study, model, settings):
    study = make_study(8, 6, effect=1.5)
    result = qcnb.evaluate(study, model, repeats=1, **settings)
    pipeline, X, y = for_sklearn(study, model, **settings)
    predicted = cross_val_predict(clone(pipeline), X, y, cv=PredefinedSplit(result.folds[0]))
    np.testing.assert_array_equal(predicted, result.scores[0] > 0)


def test_grid_search_over_every_step(study):
    pipeline, X, y = for_sklearn(study, "paper", w=5, alpha=0.8, k=10)
    grid = {"windows__w": [1, 5], "index__alpha": [0.5, 1], "select__k": [3, 30]}
    search = GridSearchCV(pipeline, grid, cv=3, scoring="roc_auc", error_score="raise").fit(X, y)
    assert search.best_score_ > 0.9
    assert len(set(search.cv_results_["mean_test_score"])) > 3


@pytest.mark.parametrize(
    "labels", [("control", "case"), ("normal", "OSA"), ("Healthy", "apnea"), ("snorer", "OSA")]
)
@pytest.mark.parametrize(
    ("model", "settings"),
    [("field", {}), ("paper", {"alpha": 1, "k": 20}), ("paper", {"w": 3, "rho": 0.5, "k": 20})],
)
def test_text_labels_give_the_same_scores_as_booleans(study, model, settings, labels):
    pipeline, X, y = for_sklearn(study, model, **settings)
    text_y = np.array(labels)[y.astype(int)]
    fitted, expected = clone(pipeline).fit(X, text_y), pipeline.fit(X, y).decision_function(X)
    sign = 1 if fitted.classes_[1] == labels[1] else -1
    np.testing.assert_allclose(sign * fitted.decision_function(X), expected)
    np.testing.assert_array_equal(fitted.predict(X) == labels[1], expected > 0)
    assert get_scorer("roc_auc")(fitted, X, text_y) > 0.9


def test_unrecognised_labels_are_rejected_only_where_the_control_class_matters(study):
    pipeline, X, y = for_sklearn(study, "paper", alpha=1, k=20)
    with pytest.raises(InputError, match=r'"A", "B".*which are the controls'):
        pipeline.fit(X, np.where(y, "A", "B"))
    pipeline, X, y = for_sklearn(study, "field")
    predicted = clone(pipeline).fit(X, np.where(y, "A", "B")).predict(X)
    np.testing.assert_array_equal(predicted == "A", pipeline.fit(X, y).predict(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        estimators.Windows(1, width=1),
        estimators.DeformationIndex(),
        estimators.BaggedTTest(2),
        estimators.DistanceThreshold(),
        estimators.PaperSearch(0.8, 2),
        estimators.ProcrustesCoordinates(),
        FieldClassifier(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_checks_pass(estimator):
    """A check does not apply if its X lacks column pairs, or its labels do not name a control."""
    failures = {
        result["check_name"]: f"{result['exception']!r} {result['exception'].__cause__!r}"
        for result in check_estimator(estimator, on_fail=None)
        if result["status"] == "failed"
    }
    inapplicable = "pairs of columns", "which are the controls"
    assert not {name: e for name, e in failures.items() if not any(t in e for t in inapplicable)}


@pytest.fixture(scope="module")
def twice_imaged_noise(make_study):
    study = make_study(20, 20, size=12).isel(subject=[0, *np.repeat(np.arange(1, 41), 2)])
    order = [0, *(1 + np.random.default_rng(0).permutation(80))]
    study = study.assign_coords(cluster=("subject", study["subject"].values)).isel(subject=order)
    return study.assign_coords(subject=[f"{i:03}" for i in range(81)])


def test_for_sklearn_without_groups_does_not_leak_clusters(twice_imaged_noise):
    with pytest.warns(UserWarning, match="40 of 80 subjects"):
        pipeline, X, y = for_sklearn(twice_imaged_noise)
    assert cross_val_score(pipeline, X, y, cv=5).mean() < 0.7


def test_for_sklearn_splitter_keeps_clusters_in_one_fold(twice_imaged_noise):
    pipeline, X, y, groups, cv = for_sklearn(twice_imaged_noise, return_groups=True)
    assert len(X) == 80 and len(set(groups)) == 40
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in cv.split())
    expected = qcnb.evaluate(twice_imaged_noise, repeats=1).scores[0] > 0
    np.testing.assert_array_equal(cross_val_predict(pipeline, X, y, cv=cv), expected)


@pytest.mark.parametrize("model", MODELS)
def test_frame_has_unique_feature_names(study, model):
    _, X, y = for_sklearn(study, model, as_frame=True)
    np.testing.assert_array_equal(X, for_sklearn(study, model)[1])
    assert X.columns.is_unique and X.index[0] == y.index[0] == "001"


def test_feature_names_follow_the_paper_pipeline(study):
    pipeline, X, y = for_sklearn(study, "paper", w=3, alpha=1, k=2, as_frame=True)
    x, y_reference = study["reference_points"].sel(landmark="H").values
    mu = study["mu"].sel(x=x + 4, y=y_reference, method="nearest").values[1:]
    np.testing.assert_array_equal(X["mu_H_x+1_y+0_imag"], mu.imag)
    names = pipeline.set_params(windows__w=1).fit(X, y)[:-1].get_feature_names_out()
    assert "mu_H_x+0_y+0_index" in names and list(names[2:]) == ["MP-H", "H-Phw", "ph1-ph2"]


def test_procrustes_model_ignores_pose(study):
    pipeline, X, y = for_sklearn(study, "procrustes")
    assert isinstance(pipeline[-1], LinearDiscriminantAnalysis)
    posed = (X.view(complex) * np.linspace(0.5, 2j, len(X))[:, None] + 40).view(float)
    scores = pipeline.fit(X, y).decision_function(X)
    np.testing.assert_allclose(pipeline.decision_function(posed), scores, atol=1e-6)


def test_field_model_finds_an_effect_that_no_landmark_shows(make_study):
    study = make_study(30, 30, effect=1)
    study["points"] = make_study(30, 30, seed=2).points
    result = qcnb.evaluate(study, "field", repeats=1)
    assert result.accuracy > 0.85 > 0.7 > qcnb.evaluate(study, "procrustes", repeats=1).accuracy
    importance = weight_map(study).importance
    peak = importance[importance.argmax(...)]
    hyoid = study.reference_points.sel(landmark="H").values
    assert np.hypot(peak.x - hyoid[0], peak.y - hyoid[1]) < 14


def test_field_model_weights_landmarks_when_field_is_noise(make_study):
    study = make_study(30, 30, effect=4)
    study["mu"] = make_study(30, 30).mu
    result = qcnb.evaluate(study, "field", repeats=1)
    assert result.accuracy > 0.9
    assert result.tuned["field"].max() < 0.5


def test_marginal_likelihood_recovers_known_variances():
    rng = np.random.default_rng(0)
    blocks = rng.normal(0, 1 / 8, (2, 480, 64))
    target = blocks[0] @ rng.choice([-2, 2], 64) + rng.normal(size=480)
    signal_variance, noise_variance = _estimate_block_variances(
        blocks @ blocks.transpose(0, 2, 1), target
    )
    assert signal_variance == pytest.approx(4, rel=0.3)
    assert noise_variance < 0.2


def test_field_model_handles_constant_features():
    fitted = FieldClassifier(n_distances=1).fit(np.ones((10, 4)), np.arange(10) % 2)
    assert np.allclose(fitted.decision_function(np.ones((2, 4))), 0)

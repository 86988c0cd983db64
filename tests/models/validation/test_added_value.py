import json

import numpy as np
import pytest

import qcnb
from qcnb import InputError
from qcnb.models.validation.added_value import compute_inner_scores, stack_scores
from qcnb.models.validation.design import make_design
from qcnb.models.validation.evaluation import evaluate_model


def make_aged_study(make_study, seed, effect):
    """Cases are older, and shape depends on age. `effect` is a further difference in shape."""
    age = np.random.default_rng([seed, 1]).normal(9, 2, 121) + 2 * (np.arange(121) > 60)
    study = make_study(60, 60, size=6, seed=seed, effect=effect, age=age)
    study["points"][:, 5, 0] += age
    return study


def test_independent_effect_is_found_although_shape_does_not_beat_age(make_study):
    comparison = qcnb.compare(make_aged_study(make_study, 0, 2.5), ["procrustes"], repeats=2)
    row = comparison.added_value.loc["procrustes"]
    assert 0 < row["low"] < row["auc_gain"] < row["high"] and row["p_value"] < 0.05
    assert row["auc_gain"] == pytest.approx(row["auc"] - comparison["covariates"].auc)
    assert comparison.confounding == "partial" and "but shape adds" in comparison.verdict
    assert json.loads(json.dumps(comparison.to_dict()))["added_value"]["procrustes"] == dict(row)


def test_shape_that_only_reflects_age_adds_nothing(make_study):
    studies = (make_aged_study(make_study, seed, 0) for seed in range(5))
    comparisons = [qcnb.compare(study, ["procrustes"], repeats=1) for study in studies]
    assert np.mean([each.headline.auc for each in comparisons]) > 0.6
    assert abs(np.mean([each.added_value["auc_gain"] for each in comparisons])) < 0.04
    assert {each.confounding for each in comparisons} == {"confounded"}


@pytest.mark.parametrize("test", [None, 0.3])
def test_stacked_scores_do_not_depend_on_the_test_labels(make_study, test):
    design = make_design(make_study(30, 30, effect=2, size=6), repeats=1, seed=0, test=test)
    evaluation, fit, X = evaluate_model(design, "procrustes", {}, lambda: None)
    outer, is_tested = (evaluation.scores, evaluation.scores**2), design.folds[0] == 0

    def stack():
        inner = compute_inner_scores(design, fit, X)
        scores = stack_scores(design, outer, (inner, inner._replace(scores=inner.scores**2)))
        return scores[0, is_tested[design.test_mask]]

    expected = stack()
    design.target[is_tested] ^= True
    np.testing.assert_array_equal(stack(), expected)


def test_missing_covariates_are_counted_and_lose_no_subject(make_study):
    age, sex = np.linspace(6, 12, 41), np.resize(["F", "M", "F", ""], 41)
    age[[3, 30]] = np.nan
    comparison = qcnb.compare(make_study(size=6, age=age, sex=sex), ["procrustes"], repeats=1)
    assert comparison.missing == {"age": 2, "sex": 10}
    assert any("age 2, sex 10" in note for note in comparison.notes)
    assert np.isfinite(comparison.combined["procrustes"].scores).sum() == 40


def test_added_value_is_empty_without_covariates(study):
    table = qcnb.compare(study, ["procrustes"], repeats=1).added_value
    assert table.empty and "auc_gain" in table


@pytest.mark.parametrize(
    ("values", "test"), [(["North", "South"], "Site = north"), ([1.0, 2.0], {"site": 1})]
)
def test_column_value_selects_the_test_set(make_study, values, test):
    study = make_study(size=6, site=np.resize(values, 41))
    comparison = qcnb.compare(study, ["procrustes"], test=test)
    assert comparison.headline.ids.tolist() == [f"{i:03}" for i in range(2, 41, 2)]
    with pytest.raises(InputError, match=r'site "East". The values are'):
        qcnb.evaluate(study, test="site=East")


def test_results_do_not_depend_on_jobs(make_study):
    study = make_study(effect=1, size=12, age=np.linspace(6, 12, 41) % 1.3)
    serial, parallel = (
        qcnb.compare(study, ["field"], repeats=1, permutations=2, jobs=jobs) for jobs in (1, 2)
    )
    assert serial.to_dict() == parallel.to_dict()
    np.testing.assert_array_equal(serial["field"].scores, parallel["field"].scores)
    np.testing.assert_array_equal(serial["field"].null, parallel["field"].null)

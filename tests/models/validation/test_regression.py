import json

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

import qcnb
from qcnb import InputError


def make_outcome_study(make_study, seed=0):
    """log(1 + oahi) depends on age and on the height of H. No subject has a group."""
    rng = np.random.default_rng([seed, 1])
    age, height = rng.normal(9, 2, 81), rng.normal(0, 1, 81)
    oahi = np.expm1(np.maximum(1.5 + 0.6 * height + 0.15 * (age - 9) + rng.normal(0, 0.2, 81), 0))
    study = make_study(40, 40, size=12, seed=seed, age=age, oahi=oahi, noise=rng.normal(50, 5, 81))
    study["points"][:, 11, 1] += 5 * height
    return study.assign_coords(group=("subject", np.full(81, "")))


@pytest.fixture(scope="module")
def outcome_study(make_study):
    return make_outcome_study(make_study)


@pytest.mark.parametrize("model", ["field", "procrustes", "conventional", "conventional_top10"])
def test_metrics_match_scikit_learn(outcome_study, model):
    result = qcnb.evaluate_regression(outcome_study, "OAHI", model, covariates=["age"], repeats=1)
    observed, predicted = outcome_study["oahi"].values[1:], result.predictions["shape"][0]
    assert result.r2 == pytest.approx(r2_score(np.log1p(observed), predicted))
    error = mean_absolute_error(observed, np.expm1(predicted.clip(0)))
    assert result.mean_absolute_error == pytest.approx(error)
    assert result.intervals["r2"][0] < result.r2 < result.intervals["r2"][1]
    assert result.r2 > 0.3 and result.combined_r2 > result.covariates_r2 + 0.2
    assert "Shape adds" in result.verdict and "log(1 + oahi)" in result.verdict
    counts = np.histogram(observed, [0, 1, 5, 10, np.inf])[0]
    assert result.by_severity["subjects"].tolist() == counts.tolist()
    assert json.loads(json.dumps(result.to_dict()))["r2"] == result.r2


def test_unrelated_outcome_is_not_predicted_or_its_own_covariate(outcome_study):
    result = qcnb.evaluate_regression(outcome_study, "noise", repeats=1)
    assert result.covariates == ("age",) and max(result.r2, result.covariates_r2) < 0.05
    assert "does not clearly add" in result.verdict and "not transformed" in result.verdict
    assert result.by_severity["subjects"].tolist() == [20] * 4


def test_saved_outcome_model_predicts_and_validates(outcome_study, make_study, tmp_path):
    qcnb.save_model(qcnb.train(outcome_study, "procrustes", outcome="oahi"), tmp_path / "model.nc")
    model, new = qcnb.open_model(tmp_path / "model.nc"), make_outcome_study(make_study, seed=5)
    table = qcnb.predict(model, new)
    assert table["oahi"].between(table["low"], table["high"]).mean() > 0.85
    assert "log(1 + oahi)" in table.attrs["note"]
    expected = r2_score(np.log1p(table["oahi"]), table["score"])
    assert qcnb.validate_model(model, new).r2 == pytest.approx(expected) and expected > 0.3


def test_options_for_groups_are_rejected(outcome_study):
    with pytest.raises(InputError, match="paper model only classifies"):
        qcnb.evaluate_regression(outcome_study, "oahi", "paper")
    with pytest.raises(InputError, match="sensitivity cannot apply"):
        qcnb.train(outcome_study, outcome="oahi", sensitivity=0.9)

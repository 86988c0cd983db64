import json

import numpy as np
import pytest
import xarray as xr
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import qcnb
from qcnb import InputError


@pytest.fixture(scope="module")
def training_study(make_study):
    return make_study(40, 40, effect=2, size=6)


@pytest.fixture(scope="module")
def model(training_study):
    return qcnb.train(training_study, "procrustes", sensitivity=0.9)


@pytest.fixture
def new_study(make_study):
    return make_study(59, 30, effect=2, size=6, seed=9, sex=np.resize(["F", "M"], 90))


def test_metrics_match_scikit_learn(model, new_study):
    result, table = qcnb.validate_model(model, new_study), qcnb.predict(model, new_study)
    is_case, is_positive = new_study["group"].values == "case", table["prediction"] == "case"
    log_odds = logit(table[["probability"]].to_numpy())
    logistic = LogisticRegression(alpha=1e-9, tol=1e-9).fit(log_odds, is_case)
    expected = {
        "auc": metrics.roc_auc_score(is_case, table["score"]),
        "sensitivity": metrics.recall_score(is_case, is_positive),
        "specificity": metrics.recall_score(~is_case, ~is_positive),
        "ppv": metrics.precision_score(is_case, is_positive),
        "npv": metrics.precision_score(~is_case, ~is_positive),
        "brier_score": metrics.brier_score_loss(is_case, table["probability"]),
        "calibration_slope": logistic.coef_[0, 0],
    }
    output = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for name, value in expected.items():
        assert output[name] == getattr(result, name) == pytest.approx(value, rel=1e-4)
        assert result.intervals[name][0] <= output[name] <= result.intervals[name][1]
    counts = metrics.confusion_matrix(is_case, is_positive, labels=[True, False])
    np.testing.assert_array_equal(result.confusion_table, counts)
    female_auc = metrics.roc_auc_score(is_case[::2], table["score"][::2])
    assert result.subgroups.loc["sex: F", "auc"] == pytest.approx(female_auc)
    assert result.calibration_curve["subjects"].sum() == 90 and "33%" in repr(result)


def test_calibration_figure_shows_every_subject(model, new_study):
    results = (
        qcnb.validate_model(model, new_study),
        qcnb.evaluate(new_study, "procrustes", repeats=1),
    )
    for result in results:
        bins = qcnb.figures.prediction.plot_calibration(result).data[-1]
        assert np.dot(bins.y, bins.customdata) == pytest.approx(30)
        assert bins.x[0] < 0.3 and bins.y[0] < 0.3 and bins.x[-1] > 0.6 and bins.y[-1] > 0.6


def test_training_subjects_are_excluded_and_named(model, training_study, new_study):
    repeated = training_study.isel(subject=[5, 70]).assign_coords(subject=["x", "y"])
    new_study = new_study.drop_vars("sex")
    mixed = xr.concat([new_study, repeated], "subject", data_vars="minimal")
    result = qcnb.validate_model(model, mixed)
    assert result.auc == qcnb.validate_model(model, new_study).auc
    assert "Excluded 2 training subject(s) of this model: x" in result.notes[0]
    with pytest.raises(InputError, match=r"0 control\(s\).*Excluded 81 training"):
        qcnb.validate_model(model, training_study)


def test_small_common_offset_is_reported_but_another_prevalence_is_not(model, new_study):
    assert not qcnb.validate_model(model, new_study).is_shifted
    new_study["points"].loc[:, "Go"] += [1.2, 0]
    result, table = qcnb.validate_model(model, new_study), qcnb.predict(model, new_study)
    assert result.is_shifted and "unlike the training set: x of Go +" in result.batch_statement
    assert table["unusual"].mean() < 0.3 and "unlike the training set" in table.attrs["notes"][-1]


def test_model_without_calibration_keeps_its_calls_and_says_why(training_study, new_study):
    model = qcnb.train(training_study, "procrustes")
    released = model.drop_vars(["calibration_slope", "threshold", "training_summary"])
    table, result = qcnb.predict(released, new_study), qcnb.validate_model(released, new_study)
    assert table["prediction"].equals(qcnb.predict(model, new_study)["prediction"])
    assert table["probability"].isna().all() and "gives no probability" in table.attrs["note"]
    assert result.auc > 0.7 and result.to_dict()["brier_score"] is None

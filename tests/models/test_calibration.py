import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import qcnb
from qcnb import InputError
from qcnb.models import describe_privacy
from qcnb.models.calibration import find_threshold, fit_calibration, fit_logistic


def test_calibration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=200)
    is_case = rng.random(200) < expit(2 * scores - 1)
    fitted = fit_calibration(scores, is_case, None)
    expected = LogisticRegression(alpha=1e-9).fit(scores[:, None], is_case)
    np.testing.assert_allclose(fitted[:2], [expected.coef_[0, 0], expected.intercept_[0]], 0.02)
    assert fitted.prevalence == is_case.mean()


def test_inverted_scores_give_the_prevalence_and_separation_stays_finite():
    scores, is_case = np.linspace(-1, 1, 20), np.arange(20) >= 10
    assert expit(fit_calibration(-scores, is_case, 0.2).compute_log_odds(3)) == pytest.approx(0.2)
    assert 0 < fit_calibration(scores, is_case, None).calibration_slope < 30
    assert np.isnan(fit_logistic(scores[:, None], is_case.astype(float))).all()


def test_threshold_gives_the_expected_sensitivity_with_few_cases():
    thresholds = [find_threshold(row, 0.9) for row in np.random.default_rng(0).random((2000, 14))]
    assert 1 - np.mean(thresholds) == pytest.approx(0.9, abs=0.005)


def test_prevalence_and_sensitivity_are_stored_and_change_no_score(make_study, tmp_path):
    study, new = make_study(size=6, effect=2), make_study(size=6, effect=2, seed=9, site=["A"] * 41)
    default = qcnb.predict(qcnb.train(study, "procrustes"), new)
    model = qcnb.train(study, "procrustes", sensitivity=0.95, prevalence=0.1)
    qcnb.save_model(model, tmp_path / "model.nc")
    table = qcnb.predict(qcnb.open_model(tmp_path / "model.nc"), new)
    assert table["score"].equals(default["score"]) and set(table["site"]) == {"A"}
    np.testing.assert_allclose(
        logit(table["probability"]) - logit(default["probability"]), logit(0.1)
    )
    assert (table["prediction"] == "case").equals(table["score"] > float(model["threshold"]))
    assert float(model["threshold"]) < 0
    assert (
        "prevalence of 10%" in table.attrs["note"] and "sensitivity of 95%" in table.attrs["note"]
    )
    assert "prevalence of 50%, that of the training set" in default.attrs["note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 90}, "between 0 and 1"),
        ({"prevalence": np.nan}, "between 0 and 1"),
        ({"sensitivity": 0.99}, "at least 99 cases, and the study has 20"),
    ],
)
def test_impossible_targets_are_rejected(study, options, message):
    with pytest.raises(InputError, match=message):
        qcnb.train(study, **options)


@pytest.mark.parametrize(
    ("reference", "image_count", "expected"), [("000", 40, True), ("", 9, True), ("", 10, False)]
)
def test_model_with_a_recognisable_image_is_reported(study, reference, image_count, expected):
    image = ("y", "x"), np.zeros((24, 24)), {"image_count": image_count}
    study = study.assign(reference_film=image).assign_attrs(reference=reference)
    assert describe_privacy(study)[0] == expected

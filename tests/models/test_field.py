import tracemalloc

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from qcnb.models import field
from qcnb.models.field import FieldClassifier, FieldRegressor

PATCHES = np.ones((12, 12), bool)


def simulate_field(subject_count, seed=0):
    """Return two channels of noise, and a unit-variance signal from 3 x 3 patches of the first."""
    X = np.random.default_rng(seed).normal(size=(subject_count, 2, *PATCHES.shape))
    return X.reshape(subject_count, -1), X[:, 0, 4:7, 4:7].sum(axis=(1, 2)) / 3


@pytest.mark.parametrize("subject_count", [300, 1200])
def test_regressor_recovers_known_weights(subject_count):
    X, signal = simulate_field(subject_count)
    y = 10 + 3 * signal + np.random.default_rng(1).normal(size=subject_count)
    fitted = FieldRegressor(PATCHES).fit(X, y)
    expected = np.zeros((2, *PATCHES.shape))
    expected[0, 4:7, 4:7] = 1
    np.testing.assert_allclose(fitted.coef_, expected.ravel(), atol=0.25)
    assert fitted.intercept_ == pytest.approx(10, abs=0.2)


def test_batched_fit_agrees_with_exact_fit_on_rows_sorted_by_group(monkeypatch):
    (X, signal), (test_X, test_signal) = simulate_field(1100), simulate_field(1000, seed=1)
    X, is_case = X[signal.argsort()], np.sort(signal) > 0.5
    batched = FieldClassifier(PATCHES).fit(X, is_case)
    monkeypatch.setattr(field, "MAX_BATCH_SUBJECTS", len(X))
    exact = FieldClassifier(PATCHES).fit(X, is_case)
    scores = batched.decision_function(test_X), exact.decision_function(test_X)
    np.testing.assert_allclose(*scores, atol=0.15)
    assert batched.score(test_X, test_signal > 0.5) > 0.9


def test_fit_allocates_no_matrix_of_subjects_by_subjects():
    X, signal = simulate_field(5000)
    tracemalloc.start()
    try:
        FieldClassifier(PATCHES).fit(X, signal > 0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * len(X) ** 2


@pytest.mark.filterwarnings("ignore")
def test_regressor_passes_scikit_learn_checks():
    results = check_estimator(FieldRegressor(), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []

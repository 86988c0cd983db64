import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import qcnb
from qcnb import InputError
from qcnb.models import Tuner, bagged_t, best_cut, deformation_index, measurements, window_vertices
from qcnb.models.features import feature_sets
from qcnb.models.paper import search, tuning


def compute_min_p_value(controls, cases):
    tests = [stats.ttest_ind(np.delete(controls, i, 0), cases) for i in range(len(controls))]
    tests += [stats.ttest_ind(controls, np.delete(cases, i, 0)) for i in range(len(cases))]
    return np.min([test.pvalue for test in tests], axis=0)


def find_cut_exhaustively(d, is_case):
    values = np.unique(d)
    cuts, gaps = (values[1:] + values[:-1]) / 2, np.diff(values)
    accuracies = [np.mean(d[is_case] > cut) + np.mean(d[~is_case] < cut) for cut in cuts]
    return max(zip(np.round(accuracies, 9), gaps, -cuts, strict=True))[2] * -1


@given(st.integers(0, 1000), st.integers(3, 9), st.integers(3, 9))
def test_bagged_t_equals_a_leave_one_out_loop_over_scipy(seed, n_controls, n_cases):
    rng = np.random.default_rng(seed)
    controls, cases = rng.standard_t(2, (n_controls, 40)), rng.standard_t(2, (n_cases, 40)) + 1
    p = 2 * stats.t.sf(bagged_t(controls, cases), n_controls + n_cases - 3)
    np.testing.assert_allclose(p, compute_min_p_value(controls, cases), rtol=1e-7)


def test_constant_columns_rank_last_and_perfect_ones_first():
    controls = np.array([[1, 0, 0.1], [1, 0, 0.3], [1, 0, 0.2]], "f4")
    cases = np.array([[1, 1, 0.4], [1, 1, 0.6], [1, 1, 0.3]], "f4")
    constant, perfect, ordinary = bagged_t(controls, cases)
    assert constant == 0 < ordinary < perfect


@given(st.integers(0, 1000), st.sampled_from(["f4", "f8"]))
def test_best_cut_matches_exhaustive_search_with_ties(seed, dtype):
    rng = np.random.default_rng(seed)
    d, is_case = rng.integers(0, 12, (4, 17)).astype(dtype), rng.permutation(17) < 5
    expected = [find_cut_exhaustively(row, is_case) for row in d]
    assert best_cut(d, is_case).tolist() == expected
    assert best_cut(d[0], is_case) == expected[0]


def test_index_against_known_answers():
    assert deformation_index(np.array([0.5j]), [0.25], alpha=0.8) == pytest.approx(0.2 + 0.3)
    across_the_branch_cut = deformation_index(np.exp([3j]), np.exp([-3j]), alpha=0)
    assert across_the_branch_cut == pytest.approx((2 * np.pi - 6) / np.pi)
    assert deformation_index(np.array([-0.5j]), [0j], alpha=0.6) == pytest.approx(0.3 + 0.4)


@pytest.mark.parametrize(("rho", "count"), [(0.5, 2), (0.3, 2), (0.1, 6), (0.05, 11), (0.01, 51)])
def test_alpha_grid(rho, count):
    np.testing.assert_allclose(
        search.get_alpha_grid(rho), np.cos(np.arange(count) * rho * np.pi), atol=1e-12
    )


@pytest.mark.parametrize("index", ["template", "absolute"])
def test_cross_validation_matches_reference_implementation(make_study, index):
    study = make_study(11, 8, effect=1)
    result = qcnb.evaluate(study, "paper", w=3, alpha=0.6, k=12, index=index, repeats=1)
    rows, columns = window_vertices(study, w=3)
    mu = study.mu.values[1:, rows, columns].reshape(19, -1).astype(complex)
    distances = measurements(study)[["MP-H", "H-Phw", "ph1-ph2"]].to_numpy()[1:]
    for fold in np.unique(result.folds):
        train = result.folds[0] != fold
        controls, cases = train & ~result.is_case, train & result.is_case
        template = mu[controls].mean(axis=0)
        if index == "template":
            e = 0.6 * abs(abs(mu) - abs(template)) + 0.8 * abs(np.angle(mu / template)) / np.pi
        else:
            e = 0.6 * abs(mu) + 0.8 * abs(np.angle(mu)) / np.pi
        best = np.argsort(compute_min_p_value(e[controls], e[cases]))[:12]
        features = np.hstack([e[:, best], distances / distances[train].max(axis=0)])
        d = np.linalg.norm(features - features[controls].mean(axis=0), axis=1)
        scores = (d - find_cut_exhaustively(d[train], result.is_case[train])) / d[train].std()
        np.testing.assert_allclose(result.scores[0, ~train], scores[~train], atol=1e-4)


def test_windows_are_centred_on_the_matched_landmarks(study):
    tuned = Tuner(study).at(w=3)
    centres = tuned.windows[["x0", "y0"]].to_numpy() + 4
    assert np.abs(centres - study.reference_points.values[:15]).max() <= 2
    assert Tuner(study).at(w=9).n_features == 15 * 81 + 3


@pytest.mark.parametrize("max_cached_values", [0, 10**9])
def test_tuner_agrees_with_evaluate(study, monkeypatch, max_cached_values):
    monkeypatch.setattr(tuning, "MAX_CACHED_VALUES", max_cached_values)
    tuner = Tuner(study)
    for settings in {"w": 4, "alpha": 0.3, "k": 7}, {"w": 23, "alpha": 1, "k": 10**6}:
        tuned, result = tuner.at(**settings), qcnb.evaluate(study, "paper", repeats=1, **settings)
        np.testing.assert_allclose(tuned.subjects["score"], result.scores[0], atol=1e-5)
        assert tuned.accuracy == result.accuracy
        assert tuned.evaluation.intervals == result.intervals
    assert tuned.k == tuned.n_indices == len(tuned.chosen)


def test_surface_matches_at_and_optimum_is_its_maximum(study):
    tuner = Tuner(study)
    surface = tuner.surface(w=3, rho=0.125)
    assert surface.shape == (5, 135)
    for cell in surface[1, 0], surface[2, 40], surface[4, 134]:
        tuned = tuner.at(w=3, alpha=float(cell.alpha), k=int(cell.k))
        assert tuned.balanced_accuracy == pytest.approx(float(cell))
    alpha, k = tuner.optimum(w=3, rho=0.125)
    best = tuner.at(w=3, alpha=alpha, k=k)
    assert best.balanced_accuracy == pytest.approx(float(surface.max()))
    hyoid = study.reference_points.sel(landmark="H").values
    assert np.linalg.norm(best.chosen[["x", "y"]].to_numpy()[0] - hyoid) < 14


def test_tuner_recomputes_only_dependent_stages(study, monkeypatch):
    tuner, calls = Tuner(study), []
    tuner.at(w=5), tuner.surface(w=5, rho=0.125)
    for module, name in (feature_sets, "iter_field_blocks"), (search, "Fold"), (search, "Ranking"):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=original, n=name: calls.append(n) or f(*a))
    tuner.at(w=5, k=3), tuner.surface(w=5, rho=0.25)
    assert calls == []
    tuner.at(w=5, alpha=0.1)
    assert set(calls) == {"Ranking"}
    tuner.at(w=7)
    assert set(calls) == {"Ranking", "Fold"}


def test_tuner_imports_neither_scikit_learn_nor_numba(study, tmp_path):
    qcnb.save_study(study, tmp_path / "study.nc")
    code = (
        "import sys, qcnb; qcnb.models.Tuner(qcnb.open_study('study.nc')).at();"
        "print({'sklearn', 'numba'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr


@pytest.mark.parametrize(
    "settings",
    [{"w": 0}, {"w": 2.5}, {"w": 99}, {"alpha": 1.1}, {"k": 0}, {"rho": 0}, {"index": "x"}],
)
def test_invalid_setting_is_named_in_error(study, settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} is"):
        qcnb.evaluate(study, "paper", **settings)


@given(st.integers(0, 1000))
def test_grid_predictions_equal_those_of_the_fitted_rules(seed):
    rng = np.random.default_rng(seed)
    X, is_case = rng.normal(size=(30, 42)).astype("f4").astype(float), np.arange(30) % 3 == 0
    alphas, ks, (train, test) = [1, 0.6, 0], np.array([1, 7, 20]), np.split(np.arange(30), [20])
    fold = search.Fold(search.PolarFeatures(X, 2), is_case, train, test, "template")
    scores = np.array(
        [[search.Ranking(fold, alpha).fit_rule(k).score(X[test]) for k in ks] for alpha in alphas]
    )
    is_decisive = np.abs(scores) > 1e-4
    predictions = search.predict_on_grid(fold, alphas, ks)
    np.testing.assert_array_equal(predictions[is_decisive], scores[is_decisive] > 0)


def test_search_subsample_keeps_the_smaller_group_and_every_cluster(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCH_GROUP_SIZE", 10)
    is_case, clusters = np.arange(200) < 8, np.minimum(np.arange(200), 13)
    rows = search._draw_search_rows(is_case, clusters, np.arange(2, 200), seed=0)
    assert rows[:11].tolist() == list(range(2, 13))
    assert len(rows) == 6 + 10

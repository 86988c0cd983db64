import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import qcnb
from qcnb import InputError
from qcnb.models import MODELS, Tuner, compute_paired_difference, difference_map
from qcnb.models.validation.folds import assign_folds, shuffle_groups

FAST_SETTINGS = {"w": 1, "alpha": 0.8, "k": 5}


def get_fast_settings(model):
    return {"w": 3, "rho": 0.5} if model == "paper" else {}


def assign_clusters(study, clusters):
    return study.assign_coords(cluster=("subject", ["", *map(str, clusters)]))


@given(st.integers(5, 40), st.integers(5, 40), st.integers(0, 99))
def test_folds_are_stratified_and_even(controls, cases, seed):
    is_case = np.arange(controls + cases) >= controls
    folds = assign_folds(is_case, np.arange(len(is_case)), seed=seed)
    assert folds.max() + 1 == min(10, controls, cases)
    for group in folds, folds[is_case], folds[~is_case]:
        assert np.ptp(np.bincount(group, minlength=folds.max() + 1)) <= 1


@given(st.integers(0, 999))
def test_folds_and_shuffles_respect_clusters(seed):
    rng = np.random.default_rng(seed)
    is_case, clusters = rng.random(60) < 0.4, rng.integers(0, 30, 60)
    folds, shuffled = (
        assign_folds(is_case, clusters, seed=seed),
        shuffle_groups(is_case, clusters, rng),
    )
    assert (shuffled != is_case).any()
    assert len(np.unique(folds)) == folds.max() + 1
    for rows in (clusters == cluster for cluster in np.unique(clusters)):
        assert np.ptp(folds[rows]) == 0
        if len(set(is_case[rows])) == 1:
            assert len(set(shuffled[rows])) == 1
        else:
            assert shuffled[rows].sum() == is_case[rows].sum()


@pytest.mark.parametrize("model", MODELS)
def test_score_is_independent_of_other_test_subjects(make_study, model):
    study, test = make_study(10, 10, effect=1), ["001", "002", "019", "020"]
    changed = study.copy(deep=True)
    changed.mu[1] *= 5
    changed.points[1, ::2] += 30
    changed["group"] = changed.group.where(changed.subject != "001", "case")
    before, after = (
        qcnb.evaluate(s, model, test=test, **get_fast_settings(model)) for s in (study, changed)
    )
    np.testing.assert_allclose(before.scores[0, 1:], after.scores[0, 1:], atol=1e-9)
    assert before.scores[0, 0] != after.scores[0, 0]


@pytest.mark.parametrize("model", MODELS)
def test_shuffled_groups_score_at_chance(make_study, model):
    study = make_study(14, 8, effect=3, size=12)
    null = qcnb.evaluate(study, model, repeats=1, permutations=12, **get_fast_settings(model)).null
    assert abs(null.mean() - 0.5) < 3 * stats.sem(null)


def test_permutation_test_has_power_and_nominal_level(study, make_study):
    assert qcnb.evaluate(study, "procrustes", repeats=1, permutations=19).p_value == 0.05
    cohorts = (make_study(5, 5, seed=seed, size=6) for seed in range(60))
    p = [
        qcnb.evaluate(s, "paper", repeats=1, permutations=19, **FAST_SETTINGS).p_value
        for s in cohorts
    ]
    assert np.sum(np.array(p) <= 0.05) <= 7 < np.sum(np.array(p) <= 0.5)


def test_metrics_match_independent_formulas(make_study):
    result = qcnb.evaluate(make_study(30, 20, effect=1), "procrustes", repeats=2)
    aucs = [
        roc_auc_score(result.is_case[folds == fold], scores[folds == fold])
        for scores, folds in zip(result.scores, result.folds, strict=True)
        for fold in range(10)
    ]
    assert result.auc == pytest.approx(np.mean(aucs))
    assert np.trapezoid(*result.roc.to_numpy().T[::-1]) == pytest.approx(result.auc, abs=0.01)
    assert result.accuracy == pytest.approx(0.4 * result.sensitivity + 0.6 * result.specificity)


def test_held_out_interval_is_wilsons(make_study):
    result = qcnb.evaluate(make_study(100, 100, effect=1, size=6), "procrustes", test=0.5)
    assert (len(result.ids), result.is_case.sum()) == (100, 50)
    wilson = stats.binomtest(round(50 * result.sensitivity), 50).proportion_ci(method="wilson")
    assert result.intervals["sensitivity"] == pytest.approx(wilson, abs=0.003)


def test_repeats_and_clustered_copies_do_not_narrow_interval(make_study):
    def compute_interval_width(study, repeats):
        return np.ptp(
            qcnb.evaluate(study, "paper", repeats=repeats, **FAST_SETTINGS).intervals["accuracy"]
        )

    study = make_study(30, 30)
    tripled = study.isel(subject=[0, *np.repeat(np.arange(1, 61), 3)])
    tripled = assign_clusters(tripled, tripled.subject.values[1:])
    tripled["subject"] = [f"{i:03}" for i in range(181)]
    assert compute_interval_width(study, 10) == pytest.approx(
        compute_interval_width(study, 1), rel=0.1
    )
    assert compute_interval_width(tripled, 3) == pytest.approx(
        compute_interval_width(study, 3), rel=0.15
    )


def test_matched_pairs_share_a_fold(study):
    pairs = assign_clusters(study, [*range(20), *range(20)])
    folds = qcnb.evaluate(pairs, "paper", **FAST_SETTINGS).folds
    np.testing.assert_array_equal(folds[:, :20], folds[:, 20:])
    ids = qcnb.evaluate(pairs, "paper", test=0.25, **FAST_SETTINGS).ids.astype(int)
    np.testing.assert_array_equal(ids[:5] + 20, ids[5:])
    with pytest.raises(InputError, match="021 would be trained on"):
        qcnb.evaluate(pairs, "paper", test=["001", "002", "022"])


@pytest.mark.parametrize("model", MODELS)
def test_minimum_group_size_is_supported(make_study, model):
    result = qcnb.evaluate(
        make_study(25, 5, effect=6), model, repeats=1, **get_fast_settings(model)
    )
    assert result.validation == "5-fold cross-validation of 30 subjects"
    assert result.balanced_accuracy > 0.65


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "svm"}, 'no model "svm"'),
        ({"model": "field", "k": 3}, "no setting k"),
        ({"repeats": 0}, "repeats is 0"),
        ({"test": 0.9}, "training set has 2 control"),
        ({"test": ["001"]}, "both controls and cases"),
        ({"test": ["000", "001", "030"]}, "names 000"),
        ({"oahi_cutoff": 5}, "no oahi column"),
    ],
)
def test_invalid_arguments_raise_input_error(study, arguments, message):
    with pytest.raises(InputError, match=message):
        qcnb.evaluate(study, **arguments)


def test_path_argument_is_rejected():
    with pytest.raises(InputError, match="open_study"):
        qcnb.compare("study.nc")


def test_group_below_minimum_size_is_rejected(make_study):
    with pytest.raises(InputError, match=r"20 control\(s\) and 4 case"):
        qcnb.evaluate(make_study(20, 4))


def test_sensitivity_by_severity_and_oahi_cutoff(make_study):
    study = make_study(effect=3, oahi=np.repeat([0.5, 2, 8, np.nan], [21, 12, 7, 1]))
    result = qcnb.evaluate(study, "paper", **FAST_SETTINGS)
    assert result.by_severity["cases"].to_dict() == {"mild": 12, "moderate to severe": 7}
    assert result.by_severity["sensitivity"]["mild"] == result.correct[:, 20:32].mean()
    strict = qcnb.evaluate(study, "paper", oahi_cutoff=5, **FAST_SETTINGS)
    assert (len(strict.ids), strict.is_case.sum()) == (39, 7)
    assert strict.notes == ("The cut-off leaves out those with no exact OAHI: 040.",)
    assert not result.notes


def test_comparison_shares_folds_reports_progress_and_cancels(study):
    calls = []
    comparison = qcnb.compare(
        study, repeats=1, progress=lambda *call: calls.append(call), **FAST_SETTINGS
    )
    assert calls == [(done, 50) for done in range(1, 51)]
    assert all(
        np.array_equal(result.folds, comparison["paper"].folds) for result in comparison.values()
    )
    assert len(comparison.differences) == 10
    assert list(json.loads(json.dumps(comparison.to_dict(), allow_nan=False))) == [
        *MODELS,
        "confounding",
        "added_value",
    ]
    assert comparison.confounding == "unchecked"
    assert comparison["conventional_top10"].selection.sum() == pytest.approx(10)
    with pytest.raises(ZeroDivisionError):
        qcnb.compare(study, progress=lambda done, total: 1 / 0)


def test_headline_is_default_model_and_not_best(make_study):
    comparison = qcnb.compare(make_study(8, 8, seed=1), repeats=1, **FAST_SETTINGS)
    assert comparison.headline is comparison["field"] is not comparison.best
    assert "Balanced accuracy of field, minus" in repr(comparison)


def test_reprs_are_short_and_html_is_escaped(make_study):
    study = make_study(8, 8, **{"a<b>": np.arange(17.0)})
    comparison = qcnb.compare(study, ["procrustes"], repeats=1)
    for result in comparison, comparison.headline:
        assert len(repr(result)) < 1500
        assert comparison.headline.formatted()["auc"] in result._repr_html_()
    assert "a&lt;b&gt;" in comparison._repr_html_()


def test_paired_difference(make_study):
    study = make_study(30, 30, effect=3)
    study["points"] = make_study(30, 30).points
    comparison = qcnb.compare(study, ["field", "procrustes"], repeats=1)
    gain = compute_paired_difference(comparison["field"], comparison["procrustes"])
    assert 0 < gain["low"] < gain["difference"] < gain["high"] and gain["p_value"] < 0.001
    assert compute_paired_difference(comparison["field"], comparison["field"])["p_value"] == 1


def test_selection_map_marks_the_effect(study):
    selection = qcnb.evaluate(study, "paper", w=3, alpha=1, k=10).selection
    x, y = study.reference_points.sel(landmark="H").values
    near = np.hypot(selection.x - x, selection.y - y) < 14
    assert selection.where(near).max() == 1 > 0.5 > selection.where(~near).max()
    assert selection.count() <= 15 * 9


def test_difference_map_is_hotellings_test_and_finds_the_effect(study):
    result = difference_map(study, permutations=199)
    patch = study.mu.values[1:, 12:14, 12:14].mean(axis=(1, 2))
    controls, cases = np.split(np.column_stack([patch.real, patch.imag]), 2)
    gap, pooled = cases.mean(0) - controls.mean(0), (np.cov(cases.T) + np.cov(controls.T)) / 2
    expected = 10 * gap @ np.linalg.solve(pooled, gap)
    assert result.t_squared[12, 12] == pytest.approx(expected, rel=1e-3)
    x, y = study.reference_points.sel(landmark="H").values
    distance = np.hypot(result.x - x, result.y - y)
    assert result.significant.where(distance < 8, True).all()
    assert not result.significant.where(distance > 22, False).any()
    assert result.difference.sel(x=x, y=y, method="nearest") == pytest.approx(0.15, abs=0.03)


def test_difference_map_controls_family_wise_error(make_study):
    maps = (difference_map(make_study(9, 6, seed=s, size=10), permutations=39) for s in range(200))
    assert 3 <= sum(bool(result.significant.any()) for result in maps) <= 18


def test_lazy_study_matches_loaded_study_and_reflects_edits(study, tmp_path):
    def compute_scores(source, **settings):
        return qcnb.evaluate(source, "paper", repeats=1, **FAST_SETTINGS | settings).scores

    qcnb.save_study(study, tmp_path / "study.nc")
    with qcnb.open_study(tmp_path / "study.nc") as opened:
        for settings in {}, {}, {"w": 3}:
            np.testing.assert_array_equal(
                compute_scores(opened, **settings), compute_scores(study, **settings)
            )
        opened.load().mu.values[:] *= 1j + 2
        assert not np.allclose(compute_scores(opened, w=3), compute_scores(study, w=3))


def test_dask_study_reflects_edits(study):
    pytest.importorskip("dask")
    chunked = study.chunk(subject=16)
    before = qcnb.evaluate(chunked, "paper", repeats=1, **FAST_SETTINGS).scores
    chunked["mu"][:21] = 0.3
    after = qcnb.evaluate(chunked, "paper", repeats=1, **FAST_SETTINGS).scores
    assert not np.allclose(before, after)
    expected = qcnb.evaluate(chunked.compute(), "paper", repeats=1, **FAST_SETTINGS).scores
    np.testing.assert_array_equal(after, expected)


def test_tuner_rejects_nan_distance(study):
    degenerate = study.copy(deep=True)
    degenerate["points"].loc["003", "Go"] = (
        degenerate["points"].sel(subject="003", landmark="Me").values
    )
    with pytest.raises(InputError, match="003"):
        Tuner(degenerate)


def test_invalid_groups_and_duplicate_ids_are_rejected(study):
    renamed = study.assign_coords(group=("subject", [*study["group"].values[:-1], "OSA"]))
    with pytest.raises(InputError, match='the group "OSA"'):
        qcnb.evaluate(renamed, "procrustes")
    with pytest.raises(InputError, match='"005" more than once'):
        qcnb.evaluate(study.isel(subject=[5, *range(41)]), "procrustes")
    with pytest.raises(InputError, match="needs a study"):
        qcnb.evaluate("study.nc", oahi_cutoff=5)

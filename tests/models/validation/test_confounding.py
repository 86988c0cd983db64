import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qcnb
from qcnb import InputError
from qcnb.models import Tuner
from qcnb.models.validation.confounding import EQUIVALENCE_MARGIN, compute_balance


def compare_once(study, **options):
    return qcnb.compare(study, ["procrustes"], repeats=1, **options)


def draw_demographics(seed, group_size, age_difference):
    rng, count = np.random.default_rng(seed), 2 * group_size + 1
    return {
        "age": rng.uniform(7, 12, count) + age_difference * (np.arange(count) > group_size),
        "sex": rng.choice(["F", "M"], count),
        "bmi": rng.normal(17, 2.5, count),
    }


@pytest.mark.parametrize("seed", range(20))
def test_balance_tests_match_scipy(seed):
    rng, is_case = np.random.default_rng(seed), np.arange(80) >= 40
    values = rng.normal(size=80) + 0.3 * is_case
    balance = compute_balance(pd.DataFrame({"x": values}), is_case, np.arange(80)).loc["x"]
    controls, cases = values[~is_case], values[is_case]
    test = stats.ttest_ind(cases, controls)
    margin = EQUIVALENCE_MARGIN * np.sqrt((controls.var(ddof=1) + cases.var(ddof=1)) / 2)
    assert balance["imbalanced"] == (test.pvalue < 0.05)
    assert balance["equivalent"] == (np.abs(test.confidence_interval(0.9)).max() < margin)


def test_small_study_with_older_cases_is_never_balanced(make_study):
    for seed in range(10):
        age = draw_demographics(seed, 15, 1.8)["age"]
        comparison = compare_once(make_study(15, 15, effect=2, size=6, seed=seed, age=age))
        assert comparison.confounding in ("inconclusive", "partial", "confounded")
        assert "age (standardised difference" in comparison.verdict


def test_small_study_with_equal_ages_is_inconclusive(make_study):
    comparison = compare_once(make_study(15, 15, size=6, age=[9, *[7, 8, 9, 10, 11] * 6]))
    assert (comparison.confounding, comparison.confounded) == ("inconclusive", False)


def test_large_study_with_equal_demographics_is_usually_balanced(make_study):
    studies = (make_study(60, 60, size=6, **draw_demographics(s, 60, 0)) for s in range(10))
    assert [compare_once(study).confounding for study in studies].count("balanced") >= 7


def test_each_imbalanced_covariate_is_named(make_study):
    covariates = draw_demographics(0, 60, 1.5)
    covariates["bmi"][61:] += 2.5
    comparison = compare_once(make_study(60, 60, effect=6, size=6, **covariates))
    assert (comparison.confounding, comparison.imbalanced) == ("partial", ("age", "bmi"))
    assert comparison.to_dict()["confounding"] == "partial"


def test_numeric_site_code_is_categorical(make_study):
    site = np.array([1.0, *[1, 3] * 10, *[2] * 20])
    coded = compare_once(make_study(effect=3, site=site))
    text = compare_once(make_study(effect=3, site=[f"S{code:g}" for code in site]))
    assert coded.confounding == text.confounding == "confounded"
    assert coded.covariates["covariate"].tolist() == ["site: 1", "site: 2", "site: 3"]


def test_ahi_is_not_a_confounder(make_study):
    study = make_study(AHI=np.repeat([0.5, 8], [21, 20]))
    assert compare_once(study).confounding == "unchecked"
    assert compare_once(study, oahi_cutoff=5).headline.is_case.sum() == 20


def test_inversion_and_landmark_source_confound_where_they_vary(study):
    is_case = study["group"].values == "case"
    source = np.full(study["relaxed"].shape, "manual", "U8")
    uniform = study.assign(source=(study["relaxed"].dims, source), inverted=study["mirrored"])
    assert compare_once(uniform).confounding == "unchecked"
    assert compare_once(uniform.assign(inverted=("subject", is_case))).imbalanced == ("inverted",)
    source[::2, 2] = "detected"
    assert compare_once(uniform).confounding == "unchecked"
    source[:, 2] = np.where(is_case, "detected", "manual")
    assert compare_once(uniform).imbalanced == ("source",)


def test_tracer_of_only_the_cases_confounds(make_study):
    age = np.random.default_rng(3).normal(9, 2, 41)
    age[5] = np.nan
    tracer, oahi = np.repeat(["senior", "junior"], [21, 20]), np.repeat([0.2, 6], [21, 20])
    study = make_study(effect=3, age=age, tracer=tracer, oahi=oahi, sex=np.full(41, ""))
    comparison = compare_once(study)
    assert comparison["covariates"].features == ("age", "tracer")
    assert (comparison.confounding, comparison.imbalanced) == ("confounded", ("tracer",))
    expected = ["tracer: junior", "0 (0%)", "20 (100%)", np.inf]
    assert comparison.covariates.iloc[1].tolist() == expected
    controls = age[1:21][np.isfinite(age[1:21])]
    expected = f"{controls.mean():.1f} ± {controls.std(ddof=1):.1f}, 1 missing"
    assert comparison.covariates["control"][0] == expected
    assert not compare_once(study, covariates=["Age"]).confounded
    with pytest.raises(InputError, match="no covariate device"):
        qcnb.compare(study, covariates=["device"])


def test_tuner_gives_the_verdict_and_fold_count_of_compare(make_study):
    study, settings = make_study(7, 7, age=np.arange(15.0)), {"w": 3, "alpha": 1, "k": 5}
    tuner, comparison = Tuner(study), qcnb.compare(study, ["paper"], repeats=1, **settings)
    result = tuner.at(**settings)
    assert result.evaluation.fold_count == 7
    assert tuner.assess_confounding(result) == ("confounded", ("age",), comparison.verdict)

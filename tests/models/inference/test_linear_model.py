import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.multivariate.manova import MANOVA

import qcnb
from qcnb import models
from qcnb.models.inference.design_matrix import build_design_matrix
from qcnb.models.inference.linear_model import fit_linear_model, iter_permutations
from qcnb.models.inference.outcomes import Outcome
from qcnb.study import covariates

SUBJECT_COUNT = 41


@pytest.fixture(scope="module")
def study(make_study):
    rng = np.random.default_rng(0)
    return make_study(
        effect=3,
        age=rng.normal(9, 2, SUBJECT_COUNT) + np.linspace(0, 3, SUBJECT_COUNT),
        site=rng.choice([1.0, 2.0, 3.0], SUBJECT_COUNT),
        oahi=rng.exponential(4, SUBJECT_COUNT),
    )


def get_table(study):
    table = covariates(study).assign(case=1.0 * (study["group"] == "case"))
    return table.assign(y=models.measurements(study)["MP-H"]).iloc[1:]


def assign_covariates(study, **columns):
    role = {"role": "covariate"}
    return study.assign_coords({name: ("subject", each, role) for name, each in columns.items()})


@pytest.mark.parametrize("cluster_size", [1, 3])
def test_measurement_matches_statsmodels(study, cluster_size):
    clusters = np.arange(SUBJECT_COUNT) // cluster_size
    study = study.assign_coords(cluster=("subject", clusters.astype(str)))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters[1:]}, "use_t": True}
    model = smf.ols("y ~ case + age + C(site)", get_table(study))
    expected = model.fit(**options) if cluster_size > 1 else model.fit()
    result = models.compare_measurements(study, permutations=19)
    assert result.attrs["covariates"] == ["age", "site"]
    assert result.loc["MP-H", ["difference", "low", "high"]].tolist() == pytest.approx(
        [expected.params["case"], *expected.conf_int().loc["case"]]
    )


def test_outcome_difference_spans_the_quartiles_on_the_log_scale(study):
    table = get_table(study)
    slope = smf.ols("y ~ np.log1p(oahi) + age", table).fit().params.iloc[1]
    low, high = np.log1p(table["oahi"].quantile([0.25, 0.75]))
    result = models.compare_measurements(study, ["age"], "OAHI", permutations=19)
    assert result.loc["MP-H", "difference"] == pytest.approx(slope * (high - low))
    assert result.attrs["outcome"] == "log(1 + oahi)"
    assert models.compare_shapes(study, outcome="age").attrs["covariates"] == ["site"]


def test_outcome_transform_is_invertible():
    for outcome in Outcome("AHI"), Outcome("age"):
        assert outcome.inverse_transform(outcome.transform([0, 7.5])) == pytest.approx([0, 7.5])


@pytest.mark.parametrize(
    ("name", "message"), [("sex", '"M" for subject 000'), ("x", "no column x")]
)
def test_invalid_outcome_is_rejected(study, name, message):
    with pytest.raises(qcnb.InputError, match=message):
        models.difference_map(assign_covariates(study, sex=["M"] * SUBJECT_COUNT), outcome=name)


def test_map_statistic_matches_manova(study):
    patch = study["mu"].values[1:, 12:14, 12:14].mean(axis=(1, 2))
    table = get_table(study).assign(real=patch.real, imag=patch.imag)
    test = MANOVA.from_formula("real + imag ~ case + age + C(site)", table).mv_test()
    trace = test.results["case"]["stat"].loc["Hotelling-Lawley trace", "Value"]
    actual = models.difference_map(study, permutations=19)["t_squared"][12, 12]
    assert actual == pytest.approx(trace * (40 - 5), rel=1e-3)


def test_p_value_matches_explicit_freedman_lane_refits(study):
    design, table = build_design_matrix(study), get_table(study)
    values = np.random.default_rng(1).normal(size=(40, 3)) + 0.3 * table[["case"]].to_numpy()
    reduced = np.column_stack([table["age"], pd.get_dummies(table["site"])]).astype(float)
    full = np.column_stack([table["case"], reduced])

    def compute_f(response):
        first, second = (np.linalg.lstsq(matrix, response)[1] for matrix in (reduced, full))
        return (first - second) / second

    fitted = reduced @ np.linalg.lstsq(reduced, values)[0]
    indices, _ = next(iter_permutations(design.clusters, 99, 99, seed=0))
    maxima = [compute_f(fitted + (values - fitted)[each.argsort()]).max() for each in indices]
    expected = [(1 + np.sum(maxima >= each)) / 100 for each in compute_f(values)]
    assert fit_linear_model(design, values, permutations=99).p_value == pytest.approx(expected)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_error_rate_holds_under_confounding_missing_values_and_clusters(study, is_clustered):
    rejections = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        clusters = np.sort(rng.integers(0, 16, 41)) if is_clustered else np.arange(41)
        age, noise, *shape = rng.normal(size=(7, 41))[:, clusters]
        is_case = age + noise > np.median(age + noise)
        values = np.transpose(2 * age + shape) + rng.normal(0, 0.2, (41, 5))
        null = assign_covariates(study, age=np.where(rng.random(41) < 0.15, np.nan, age))
        null = null.assign_coords(
            group=("subject", np.where(is_case, "case", "control")),
            cluster=("subject", clusters.astype(str)),
        )
        try:
            design = build_design_matrix(null, ["age"])
        except qcnb.InputError:  # A group has fewer than five clusters.
            continue
        fit = fit_linear_model(design, values[design.rows], permutations=39, seed=seed)
        rejections += fit.p_value.min() <= 0.05
    assert 2 <= rejections <= 18


def test_missing_values_are_counted(study):
    age, index = study["age"].values.copy(), np.arange(SUBJECT_COUNT)
    age[[3, 30]] = np.nan
    study = assign_covariates(study, age=age, bmi=np.where(index < 15, index, np.nan))
    attrs = models.compare_shapes(study, permutations=19).attrs
    assert (attrs["missing"], attrs["subject_count"]) == ({"age": 2, "bmi": 26}, 38)
    assert (attrs["covariates"], attrs["incomplete"]) == (["age", "site"], ["bmi"])


def test_collinear_covariate_leaves_nothing_significant(study):
    study = assign_covariates(study, tracer=np.where(study["group"] == "case", "A", "B"))
    result = models.compare_shapes(study)
    assert result["p_value"].isna().all()
    assert "cannot be separated from tracer" in result.attrs["adjustment"]
    assert not models.difference_map(study, permutations=19)["significant"].any()
    assert models.compare_shapes(study, []).loc["H", "significant"]

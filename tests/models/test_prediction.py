import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import qcnb
from qcnb import InputError
from qcnb.models import MODELS, describe_model, explain, for_sklearn


@pytest.fixture(scope="module")
def field_model(study):
    return qcnb.train(study)


@pytest.mark.parametrize("model", MODELS)
def test_saved_model_matches_pipeline_and_is_batch_independent(study, make_study, tmp_path, model):
    settings = {"w": 3, "rho": 0.25} if model == "paper" else {}
    qcnb.save_model(qcnb.train(study, model, **settings), tmp_path / "model.nc")
    trained, new = qcnb.open_model(tmp_path / "model.nc"), make_study(effect=5, seed=9)
    table = qcnb.predict(trained, new)

    pipeline, X, y = for_sklearn(study, model, **settings)
    spread = pipeline.fit(X, y).decision_function(X).std()
    expected = pipeline.decision_function(for_sklearn(new, model, **settings)[1]) / spread
    np.testing.assert_allclose(table["score"][1:], expected, atol=1e-4)
    assert np.mean(table["prediction"] == new.group.values) > 0.75
    assert qcnb.predict(trained, new.isel(subject=[30]))["score"][0] == table["score"][30]

    explanation = explain(trained, new, "030")
    assert explanation.regions.sum() + float(trained.get("intercept", 0)) == pytest.approx(
        explanation.score
    )
    assert explanation.score == table["score"][30]
    assert (explanation.map is None) == (model not in ("paper", "field"))


def test_displaced_landmark_is_the_first_driver(make_study):
    trained, new = qcnb.train(make_study(effect=5), "procrustes"), make_study(effect=5, seed=9)
    assert qcnb.predict(trained, new)["drivers"].str.startswith("H ").mean() > 0.8


def test_unusual_subjects_are_flagged_with_the_reason(field_model, make_study):
    new = make_study(effect=3, seed=9)
    assert qcnb.predict(field_model, new)["unusual"].mean() < 0.25
    new.points.loc["001", "Go"] += 12
    new.mu.loc["002"] *= 3
    new.mm_per_pixel.loc["003"] *= 1.5
    reasons = qcnb.predict(field_model, new)["why_unusual"]
    assert "Go" in reasons[1] and "μ is far" in reasons[2] and "larger" in reasons[3]


def test_model_trained_in_mm_requires_a_scale(field_model, study):
    unscaled = study.assign(mm_per_pixel=study.mm_per_pixel.where(study.subject != "004"))
    with pytest.raises(InputError, match=r"trained in mm.*004"):
        qcnb.predict(field_model, unscaled)
    relative = qcnb.train(unscaled, "conventional")
    assert qcnb.predict(relative, study).equals(qcnb.predict(relative, unscaled))


@pytest.mark.parametrize(
    ("model", "landmarks"),
    [
        ("procrustes", slice(None)),
        ("field", ["S", "N", "A", "B", "Go"]),
        ("conventional", ["Ar", "Go", "N"]),
    ],
)
def test_model_without_lengths_needs_no_scale(study, model, landmarks):
    study = study.sel(landmark=landmarks)
    trained = qcnb.train(study, model)
    unscaled = study.assign(mm_per_pixel=study.mm_per_pixel * np.nan)
    assert qcnb.predict(trained, unscaled).equals(qcnb.predict(trained, study))


def test_study_filtered_with_where_gives_the_same_scores(field_model, study):
    filtered = study.where(study["subject"] != "040", drop=True)
    expected = qcnb.predict(field_model, study)["score"][:40]
    np.testing.assert_allclose(qcnb.predict(field_model, filtered)["score"], expected)
    retrained = qcnb.train(filtered, "procrustes")
    assert "19 synthetic cases" in describe_model(retrained)


def test_nan_similarity_is_unusual(study):
    study = study.assign(similarity_after=("subject", np.linspace(0.7, 0.8, 41)))
    trained = qcnb.train(study, "procrustes")
    study["similarity_after"].loc["005"] = np.nan
    table = qcnb.predict(trained, study)[1:]
    assert table["subject"][table["unusual"]].tolist() == ["005"]
    assert "matches the reference poorly" in table["why_unusual"][5]


def test_training_subjects_are_recognised_by_landmarks_or_image(study, make_study):
    study = study.assign(image_hash=("subject", [f"image{i}" for i in range(41)]))
    trained = qcnb.train(study, "procrustes")
    assert "image7" not in repr(trained.to_dict())
    new = make_study(seed=9).assign(image_hash=("subject", [""] * 40 + ["image7"]))
    new["points"][3] = study["points"].values[20] * [-2, 2] + 50
    table = qcnb.predict(trained, new)
    assert table["subject"][table["in_training"]].tolist() == ["003", "040"]
    assert "2 of 41 are training subjects" in table.attrs["notes"][0]

    del trained.attrs["training_hashes"]
    assert qcnb.predict(trained, new)["in_training"].isna().all()


def test_predict_does_not_import_scikit_learn(field_model, study, tmp_path):
    qcnb.save_model(field_model, tmp_path / "model.nc")
    qcnb.save_study(study, tmp_path / "study.nc")
    code = (
        "import sys, qcnb; qcnb.predict(qcnb.open_model('model.nc'), qcnb.open_study('study.nc'));"
        "print('sklearn' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "False\n", run.stderr


def test_study_with_another_reference_is_rejected(field_model, study):
    with pytest.raises(InputError, match="another reference"):
        qcnb.predict(field_model, study.assign(reference_points=study.reference_points + 1))


def test_model_file_contains_no_training_subject_id(make_study, tmp_path):
    ids = ["000", *(f"child{i}" for i in range(40))]
    study = make_study(age=np.full(41, 9.0), name=ids).assign_coords(subject=ids)
    qcnb.save_model(qcnb.train(study.assign_attrs(skipped='{"child99": ""}')), tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc") as raw:
        assert not {40, 41} & set(raw.sizes.values())
        assert "child9" not in repr(raw.to_dict())
    text = describe_model(qcnb.open_model(tmp_path / "m.nc"))
    assert "20 synthetic controls" in text and "age 9" in text and "not a probability" in text

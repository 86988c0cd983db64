"""The commands, and the models on registered cohorts."""

import io
import json
import shutil
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qcnb
from qcnb.cli import app
from qcnb.cohort import write_demo
from qcnb.models import MODELS, Tuner, difference_map


def register_quietly(cohort, **options):
    return qcnb.register_cohort(cohort, jobs=1, progress=lambda done, total: None, **options)


def test_evaluate_command(command, make_study, tmp_path):
    qcnb.save_study(make_study(8, 8, effect=3, age=np.arange(17.0)), tmp_path / "s.nc")
    arguments = "evaluate", "s.nc", "--repeats", 1, "--w", 3, "--rho", 0.5
    run = command(*arguments, "--json", "--scores", "scores.csv", cwd=tmp_path)
    results = json.loads(run.stdout)
    assert list(results) == [*MODELS, "covariates", "confounding", "added_value"]
    assert list(results.pop("added_value")) == list(MODELS)
    assert results.pop("confounding") == "confounded"
    assert all(
        0 <= result[name] <= 1 for result in results.values() for name in ("accuracy", "auc")
    )
    assert "covariates do as well as shape" in run.stderr
    assert pd.read_csv(tmp_path / "scores.csv").shape == (16, 8)

    run = command(*arguments, "--model", "paper", "--test", "001, 016", cwd=tmp_path)
    assert run.stdout.startswith("Synthetic cohort: trained on 14 subjects, tested on 2 others")
    for output, message in ("scores.csv", "already exists"), ("s.nc", "s.nc"):
        run = command(*arguments, "--scores", output, cwd=tmp_path)
        assert run.returncode == 1 and message in run.stderr and "Traceback" not in run.stderr


def test_outcome_and_validate_commands(tmp_path, capsys, monkeypatch):
    def run(*arguments):
        app([str(each) for each in arguments], standalone_mode=False)
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    for name, seed in ("old", 0), ("new", 1):
        table = write_demo(name, controls=6, cases=6, effect=3, seed=seed)
        pd.read_csv(table).drop(columns="image").to_csv(table, index=False)
    register_quietly(qcnb.read_cohort("old/cohort.csv"), output="s.nc", cells_per_radius=16).close()
    options = "--outcome", "oahi", "--repeats", 1, "--json", "--report", "outcome.html"
    result = json.loads(run("evaluate", "s.nc", *options).out)
    page = (tmp_path / "outcome.html").read_text("utf-8")
    assert f"<dd>{result['r2']:.2f} " in page and 'id="figure-morph"' in page
    with pytest.raises(qcnb.InputError, match="cannot be combined with --permutations"):
        run("evaluate", "s.nc", "--outcome", "oahi", "--permutations", 9)

    training = run("train", "s.nc", "-o", "m.nc", "--sensitivity", 0.8, "--prevalence", 0.3)
    assert "sensitivity of 80%" in training.out and "prevalence of 30%" in training.out
    options = "--json", "--jobs", 1, "--report", "validation.html"
    result = json.loads(run("validate", "m.nc", "new/cohort.csv", *options).out)
    assert result["auc"] > 0.8 and sum(result["confusion"].values()) == 12
    page = (tmp_path / "validation.html").read_text("utf-8")
    assert f"<dd>{result['auc']:.2f} " in page and 'id="figure-calibration"' in page


def test_saved_model_predicts_without_its_study(command, tmp_path):
    table = write_demo(tmp_path / "old", controls=7, cases=6)
    study = register_quietly(qcnb.read_cohort(table), output=tmp_path / "old" / "s.nc")
    expected = qcnb.predict(qcnb.train(study), study).set_index("subject")["score"]
    assert Tuner(study).at(w=9).n_features == 1218
    study.close()
    run = command("evaluate", "old/s.nc", "--model", "field", "--report", "r.html", cwd=tmp_path)
    accuracy = run.stdout.splitlines()[2].split()[1]
    assert accuracy in (tmp_path / "r.html").read_text("utf-8"), run.stderr
    run = command("train", "old/s.nc", "-o", "model.nc", cwd=tmp_path)
    assert "7 synthetic controls" in run.stdout
    assert run.stderr.index("no subject's own image or id") < run.stderr.index("Wrote")
    shutil.rmtree(tmp_path / "old")

    new_table = write_demo(tmp_path / "new", controls=2, cases=1)
    run = command("predict", "model.nc", new_table, cwd=tmp_path)
    actual = pd.read_csv(io.StringIO(run.stdout))
    assert list(actual)[:3] == ["subject", "prediction", "score"]
    np.testing.assert_allclose(actual["score"], expected[actual["subject"]], atol=1e-6)
    assert "not a probability" in run.stderr
    assert actual["in_training"].all() and "3 of 3 are training subjects" in run.stderr

    image = new_table.parent / pd.read_csv(new_table)["image"][0]
    content = image.read_bytes()
    run = command("predict", "model.nc", new_table, "-o", image, "--overwrite", cwd=tmp_path)
    assert run.returncode == 1 and image.read_bytes() == content

    pd.read_csv(new_table).drop(columns="mm_per_pixel").to_csv(new_table, index=False)
    with pytest.raises(qcnb.InputError, match="trained in mm"):
        qcnb.predict(qcnb.open_model(tmp_path / "model.nc"), qcnb.read_cohort(new_table))


def test_predict_rejects_skips_or_accepts_a_mismatched_image(tmp_path, monkeypatch):
    cohort = qcnb.demo_cohort(controls=7, cases=6)
    model = qcnb.train(register_quietly(cohort), "procrustes")
    valid, subject = cohort.subjects[-2:]
    shifted = replace(subject, points=subject.points + 15 / subject.mm_per_pixel)
    new = replace(cohort, subjects=(valid, shifted))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    with pytest.raises(qcnb.InputError, match=subject.id):
        qcnb.predict(model, new)
    table = qcnb.predict(model, new, skip_unusable=True)
    assert table["subject"].tolist() == [valid.id] and subject.id in table.attrs["notes"][-1]
    assert qcnb.predict(model, new, accept=[subject.id])["unusual"].tolist() == [False, True]
    assert not list(tmp_path.rglob("*.nc"))


def test_a_demo_with_no_effect_scores_at_chance():
    cohort = qcnb.demo_cohort(controls=31, cases=30, effect=0)
    study = register_quietly(cohort, reference=qcnb.study.choose_reference(cohort))
    for result in qcnb.compare(study, covariates=[], repeats=1, rho=0.25).values():
        assert abs(result.balanced_accuracy - 0.5) < 3 * np.sqrt(0.25 / 60), result


def test_difference_map_flags_hyoid_but_not_cranial_vault():
    study = register_quietly(qcnb.demo_cohort(controls=30, cases=30, effect=2))
    actual = difference_map(study, permutations=199)["significant"]
    (hyoid_x, hyoid_y), (_, sella_y) = study["reference_points"].sel(landmark=["H", "S"]).values
    assert actual.where(np.hypot(actual.x - hyoid_x, actual.y - hyoid_y) < 30, False).any()
    assert not actual.where(actual.y < sella_y, False).any()
    basion_x = study["reference_points"].sel(landmark="Ba", xy="x").item()
    assert not actual.where(actual.x < basion_x - 50, False).any()


@pytest.fixture(scope="module")
def lips(real_data):
    return register_quietly(qcnb.read_cohort(real_data / "isbi2015" / "lips.csv"), reference="002")


def test_field_model_beats_landmarks_on_untraced_anatomy(lips):
    comparison = qcnb.compare(lips, ["field", "procrustes"], repeats=10)
    field, procrustes = (1 - result.balanced_accuracy for result in comparison.values())
    assert field <= 0.7 * procrustes


def test_real_images_with_shuffled_groups_score_at_chance(lips):
    null = qcnb.evaluate(lips, "paper", alpha=0.8, k=50, repeats=1, permutations=20).null
    assert abs(null.mean() - 0.5) < 3 * stats.sem(null)


def test_landmarks_without_images_or_scale(real_data):
    cohort = qcnb.read_cohort(real_data / "shapes" / "schizophrenia.csv", control="con")
    study = register_quietly(cohort)
    comparison = qcnb.compare(study, repeats=1, rho=0.25)
    assert list(comparison) == ["paper", "procrustes", "field"]
    assert all(np.isfinite(result.scores).all() for result in comparison.values())
    table = qcnb.predict(qcnb.train(study), cohort, progress=lambda done, total: None)
    assert np.mean(table["prediction"] == study["group"].values) > 0.75
    assert not table["unusual"][table["subject"] != study.attrs["reference"]].any()

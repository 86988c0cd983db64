"""`predict --detector` and `validate --detector`, when the image check refuses one subject."""

import io
import json
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

import qcnb
from qcnb.cli import app


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.nc"
    cohort = qcnb.demo_cohort(controls=5, cases=5)
    with qcnb.register_cohort(cohort, cells_per_radius=12, jobs=1) as study:
        qcnb.save_model(qcnb.train(study, "procrustes"), path)
    return path


def run_with_offset_points(monkeypatch, command, model_path, source, *options):
    """Run `command` with a mock detector whose points for C002 are offset, and have `source`."""
    cohort = qcnb.demo_cohort(controls=3, cases=2, seed=1)
    subject = cohort["C002"]
    offset = replace(subject, points=subject.points + 30, sources=(source,) * len(subject.points))
    subjects = tuple(offset if each.id == "C002" else each for each in cohort)
    detection = replace(cohort, subjects=subjects), {each.id: False for each in cohort}
    monkeypatch.setattr(qcnb.tracing, "read_detected_cohort", lambda *_, **__: detection)
    arguments = [command, str(model_path), "new.csv", "--detector", "detector.nc", "--jobs", "1"]
    return CliRunner().invoke(app, [*arguments, *options])


def test_predict_flags_refused_detection_and_scores_the_rest(monkeypatch, model_path):
    result = run_with_offset_points(monkeypatch, "predict", model_path, "detected")
    table = pd.read_csv(io.StringIO(result.stdout), index_col="subject")
    assert table.index.tolist() == ["C001", "C002", "C003", "P001", "P002"]
    assert table.index[table["score"].isna()].tolist() == ["C002"]
    assert table.index[table["doubtful"]].tolist() == ["C002"]
    assert "does not match" in table["why_unscored"].dropna().item()
    scored = table.drop("C002")
    assert ((scored["score"] > 0) == (scored["prediction"] == "case")).all()


def test_validate_excludes_and_names_refused_detection(monkeypatch, model_path):
    result = run_with_offset_points(monkeypatch, "validate", model_path, "detected", "--json")
    output = json.loads(result.stdout)
    assert (output["controls"], output["cases"]) == (2, 2)
    assert "C002" in " ".join(output["notes"])


def test_refused_manual_points_stop_predict(monkeypatch, model_path):
    result = run_with_offset_points(monkeypatch, "predict", model_path, "manual")
    assert result.exit_code != 0
    assert "C002" in f"{result.stderr}{result.exception}"

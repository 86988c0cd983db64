import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import qcnb
from qcnb.cli import app
from qcnb.cohort import ReadOptions, validate_cohort
from qcnb.tracing import batch, read_detected_cohort, training, write_detected_cohort


def read_points(directory):
    return pd.read_csv(directory / "landmarks.csv").set_index(["subject", "name"]).sort_index()


@pytest.fixture
def reviewed_directory(demo, detected, tmp_path):
    """A copy of the output in which two points of P004 are reviewed, and one is moved."""
    directory = demo.directory / tmp_path.name
    shutil.copytree(detected.directory, directory)
    points = read_points(directory)
    points.loc[[("P004", "S"), ("P004", "H")], "source"] = "reviewed"
    points.loc[("P004", "H"), "x"] = round(points.loc[("P004", "H"), "x"]) + 3.125
    points.to_csv(directory / "landmarks.csv")
    return directory


def test_manual_points_are_exact_and_the_rest_are_detected(demo, detected):
    points, manual = read_points(detected.directory), demo.points.set_index(["subject", "name"])
    assert list(points.columns) == ["x", "y", "source", "uncertainty"]
    assert points.loc[manual.index, ["x", "y"]].equals(manual)
    assert points["source"].value_counts().to_dict() == {"manual": 84, "detected": 60}
    assert points["uncertainty"].isna().equals(points["source"] == "manual")


def test_output_is_read_without_options_and_keeps_sources_and_columns(demo, detected):
    cohort = qcnb.read_cohort(detected.directory / "cohort.csv", keep=["Site no."])
    assert sorted(cohort.skipped) == detected.result.not_found_ids == ["C004", "C005"]
    assert cohort["C003"].sources == ("manual",) * 12 + ("detected",) * 6
    assert cohort["C001"].covariates == demo.truth["C001"].covariates | {"Site no.": "007"}
    assert cohort.synthetic
    assert cohort["P003"].mirrored
    for subject in cohort:
        assert np.linalg.norm(subject.points - demo.truth[subject.id].points, axis=1).mean() < 5


def test_command_resumes_and_is_independent_of_workers(demo, detected, tmp_path, monkeypatch):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    detector_path = detected.directory / "detector.nc"
    with pytest.raises(KeyboardInterrupt):
        write_detected_cohort(demo.table, tmp_path, detector_path, jobs=1, progress=interrupt)
    calls, detect_image = [], batch._detect_image
    monkeypatch.setattr(batch, "_detect_image", lambda *a: calls.append(a) or detect_image(*a))
    arguments = ["detect", demo.table, "-o", tmp_path, "--detector", detector_path, "--jobs", 2]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert len(calls) == 2
    assert read_points(tmp_path).equals(read_points(detected.directory))
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"cohort.csv", "landmarks.csv", "contact_sheet.png"}
    assert " mm on average" in result.stdout
    assert "no points detected: C004, C005." in result.stdout
    assert result.stderr.endswith("cohort.csv -o study.nc\n")


def test_second_run_into_the_same_directory_is_refused(demo, detected, tmp_path):
    arguments = demo.directory / "films/P005.png", tmp_path, detected.detector

    def start_second_run(done, total):
        with pytest.raises(qcnb.InputError, match="Another run is writing"):
            write_detected_cohort(*arguments, overwrite=True)
        refused_steps.append(done)

    refused_steps = []
    write_detected_cohort(*arguments, progress=start_second_run)
    assert refused_steps == [1]
    assert len(read_points(tmp_path)) == 18


def test_training_ignores_groups_row_order_and_detected_points(detected):
    cohort = qcnb.read_cohort(
        detected.directory / "cohort.csv", allow_untraced=True, skip_unusable=True
    )
    subjects = tuple(replace(subject, group="") for subject in reversed(cohort.subjects))
    assert qcnb.train_detector(replace(cohort, subjects=subjects)).identical(detected.detector)


def test_training_from_a_path_gives_the_commands_detector(demo, detected):
    assert qcnb.train_detector(demo.table).identical(detected.detector)


def test_image_without_the_object_keeps_its_one_manual_point(demo, detected, tmp_path):
    images = [demo.directory / f"films/{name}.png" for name in ("C005", "P004")]
    table = pd.DataFrame({"subject": ["a", "b"], "image": images, "landmarks": ["points.csv", ""]})
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "points.csv").write_text("subject,name,x,y\na,S,200,210\n")
    arguments = ["detect", tmp_path / "table.csv", "-o", tmp_path / "output", "--detector"]
    arguments.append(detected.directory / "detector.nc")
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert read_points(tmp_path / "output").loc["a", ["x", "y"]].values.tolist() == [[200, 210]]
    assert result.stderr.endswith("--skip-unusable\n")


def test_training_is_reused_from_its_checkpoint(tmp_path, monkeypatch):
    cohort = qcnb.demo_cohort(controls=1, cases=0)
    expected, _ = training.train_and_validate(cohort, checkpoint_directory=tmp_path)
    monkeypatch.delattr(training, "fit_detector")
    assert training.train_and_validate(cohort, checkpoint_directory=tmp_path)[0].identical(expected)


def test_second_run_keeps_reviewed_points(detected, reviewed_directory, tmp_path):
    write_detected_cohort(reviewed_directory / "cohort.csv", tmp_path, detected.detector, jobs=1)
    before, after = read_points(reviewed_directory), read_points(tmp_path)
    assert after["source"].equals(before["source"])
    is_detected = before["source"] == "detected"
    assert after[~is_detected].equals(before[~is_detected])


def test_overwrite_replaces_neither_an_input_nor_a_reviewed_point(demo, reviewed_directory):
    expected = read_points(reviewed_directory)
    for table, message in (reviewed_directory / "cohort.csv", "input"), (demo.table, "P004"):
        with pytest.raises(qcnb.InputError, match=message):
            write_detected_cohort(table, reviewed_directory, overwrite=True)
    assert read_points(reviewed_directory).equals(expected)


def test_cohort_without_tracings_names_the_images_to_trace_first(demo, tmp_path):
    with pytest.raises(qcnb.InputError, match=r"Trace these first.*P001") as error:
        write_detected_cohort(demo.directory / "films", tmp_path / "output")
    assert "C004" not in str(error.value)
    assert not (tmp_path / "output").exists()


def test_one_image_gets_the_same_points_as_in_a_batch(demo, detected):
    cohort, doubtful = read_detected_cohort(demo.directory / "films/P005.png", detected.detector)
    expected = qcnb.read_cohort(detected.directory / "cohort.csv")["P005"]
    assert cohort["P005"].points.tolist() == expected.points.tolist()
    assert (cohort.scheme, doubtful) == ("paper", {"P005": False})
    with pytest.raises(qcnb.InputError, match=r"subject C005.*nothing like"):
        read_detected_cohort(demo.directory / "films/C005.png", detected.detector)


def test_landmark_unknown_to_the_detector_is_refused(demo, detected):
    validation = validate_cohort(demo.table, ReadOptions(allow_untraced=True))
    names = [*detected.detector["landmark"].values[:-1], "other"]
    with pytest.raises(qcnb.InputError, match='has the landmarks "ph2"'):
        batch.detect_cohort(validation, detected.detector.assign_coords(landmark=names))


def test_outlier_landmark_is_named():
    cohort = qcnb.demo_cohort(controls=6, cases=0)
    cohort["C003"].points[cohort.landmarks.index("Go")] += 30
    assert training.train_and_validate(cohort)[1] == {"C003": ["Go"]}

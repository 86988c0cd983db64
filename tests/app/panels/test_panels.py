"""The panels without a browser. Outside a kernel their jobs run synchronously."""

import re
import shutil
import socket
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import qcnb
from qcnb.app import ComparePanel, Dashboard, DataPanel, PatientPanel, SubjectsPanel, TunePanel
from qcnb.app.guidance import TABS
from qcnb.app.session import (
    create_temporary_directory,
    record_opened_workspace,
)
from qcnb.app.widgets.layout import iterate_descendants
from qcnb.app.workspace import Status, Step, open_path
from qcnb.cli.dashboard import _prepare_demo
from qcnb.cohort import write_demo


def get_text(panel):
    return " ".join(str(getattr(widget, "value", "")) for widget in iterate_descendants(panel))


def upload_file(panel, name, content):
    directory = create_temporary_directory()
    (directory / name).write_bytes(content)
    panel.opening.receive_upload(directory)


def open_dashboard(path):
    record_opened_workspace(open_path(path).directory)
    return Dashboard()


def place_point(image_editor, name, xy):
    image_editor.editor.apply_changes({name: {"xy": xy, "source": "manual"}})


def test_tune_shows_the_result_interval_fold_count_and_confounding(study):
    panel = TunePanel(study)
    panel.w.value, panel.angle.value, panel.k.value = 5, 60, 40
    expected = qcnb.evaluate(study, "paper", w=5, alpha=0.5, k=40, repeats=1)
    assert panel.setting.balanced_accuracy == pytest.approx(expected.balanced_accuracy)
    low, high = expected.intervals["balanced_accuracy"]
    assert expected.fold_count < 10
    assert f"{expected.fold_count}-fold" in get_text(panel)
    assert f"{100 * low:.0f}–{high:.0%}" in get_text(panel)
    assert panel.tuner.assess_confounding(panel.setting).verdict in get_text(panel)


def test_k_is_restored_after_a_narrow_window_and_a_move_sends_little(study):
    panel, sizes = TunePanel(study), []
    panel.w.value = 1
    assert panel.setting.k == 15
    panel.w.value = 9
    assert panel.setting.k == 100
    for plot in (panel.windows, panel.distances, panel.accuracy):
        plot.observe(lambda change: sizes.append(len(change.new)), ["_traces", "_frame", "_images"])
    panel.k.value = 600
    assert 0 < sum(sizes) < 20_000


def test_subjects_with_a_warning_come_first_and_ids_sort_numerically(study):
    study = study.assign_coords(subject=[str(number) for number in range(1, 13)])
    study["relaxed"] = study["relaxed"].copy(deep=True)
    mildest = study["max_mu"].where(study["max_mu"] > 0).idxmin().item()
    study["relaxed"].loc[mildest, "Go"] = True
    panel = SubjectsPanel(study)
    assert panel.subject.label.startswith(f"⚠ {mildest}")
    max_mu = study["max_mu"].sel(subject=[id_ for _, id_ in panel.subject.options[1:]])
    assert max_mu.to_pandas().is_monotonic_decreasing
    panel.order.label = "By id"
    assert [id_ for _, id_ in panel.subject.options][:3] == ["1", "2", "3"]


def test_study_without_groups_or_images_opens_on_subjects_and_says_why(tiny_table):
    cohort = qcnb.read_cohort(tiny_table)
    subjects = [replace(s, film=None, group="", mm_per_pixel=np.nan) for s in cohort.subjects]
    dashboard = Dashboard(qcnb.register_cohort(replace(cohort, subjects=tuple(subjects)), jobs=1))
    assert list(dashboard.panels) == ["Subjects"]
    panel = dashboard.panels["Subjects"]
    for index in range(len(panel.view.options)):
        panel.view.index = index
        assert "qcnb-error" not in get_text(panel)
    assert all("Internal error" not in get_text(dashboard.show_tab(title)) for title in TABS)
    assert "at least 5" in get_text(dashboard.panels["Tune"])


def test_options_belong_to_one_cohort_and_an_invalid_one_is_reported(tiny_table, tmp_path):
    other_table = shutil.copytree(tiny_table.parent, tmp_path / "other") / "cohort.csv"
    tiny_table.write_text(tiny_table.read_text().replace(",control,", ",healthy,"))
    panel = DataPanel()
    panel.opening.path.value = f'"{tiny_table}"'
    assert "“Control group”" in get_text(panel)
    assert "--control" not in get_text(panel)
    panel.options.controls["control"].value = "healthy"
    panel.skip.value = True
    assert "4 of 4" in get_text(panel)
    panel.options.controls["names"].value = "no-such-scheme"
    assert "“Landmark names”" in get_text(panel)
    assert panel.options.controls["names"].value == ""

    panel.open_file(other_table)
    assert (panel.source.state.options, panel.skip.value) == ({}, False)
    assert panel.options.controls["control"].value == ""
    panel.opening.history.index = 1
    assert panel.source.state.options == {"control": "healthy", "skip_unusable": True}
    assert (panel.options.controls["control"].value, panel.skip.value) == ("healthy", True)


def test_table_with_unknown_headers_opens_after_column_roles_are_typed(tiny_table):
    tiny_table.write_text(tiny_table.read_text().replace("subject,", "Kennung,", 1))
    panel = DataPanel()
    panel.open_file(tiny_table)
    assert panel.source.workspace is None
    panel.opening.column_roles.controls["columns"].value = "subject=Kennung"
    assert "4 of 4" in get_text(panel)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", b"hello", "There is no cohort table"),
        ("cohort.zip", b"PK", "cohort.zip is damaged"),
        ("cohort.csv", b"", "cohort.csv is empty"),
        ("cohort.csv", b"a,b\n1,2\n", "cohort.csv is not a cohort table"),
        ("study.nc", b"text", "study.nc"),
    ],
)
def test_bad_upload_leaves_the_study_open(study_file, name, content, message):
    panel = DataPanel()
    panel.open_file(study_file)
    upload_file(panel, name, content)
    assert f">{message}" in get_text(panel)
    assert panel.source.study.sizes["subject"] == 12


def test_table_uploaded_alone_asks_for_its_directory(tiny_table):
    panel = DataPanel()
    upload_file(panel, "cohort.csv", tiny_table.read_bytes())
    assert "Only the table was uploaded" in get_text(panel)


def test_upload_with_two_tables_asks_and_its_download_reopens(tiny_table, tmp_path):
    shutil.copy(tiny_table, tiny_table.with_name("cohort_old_backup.csv"))
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "clinic")
    panel = DataPanel()
    upload_file(panel, "all.zip", (tmp_path / archive).read_bytes())
    assert panel.source.workspace is None
    panel.opening.source_choice.label = "clinic/cohort.csv"
    assert "4 of 4" in get_text(panel)
    panel.source.workspace.save_scale(["C001"], 0.41)
    content = panel.storage._create_archive().read_bytes()
    panel.storage.confirm_button.click()
    assert panel.source.workspace is None
    upload_file(panel, "cohort.qcnb.zip", content)
    assert panel.source.workspace.read_points().records[0].mm_per_pixel == 0.41
    panel.storage.save_path.value = str(tmp_path / "saved")
    panel.storage.save_button.click()
    assert panel.source.workspace.directory == tmp_path / "saved"


def test_study_survives_option_changes_and_the_visible_tab_is_rebuilt(tiny_table):
    dashboard = open_dashboard(tiny_table)
    data_panel = dashboard.panels["Data"]
    assert "needs a study" in get_text(dashboard.show_tab("Subjects"))
    data_panel.register.click()
    assert dashboard.tabs.children[TABS.index("Subjects")].children[0].plot.figure is not None
    study = dashboard.source.study
    data_panel.options.controls["leave_out"].value = "H"
    assert dashboard.source.study is study
    assert "out of date" in get_text(dashboard)
    data_panel.options.controls["leave_out"].value = ""
    assert "out of date" not in get_text(dashboard)

    study_path = dashboard.source.workspace.get_step_path(Step.STUDY)
    study_path.unlink()
    study_path.write_text("damaged")
    dashboard = Dashboard()
    assert "study.nc" in get_text(dashboard)
    assert not dashboard.panels["Data"].register.disabled


def test_subject_stopped_by_the_image_check_is_viewed_then_accepted_or_skipped(
    tiny_table, monkeypatch
):
    cohorts = []

    def register_cohort(cohort, **keywords):
        cohorts.append(cohort)
        raise qcnb.study.ImageMismatchError("message", {"C003": "It may be upside down."})

    monkeypatch.setattr(qcnb, "register_cohort", register_cohort)
    open_dashboard(tiny_table).panels["Data"].register.click()
    dashboard = Dashboard()
    panel = dashboard.panels["Data"]
    assert "upside down" in get_text(panel)
    assert "3 of 4" in get_text(panel)
    panel._on_edit(panel.mismatch.value)
    assert dashboard.panels["Landmarks"].subject.label == "⚠ C003"
    dashboard.show_tab("Data")
    panel.accept_button.click()
    panel.skip.value = True
    panel.register.click()
    assert (cohorts[-1].accept, cohorts[-1].skip_unusable) == (("C003",), True)


def test_landmarks_tab_opens_on_the_incomplete_subject_and_saves_its_point(tiny_table):
    landmarks_path = tiny_table.with_name("landmarks.csv")
    xy = pd.read_csv(landmarks_path).set_index(["subject", "name"]).loc["C003", "H"].tolist()
    landmarks_path.write_text(re.sub(r"C003,H,.*\n", "", landmarks_path.read_text()))
    dashboard = open_dashboard(tiny_table)
    assert "3 of 4" in get_text(dashboard.show_tab("Data"))
    panel = dashboard.show_tab("Landmarks")
    assert (panel.subject.label, list(panel.image_editor.editor.suggested)) == ("○ C003", ["H"])
    place_point(panel.image_editor, "H", xy)
    assert panel.subject.label == "✓ C003"
    assert "4 of 4" in get_text(dashboard.show_tab("Data"))


def test_scale_typed_after_an_image_fails_to_load_is_not_saved(tiny_table):
    dashboard = open_dashboard(tiny_table)
    panel = dashboard.show_tab("Landmarks")
    next(tiny_table.parent.rglob("C002.png")).write_bytes(b"damaged")
    panel.subject.value = "C002"
    assert "C002.png" in get_text(panel)
    panel.image_editor.scale.value = "0.41"
    assert panel.image_editor.scale.disabled
    assert dashboard.source.workspace.read_state().edit_count == 0


def test_suggested_images_come_first_and_a_scale_is_shared_with_unscaled_ones(
    cohort_table, tmp_path
):
    images = shutil.copytree(cohort_table.with_name("films"), tmp_path / "xrays")
    dashboard = open_dashboard(images)
    panel, workspace = dashboard.panels["Landmarks"], dashboard.source.workspace
    panel.landmark_set.scheme.label = "Other landmarks…"
    panel.landmark_set.names.value = "Sella, N"
    assert "needs 3" in get_text(panel)
    panel.landmark_set.names.value = "Sella, N, Menton, Go"
    assert panel.image_editor.editor.names == ["S", "N", "Me", "Go"]
    expected = qcnb.tracing.suggest_first_tracings(workspace.read_points())
    assert [label for label, _ in panel.subject.options[:10]] == [f"★ {id_}" for id_ in expected]
    workspace.save_scale([expected[1]], 0.5)
    panel.image_editor.scale.value = "0.4"
    panel.share_scale.click()
    scales = [record.mm_per_pixel for record in workspace.read_points().records]
    assert sorted(scales) == [0.4] * 11 + [0.5]


def test_saved_detector_traces_a_new_cohort_and_with_a_saved_model_needs_no_study(
    study, tiny_table, patient, tmp_path
):
    detector_path, model_path = tmp_path / "detector.nc", tmp_path / "model.nc"
    qcnb.save_detector(qcnb.train_detector(tiny_table), detector_path)
    dashboard = open_dashboard(tiny_table.with_name("films"))
    dashboard.panels["Landmarks"].detection.start_detection(detector_path)
    assert (dashboard.source.state.landmark_count, dashboard.source.state.unreviewed_count) == (
        18,
        4,
    )

    qcnb.save_model(model := qcnb.train(study, "procrustes", sensitivity=0.8), model_path)
    first_page = dashboard.show_tab("New patient")
    first_page.open_image(patient.film.path)
    with pytest.raises(qcnb.InputError, match="is a detector"):
        first_page.open_model(detector_path)
    first_page.open_model(model_path)
    first_page.open_detector(detector_path)
    first_page.image_editor.scale.value = str(patient.mm_per_pixel)
    panel = PatientPanel(workspace=dashboard.source.workspace)
    assert panel.score.disabled
    points = {name: point[:2] for name, point in panel.points.items()}
    assert np.median(np.abs(np.array([*points.values()]) - patient.points)) < 5
    panel.image_editor.editor.apply_changes(
        {name: {"xy": xy, "source": "reviewed"} for name, xy in points.items()}
    )
    panel.score.click()
    cohort = qcnb.cohort.cohort_of_one(patient.film.path, points, mm_per_pixel=patient.mm_per_pixel)
    expected = qcnb.predict(model, cohort).iloc[0]
    assert f"Classified as a {expected['prediction']}" in get_text(panel)
    assert f"<b>{expected['probability']:.0%}</b>" in get_text(panel)
    assert f"threshold of {float(model['threshold']):.2f}".replace("-", "−") in get_text(panel)


def test_compare_follows_the_outcome_and_covariates_and_says_what_a_model_holds(study, monkeypatch):
    monkeypatch.setattr(ComparePanel, "_start_report", lambda _: None)
    panel = ComparePanel(study)
    for index in range(len(panel.view.options)):
        panel.view.index = index
        assert "qcnb-error" not in get_text(panel)
    assert "Added value" in panel.view.options[3]
    panel.outcome.value = "oahi"
    panel.covariates["bmi"].value = False
    expected = qcnb.evaluate_regression(study, "oahi", covariates=panel.comparison.covariates)
    assert ("bmi" in expected.covariates, "age" in expected.covariates) == (False, True)
    assert expected.verdict in get_text(panel)
    for index in range(len(panel.view.options)):
        panel.view.index = index
        assert "qcnb-error" not in get_text(panel)
    panel.model_controls.train_button.click()
    assert "mean image" in get_text(panel)
    assert qcnb.open_model(panel.model_controls._write_model()).attrs["outcome"] == "oahi"


def test_demo_is_registered_on_first_start_only(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("QCNB_CACHE", str(tmp_path))
    monkeypatch.setattr(qcnb, "demo_cohort", partial(qcnb.demo_cohort, controls=1, cases=1))
    _prepare_demo()
    assert "Preparing the synthetic demo" in capsys.readouterr().err
    monkeypatch.setattr(qcnb, "demo_cohort", None)
    assert Dashboard().source.study["mu"].sizes["subject"] == 2
    _prepare_demo()
    assert not capsys.readouterr().err


def test_tracing_demo_is_one_tracing_short_of_a_detection(session_directory):
    dashboard = open_dashboard(write_demo(session_directory / "one", controls=1, cases=0))
    dashboard.panels["Data"].opening.tracing_demo_button.click()
    assert dashboard.source.workspace.directory.is_relative_to(session_directory)
    assert "9 of 10 are done" in get_text(dashboard)


@pytest.fixture
def patient(cohort_table):
    return qcnb.read_cohort(cohort_table)["P002"]


def test_patient_is_restored_scored_and_cleared_by_a_new_image(study_file, cohort_table, patient):
    workspace, study = open_path(study_file), qcnb.open_study(study_file)
    first_page = PatientPanel(study, workspace=workspace)
    first_page.open_image(patient.film.path)
    first_page.open_points(cohort_table.with_name("landmarks.csv"))
    first_page.image_editor.scale.value = str(patient.mm_per_pixel)
    panel = PatientPanel(study, workspace=workspace)
    for index in range(len(panel.model_controls.model.options)):
        panel.model_controls.model.index = index
        panel.score.click()
        assert "Shaped more like" in get_text(panel)
    assert workspace.read_state().get_status(Step.MODEL) is Status.CURRENT
    panel.open_image(patient.film.path.with_name("P003.png"))
    assert (panel.points, panel.image_editor.scale.value, panel.score.disabled) == ({}, "", True)
    assert "Shaped more like" not in get_text(panel)


@pytest.mark.parametrize("file_format", ["tps", "imagej", "list"])
def test_uploaded_points_are_read_as_by_the_commands_and_keep_placed_ones(
    study, patient, tmp_path, file_format
):
    height = patient.film.shape[0]
    lines = {
        "tps": ["LM=18", *(f"{x} {height - 1 - y}" for x, y in patient.points), "IMAGE=P002.png"],
        "imagej": [" ,X,Y", *(f"{i},{x},{y}" for i, (x, y) in enumerate(patient.points, 1))],
        "list": [f"{x},{y}" for x, y in patient.points],
    }[file_format]
    path = tmp_path / f"points.{'tps' if file_format == 'tps' else 'csv'}"
    path.write_text("\n".join(lines))
    row = {"subject": "P002", "image": patient.film.path, "landmarks": path}
    pd.DataFrame([row]).to_csv(tmp_path / "one.csv", index=False)
    expected = qcnb.read_cohort(tmp_path / "one.csv", names="paper")["P002"].points
    expected[0] += 1
    panel = PatientPanel(study)
    panel.open_image(patient.film.path)
    place_point(panel.image_editor, "N", expected[0].tolist())
    panel.options.controls["names"].value = "paper"
    panel.open_points(path)
    actual = [panel.points[name][:2] for name in study["landmark"].values]
    assert np.array(actual) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("other.csv", "subject,name,x,y\nP003,N,400,200\nP003,S,200,220\nP003,H,300,500\n"),
        (
            "resized.json",
            '{"imagePath": "P002.png", "imageWidth": 1200, "imageHeight": 1280, "shapes": ['
            '{"label": "N", "shape_type": "point", "points": [[400, 200]]},'
            '{"label": "S", "shape_type": "point", "points": [[200, 220]]},'
            '{"label": "H", "shape_type": "point", "points": [[300, 500]]}]}',
        ),
    ],
    ids=["another subject", "another image size"],
)
def test_points_of_another_subject_or_size_are_refused(study, patient, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    panel = PatientPanel(study)
    panel.open_image(patient.film.path)
    with pytest.raises(qcnb.InputError, match=r"P003|1200"):
        panel.open_points(tmp_path / name)
    assert not panel.points


def test_command_refuses_bad_input_without_a_traceback(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        for arguments, message in [
            ([tmp_path / "none.csv"], "none.csv"),
            (["--port", occupied.getsockname()[1]], "in use"),
        ]:
            result = command("dashboard", *arguments, "--no-browser", timeout=120)
            assert (result.returncode, result.stdout) == (1, "")
            assert message in result.stderr
            assert "Traceback" not in result.stderr

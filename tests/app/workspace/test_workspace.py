import re
import shutil
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import pytest

import qcnb
from qcnb.app.workspace import (
    Point,
    Status,
    Step,
    Workspace,
    get_record_points,
    open_demo,
    open_path,
    open_upload,
)
from qcnb.app.workspace.sources import find_sources, get_natural_sort_key


def get_points(workspace, subject_id):
    [record] = (r for r in workspace.read_points().records if r.id == subject_id)
    return get_record_points(record)


def move_point(workspace, subject_id, name, dx=2.0):
    point = get_points(workspace, subject_id)[name]
    workspace.save_points({subject_id: {name: Point(point.x + dx, point.y)}})
    return point


def register(workspace, progress=None):
    workspace.request_registration()
    workspace.register_cohort(progress)


def get_status(workspace, step):
    return workspace.read_state().get_status(step)


def read_files(directory):
    paths = (p for p in directory.rglob("*") if p.is_file() and ".qcnb" not in str(p))
    return {path: path.read_bytes() for path in paths}


def test_edits_reach_the_commands_and_leave_the_users_files_unchanged(tiny_table):
    original_files = read_files(tiny_table.parent)
    workspace = open_path(tiny_table)
    old = move_point(workspace, "C002", "H")
    workspace.save_scale(["C003"], 0.41)
    assert workspace.directory == tiny_table.with_name("cohort.csv.qcnb")
    assert workspace.directory.stat().st_mode & 0o777 == 0o700
    cohort = qcnb.read_cohort(workspace.directory / "cohort.csv")
    assert cohort["C002"].points[cohort.landmarks.index("H")] == pytest.approx([old.x + 2, old.y])
    assert cohort["C003"].mm_per_pixel == 0.41
    assert cohort["P001"].covariates == qcnb.read_cohort(tiny_table)["P001"].covariates
    assert read_files(tiny_table.parent) == original_files


def test_unedited_points_still_follow_the_users_files(tiny_table):
    old = move_point(open_path(tiny_table), "C002", "H")
    landmarks_path = tiny_table.with_name("landmarks.csv")
    table = pd.read_csv(landmarks_path)
    table.assign(y=table["y"] + 1).to_csv(landmarks_path, index=False)
    points = get_points(open_path(tiny_table), "C002")
    assert points["H"][:2] == (old.x + 2, old.y)
    expected_y = table.set_index(["subject", "name"]).loc[("C002", "S"), "y"] + 1
    assert points["S"].y == pytest.approx(expected_y)


def test_workspace_moves_with_its_directory(tiny_table):
    old = move_point(open_path(tiny_table), "C002", "H")
    moved = tiny_table.parent.rename(tiny_table.parent.with_name("renamed"))
    assert get_points(open_path(moved / "cohort.csv"), "C002")["H"].x == old.x + 2


def test_concurrent_writers_lose_no_edit(tiny_table):
    directory = open_path(tiny_table).directory

    def move_points(names):
        workspace = Workspace(directory)
        return {name: move_point(workspace, "C001", name).x + 2 for name in names}

    with ThreadPoolExecutor(3) as executor:
        results = executor.map(move_points, [["N", "S", "Ba"], ["A", "B", "Gn"], ["Me", "Go"]])
    expected = {name: x for result in results for name, x in result.items()}
    table = pd.read_csv(directory / "landmarks.csv").query("subject == 'C001'").set_index("name")
    assert table["x"][list(expected)].to_dict() == pytest.approx(expected)


def test_failed_export_saves_nothing(tiny_table, monkeypatch):
    workspace = open_path(tiny_table)
    expected = get_points(workspace, "C001")

    def raise_permission_error(*arguments, **keywords):
        raise PermissionError

    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr("qcnb.app.workspace.store.write_cohort", raise_permission_error)
        move_point(workspace, "C001", "H")
    assert get_points(open_path(tiny_table), "C001") == expected


def test_edits_do_not_carry_over_to_a_replaced_image(tiny_table):
    old = move_point(open_path(tiny_table), "C002", "H")
    images = tiny_table.parent / Path(pd.read_csv(tiny_table)["image"][0]).parent
    shutil.copy(images / "C001.png", images / "C002.png")
    workspace = open_path(tiny_table)
    assert get_points(workspace, "C002")["H"] == old
    assert any('edits of "C002"' in p.text for p in workspace.check_cohort().cohort_problems)


def test_detection_moves_no_manual_or_reviewed_point(tiny_table):
    workspace = open_path(tiny_table)
    original = get_points(workspace, "C001")
    workspace.save_points({"C001": {"H": None, "Va": None}})
    workspace.save_detections({"C001": {"H": Point(1, 2, uncertainty=3), "Va": Point(4, 5)}})
    assert workspace.read_state().unreviewed_count == 1
    workspace.save_points({"C001": {"Va": Point(4, 5, "reviewed")}})
    workspace.save_detections({"C001": dict.fromkeys(original, Point(7, 8, uncertainty=9))})
    expected = original | {"H": Point(7, 8, "detected", 9), "Va": Point(4, 5, "reviewed")}
    assert get_points(workspace, "C001") == expected
    assert get_points(open_path(workspace.directory), "C001") == expected


def test_invalid_option_changes_nothing(tiny_table):
    workspace = open_path(tiny_table, {"leave_out": ["H"]})
    for changes in ({"unit": "inch"}, {"names": "no-such-scheme"}):
        with pytest.raises(qcnb.InputError):
            workspace.set_options(**changes)
    assert open_path(tiny_table).read_state().options == {"leave_out": ["H"]}
    assert open_path(tiny_table, {"y_axis": "down"}).read_state().options == {"y_axis": "down"}


def test_image_directory_is_traced_into_a_cohort(tiny_table):
    cohort = qcnb.read_cohort(tiny_table)
    workspace = open_path(cohort["C001"].film.path.parent)
    workspace.set_added_landmarks(cohort.landmarks)
    assert workspace.read_state().incomplete_count == 4
    points = {n: Point(*xy) for n, xy in zip(cohort.landmarks, cohort["C001"].points, strict=True)}
    workspace.save_points({"C001": points})
    assert workspace.read_state().incomplete_count == 3
    traced = qcnb.read_cohort(workspace.directory / "cohort.csv", skip_unusable=True)
    assert (traced.scheme, list(traced.skipped)) == ("paper", ["C002", "C003", "P001"])
    assert traced["C001"].points == pytest.approx(cohort["C001"].points)


def test_fault_of_a_landmark_file_survives_an_edit_of_another_subject(tiny_table):
    tiny_table.write_text(re.sub(r"(C003.*)landmarks", r"\1missing", tiny_table.read_text()))
    workspace = open_path(tiny_table)
    move_point(workspace, "C001", "H")
    [problem] = (problem for problem in workspace.check_cohort().problems if problem.fatal)
    assert (problem.subject, "missing.csv" in problem.text) == ("C003", True)


def test_registration_resumes_uses_current_points_and_goes_stale(tiny_table):
    workspace = open_path(tiny_table)
    workspace.set_reference("C001")
    old = move_point(workspace, "C002", "H")

    def cancel_from_another_page(done_count, total_count):
        assert Workspace(workspace.directory).is_registering()
        if done_count == 2:
            Workspace(workspace.directory).cancel_registration()

    with pytest.raises(CancelledError):
        register(workspace, cancel_from_another_page)
    assert get_status(workspace, Step.STUDY) is Status.MISSING
    steps = []
    register(Workspace(workspace.directory), lambda *counts: steps.append(counts))
    assert len(steps) <= 2
    with qcnb.open_study(workspace.get_step_path(Step.STUDY)) as study:
        assert study["points"].sel(subject="C002", landmark="H").values[0] == old.x + 2

    for step in (Step.DETECTOR, Step.MODEL):
        with workspace.write_step(step) as path:
            path.write_bytes(b"content")
    assert {get_status(workspace, step) for step in Step} == {Status.CURRENT}
    workspace.save_points({"C002": {"H": Point(old.x + 2, old.y, "reviewed")}})
    assert get_status(workspace, Step.STUDY) is Status.CURRENT
    move_point(workspace, "C002", "H")
    assert {get_status(workspace, step) for step in Step} == {Status.STALE}
    workspace.save_points({"C002": {"H": Point(old.x + 2, old.y)}})
    assert {get_status(workspace, step) for step in Step} == {Status.CURRENT}
    tiny_table.write_text(tiny_table.read_text().replace(",case,", ",control,"))
    assert get_status(open_path(tiny_table), Step.STUDY) is Status.STALE
    workspace.get_step_path(Step.STUDY).unlink()
    assert get_status(workspace, Step.STUDY) is Status.MISSING


def test_result_is_stale_if_its_inputs_change_while_it_is_computed(tiny_table):
    workspace = open_path(tiny_table)
    with workspace.write_step(Step.DETECTOR) as path:
        move_point(workspace, "C001", "H")
        path.write_bytes(b"content")
    assert get_status(workspace, Step.DETECTOR) is Status.STALE


def test_two_pages_run_one_registration(tiny_table, monkeypatch):
    workspace, calls, started = open_path(tiny_table), [], threading.Barrier(2)

    def register_cohort(cohort, **keywords):
        calls.append(len(cohort))
        return keywords["output"].open("w")

    def run_registration(_):
        started.wait()
        Workspace(workspace.directory).register_cohort()

    monkeypatch.setattr(qcnb, "register_cohort", register_cohort)
    workspace.request_registration()
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(run_registration, range(2)))
    assert calls == [4]


@pytest.mark.parametrize("has_workspace", [False, True])
def test_read_only_directory_gets_a_lasting_workspace(
    tiny_table, tmp_path, monkeypatch, has_workspace
):
    expected_x = qcnb.read_cohort(tiny_table)["C002"].points[0, 0] + 2 + 2 * has_workspace
    if has_workspace:
        move_point(open_path(tiny_table), "C002", "N")

    def raise_permission_error(*arguments, **keywords):
        raise PermissionError

    monkeypatch.setattr(platformdirs, "user_data_path", lambda name: tmp_path / "data")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "touch", raise_permission_error)
        workspace = open_path(tiny_table)
    assert workspace.directory.parent == tmp_path / "data"
    move_point(workspace, "C002", "N")
    assert get_points(open_path(tiny_table), "C002")["N"].x == pytest.approx(expected_x)


def test_saved_upload_is_complete_and_deletion_spares_the_users_files(tiny_table, tmp_path):
    upload_directory = Path(shutil.copytree(tiny_table.parent, tmp_path / "upload"))
    workspace = open_upload(upload_directory, upload_directory / "cohort.csv")
    old = move_point(workspace, "C002", "H")
    with pytest.raises(qcnb.InputError, match="not empty"):
        workspace.save_copy(tiny_table.parent)
    workspace.save_copy(tmp_path / "saved")
    workspace.delete()
    with pytest.raises(qcnb.InputError, match="deleted"):
        move_point(workspace, "C002", "H")
    assert not workspace.directory.exists()
    assert len(qcnb.read_cohort(tmp_path / "saved" / "cohort.csv")) == 4
    assert get_points(open_path(tmp_path / "saved"), "C002")["H"].x == old.x + 2

    original_files = read_files(tiny_table.parent)
    open_path(tiny_table).delete()
    assert read_files(tiny_table.parent) == original_files
    assert not list(tiny_table.parent.glob("*.qcnb"))


def test_unreadable_table_leaves_no_workspace(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(qcnb.InputError, match="not a cohort table"):
        open_path(tmp_path / "notes.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.csv"]


@pytest.mark.parametrize(
    ("content", "message"), [("{", "is damaged"), ('{"format_version": 2}', "Upgrade qcnb")]
)
def test_unusable_state_file_is_reported_and_kept(tiny_table, content, message):
    state_path = open_path(tiny_table).directory / "workspace.json"
    state_path.write_text(content)
    with pytest.raises(qcnb.InputError, match=message):
        open_path(tiny_table)
    assert state_path.read_text() == content


def test_demo_files_are_written_on_demand_and_an_edit_makes_it_stale(
    study_file, tiny_template, tmp_path, monkeypatch
):
    monkeypatch.setattr(qcnb, "demo_study", lambda progress: qcnb.open_study(study_file))
    monkeypatch.setattr(qcnb.study, "get_demo_study_path", lambda: study_file)
    monkeypatch.setattr(
        qcnb.cohort, "write_demo", lambda path: shutil.copytree(tiny_template, path) / "cohort.csv"
    )
    workspace = open_demo()
    assert workspace.get_step_path(Step.STUDY) == study_file
    assert not list(workspace.directory.rglob("*.png"))
    assert np.isfinite(get_points(workspace, "C001")["H"].x)
    assert get_status(workspace, Step.STUDY) is Status.CURRENT
    move_point(workspace, "C001", "H")
    assert get_status(open_demo(), Step.STUDY) is Status.STALE
    copy = workspace.save_copy(tmp_path / "saved")
    assert copy.get_step_path(Step.STUDY) == tmp_path / "saved" / "study.nc"
    assert get_status(copy, Step.STUDY) is Status.STALE


def test_sources_exclude_landmark_tables_and_include_every_cohort_table(tiny_table):
    assert find_sources(tiny_table.parent.parent) == [tiny_table]
    backup = Path(shutil.copy(tiny_table, tiny_table.with_name("cohort_old_backup.csv")))
    assert find_sources(tiny_table.parent) == [tiny_table, backup]


def test_ids_sort_by_numeric_value():
    assert sorted(["10", "b1", "2", "A10", "a9", "1"], key=get_natural_sort_key) == [
        *("1", "2", "10", "a9", "A10", "b1")
    ]

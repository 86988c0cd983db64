import os
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import qcnb
from qcnb.study import demo, register_to_reference, writer


@pytest.fixture
def small_cohort(rendered_cohort):
    return replace(rendered_cohort, subjects=rendered_cohort.subjects[:3])


@pytest.fixture
def windows_file_rules(monkeypatch, tmp_path):
    """Refuse to delete, rename or replace an open file. Return the temporary directory."""

    def guard_function(function):
        def call_unless_open(*paths, **options):
            open_paths = [file.path for file in psutil.Process().open_files()]
            for path in paths:
                if directory := options.get("dir_fd"):
                    path = Path(f"/proc/self/fd/{directory}").readlink() / path
                if os.path.realpath(path) in open_paths:
                    raise PermissionError(13, "The file is in use", str(path))
            return function(*paths, **options)

        return call_unless_open

    for name in ("unlink", "remove", "rename", "replace"):
        monkeypatch.setattr(os, name, guard_function(getattr(os, name)))
    (temporary_directory := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    return temporary_directory


@pytest.mark.parametrize("max_bytes", [0, 1e9], ids=["on disk", "in memory"])
def test_no_temporary_study_remains_on_windows(
    small_cohort, coarse_study, windows_file_rules, monkeypatch, max_bytes
):
    monkeypatch.setattr(writer, "_MAX_BYTES_IN_MEMORY", max_bytes)
    with register_to_reference(coarse_study, small_cohort) as study:
        assert (study.mu == coarse_study.mu).all()
        assert list(windows_file_rules.iterdir()) == []


def test_replacing_an_open_study_on_windows_fails_early(
    small_cohort, register_coarsely, windows_file_rules, tmp_path
):
    options = {"output": tmp_path / "study.nc", "overwrite": True}
    with (
        register_coarsely(small_cohort, **options),
        pytest.raises(qcnb.InputError, match="is open"),
    ):
        register_coarsely(small_cohort, progress=pytest.fail, max_mu=0.7, **options)
    with register_coarsely(small_cohort, max_mu=0.7, **options) as study:
        assert "0.7" in study.attrs["settings"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["study.nc", "temp"]


def test_second_run_with_the_same_output_is_refused(small_cohort, register_coarsely, tmp_path):
    options, errors = {"output": tmp_path / "study.nc", "overwrite": True}, []

    def start_second_run(completed_count, total_count):
        with pytest.raises(qcnb.InputError, match="Another run") as caught:
            register_coarsely(small_cohort, **options)
        errors.append(caught.value)

    with register_coarsely(small_cohort, progress=start_second_run, **options) as study:
        assert study.sizes["subject"] == len(errors) == 3


def test_file_created_during_the_run_is_not_replaced(small_cohort, register_coarsely, tmp_path):
    output = tmp_path / "study.nc"
    with pytest.raises(qcnb.InputError, match="another process"):
        register_coarsely(small_cohort, output=output, progress=lambda *_: output.write_text("new"))
    assert output.read_text() == "new"
    register_coarsely(small_cohort, output=output, overwrite=True, progress=pytest.fail).close()


def test_output_never_replaces_an_input_and_threads_keep_warnings(tmp_path):
    cohort = qcnb.read_cohort(qcnb.cohort.write_demo(tmp_path, controls=3, cases=3))
    image_path = cohort.subjects[0].film.path
    (tmp_path / "link.nc").symlink_to(image_path)
    for output in (image_path, tmp_path / "link.nc", tmp_path / "landmarks.csv"):
        content = output.read_bytes()
        with pytest.raises(qcnb.InputError, match="as an input"):
            qcnb.register_cohort(cohort, output=output, overwrite=True)
        assert output.read_bytes() == content
    qcnb.register_cohort(cohort, cells_per_radius=8)
    assert ("ignore", None, Warning, None, 0) not in warnings.filters


def test_demo_cache_key_ignores_comments_and_docstrings():
    source = b'def f():\n    """One."""\n    return 1\n'
    assert demo.hash_source(source) == demo.hash_source(b"# Note\ndef f():\n\n    return 1  # a\n")
    assert demo.hash_source(source) != demo.hash_source(source.replace(b"1", b"2"))


def test_demo_cache_is_pruned_by_count_and_age(coarse_study, monkeypatch, tmp_path):
    monkeypatch.setenv("QCNB_CACHE", str(tmp_path))
    monkeypatch.setattr(demo, "_register_demo_cohort", lambda *_: coarse_study)
    paths = [tmp_path / f"demo-{index:016x}.nc" for index in range(10)]
    for age_days, path in enumerate([*paths, tmp_path / "demo-notes.nc"]):
        path.touch()
        os.utime(path, (0, time.time() - age_days * 86400))
    qcnb.demo_study().close()
    assert [path.exists() for path in paths] == [True] * 7 + [False] * 3
    for path in paths[:7]:
        os.utime(path, (0, 0))
    qcnb.demo_study(seed=1).close()
    assert len(list(tmp_path.iterdir())) == 3

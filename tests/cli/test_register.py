import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import qcnb
from qcnb.io.output import format_csv


@pytest.fixture(scope="module")
def table(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    assert command("demo", directory, "--controls", 20, "--cases", 20).returncode == 0
    return directory / "cohort.csv"


@pytest.fixture(scope="module")
def study(table):
    return qcnb.register_cohort(qcnb.read_cohort(table))


def test_run_resumes_to_an_identical_study_after_ten_kills(table, study, command, tmp_path):
    output, checkpoint_directory = tmp_path / "study.nc", tmp_path / ".study.nc.partial"
    arguments = [sys.executable, "-m", "qcnb", "register", table, "-o", output, "--jobs", "1"]
    rng = np.random.default_rng(0)
    for attempt in range(10):
        record_count = len(list(checkpoint_directory.glob("[!.]*")))
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as run:
            while (
                run.poll() is None and len(list(checkpoint_directory.glob("[!.]*"))) <= record_count
            ):
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.04))
            run.send_signal(signal.SIGKILL if attempt else signal.SIGINT)
            assert "Traceback" not in run.communicate()[1]
    result = command("register", table, "-o", output)
    assert "40 synthetic subjects" in result.stdout
    assert list(tmp_path.iterdir()) == [output]
    assert qcnb.open_study(output).identical(study)


def test_a_full_disk_loses_nothing(table, study, command, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))

    output = tmp_path / "study.nc"
    full = command("register", table, "-o", output, preexec_fn=limit_file_size)
    assert full.returncode == 1
    assert "study.nc" in full.stderr.splitlines()[-1]
    assert "Traceback" not in full.stderr
    assert not output.exists()
    assert "/40" not in command("register", table, "-o", output).stderr
    assert qcnb.open_study(output).identical(study)


def test_another_file_is_not_replaced_without_overwrite(table, command, tmp_path):
    output = tmp_path / "study.nc"
    output.write_text("existing data")
    result = command("register", table, "-o", output)
    assert (result.returncode, output.read_text()) == (1, "existing data")
    assert "--overwrite" in result.stderr


def test_help_loads_no_heavy_library():
    code = "import sys, qcnb.cli; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_format_csv_escapes_formulas():
    table = pd.DataFrame({"=id": ["=1+1", "007"], "score": [-1.5, 2]})
    assert format_csv(table) == "'=id,score\n'=1+1,-1.5\n007,2.0\n"


def test_the_cohort_table_is_never_the_output(table, command):
    before = table.read_bytes()
    run = command("register", table, "-o", table, "--overwrite")
    assert run.returncode == 1 and "already used by this command" in run.stderr
    assert table.read_bytes() == before


def test_piped_help_is_utf8_whatever_the_locale(command):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = command("evaluate", "--help", env=environment, encoding="utf-8")
    assert result.returncode == 0
    assert "α" in result.stdout


def test_workers_that_start_early_give_the_same_study(table, study, command, tmp_path):
    result = command("register", table, "-o", tmp_path / "study.nc", "--jobs", 2)
    assert "registered to a template of 40 images" in result.stdout
    assert "Warning" not in result.stderr
    assert qcnb.open_study(tmp_path / "study.nc").identical(study)


def test_error_while_workers_start_has_no_traceback(table, command, tmp_path):
    result = command("register", table, "-o", tmp_path / "a.nc", "--jobs", 2, "--reference", "X")
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        'The reference "X" is not in the cohort. Its ids begin C001, C002, C003.'
    ]

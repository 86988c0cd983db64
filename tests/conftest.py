import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["cohort_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl+C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def skip_or_fail(reason):
    if os.environ.get("QCNB_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("QCNB_DATA")
    if not directory or not Path(directory).is_dir():
        skip_or_fail("QCNB_DATA does not name the directory of real data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        skip_or_fail("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def command():
    def run_command(*arguments, **options):
        command_line = [sys.executable, "-m", "qcnb", *map(str, arguments)]
        return subprocess.run(command_line, capture_output=True, text=True, check=False, **options)

    return run_command

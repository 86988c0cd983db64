import os
import re
import select
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

import qcnb
from qcnb.cohort import write_demo

TIMEOUT_MS = 180_000
CONSOLE_FAULT = re.compile("Content Security|Could not create a view")
# Lets a test cut the page's WebSocket: while `isOffline`, new sockets go to a path that fails.
CUTTABLE_WEBSOCKET = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(url, protocols) {
    super(window.isOffline ? new URL("/missing", url) : url, protocols);
    sockets.push(this);
  }
  send(data) { if (!window.dropsMessages) super.send(data); }
};
"""


@pytest.fixture(autouse=True)
def session_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("session")
    monkeypatch.setenv("QCNB_SESSION_DIRECTORY", str(directory))
    return directory


@pytest.fixture(scope="session")
def cohort_table(tmp_path_factory):
    """Twelve synthetic subjects. The id of the first case is <b>x</b>."""
    table = write_demo(tmp_path_factory.mktemp("cohort"), controls=6, cases=6, effect=3)
    for path in (table, table.with_name("landmarks.csv")):
        path.write_text(path.read_text().replace("\nP001,", "\n<b>x</b>,"))
    return table


@pytest.fixture(scope="session")
def study_file(cohort_table, tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "small.nc"
    qcnb.register_cohort(qcnb.read_cohort(cohort_table), output=path, jobs=1).close()
    return path


@pytest.fixture(scope="session")
def study(study_file):
    return qcnb.open_study(study_file)


@pytest.fixture(scope="session")
def tiny_template(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("tiny"), controls=3, cases=1).parent


@pytest.fixture
def tiny_table(tiny_template, tmp_path):
    """A private copy of a cohort of C001, C002, C003 and P001."""
    return shutil.copytree(tiny_template, tmp_path / "clinic") / "cohort.csv"


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    @contextmanager
    def run_server(*arguments, cwd=None, **variables):
        temporary_directory = tmp_path_factory.mktemp("server")
        process = psutil.Popen(
            [sys.executable, "-m", "qcnb", "dashboard", *map(str, arguments), "--no-browser"],
            stdout=subprocess.PIPE,
            text=True,
            cwd=cwd,
            env={**os.environ, "TMPDIR": str(temporary_directory), **variables},
        )

        def stop():
            if process.poll() is None:
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=TIMEOUT_MS / 1000)

        try:
            assert select.select([process.stdout], [], [], TIMEOUT_MS / 1000)[0], "No URL printed."
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield SimpleNamespace(
                url=url,
                root=url.partition("?")[0],
                process=process,
                temporary_directory=temporary_directory,
                stop=stop,
            )
        finally:
            stop()

    return run_server


@pytest.fixture(scope="session")
def open_page(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MS)

    @contextmanager
    def run_page(server):
        """Open the dashboard in a new context. No script may fail or request another host."""
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(CUTTABLE_WEBSOCKET)
        page, faults = context.new_page(), []
        allowed = (server.root, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: CONSOLE_FAULT.search(line.text) and faults.append(line))
        try:
            page.goto(server.url)
            page.wait_for_selector("[data-loaded]", state="attached")
            yield page
            page.goto("about:blank")  # Shuts the kernel down.
        finally:
            context.close()
        assert not faults

    return run_page

import os
import re
import socket
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from qcnb.app import get_notebook_directory
from qcnb.cli.lab import copy_notebooks
from qcnb.errors import InputError


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The directory, the address and the token of a running `qcnb lab`."""
    home = tmp_path_factory.mktemp("lab")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", "qcnb", "lab", home / "class", "--no-browser", f"--port={port}"],
        env=os.environ | {"JUPYTER_CONFIG_DIR": str(home), "JUPYTER_RUNTIME_DIR": str(home)},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        matches = (
            re.search(r"(http://127.0.0.1:\d+)/\S*token=(\w+)", line) for line in server.stderr
        )
        yield home / "class", *next(filter(None, matches)).groups()
    finally:
        server.terminate()
        server.communicate(timeout=60)


def test_copy_does_not_overwrite_edited_notebook(tmp_path, capsys):
    first, second, *_ = copy_notebooks(tmp_path / "new" / "class")
    first.write_text("my notes")
    second.unlink()
    copy_notebooks(first.parent)
    assert first.read_text() == "my notes"
    assert second.read_bytes() == (get_notebook_directory() / second.name).read_bytes()
    assert capsys.readouterr().err.count("Kept") == 1


def test_file_as_output_directory_is_rejected(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(InputError, match="is a file"):
        copy_notebooks(tmp_path / "notes")


def test_sliders_move_the_figure_in_jupyterlab(lab, browser):
    _, address, token = lab
    page, requests = browser.new_page(viewport={"width": 1280, "height": 1600}), []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{address}/?token={token}")
    page.get_by_text(re.compile(r"\| Idle")).wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    page.locator(".qcnb-plot .main-svg").first.wait_for(state="attached")

    lesson = page.locator(".jp-CodeCell", has_text="lessons.ellipses()")
    ellipse = lesson.locator(".subplot.x3y3 .js-fill").first
    before = ellipse.get_attribute("d")
    for _ in range(3):
        lesson.locator(".noUi-handle").first.press("ArrowRight")
    expect(lesson).to_contain_text("3.00 times as long", timeout=30_000)  # at |mu| = 0.5
    expect(ellipse).not_to_have_attribute("d", before)
    expect(page.get_by_text("Jupyter news")).to_have_count(0)
    page.close()
    assert not [url for url in requests if not url.startswith((address, "blob:", "data:"))]


def test_voila_preview_renders_with_content_security_policy(lab, browser):
    _, address, token = lab
    page = browser.new_page()
    page.set_default_timeout(90_000)
    response = page.goto(f"{address}/voila/render/1_what_mu_is.ipynb?token={token}")
    page.locator(".qcnb-plot .main-svg").first.wait_for()
    page.locator("mjx-container").first.wait_for()
    page.close()
    assert response.headers["content-security-policy"].startswith("default-src 'self' ")


@pytest.mark.parametrize("route", ["files", "voila/files"])
def test_image_is_not_served_without_token(lab, route):
    directory, address, _ = lab
    (directory / "image.png").write_bytes(b"private image")
    try:
        response = build_opener(ProxyHandler({})).open(f"{address}/{route}/image.png").read()
    except HTTPError as error:
        response = error.read()
    assert b"private image" not in response

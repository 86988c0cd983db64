"""The main path in a stock Firefox, which Playwright cannot drive and Marionette can."""

import os
import shutil

import pandas as pd
import pytest

import qcnb
from qcnb.app.workspace import Workspace
from qcnb.cohort import write_demo

pytestmark = pytest.mark.xdist_group("firefox")
TIMEOUT_SECONDS = 180
OFFLINE_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
}
FIND_VISIBLE = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find(
  (node) => node.checkVisibility() && !node.disabled && node.textContent.includes(text));
"""
TO_VIEWPORT = """
const [svg, x, y] = arguments;
const point = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM());
return [Math.round(point.x), Math.round(point.y)];
"""


@pytest.fixture
def firefox(tmp_path):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    if not binary:
        report = pytest.fail if os.environ.get("QCNB_REQUIRE_ALL") else pytest.skip
        report("Firefox is not on the PATH")
    from marionette_driver.marionette import Marionette

    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    downloads["browser.download.alwaysOpenPanel"] = False
    driver = Marionette(
        app="fxdesktop",
        bin=binary,
        port=0,
        headless=True,
        gecko_log=str(tmp_path / "gecko.log"),
        prefs=OFFLINE_PREFERENCES | downloads,
    )
    try:
        driver.start_session()
        driver.set_window_rect(width=1280, height=820)
        yield driver
    finally:
        driver.cleanup()


def wait_until(driver, condition, description):
    from marionette_driver import Wait

    return Wait(driver, TIMEOUT_SECONDS, interval=0.3).until(
        lambda _: condition(), message=str(description)
    )


def find_visible(driver, selector, text=""):
    """Wait for a visible, enabled element that matches `selector` and contains `text`."""
    arguments = [selector, text]
    return wait_until(driver, lambda: driver.execute_script(FIND_VISIBLE, arguments), arguments)


def click_element(driver, selector, text):
    from marionette_driver.errors import ElementClickInterceptedException, StaleElementException

    def try_click():
        try:
            find_visible(driver, selector, text).click()
        except ElementClickInterceptedException, StaleElementException:
            return False  # The layout changed after the element was found.
        return True

    wait_until(driver, try_click, text)


def press_enter(driver):
    from marionette_driver.keys import Keys

    driver.actions.sequence("key", "keyboard").send_keys(Keys.ENTER).perform()


def test_cohort_is_traced_detected_reported_and_a_patient_scored(firefox, start_server, tmp_path):
    table = write_demo(tmp_path / "clinic", controls=5, cases=5, effect=3, traced=7)
    cohort = qcnb.demo_cohort(controls=5, cases=5, effect=3)
    [patient] = qcnb.read_cohort(write_demo(tmp_path / "new", controls=0, cases=1, seed=5))
    with start_server(table) as server:
        firefox.navigate(server.url)
        find_visible(firefox, ".qe-count", "0 of 18")
        subject_id = find_visible(firefox, ".qcnb-list select").get_property("value").split()[1]
        svg = find_visible(firefox, ".qe-stage svg")
        for count, (x, y) in enumerate(cohort[subject_id].points.tolist(), 1):
            mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
            mouse.pointer_move(*firefox.execute_script(TO_VIEWPORT, [svg, x, y])).click().perform()
            find_visible(firefox, ".qe-count", f"{count} of 18")
        find_visible(firefox, ".qe-status", "Saved")
        workspace = Workspace(table.with_name("cohort.csv.qcnb"))
        stored = pd.read_csv(workspace.directory / "landmarks.csv").set_index("subject")
        expected = cohort[subject_id].points
        assert stored.loc[subject_id, ["x", "y"]].values == pytest.approx(expected, abs=2)

        click_element(firefox, "button", "Detect")
        for done_count in (8, 9):
            find_visible(firefox, ".qcnb-heading", f"{done_count} of 10 done")
            find_visible(firefox, ".qe-count", "18 of 18 points to review")
            wait_until(
                firefox, lambda: firefox.get_active_element().tag_name == "svg", "editor focus"
            )
            press_enter(firefox)
        click_element(firefox, ".qcnb-status-bar button", "Data")
        click_element(firefox, "button", "Register")
        find_visible(firefox, ".qcnb-header", "10 subjects")
        click_element(firefox, "[role=tab]", "Compare")
        find_visible(firefox, ".js-plotly-plot", "Mean control")
        click_element(firefox, "button", "Download the report")
        report = tmp_path / "report.html"
        wait_until(firefox, lambda: report.exists() and report.stat().st_size, "the download")

        click_element(firefox, "[role=tab]", "New patient")
        find_visible(firefox, "button", "Upload an image")
        image_input = firefox.find_element("css selector", "input[aria-label='Upload an image']")
        firefox.execute_script("arguments[0].hidden = false", [image_input])
        image_input.send_keys(str(patient.film.path))
        find_visible(firefox, ".qe-count", "18 of 18 points to review")
        scale = find_visible(firefox, "input[placeholder=unknown]")
        scale.send_keys(str(patient.mm_per_pixel))
        press_enter(firefox)
        click_element(firefox, "button", "Accept and score")
        assert "At a prevalence of 50%" in find_visible(firefox, ".qcnb-card", "probability").text

        firefox.navigate(report.as_uri())
        find_visible(firefox, ".js-plotly-plot", "Mean control")
        find_visible(firefox, "body", "cross-validation")

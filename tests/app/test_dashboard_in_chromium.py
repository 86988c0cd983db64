"""The dashboard in a browser. Page loads are expensive, so the tests share servers and pages."""

import io
import os
import re
import shutil
import socket
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qcnb
from qcnb.app import get_notebook_directory
from qcnb.app.workspace import Point, Status, Step, Workspace, get_record_points, open_path
from qcnb.cohort import write_demo

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.xdist_group("dashboard")
GET_PLOT_STATE = "plot => JSON.stringify([plot.data, plot.layout.shapes])"
# Blocks the page for longer than anywidget's initialization timeout, as a busy computer does.
DELAY_FIRST_WIDGET = """
const createObjectURL = URL.createObjectURL;
URL.createObjectURL = (blob) => {
  URL.createObjectURL = createObjectURL;
  for (const start = Date.now(); Date.now() - start < 2100; );
  return createObjectURL(blob);
};
"""
# File permissions do not bind root, so the server's processes refuse these writes themselves.
READ_ONLY_HOOK = """
import os, sys

def refuse_write(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if is_write and "/read-only/" in str(arguments[0]):
        raise PermissionError(13, "Permission denied", arguments[0])

sys.addaudithook(refuse_write)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def server(browser, start_server, study_file, home):
    Image.new("L", (8, 8)).save(home / "image.png")
    (home / "voila.json").write_text('{"Voila": {"token": ""}}')
    (home / "sitecustomize.py").write_text(READ_ONLY_HOOK)
    python_path = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": python_path, "XDG_DATA_HOME": str(home / "data")}
    with start_server(study_file, cwd=home, **variables) as started:
        yield started


@pytest.fixture(scope="module")
def shared_page(server, open_page):
    with open_page(server) as page:
        yield page


@pytest.fixture
def page(shared_page, study_file):
    """The shared page, showing the study."""
    if "small.nc" not in shared_page.locator(".qcnb-header").inner_text():
        type_path(shared_page, study_file)
    return shared_page


def select_tab(page, title):
    page.get_by_role("tab", name=title).click()


def get_button(page, label):
    return page.get_by_role("button", name=label, exact=True)


def upload_files(page, label, files):
    with page.expect_file_chooser() as chooser:
        get_button(page, label).click()
    chooser.value.set_files(files)


def download_file(page, label):
    with page.expect_download() as download:
        get_button(page, label).click()
    return download.value.path()


def type_path(page, path):
    select_tab(page, "Data")
    page.get_by_placeholder("Path of a cohort").fill(str(path))
    page.get_by_placeholder("Path of a cohort").press("Enter")
    expect(page.locator(".qcnb-header")).to_contain_text(path.name)


def open_landmarks(page, table):
    """Open `table` under a unique name, show its Landmarks tab, and return its workspace."""
    table = table.rename(table.with_name(f"{table.parents[1].name[-20:]}.csv"))
    type_path(page, table)
    select_tab(page, "Landmarks")
    expect(page.locator("g.qe-placed:visible").first).to_be_visible()
    return open_path(table) if "read-only" not in table.parts else None


def reload_page(page):
    page.reload()
    page.wait_for_selector("[data-loaded]", state="attached")


def get_plot(page, index):
    return page.locator(".js-plotly-plot:visible").nth(index)


def expect_plot_change(page, plot, action):
    before = plot.evaluate(GET_PLOT_STATE)
    action()
    script = f"([plot, before]) => ({GET_PLOT_STATE})(plot) !== before"
    page.wait_for_function(script, arg=[plot.element_handle(), before])


def get_slider(page, name):
    return page.locator(".widget-slider", has=page.get_by_text(name, exact=True))


def to_screen(page, x, y):
    script = "(svg, [x, y]) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON()"
    point = page.locator(".qe-stage svg:visible").evaluate(script, [float(x), float(y)])
    return point["x"], point["y"]


def get_shown_position(page, name):
    transform = page.locator(f'[data-point="{name}"]:visible').get_attribute("transform")
    return tuple(map(float, re.findall(r"[-\d.]+", transform)[:2]))


def drag_point(page, name, *, wait=True):
    """Drag a point 12 screen pixels to the right, and return its new position."""
    x, y = to_screen(page, *get_shown_position(page, name))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 12, y, steps=2)
    page.mouse.up()
    if wait:
        expect(page.locator(".qe-status:visible")).to_have_text("Saved")
    return get_shown_position(page, name)


def read_stored_points(workspace, subject_id="C001"):
    table = pd.read_csv(workspace.directory / "landmarks.csv")
    return table[table["subject"] == subject_id].set_index("name")


def read_stored_position(workspace, name):
    return tuple(read_stored_points(workspace).loc[name, ["x", "y"]])


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def send_request(server, path, **headers):
    connection = HTTPConnection(urlsplit(server.root).netloc, timeout=120)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.headers, response.read()


# The panels on a study


@pytest.mark.parametrize(("name", "index"), [("K", 0), ("α/β", 1), ("w", 0), ("ρ", 2)])
def test_each_slider_changes_its_figure(page, name, index):
    select_tab(page, "Tune")
    expect(get_button(page, "Take the optimum")).to_be_enabled()
    handle = get_slider(page, name).locator(".noUi-handle")
    expect_plot_change(page, get_plot(page, index), lambda: handle.press("ArrowRight"))


def test_typed_k_is_exact_and_moved_boxes_match_a_full_redraw(page):
    select_tab(page, "Tune")
    readout = get_slider(page, "K").locator(".widget-readout")
    readout.fill("37")
    expect_plot_change(page, get_plot(page, 0), lambda: readout.press("Enter"))
    expect(readout).to_have_text("37")
    moved, redrawn = get_plot(page, 0).evaluate("""async (plot) => {
        const getPath = () => plot.querySelector(".shape-group path");
        const getBox = () => getPath().getBoundingClientRect().toJSON();
        return [getBox(), await Plotly.redraw(plot).then(getBox)];
    }""")
    assert moved == pytest.approx(redrawn, abs=0.2)


def test_optimum_is_selected_beside_the_nested_estimate(page, study):
    select_tab(page, "Tune")
    nested_card = page.locator(".qcnb-card", has_text="Nested estimate")
    expect(nested_card).to_contain_text("sensitivity")
    w, rho = (float(get_slider(page, n).locator(".widget-readout").inner_text()) for n in "wρ")
    expected = qcnb.evaluate(study, "paper", w=int(w), rho=rho).balanced_accuracy
    expect(nested_card).to_contain_text(f"{expected:.1%}")
    get_button(page, "Take the optimum").click()
    best = get_plot(page, 2).evaluate("plot => Math.max(...plot.data[0].z.flat())")
    expect(page.locator(".qcnb-card", has_text="these settings")).to_contain_text(f"{best:.1f}%")


def test_no_figure_has_a_share_button(page):
    select_tab(page, "Tune")
    expect(get_plot(page, 0).locator(".modebar-btn").first).to_be_attached()
    toolbars = page.locator(".modebar").evaluate_all("bars => bars.map(bar => bar.outerHTML)")
    assert not re.search("share|cloud", "".join(toolbars), re.IGNORECASE)


def test_every_subject_view_draws_and_markup_in_ids_stays_text(page):
    select_tab(page, "Subjects")
    page.locator(".qcnb-list select:visible").select_option(label="<b>x</b> · case")
    expect(page.get_by_text("Subject <b>x</b>")).to_be_visible()
    script = "plot => plot.layout.images[0].source + JSON.stringify(plot.data)"
    for view in ("Landmarks", "Grid", "arg μ", "Ellipses", "Blend"):
        before = get_plot(page, 0).evaluate(script)
        get_button(page, view).click()
        wait_until(lambda before=before: get_plot(page, 0).evaluate(script) != before)
    expect(get_plot(page, 0)).to_contain_text("synthetic")
    select_tab(page, "Tune")
    plot = get_plot(page, 1)
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 0}])")
    expect(plot.locator(".hovertext")).to_contain_text("<b>x</b>")
    assert not page.locator("b", has_text=re.compile("^x$")).count()


def test_compare_shows_the_models_and_downloads_the_report(page, study):
    select_tab(page, "Compare")
    result = qcnb.evaluate(study, "field")
    row_text = f"{result.label} {result.formatted()['balanced_accuracy']}"
    expect(page.get_by_role("row", name=row_text)).to_be_visible()
    expect(get_plot(page, 0)).to_contain_text("Mean control")
    get_button(page, "Calibration").click()
    expect(get_plot(page, 0)).to_contain_text("probability")
    report = download_file(page, "Download the report").read_text(encoding="utf-8")
    assert "cross-validation" in report
    assert "<b>x</b>" not in report


def test_image_over_10_mib_is_traced_and_scored(page, study, tmp_path):
    [patient] = qcnb.read_cohort(write_demo(tmp_path, controls=0, cases=1, effect=3, seed=5))
    image, image_path = Image.open(patient.film.path), tmp_path / "$big$.bmp"
    image.resize((4 * image.width, 4 * image.height)).convert("RGB").save(image_path)
    assert image_path.stat().st_size > 10 * 2**20
    points = 4 * patient.points + 1.5

    select_tab(page, "New patient")
    damaged = {"name": "<i>scan.png", "mimeType": "image/png", "buffer": b"not an image"}
    upload_files(page, "Upload an image", damaged)
    expect(page.get_by_role("alert")).to_have_text(re.compile("^<i>scan.png"))
    upload_files(page, "Upload an image", image_path)
    expect(page.locator("g.qe-suggested")).to_have_count(18)
    expect(page.get_by_text("$big$.bmp: 2400 × 2560 pixels")).to_be_visible()
    expect(get_button(page, "Score")).to_be_disabled()
    page.mouse.dblclick(*to_screen(page, *points[0]))
    for count, point in enumerate(points[1:], 1):
        expect(page.get_by_text(f"{count} of 18 points placed", exact=True)).to_be_visible()
        page.mouse.click(*to_screen(page, *point))

    get_button(page, "Measure on the image’s ruler").click()
    expect(page.locator(".qe-prompt:visible")).to_contain_text("Set the scale")
    for y in (200, 200 + 4 * 100 / patient.mm_per_pixel):
        page.mouse.click(*to_screen(page, 100, y))
    length, scale = page.get_by_label("Length, mm"), page.get_by_label("mm per pixel")
    length.fill("100,0")
    assert scale.input_value() == ""
    length.press("Enter")
    expect(scale).not_to_have_value("")
    mm_per_pixel = float(scale.input_value())
    assert mm_per_pixel == pytest.approx(patient.mm_per_pixel / 4, rel=0.02)

    position = get_shown_position(page, "H")
    assert drag_point(page, "H") != position
    get_button(page, "Undo").click()
    page.mouse.click(*to_screen(page, 150, 150))  # A stray click must move nothing.
    saved = pd.read_csv(download_file(page, "Download the points"))
    assert list(saved["name"]) == list(study["landmark"].values)
    assert set(saved["mm_per_pixel"]) == {mm_per_pixel}
    assert np.abs(saved[["x", "y"]].values - points).max() < 6  # One screen pixel covers about 5.

    get_button(page, "Score").click()
    placed = {name: (x, y) for name, x, y in saved[["name", "x", "y"]].values}
    cohort = qcnb.cohort.cohort_of_one(image_path, placed, mm_per_pixel=mm_per_pixel)
    score = qcnb.predict(qcnb.train(study, "field"), cohort)["score"].item()
    expect(page.get_by_text(f"Score {score:+.2f}".replace("-", "−"))).to_be_visible()
    scale.fill("0,1")
    scale.press("Enter")
    expect(scale).to_have_value("0.1")
    expect(page.get_by_text("Shaped more like")).to_have_count(0)


# The server


def test_server_listens_on_loopback_and_requires_the_token(server):
    connections = server.process.net_connections()
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]
    for path in ("/", "/?token=wrong"):
        status, headers, _ = send_request(server, path)
        assert (status, headers["Location"].partition("?")[0]) == (302, "/login")
    assert "default-src 'self'" in headers["Content-Security-Policy"]
    query = urlsplit(server.url).query
    assert send_request(server, f"/?{query}", Host="another.invalid")[0] == 403


def test_server_serves_no_file_from_disk(server):
    assert (get_notebook_directory() / "dashboard.ipynb").exists()
    for name in ("image.png", "dashboard.ipynb"):
        assert send_request(server, f"/voila/files/{name}?{urlsplit(server.url).query}")[0] == 403


# The workspace


def test_detected_points_are_drawn_with_their_uncertainty_and_accepted_by_one_key(
    shared_page, tiny_table
):
    page, workspace = shared_page, open_landmarks(shared_page, tiny_table)
    points = get_record_points(workspace.read_points().records[0])
    detections = {n: Point(*points[n][:2], uncertainty=9) for n in ("H", "N")}
    workspace.save_points({"C001": dict.fromkeys(detections)})
    workspace.save_detections({"C001": detections})
    expect(page.locator("g.qe-detected")).to_have_count(2)
    diameter = page.locator(".qe-uncertainty").first.evaluate(
        "circle => circle.getBBox().width * circle.getScreenCTM().a"
    )
    assert diameter == pytest.approx(to_screen(page, 18, 0)[0] - to_screen(page, 0, 0)[0])
    page.get_by_label("Contrast").fill("2")
    expect(page.locator(".qe-stage image")).to_have_css("filter", "brightness(1) contrast(2)")

    drag_point(page, "N")
    page.keyboard.press("Backspace")
    expect(page.locator("g.qe-suggested")).to_have_count(1)
    page.keyboard.press("Control+z")
    page.keyboard.press("Enter")
    expect(page.locator(".qcnb-list option:checked")).to_have_text("✓ C002")
    sources = read_stored_points(workspace)["source"]
    assert (sources["H"], sources["N"], sources["S"]) == ("reviewed", "manual", "manual")


def test_image_directory_is_traced_detected_reviewed_registered_and_scores_a_patient(
    shared_page, tmp_path
):
    page, status_bar = shared_page, shared_page.locator(".qcnb-status-bar")
    table = write_demo(tmp_path, controls=5, cases=5, effect=3)
    cohort, images = qcnb.read_cohort(table), (tmp_path / "films").rename(tmp_path / "xrays")
    type_path(page, images)
    expect(status_bar).to_contain_text("choose the landmark set")
    get_button(page, "Landmarks →").click()
    page.locator(".qcnb-question select:visible").select_option(label="The paper’s 18, with airway")
    expect(status_bar).to_contain_text("0 of 10 are done")
    for count, point in enumerate(cohort["C001"].points):
        expect(page.get_by_text(f"{count} of 18 points placed", exact=True)).to_be_visible()
        page.mouse.click(*to_screen(page, *point))
    expect(status_bar).to_contain_text("1 of 10 are done")
    workspace = Workspace(tmp_path / "xrays.qcnb")
    workspace.save_points(
        {
            subject.id: {
                n: Point(*xy) for n, xy in zip(cohort.landmarks, subject.points, strict=True)
            }
            for subject in cohort.subjects[1:7]
        }
    )
    traced_points = read_stored_points(workspace)

    get_button(page, "Detect").click()
    expect(page.locator(".qcnb-errors div")).to_have_count(18)
    state = workspace.read_state()
    first_id = next(id_ for id_ in state.review_order if id_ not in state.review_notes)
    expect(page.locator(".qcnb-list option:checked")).to_contain_text(state.review_order[0])
    page.locator(".qcnb-list select:visible").select_option(label=f"◆ {first_id}")
    position = tuple(read_stored_points(workspace, first_id).loc["Me", ["x", "y"]])
    wait_until(lambda: get_shown_position(page, "Me") == pytest.approx(position))
    expect(page.locator(".qcnb-list option:checked")).to_have_text(f"◆ {first_id}")
    expect(page.locator(".qe-uncertainty")).to_have_count(18)
    detected = read_stored_points(workspace, first_id)[["x", "y"]]
    assert np.median(np.hypot(*(detected.values - cohort[first_id].points).T)) < 5
    moved, neighbour = drag_point(page, "Me"), get_shown_position(page, "Gn")
    assert neighbour[0] > detected.loc["Gn", "x"]
    page.keyboard.press("Enter")
    wait_until(lambda: "detected" not in set(read_stored_points(workspace, first_id)["source"]))
    accepted_points = read_stored_points(workspace, first_id)
    assert tuple(accepted_points.loc["Me", ["x", "y"]]) == pytest.approx(moved)
    assert tuple(accepted_points.loc["Gn", ["x", "y"]]) == pytest.approx(neighbour)
    get_button(page, "Detect again").click()
    expect(
        page.get_by_text(f"error on {workspace.read_state().traced_count} tracings")
    ).to_be_visible()
    assert read_stored_points(workspace).equals(traced_points)
    assert read_stored_points(workspace, first_id).equals(accepted_points)
    detector = qcnb.open_detector(io.BytesIO(download_file(page, "Download it").read_bytes()))
    assert tuple(detector["landmark"].values) == cohort.landmarks

    select_tab(page, "Data")
    pd.read_csv(table)[["subject", "group", "mm_per_pixel"]].to_csv(table, index=False)
    upload_files(page, "Add a spreadsheet", table)
    expect(page.get_by_text("case: 5")).to_be_visible()
    get_button(page, "Register").click()
    expect(status_bar).to_contain_text("Detected points are unreviewed")
    select_tab(page, "New patient")
    [patient] = qcnb.read_cohort(write_demo(tmp_path / "new", controls=0, cases=1, seed=5))
    upload_files(page, "Upload an image", patient.film.path)
    expect(page.locator("g.qe-detected:visible")).to_have_count(18)
    expect(get_button(page, "Score")).to_be_disabled()
    for label, value in [("mm per pixel", patient.mm_per_pixel), ("Prevalence, %", 20)]:
        page.get_by_role("textbox", name=label).fill(str(value))
        page.keyboard.press("Enter")
    get_button(page, "Accept and score").click()
    expect(page.locator(".qcnb-card:visible")).to_contain_text("At a prevalence of 20%")


def test_cut_connection_blocks_edits_and_the_pending_one_is_saved_later(shared_page, tiny_table):
    page, workspace = shared_page, open_landmarks(shared_page, tiny_table)
    original = {name: read_stored_position(workspace, name) for name in ("H", "N")}
    page.evaluate("window.dropsMessages = true")
    moved = drag_point(page, "H", wait=False)
    expect(page.locator(".qe-status")).to_have_text("Saving…")
    page.evaluate("window.isOffline = true; sockets.at(-1).close(4000)")
    expect(page.locator(".qcnb-offline")).to_contain_text("connection to qcnb is lost")
    expect(page.locator(".qe-status")).to_contain_text("not saved")
    assert drag_point(page, "N", wait=False) == pytest.approx(original["N"])
    assert read_stored_position(workspace, "H") == original["H"]

    page.evaluate("window.isOffline = window.dropsMessages = false")
    expect(page.locator(".qe-status")).to_have_text("Saved")
    expect(page.locator(".qcnb-offline")).to_be_hidden()
    assert read_stored_position(workspace, "H") == pytest.approx(moved)
    assert read_stored_position(workspace, "N") == original["N"]


def test_read_only_directory_keeps_edits_in_the_data_directory(shared_page, tiny_table, home):
    directory = tiny_table.parent.rename(tiny_table.parent.with_name("read-only"))
    open_landmarks(shared_page, directory / "cohort.csv")
    moved = drag_point(shared_page, "H")
    [workspace_directory] = (home / "data" / "qcnb").iterdir()
    expect(shared_page.get_by_text(str(workspace_directory)).last).to_be_visible()
    assert read_stored_position(Workspace(workspace_directory), "H") == pytest.approx(moved)
    assert not list(directory.glob("*qcnb*"))


def test_upload_edits_and_registration_survive_a_reload_and_two_pages(
    shared_page, server, open_page, tiny_table
):
    page, header = shared_page, shared_page.locator(".qcnb-header")
    tiny_table.write_text(tiny_table.read_text().replace("C002.png", "missing.png"))
    select_tab(page, "Data")
    upload_files(
        page, "Upload files", shutil.make_archive(tiny_table.parent, "zip", tiny_table.parent)
    )
    expect(page.get_by_role("alert")).to_contain_text("cohort.csv, row 3 (subject C002)")
    [edits_directory] = server.temporary_directory.glob("*/*/upload")
    workspace = Workspace(edits_directory.parent)
    page.get_by_label("Go on without").check()
    wait_until(lambda: workspace.read_state().options)
    select_tab(page, "Landmarks")
    expect(page.locator("g.qe-placed")).to_have_count(18)
    moved = drag_point(page, "H")

    select_tab(page, "Data")
    get_button(page, "Register").click()
    select_tab(page, "Subjects")
    expect(page.get_by_text("This tab needs a study")).to_be_visible()
    assert workspace.read_state().registration_progress
    page.add_init_script(DELAY_FIRST_WIDGET)
    reload_page(page)
    expect(header).to_contain_text("cohort.csv · 3 subjects")
    expect(page.locator(".js-plotly-plot:visible")).to_have_count(1)
    select_tab(page, "Data")
    expect(page.get_by_text("3 of 4 synthetic subjects")).to_be_visible()
    study = qcnb.open_study(io.BytesIO(download_file(page, "Download the study").read_bytes()))
    assert study["points"].sel(subject="C001", landmark="H").values == pytest.approx(moved)

    select_tab(page, "Landmarks")
    with open_page(server) as second_page:
        expect(second_page.locator(".qcnb-header")).to_contain_text("cohort.csv · 3 subjects")
        select_tab(second_page, "Landmarks")
        assert get_shown_position(second_page, "H") == pytest.approx(moved)
        moved_on_second_page = drag_point(second_page, "N")
        moved_on_first_page = drag_point(page, "S")
        wait_until(lambda: get_shown_position(second_page, "S") == moved_on_first_page)
    assert get_shown_position(page, "N") == pytest.approx(moved_on_second_page)
    assert read_stored_position(workspace, "N") == pytest.approx(moved_on_second_page)
    assert read_stored_position(workspace, "S") == pytest.approx(moved_on_first_page)
    expect(page.locator(".qcnb-status-bar")).to_contain_text("out of date")

    select_tab(page, "Data")
    get_button(page, "Delete the workspace").click()
    get_button(page, "Delete").click()
    expect(page.get_by_text("The workspace is deleted.")).to_be_visible()
    assert not workspace.directory.exists()


def test_stopped_server_is_shown_and_a_restart_restores_the_work(
    start_server, open_page, tiny_table
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        start_server(tiny_table, "--port", port, BINDER_LAUNCH_HOST="x") as server,
        open_page(server) as page,
    ):
        assert f":{port}/?token=" in server.url
        assert not [c for c in server.process.children(True) if "loky" in str(c.cmdline())]
        expect(page.locator(".qcnb-header")).to_contain_text("4 subjectsPublic: do not upload")
        select_tab(page, "Landmarks")
        expect(page.locator("g.qe-placed")).to_have_count(18)
        moved = drag_point(page, "H")
        server.stop()
        expect(page.locator(".qcnb-offline")).to_contain_text("nothing can be changed")
        expect(page.locator(".qe-status")).to_contain_text("No connection")
        assert drag_point(page, "H", wait=False) == moved
    assert not list(server.temporary_directory.glob("qcnb-*"))
    workspace = Workspace(tiny_table.with_name("cohort.csv.qcnb"))
    assert workspace.read_state().get_status(Step.STUDY) is Status.STALE

    with start_server(tiny_table) as server, open_page(server) as page:
        select_tab(page, "Landmarks")
        assert get_shown_position(page, "H") == pytest.approx(moved)
    with qcnb.open_study(workspace.get_step_path(Step.STUDY)) as study:
        assert study["points"].sel(subject="C001", landmark="H").values == pytest.approx(moved)

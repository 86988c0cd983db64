"""The dashboard in Chromium, against a bare Voila page with one slider and one FigureWidget.

    python benchmarks/browser.py [STUDY]

A repaint lasts from the key press on a slider to the frame after the last plot has been redrawn.
The first plot lasts from asking for the page to the first plot on it; the cold start, from the
command to that plot. Memory is the resident size of the server and of the page's kernel.
"""

import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import nbformat
import psutil
from playwright.sync_api import Browser, Page, expect, sync_playwright

import qcnb

BASELINE_SOURCE = """
import ipywidgets, numpy as np, plotly.graph_objects as go
x = np.linspace(0, 6, 100)
figure = go.FigureWidget(go.Figure(go.Scatter(x=x, y=np.sin(x))))
slider = ipywidgets.IntSlider(9, min=1, max=20, description="bare")
slider.observe(lambda change: figure.data[0].update(y=np.sin(change.new * x)), "value")
ipywidgets.VBox([slider, figure])
"""
# Resolves once every plot that the slider changes at once has been redrawn and painted.
MEASURE_REPAINT = """([handle, key, plotIndices]) => new Promise((resolve) => {
    const plots = plotIndices.map((i) => document.querySelectorAll(".js-plotly-plot")[i]);
    const drawn = plots.map((plot) => new Promise((done) =>
        new MutationObserver((_, observer) => done(observer.disconnect()))
            .observe(plot, { subtree: true, attributes: true, childList: true })));
    const start = performance.now();
    handle.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    Promise.all(drawn).then(() =>
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start))));
})"""
PLOTS_BY_SLIDER = {"K": [0, 1, 2], "α/β": [1, 2], "w": [0, 1]}  # windows, distances, accuracy
PAGE_LOAD_COUNT, MOVE_COUNT = 3, 16


@contextmanager
def start_server(*arguments: str) -> Iterator[tuple[str, psutil.Process]]:
    process = psutil.Popen(
        [sys.executable, "-m", *arguments, "--no-browser"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        lines = (re.search(r"http://\S+", line) for line in process.stdout)
        yield next(match[0] for match in lines if match), process
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)


def load_page(browser: Browser, url: str) -> tuple[Page, float]:
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    start = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.wait_for_selector(
        ".js-plotly-plot .scatterlayer .trace", state="attached", timeout=120_000
    )
    return page, time.perf_counter() - start


def wait_for_jobs(page: Page) -> None:
    page.wait_for_timeout(1000)
    expect(page.locator(".qcnb-job:visible")).to_have_count(0, timeout=300_000)


def measure_repaint(page: Page, name: str, plots: list[int]) -> float:
    slider = page.locator(".widget-slider", has=page.get_by_text(name, exact=True))
    handle, times = slider.locator(".noUi-handle").element_handle(), []
    for key in (["ArrowRight"] * 2 + ["ArrowLeft"] * 4 + ["ArrowRight"] * 2) * (MOVE_COUNT // 8):
        times.append(page.evaluate(MEASURE_REPAINT, [handle, key, plots]))
        page.wait_for_timeout(250)
    return median(times)


def measure_server(
    browser: Browser, arguments: list[str], sliders: dict[str, list]
) -> dict[str, float]:
    start = time.perf_counter()
    with start_server(*arguments) as (url, process):
        page, load_time = load_page(browser, url)
        results, load_times = {"cold start": time.perf_counter() - start}, [load_time]
        for _ in range(PAGE_LOAD_COUNT - 1):
            page.goto("about:blank")
            time.sleep(15 if len(sliders) > 1 else 1)  # Time to preheat the next kernel.
            page, load_time = load_page(browser, url)
            load_times.append(load_time)
        results["first plot"] = median(load_times)
        time.sleep(12 if len(sliders) > 1 else 1)
        for name, plots in sliders.items():
            wait_for_jobs(page)
            results[name] = measure_repaint(page, name, plots)
        for tab in page.get_by_role("tab").all():
            tab.click()
            wait_for_jobs(page)
        if (example := page.get_by_role("button", name="Try a synthetic patient")).is_visible():
            example.click()
            wait_for_jobs(page)
            page.get_by_role("button", name="Accept and score").click()
            wait_for_jobs(page)
        kernel_sizes = [child.memory_info().rss / 1e6 for child in process.children(recursive=True)]
        results["memory"] = process.memory_info().rss / 1e6 + max(kernel_sizes)
        results["with preheated"] = process.memory_info().rss / 1e6 + sum(kernel_sizes)
        page.close()
    return results


def main() -> None:
    study = sys.argv[1:]
    if not study:
        qcnb.demo_study().close()
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(BASELINE_SOURCE)])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "", "language": "python"}
        nbformat.write(notebook, path := Path(directory, "bare.ipynb"))
        # The bare page asks a CDN for its icons. Failing at once keeps the network out of it.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[offline, "--disable-background-networking"],
        )
        bare = measure_server(browser, ["voila", str(path), "--Voila.ip=127.0.0.1"], {"bare": [0]})
        dashboard = measure_server(browser, ["qcnb", "dashboard", *study], PLOTS_BY_SLIDER)
    print(f"{'':18}{'bare':>10}{'qcnb':>10}{'ratio':>8}{'target':>8}")
    rows = [
        (f"repaint, {name}", bare["bare"], dashboard[name], "ms", 2) for name in ("w", "α/β", "K")
    ]
    rows += [("first plot", bare["first plot"], dashboard["first plot"], "s", 1.5)]
    rows += [("cold start", bare["cold start"], dashboard["cold start"], "s", "")]
    for name, baseline_value, value, unit, target in rows:
        columns = f"{baseline_value:7.1f} {unit:2}{value:7.1f} {unit:2}"
        print(f"{name:18}{columns}{value / baseline_value:8.2f}{target:>8}")
    print(f"Server and one kernel, after every tab: {dashboard['memory']:.0f} MB (limit: 1000)")
    print(f"With the preheated kernel: {dashboard['with preheated']:.0f} MB")


if __name__ == "__main__":
    main()

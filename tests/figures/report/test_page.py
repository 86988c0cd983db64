import base64
import io
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import expect

import qcnb
from qcnb.figures import write_report

MARKUP = "</script><b>x</b>"


@pytest.fixture(scope="module")
def study():
    """A synthetic study with one subject of each status that the report lists."""
    cohort = qcnb.demo_cohort(controls=11, cases=11)
    swapped = cohort["P003"].points.copy()
    pair = [cohort.landmarks.index(name) for name in ("Gn", "B")]
    swapped[pair] = swapped[pair[::-1]]
    changes = {
        "P001": {"id": MARKUP, "mirrored": True},
        "P002": {"id": "=1+1"},
        "P003": {"points": swapped},
        "P004": {"duplicate_of": "P005"},
        "C002": {"group": ""},
    }
    subjects = tuple(replace(each, **changes.get(each.id, {})) for each in cohort.subjects)
    cohort = replace(cohort, subjects=subjects, skipped={"@gone": "image not readable"})
    return qcnb.register_cohort(cohort, reference="C001", jobs=1, cells_per_radius=32)


@pytest.fixture(scope="module")
def comparison(study):
    return qcnb.compare(study, repeats=1, w=3, alpha=0.8)


@pytest.fixture(scope="module")
def report(study, comparison, tmp_path_factory):
    path = tmp_path_factory.mktemp("private-directory") / "report.html"
    write_report(study, comparison, path)
    return path


@pytest.fixture(scope="module")
def page(report):
    return parse_page(report)


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def render_page(study, directory, *models, **options):
    comparison = qcnb.compare(study, models, **{"repeats": 1} | options)
    write_report(study, comparison, directory / "report.html")
    return parse_page(directory / "report.html")


def get_text(page, selector):
    return " ".join(page.select_one(selector).get_text().split())


def get_table_rows(page, name):
    lines = page.select(f"#table-{name} tbody tr")
    return [[cell.get_text() for cell in line.select("td")] for line in lines]


def read_download(page, name):
    link = page.select_one(f'a[download="{name}.csv"], a[download="synthetic-{name}.csv"]')
    data = io.BytesIO(base64.b64decode(link["href"].partition(",")[2]))
    return pd.read_csv(data, index_col=0, converters={0: str})


def test_page_and_csv_match_comparison(page, comparison):
    displayed = get_table_rows(page, "models")
    assert displayed == [
        [comparison[name].label, *row] for name, *row in comparison.summary.itertuples()
    ]
    assert read_download(page, "models").to_numpy() == pytest.approx(comparison.table.to_numpy())
    assert read_download(page, "scores")["field"].tolist() == pytest.approx(
        comparison["field"].scores[0].tolist()
    )
    assert len(get_table_rows(page, "paired-comparisons")) == 6 * 5 / 2
    assert len(get_table_rows(page, "sensitivity-by-severity")) == 6
    assert get_text(page, "#verdict") == comparison.verdict
    gains = comparison.added_value
    assert get_text(page, "#added-value dd").startswith(f"{gains['auc_gain']['field']:+.2f}")
    assert read_download(page, "added-value").to_numpy() == pytest.approx(gains.to_numpy())


def test_headline_is_the_default_model_even_if_another_scores_higher(study, tmp_path, monkeypatch):
    comparison = qcnb.compare(study, ["procrustes", "field"], repeats=1)
    monkeypatch.setattr(type(comparison), "best", comparison["procrustes"])
    write_report(study, comparison, tmp_path / "report.html")
    page = parse_page(tmp_path / "report.html")
    assert get_text(page, "#summary .model") == comparison["field"].label
    assert get_text(page, ".cards dd").startswith(f"{comparison['field'].balanced_accuracy:.2f}")


def test_small_study_has_no_green_verdict(study, tmp_path):
    study = study.assign_coords(age=study["age"].copy(data=8 + np.arange(22) % 5))
    page = render_page(study, tmp_path, "procrustes", covariates=["age"])
    assert page.select_one("#verdict")["class"] == ["note", "warning"]
    assert get_text(page, "#verdict").startswith("Inconclusive")


def test_inverted_and_accepted_subjects_are_listed(study, tmp_path):
    ids = study["subject"].values
    flags = {"inverted": ("subject", ids == "C003"), "accepted": ("subject", ids == "C004")}
    page = render_page(study.assign(flags), tmp_path, "procrustes", covariates=[])
    assert "was a negative (1): C003." in get_text(page, "#table-subjects")
    assert "without the image check (1): C004." in get_text(page, "#table-subjects")
    assert read_download(page, "subjects").loc["C003", "inverted"]


def test_table_one_has_an_overall_column_units_and_quartiles(page, study):
    rows = {name: cells for name, *cells in get_table_rows(page, "covariates-by-group")}
    analysed = study.isel(subject=qcnb.study.scored(study))
    assert rows["Age (years)"][0].startswith(f"{analysed['age'].mean():.1f} ± ")
    median, low, high = analysed["oahi"].quantile([0.5, 0.25, 0.75]).values
    assert rows["OAHI (events/h)"][0] == f"{median:.1f} ({low:.1f} to {high:.1f})"


def test_methods_count_detected_and_reviewed_landmarks(study, tmp_path):
    study = study.assign(source=study["source"].astype("U8"))
    study["source"].loc["P005"], study["source"].loc["C005", "S"] = "detected", "reviewed"
    methods = get_text(render_page(study, tmp_path, "procrustes", covariates=[]), "#methods-text")
    assert "Of 342 landmarks, 323 were placed manually, 1 were detected" in methods
    assert "18 (0 in controls and 18 in cases) were detected and not reviewed" in methods


def test_every_subject_has_a_status(page):
    assert {status: rest for status, *rest in get_table_rows(page, "subjects")} == {
        "Analysed": ["19", "9 controls and 10 cases"],
        "The reference, not scored": ["1", "C001"],
        "No group, not scored": ["1", "C002"],
        "Duplicate image, not scored": ["1", "P004 (same as P005)"],
        "Skipped: image not readable": ["1", "@gone"],
    }
    assert len(read_download(page, "subjects")) == 23


def test_measurements_and_residuals_are_in_millimetres(page, study):
    subject = study.sel(subject="P003")
    scale = subject["mm_per_pixel"].item()
    s, n = subject["points"].sel(landmark=["S", "N"]).values
    assert read_download(page, "measurements").loc["P003", "S-N (mm)"] == pytest.approx(
        np.linalg.norm(s - n) * scale
    )
    relaxed = read_download(page, "relaxed-points").loc[["P003"]]
    assert set(relaxed["landmark"]) & {"Gn", "B"}
    assert relaxed["miss"].max() == pytest.approx(subject["residual"].max().item() * scale)


def test_ids_are_escaped_in_page_and_csv(page):
    assert f"Mirrored to face right (1): {MARKUP}." in get_text(page, "#table-subjects")
    assert "x" not in [bold.get_text() for bold in page.select("b")]
    for name in "scores", "measurements", "subjects":
        assert {MARKUP, "'=1+1"} <= set(read_download(page, name).index)
    assert "'@gone" in read_download(page, "subjects").index


def test_synthetic_label_is_in_title_methods_and_file_names(page):
    assert "synthetic" in get_text(page, "title")
    assert get_text(page, "#methods-text").startswith("All subjects were synthetic.")
    assert all(link["download"].startswith("synthetic-") for link in page.select("a[download]"))


def test_methods_describe_single_model_on_held_out_set(study, tmp_path):
    tested = ["C003", "C004", "P005", "P006"]
    page = render_page(study, tmp_path, "procrustes", test=tested, covariates=[], permutations=19)
    methods = get_text(page, "#methods-text")
    assert "trained on 15 subjects, tested on 4 others" in methods
    assert "on 19 permutations of the groups" in methods
    assert not any(absent in methods for absent in ("cross-validation", "field model", "paired"))
    assert not page.select("#figure-weights, #figure-selection, #table-paired-comparisons")
    assert read_download(page, "scores").index.tolist() == tested
    assert read_download(page, "subjects")["status"].value_counts()["trained on"] == 15


def test_held_out_paper_model_reports_tuned_parameters(study, tmp_path):
    options = {"test": 0.3, "w": 3, "rho": 0.25}
    alpha, k = qcnb.evaluate(study, "paper", **options).tuned.iloc[0]
    page = render_page(study, tmp_path, "paper", **options)
    assert f"α was tuned to {alpha:.2f}K was tuned to {k:.0f}" in get_text(page, "#methods .facts")


def test_an_oahi_cutoff_regroups_the_whole_report(study, tmp_path):
    oahi = study["oahi"].copy(data=np.where(np.arange(22) % 3, 0.5, 9.0))
    page = render_page(study.assign_coords(oahi=oahi), tmp_path, "procrustes", oahi_cutoff=5)
    assert "13 controls and 7 cases" in get_text(page, "#methods-text")
    assert "A case was defined by an OAHI of at least 5 events/h" in get_text(page, "#methods-text")
    assert read_download(page, "measurements")["group"].value_counts()["case"] == 8


def test_annotator_bias_is_reported_as_confounding(tmp_path):
    rng, is_case = np.random.default_rng(0), np.arange(30) % 2 == 1
    points = rng.normal([0, 0, 90, 5, 100, 80, 40, 110, -5, 70], 1, (30, 10))
    points[is_case, 4] += 6
    table = pd.DataFrame(points, columns=[f"{axis}{i}" for i in range(1, 6) for axis in "xy"])
    table["group"], table["tracer"] = np.where(is_case, [["case"], ["=A"]], [["control"], ["<i>"]])
    table.to_csv(tmp_path / "cohort.csv", index_label="id")
    cohort = qcnb.read_cohort(tmp_path / "cohort.csv", keep=["tracer"])
    study = qcnb.register_cohort(cohort, output=tmp_path / "study.nc", jobs=1, cells_per_radius=16)
    page = render_page(study, tmp_path)
    assert get_text(page, "#verdict").startswith("Confounded: the covariates do as well as shape.")
    assert page.select_one("#verdict ~ .cards"), "the warning comes before the figures"
    assert ["tracer: <i>", "15 (50%)", "15 (100%)", "0 (0%)", "−∞"] in get_table_rows(
        page, "covariates-by-group"
    )
    assert "cannot be separated from tracer" in get_text(page, "#finding")
    assert "synthetic" not in get_text(page, "main").lower()
    assert "image" not in get_text(page, "#methods-text")
    assert tmp_path.name not in str(page)


def test_isbi_annotators_are_reported_as_confounding(real_data, tmp_path):
    tracers = np.random.default_rng(0).permutation(["senior", "junior"] * 30)
    files = [real_data / "isbi2015" / by / f"{i + 1:03}.txt" for i, by in enumerate(tracers)]
    groups = np.where(tracers == "senior", "case", "control")
    table = pd.DataFrame({"landmarks": files, "group": groups, "tracer": tracers})
    table.to_csv(tmp_path / "cohort.csv", index_label="id")
    cohort = qcnb.read_cohort(tmp_path / "cohort.csv", keep=["tracer"])
    study = qcnb.register_cohort(cohort, jobs=1, cells_per_radius=32)
    page = render_page(study, tmp_path, "procrustes")
    assert read_download(page, "models").loc["procrustes", "balanced_accuracy"] > 0.85
    assert get_text(page, "#verdict").startswith("Confounded")
    assert str(real_data) not in str(page)


def test_existing_file_survives_refusal_and_cancellation(study, comparison, tmp_path):
    path, steps = tmp_path / "report.html", []

    def cancel_at_the_end(done, total):
        steps.append(done)
        if done == total:
            raise KeyboardInterrupt

    path.write_text("existing")
    with pytest.raises(qcnb.InputError, match="already exists"):
        write_report(study, comparison, path)
    with pytest.raises(KeyboardInterrupt):
        write_report(study, comparison, path, overwrite=True, progress=cancel_at_the_end)
    assert steps == sorted(steps)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing"]


def test_mismatched_comparison_is_rejected(study, comparison, tmp_path):
    with pytest.raises(qcnb.InputError, match="another study"):
        write_report(study.isel(subject=slice(1, None)), comparison, tmp_path / "report.html")
    with pytest.raises(qcnb.InputError, match=r"qcnb\.compare"):
        write_report(study, comparison["field"], tmp_path / "report.html")


def test_report_renders_and_downloads_offline_in_chromium(browser, report):
    with browser.new_context(offline=True) as context:
        tab, requests, errors = context.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda line: line.type == "error" and errors.append(line.text))
        tab.goto(report.as_uri())
        tab.wait_for_selector("body.drawn")
        saved = {}
        title = tab.locator("#figure-morph .plot .annotation-text").nth(1)
        tab.locator("#figure-morph .updatemenu-button").nth(1).click()
        expect(title).to_have_text("Mean case, difference × 2")
        tab.locator("#figure-morph .slider-rail-touch-rect").click(position={"x": 2, "y": 10})
        expect(title).to_have_text("Mean control")
        assert tab.locator("#figure-morph .plot .imagelayer image").count() == 2
        for name in "difference.svg", "morph.png", "scores.csv":
            with tab.expect_download() as pending:
                tab.click(f'a[download="synthetic-{name}"]')
            saved[name] = pending.value.path().read_bytes()
        tab.evaluate("dispatchEvent(new Event('beforeprint'))")
        tab.emulate_media(media="print")
        assert tab.locator("figure img:visible").count() == tab.locator("figure").count() == 10
    assert not errors
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [report.as_uri()]
    png = Image.open(io.BytesIO(saved["morph.png"]))
    assert (png.width, *png.info["dpi"]) == pytest.approx((860 / 96 * 300, 300, 300), abs=1)
    drawing = ElementTree.fromstring(saved["difference.svg"])
    assert {"synthetic", "PNS"} <= set(drawing.itertext())
    assert b'href="data:image/' in saved["difference.svg"]
    assert "'=1+1" in pd.read_csv(io.BytesIO(saved["scores.csv"]))["subject"].tolist()

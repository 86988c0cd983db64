import json
import re
import runpy
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WALKTHROUGHS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
export = runpy.run_path(str(ROOT / "docs/export/notebooks_to_html.py"))


def get_markdown(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def get_answers(notebook):
    return re.findall(r"<details>(.*?)</details>", get_markdown(notebook), flags=re.S)


@pytest.fixture(scope="module", params=WALKTHROUGHS, ids=lambda path: path.stem)
def executed(request):
    """The notebook, run in an empty directory, with its answers' code appended as cells."""
    notebook = nbformat.read(request.param, as_version=4)
    for code in re.findall(r"```python\n(.*?)```", "".join(get_answers(notebook)), flags=re.S):
        notebook.cells.append(nbformat.v4.new_code_cell(code))
    return export["execute_notebook"](notebook)


def test_notebooks_are_numbered_one_to_eight():
    assert [path.name[:2] for path in WALKTHROUGHS] == [f"{number}_" for number in range(1, 9)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_no_output_is_saved(path):
    notebook = nbformat.read(path, as_version=4)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("path", WALKTHROUGHS, ids=lambda path: path.stem)
def test_notebook_has_exercises_and_valid_links(path):
    notebook = nbformat.read(path, as_version=4)
    assert len(get_answers(notebook)) in (2, 3)
    for target in re.findall(r"\]\(([^):]+)\)", get_markdown(notebook)):
        assert (path.parent / target).exists()


def test_notebook_runs_without_warnings_and_has_a_widget(executed):
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert "widget-view" in json.dumps(outputs)


def test_exported_page_renders_offline(executed, browser, tmp_path):
    file = tmp_path / "page.html"
    file.write_text(export["render_page"](executed), encoding="utf-8")
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and errors.append(request))
    page.goto(file.as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('.qcnb-plot')]"
        ".every(plot => !plot.clientWidth || plot.querySelector('.main-svg'))"
    )
    page.wait_for_selector(".main-svg")
    text = "".join(page.locator(".prose").all_text_contents())
    page.close()
    assert not errors
    assert "$" not in text


def test_isbi_example_runs_on_real_images(real_data, tmp_path):
    for image in sorted((real_data / "isbi2015/images").iterdir())[:30]:
        (tmp_path / image.name).symlink_to(image)
    notebook = nbformat.read(ROOT / "notebooks/6_your_own_data.ipynb", as_version=4)
    keywords = "import qcnb", "def anb", "IMAGE_DIRECTORY"
    cells = [cell for cell in notebook.cells if any(word in cell.source for word in keywords)]
    code = [cell.source.split("\n\n\n")[0] for cell in cells]
    directories = [str(tmp_path), str(real_data / "isbi2015/senior")]
    code[2] = f"IMAGE_DIRECTORY, LANDMARK_DIRECTORY = map(Path, {directories})"
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in code]
    printed = "".join(
        out.get("text", "") for out in export["execute_notebook"](notebook).cells[-1].outputs
    )
    assert "cross-validation of 30 subjects" in printed
    assert "Synthetic" not in printed

"""Run the notebooks, and save each as one HTML page that needs no network.

    python docs/export/notebooks_to_html.py OUTPUT_DIRECTORY [NOTEBOOK ...]

nbconvert's own pages fetch MathJax and the widget manager from other hosts. These embed
formulas as SVG images, and render each widget from its state after the run.
"""

import base64
import html
import re
import sys
import tempfile
from pathlib import Path

import jinja2
import mistune
import nbclient
import nbformat
import ziamath
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from plotly.offline import get_plotlyjs
from pygments.formatters import HtmlFormatter

from qcnb.app import get_notebook_directory
from qcnb.figures.theme import CONFIG, INK

WIDGET_STATE = "application/vnd.jupyter.widget-state+json"


class OfflineRenderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return render_formula(body, inline=True)

    def block_math(self, body: str) -> str:
        return f'<span class="formula">{render_formula(body, inline=False)}</span>'

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return mistune.HTMLRenderer.link(self, text, re.sub(r"\.ipynb$", ".html", url), title)


def render_formula(latex: str, *, inline: bool) -> str:
    supported_latex = latex.replace(r"\arg", r"\,\mathrm{arg}\,")  # ziamath does not define \arg.
    formula = ziamath.Latex(supported_latex, size=18, inline=inline, color=INK)
    source = base64.b64encode(formula.svg().encode()).decode()
    return (
        f'<img src="data:image/svg+xml;base64,{source}" alt="{html.escape(latex)}" '
        f'style="vertical-align: {formula.getyofst() - 1:.1f}px">'
    )


def execute_notebook(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Run the notebook in an empty directory; return it with its outputs and its widgets' state."""
    # A background job would finish after its cell, so its result would be missing from the page.
    setup = "from qcnb.app.widgets.jobs import Job; Job.background = False"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    with tempfile.TemporaryDirectory() as directory:
        nbclient.execute(notebook, cwd=directory, timeout=600)
    del notebook.cells[0]
    return notebook


def render_page(notebook: nbformat.NotebookNode) -> str:
    """Return an executed notebook as HTML."""
    state = notebook.metadata.get("widgets", {}).get(WIDGET_STATE, {}).get("state", {})
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    environment.filters["markdown"] = MarkdownWithMath(OfflineRenderer(escape=False)).render
    environment.filters["strip_ansi"] = strip_ansi
    return environment.get_template("page.html").render(
        title=notebook.cells[0].source.splitlines()[0].lstrip("# "),
        cells=notebook.cells,
        widgets={key: model["state"] for key, model in state.items()},
        config=CONFIG,
        plotly=get_plotlyjs(),
        code_style=HtmlFormatter(style="friendly").get_style_defs(".highlight"),
    )


def main(directory: str, *notebooks: str) -> None:
    Path(directory).mkdir(parents=True, exist_ok=True)
    for path in map(Path, notebooks or sorted(get_notebook_directory().glob("[0-9]*.ipynb"))):
        output = Path(directory, path.stem + ".html")
        output.write_text(
            render_page(execute_notebook(nbformat.read(path, as_version=4))), encoding="utf-8"
        )
        print(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The self-contained HTML page that every report extends."""

import base64
import datetime
import json
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import pandas as pd

import qcnb
from qcnb.errors import format_list
from qcnb.figures import theme
from qcnb.io.output import PathLike, atomic_output, format_csv


class Table(NamedTuple):
    """The `data` of a CSV download, and the `formatted` strings that the page displays, if any."""

    data: pd.DataFrame
    formatted: pd.DataFrame | None = None


def write_page(
    template_name: str,
    path: PathLike,
    *,
    overwrite: bool,
    figures: dict[str, dict],
    tables: dict[str, Table],
    synthetic: bool,
    **variables: Any,
) -> None:
    """Render a template that extends base.html.j2 with `variables`, and write it atomically.

    The keys of `figures` (plotly dicts) and `tables` are the stems of their download files.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qcnb.figures.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = partial(json.dumps, default=lambda v: v.tolist())
    environment.filters |= {"csv_uri": _encode_csv_uri, "p": format_p_value}
    environment.filters["format_list"] = partial(format_list, quote="", max_count=20)
    environment.filters["colour"] = theme.get_model_colour
    environment.globals |= {
        "plotly_js": (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        "plotly_config": theme.CONFIG,
        "figures": figures,
        "tables": {name: table for name, table in tables.items() if not table.data.empty},
        "synthetic": synthetic,
        "file_prefix": "synthetic-" if synthetic else "",
        "today": datetime.date.today(),
        "qcnb_version": qcnb.__version__,
    }
    page = environment.get_template(template_name).render(variables)
    with atomic_output(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def format_p_value(p: float) -> str:
    """Format `p` with two or three decimals, as "< 0.001", or as a dash if it is NaN."""
    if pd.isna(p):
        return "–"
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.095 else f"{p:.2f}"


def format_signed(number: float, decimals: int = 2) -> str:
    """Format `number` with its sign, as ±∞, or as a dash if it is NaN."""
    if pd.isna(number):
        return "–"
    return f"{number:+z.{decimals}f}".replace("-", "−").replace("inf", "∞")


def _encode_csv_uri(table: pd.DataFrame) -> str:
    # Without the byte-order mark, Excel garbles accents and signs such as ±.
    content = format_csv(table).encode("utf-8-sig")
    return f"data:text/csv;base64,{base64.b64encode(content).decode()}"

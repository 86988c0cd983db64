"""`qcnb lab`: the walkthroughs in JupyterLab."""

from pathlib import Path
from typing import Annotated

import typer

from qcnb.cli.outputs import print_note
from qcnb.errors import InputError
from qcnb.io.output import atomic_output

# The browser refuses other hosts, and Voila's preview uses its bundled MathJax.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
)
_TORNADO_SETTINGS = {
    "headers": {"Content-Security-Policy": _CONTENT_SECURITY_POLICY},
    "mathjax_url": None,
    "mathjax_config": None,
}
SETTINGS = [
    f"--ServerApp.tornado_settings={_TORNADO_SETTINGS}",
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.allow_root=True",  # Containers have no other user.
    # JupyterLab would otherwise ask other hosts for news, updates and extensions.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    # Voila runs inside JupyterLab too, and would serve the directory's images without the token.
    "--VoilaConfiguration.file_denylist=.*",
]


def lab(
    directory: Annotated[Path, typer.Argument(help="Where your copies go.")] = Path(
        "qcnb-notebooks"
    ),
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="If in use, the next free one.")
    ] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser.")] = True,
) -> None:
    """Copy the notebooks to DIRECTORY, overwriting none, and open them in JupyterLab."""
    first_notebook = copy_notebooks(directory)[0]

    from jupyterlab.labapp import LabApp

    from qcnb.app.notebooks import prepend_jupyter_path
    from qcnb.app.session import create_server_session

    prepend_jupyter_path("JUPYTER_CONFIG_PATH")  # Switches off the question about news.
    with create_server_session():
        LabApp.launch_instance(
            [
                *SETTINGS,
                f"--ServerApp.root_dir={directory.resolve()}",
                f"--ServerApp.port={port}",
                f"--LabApp.open_browser={browser}",
                f"--LabApp.default_url=/lab/tree/{first_notebook.name}",
            ]
        )


def copy_notebooks(directory: Path) -> list[Path]:
    """Copy each notebook that `directory` lacks, and return the paths of all the copies."""
    from qcnb.app import get_notebook_directory

    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory for the notebooks.")
    directory.mkdir(parents=True, exist_ok=True)
    originals = sorted(get_notebook_directory().glob("*.ipynb"))
    for original in originals:
        copy = directory / original.name
        if not copy.exists():
            with atomic_output(copy) as temporary_path:
                temporary_path.write_bytes(original.read_bytes())
        elif copy.read_bytes() != original.read_bytes():
            print_note(f"Kept your {copy}. Move it away to get a fresh copy.")
    return [directory / original.name for original in originals]

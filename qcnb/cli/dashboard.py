"""`qcnb dashboard`."""

import socket
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qcnb.cli.cohort import with_cohort_options
from qcnb.cli.outputs import print_note
from qcnb.errors import InputError, format_list

if TYPE_CHECKING:
    from qcnb.app.workspace import Workspace


@with_cohort_options
def dashboard(
    data: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="A cohort table, an image directory, a study or a workspace. Default: the demo.",
        ),
    ] = None,
    *,
    options: dict[str, Any],
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 8866.")
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Serve the dashboard to this computer alone, and print its address."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from qcnb.app.session import create_server_session

    _check_port(port)
    with create_server_session() as session_directory:
        # In a child process: the server would otherwise keep 300 MB of numerical libraries.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            task = partial(_prepare_workspace, data, options) if data else _prepare_demo
            future = executor.submit(task)
            executor.submit(_shutdown_workers)
            # jsonschema's optional IRI checker takes over half of the server's import time, and
            # only validates Jupyter's own event schemas. None makes its import fail.
            sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
            from qcnb.app.server import serve_dashboard

            future.result()
        serve_dashboard(session_directory, port=port, open_browser=not no_browser)


def _check_port(port: int | None) -> None:
    try:
        socket.create_server(("127.0.0.1", port or 0)).close()
    except OSError:
        raise InputError(f"Port {port} is in use or not allowed. Choose another one.") from None


def _shutdown_workers() -> None:
    """Stop joblib's idle workers, which would keep this process alive for five minutes."""
    if "joblib" in sys.modules:
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor(reuse=True).shutdown()


def _prepare_demo() -> None:
    """Register the demo unless it is cached. The first page opens it."""
    from qcnb.progress import show_progress_bar
    from qcnb.study import demo_study, get_demo_study_path

    if not get_demo_study_path().exists():
        print_note("Preparing the synthetic demo. This is done only once.")
        with show_progress_bar("Registering", " subjects") as progress:
            demo_study(progress=progress).close()


def _prepare_workspace(path: Path, options: dict[str, Any]) -> None:
    """Open the workspace that the first page shows, and register its cohort if that is due."""
    from qcnb.app.session import record_opened_workspace
    from qcnb.app.workspace import open_path
    from qcnb.app.workspace.sources import find_sources

    if len(sources := find_sources(path)) > 1:
        raise InputError(f"{path} holds {format_list(map(str, sources))}. Give one of them.")
    workspace = open_path(sources[0] if sources else path, options)
    record_opened_workspace(workspace.directory)
    if workspace.read_state().source:
        print_note(f"Your work is kept in {workspace.directory}")
        _register_if_due(workspace)


def _register_if_due(workspace: "Workspace") -> None:
    """Register a cohort that has no current study, unless it is still being traced or reviewed."""
    from qcnb.app.workspace import Status, Step
    from qcnb.progress import show_progress_bar

    state = workspace.read_state()
    is_unfinished = state.incomplete_count and not state.options.get("skip_unusable")
    if state.get_status(Step.STUDY) is Status.CURRENT or is_unfinished or state.unreviewed_count:
        return
    workspace.request_registration()
    try:
        with show_progress_bar("Registering", " subjects") as progress:
            workspace.register_cohort(progress)
    except InputError as error:
        print_note(f"{error}\nThe dashboard's Data tab lists these problems too.")

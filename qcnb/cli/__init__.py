"""The `qcnb` command. Each command imports the library only when it runs, so help is instant."""

import atexit
import gc
import io
import sys
from concurrent.futures import BrokenExecutor

import typer

from qcnb.cli import agreement, cohort, dashboard, detect, ecg, lab, models, study, validate
from qcnb.cli.interrupts import is_interrupt, reraise_ignored_interrupt
from qcnb.errors import InputError

_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Quasi-conformal shape analysis of lateral head X-rays. "
    "A research and teaching tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    dashboard.dashboard,
    lab.lab,
    study.demo,
    cohort.check,
    detect.detect,
    study.register,
    models.evaluate,
    models.train,
    validate.predict,
    validate.validate,
    agreement.agreement,
    ecg.ecg,
):
    app.command()(command)


def _configure_output_encoding() -> None:
    """Write UTF-8 to pipes and files. On Windows their default encoding lacks characters like α."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def main() -> None:
    """Run the command, and report invalid input as a message without a traceback."""
    sys.unraisablehook = reraise_ignored_interrupt
    _configure_output_encoding()
    # The libraries create many long-lived objects. Collecting them, during their import and again
    # at exit, would take a large part of a short command's time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError, BrokenExecutor:
        sys.exit("Memory ran out, or a worker process was killed. Try fewer workers (--jobs).")
    except SystemError as error:
        if not is_interrupt(error):
            raise
        sys.exit(130)

"""Output files, notes and progress bars of the commands."""

import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from qcnb.errors import InputError
from qcnb.io.output import atomic_output, check_output
from qcnb.progress import show_progress_bar

show_transient_progress_bar = partial(show_progress_bar, disable=None, leave=False)
"""A progress bar that is drawn only in a terminal, and erased on completion."""


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise `InputError` if an output cannot be written, is an input, or is given twice."""
    inputs, seen_paths = list(inputs), set()
    for output in filter(None, outputs):
        check_output(output, overwrite=overwrite, inputs=inputs)
        # Names that differ only in case are one file on Windows and macOS.
        normalized_path = str(output.resolve()).casefold()
        if normalized_path in seen_paths:
            raise InputError(f"{output} is already used by this command. Choose another name.")
        seen_paths.add(normalized_path)


def write_text_output(path: Path, text: str, overwrite: bool) -> None:
    """Write `text` to `path` atomically as UTF-8, and print a note."""
    with atomic_output(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    print_note(f"Wrote {path}.")


def print_note(*lines: str) -> None:
    """Print `lines` to standard error."""
    for line in lines:
        print(line, file=sys.stderr)

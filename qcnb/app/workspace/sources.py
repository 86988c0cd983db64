"""Finding and reading what a workspace is opened from: a study, a table or images."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from qcnb.app.workspace.spreadsheets import list_images, read_spreadsheet, validate_joined_cohort
from qcnb.app.workspace.state import STATE_FILE
from qcnb.cohort import ReadOptions, validate_cohort
from qcnb.cohort.headers import has_role
from qcnb.cohort.problems import CohortValidation
from qcnb.cohort.table import read_table
from qcnb.errors import InputError

_TABLE_SUFFIXES = (".csv", ".xlsx", ".tsv", ".tps")
_MAX_UNRECOGNIZED_TABLES = 3


def get_natural_sort_key(text: str) -> list:
    """Return a key by which "2" sorts before "10"."""
    parts = re.split(r"(\d+)", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def is_study_file(path: Path) -> bool:
    """Return whether `path` has the HDF5 signature or the suffix ``.nc``."""
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF" or path.suffix.lower() == ".nc"


def find_sources(path: Path) -> list[Path]:
    """Return the candidates for opening at `path`. If there are several, the user must choose.

    A file or a workspace is its own candidate. A directory offers its studies and cohort tables;
    without any, the spreadsheets of its images; then itself if it holds images; and otherwise the
    candidates of its subdirectories.
    """
    if not path.is_dir() or (path / STATE_FILE).is_file():
        return [path]
    children = _list_directory(path)
    files = [child for child in children if child.is_file()]
    tables = [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES]
    sources = [file for file in files if file.suffix.lower() == ".nc"]
    sources += filter(_is_cohort_table, tables)
    if not sources and len(tables) <= _MAX_UNRECOGNIZED_TABLES:
        sources = [table for table in tables if find_image_directory(table, {})]
    if sources:
        return sorted(sources, key=lambda source: (len(source.name), source.name))
    # A table with unknown headers is offered too, since opening it says what is missing.
    if len(tables) > _MAX_UNRECOGNIZED_TABLES:
        tables = []  # These are landmark files.
    if list_images(path):
        return [path, *tables]
    subdirectories = [child for child in children if child.is_dir() and not child.is_symlink()]
    return tables + [source for child in subdirectories for source in find_sources(child)]


def _is_cohort_table(path: Path) -> bool:
    try:
        read_table(path, ReadOptions(allow_untraced=True))
    except InputError:
        return False
    return True


def find_image_directory(table: Path, columns: Mapping[str, str]) -> Path | None:
    """Return the images' directory if `table` is a spreadsheet that names no file, or else None.

    That is the table's own directory or, if it has no image, its only subdirectory with images.
    """
    try:
        if has_role(read_spreadsheet(table, columns).header, "image", columns):
            return None
        if list_images(table.parent):
            return table.parent
        children = _list_directory(table.parent)
        directories = [child for child in children if child.is_dir() and list_images(child)]
    except InputError, OSError:
        return None
    return directories[0] if len(directories) == 1 else None


def read_source(
    path: Path, options: ReadOptions, *, spreadsheet: Path | None = None, is_demo: bool = False
) -> CohortValidation:
    """Read and check the cohort table `path`, or the image directory `path` and `spreadsheet`."""
    if is_demo and not path.exists():
        _write_demo_files(path.parent)
    if spreadsheet:
        return validate_joined_cohort(path, spreadsheet, options)
    return validate_cohort(path, options)


def _list_directory(directory: Path) -> list[Path]:
    """List `directory` in natural order, without hidden files, lock files and macOS metadata."""
    children = (c for c in directory.iterdir() if not c.name.startswith((".", "~", "__MACOSX")))
    return sorted(children, key=lambda child: get_natural_sort_key(child.name))


def _write_demo_files(directory: Path) -> None:
    from qcnb.cohort import write_demo

    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        table = write_demo(Path(temporary_directory, directory.name))
        with suppress(OSError):  # Another page may have written the same files meanwhile.
            table.parent.rename(directory)

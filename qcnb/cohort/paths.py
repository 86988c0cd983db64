"""Resolving the file paths that a cohort table names."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path


def normalize_file_name(name: str) -> str:
    """Return `name` as Windows and macOS compare it: case-folded, in one Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def make_path_resolver(base_directory: Path) -> Callable[[str], Path]:
    """Return a function that resolves a table cell to a path, starting at `base_directory`.

    It ignores letter case and the direction of slashes. If no file matches, it returns the path as
    written, so that reading it raises the error.
    """

    @cache
    def list_directory(directory: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for child in directory.iterdir() if directory.is_dir() else ():
            names.setdefault(normalize_file_name(child.name), []).append(child.name)
        return names

    def join_parts(parts: Sequence[str]) -> Path:
        path = base_directory
        for part in parts:
            if (path / part).exists():
                path /= part
            else:
                matches = list_directory(path).get(normalize_file_name(part), [])
                path /= matches[0] if len(matches) == 1 else part
        return path

    @cache
    def resolve_path(cell: str) -> Path:
        written_path = Path(cell.strip('"').replace("\\", "/"))
        # An absolute path may come from another computer: try its trailing parts too.
        is_absolute = re.match(r"[A-Za-z]:|/", written_path.as_posix())
        starts = range(len(written_path.parts) if is_absolute else 1)
        try:
            candidates = (join_parts(written_path.parts[start:]) for start in starts)
            return next(filter(Path.is_file, candidates), base_directory / written_path)
        except OSError, ValueError:
            return base_directory / written_path

    return resolve_path

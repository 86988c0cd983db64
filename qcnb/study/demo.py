"""The synthetic cohort's study, registered once and then cached."""

import ast
import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import xarray as xr

import qcnb
from qcnb.errors import InputError
from qcnb.progress import Progress
from qcnb.study.access import open_study, save_study

_SOURCE_PACKAGES = ("cohort/synthetic", "geometry", "registration", "study")
_MAX_CACHED_STUDIES = 8
_MAX_UNUSED_SECONDS = 30 * 24 * 3600
_MAX_TEMPORARY_FILE_SECONDS = 3600


def demo_study(
    *, effect: float = 1.0, seed: int = 0, progress: Progress | None = None
) -> xr.Dataset:
    """Return the registered synthetic cohort of 60 controls and 60 cases.

    The first call registers it, and caches the study in the directory that the environment
    variable `QCNB_CACHE` names, or else in the user's cache directory.

    Parameters
    ----------
    effect : float
        The size of the difference between the groups; 0 for none.
    seed : int
        The seed from which the subjects are generated.
    progress : callable, optional
        As for `register_cohort`.

    Returns
    -------
    xarray.Dataset
        The study.
    """
    path = get_demo_study_path(effect=effect, seed=seed)
    with suppress(OSError):
        os.utime(path)  # Pruning deletes the least recently used files.
    with suppress(InputError):
        return open_study(path)
    study = _register_demo_cohort(effect, seed, progress)
    _prune_cache(path.parent)
    try:
        save_study(study, path, overwrite=True)
    except InputError:  # The disk is full, or another process saved the study first.
        return study
    return open_study(path)


def get_demo_study_path(*, effect: float = 1.0, seed: int = 0) -> Path:
    """Return the cache file of `demo_study`. Its name changes with the code that computes it.

    Parameters
    ----------
    effect, seed
        As for `demo_study`.

    Returns
    -------
    pathlib.Path
        The file, which may not exist yet.
    """
    key = hashlib.sha256(f"{float(effect)} {seed} {_hash_package_sources()}".encode())
    directory = Path(os.environ.get("QCNB_CACHE") or platformdirs.user_cache_path("qcnb"))
    directory.mkdir(parents=True, exist_ok=True)
    return directory / f"demo-{key.hexdigest()[:16]}.nc"


def hash_source(source: bytes) -> str:
    """Hash Python source code, ignoring its comments, docstrings and formatting."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                statement
                for statement in node.body
                if not (
                    isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
                )
            ]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


@cache
def _hash_package_sources() -> str:
    root = Path(qcnb.__file__).parent
    paths = sorted(path for name in _SOURCE_PACKAGES for path in (root / name).glob("*.py"))
    return "".join(hash_source(path.read_bytes()) for path in paths)


def _register_demo_cohort(effect: float, seed: int, progress: Progress | None) -> xr.Dataset:
    """Register without the image check: the images are rendered from the landmarks."""
    from qcnb.registration import Settings
    from qcnb.study.metadata import build_metadata
    from qcnb.study.references import build_template_reference
    from qcnb.study.workers import Workers
    from qcnb.study.writer import build_unsaved_study

    cohort, workers = qcnb.demo_cohort(effect=effect, seed=seed), Workers(progress=progress)
    reference = build_template_reference(cohort, Settings(), workers.map_template)
    return build_unsaved_study(build_metadata(reference, cohort), cohort.subjects, workers)


def _prune_cache(directory: Path) -> None:
    """Delete unused studies, leaving space for one more, and temporary files of killed runs."""
    ages = {}
    for path in directory.glob("*demo-" + "[0-9a-f]" * 16 + ".nc*"):
        with suppress(OSError):
            ages[path] = time.time() - path.stat().st_mtime
    studies = sorted((path for path in ages if path.match("demo-*.nc")), key=ages.__getitem__)
    expired = studies[_MAX_CACHED_STUDIES - 1 :]
    expired += [path for path in studies if ages[path] > _MAX_UNUSED_SECONDS]
    expired += [
        path for path in ages if path.match(".demo-*") and ages[path] > _MAX_TEMPORARY_FILE_SECONDS
    ]
    for path in expired:
        with suppress(OSError):  # Windows cannot delete a file that another process has open.
            path.unlink()

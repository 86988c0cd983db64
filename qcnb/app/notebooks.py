"""The locations of the notebooks and of qcnb's Jupyter files."""

import os
from pathlib import Path


def get_notebook_directory() -> Path:
    """Locate the notebooks.

    Returns
    -------
    pathlib.Path
        The directory inside an installed package, or beside the package in a checkout.
    """
    package = Path(__file__).resolve().parents[1]
    installed_directory = package / "notebooks"
    return installed_directory if installed_directory.is_dir() else package.parent / "notebooks"


def prepend_jupyter_path(variable: str) -> None:
    """Prepend qcnb's Jupyter directory to the search path in the environment `variable`."""
    directories = [str(Path(__file__).with_name("jupyter")), os.environ.get(variable)]
    os.environ[variable] = os.pathsep.join(filter(None, directories))

"""Loading of the widgets' JavaScript modules."""

from pathlib import Path


def read_script(module_path: str) -> str:
    """Return the ``.js`` file beside `module_path`, with ``connection.js`` prepended.

    A widget's module is loaded from a blob URL, so it cannot import another file.
    """
    paths = [Path(__file__).with_name("connection.js"), Path(module_path).with_suffix(".js")]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import qcnb
from qcnb.cli import app

PACKAGE_DIRECTORY = Path(qcnb.__file__).parent
REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
PACKAGES = sorted(
    ".".join(path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
    for path in PACKAGE_DIRECTORY.rglob("__init__.pyi")
)


def get_exports(package_name):
    package = importlib.import_module(package_name)
    exports = {name: getattr(package, name) for name in package.__all__}
    return {name: value for name, value in exports.items() if not inspect.ismodule(value)}


def test_every_subpackage_is_reachable_from_bare_import():
    names = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
    # A new process, since importing a subpackage anywhere would set the attribute.
    command_line = [sys.executable, "-c", "import qcnb; print(*dir(qcnb))"]
    assert names - set(subprocess.check_output(command_line, text=True).split()) == {"cli"}


@pytest.mark.parametrize("package_name", PACKAGES)
def test_reference_page_lists_exactly_the_exports(package_name):
    section = REFERENCE.partition(f"### `{package_name}`\n")[2].partition("\n#")[0]
    listed_names = set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))
    top_level_names = set() if package_name == "qcnb" else set(get_exports("qcnb"))
    assert listed_names == set(get_exports(package_name)) - top_level_names


def test_reference_page_lists_every_command():
    names = {command.callback.__name__ for command in app.registered_commands}
    assert names == set(re.findall(r"^\| `qcnb (\w+)", REFERENCE, re.MULTILINE))


@pytest.mark.parametrize("package_name", PACKAGES)
def test_exported_functions_document_parameters_and_return_value(package_name):
    omissions = []
    for name, function in get_exports(package_name).items():
        if not inspect.isfunction(inspect.unwrap(function)):
            continue
        docstring, signature = inspect.getdoc(function) or "", inspect.signature(function)
        section = docstring.partition("Parameters\n----------\n")[2]
        headings = " ".join(re.findall(r"^\S[^:\n]*", section, re.MULTILINE))
        missing = set(signature.parameters) - set(re.findall(r"\w+", headings))
        if signature.return_annotation is not None and "\nReturns\n" not in docstring:
            missing.add("Returns")
        omissions += [f"{name}: {item}" for item in sorted(missing)]
    assert not omissions

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def run_links_script(*arguments):
    command = [sys.executable, ROOT / "binder/links.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_every_dependency_is_pinned_at_a_version_that_qcnb_allows():
    pins = dict(re.findall(r"- ([\w-]+)==?(\S+)", (ROOT / "binder/environment.yml").read_text()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        assert pins[requirement.name] in requirement.specifier


def test_the_launch_links_name_the_repository_and_real_notebooks():
    printed = run_links_script("https://example.org/me/qcnb", "v1").stdout
    assert printed.count("/v2/git/https%3A%2F%2Fexample.org%2Fme%2Fqcnb/v1?urlpath=") == 2
    assert [(ROOT / path).exists() for path in re.findall(r"notebooks/\S+ipynb", printed)] == [
        True
    ] * 2


def test_missing_or_ssh_url_gives_no_links():
    assert run_links_script().returncode == 1
    assert not run_links_script("git@example.org:me/qcnb").stdout

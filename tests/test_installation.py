"""The package's metadata and its lock file."""

import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.project import run_command

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LOCK_LINES = (ROOT / "constraints.txt").read_text().splitlines()


def select_requirements(lines, environment):
    requirements = (Requirement(line) for line in lines if not line.startswith("#"))
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(environment)
    }


def test_version_prints_the_installed_version():
    assert run_command("plantflow", "--version") == f"plantflow {metadata.version('plantflow')}\n"


def test_only_the_python_in_python_version_is_accepted():
    accepted = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30))
    assert list(accepted) == (ROOT / ".python-version").read_text().split()


@pytest.mark.parametrize("platform", ["linux", "win32", "darwin"])
def test_the_lock_file_pins_each_dependency_within_its_range(platform):
    environment = {"sys_platform": platform}
    lines = [*PROJECT["dependencies"]]
    lines += [line for extra in PROJECT["optional-dependencies"].values() for line in extra]
    ranges = select_requirements(lines, environment)
    del ranges["plantflow"]
    pins = select_requirements(LOCK_LINES, environment)
    for name, version_range in ranges.items():
        (pin,) = pins[name]
        assert pin.operator == "=="
        assert pin.version in version_range, f"{name}: run `make lock`"
        assert "==" not in str(version_range)


def test_the_lock_files_name_no_registry():
    assert not [line for line in LOCK_LINES if "/" in line]
    assert '"resolved"' not in (ROOT / "package-lock.json").read_text()

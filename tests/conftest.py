import os
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import plantflow  # noqa: F401  (disables telemetry before anything else is imported)
from tests.project import ProjectDriver

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Mark every test that needs a project run by DVC as slow."""
    for item in items:
        if "finished_project" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    """Give each test a separate working directory, and so a separate memo."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PLANTFLOW_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    """Save a checkpoint after every epoch or round, regardless of its duration."""
    monkeypatch.setattr("plantflow.runtime.checkpoint.MIN_WORK_TO_SAVE_RATIO", 0)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def finished_project(shared_directory):
    """A small project after one uninterrupted `dvc repro`. Tests must not modify it."""
    directory = shared_directory / "finished"
    with FileLock(shared_directory / "finished.lock"):
        if not directory.exists():
            ProjectDriver.create(directory).run_repro()
    return ProjectDriver(directory)


@pytest.fixture
def project(finished_project, tmp_path):
    """A writable copy of `finished_project`."""
    return finished_project.copy(tmp_path / "project")


@pytest.fixture
def fresh_project(finished_project, tmp_path):
    """A copy of `finished_project` without its outputs."""
    return finished_project.copy(tmp_path / "project", include_outputs=False)


@pytest.fixture(scope="session")
def tuned_project(finished_project, shared_directory):
    """`finished_project` after an uninterrupted run with a fine-tuned network added."""
    directory = shared_directory / "tuned"
    with FileLock(shared_directory / "tuned.lock"):
        if not directory.exists():
            finished_project.copy(directory).add_network().run_repro("evaluate")
    return ProjectDriver(directory)

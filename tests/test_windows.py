"""Windows' restrictions on renaming and deleting files, emulated on Linux."""

import errno
import os
import sys
from pathlib import Path

import pytest

from plantflow.publishing.published_runs import PublishedRuns
from plantflow.runtime.files import create_directory_atomically, remove_path
from tests.project import assert_same_results

WINDOWS_RULES = {"PYTHONPATH": str(Path(__file__).parent / "windows_rules")}


def reject_calls(monkeypatch, function_name, failure_count, winerror=32):
    """Make the first `failure_count` calls of an `os` function fail, and return the delays."""
    function, delays, errors = getattr(os, function_name), [], []

    def call_or_fail(*arguments, **options):
        if len(errors) == failure_count:
            return function(*arguments, **options)
        errors.append(PermissionError(errno.EACCES, "in use"))
        errors[-1].winerror = winerror
        raise errors[-1]

    monkeypatch.setattr(os, function_name, call_or_fail)
    monkeypatch.setattr("plantflow.runtime.files.time.sleep", delays.append)
    return delays


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_project_runs_publishes_twice_and_retrains(fresh_project, finished_project):
    with fresh_project.edit_params() as params:
        params["publish"] = {"min_aca": 0, "min_recall": 0, "keep": 1}
    fresh_project.run_repro(env=WINDOWS_RULES)
    assert_same_results(fresh_project, finished_project)
    assert not list(fresh_project.directory.glob(".plantflow/tmp*"))
    fresh_project.run_command("plantflow", "publish", env=WINDOWS_RULES)
    first_run = (fresh_project / "published/latest").resolve()

    fresh_project.run_command(
        "plantflow", "retrain", "published/latest", "../again", env=WINDOWS_RULES
    )

    with fresh_project.edit_params() as params:
        params["report"] = {"healthy": ["healthy"]}
    fresh_project.run_repro(env=WINDOWS_RULES)
    fresh_project.run_command("plantflow", "publish", env=WINDOWS_RULES)
    assert (fresh_project / "published/latest/run.json").is_file()
    assert not first_run.exists()
    fresh_project.run_command("plantflow", "clear-memo", env=WINDOWS_RULES)
    assert not list(fresh_project.directory.glob(".plantflow/memo/*/*/"))


def test_a_rename_is_retried_while_a_scanner_has_the_file_open(monkeypatch):
    delays = reject_calls(monkeypatch, "replace", failure_count=3)
    with create_directory_atomically(Path("output")) as directory:
        (directory / "file").touch()
    assert Path("output/file").exists()
    assert len(delays) == 3


def test_a_deletion_is_retried_while_a_scanner_has_the_file_open(monkeypatch):
    Path("file").touch()
    delays = reject_calls(monkeypatch, "unlink", failure_count=4)
    remove_path(Path("file"))
    assert not Path("file").exists()
    assert len(delays) == 2  # each attempt also tries once without the read-only attribute


@pytest.mark.parametrize(("winerror", "retry_count"), [(32, 7), (None, 0)])
def test_persistent_permission_error_is_raised(monkeypatch, winerror, retry_count):
    delays = reject_calls(monkeypatch, "replace", failure_count=100, winerror=winerror)
    with pytest.raises(PermissionError), create_directory_atomically(Path("output")):
        pass
    assert len(delays) == retry_count
    assert not list(Path().iterdir())


def test_latest_link_is_recovered_after_a_failed_rename(monkeypatch):
    published_runs = PublishedRuns(Path("published"))
    runs = published_runs.directory / "first", published_runs.directory / "second"
    for index, run in enumerate(runs):
        run.mkdir(parents=True)
        (run / "run.json").touch()
        os.utime(run / "run.json", (0, 1000 + index))
    published_runs.set_latest(runs[0])
    reject_calls(monkeypatch, "replace", failure_count=100, winerror=5)
    with pytest.raises(PermissionError):
        published_runs.set_latest(runs[1])
    assert published_runs.find_latest().samefile(runs[1])

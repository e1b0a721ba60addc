"""After each failure, the next `dvc repro` gives the scores of an uninterrupted run."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from plantflow.runtime.devices import get_device_type
from tests.project import assert_same_results, kill_process_tree, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="kills process groups")

STAGES = (
    "configure ingest audit validate split preprocess features synthesize train evaluate refit "
)
STAGES += "export explain report"


def start_repro(project):
    return project.start_process("dvc", "repro", log=Path("repro.log"))


def wait_for_path(project, process, pattern):
    while not any(project.directory.glob(pattern)):
        assert process.poll() is None, f"the run ended before {pattern} appeared"
        time.sleep(0.002)


def test_run_recovers_from_sigkill_in_every_stage(fresh_project, finished_project):
    for stage in STAGES.split():
        process = start_repro(fresh_project)
        wait_for_path(fresh_project, process, f".plantflow/running/{stage}*.reserve")
        if stage in ("ingest", "features", "synthesize", "refit"):  # in the middle of writing
            wait_for_path(fresh_project, process, "work/**/.*.tmp")
        kill_process_tree(process)
    fresh_project.run_repro()
    assert_same_results(fresh_project, finished_project)
    assert not list(fresh_project.directory.glob("work/**/*.tmp"))


def test_killed_fold_resumes_from_checkpoint(project, tuned_project):
    log = Path("repro.log")
    project.add_network()
    process = project.start_process("dvc", "repro", log=log, env={"PLANTFLOW_WORKERS": "1"})
    wait_until(lambda: "fold 1, epoch 5 " in log.read_text())
    kill_process_tree(process)
    assert f"Training the folds on this {get_device_type().upper()} takes" in log.read_text()
    output = project.run_command("dvc", "repro", "evaluate")
    assert "fold 1: resuming after epoch" in output
    assert "fold 0, epoch" not in output
    assert "fold 1, epoch 1 " not in output
    assert_same_results(project, tuned_project)


def test_diverged_experiment_is_marked_failed_and_others_are_reported(project, finished_project):
    project.add_network("diverged", learning_rate=1e6).run_repro()
    summary = project.read_table("summary").set_index("experiment")
    assert summary.status.to_dict() == {"plain": "ok", "smote": "ok", "diverged": "failed"}
    assert "Lower learning_rate" in (project / "reports/index.html").read_text()
    assert_same_results(project, finished_project)


def test_concurrent_run_is_rejected_and_orphaned_stage_is_tolerated(
    fresh_project, finished_project
):
    first = start_repro(fresh_project)
    wait_for_path(fresh_project, first, ".plantflow/running/validate.reserve")
    # Stopped, so that the second run is certain to start while the first is in this stage.
    os.killpg(first.pid, signal.SIGSTOP)
    try:
        assert "is busy" in fresh_project.run_command("dvc", "repro", expect_success=False)
    finally:
        os.killpg(first.pid, signal.SIGCONT)

    wait_for_path(fresh_project, first, ".plantflow/running/train*.reserve")
    (stage, *_) = psutil.Process(first.pid).children()
    first.kill()
    first.wait()
    assert stage.is_running()
    fresh_project.run_repro()
    assert_same_results(fresh_project, finished_project)


def test_run_recovers_from_full_disk(finished_project, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", disk]).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    try:
        project = finished_project.copy(disk / "project", include_outputs=False)
        for completed_stage, free_bytes in (
            ("configure", 2_200_000),
            ("split", 2_600_000),
            ("train", 1_000_000),
        ):
            project.run_repro(completed_stage)
            stats = os.statvfs(disk)
            (disk / "filler").write_bytes(bytes(stats.f_bavail * stats.f_frsize - free_bytes))
            assert "No space left on device" in project.run_command(
                "dvc", "repro", expect_success=False
            )
            (disk / "filler").unlink()
        project.run_repro()
        assert_same_results(project, finished_project)
    finally:
        subprocess.run(["umount", disk], check=True)

"""Folds on a real Dask cluster of two workers on loopback."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.example_plugins import OTHER_KINDS_EXPERIMENT, OTHER_KINDS_SOURCE, write_plugin
from tests.project import (
    ProjectDriver,
    assert_same_results,
    find_free_port,
    kill_process_tree,
    wait_until,
)

DASK = sys.executable, "-m", "dask"
LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
# The options that docs/scheduling.md documents.
WORKER_OPTIONS = "--nthreads", "1", "--memory-limit", "0", "--resources", "GPU=1"


@pytest.fixture
def start_process():
    with ExitStack() as stack:

        def start_with_cleanup(project, *command, log):
            process = project.start_process(*command, log=log)
            stack.callback(kill_process_tree, process)
            return process

        yield start_with_cleanup


@pytest.fixture
def address(start_process):
    options = *LOOPBACK_OPTIONS, "--port", (port := find_free_port())
    start_process(
        ProjectDriver(Path.cwd()), *DASK, "scheduler", *options, log=Path("scheduler.log")
    )
    return f"tcp://127.0.0.1:{port}"


def test_killed_worker_loses_no_finished_fold(project, tuned_project, address, start_process):
    logs, repro_log = (Path("0.log"), Path("1.log")), Path("repro.log")
    command = *DASK, "worker", address, *LOOPBACK_OPTIONS, *WORKER_OPTIONS
    workers = [start_process(ProjectDriver(Path.cwd()), *command, log=log) for log in logs]
    with project.add_network().edit_params() as params:
        params["compute"] = {"scheduler": address, "gpus_per_fold": 1}
        params["report"] = {"explain": ["tuned"]}
    repro = start_process(project, "dvc", "repro", "explain", log=repro_log)

    def list_workers_in_second_fold():
        assert repro.poll() is None, repro_log.read_text()
        pairs = zip(workers, logs, strict=True)
        return [worker for worker, log in pairs if log.read_text().count("epoch 5 ") == 2]

    kill_process_tree(wait_until(list_workers_in_second_fold)[0])
    assert repro.wait() == 0, repro_log.read_text()
    worker_output = "".join(log.read_text() for log in logs)
    assert worker_output.count("epoch 1 of") == 3  # explain did not retrain
    assert "resuming after epoch" in worker_output
    assert "epoch 1 of" not in repro_log.read_text()
    assert list((project / "work/explain").glob("tuned-*.jpg"))
    assert_same_results(project, tuned_project)


def test_cluster_without_gpu_worker_times_out(project, address):
    with project.edit_params() as params:
        params["compute"] = {"scheduler": address, "gpus_per_fold": 1, "worker_timeout": 0.01}
    project.run_repro("configure")
    output = project.run_command(
        "dvc", "repro", "--force", "--single-item", "train@plain", expect_success=False
    )
    assert "no worker with --resources GPU=1 for 0.01 minutes" in output


def test_project_plugins_are_sent_to_workers(project, address, start_process):
    command = *DASK, "worker", address, *LOOPBACK_OPTIONS, *WORKER_OPTIONS
    start_process(ProjectDriver(Path.cwd()), *command, log=Path("worker.log"))
    source = OTHER_KINDS_SOURCE.replace(
        "        return FittedCentroids((",
        "        print('Fitting', flush=True)\n        return FittedCentroids((",
    )
    write_plugin(source, "mine.py", project.directory)
    with project.edit_params() as params:
        params["experiments"] = {"mine": OTHER_KINDS_EXPERIMENT}
        params["compute"] = {"scheduler": address}
    assert "Fitting" not in project.run_command("dvc", "repro", "export")
    assert Path("worker.log").read_text().count("Fitting") == 2 * 3 + 1
    assert (project / "model/centroids.npy").exists()

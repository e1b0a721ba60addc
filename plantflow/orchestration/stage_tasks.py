"""One Prefect task per DVC stage. DVC alone decides whether a stage has work to do."""

import threading
from contextlib import nullcontext
from typing import Any

import httpx
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.states import Completed, State

from plantflow.evaluation.experiment import Experiment
from plantflow.images.inputs import fingerprint_inputs
from plantflow.orchestration import dvc_state, processes
from plantflow.orchestration.commands import (
    CommandError,
    LogFunction,
    reproduce_stage,
    restore_stage,
    run_dvc,
)
from plantflow.orchestration.dvc_state import Stage
from plantflow.orchestration.remote_execution import run_on_worker
from plantflow.params import load_project
from plantflow.runtime.context import CORE_LOCKS_VARIABLE, ProjectContext
from plantflow.runtime.devices import count_gpus
from plantflow.runtime.files import read_json
from plantflow.stages import layout
from plantflow.stages.runner import open_configured_project

_RETRY_DELAYS_SECONDS = [5.0, 60.0]
_REINGEST_MARKER = layout.LOCAL_STATE / "ingest-again"
_SHARED_CORES = {CORE_LOCKS_VARIABLE: str(layout.LOCAL_STATE / "cores")}
_gpu_lock = threading.Lock()


def _is_retryable(_task: Any, _run: Any, state: State) -> bool:
    is_transient = isinstance(state.data, CommandError | httpx.TransportError)
    return is_transient and not processes.stop_requested.is_set()


@task(
    name="stage",
    task_run_name="{stage.address}",
    cache_policy=NO_CACHE,
    retries=len(_RETRY_DELAYS_SECONDS),
    retry_delay_seconds=_RETRY_DELAYS_SECONDS,
    retry_condition_fn=_is_retryable,
)
def run_stage_task(
    project: ProjectContext, stage: Stage, upstream_outcomes: list[str], deployment: str | None
) -> State:
    is_forced = stage.address == "ingest" and (project / _REINGEST_MARKER).exists()
    has_new_inputs = set(upstream_outcomes) - {"Cached"}
    outcome = "Cached"
    if (
        stage.is_changed
        or is_forced
        or (has_new_inputs and not dvc_state.is_up_to_date(project, stage.address))
    ):
        log = get_run_logger().info
        if stage.pool == "gpu" and _has_work(project, stage.address):
            outcome = _run_gpu_stage(project, stage, deployment, log)
        elif stage.address == "ingest":
            outcome = _run_ingest(project, is_forced, log)
        else:
            # The GPU that params.yaml asks for is the worker's.
            device = {"PLANTFLOW_DEVICE": "auto"} if deployment else {}
            outcome = reproduce_stage(project, stage.address, log, _SHARED_CORES | device)
    return Completed(name=outcome, data=outcome)


def _has_work(project: ProjectContext, address: str) -> bool:
    """A stage that only records its settings is not worth sending to a worker."""
    configured_project, kind = open_configured_project(project.directory), address.partition("@")[0]
    settings = read_json(project / layout.get_settings_file(address))
    if kind == "features":
        return bool(settings["extractors"])
    if kind == "synthesize":
        with configured_project.activate():
            return Experiment.model_validate(settings["experiment"]).needs_synthesis
    return True


def _run_gpu_stage(
    project: ProjectContext, stage: Stage, deployment: str | None, log: LogFunction
) -> str:
    if deployment:
        with _gpu_lock:
            outcome = restore_stage(project, stage.address, log)
            return outcome or run_on_worker(project, stage, deployment, log)
    with _gpu_lock if count_gpus() else nullcontext():
        return reproduce_stage(project, stage.address, log, _SHARED_CORES)


def _run_ingest(project: ProjectContext, is_forced: bool, log: LogFunction) -> str:
    """DVC hashes the images after the stage, and would record a new one as read."""
    data = load_project(project.directory)[1].data.resolve_paths(project.directory)
    initial_fingerprint = fingerprint_inputs(data)
    (project / _REINGEST_MARKER).touch()
    if is_forced:
        run_dvc(
            project,
            "repro",
            "--single-item",
            "--force",
            "ingest",
            log=log,
            environment=_SHARED_CORES,
        )
    outcome = "Completed" if is_forced else reproduce_stage(project, "ingest", log, _SHARED_CORES)
    if fingerprint_inputs(data) == initial_fingerprint:
        (project / _REINGEST_MARKER).unlink()
    return outcome


def run_stages(project: ProjectContext, deployment: str | None) -> None:
    """Run all stages, independent ones concurrently, and raise the first failure."""
    processes.stop_requested.clear()
    futures: dict[str, PrefectFuture] = {}
    try:
        for stage in dvc_state.read_graph(project):
            upstream: list[Any] = [futures[name] for name in stage.dependencies if name in futures]
            futures[stage.address] = run_stage_task.submit(project, stage, upstream, deployment)
        for future in futures.values():
            future.wait()
    finally:
        processes.stop_flow_processes()
    for future in futures.values():
        future.result()

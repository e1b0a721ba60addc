"""Running a stage on a worker that shares only a DVC remote and the Prefect server with us.

The server carries only hashes. Images, parameters, plug-ins and results go through the remote.
"""

import json
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.runtime import flow_run as current_flow_run
from prefect.states import Cancelled, Cancelling, Crashed, State

from plantflow.features.backbone import WEIGHTS_DIRECTORY
from plantflow.orchestration import dvc_state, processes
from plantflow.orchestration.commands import CommandError, LogFunction, reproduce_stage, run_dvc
from plantflow.orchestration.dvc_state import Stage
from plantflow.params import PARAMS_FILE
from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_package_fingerprint
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.stages import layout
from plantflow.stages.configure import remove_orphaned_outputs
from plantflow.stages.runner import open_configured_project

_HEARTBEAT_INTERVAL_SECONDS = 3
REJECTED_STATE_NAME = "Refused"  # a failed state that a retry would not change

# Hashes of the lock entries whose outputs this run has pushed or pulled.
_entries_on_remote: set[str] = set()


def run_on_worker(project: ProjectContext, stage: Stage, deployment: str, log: LogFunction) -> str:
    inputs = dvc_state.read_lock_entries(
        project, list(dict.fromkeys(["configure", *stage.dependencies]))
    )
    if unpushed := [
        n for n, entry in inputs.items() if compute_fingerprint(entry) not in _entries_on_remote
    ]:
        run_dvc(project, "push", *unpushed, log=log)
    parameters = {
        "address": stage.address,
        "inputs": inputs,
        "code": compute_package_fingerprint(),
    }
    flow_run = run_deployment(
        deployment, parameters=parameters, flow_run_name=stage.address, timeout=0
    )
    assert isinstance(flow_run, FlowRun)
    log(f"Submitted {stage.address} to {deployment}.")
    timeout_minutes = open_configured_project(project.directory).compute.worker_timeout
    flow_run = _wait_for_flow_run(flow_run, 60 * timeout_minutes)
    state = flow_run.state
    assert state
    if not state.is_completed():
        _entries_on_remote.clear()  # the remote may have lost a file
        message = f"On the GPU worker: {state.message or state.name}"
        is_permanent = state.name == REJECTED_STATE_NAME or state.is_cancelled()
        raise UserError(message) if is_permanent else CommandError(message)
    result = json.loads(str(flow_run.labels["result"]))
    dvc_state.import_lock_entries(project, {stage.address: result}, log)
    _entries_on_remote.update(map(compute_fingerprint, [*inputs.values(), result]))
    if not dvc_state.is_up_to_date(project, stage.address):
        raise UserError(f"The GPU worker ran another {stage.address}. Give it this dvc.yaml.")
    return "Completed"


def _wait_for_flow_run(flow_run: FlowRun, heartbeat_timeout_seconds: float) -> FlowRun:
    """Return the run once its state is final. Raise if its heartbeat times out."""
    heartbeat, heartbeat_time = None, time.monotonic()
    with get_client(sync_client=True) as client:
        while not processes.stop_requested.wait(1):
            with suppress(httpx.TransportError):  # an outage of the server is a missing heartbeat
                flow_run = client.read_flow_run(flow_run.id)
            if flow_run.state and flow_run.state.is_final():
                return flow_run
            if flow_run.labels.get("heartbeat") != heartbeat:
                heartbeat, heartbeat_time = flow_run.labels.get("heartbeat"), time.monotonic()
            if time.monotonic() - heartbeat_time > heartbeat_timeout_seconds:
                duration = (
                    f"for {heartbeat_timeout_seconds / 60:g} minutes (compute.worker_timeout)"
                )
                if heartbeat is None:
                    _cancel_flow_run(flow_run)
                    raise UserError(
                        f"No worker of the gpu pool started {flow_run.name} {duration}."
                    )
                client.set_flow_run_state(flow_run.id, Crashed(message="No heartbeat."), force=True)
                raise CommandError(
                    f"The GPU worker sent no heartbeat in {flow_run.name} {duration}."
                )
    _cancel_flow_run(flow_run)
    raise UserError("The run was stopped.")


def _cancel_flow_run(flow_run: FlowRun) -> None:
    # Only a run that has started has a process to stop.
    state: State = Cancelled() if flow_run.state and flow_run.state.is_scheduled() else Cancelling()
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run.id, state, force=True)


def cancel_children(flow: Any, flow_run: FlowRun, state: State) -> None:
    """A hook for a flow that is cancelled or crashes. Prefect would leave its children running."""
    children = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [flow_run.id]}})
    with get_client(sync_client=True) as client:
        for child in client.read_flow_runs(flow_run_filter=children):
            if child.state and not child.state.is_final():
                _cancel_flow_run(child)


def run_submitted_stage(
    project: ProjectContext, address: str, inputs: dict[str, Any], code: str
) -> None:
    """The worker's side. It overwrites this checkout's params.yaml, dvc.lock and outputs."""
    if not project.directory.match(str(layout.WORKER_CHECKOUT)):
        raise UserError(
            f"The gpu pool's worker would overwrite {project.directory}. Start it with "
            "`plantflow worker`, which gives it a checkout of its own."
        )
    if code != compute_package_fingerprint():
        raise UserError(
            "This work was submitted for other code. Install the scheduler's version of plantflow, "
            "and of its libraries, on the worker."
        )
    log = get_run_logger().info
    with _send_heartbeats():
        dvc_state.import_lock_entries(project, {"configure": inputs.pop("configure")}, log)
        shutil.copyfile(project / layout.CONFIGURE / PARAMS_FILE, project / PARAMS_FILE)
        shutil.copytree(
            project / layout.CONFIGURE / WEIGHTS_DIRECTORY,
            project / WEIGHTS_DIRECTORY,
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
        remove_orphaned_outputs(project)
        dvc_state.import_lock_entries(project, inputs, log)
        reproduce_stage(project, address, log)
        run_dvc(project, "push", address, log=log)
    result = dvc_state.read_lock_entries(project, [address])[address]
    _set_labels(current_flow_run.id, result=json.dumps(result))
    with open_configured_project(project.directory).activate() as configured:
        memo.evict_entries(configured.compute.memo_gb * 1e9)


@contextmanager
def _send_heartbeats() -> Iterator[None]:
    run_id, is_done = current_flow_run.id, threading.Event()

    def send_until_done() -> None:
        while True:
            with suppress(Exception):  # the server may be back for the next one
                _set_labels(run_id, heartbeat=time.time())
            if is_done.wait(_HEARTBEAT_INTERVAL_SECONDS):
                return

    thread = threading.Thread(target=send_until_done, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def _set_labels(run_id: Any, **labels: Any) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(run_id, labels)

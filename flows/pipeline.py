"""The flows that prefect.yaml deploys. Both work on the project that holds this file."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import FlowRun
from prefect.states import State
from prefect.task_runners import ThreadPoolTaskRunner

from plantflow.orchestration import flow_steps, notifications, remote_execution
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.resources import count_cores

PROJECT = ProjectContext.create(Path(__file__).parents[1])


def notify_failure(flow: Any, flow_run: FlowRun, state: State) -> None:
    notifications.send_notification(PROJECT, flow_run.name, state)


@flow(
    name="plantflow",
    task_runner=ThreadPoolTaskRunner(max_workers=min(count_cores() + 1, 6)),
    on_failure=[notify_failure],
    on_crashed=[remote_execution.cancel_children, notify_failure],
    on_cancellation=[remote_execution.cancel_children],
)
def pipeline(gpu_deployment: str | None = None, publish: bool = False) -> State:
    """Bring every stage of dvc.yaml up to date, submitting the heavy ones to `gpu_deployment`."""
    return flow_steps.run_pipeline(PROJECT, gpu_deployment, publish)


@flow(name="plantflow-stage")
def stage(address: str, inputs: dict[str, Any], code: str) -> State:
    """Run one stage for the scheduler, in this worker's own checkout."""
    return flow_steps.capture_state(
        PROJECT, lambda: remote_execution.run_submitted_stage(PROJECT, address, inputs, code)
    )

"""What the flows do around their stages: locking, artifacts and publishing."""

import logging
from collections.abc import Callable
from contextlib import suppress

import httpx
import pandas as pd
from filelock import FileLock, Timeout
from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.exceptions import CancelledRun, FailedRun
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, State

from plantflow.evaluation.headline import describe_exported_model
from plantflow.orchestration.commands import CommandError, retry_while_busy
from plantflow.orchestration.notifications import describe_missing_block, send_notification
from plantflow.orchestration.publish import publish_run
from plantflow.orchestration.remote_execution import REJECTED_STATE_NAME
from plantflow.orchestration.repair import discard_corrupt_outputs
from plantflow.orchestration.stage_tasks import run_stages
from plantflow.params import load_project
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import read_json
from plantflow.stages import layout
from plantflow.stages.integrity import verify_outputs


def run_pipeline(project: ProjectContext, deployment: str | None, should_publish: bool) -> State:
    def run_and_publish() -> str:
        load_project(project.directory)  # its errors are clearer than DVC's
        try:
            run_stages(project, deployment)
        finally:
            _attach_validation(project)
        _attach_scores(project)
        if not should_publish:
            return "Up to date."
        return f"Latest published run: {retry_while_busy(publish_run)(project).name}"

    if warning := describe_missing_block(project):
        get_run_logger().warning(warning)
    lock = FileLock(project / layout.LOCAL_STATE / "flow.lock")
    try:
        acquired = lock.acquire(blocking=False)
    except Timeout:
        state: State = Cancelled(message="Another run of this project is still in progress.")
        if not warning:  # Prefect calls no hook for this state
            send_notification(project, str(flow_run.name), state)
        return state
    with acquired:
        return capture_state(project, run_and_publish)


def capture_state(project: ProjectContext, function: Callable[[], str | None]) -> State:
    """Call `function`. An expected error ends the flow with its message, and no traceback."""
    try:
        with discard_corrupt_outputs(project.directory):
            return Completed(message=function())
    except UserError as error:
        return Failed(name=REJECTED_STATE_NAME, message=str(error))
    except (OSError, httpx.TransportError) as error:
        return Failed(message=str(error))


def _attach_validation(project: ProjectContext) -> None:
    with suppress(FileNotFoundError, ValueError):  # this must not hide the cause of a failed run
        checks = read_json(project / layout.VALIDATION)["checks"]
        create_table_artifact(checks, key="validation", description="Checks on the images")


def _attach_scores(project: ProjectContext) -> None:
    verify_outputs(project.directory, [layout.REPORTS])
    summary, headline = (
        pd.read_parquet(project / layout.SUMMARY),
        read_json(project / layout.HEADLINE),
    )
    columns = ["experiment", "aca", "aca_low", "aca_high", "accuracy", "f1", "selected", "status"]
    source = " on generated images" if headline["generated"] else ""
    create_table_artifact(
        summary[columns].round(4).to_dict("records"),
        key="scores",
        description=" ".join(
            [f"Headline ACA {headline['aca']:.1%}{source}.", *describe_exported_model(headline)]
        ),
    )


class _TracebackFilter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, UserError | CommandError):
            record.exc_info = None
        # The engine raises these from a final state, whose message it has already logged.
        return not isinstance(error, FailedRun | CancelledRun)


# Prefect logs a traceback with each failed task, which adds nothing to these errors' messages.
for _logger_name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_logger_name).addFilter(_TracebackFilter())

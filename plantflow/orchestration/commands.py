"""Running DVC's and plantflow's commands in a project, as child processes."""

import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import wraps

from plantflow.orchestration.processes import start_process, stop_requested
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import BAD_INPUT_EXIT_CODE, UserError
from plantflow.runtime.progress import log_message

type LogFunction = Callable[[str], object]

# With this variable set, a stage exits with that code at once instead of running.
DRY_RUN_VARIABLE, WOULD_RUN_EXIT_CODE = "PLANTFLOW_ONLY_ASK", 75

# DVC's message if another process has locked a stage's files. `--wait-for-lock` does not cover it.
_BUSY_MESSAGE = "is busy, it is being blocked by"
_BUSY_POLL_SECONDS = 3

_IGNORED_LINES = re.compile(
    r"$|>|\s+(git add|dvc config)|To (track|enable)|Use `dvc|(Upd|Gener)ating lock"
    rf"|.*exited with {WOULD_RUN_EXIT_CODE}$"
)


class CommandError(OSError):
    """A failure that may be transient, such as a lost disk or a killed process."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def retry_while_busy[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` wait for a concurrent DVC command, such as a manual `dvc repro`."""

    @wraps(function)
    def call_with_retries(*arguments: P.args, **options: P.kwargs) -> R:
        is_first_attempt = True
        while True:
            try:
                return function(*arguments, **options)
            except (UserError, CommandError) as error:
                if _BUSY_MESSAGE not in str(error) or stop_requested.wait(_BUSY_POLL_SECONDS):
                    raise
            if is_first_attempt:
                log_message("Waiting for another DVC command in this project.")
            is_first_attempt = False

    return call_with_retries


@retry_while_busy
def run_dvc(
    project: ProjectContext,
    *arguments: str,
    log: LogFunction,
    environment: Mapping[str, str] | None = None,
) -> str:
    return run_module(
        project, "dvc", "--wait-for-lock", *arguments, log=log, environment=environment
    )


def run_module(
    project: ProjectContext,
    module: str,
    *arguments: str,
    log: LogFunction,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Run `python -m module`, log its lines as they arrive, and return them."""
    command, lines = [sys.executable, "-m", module, *arguments], []
    with start_process(
        command, project.directory, environment, belongs_to_flow=True, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        for line in map(str.rstrip, process.stdout):
            lines.append(line)
            if not _IGNORED_LINES.match(line):
                log(line)
        exit_code = process.wait()
    output = "\n".join(lines)
    if not exit_code:
        return output
    if stage_exit := re.search(r"exited with (-?\d+)$", output, re.MULTILINE):
        exit_code = int(stage_exit[1])
    errors = [line[len("error: ") :] for line in lines if line.lower().startswith("error: ")]
    message = errors[0] if errors else f"{module} was stopped"
    raise (
        UserError(message) if exit_code == BAD_INPUT_EXIT_CODE else CommandError(message, exit_code)
    )


def reproduce_stage(
    project: ProjectContext,
    address: str,
    log: LogFunction,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Bring one stage up to date, and return how: `Completed`, `Restored` or `Cached`."""
    output = run_dvc(project, "repro", "--single-item", address, log=log, environment=environment)
    if "Running stage '" in output:
        return "Completed"
    return "Restored" if "checking out outputs" in output else "Cached"


def restore_stage(project: ProjectContext, address: str, log: LogFunction) -> str | None:
    """Like `reproduce_stage` if DVC's caches suffice. Return None if the stage must run."""
    try:
        return reproduce_stage(project, address, log, {DRY_RUN_VARIABLE: "1"})
    except CommandError as error:
        if error.exit_code == WOULD_RUN_EXIT_CODE:
            return None
        raise

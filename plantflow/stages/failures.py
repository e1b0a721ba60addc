"""An experiment that diverges writes its cause as its output, so that the others continue."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plantflow.runtime.errors import DivergenceError
from plantflow.runtime.files import create_directory_atomically, read_json, write_json
from plantflow.runtime.progress import log_message

_FAILURE_FILE = "failure.json"


@contextmanager
def create_experiment_output(target: Path) -> Iterator[Path]:
    """Like `create_directory_atomically`, but record a DivergenceError instead of raising it."""
    try:
        with create_directory_atomically(target) as directory:
            yield directory
    except DivergenceError as error:
        log_message(f"Experiment '{target.name}' failed. {error}")
        with create_directory_atomically(target) as directory:
            write_json(directory / _FAILURE_FILE, str(error))


def read_failure(directory: Path) -> str | None:
    return read_json(directory / _FAILURE_FILE) if (directory / _FAILURE_FILE).exists() else None

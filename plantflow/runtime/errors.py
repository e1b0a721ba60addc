"""Errors that the user can correct, which are reported without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

BAD_INPUT_EXIT_CODE = 65  # the exit status after a UserError, as in sysexits.h
DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT


class UserError(Exception):
    """Invalid input or settings, which a retry cannot fix. The message gives cause and remedy."""


class TransientError(UserError):
    """A failure that a retry may resolve, such as a dropped connection. Flows retry it."""


class CorruptFileError(UserError):
    """Stored `files` have changed since plantflow wrote them."""

    def __init__(self, message: str, files: Sequence[Path] = ()) -> None:
        super().__init__(message)
        self.files = files


class DivergenceError(Exception):
    """One experiment's training diverged or failed numerically. Other experiments continue."""


def format_unknown_name(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return a message that `name` is an unknown `kind`, with the closest match in `choices`."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0)
    if not nearest:
        return f"unknown {kind} '{name}'; none are defined"
    choices_suffix = f" (choices: {', '.join(choices)})" if 1 < len(choices) <= 12 else ""
    return f"unknown {kind} '{name}'; did you mean '{nearest[0]}'?{choices_suffix}"


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` names, quoted, followed by the count of the remainder."""
    quoted = [f"'{name}'" for name in names]
    remainder = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + remainder


def get_first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def report_gpu_out_of_memory() -> Iterator[None]:
    """Turn an out-of-memory error that smaller micro-batches did not resolve into a UserError."""
    try:
        yield
    except RuntimeError as error:  # PyTorch, the driver, cuBLAS and cuDNN use different messages
        if not any(phrase in str(error) for phrase in ("out of memory", "_ALLOC_FAILED")):
            raise
        raise UserError(
            "The GPU is out of memory. Stop the other programs that nvidia-smi lists, or choose a "
            "smaller network, size or dcgan.batch_size. Finished work is kept."
        ) from None

"""Downloads from Hugging Face."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from plantflow.runtime.errors import DISK_FULL_ERRNOS, TransientError, UserError, get_first_line
from plantflow.runtime.files import hash_unchanged_file
from plantflow.runtime.progress import log_message

_ACCESS_REMEDY = "It is private, gated or misspelt, or HF_TOKEN is invalid. Check your access."
_REMEDIES_BY_STATUS: dict[int | None, str] = {
    401: _ACCESS_REMEDY,
    403: _ACCESS_REMEDY,
    404: "Check the name and the revision.",
}


def download_hub_file(
    repository: str,
    *names: str,
    repo_type: str = "model",
    revision: str | None = None,
    remedy: str = "",
) -> Path:
    """Return the cached path of the first of `names` in `repository`, downloading it if needed.

    A corrupt copy in the cache is replaced. If every download fails, raise an error whose message
    ends with `remedy`: a UserError if the hub rejects the request, and else a TransientError.
    """
    from huggingface_hub import errors, hf_hub_download

    download = partial(hf_hub_download, repository, repo_type=repo_type, revision=revision)
    corrupt_names = set()
    for name in names:
        with suppress(errors.LocalEntryNotFoundError):
            if _is_intact(path := Path(download(name, local_files_only=True))):
                return path
            log_message(f"{path.resolve()} is corrupt.")
            corrupt_names.add(name)
    log_message(f"Downloading from huggingface.co/{repository}")
    failures: list[BaseException] = []
    for name in names:
        try:
            if _is_intact(path := Path(download(name, force_download=name in corrupt_names))):
                return path
            failures.append(OSError("the download is corrupt"))
        except Exception as error:  # the HTTP client and the Xet client share no exception class
            if getattr(error, "errno", None) in DISK_FULL_ERRNOS:
                raise
            failures.append(error)
    cause = get_first_line(failures[0].__cause__ or failures[0])
    message = f"Cannot download {names[0]} from huggingface.co/{repository} ({cause})."
    status_code = getattr(getattr(failures[0], "response", None), "status_code", None)
    if advice := _REMEDIES_BY_STATUS.get(status_code):
        raise UserError(f"{message} {advice} {remedy}".strip())
    raise TransientError(
        f"{message} Check the connection to huggingface.co and *.hf.co. {remedy}".strip()
    )


def _is_intact(path: Path) -> bool:
    """The cache links a large file to a blob that is named by its SHA-256."""
    blob_name = path.resolve().name
    return not re.fullmatch("[0-9a-f]{64}", blob_name) or hash_unchanged_file(path) == blob_name

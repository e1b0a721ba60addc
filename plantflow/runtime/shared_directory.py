"""Output directories in which users save files too, such as `model`.

A manifest in the directory lists the files that plantflow wrote, and only those are ever replaced.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from plantflow.runtime.checksums import (
    compute_checksum,
    compute_checksums,
    read_manifest,
    write_manifest,
)
from plantflow.runtime.files import remove_path, rename_path
from plantflow.runtime.progress import log_message


@contextmanager
def replace_own_files(directory: Path, own_patterns: Sequence[str]) -> Iterator[Path]:
    """Yield an empty directory, whose files then replace those that plantflow wrote in `directory`.

    Other files stay. An own file that was edited, or another file whose name is needed, is renamed.
    Without a manifest, the own files are those that match the glob patterns in `own_patterns`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        ".tmp", f".{directory.name}.", directory.parent, ignore_cleanup_errors=True
    ) as name:
        yield (new_directory := Path(name))
        new_checksums = compute_checksums(new_directory)
        old_checksums = read_manifest(directory) or compute_checksums(
            directory, (file.name for pattern in own_patterns for file in directory.glob(pattern))
        )
        for file_name in old_checksums | new_checksums:
            file = directory / file_name
            own_checksums = old_checksums.get(file_name), new_checksums.get(file_name)
            if file.is_file() and compute_checksum(file) in own_checksums:
                remove_path(file)
            elif file.exists():
                rename_to_backup(file)
        write_manifest(directory, new_checksums)
        for file_name in new_checksums:
            (directory / file_name).parent.mkdir(parents=True, exist_ok=True)
            rename_path(new_directory / file_name, directory / file_name)


def rename_to_backup(file: Path) -> None:
    backup = file
    while backup.exists():
        backup = backup.with_name(f"{backup.name}.old")
    rename_path(file, backup)
    log_message(f"{file} is not as plantflow wrote it, and is kept as {backup.name}.")

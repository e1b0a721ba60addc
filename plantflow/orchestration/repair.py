"""Discarding corrupt outputs, so that the next `dvc repro` computes them again."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plantflow.runtime.errors import CorruptFileError
from plantflow.runtime.files import remove_path
from plantflow.runtime.shared_directory import rename_to_backup
from plantflow.stages import layout


@contextmanager
def discard_corrupt_outputs(project_directory: Path) -> Iterator[None]:
    """After a CorruptFileError, discard its files and their corrupt copies in DVC's cache.

    Outside `work`, a user may have changed the file on purpose, so it is only renamed.
    """
    try:
        yield
    except CorruptFileError as error:
        from dvc.repo import Repo

        sizes = {file.stat().st_size for file in error.files if file.exists()}
        with Repo(str(project_directory)) as repo:
            cache_directory = Path(repo.cache.local.path)
        for file in cache_directory.glob("??/*"):
            if file.stat().st_size in sizes and not _has_hash_as_name(file):
                remove_path(file)
        for file in error.files:
            if file.resolve().is_relative_to(project_directory.resolve() / layout.WORK):
                remove_path(file)
            elif file.exists():
                rename_to_backup(file)
        raise


def _has_hash_as_name(file: Path) -> bool:
    with file.open("rb") as stream:
        md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
    return md5.hexdigest() == file.parent.name + file.name.removesuffix(".dir")

"""Checksums that detect a file that was corrupted after it was written."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from plantflow.runtime.files import read_json, write_json

MANIFEST_FILE = ".checksums.json"
_CHUNK_BYTES = 2**20
_IGNORED_NAMES = {"__pycache__", ".DS_Store", "Thumbs.db"}  # as in .dvcignore


def compute_checksum(file: Path) -> str:
    """Return the CRC-32, which is several times faster than a cryptographic hash."""
    checksum = 0
    with file.open("rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def compute_checksums(root: Path, paths: Iterable[str] = (".",)) -> dict[str, str]:
    """Return the checksum of each file at or under `paths`, by its path relative to `root`."""
    files = (file for path in paths for file in (root / path, *(root / path).rglob("*")))
    return {
        file.relative_to(root).as_posix(): compute_checksum(file)
        for file in sorted(files)
        if file.is_file() and _IGNORED_NAMES.isdisjoint(file.relative_to(root).parts)
    }


def find_corrupt_files(root: Path, checksums: Mapping[str, str]) -> list[Path]:
    """Return the files of `checksums` that are missing or have changed."""
    return [
        root / name
        for name, checksum in checksums.items()
        if not (root / name).is_file() or compute_checksum(root / name) != checksum
    ]


def write_manifest(directory: Path, checksums: Mapping[str, str]) -> None:
    write_json(directory / MANIFEST_FILE, checksums)


def read_manifest(directory: Path) -> dict[str, str]:
    """Return the checksums that `write_manifest` stored, or nothing if they are unreadable."""
    with suppress(FileNotFoundError, ValueError):
        return read_json(directory / MANIFEST_FILE)
    return {}

"""One array per image, in memory-mapped shards: decoded images, preprocessed images, features.

A shard is an Arrow IPC file and never changes. New images go into new shards, and a stage's output
links to the memo's shards, so a run costs the time and disk space of its new images alone.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from plantflow.runtime import memo
from plantflow.runtime.checksums import compute_checksum
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.files import (
    link_or_copy,
    read_json,
    remove_path,
    remove_temporary_paths,
    rename_path,
    write_json,
)
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.progress import log_message, track_progress

IMAGES_PER_SHARD = 256
# Beside the decoded images, it makes their store a directory that `data.images` can name.
PINNED_MANIFEST = "plantflow-photos.parquet"
# Between an image's id, or path, and the number of a training view of it.
VIEW_SEPARATOR = "#view-"

# Published runs contain a store, so this file, its key and the shards' columns keep their names.
_INFO_FILE, _CACHE_KEY_NAME = "store.json", "recipe"


class StoreEntry(NamedTuple):
    array: np.ndarray
    metadata: dict[str, Any] | None = None


class ArrayStore:
    """A directory of shards, read by image id."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    def __reduce__(self) -> tuple[type[ArrayStore], tuple[Path]]:
        return ArrayStore, (self.directory,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Unmap the shards, which Windows requires before they are renamed or deleted.

        A shard stays mapped while an array from it is referenced.
        """
        vars(self).pop("_locations", None)

    @cached_property
    def cache_key(self) -> str:
        """A hash of how the arrays were computed. With an id, it determines an array's content."""
        return read_json(self.directory / _INFO_FILE)[_CACHE_KEY_NAME]

    @cached_property
    def _locations(self) -> dict[str, tuple[pa.RecordBatch, int]]:
        shards = (_read_shard(path) for path in sorted(self.directory.glob("*.arrow")))
        return {id: (shard, row) for shard in shards for row, id in enumerate(_list_ids(shard))}

    @property
    def ids(self) -> list[str]:
        """The images that have an array. An unreadable one has only metadata."""
        return sorted(id for id in self._locations if self[id].size)

    def __contains__(self, id: str) -> bool:
        return id in self._locations

    def __getitem__(self, id: str) -> np.ndarray:
        """Return a read-only view of the mapped file."""
        shard, row = self._locations[id]
        values = np.frombuffer(shard["data"][row].as_buffer(), shard["dtype"][row].as_py())
        return values.reshape(shard["shape"][row].as_py())

    def get_metadata(self, id: str) -> dict[str, Any]:
        shard, row = self._locations[id]
        return json.loads(shard["note"][row].as_py()) or {}


type ComputeEntries = Callable[[Sequence[str]], Iterable[StoreEntry]]


def update_memo_store(
    ids: Iterable[str], inputs: object, compute: ComputeEntries, description: str = ""
) -> ArrayStore:
    """Return the memo's store for this computation, once it holds `ids` among its other entries.

    `inputs` is everything but an image's id that `compute` depends on. The cache key also covers
    the code of the module that defines `compute`, and of the methods in `inputs`.
    """
    with memo.lock_entry("shards", compute_cache_key(compute.__module__, inputs)) as directory:
        directory.mkdir(exist_ok=True)
        remove_temporary_paths(directory / "*")
        for file in find_corrupt_shards(directory):
            log_message(f"{file} is corrupt, and is computed again.")
            remove_path(file)
        requested_ids, store = sorted(set(ids)), ArrayStore(directory)
        if missing_ids := [id for id in requested_ids if id not in store]:
            entries = compute(missing_ids)
            entries = (
                track_progress(entries, description, len(missing_ids)) if description else entries
            )
            pairs = zip(missing_ids, entries, strict=True)
            for batch in batched(pairs, IMAGES_PER_SHARD, strict=False):
                _write_shard(directory, _create_shard(dict(batch)))
            store = ArrayStore(directory)
        _check_completeness(store, requested_ids, directory)  # which also maps the shards
    return store


def build_store(
    output_directory: Path,
    ids: Iterable[str],
    inputs: object,
    compute: ComputeEntries,
    description: str,
) -> ArrayStore:
    """Write a store of exactly `ids`, computing those that the memo lacks."""
    requested_ids = set(ids)
    output_directory.mkdir(parents=True, exist_ok=True)
    memo_directory = update_memo_store(requested_ids, inputs, compute, description).directory
    for path in memo_directory.glob("*.arrow"):
        shard = _read_shard(path)
        mask = [id in requested_ids for id in _list_ids(shard)]
        if all(mask):
            link_or_copy(path, output_directory / path.name)
        elif any(mask):  # an image that the user removed must not be copied with its shard
            _write_shard(output_directory, shard.filter(pa.array(mask)))
    write_json(output_directory / _INFO_FILE, {_CACHE_KEY_NAME: memo_directory.name})
    with ArrayStore(output_directory) as store:
        _check_completeness(store, requested_ids, memo_directory)
    return store


def find_corrupt_shards(directory: Path) -> list[Path]:
    """Return the shards that do not match the checksum in their name, where they have one."""
    files = directory.glob("*-*.arrow")
    return [file for file in files if not file.stem.endswith(compute_checksum(file))]


def _check_completeness(store: ArrayStore, ids: Iterable[str], memo_directory: Path) -> None:
    if not all(id in store for id in ids):
        raise OSError(f"a shard in {memo_directory} was deleted while it was in use")


def _create_shard(entries: dict[str, StoreEntry]) -> pa.RecordBatch:
    arrays = [entry.array for entry in entries.values()]
    return pa.record_batch(
        {
            "id": list(entries),
            "dtype": [array.dtype.str for array in arrays],
            "shape": [array.shape for array in arrays],
            "note": [json.dumps(entry.metadata) for entry in entries.values()],
            "data": pa.array([array.tobytes() for array in arrays], pa.large_binary()),
        }
    )


def _write_shard(directory: Path, shard: pa.RecordBatch) -> None:
    name = compute_fingerprint(_list_ids(shard))
    temporary_path = directory / f".{name}.shard.tmp"
    try:
        with temporary_path.open("wb") as file, pa.ipc.new_file(file, shard.schema) as writer:
            writer.write_batch(shard)
        rename_path(temporary_path, directory / f"{name}-{compute_checksum(temporary_path)}.arrow")
    finally:
        remove_path(temporary_path)


def _read_shard(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)


def _list_ids(shard: pa.RecordBatch) -> list[str]:
    return shard["id"].to_pylist()

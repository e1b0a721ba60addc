"""Decoding a listed collection into a store."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from plantflow.images.decode import InvalidImageError, decode_image
from plantflow.images.scan import MAX_FILE_GB
from plantflow.images.store import StoreEntry, build_store
from plantflow.runtime.errors import UserError
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.progress import track_progress

if TYPE_CHECKING:  # keeps label parsing out of the decoded images' cache key
    from plantflow.images.listing import FileListing


def decode_listing(listing: FileListing, size: int, output_directory: Path) -> pd.DataFrame:
    """Decode the labelled images into `output_directory`, and return the manifest.

    `size` is the length of a decoded image's shorter edge. An image's `id` is its file's hash.
    """
    manifest = listing.table
    usable = manifest[manifest.status == "ok"]
    locations = list(zip(usable.source, usable.file, strict=True))

    def read_file(location: tuple[str, str]) -> bytes | None:
        """Return None for an oversize file. An OSError fails the stage, and is never cached."""
        source, path = listing.sources[location[0]], location[1]
        return source.read_bytes(path) if source.get_size(path) <= MAX_FILE_GB * 1e9 else None

    digests = map_in_threads(lambda location: _compute_image_id(read_file(location)), locations)
    ids = pd.Series(
        list(track_progress(digests, "Reading", len(locations))), usable.index, dtype="str"
    )
    location_by_id = dict(zip(ids, locations, strict=True))

    def decode_entry(id: str) -> StoreEntry:
        content = read_file(location_by_id[id])
        if _compute_image_id(content) != id:
            raise OSError(f"{location_by_id[id][1]} changed while it was being read")
        try:
            if content is None:
                raise InvalidImageError("too_large", f"the file exceeds {MAX_FILE_GB} GB")
            decoded = decode_image(content, size)
        except MemoryError:  # depends on the machine, so it must not be cached as a status
            raise UserError(
                f"There is not enough memory to decode {location_by_id[id][1]}. Reduce its "
                "resolution, or lower compute.workers."
            ) from None
        except InvalidImageError as error:
            return StoreEntry(np.empty(0, np.uint8), {"status": error.status, "reason": str(error)})
        return StoreEntry(
            decoded.image, {"generated": decoded.generated, "taken": decoded.capture_time}
        )

    def decode_entries(missing_ids: Sequence[str]) -> Iterator[StoreEntry]:
        return map_in_threads(decode_entry, missing_ids)

    columns = ["status", "reason", "generated", "taken"]
    with build_store(output_directory, ids, size, decode_entries, "Decoding") as store:
        metadata = pd.DataFrame(map(store.get_metadata, ids), ids.index, columns).reindex(
            manifest.index
        )
    return manifest.drop(columns="file").assign(
        id=ids,
        status=metadata.status.astype("str").fillna(manifest.status),
        reason=metadata.reason.astype("str").fillna(manifest.reason),
        generated=metadata.generated.eq(True),
        taken=metadata.taken.astype(float),
    )


def _compute_image_id(content: bytes | None) -> str:
    return "oversize" if content is None else hashlib.sha256(content).hexdigest()[:32]

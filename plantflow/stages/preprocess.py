"""Apply one named chain to every decoded image."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from plantflow.images.manifest import select_cross_validated
from plantflow.images.store import (
    PINNED_MANIFEST,
    VIEW_SEPARATOR,
    ArrayStore,
    StoreEntry,
    build_store,
)
from plantflow.preprocessing.base import Chain, count_views, make_view, run_chain
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import create_directory_atomically, link_directory
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.progress import log_message
from plantflow.stages import layout


def run_preprocess(project: ProjectContext, name: str, chain: Chain) -> None:
    decoded = ArrayStore(project / layout.INGEST)
    with create_directory_atomically(
        project / layout.get_output_directory("preprocess", name)
    ) as directory:
        if chain:
            _write_store(chain, decoded, directory, f"Preprocessing {name}")
        else:
            # With the manifest in the output, a changed label would count as changed images.
            link_directory(decoded.directory, directory, exclude=(PINNED_MANIFEST,))


def _write_store(chain: Chain, decoded: ArrayStore, output_directory: Path, title: str) -> None:
    def compute_entry(id: str) -> StoreEntry:
        image_id, _, view_number = id.partition(VIEW_SEPARATOR)
        if view_number:
            view_index, seed = int(view_number) - 1, int(image_id, 16)
            return StoreEntry(make_view(chain, decoded[image_id], view_index, seed))
        image, is_leaf_missing = run_chain(chain, decoded[id])
        return StoreEntry(image, {"kept_whole": is_leaf_missing})

    def compute_entries(ids: Sequence[str]) -> Iterator[StoreEntry]:
        return map_in_threads(compute_entry, ids)

    training_ids = select_cross_validated(pd.read_parquet(decoded.directory / PINNED_MANIFEST)).id
    view_numbers = range(1, count_views(chain) + 1)
    ids = decoded.ids + [f"{id}{VIEW_SEPARATOR}{n}" for n in view_numbers for id in training_ids]
    with build_store(
        output_directory, ids, (decoded.cache_key, chain), compute_entries, title
    ) as store:
        missing_count = sum(store.get_metadata(id)["kept_whole"] for id in decoded.ids)
    if missing_count:
        log_message(f"No leaf was found in {missing_count} images, which are not segmented.")

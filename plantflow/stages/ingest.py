"""Find, label and decode the images."""

from pathlib import Path

import pandas as pd

from plantflow.images.collection import decode_listing
from plantflow.images.inputs import find_pinned_manifest, fingerprint_inputs
from plantflow.images.listing import list_images
from plantflow.images.settings import DataSettings
from plantflow.images.store import PINNED_MANIFEST, find_corrupt_shards
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError, format_names
from plantflow.runtime.files import create_directory_atomically, link_directory
from plantflow.runtime.progress import log_message
from plantflow.stages import layout

_MAX_ATTEMPTS = 5


def run_ingest(project: ProjectContext, data: DataSettings) -> None:
    data = data.resolve_paths(project.directory)
    # DVC hashes the images after this stage, and would record one that arrived meanwhile as read.
    for _ in range(_MAX_ATTEMPTS):
        initial_fingerprint = fingerprint_inputs(data)
        with create_directory_atomically(project / layout.INGEST) as output_directory:
            _write_store(data, output_directory)
        if fingerprint_inputs(data) == initial_fingerprint:
            break
        log_message("The images changed meanwhile; reading the new ones.")
    else:
        raise OSError(f"the images in {data.images} keep changing")

    manifest = pd.read_parquet(project / layout.INGEST / PINNED_MANIFEST)
    for source, rows in manifest.groupby("source", sort=False):
        counts = rows.status.value_counts()
        excluded = "".join(f"; {n} {status}" for status, n in counts.items() if status != "ok")
        log_message(f"{source}: {counts.get('ok', 0)} usable images{excluded}")
    if (manifest.status != "ok").any():
        log_message(f"{layout.IMAGES} will say why each was excluded.")


def _write_store(data: DataSettings, output_directory: Path) -> None:
    if find_pinned_manifest(data):
        if corrupt_files := find_corrupt_shards(Path(data.images)):
            raise UserError(f"{corrupt_files[0]} is corrupt. Restore it from a backup.")
        link_directory(Path(data.images), output_directory, exclude=(".gitignore",))
        return
    listing = list_images(data)
    if other_files := listing.other_files:
        log_message(
            f"Skipped files without an image extension: {format_names(other_files, limit=3)}"
        )
    manifest = decode_listing(listing, data.size, output_directory)
    manifest.to_parquet(output_directory / PINNED_MANIFEST, index=False)

"""The files that the `data` block of params.yaml names."""

import os
from pathlib import Path

from plantflow.images.scan import DirectorySource
from plantflow.images.settings import DataSettings
from plantflow.images.store import PINNED_MANIFEST
from plantflow.runtime.fingerprint import compute_fingerprint


def find_pinned_manifest(data: DataSettings) -> Path | None:
    """Return the manifest if data.images is the store of a published run."""
    return file if (file := Path(data.images, PINNED_MANIFEST)).is_file() else None


def fingerprint_inputs(data: DataSettings) -> str:
    """Hash the inputs' names, sizes and modification times, to detect a change during a stage."""
    files = []
    for path in data.paths.values():
        is_directory = path.is_dir()
        files += [path / name for name in DirectorySource(path).paths] if is_directory else [path]
    stats = map(os.stat, files)
    return compute_fingerprint(ascii(files), [(stat.st_size, stat.st_mtime_ns) for stat in stats])

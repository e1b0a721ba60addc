"""Compute one experiment's features. Those that another experiment has are only linked."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from plantflow.features.base import AnyExtractor, Extractor
from plantflow.images.store import ArrayStore, StoreEntry, build_store
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import create_directory_atomically, write_json
from plantflow.stages import layout


def run_features(
    project: ProjectContext, name: str, chain_name: str, extractors: list[AnyExtractor]
) -> None:
    images = ArrayStore(project / layout.get_output_directory("preprocess", chain_name))
    with create_directory_atomically(
        project / layout.get_output_directory("features", name)
    ) as directory:
        write_json(directory / "extractors.json", [extractor.to_spec() for extractor in extractors])
        for index, extractor in enumerate(extractors):
            _write_store(extractor, images, directory / str(index), f"Features for {name}")


def _write_store(extractor: Extractor, images: ArrayStore, directory: Path, title: str) -> None:
    def compute_entries(ids: Sequence[str]) -> Iterator[StoreEntry]:
        return map(StoreEntry, extractor.extract_all(images[id] for id in ids))

    inputs = images.cache_key, extractor.get_cache_inputs()
    build_store(directory, images.ids, inputs, compute_entries, title)

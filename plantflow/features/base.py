"""The contract of a feature extractor."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.options import Method
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.registry import Registry

if TYPE_CHECKING:
    from plantflow.features.networks.encoder import Encoder

type ExtractFunction = Callable[[ImageArray], np.ndarray]

# How far a probability may differ between machines, as between a GPU and a CPU.
DEFAULT_TOLERANCE = 0.03


class Extractor(Method):
    """Maps an image to features that depend on no other image, so all folds can share them.

    Subclass `HandcraftedExtractor` instead if there is nothing to load.
    """

    @abstractmethod
    def load_function(self) -> ExtractFunction:
        """Return a thread-safe function from RGB bytes of shape (height, width, 3) to features.

        Features are float32, of shape (feature_count,) whatever the image's size.
        """

    def extract_all(self, images: Iterable[ImageArray]) -> Iterator[np.ndarray]:
        return map_in_threads(self.load_function(), images)

    def resolve_config(self, image_size: int) -> Self:
        """Return a copy with every default looked up. Raise UserError if it cannot run."""
        return self

    @property
    def tolerance(self) -> float:
        return DEFAULT_TOLERANCE

    @property
    def spec_hash(self) -> str:
        return compute_fingerprint(self.to_spec())

    def get_cache_inputs(self) -> object:
        """Return everything but the image that the features depend on."""
        return self

    def create_encoder(self) -> Encoder | None:
        """Return a differentiable torch module with the same features, if there is one."""
        return None

    def export(self, model_directory: Path) -> Extractor:
        """Return an extractor with the same features that needs no file outside the directory."""
        return self

    def bind_directory(self, model_directory: Path) -> Self:
        """Return this exported extractor, reading its files from `model_directory`."""
        return self


EXTRACTORS = Registry[Extractor]("feature extractor", Extractor)
AnyExtractor = Annotated[Extractor, EXTRACTORS]


def extract_features(extractors: Sequence[Extractor], images: ImageSequence) -> np.ndarray:
    """Return the extractors' concatenated features, of shape (image_count, feature_count).

    Images with an identity are computed once, however many folds and experiments use them.
    """
    blocks = [np.stack(list(_get_or_extract(extractor, images))) for extractor in extractors]
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def _get_or_extract(extractor: Extractor, images: ImageSequence) -> Iterator[np.ndarray]:
    if not (identity := images.identity):
        return extractor.extract_all(images)
    if not (store := identity.feature_stores.get(extractor.spec_hash)):
        from plantflow.images.store import StoreEntry, update_memo_store

        indices = {id: index for index, id in enumerate(identity.ids)}

        def compute_entries(ids: Sequence[str]) -> Iterator[StoreEntry]:
            missing_images = (images.get_image(indices[id]) for id in ids)
            return map(StoreEntry, extractor.extract_all(missing_images))

        inputs = identity.cache_key, extractor.get_cache_inputs()
        store = update_memo_store(indices, inputs, compute_entries)
    return map(store.__getitem__, identity.ids)

"""Images in memory. An image is an array of RGB bytes of shape (height, width, 3)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from plantflow.images.store import ArrayStore

type ImageArray = np.ndarray

# Images are already processed in parallel, one per core.
cv2.setNumThreads(0)


@dataclass(frozen=True, eq=False)
class ImageIdentity:
    """The keys under which the features of a sequence's images are cached.

    Attributes:
        ids: One string per image, of shape (image_count,).
        cache_key: With an id, it determines an image's pixels.
        feature_stores: The output of the `features` stage, by `Extractor.spec_hash`.
    """

    ids: np.ndarray
    cache_key: str
    feature_stores: Mapping[str, ArrayStore] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ImageSequence:
    """Images that are read or generated only on access. An array of indices selects a subset."""

    count: int
    get_image: Callable[[int], ImageArray]
    identity: ImageIdentity | None = None

    @classmethod
    def from_arrays(cls, images: Sequence[ImageArray]) -> ImageSequence:
        return cls(len(images), images.__getitem__)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ImageArray]:
        return map(self.get_image, range(self.count))

    def __getitem__(self, indices: np.ndarray) -> ImageSequence:
        identity = self.identity and replace(self.identity, ids=self.identity.ids[indices])
        return ImageSequence(len(indices), lambda index: self.get_image(indices[index]), identity)

    def __add__(self, other: ImageSequence) -> ImageSequence:
        def get_image(index: int) -> ImageArray:
            is_first = index < self.count
            return self.get_image(index) if is_first else other.get_image(index - self.count)

        return ImageSequence(self.count + other.count, get_image)


def resize_image(image: ImageArray, width: int, height: int) -> ImageArray:
    """Resize without cropping, which could remove the lesion. The aspect ratio may change."""
    is_downscaling = width * height < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=interpolation)


def resize_to_square(image: ImageArray, size: int) -> ImageArray:
    return resize_image(image, size, size)

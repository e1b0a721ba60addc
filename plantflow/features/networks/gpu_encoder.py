"""Extracting a frozen network's features on a GPU."""

import threading
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from plantflow.features.networks.encoder import Encoder
from plantflow.images.arrays import ImageArray, resize_to_square
from plantflow.images.sample import DEFAULT_CLASS_COUNTS, draw_leaf
from plantflow.runtime.micro_batching import MicroBatcher
from plantflow.runtime.parallel import map_in_threads

_VIEWS_PER_BATCH = 64
# The largest error of float16 features, in standard deviations of a feature across images.
_MAX_HALF_PRECISION_ERROR = 0.02


class GpuEncoder:
    """Runs an encoder in batches, in float16 if that gives nearly the features of float32.

    A lock serializes calls, so all folds share one copy of the network and of its activations.
    """

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self._encoder = encoder.eval().to(device)
        self._image_size, self._device = encoder.image_size, device
        self._micro_batcher = MicroBatcher(_VIEWS_PER_BATCH // encoder.views)
        self._lock = threading.Lock()
        self.half_precision = (
            device.type == "cuda"
            and self.measure_half_precision_error() < _MAX_HALF_PRECISION_ERROR
        )

    def extract_features(self, images: Iterable[ImageArray]) -> Iterator[np.ndarray]:
        resized_images = map_in_threads(
            lambda image: resize_to_square(image, self._image_size), images
        )
        for batch in batched(resized_images, self._micro_batcher.size, strict=False):
            stacked_images = np.stack(batch)
            features = self._encode(stacked_images, self.half_precision)
            if (overflowed := ~np.isfinite(features).all(axis=1)).any():
                features[overflowed] = self._encode(stacked_images[overflowed], False)
            yield from features

    def measure_half_precision_error(self) -> float:
        """Return the root mean square of the standardized features' errors in float16.

        It is measured on generated leaves, so that no image's features depend on other images.
        """
        rng = np.random.default_rng(0)
        leaves = np.stack(
            [
                resize_to_square(draw_leaf(name, rng), self._image_size)
                for name in [*DEFAULT_CLASS_COUNTS] * 2
            ]
        )
        exact, approximate = self._encode(leaves, False), self._encode(leaves, True)
        deviations = exact.std(axis=0)
        scale = deviations + 0.1 * np.median(deviations) + 1e-12
        return float(np.sqrt(np.mean(np.square((approximate - exact) / scale))))

    def _encode(self, images: np.ndarray, half_precision: bool) -> np.ndarray:
        def encode(batch: Tensor) -> Tensor:
            with torch.autocast(self._device.type, torch.float16, half_precision):
                return self._encoder(batch).float()

        with self._lock, torch.inference_mode():
            batch = torch.from_numpy(images).to(self._device)
            return self._micro_batcher.map(encode, batch).cpu().numpy()

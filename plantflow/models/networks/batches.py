"""Batch loading, and augmentation on the device."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from plantflow.features.networks.loading import to_float_pixels
from plantflow.images.arrays import ImageSequence, resize_to_square
from plantflow.models.finetune_config import AugmentationConfig
from plantflow.runtime import tensors
from plantflow.runtime.micro_batching import MicroBatcher
from plantflow.runtime.parallel import map_in_threads

# A CPU is fastest on micro-batches that fit in its cache.
MICRO_BATCH_SIZES = {"cpu": 16, "cuda": 64}
_MAX_CACHE_MEMORY_FRACTION = 0.3


@dataclass
class Batch:
    """Training images, with their targets and sample weights.

    `pixels` is uint8 of shape (image_count, size, size, 3) while `augmentation` is pending, and
    afterwards float in [0, 1] of shape (image_count, 3, size, size).
    """

    pixels: Tensor
    targets: Tensor
    sample_weight: Tensor
    indices: Tensor  # into the training images, followed by the synthetic samples
    augmentation: Tensor | None = None  # from `draw_augmentation`, if not yet applied

    def augment(self, config: AugmentationConfig) -> Batch:
        assert self.augmentation is not None
        pixels = apply_augmentation(to_float_pixels(self.pixels), config, self.augmentation)
        return replace(self, pixels=pixels, augmentation=None)


class BatchLoader:
    """Loads images at `image_size`: cached on the device if they fit, and otherwise streamed."""

    def __init__(
        self, images: ImageSequence, image_size: int, device: torch.device, use_cache: bool = True
    ):
        self.images, self.image_size, self.device = images, image_size, device
        self.cached_images: Tensor | None = None
        self._micro_batcher = MicroBatcher(MICRO_BATCH_SIZES[device.type])
        max_bytes = _MAX_CACHE_MEMORY_FRACTION * tensors.get_free_memory(device)
        if use_cache and len(images) * image_size * image_size * 3 < max_bytes:
            with suppress(torch.OutOfMemoryError):  # another process allocated the memory first
                cached_images = torch.empty(
                    len(images), image_size, image_size, 3, dtype=torch.uint8, device=device
                )
                destinations = cached_images.split(MICRO_BATCH_SIZES[device.type])
                micro_batches = self._stream_batches(self._split_indices())
                for destination, micro_batch in zip(destinations, micro_batches, strict=True):
                    destination.copy_(micro_batch)
                self.cached_images = cached_images

    def load_batches(self, index_batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield uint8 images of shape (count, size, size, 3) for each tensor of indices."""
        if self.cached_images is None:
            return self._stream_batches(index_batches)
        return map(self.cached_images.__getitem__, index_batches)

    def apply_function(
        self, function: Callable[[Tensor], Tensor], count: int | None = None
    ) -> Tensor:
        """Apply `function` to the float pixels of all images, or of the first `count`."""

        def run_micro_batch(images: Tensor) -> Tensor:
            return function(to_float_pixels(images))

        with torch.no_grad():
            batches = self.load_batches(self._split_indices(count))
            return torch.cat([self._micro_batcher.map(run_micro_batch, batch) for batch in batches])

    def _split_indices(self, count: int | None = None) -> tuple[Tensor, ...]:
        indices = torch.arange(count or len(self.images), device=self.device)
        return indices.split(MICRO_BATCH_SIZES[self.device.type])

    def _stream_batches(self, index_batches: Iterable[Tensor]) -> Iterator[Tensor]:
        def read_batch(indices: list[int]) -> Tensor:
            resized_images = [
                resize_to_square(self.images.get_image(index), self.image_size) for index in indices
            ]
            image_batch = torch.from_numpy(np.stack(resized_images))
            return image_batch.pin_memory() if self.device.type == "cuda" else image_batch

        index_lists = [batch.tolist() for batch in index_batches]
        # Prefetch in threads for a GPU. On a CPU, training already uses all cores.
        map_function = map_in_threads if self.device.type == "cuda" else map
        stream = map_function(read_batch, index_lists)
        return (image_batch.to(self.device, non_blocking=True) for image_batch in stream)


def draw_augmentation(image_count: int, generator: torch.Generator) -> Tensor:
    """Return uniform random numbers of shape (image_count, 6), for `apply_augmentation`."""
    return torch.rand(6, image_count, generator=generator, device=generator.device).T


def apply_augmentation(pixels: Tensor, config: AugmentationConfig, augmentation: Tensor) -> Tensor:
    """Flip, zoom, shift and rotate each image, as one affine resampling of the batch.

    `pixels` has shape (image_count, 3, size, size), and `augmentation` is from `draw_augmentation`.
    """
    offsets = 2 * augmentation.T - 1
    angle, scale = offsets[0] * math.radians(config.rotate), 1 + offsets[1] * config.zoom
    cos, sin = scale * angle.cos(), scale * angle.sin()
    x_sign, y_sign = (offsets[2:4] >= 0) * 2 - 1 if config.flip else torch.ones_like(offsets[2:4])
    y_sign = y_sign.abs() if config.flip == "horizontal" else y_sign
    x_shift, y_shift = offsets[4:6] * 2 * config.shift
    matrices = torch.stack(
        [cos * x_sign, -sin * y_sign, x_shift, sin * x_sign, cos * y_sign, y_shift], 1
    )
    grid = functional.affine_grid(matrices.view(-1, 2, 3), list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)

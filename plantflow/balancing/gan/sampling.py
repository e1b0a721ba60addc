"""Generating images with a trained generator."""

import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from plantflow.balancing.gan.networks import LATENT_SIZE, Generator
from plantflow.balancing.gan.settings import GanConfig
from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.runtime import memo, tensors
from plantflow.runtime.checkpoint import load_state
from plantflow.runtime.micro_batching import MicroBatcher

# A CPU gains little from batches, and its sums would then depend on the batch.
_BATCH_SIZES = {"cpu": 1, "cuda": 128}


def generate_images(
    settings: GanConfig, weights_file: Path, labels: np.ndarray, seeds: np.ndarray
) -> ImageSequence:
    """Return one image for each class index in `labels`, determined by its seed in `seeds`.

    All are generated when the first is read, into a memory-mapped temporary file.
    """
    device, lock = tensors.prepare_device(torch.get_num_threads()), threading.Lock()

    @cache
    def generate_all_images() -> np.ndarray:
        state = load_state(weights_file)
        with tensors.seed_global_generator(0):
            generator = Generator(settings, len(state["class_embedding.weight"]))
        generator.load_state_dict(state)
        generator.eval().requires_grad_(False).to(device)

        def generate_batch(latents: Tensor, batch_labels: Tensor) -> Tensor:
            pixels = generator(latents, batch_labels)
            return (127.5 * (pixels + 1)).round().byte().permute(0, 2, 3, 1)

        rngs = map(np.random.default_rng, seeds)
        latents = np.stack([rng.standard_normal(LATENT_SIZE, np.float32) for rng in rngs])
        memo.get_directory().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=memo.get_directory()) as file:
            shape = len(labels), settings.size, settings.size, 3
            images = np.memmap(file, np.uint8, "w+", shape=shape)
        micro_batcher = MicroBatcher(batch_size := _BATCH_SIZES[device.type])
        for start in range(0, len(labels), batch_size):
            batch = slice(start, start + batch_size)
            inputs = (torch.tensor(array[batch], device=device) for array in (latents, labels))
            images[batch] = micro_batcher.map(generate_batch, *inputs).cpu().numpy()
        return images

    def get_image(index: int) -> ImageArray:
        with lock:
            return generate_all_images()[index]

    return ImageSequence(len(labels), get_image)

"""M2m's translation of one training batch (Kim, Jeong and Shin, 2020)."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from plantflow.images.arrays import ImageSequence
from plantflow.models.balancing_result import BatchHook, ImageSamples
from plantflow.models.networks.batches import Batch
from plantflow.runtime import tensors
from plantflow.runtime.cuda_graph import CudaGraph
from plantflow.runtime.micro_batching import MicroBatcher

if TYPE_CHECKING:
    from plantflow.balancing.m2m import M2m

_MAX_EXAMPLES_PER_CLASS = 64  # for the quality report
_INITIAL_NOISE_STD = 0.5 / 255
_BATCH_SIZE = 8


class Translator(BatchHook):
    """Tries to replace each oversampled image in a batch by a translation into its class."""

    def __init__(
        self,
        settings: M2m,
        guide: nn.Module,
        class_counts: np.ndarray,
        parent_indices: np.ndarray,
    ) -> None:
        self.settings, self.guide, self.image_count = settings, guide, class_counts.sum()
        self.start_fraction = settings.begins
        self.image_indices = np.concatenate([np.arange(self.image_count), parent_indices])
        count_differences = (class_counts[None] - class_counts[:, None]).clip(0)
        # P[target, source] = 1 − β^max(N_source − N_target, 0) for class counts N.
        self.acceptance = torch.tensor(1 - settings.beta**count_differences).to(
            next(guide.parameters())
        )
        self.attempts: list[tuple[int, int, bool]] = []  # target, parent index, is accepted
        self.examples: list[tuple[int, int, Tensor]] = []  # target, parent index, image
        self._micro_batcher = MicroBatcher(_BATCH_SIZE)
        self._graph = CudaGraph(enabled=self.acceptance.is_cuda)

    def __call__(self, batch: Batch, network: nn.Module, generator: torch.Generator) -> None:
        acceptance = self.acceptance[batch.targets][:, batch.targets]
        positions = ((batch.indices >= self.image_count) & acceptance.any(dim=1)).nonzero()[:, 0]
        if not len(positions):
            return
        sources = acceptance[positions].multinomial(1, generator=generator)[:, 0]
        # Rejection sampling comes first, so that rejected pairs are not translated.
        is_accepted = acceptance[positions, sources].bernoulli(generator=generator).bool()
        candidates = is_accepted.nonzero()[:, 0]
        for micro_batch in candidates.split(_BATCH_SIZE) if len(candidates) else ():
            target_positions, source_positions = positions[micro_batch], sources[micro_batch]
            pixels, is_confident = self._translate_images(
                batch.pixels[source_positions],
                batch.targets[source_positions],
                batch.targets[target_positions],
                network,
                generator,
            )
            is_accepted[micro_batch] = is_confident
            batch.pixels[target_positions[is_confident]] = pixels[is_confident]
        self._record_attempts(batch, positions, sources, is_accepted)

    def _translate_images(
        self,
        source_pixels: Tensor,
        source_classes: Tensor,
        target_classes: Tensor,
        network: nn.Module,
        generator: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        noise = torch.randn(source_pixels.shape, generator=generator, device=source_pixels.device)
        take_step = partial(self._take_gradient_step, network)

        def run_steps(pixels: Tensor, source_classes: Tensor, target_classes: Tensor) -> Tensor:
            for _ in range(self.settings.steps):
                pixels = self._graph.run(take_step, pixels, source_classes, target_classes)
            return pixels.clone()

        def compute_confidence(pixels: Tensor, target_classes: Tensor) -> Tensor:
            with tensors.create_autocast(pixels.device):
                return self.guide(pixels).softmax(dim=1).gather(1, target_classes[:, None])[:, 0]

        pixels = (source_pixels + _INITIAL_NOISE_STD * noise).clamp(0, 1)
        pixels = self._micro_batcher.map(run_steps, pixels, source_classes, target_classes)
        confidence = self._micro_batcher.map(compute_confidence, pixels, target_classes)
        return pixels, confidence >= self.settings.confidence

    def _take_gradient_step(
        self, network: nn.Module, pixels: Tensor, source_classes: Tensor, target_classes: Tensor
    ) -> Tensor:
        """Take a normalized gradient step on CE(guide(x), target) + λ · network(x)[source]."""
        # Scaled so that the change per pixel does not depend on the image size.
        step_norm = self.settings.step_size * pixels.shape[-1] / 32
        pixels = pixels.detach().requires_grad_()
        with tensors.create_autocast(pixels.device):
            loss = functional.cross_entropy(self.guide(pixels), target_classes, reduction="sum")
            source_logit = network(pixels).gather(1, source_classes[:, None]).sum()
            loss = loss + self.settings.penalty * source_logit
            (gradient,) = torch.autograd.grad(loss, pixels)
            direction = functional.normalize(gradient, dim=(1, 2, 3))
        return (pixels.detach() - step_norm * direction).clamp(0, 1)

    def _record_attempts(
        self, batch: Batch, positions: Tensor, sources: Tensor, is_accepted: Tensor
    ) -> None:
        targets = batch.targets[positions].tolist()
        parent_indices = self.image_indices[batch.indices[sources].cpu().numpy()].tolist()
        attempts = list(zip(targets, parent_indices, is_accepted.tolist(), strict=True))
        self.attempts += attempts
        example_counts = Counter(target for target, _, _ in self.examples)
        for position, (target, parent_index, was_accepted) in zip(positions, attempts, strict=True):
            if was_accepted and example_counts[target] < _MAX_EXAMPLES_PER_CLASS:
                image = (255 * batch.pixels[position]).round().byte().permute(1, 2, 0)
                self.examples.append((target, parent_index, image.contiguous().cpu()))
                example_counts[target] += 1

    def list_attempts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets, parent_indices, is_accepted = np.reshape(self.attempts, (-1, 3)).astype(int).T
        return targets, parent_indices, is_accepted.astype(bool)

    def get_examples(self) -> ImageSamples:
        return ImageSamples(
            targets=np.array([target for target, _, _ in self.examples], int),
            parent_indices=np.array([parent_index for _, parent_index, _ in self.examples], int),
            images=ImageSequence.from_arrays([image.numpy() for _, _, image in self.examples]),
        )

    def state_dict(self) -> dict[str, Any]:
        return {"attempts": self.attempts, "examples": self.examples}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.attempts, self.examples = state["attempts"], state["examples"]

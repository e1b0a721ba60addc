"""GAN training."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from plantflow.balancing.gan.networks import (
    LATENT_SIZE,
    Discriminator,
    Generator,
    PcaEncoder,
    apply_diff_augment,
    create_thumbnails,
)
from plantflow.balancing.gan.settings import GanConfig
from plantflow.features.networks.loading import to_float_pixels
from plantflow.images.arrays import ImageSequence
from plantflow.models.data import FitData
from plantflow.models.networks.batches import BatchLoader
from plantflow.models.networks.cost import get_or_measure_cost, measure_step_cost
from plantflow.runtime import tensors
from plantflow.runtime.checkpoint import Checkpoint, get_or_train
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.cost import Cost
from plantflow.runtime.cuda_graph import CudaGraph
from plantflow.runtime.errors import DivergenceError
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.progress import log_message

STEPS_PER_ROUND = 200  # checkpoints are saved between rounds
_GRADIENT_PENALTY_WEIGHT = 10
_RECONSTRUCTION_WEIGHT = 50
_CRITIC_STEPS = {"standard": 1, "least_squares": 1, "wgan_gp": 3}

# The loss of a discriminator score for the target "real", and for the target "fake".
_LOSSES: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "standard": (lambda scores: softplus(-scores), softplus),
    "least_squares": (lambda scores: (scores - 1) ** 2, torch.square),
    "wgan_gp": (torch.neg, torch.positive),
}


def get_or_train_generator(settings: GanConfig, data: FitData) -> Path:
    """Return the file of the generator's weights. Experiments with equal `settings` share it."""
    device = tensors.prepare_device(data.thread_count)

    def train_generator(checkpoint: Checkpoint) -> dict[str, Any]:
        images, labels = data.train.images, data.train.targets
        return GanTrainer(settings, images, labels, data.seed, device).run(checkpoint, data.title)

    inputs = data.train.compute_cache_key(), data.seed, data.thread_count
    key = compute_fingerprint(settings, inputs, device.type, compute_code_fingerprint(__name__))
    return get_or_train("generators", key, train_generator)


class _CriticNoise:
    """The random numbers of one discriminator update, in tensors that a CUDA graph can read."""

    def __init__(self, settings: GanConfig, device: torch.device) -> None:
        batch_size = settings.batch_size
        self.selection = torch.empty(3, batch_size, device=device)
        self.latent = torch.empty(batch_size, LATENT_SIZE, device=device)
        self.augmentation = torch.empty(6, 2 * batch_size, device=device)
        self.interpolation = torch.empty(batch_size * (settings.loss == "wgan_gp"), device=device)

    def draw_values(self, generator: torch.Generator) -> None:
        self.selection.uniform_(generator=generator)
        self.latent.normal_(generator=generator)
        self.augmentation.uniform_(generator=generator)
        self.interpolation.uniform_(generator=generator)


class GanTrainer:
    def __init__(
        self,
        settings: GanConfig,
        images: ImageSequence,
        labels: np.ndarray,
        seed: int,
        device: torch.device,
    ) -> None:
        self.settings, self.seed, self.device = settings, seed, device
        self.step_count = settings.count_steps(len(labels))
        self.loader = BatchLoader(images, settings.size, device)
        self.labels = torch.tensor(labels, device=device)
        # Inverse-frequency sampling, so that each class is drawn equally often.
        self.cumulative_weights = (1 / self.labels.bincount()[self.labels].double()).cumsum(0)
        layout: dict[str, Any] = {"device": device, "memory_format": torch.channels_last}
        with tensors.seed_global_generator(seed):
            self.generator = Generator(settings, labels.max() + 1).to(**layout)
            self.discriminator = Discriminator(settings, labels.max() + 1).to(**layout)
        self.ema_generator = copy.deepcopy(self.generator).requires_grad_(False)
        self.generator_optimizer, self.discriminator_optimizer = (
            torch.optim.Adam(
                network.parameters(),
                settings.learning_rate,
                betas=(0.5, 0.999),
                fused=True,
                capturable=device.type == "cuda",
            )
            for network in (self.generator, self.discriminator)
        )
        self.pca_encoder = PcaEncoder(
            self.loader.apply_function(lambda pixels: create_thumbnails(2 * pixels - 1))
        )
        self.rng = torch.Generator(device)
        self.total_loss = torch.zeros((), device=device)
        critic_steps = range(_CRITIC_STEPS[settings.loss])
        self._noises = [_CriticNoise(settings, device) for _ in critic_steps]
        self._generator_augmentation = torch.empty(6, settings.batch_size, device=device)
        self._graph = CudaGraph(
            enabled=device.type == "cuda" and self.loader.cached_images is not None
        )

    def run(self, checkpoint: Checkpoint, title: str) -> dict[str, Any]:
        names = "generator discriminator ema_generator generator_optimizer discriminator_optimizer"
        components = {name: getattr(self, name) for name in names.split()}
        if state := checkpoint.load():
            for name, component in components.items():
                component.load_state_dict(state[name])
        last_log_time = time.monotonic()
        for start_step in range(state["step"] if state else 0, self.step_count, STEPS_PER_ROUND):
            self.rng.manual_seed(self.seed * 2**31 + start_step)
            end_step = min(start_step + STEPS_PER_ROUND, self.step_count)
            for _ in range(start_step, end_step):
                self.run_step()
            if not self.total_loss.isfinite():
                raise DivergenceError(
                    f"The GAN's loss reached {self.total_loss:.3g} by step {end_step} of {title}. "
                    "Lower the GAN's learning_rate."
                )
            if checkpoint.is_due():
                states = {name: component.state_dict() for name, component in components.items()}
                checkpoint.save({"step": end_step} | states)
            if time.monotonic() - last_log_time > 15:
                log_message(f"{title}: GAN step {end_step} of {self.step_count}")
                last_log_time = time.monotonic()
        return self._finalize_generator()

    def run_step(self) -> None:
        for noise in self._noises:
            noise.draw_values(self.rng)
        self._generator_augmentation.uniform_(generator=self.rng)
        self._graph.run(self._update_networks)

    def _update_networks(self) -> None:
        compute_real_loss, compute_fake_loss = _LOSSES[self.settings.loss]
        for noise in self._noises:
            real, labels = self._sample_real_batch(noise.selection)
            reconstruction_targets = real[: len(real) // 2]
            self.pca_encoder.write_latents(noise.latent, reconstruction_targets)
            fake = self._run_generator(self.generator, noise.latent, labels)
            augmented = apply_diff_augment(torch.cat([real, fake.detach()]), noise.augmentation)
            real_scores, fake_scores = (
                self._run_discriminator(images, labels) for images in augmented.chunk(2)
            )
            loss = compute_real_loss(real_scores).mean() + compute_fake_loss(fake_scores).mean()
            if self.settings.loss == "wgan_gp":
                penalty = self._compute_gradient_penalty(augmented, labels, noise.interpolation)
                loss = loss + _GRADIENT_PENALTY_WEIGHT * penalty
            _step_optimizer(self.discriminator_optimizer, loss)

        scores = self._run_discriminator(
            apply_diff_augment(fake, self._generator_augmentation), labels
        )
        reconstruction_loss = (
            (fake[: len(reconstruction_targets)] - reconstruction_targets).abs().mean()
        )
        generator_loss = (
            compute_real_loss(scores).mean() + _RECONSTRUCTION_WEIGHT * reconstruction_loss
        )
        _step_optimizer(self.generator_optimizer, generator_loss)
        self.total_loss += (loss + generator_loss).detach()
        with torch.no_grad():  # an exponential moving average over about 5% of the steps
            torch._foreach_lerp_(
                list(self.ema_generator.parameters()),
                list(self.generator.parameters()),
                min(1, max(20 / self.step_count, 0.001)),
            )

    def _sample_real_batch(self, uniform_noise: Tensor) -> tuple[Tensor, Tensor]:
        indices = torch.searchsorted(
            self.cumulative_weights, uniform_noise[0] * self.cumulative_weights[-1]
        ).clamp(max=len(self.cumulative_weights) - 1)
        pixels = to_float_pixels(next(self.loader.load_batches([indices])))
        pixels = torch.where(uniform_noise[1].view(-1, 1, 1, 1) < 0.5, pixels, pixels.flip(3))
        return 2 * pixels - 1, self.labels[indices]

    def _run_generator(self, generator: Generator, latent: Tensor, labels: Tensor) -> Tensor:
        with tensors.create_autocast(self.device):
            return generator(latent, labels)

    def _run_discriminator(self, pixels: Tensor, labels: Tensor) -> Tensor:
        with tensors.create_autocast(self.device):
            return self.discriminator(pixels, labels)

    def _compute_gradient_penalty(
        self, augmented: Tensor, labels: Tensor, interpolation: Tensor
    ) -> Tensor:
        """Return mean (‖∇D(x)‖ − 1)² over interpolations x (Gulrajani et al., 2017)."""
        real, fake = augmented.chunk(2)
        interpolated = real.lerp(fake, interpolation.view(-1, 1, 1, 1)).requires_grad_()
        scores = self.discriminator(interpolated, labels).sum()
        (gradients,) = torch.autograd.grad(scores, interpolated, create_graph=True)
        return (gradients.flatten(1).norm(dim=1) - 1).square().mean()

    def _finalize_generator(self) -> dict[str, Any]:
        """Recompute the EMA generator's batch norm statistics, and return its state dict."""
        for module in self.ema_generator.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
        self.rng.manual_seed(self.seed)
        noise = self._noises[0]
        for _ in range(min(self.step_count, 30)):
            _, labels = self._sample_real_batch(noise.selection.uniform_(generator=self.rng))
            self._run_generator(
                self.ema_generator, noise.latent.normal_(generator=self.rng), labels
            )
        return {name: tensor.cpu() for name, tensor in self.ema_generator.state_dict().items()}


def _step_optimizer(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


def estimate_gan_cost(settings: GanConfig, image_count: int) -> Cost:
    def measure_cost(device: torch.device) -> Cost:
        blank_images = ImageSequence(
            2, lambda _: np.zeros((settings.size, settings.size, 3), np.uint8)
        )
        trainer = GanTrainer(settings, blank_images, np.arange(2), 0, device)
        return measure_step_cost(trainer.run_step, trainer.generator.parameters(), device)

    step_cost = get_or_measure_cost(measure_cost, settings, compute_code_fingerprint(__name__))
    seconds = step_cost.seconds * settings.count_steps(image_count)
    return replace(step_cost, seconds=seconds, memory=step_cost.memory + 10 * step_cost.disk)

"""One optimizer step, with gradients accumulated over micro-batches."""

from functools import partial

import torch
from torch import Tensor, nn

from plantflow.features.networks.loading import to_float_pixels
from plantflow.models.finetune_config import FineTuneConfig
from plantflow.models.networks.batches import MICRO_BATCH_SIZES, Batch, apply_augmentation
from plantflow.models.networks.classification import ClassificationNetwork
from plantflow.models.networks.compilation import BlockCompiler
from plantflow.runtime import tensors
from plantflow.runtime.cuda_graph import CudaGraph
from plantflow.runtime.micro_batching import MicroBatcher, pad_batch
from plantflow.tasks.base import Task

# Default peak learning rates, for convolutional networks and for transformers.
_DEFAULT_LEARNING_RATES = {"adamw": (2e-4, 3e-5), "nadam": (2e-4, 3e-5), "sgd": (3e-3, 1e-3)}
_MAX_GRADIENT_NORM = 5
# With fewer steps than this in all folds together, compiling costs more time than it saves.
MIN_STEPS_TO_COMPILE = 3000


class TrainingStep:
    """On a GPU, augmentation, both passes and the update are replayed as one CUDA graph."""

    def __init__(
        self,
        network: ClassificationNetwork,
        config: FineTuneConfig,
        task: Task,
        device: torch.device,
        total_step_count: int,
    ) -> None:
        self.network, self.config, self.device = network, config, device
        self.task = task
        self._on_gpu = device.type == "cuda"
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.optimizer = _create_optimizer(self.parameters, config, self._on_gpu)
        default_learning_rate = _DEFAULT_LEARNING_RATES[config.optimizer][_has_attention(network)]
        self.peak_learning_rate = config.learning_rate or default_learning_rate
        self._learning_rate = torch.zeros((), device=device)
        is_float16 = tensors.get_half_dtype(device) == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=is_float16)
        self._micro_batcher = MicroBatcher(
            config.batch_size if self._on_gpu else MICRO_BATCH_SIZES["cpu"]
        )
        # Only a fused optimizer can skip a step with overflowed gradients without the host.
        self._graph = CudaGraph(self._on_gpu and not (is_float16 and config.optimizer == "nadam"))
        self._compiler = None
        if self._on_gpu and total_step_count >= MIN_STEPS_TO_COMPILE:
            self._compiler = BlockCompiler(network.backbone, (config, device))

    def run(self, batch: Batch, learning_rate_factor: float) -> Tensor:
        """Update the parameters at `learning_rate_factor` times the peak learning rate.

        Return the summed loss and the correct count, of shape (2,), without synchronizing.
        """
        learning_rate = self.peak_learning_rate * learning_rate_factor
        self._learning_rate.fill_(learning_rate)
        for group in self.optimizer.param_groups:  # a graph would capture a float as a constant
            group["lr"] = self._learning_rate if self._on_gpu else learning_rate
        mask = torch.ones_like(batch.sample_weight)
        inputs = [mask, batch.pixels, batch.targets, batch.sample_weight]
        inputs += [] if batch.augmentation is None else [batch.augmentation]
        if self._on_gpu:  # one shape needs one graph; the padding has zero weight
            inputs = [pad_batch(tensor, self.config.batch_size) for tensor in inputs]
        return self._graph.run(self._update_parameters, *inputs)

    def _update_parameters(
        self,
        mask: Tensor,
        pixels: Tensor,
        targets: Tensor,
        sample_weight: Tensor,
        augmentation: Tensor | None = None,
    ) -> Tensor:
        if augmentation is not None:
            pixels = apply_augmentation(to_float_pixels(pixels), self.config.augment, augmentation)

        def compute_gradients(micro_batch_size: int) -> Tensor:
            accumulate_gradients = partial(
                self._accumulate_gradients, micro_batch_size, mask, pixels, targets, sample_weight
            )
            if self._compiler and micro_batch_size == self.config.batch_size:
                return self._compiler.run(accumulate_gradients)
            return accumulate_gradients()

        totals = self._micro_batcher.run(compute_gradients)
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return totals

    def _accumulate_gradients(self, micro_batch_size: int, *batch: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        image_count, totals = batch[0].sum(), torch.zeros(2, device=self.device)
        micro_batches = zip(*(tensor.split(micro_batch_size) for tensor in batch), strict=True)
        for mask, pixels, targets, sample_weight in micro_batches:
            with tensors.create_autocast(self.device, scaled_loss=True):
                logits = self.network(pixels)
            losses, is_correct = self.task.evaluate_logits(logits, targets)
            loss = losses @ sample_weight
            self.scaler.scale(loss / image_count).backward()
            totals += torch.stack([loss.detach(), (mask * is_correct).sum()])
        return totals


def _create_optimizer(
    parameters: list[nn.Parameter], config: FineTuneConfig, capturable: bool
) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0},
    ]
    betas = config.momentum, 0.999
    if config.optimizer == "sgd":
        return torch.optim.SGD(
            groups, momentum=config.momentum, foreach=not capturable, fused=capturable
        )
    if config.optimizer == "nadam":
        return torch.optim.NAdam(
            groups, betas=betas, decoupled_weight_decay=True, foreach=True, capturable=capturable
        )
    return torch.optim.AdamW(groups, betas=betas, fused=True, capturable=capturable)


def _has_attention(network: nn.Module) -> bool:
    return any("Attention" in type(module).__name__ for module in network.modules())

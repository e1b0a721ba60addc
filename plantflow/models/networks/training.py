"""Fine-tuning: a linear probe initializes the head, then epochs run until early stopping."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plantflow.features.networks.loading import load_network
from plantflow.models.balancing_result import BalancingResult
from plantflow.models.classifiers.base import FeatureData
from plantflow.models.classifiers.logistic import Logistic
from plantflow.models.data import FitData, ImageDataset
from plantflow.models.finetune_config import FineTuneConfig
from plantflow.models.networks.batches import Batch, BatchLoader, draw_augmentation
from plantflow.models.networks.classification import ClassificationNetwork, FineTunedFeaturizer
from plantflow.models.networks.steps import TrainingStep
from plantflow.models.networks.whitening import Whitening
from plantflow.runtime import tensors
from plantflow.runtime.checkpoint import Checkpoint, get_or_train, load_state
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.errors import DivergenceError
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.progress import log_message
from plantflow.tasks.multiclass import compute_softmax

# The chance-level loss is a few nats, so a loss this high indicates divergence.
_MAX_LOSS = 100
_WARMUP_FRACTION, _DECAY_FRACTION = 0.08, 0.5


def fine_tune_network(
    config: FineTuneConfig, data: FitData, balancing: BalancingResult
) -> FineTunedFeaturizer:
    """Fine-tune the network that `config` names, or load the memoized result."""
    device = tensors.prepare_device(data.thread_count)
    backbone = load_network(config)
    network = ClassificationNetwork(
        backbone, config.image_size, len(data.task.classes), config.blocks, config.zca
    ).move_to_device(device)

    def train_network(checkpoint: Checkpoint) -> dict[str, Any]:
        return FineTuneTrainer(network, config, data, balancing, device).run(checkpoint)

    key = (
        config,
        data.compute_cache_key(),
        balancing.cache_key,
        device.type,
        compute_code_fingerprint(__name__),
    )
    state = load_state(get_or_train("networks", compute_fingerprint(*key), train_network))
    network.load_state_dict(state["weights"], strict=False)
    if balancing.batch_hook:
        balancing.batch_hook.load_state_dict(state["hook"])
    probabilities = (
        cross_validate_epoch(state["logits"], data.validation) if data.validation else None
    )
    return FineTunedFeaturizer(network.requires_grad_(False), state["history"], probabilities)


def cross_validate_epoch(epoch_logits: list[Tensor], validation: ImageDataset) -> np.ndarray:
    """Return each group's probabilities at the epoch that the other validation groups select.

    The kept epoch's own validation score is optimistic, and would favor it over other models.
    """
    targets, codes = torch.tensor(validation.targets), validation.table.group.factorize()[0]
    losses = torch.stack([validation.task.evaluate_logits(x, targets)[0] for x in epoch_logits], 1)
    group_losses = np.zeros((codes.max() + 1, len(epoch_logits)))
    np.add.at(group_losses, codes, (losses * _weigh_classes_equally(targets)[:, None]).numpy())
    epochs = (group_losses.sum(axis=0) - group_losses).argmin(axis=1)[codes]
    return compute_softmax(torch.stack(epoch_logits).numpy()[epochs, np.arange(len(codes))])


def _weigh_classes_equally(targets: Tensor) -> Tensor:
    return 1 / targets.bincount()[targets] / len(targets.unique())


@dataclass
class _TrainingProgress:
    epoch: int = 0  # the index of the next epoch
    best_epoch: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    logits: list[Tensor] = field(
        default_factory=list
    )  # on validation, of each epoch that can be kept


class FineTuneTrainer:
    def __init__(
        self,
        network: ClassificationNetwork,
        config: FineTuneConfig,
        data: FitData,
        balancing: BalancingResult,
        device: torch.device,
    ) -> None:
        self.network, self.config, self.data = network, config, data
        self.balancing, self.device = balancing, device
        images, targets = data.train.images, balancing.get_targets(data.train)
        if balancing.samples and (sample_images := balancing.samples.get_images()):
            images += sample_images
        self.train_loader = BatchLoader(images, config.image_size, device)
        self.validation_loader = data.validation and BatchLoader(
            data.validation.images, config.image_size, device
        )
        self.targets = torch.tensor(targets, device=device)
        weights = (
            np.ones(len(targets)) if balancing.sample_weight is None else balancing.sample_weight
        )
        self.sample_weight = torch.tensor(weights / weights.mean(), device=device).float()
        start_fraction = balancing.batch_hook.start_fraction if balancing.batch_hook else 0
        self.balancing_start_epoch = min(int(start_fraction * config.epochs), config.epochs - 1)
        total_step_count = data.fit_count * config.epochs * len(targets) // config.batch_size
        self.training_step = TrainingStep(network, config, data.task, device, total_step_count)

    def run(self, checkpoint: Checkpoint) -> dict[str, Any]:
        state = checkpoint.load()
        progress = self._load_state_dict(state) if state else self._initialize_head()
        end_epoch = max(self.data.last_epoch or self.config.epochs, self.balancing_start_epoch + 1)
        while progress.epoch < end_epoch:
            if progress.epoch == self.balancing_start_epoch:
                progress.logits.clear()
            scores = self.train_one_epoch(progress.epoch) | self.evaluate(progress.logits)
            self._record_epoch(progress, scores)
            if progress.epoch - progress.best_epoch >= self.config.patience:
                is_balanced = progress.epoch > self.balancing_start_epoch
                progress.epoch = end_epoch if is_balanced else self.balancing_start_epoch
            if progress.epoch < end_epoch and checkpoint.is_due():
                checkpoint.save(self._create_state_dict(progress))
        history = [row | {"kept": row["epoch"] == progress.best_epoch} for row in progress.history]
        hook = self.balancing.batch_hook and self.balancing.batch_hook.state_dict()
        return {
            "weights": progress.best_weights,
            "history": history,
            "hook": hook,
            "logits": progress.logits,
        }

    def train_one_epoch(self, epoch: int) -> dict[str, float]:
        image_count = self._count_images(epoch)
        # Seeded by the epoch, so a resumed run draws the same numbers as an uninterrupted one.
        generator = tensors.create_generator(self.device, self.data.seed, epoch)
        permutation = torch.randperm(image_count, generator=generator, device=self.device)
        index_batches = permutation.tensor_split(math.ceil(image_count / self.config.batch_size))
        totals = torch.zeros(2, device=self.device)
        image_batches = self.train_loader.load_batches(index_batches)
        for step, (indices, images) in enumerate(zip(index_batches, image_batches, strict=True)):
            augmentation = draw_augmentation(len(indices), generator)
            batch = Batch(
                images, self.targets[indices], self.sample_weight[indices], indices, augmentation
            )
            if self.balancing.batch_hook and epoch >= self.balancing_start_epoch:
                batch = batch.augment(self.config.augment)
                self.balancing.batch_hook(batch, self.network, generator)
            completed_fraction = (epoch + (step + 0.5) / len(index_batches)) / self.config.epochs
            learning_rate_factor = min(
                completed_fraction / _WARMUP_FRACTION, 1, (1 - completed_fraction) / _DECAY_FRACTION
            )
            totals += self.training_step.run(batch, learning_rate_factor)
        loss, accuracy = (totals / image_count).tolist()
        return {"train_loss": loss, "train_accuracy": accuracy}

    def evaluate(self, epoch_logits: list[Tensor]) -> dict[str, float]:
        """Return the class-balanced loss and accuracy on validation, and append the logits."""
        if not (self.validation_loader and self.data.validation):
            return {}
        with tensors.create_autocast(self.device):
            logits = self.validation_loader.apply_function(self.network).cpu()
        targets = torch.tensor(self.data.validation.targets)
        sample_weight = _weigh_classes_equally(targets)
        epoch_logits.append(logits.float())
        losses, is_correct = self.data.task.evaluate_logits(logits, targets)
        loss, aca = losses @ sample_weight, is_correct.float() @ sample_weight
        return {"validation_loss": loss.item(), "validation_aca": aca.item()}

    def _count_images(self, epoch: int) -> int:
        return len(self.targets) if epoch >= self.balancing_start_epoch else len(self.data.train)

    def _initialize_head(self) -> _TrainingProgress:
        """Fit the head on frozen features, which a random head distorts (Kumar et al., 2022)."""
        network, image_count = self.network, self._count_images(epoch=0)
        if isinstance(network.whiten, Whitening):
            network.whiten.fit(
                self.train_loader.apply_function(network.normalize, min(len(self.data.train), 128))
            )
        with tensors.create_autocast(self.device):
            embeddings = self.train_loader.apply_function(network.embed_pixels, image_count).float()
        network.standardize.mean.copy_(embeddings.mean(0))
        network.standardize.scale.fill_(embeddings.var(0).mean().sqrt().clamp(1e-6))
        inputs = network.standardize(embeddings), self.targets, self.sample_weight
        features, targets, sample_weight = (tensor[:image_count].cpu().numpy() for tensor in inputs)
        groups = self.balancing.get_groups(self.data.train)[:image_count]
        feature_data = FeatureData(
            features, targets, groups, sample_weight, self.data.task, self.data.seed
        )
        head = Logistic(c=5 / features.shape[1]).fit(feature_data)
        with torch.no_grad():
            network.linear.weight.copy_(torch.tensor(head.weights[0].T))
            network.linear.bias.copy_(torch.tensor(head.biases[0]))
        return _TrainingProgress()

    def _record_epoch(self, progress: _TrainingProgress, scores: dict[str, float]) -> None:
        progress.epoch += 1
        title = f"{self.data.title}, epoch {progress.epoch} of {self.config.epochs}"
        if diverged_values := [value for value in scores.values() if not value < _MAX_LOSS]:
            raise DivergenceError(
                f"The loss reached {diverged_values[0]:.3g} in {title}. Lower learning_rate."
            )
        log_message(
            f"{title}: " + ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        )
        progress.history.append({"epoch": progress.epoch, **scores})
        # Without a validation split, the last epoch is the best.
        loss = scores.get("validation_loss", -progress.epoch)
        if loss < progress.best_loss or progress.epoch == self.balancing_start_epoch + 1:
            progress.best_epoch, progress.best_loss = progress.epoch, loss
            progress.best_weights = self.network.copy_trained_state()

    def _create_state_dict(self, progress: _TrainingProgress) -> dict[str, Any]:
        components = self._get_stateful_components()
        states = {name: component.state_dict() for name, component in components.items()}
        return {"progress": vars(progress), "weights": self.network.copy_trained_state(), **states}

    def _load_state_dict(self, state: dict[str, Any]) -> _TrainingProgress:
        self.network.load_state_dict(state["weights"], strict=False)
        for name, component in self._get_stateful_components().items():
            component.load_state_dict(state[name])
        log_message(f"{self.data.title}: resuming after epoch {state['progress']['epoch']}")
        return _TrainingProgress(**state["progress"])

    def _get_stateful_components(self) -> dict[str, Any]:
        hook = {"hook": self.balancing.batch_hook} if self.balancing.batch_hook else {}
        optimizer, scaler = self.training_step.optimizer, self.training_step.scaler
        return {"optimizer": optimizer, "scaler": scaler, **hook}

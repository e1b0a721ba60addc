"""A pretrained backbone with a new linear head, and its featurizer after fine-tuning."""

from pathlib import Path

import numpy as np
import timm
import torch
from torch import Tensor, nn

from plantflow.features.networks.encoder import Encoder
from plantflow.features.networks.loading import Normalize
from plantflow.features.onnx_extractor import OnnxExtractor
from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.arrays import ImageSequence
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.models.fitted import Featurizer, SavedModel, TrainingHistory
from plantflow.models.networks.batches import BatchLoader
from plantflow.models.networks.whitening import Whitening
from plantflow.models.pipeline import FeaturePipeline


class Standardize(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale


class ClassificationNetwork(nn.Module):
    """Maps pixels in [0, 1] of shape (image_count, 3, size, size) to (image_count, class_count).

    It is trained in evaluation mode, so batch norms keep their pretrained statistics and the
    gradient does not depend on the micro-batch size.
    """

    def __init__(
        self,
        backbone: nn.Module,
        image_size: int,
        class_count: int,
        trainable_block_count: int | None,
        zca_epsilon: float | None = None,
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.normalize = Normalize(backbone)
        self.whiten = Whitening(zca_epsilon) if zca_epsilon else nn.Identity()
        self.backbone = backbone.requires_grad_(False)
        feature_count = backbone(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.standardize = Standardize(torch.zeros(feature_count), torch.ones(feature_count))
        self.linear = nn.utils.skip_init(nn.Linear, feature_count, class_count)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)
        for block in _list_parameter_blocks(backbone)[::-1][:trainable_block_count]:
            for parameter in block:
                parameter.requires_grad_()
        self.eval()

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        return self.backbone(
            self.whiten(self.normalize(pixels)).contiguous(memory_format=torch.channels_last)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.embed_pixels(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.linear(self.standardize(features.float()))

    def move_to_device(self, device: torch.device) -> ClassificationNetwork:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def copy_trained_state(self) -> dict[str, Tensor]:
        """Return a copy of the trainable parameters, and of the buffers outside the backbone."""
        parameters = {name: p for name, p in self.named_parameters() if p.requires_grad}
        buffers = {name: b for name, b in self.named_buffers() if not name.startswith("backbone.")}
        return {name: tensor.detach().clone() for name, tensor in (parameters | buffers).items()}


def _list_parameter_blocks(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """Return timm's parameter groups, with a trailing norm merged into the preceding block."""
    groups = timm.models.group_parameters(backbone, backbone.group_matcher(), return_values=True)  # type: ignore[operator]
    blocks: list[list[nn.Parameter]] = []
    for _, group in sorted(groups.items()):
        if blocks and all(parameter.ndim == 1 for parameter in group):
            blocks[-1] += group
        else:
            blocks.append(list(group))
    return blocks


class FineTunedFeaturizer(Featurizer):
    def __init__(
        self,
        network: ClassificationNetwork,
        history: TrainingHistory,
        validation_probabilities: np.ndarray | None = None,
    ) -> None:
        self.network, self.history = network, history
        self.validation_probabilities = validation_probabilities

    def to_pipeline(self) -> FeaturePipeline:
        """Return the fitted model whose classifier is the network's linear layer."""
        standardize, linear = self.network.standardize, self.network.linear
        mean, scale = standardize.mean.numpy(force=True), standardize.scale.numpy(force=True)
        classifier = DenseClassifier(
            [linear.weight.T.numpy(force=True)], [linear.bias.numpy(force=True)]
        )
        transformer = FeatureTransformer(np.arange(len(mean)), mean, scale)
        return FeaturePipeline(self, transformer, classifier, None, self.validation_probabilities)

    def extract_features(self, images: ImageSequence) -> np.ndarray:
        loader = BatchLoader(images, self.network.image_size, self._device, use_cache=False)
        return loader.apply_function(self.network.embed_pixels).cpu().numpy()

    def create_encoder(self) -> Encoder:
        network = self.network
        encoder = Encoder(
            network.backbone, network.image_size, depths=0, input_transform=network.whiten
        )
        return encoder.to(self._device)

    def save(self, model_directory: Path) -> SavedModel:
        self.create_encoder().export(model_directory / "network.onnx")
        return SavedModel([OnnxExtractor(file="network.onnx")])

    @property
    def _device(self) -> torch.device:
        return self.network.linear.weight.device

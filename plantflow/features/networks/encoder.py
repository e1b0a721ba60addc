"""A network as a source of features, run by torch or exported as a graph."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plantflow.features.networks.loading import Normalize, to_float_pixels
from plantflow.runtime.onnx_export import export_onnx

# Each doubles the views: a 180° rotation, a horizontal flip and a transposition.
_VIEW_TRANSFORMS = (lambda x: x.flip(2, 3), lambda x: x.flip(3), lambda x: x.transpose(2, 3))


class Encoder(nn.Module):
    """The pooled last layer, plus each channel's mean and standard deviation at `depths` layers.

    The last layer encodes what an image shows, and the earlier ones keep color and texture. All are
    averaged over the first `views` of the image's eight rotations and reflections.
    """

    def __init__(
        self,
        network: Any,
        image_size: int,
        depths: int,
        input_transform: nn.Module | None = None,
        views: int = 1,
    ) -> None:
        super().__init__()
        self.image_size, self.views = image_size, views
        self.normalize = Normalize(network)
        self.input_transform = input_transform or nn.Identity()
        self.network = network
        layer_count = len(getattr(network, "feature_info", ()))
        positions = np.linspace(layer_count - 1, 0, min(depths, layer_count))
        self.layer_indices = np.unique(positions.round()).astype(int).tolist()

    def forward(self, images: Tensor) -> Tensor:
        """Map bytes of shape (image_count, size, size, 3) to (image_count, feature_count)."""
        return self.encode_views(self.create_views(images))

    def create_views(self, images: Tensor) -> Tensor:
        """Return the network's input, of shape (views × image_count, 3, size, size)."""
        pixels = self.normalize(to_float_pixels(images))
        for transform in _VIEW_TRANSFORMS[: self.views.bit_length() - 1]:
            pixels = torch.cat([pixels, transform(pixels)])
        return self.input_transform(pixels)

    def encode_views(self, pixels: Tensor) -> Tensor:
        pooled, feature_maps = self._run_network(pixels)
        blocks = [pooled.float()]
        for feature_map in feature_maps:
            positions = feature_map.flatten(2).transpose(1, 2).float()
            mean = positions.mean(1, keepdim=True)
            blocks += [mean[:, 0], (positions - mean).square().mean(1).add(1e-12).sqrt()]
        features = torch.cat(blocks, dim=1)
        return features.reshape(self.views, -1, features.shape[1]).mean(0)

    def export(self, file: Path) -> None:
        """Write an ONNX graph from one image to its `features`."""
        example = torch.zeros(1, self.image_size, self.image_size, 3, dtype=torch.uint8)
        export_onnx(self, example, "features", file)

    def _run_network(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the pooled output, and the selected layers as (count, channels, height, width)."""
        if not self.layer_indices:
            return self.network(pixels), []
        final, feature_maps = self.network.forward_intermediates(pixels, indices=self.layer_indices)
        return self.network.forward_head(final), feature_maps

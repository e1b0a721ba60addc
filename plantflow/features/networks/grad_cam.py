"""Grad-CAM (Selvaraju et al., 2017), and its counterpart for transformers."""

import cv2
import numpy as np
import torch
from torch import Tensor

from plantflow.features.networks.encoder import Encoder
from plantflow.images.arrays import ImageArray, resize_to_square


def compute_grad_cam(
    encoder: Encoder, image: ImageArray, feature_gradient: np.ndarray
) -> np.ndarray:
    """Return the heat map of shape (height, width) at the resolution of the network's last layer.

    heat(y, x) = Σ_c w_c · (A_c(y, x) − mean A_c), where A is the layer's output and w_c the mean of
    the class score's gradient in channel c. `feature_gradient` is that score's gradient with
    respect to the encoder's features.

    A transformer's last block passes on little but its class token. Its input is used instead, and
    each patch is weighted by its own gradient.
    """
    network, device = encoder.network, next(encoder.parameters()).device
    layers, is_transformer = list(network.feature_info), hasattr(network, "num_prefix_tokens")
    layer_index = len(layers) - 1 - is_transformer
    layer = network.get_submodule(layers[layer_index]["module"])
    pixels = encoder.create_views(
        torch.tensor(resize_to_square(image, encoder.image_size)[None], device=device)
    )
    activations: list[Tensor] = []

    def record_output(_module: object, _inputs: object, output: Tensor) -> Tensor:
        activations.append(output.detach().requires_grad_())
        return activations[0].clone()

    with layer.register_forward_hook(record_output):
        features = encoder.encode_views(pixels)[0]
    (gradient,) = torch.autograd.grad(
        features @ torch.tensor(feature_gradient).to(features), activations
    )

    def to_feature_map(layer_output: Tensor) -> Tensor:
        """Convert the layer's layout to (channels, height, width) with timm's reshaping."""
        with torch.no_grad(), layer.register_forward_hook(lambda *_: layer_output.clone()):
            return network.forward_intermediates(pixels, indices=[layer_index])[1][0][0]

    values, weights = to_feature_map(activations[0]), to_feature_map(gradient)
    if not is_transformer:
        weights = weights.mean(dim=(1, 2), keepdim=True)
    heat = ((values - values.mean(dim=(1, 2), keepdim=True)) * weights).sum(dim=0).numpy(force=True)
    return cv2.GaussianBlur(heat, (3, 3), 0) if is_transformer else heat  # single patches are noisy

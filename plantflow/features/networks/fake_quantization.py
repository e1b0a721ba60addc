"""Simulates the 8-bit quantization of an ONNX graph in torch.

It is no faster on a GPU, but the classifier is fitted on the features of the exported graph.
"""

import torch
from torch import Tensor, nn

from plantflow.features.networks.encoder import Encoder

# The ranges of `runtime.onnx_session.quantize_graph`.
_MAX_WEIGHT_LEVEL, _MAX_INPUT_LEVEL = 64, 255


def apply_fake_quantization(encoder: Encoder) -> Encoder:
    """Make the encoder's linear layers quantize their weights and inputs, in place."""
    image_count = 0

    def record_image_count(_: nn.Module, inputs: tuple[Tensor]) -> None:
        nonlocal image_count
        image_count = len(inputs[0])

    def quantize_input(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        # The graph computes one scale per image, over all its views. Some inputs, such as a
        # position table, are shared by all images.
        (layer_input,) = inputs
        is_shared = len(layer_input) % (encoder.views * image_count)
        values = (
            layer_input.reshape(1, 1, -1)
            if is_shared
            else layer_input.reshape(encoder.views, image_count, -1)
        )
        low, high = values.aminmax(dim=2, keepdim=True)
        value_range = high.amax(0).clamp(min=0) - low.amin(0).clamp(max=0)
        return _round_to_scale(values, value_range / _MAX_INPUT_LEVEL).reshape(layer_input.shape)

    encoder.register_forward_pre_hook(record_image_count)
    for layer in encoder.modules():
        if isinstance(layer, nn.Linear):
            scale = layer.weight.abs().amax(1, keepdim=True) / _MAX_WEIGHT_LEVEL
            layer.weight.copy_(_round_to_scale(layer.weight, scale))
            layer.register_forward_pre_hook(quantize_input)
    return encoder


def _round_to_scale(values: Tensor, scale: Tensor) -> Tensor:
    scale = scale.clamp(min=torch.finfo(scale.dtype).tiny)
    return (values / scale).round_().mul_(scale)

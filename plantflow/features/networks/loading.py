"""Building and loading timm networks, and converting images to their input."""

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from plantflow.features.backbone import BackboneConfig
from plantflow.runtime.errors import UserError, get_first_line
from plantflow.runtime.tensors import GLOBAL_STATE_LOCK, seed_global_generator


def build_network(backbone: BackboneConfig, **options: Any) -> nn.Module:
    """Return the network without its head. `options` are passed to `timm.create_model`."""
    if timm.models.get_pretrained_cfg(backbone.network).fixed_input_size:
        options["img_size"] = backbone.image_size
    with seed_global_generator(0):
        return timm.create_model(backbone.network, num_classes=0, **options).eval()


def load_network(backbone: BackboneConfig) -> nn.Module:
    """Return a new copy of the pretrained network, from a template that folds share."""
    with GLOBAL_STATE_LOCK:
        template = _load_template(backbone, backbone.get_weights_file())
    return copy.deepcopy(template)


@lru_cache(maxsize=1)
def _load_template(backbone: BackboneConfig, file: Path) -> nn.Module:
    try:
        source = {"file": str(file), "custom_load": False}
        return build_network(backbone, pretrained=True, pretrained_cfg_overlay=source)
    except OSError, MemoryError:
        raise
    except Exception as error:  # each weights format raises different exception types
        raise UserError(
            f"{file} does not hold weights for {backbone.network} ({get_first_line(error)}). "
            "Give timm's file for that network, or delete a corrupt download."
        ) from None


class Normalize(nn.Module):
    """Normalizes pixels in [0, 1] with the network's pretraining mean and standard deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        config = timm.data.resolve_model_data_config(network)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


def to_float_pixels(images: Tensor) -> Tensor:
    """Map uint8 (count, height, width, 3) to floats in [0, 1], as (count, 3, height, width)."""
    return images.permute(0, 3, 1, 2).float() / 255

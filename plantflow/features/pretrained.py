"""Features of a frozen, pretrained network."""

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from plantflow.features.backbone import SHORT_NAMES, BackboneConfig
from plantflow.features.base import ExtractFunction, Extractor
from plantflow.features.onnx_extractor import OnnxExtractor
from plantflow.images.arrays import ImageArray
from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.files import link_or_copy
from plantflow.runtime.onnx_session import quantize_graph
from plantflow.runtime.registry import register

if TYPE_CHECKING:
    import torch

    from plantflow.features.networks.encoder import Encoder
    from plantflow.features.networks.gpu_encoder import GpuEncoder

_LOADED_NETWORK_COUNT = 4
_loading_lock = threading.Lock()


@register
class PretrainedExtractor(BackboneConfig, Extractor):
    """A frozen timm network's last layer, with each channel's mean and deviation at some depths."""

    name = "timm"
    presets = {name: {"network": name} for name in SHORT_NAMES}
    depths: int = Field(5, ge=0, description="Inner layers to add, spread over the network.")
    views: Literal[1, 2, 4, 8] = Field(
        1, description="Average over this many rotated and mirrored views of the image."
    )
    int8: bool = Field(False, description="Compute linear layers in 8 bits: faster on a CPU.")

    def load_function(self) -> ExtractFunction:
        graph_file = self._get_or_export_graph()
        with _loading_lock:
            return _load_graph(graph_file)

    def extract_all(self, images: Iterable[ImageArray]) -> Iterator[np.ndarray]:
        if get_device_type() == "cpu":  # where ONNX Runtime is two to three times as fast as torch
            return super().extract_all(images)
        from plantflow.runtime import tensors

        with _loading_lock:
            encoder = _load_gpu_encoder(self, tensors.prepare_device(1))
        return encoder.extract_features(images)

    @property
    def tolerance(self) -> float:
        # In 8 bits, a last digit that differs between CPUs can change how an activation rounds.
        return 0.1 if self.int8 else super().tolerance

    def get_cache_inputs(self) -> object:
        return self, get_device_type()

    def create_encoder(self) -> Encoder:
        from plantflow.features.networks.encoder import Encoder
        from plantflow.features.networks.loading import load_network

        encoder = Encoder(load_network(self), self.image_size, self.depths, views=self.views)
        return encoder.requires_grad_(False)

    def export(self, model_directory: Path) -> Extractor:
        graph_file = self._get_or_export_graph()
        name = f"{self.network.partition('.')[0]}-{graph_file.parent.name[:8]}.onnx"
        link_or_copy(graph_file, model_directory / name)
        return OnnxExtractor(file=name)

    def _get_or_export_graph(self) -> Path:
        def export_graph(directory: Path) -> None:
            self.create_encoder().export(directory / "encoder.onnx")
            if self.int8:
                quantize_graph(directory / "encoder.onnx")

        key = compute_cache_key(__name__, self)
        return memo.get_or_compute("graphs", key, export_graph) / "encoder.onnx"


@lru_cache(_LOADED_NETWORK_COUNT)
def _load_graph(file: Path) -> ExtractFunction:
    return OnnxExtractor(file=str(file)).load_function()


@lru_cache(_LOADED_NETWORK_COUNT)
def _load_gpu_encoder(extractor: PretrainedExtractor, device: torch.device) -> GpuEncoder:
    from plantflow.features.networks.fake_quantization import apply_fake_quantization
    from plantflow.features.networks.gpu_encoder import GpuEncoder

    encoder = extractor.create_encoder()
    return GpuEncoder(apply_fake_quantization(encoder) if extractor.int8 else encoder, device)

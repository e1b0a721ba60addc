from pathlib import Path

import numpy as np
import pytest
import torch

from plantflow.features import pretrained
from plantflow.features.backbone import BackboneConfig
from plantflow.features.base import EXTRACTORS
from plantflow.features.networks.encoder import Encoder
from plantflow.features.networks.fake_quantization import apply_fake_quantization
from plantflow.features.networks.loading import build_network
from plantflow.images.sample import draw_leaf
from plantflow.runtime import tensors
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.errors import UserError
from tests.factories import extract_with_torch
from tests.project import run_command

LEAVES = [draw_leaf("rust", np.random.default_rng(seed)) for seed in range(3)]


@pytest.mark.parametrize(
    ("name", "feature_count"), [("mobilenet_v3", 3584), ("dinov2_small", 4224)]
)
def test_onnx_and_torch_features_match(name, feature_count):
    extractor = EXTRACTORS.parse({name: {"size": 56, "views": 2}}).resolve_config(256)
    onnx_features = np.stack(list(map(extractor.load_function(), LEAVES)))
    torch_features = extract_with_torch(extractor.create_encoder(), LEAVES)
    assert onnx_features.shape == (3, feature_count)
    np.testing.assert_allclose(onnx_features, torch_features, atol=1e-3, rtol=1e-3)


def test_eight_views_average_all_rotations_and_reflections():
    def extract_view_features(views, images):
        extractor = EXTRACTORS.parse({"mobilenet_v3": {"size": 64, "views": views}}).resolve_config(
            256
        )
        return extract_with_torch(extractor.create_encoder(), images)

    def create_views(leaf):
        return [
            np.rot90(image, rotation_count).copy()
            for image in (leaf, leaf[::-1])
            for rotation_count in range(4)
        ]

    expected = [extract_view_features(1, create_views(leaf)).mean(axis=0) for leaf in LEAVES]
    np.testing.assert_allclose(extract_view_features(8, LEAVES), expected, atol=1e-3, rtol=1e-3)


def test_int8_error_is_small_relative_to_distance_between_images():
    extractor = EXTRACTORS.parse({"convnext_22k": {"size": 64, "int8": True}}).resolve_config(256)
    quantized = np.stack(list(map(extractor.load_function(), LEAVES)))
    exact = extract_with_torch(extractor.create_encoder(), LEAVES)
    error, image_distance = (
        np.median(np.abs(exact - other)) for other in (quantized, np.roll(exact, 1, axis=0))
    )
    assert image_distance / 1000 < error < image_distance / 4


def test_fake_quantization_approximates_int8_graph(monkeypatch):
    extractor = EXTRACTORS.parse({"convnext_22k": {"size": 64, "views": 2, "int8": True}})
    extractor = extractor.resolve_config(256)
    onnx_features = np.stack(list(map(extractor.load_function(), LEAVES)))
    if get_device_type() == "cpu":
        monkeypatch.setattr(pretrained, "get_device_type", lambda: "cuda")
        monkeypatch.setattr(tensors, "prepare_device", lambda _: torch.device("cpu"))
    exact = extract_with_torch(extractor.create_encoder(), LEAVES)
    quantized = np.stack(list(extractor.extract_all(LEAVES)))
    assert 0 < np.abs(quantized - onnx_features).mean() < np.abs(exact - onnx_features).mean() / 2


@pytest.mark.parametrize("network", ["test_vit", "swinv2_tiny_window8_256"])
def test_fake_quantization_is_independent_of_batch(network):
    backbone = build_network(BackboneConfig(network=network, size=64)).requires_grad_(False)
    encoder = apply_fake_quantization(Encoder(backbone, 64, depths=2, views=2))
    black = np.zeros_like(LEAVES[0])
    features, other_features = (
        extract_with_torch(encoder, batch)[0] for batch in (LEAVES, [LEAVES[0], black, black])
    )
    np.testing.assert_allclose(features, other_features, atol=1e-5)


def test_invalid_weights_file_raises_user_error():
    Path("weights").mkdir()
    other_weights_file = EXTRACTORS.parse("mobilenet_v3").resolve_config(256).get_weights_file()
    for content in (b"junk", other_weights_file.read_bytes()):
        Path("weights/w.safetensors").write_bytes(content)
        extractor = EXTRACTORS.parse({"resnet18": {"weights": "weights/w.safetensors"}})
        with pytest.raises(UserError, match="does not hold weights for resnet18"):
            extractor.resolve_config(256).load_function()


def test_missing_weights_fail_before_ingest(fresh_project, tmp_path):
    offline_environment = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    output = run_command(
        "dvc", "repro", cwd=fresh_project.directory, env=offline_environment, expect_success=False
    )
    assert "Cannot download model.safetensors" in output
    assert "ingest" not in output


def test_channels_last_layer_with_equal_dimensions_is_pooled_spatially():
    # At 384 px, Swin-T's first stage is 96 × 96 × 96, with the channels last.
    network = build_network(BackboneConfig(network="swin_tiny_patch4_window7_224", size=384))
    outputs = []
    network.layers[0].register_forward_hook(lambda _, __, output: outputs.append(output))
    features = extract_with_torch(Encoder(network, 384, depths=4), LEAVES[:1])[0]
    assert outputs[0].shape == (1, 96, 96, 96)
    np.testing.assert_allclose(features[768 : 768 + 96], outputs[0].mean((0, 1, 2)), atol=1e-4)

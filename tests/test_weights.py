"""Pretrained weights come from the location in timm's configuration."""

import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import timm
import torch

from plantflow.features.backbone import SHORT_NAMES, TIMM_HOSTED_NETWORKS, BackboneConfig
from plantflow.features.networks.loading import load_network
from plantflow.runtime.errors import UserError


@pytest.fixture
def checkpoint_file(monkeypatch, tmp_path):
    """The file that a loopback server returns for the checkpoint URL of any network."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    get_config = timm.models.get_pretrained_cfg
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/checkpoint.pth"
        monkeypatch.setattr(
            timm.models, "get_pretrained_cfg", lambda name: replace(get_config(name), url=url)
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield tmp_path / "checkpoint.pth"
        server.shutdown()


def test_timm_hosted_networks_match_timm_configs():
    assert {
        network
        for network, _ in SHORT_NAMES.values()
        if timm.models.get_pretrained_cfg(network).hf_hub_id == f"timm/{network}"
    } == TIMM_HOSTED_NETWORKS


def test_external_network_is_downloaded_from_its_hf_hub_id(monkeypatch):
    monkeypatch.setattr(
        "plantflow.features.backbone.download_hub_file", lambda name, *_, **__: Path(name)
    )
    file = BackboneConfig(network="cspnext_s.rsb_a1_in1k").get_weights_file()
    assert file == Path("munehiro-k/cspnext_s.rsb_a1_in1k")


def test_xception_is_downloaded_once_from_its_url_and_loads_as_pinned_weights(checkpoint_file):
    state = timm.create_model("legacy_xception").state_dict()
    torch.save(state, checkpoint_file)
    backbone = BackboneConfig(network="xception").resolve_config(299)
    checkpoint_file.unlink()
    backbone.relative_weights_path.parent.mkdir()
    backbone.get_weights_file().rename(backbone.relative_weights_path)
    assert torch.equal(load_network(backbone).conv1.weight, state["conv1.weight"])


@pytest.mark.parametrize("content", [None, b"", b"<html>Sign in to the proxy</html>"])
def test_failed_download_reports_url_and_caches_nothing(checkpoint_file, content):
    if content is not None:
        checkpoint_file.write_bytes(content)
    with pytest.raises(UserError, match=r"checkpoint\.pth .* give its path as `weights`"):
        BackboneConfig(network="xception").resolve_config(299)
    assert not list(Path().rglob("*.safetensors"))

"""The configuration and weights of a pretrained timm network. This module does not import torch."""

from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field

from plantflow.runtime.context import get_context
from plantflow.runtime.errors import UserError, format_unknown_name
from plantflow.runtime.files import hash_unchanged_file
from plantflow.runtime.hub import download_hub_file
from plantflow.runtime.options import Options

WEIGHTS_DIRECTORY = Path("weights")

_HUB_FILES = "model.safetensors", "open_clip_model.safetensors"

# Maps a short name to timm's name and the input size in pixels.
SHORT_NAMES = {
    "convnext_22k": ("convnext_tiny.fb_in22k", 224),
    "dinov2_small": ("vit_small_patch14_dinov2.lvd142m", 224),
    "densenet121": ("densenet121.ra_in1k", 224),
    "efficientnet_b0": ("efficientnet_b0.ra_in1k", 224),
    "inception_v3": ("inception_v3.tv_in1k", 299),
    "mobilenet": ("mobilenetv1_100.ra4_e3600_r224_in1k", 224),
    "mobilenet_v2": ("mobilenetv2_100.ra_in1k", 224),
    "mobilenet_v3": ("mobilenetv3_large_100.ra_in1k", 224),
    "nasnet": ("nasnetalarge.tf_in1k", 331),
    "resnet18": ("resnet18.a1_in1k", 224),
    "resnet50": ("resnet50.a1_in1k", 224),
    "resnet101": ("resnet101.a1_in1k", 224),
    "vgg19": ("vgg19.tv_in1k", 224),
    "xception": ("legacy_xception.tf_in1k", 299),
}
# Networks whose `hf_hub_id` is timm/<name>. Listing them saves the seconds of importing timm.
TIMM_HOSTED_NETWORKS = {
    full_name for short_name, (full_name, _) in SHORT_NAMES.items() if short_name != "xception"
}


class BackboneConfig(Options):
    network: str = Field(description="A short name, or any timm model.")
    size: int | None = Field(
        None,
        ge=28,
        le=1024,
        description="The input size, in px; the network's pretrained size by default.",
    )
    weights: str | None = Field(
        None, description="A file in `weights/` to use instead of the hub's."
    )
    sha256: str | None = Field(None, description="Reject weights with any other checksum.")

    def resolve_config(self, image_size: int) -> Self:
        """Return a copy with timm's full name, `size` and `sha256`. This may download weights."""
        network, default_size = SHORT_NAMES.get(self.network) or _resolve_timm_name(self.network)
        size = self.size or default_size
        if size > image_size:
            raise UserError(
                f"{self.network} needs an input of {size} px, but data.size is {image_size}. "
                f"Raise data.size to {size}, or give the network a smaller size."
            )
        resolved = self.model_copy(update={"network": network, "size": size})
        return resolved.model_copy(
            update={"sha256": hash_unchanged_file(resolved.get_weights_file())}
        )

    @property
    def image_size(self) -> int:
        assert self.size, "size is None; call resolve_config first"
        return self.size

    @property
    def relative_weights_path(self) -> Path:
        """The path of these weights relative to a project or a published run."""
        return Path(self.weights or WEIGHTS_DIRECTORY / f"{self.sha256}.safetensors")

    def get_weights_file(self) -> Path:
        file = get_context() / self.relative_weights_path
        if self.weights:
            path = Path(self.weights)
            if not (
                file.is_file() and path.is_relative_to(WEIGHTS_DIRECTORY) and ".." not in path.parts
            ):
                raise UserError(
                    f"{path} is not a file in the project's {WEIGHTS_DIRECTORY} directory, "
                    "which DVC tracks. Copy it there and set `weights` to "
                    f"{WEIGHTS_DIRECTORY}/{file.name}."
                )
        elif not file.is_file():
            file = _download_weights(self.network)
        if self.sha256 and hash_unchanged_file(file) != self.sha256:
            raise UserError(
                f"The weights in {file} do not match sha256 {self.sha256}. "
                "Restore them, or accept the new ones with `dvc repro -f configure`."
            )
        return file


def _download_weights(network: str) -> Path:
    remedy = "Or put the file in the weights directory and give its path as `weights`."
    if network in TIMM_HOSTED_NETWORKS:
        return download_hub_file(f"timm/{network}", *_HUB_FILES, remedy=remedy)
    import timm

    from plantflow.features.networks.checkpoints import download_checkpoint

    config = timm.models.get_pretrained_cfg(network)
    if config.hf_hub_id:
        return download_hub_file(config.hf_hub_id, *_HUB_FILES, remedy=remedy)
    return download_checkpoint(network, config.url, remedy)


@cache
def _resolve_timm_name(name: str) -> tuple[str, int]:
    import timm

    known_names = timm.list_pretrained()
    if name not in known_names and name not in timm.list_models(
        pretrained=True, include_tags=False
    ):
        raise UserError(format_unknown_name("network", name, [*SHORT_NAMES, *known_names]))
    config = timm.models.get_pretrained_cfg(name)
    return f"{name.partition('.')[0]}.{config.tag}", config.input_size[-1]

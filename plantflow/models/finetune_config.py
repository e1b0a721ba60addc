"""The fine-tuning configuration. This module does not import torch."""

from typing import Literal

from pydantic import Field

from plantflow.features.backbone import BackboneConfig
from plantflow.runtime.options import Options


class AugmentationConfig(Options):
    """Random affine transformations of each training image, applied per batch on the device."""

    flip: bool | Literal["horizontal"] = Field(
        True, description="Flip horizontally and vertically, or only `horizontal`."
    )
    zoom: float = Field(0.15, ge=0, lt=1, description="The maximum relative change of scale.")
    shift: float = Field(
        0.08, ge=0, le=1, description="The maximum shift, as a fraction of the image size."
    )
    rotate: float = Field(20, ge=0, le=180, description="The maximum rotation, in degrees.")


class FineTuneConfig(BackboneConfig):
    network: str = Field(alias="finetune", description="A short name, or any timm model.")
    blocks: int | None = Field(
        None, ge=0, description="The number of final blocks to train; all by default."
    )
    epochs: int = Field(15, ge=1, description="The maximum number of epochs.")
    patience: int = Field(
        5, ge=1, description="Stop after this many epochs without a lower validation loss."
    )
    batch_size: int = Field(32, ge=1, description="The number of images per optimizer step.")
    optimizer: Literal["adamw", "nadam", "sgd"] = Field("adamw", description="The optimizer.")
    learning_rate: float | None = Field(
        None,
        gt=0,
        description="The peak learning rate; the default depends on the optimizer and network.",
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's β₁.")
    weight_decay: float = Field(
        1e-4, ge=0, description="The weight decay; biases and norms are exempt."
    )
    zca: float | None = Field(None, gt=0, description="Apply ZCA whitening with this epsilon.")
    augment: AugmentationConfig = Field(
        AugmentationConfig(), description="Flip, zoom, shift and rotation."
    )

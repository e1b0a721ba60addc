"""The GAN's training settings. This module does not import torch."""

import math
from typing import Literal

from pydantic import Field

from plantflow.runtime.options import Options


class GanConfig(Options):
    loss: Literal["standard", "least_squares", "wgan_gp"] = Field(
        "standard", description="The adversarial loss."
    )
    size: Literal[32, 64, 128, 256] = Field(
        128, description="The size of a generated image, in px."
    )
    width: int = Field(32, ge=4, description="The channel count at the highest resolution.")
    steps: int = Field(8000, ge=1, description="The number of generator updates.")
    epochs: int | None = Field(None, ge=1, description="The number of epochs; overrides `steps`.")
    batch_size: int = Field(16, ge=2, description="The number of real images per step.")
    learning_rate: float = Field(3e-4, gt=0, description="Adam's learning rate, for both networks.")

    def count_steps(self, image_count: int) -> int:
        return math.ceil(self.epochs * image_count / self.batch_size) if self.epochs else self.steps

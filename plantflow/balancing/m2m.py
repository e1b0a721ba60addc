"""M2m, major-to-minor translation (Kim, Jeong and Shin, 2020)."""

from dataclasses import replace
from typing import cast

import numpy as np
from pydantic import Field

from plantflow.balancing.base import BaseOverSampler
from plantflow.models.balancing_result import BalancingResult, ImageSamples, Output
from plantflow.models.base import Model, NetworkModel
from plantflow.models.data import FitData
from plantflow.runtime.cost import Cost
from plantflow.runtime.registry import register


@register
class M2m(BaseOverSampler):
    """Late in training, perturbs majority images until a guide classifies them as a minority class.

    The guide is the same network, trained without balancing. If a translation is rejected, a real
    image of the minority class is repeated.
    """

    name = "m2m"
    produces = Output.IMAGES | Output.BATCH_HOOK
    begins: float = Field(0.8, ge=0, lt=1, description="The fraction of epochs before M2m starts.")
    steps: int = Field(10, ge=1, description="The number of gradient steps per translation.")
    step_size: float = Field(
        0.1, gt=0, description="The step's L2 norm at 32 px; scaled with the image size."
    )
    penalty: float = Field(
        0.5, ge=0, description="Lambda, the weight of the penalty on the source class's logit."
    )
    beta: float = Field(
        0.999,
        ge=0,
        lt=1,
        description="The acceptance probability is 1 − beta^(difference of class counts).",
    )
    confidence: float = Field(
        0.9, ge=0, le=1, description="Gamma, the guide's minimum probability for the target class."
    )

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        from plantflow.balancing.algorithms.translation import Translator

        parent_indices, _ = self.choose_parents(data)
        if not len(parent_indices):
            return BalancingResult()
        guide = cast(NetworkModel, model).fit_network(data, BalancingResult()).network
        return BalancingResult(
            ImageSamples.from_parents(data.train, parent_indices),
            batch_hook=Translator(self, guide, data.train.class_counts, parent_indices),
        )

    def estimate_cost(self, class_counts: np.ndarray, model: Model) -> Cost:
        image_count, sample_count = (
            class_counts.sum(),
            self.compute_sample_counts(class_counts).sum(),
        )
        guide_cost = model.estimate_cost(image_count, 0)
        attempt_count = sample_count * (1 - self.beta ** (class_counts.max() - class_counts.min()))
        # A step through two networks costs about as much as training on 1.5 images.
        extra_count = (1 - self.begins) * (sample_count + 1.5 * self.steps * attempt_count)
        memory = {"memory": 2 * guide_cost.memory, "gpu_memory": 2 * guide_cost.gpu_memory}
        return guide_cost + replace(model.estimate_cost(image_count, round(extra_count)), **memory)

"""One entry under `experiments` in params.yaml."""

from typing import Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from plantflow.balancing.base import BALANCERS, AnyBalancer
from plantflow.models.balancing_result import Output
from plantflow.models.base import AnyModel, Model
from plantflow.runtime.cost import Cost
from plantflow.runtime.options import Options


class Experiment(Options):
    """One combination of preprocessing, balancing and model."""

    preprocess: str = Field(description="The name of a chain under `preprocess`.")
    balance: AnyBalancer = Field(
        default_factory=lambda: BALANCERS.parse("none"),
        description="How rare classes are compensated for.",
    )
    model: AnyModel = Field(description="What is trained.")

    @field_validator("model")
    @classmethod
    def _check_compatibility(cls, model: Model, info: ValidationInfo) -> Model:
        if not (balancer := info.data.get("balance")):
            return model
        model = model.adapt_to_outputs(balancer.produces)
        if unused_outputs := balancer.produces & ~model.consumes:
            remedy = "Use {finetune: NETWORK} without a classifier, or another balancer."
            raise ValueError(
                f"the balancer {balancer.name} produces {balancer.produces.to_text()}, and this "
                f"model cannot use {unused_outputs.to_text()}. {remedy}"
            )
        return model

    @property
    def needs_synthesis(self) -> bool:
        """Whether the stage `synthesize` has anything to compute."""
        return bool(self.balance.produces & ~Output.SAMPLE_WEIGHT) or self.model.has_shared_work

    def resolve_config(self, image_size: int) -> Self:
        return self.model_copy(update={"model": self.model.resolve_config(image_size)})

    def estimate_cost(self, class_counts: np.ndarray) -> Cost:
        return self.balance.estimate_cost(class_counts, self.model)

"""Class weights."""

from plantflow.balancing.base import BaseOverSampler
from plantflow.models.balancing_result import BalancingResult, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.registry import register


@register
class ClassWeights(BaseOverSampler):
    """Adds no samples: an image of a small class gets a larger weight in the loss."""

    name = "class_weights"
    produces = Output.SAMPLE_WEIGHT

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        class_counts = data.train.class_counts
        class_weights = 1 + self.compute_sample_counts(class_counts) / class_counts
        return BalancingResult(sample_weight=class_weights[data.train.targets])

"""Random oversampling."""

from plantflow.balancing.base import BaseOverSampler
from plantflow.models.balancing_result import BalancingResult, ImageSamples, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.registry import register


@register
class RandomOverSampler(BaseOverSampler):
    """Repeats a small class's images in a random order, each as often as the others."""

    name = "oversample"
    produces = Output.IMAGES

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        parent_indices, _ = self.choose_parents(data)
        return BalancingResult(ImageSamples.from_parents(data.train, parent_indices))

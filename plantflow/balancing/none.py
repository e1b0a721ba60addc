"""The baseline."""

from plantflow.balancing.base import Balancer
from plantflow.models.balancing_result import BalancingResult
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.registry import register


@register
class NoBalancing(Balancer):
    """Trains on the images as they are."""

    name = "none"

    def balance(self, data: FitData, model: Model) -> BalancingResult:
        return BalancingResult()

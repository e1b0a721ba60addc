"""The contract of a balancer."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from plantflow.models.balancing_result import BalancingResult, Output
from plantflow.models.base import Model
from plantflow.models.data import FitData
from plantflow.runtime.cost import Cost
from plantflow.runtime.options import Method
from plantflow.runtime.registry import Registry


class Balancer(Method):
    """Compensates for rare classes, within one fold's training images.

    Attributes:
        produces: What `balance` may return. `configure` rejects a model that cannot consume it.
    """

    produces: ClassVar[Output] = Output.NONE

    @abstractmethod
    def balance(self, data: FitData, model: Model) -> BalancingResult:
        """Return the samples, weights or hook to train `model` with.

        The result must be determined by `data`, including `data.seed`. If there are samples, both
        `synthesize` and `train` call this, so keep slow work in `data.get_or_create_artifact`.
        """

    def estimate_cost(self, class_counts: np.ndarray, model: Model) -> Cost:
        """Of balancing and of fitting the model once."""
        return model.estimate_cost(class_counts.sum(), 0)


class BaseOverSampler(Balancer):
    """A balancer that raises each small class to a fraction of the largest."""

    share: float = Field(
        1, gt=0, le=1, description="Fill each class to this fraction of the largest."
    )
    cap: int | None = Field(None, ge=0, description="The most samples to add to one class.")

    def compute_sample_counts(self, class_counts: np.ndarray) -> np.ndarray:
        """Return the number of samples to add to each class, of shape (class_count,)."""
        return (round(self.share * class_counts.max()) - class_counts).clip(0, self.cap)

    def choose_parents(self, data: FitData) -> tuple[np.ndarray, np.ndarray]:
        """Cycle through each class's images in a random order.

        Return `parent_indices` and `repeat_counts`, both of shape (sample_count,): each sample's
        training image, and the number of earlier samples with that parent.
        """
        rng, train = np.random.default_rng(data.seed), data.train
        indicators = data.task.to_indicators(train.targets)
        parent_indices, repeat_counts = [], []
        for class_index, sample_count in enumerate(self.compute_sample_counts(train.class_counts)):
            members = rng.permutation(np.flatnonzero(indicators[:, class_index]))
            parent_indices.append(np.resize(members, sample_count))
            repeat_counts.append(np.arange(sample_count) // len(members))
        return np.concatenate(parent_indices), np.concatenate(repeat_counts)

    def estimate_cost(self, class_counts: np.ndarray, model: Model) -> Cost:
        sample_count = self.compute_sample_counts(class_counts).sum()
        return model.estimate_cost(
            class_counts.sum(), sample_count * (self.produces != Output.SAMPLE_WEIGHT)
        )


BALANCERS = Registry[Balancer]("balancer", Balancer)
AnyBalancer = Annotated[Balancer, BALANCERS]

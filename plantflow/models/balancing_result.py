"""What a balancer produces and a model consumes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.arrays import ImageSequence
from plantflow.models.data import ImageDataset
from plantflow.models.fitted import Featurizer

if TYPE_CHECKING:
    from torch import Generator, nn

    from plantflow.models.networks.batches import Batch


class Output(Flag):
    """The kinds of thing in a `BalancingResult`. Combine them with `|`."""

    NONE = 0
    SAMPLE_WEIGHT = auto()
    FEATURES = auto()
    IMAGES = auto()
    BATCH_HOOK = auto()

    def to_text(self) -> str:
        return " and ".join(str(kind.name).lower().replace("_", " ") for kind in self) or "nothing"


@dataclass(frozen=True, eq=False, kw_only=True)
class SyntheticSamples(ABC):
    """Samples that are added to the training images, and are never validated or tested on.

    Attributes:
        targets: Shape (sample_count,).
        parent_indices: Shape (sample_count,) or (sample_count, 2): the training images that each
            sample derives from. None if it derives from all, as a generated image does.
        details: Further columns for samples.parquet, each of shape (sample_count,).
    """

    kind: ClassVar[Output]
    targets: np.ndarray
    parent_indices: np.ndarray | None
    details: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def parent_matrix(self) -> np.ndarray:
        """`parent_indices` with shape (sample_count, parent_count), where that count may be 0."""
        if self.parent_indices is None:
            return np.empty((len(self), 0), int)
        return np.column_stack([self.parent_indices])

    @abstractmethod
    def compute_rows(
        self, featurizer: Featurizer, transformer: FeatureTransformer, train_rows: np.ndarray
    ) -> np.ndarray:
        """Return the classifier's input for the samples, given that for the training images."""

    def get_images(self) -> ImageSequence | None:
        return None

    def get_nearest_parents(self) -> np.ndarray | None:
        """Return the index of the training image that each sample is most like."""
        return None if self.parent_indices is None else self.parent_matrix[:, 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSamples(SyntheticSamples):
    """Samples as images, which every model can use."""

    kind = Output.IMAGES
    images: ImageSequence

    @classmethod
    def from_parents(cls, train: ImageDataset, parent_indices: np.ndarray) -> ImageSamples:
        """Return unchanged copies of training images."""
        parents = train[parent_indices]
        return cls(targets=parents.targets, parent_indices=parent_indices, images=parents.images)

    def compute_rows(
        self, featurizer: Featurizer, transformer: FeatureTransformer, train_rows: np.ndarray
    ) -> np.ndarray:
        return transformer.transform(featurizer.extract_features(self.images))

    def get_images(self) -> ImageSequence:
        return self.images


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureSamples(SyntheticSamples):
    """Samples as features of shape (sample_count, feature_count), before standardization."""

    kind = Output.FEATURES
    features: np.ndarray

    def compute_rows(
        self, featurizer: Featurizer, transformer: FeatureTransformer, train_rows: np.ndarray
    ) -> np.ndarray:
        return transformer.transform(self.features.astype(train_rows.dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class InterpolatedSamples(SyntheticSamples):
    """Samples whose features are w · first parent + (1 − w) · second parent."""

    kind = Output.FEATURES
    first_parent_weights: np.ndarray

    def compute_rows(
        self, featurizer: Featurizer, transformer: FeatureTransformer, train_rows: np.ndarray
    ) -> np.ndarray:
        from scipy import sparse

        weights = np.r_[self.first_parent_weights, 1 - self.first_parent_weights].astype(np.float32)
        coordinates = np.tile(np.arange(len(self)), 2), self.parent_matrix.T.ravel()
        return sparse.csr_array((weights, coordinates), (len(self), len(train_rows))) @ train_rows

    def get_nearest_parents(self) -> np.ndarray:
        return np.where(self.first_parent_weights >= 0.5, *self.parent_matrix.T)


class BatchHook(ABC):
    """Changes a network's training batches. Its state is saved in the network's checkpoints."""

    # For this fraction of its epochs, the network trains on the unbalanced images alone.
    start_fraction: float = 0

    @abstractmethod
    def __call__(self, batch: Batch, network: nn.Module, generator: Generator) -> None: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def list_attempts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """After training, return each attempted sample's target, parent and whether it was used."""

    @abstractmethod
    def get_examples(self) -> ImageSamples:
        """After training, return some accepted samples, to be measured and shown."""


@dataclass(frozen=True, eq=False)
class BalancingResult:
    """What training adds to the training images.

    Attributes:
        samples: Synthetic samples.
        sample_weight: Shape (image_count + sample_count,): weights in the loss.
        batch_hook: Called on each training batch of a network.
        cache_key: Set by plantflow. With the fit's data, it determines the rest.
    """

    samples: SyntheticSamples | None = None
    sample_weight: np.ndarray | None = None
    batch_hook: BatchHook | None = None
    cache_key: str = ""

    @property
    def outputs(self) -> Output:
        outputs = self.samples.kind if self.samples else Output.NONE
        outputs |= Output.NONE if self.sample_weight is None else Output.SAMPLE_WEIGHT
        return outputs | (Output.BATCH_HOOK if self.batch_hook else Output.NONE)

    def get_targets(self, train: ImageDataset) -> np.ndarray:
        """Return the targets of the training images, then those of the samples."""
        return (
            np.concatenate([train.targets, self.samples.targets]) if self.samples else train.targets
        )

    def get_groups(self, train: ImageDataset) -> np.ndarray:
        """Return group codes of shape (image_count + sample_count, 2), one for each parent.

        An image, or a sample with one parent, has the same code twice. A sample without parents
        has -1.
        """
        codes = train.table.group.factorize()[0]
        groups = [np.c_[codes, codes]]
        if self.samples:
            parents = self.samples.parent_matrix
            groups.append(
                codes[parents[:, [0, -1]]] if parents.size else np.full((len(parents), 2), -1)
            )
        return np.vstack(groups)

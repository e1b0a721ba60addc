"""The contract of a selector, and the transformation that selectors produce."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from plantflow.runtime.options import Method
from plantflow.runtime.registry import Registry


@dataclass(frozen=True, eq=False)
class FeatureTransformer:
    """Computes ((features[:, columns] − mean) / scale) @ projection.

    The field names are the array names in an exported model's reduction.npz.
    """

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    projection: np.ndarray | None = None

    @classmethod
    def fit_standardizer(cls, features: np.ndarray) -> FeatureTransformer:
        deviation = features.std(axis=0)
        scale = np.where(deviation > 1e-7, deviation, 1)
        return cls(np.arange(features.shape[1]), features.mean(axis=0), scale)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Map (row_count, feature_count) to the classifier's input, (row_count, output_count)."""
        features = features.take(self.columns, axis=1)
        features -= self.mean
        features /= self.scale
        return features if self.projection is None else features @ self.projection

    def backpropagate_gradient(self, gradient: np.ndarray, feature_count: int) -> np.ndarray:
        """Map a gradient of shape (output_count,) to one of shape (feature_count,)."""
        gradient = gradient if self.projection is None else self.projection @ gradient
        return np.bincount(self.columns, gradient / self.scale, feature_count)

    def select_columns(self, selection: np.ndarray) -> FeatureTransformer:
        """`selection` is a mask of, or indices into, `columns`."""
        return FeatureTransformer(
            self.columns[selection], self.mean[selection], self.scale[selection]
        )

    def add_projection(self, projection: np.ndarray) -> FeatureTransformer:
        return replace(self, projection=projection)

    def save(self, file: Path) -> None:
        np.savez(file, **{name: array for name, array in vars(self).items() if array is not None})

    @classmethod
    def load(cls, file: Path) -> FeatureTransformer:
        with np.load(file, allow_pickle=False) as arrays:
            return cls(**arrays)


@dataclass(frozen=True, eq=False)
class SelectionData:
    """The training images, as a selector sees them."""

    features: np.ndarray  # (image_count, feature_count)
    targets: np.ndarray  # (image_count,)
    groups: np.ndarray  # (image_count,)
    extractor_indices: np.ndarray  # (feature_count,): each column's index into `extractor_names`
    extractor_names: Sequence[str]
    seed: int


class Selector(Method):
    def check_position(self, extractor_names: Sequence[str], is_last: bool) -> None:
        """Raise ValueError if it cannot work with these extractors, or at this position."""

    @abstractmethod
    def select_features(
        self, transformer: FeatureTransformer, data: SelectionData
    ) -> FeatureTransformer:
        """Return a transformer with fewer outputs, or with the same in another order."""


SELECTORS = Registry[Selector]("selector", Selector)
AnySelector = Annotated[Selector, SELECTORS]

"""Checking that an exported model predicts what the fitted model does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plantflow.images.arrays import ImageSequence
from plantflow.models.fitted import EmbeddingModel
from plantflow.runtime.errors import UserError

_CLASSIFIER_TOLERANCE = 1e-3
# Standard deviations of a feature, for each unit of probability that `tolerance` allows.
_FEATURE_TOLERANCE_FACTOR = 3


@dataclass(frozen=True, eq=False)
class ReferenceOutputs:
    """What the fitted model computed for a few images, possibly on another machine's GPU."""

    ids: np.ndarray  # (image_count,)
    features: np.ndarray  # (image_count, feature_count)
    probabilities: np.ndarray  # (image_count, class_count)
    feature_scale: np.ndarray  # (feature_count,): the standard deviations over all images
    tolerance: float  # of a probability
    is_continuous: bool  # false for trees and neighbours, whose probabilities jump

    def save(self, file: Path) -> None:
        np.savez(file, **vars(self))

    @classmethod
    def load(cls, file: Path) -> ReferenceOutputs:
        with np.load(file, allow_pickle=False) as arrays:
            return cls(**arrays)

    def verify(self, model: EmbeddingModel, images: ImageSequence) -> None:
        """Raise UserError unless the exported `model` agrees on `images`, which `ids` names.

        Rounding can move a feature across a tree's threshold, and so change a probability by 1.
        For such a classifier, the features and the classifier are therefore compared separately.
        """
        probabilities, features = model.predict_with_embeddings(images)
        classifier_error = np.abs(
            model.classify_embeddings(self.features) - self.probabilities
        ).max()
        checks = {"classifier": (classifier_error, _CLASSIFIER_TOLERANCE)}
        if self.is_continuous:
            checks["probabilities"] = (
                np.abs(probabilities - self.probabilities).max(),
                self.tolerance,
            )
        else:
            errors = (features - self.features) / self.feature_scale
            limit = _FEATURE_TOLERANCE_FACTOR * self.tolerance
            checks["standardized features"] = np.sqrt(np.mean(errors**2)), limit
        for name, (error, limit) in checks.items():
            if not error <= limit:
                raise UserError(
                    f"The exported model differs from the fitted one in its {name}, by {error:.3g} "
                    f"where {limit:.3g} is allowed. Set int8 to false, or compute.device to 'cpu'."
                )

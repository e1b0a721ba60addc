"""The contract of a fitted model. Folds, the holdout and `predict` all predict through it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.images.heat_maps import compute_occlusion_map

if TYPE_CHECKING:
    from plantflow.features.base import Extractor
    from plantflow.features.networks.encoder import Encoder
    from plantflow.models.classifiers.base import Classifier
    from plantflow.preprocessing.base import Step

# The losses and scores of each epoch.
type TrainingHistory = Sequence[dict[str, float]]


@dataclass(frozen=True)
class SavedModel:
    """What model.json must record to load the files that a model wrote."""

    extractors: Sequence[Extractor]
    steps: Sequence[Step] = ()  # applied after the experiment's chain
    classifier: Classifier | None = None  # only one that loads its own files


@dataclass(frozen=True, eq=False)
class HeatMap:
    method: str
    values: np.ndarray  # a coarse grid over the whole image; positive values support the class


class FittedModel(ABC):
    # For a model that was selected on its validation images: their probabilities without that bias.
    validation_probabilities: np.ndarray | None = None

    @abstractmethod
    def predict_proba(self, images: ImageSequence) -> np.ndarray:
        """Map preprocessed images to uncalibrated probabilities, (image_count, class_count)."""

    @abstractmethod
    def save(self, model_directory: Path) -> SavedModel:
        """Write files from which prediction needs neither torch nor pickled code."""

    @property
    def history(self) -> TrainingHistory:
        return ()

    @property
    def is_continuous(self) -> bool:
        """False if rounding errors in its features can make a probability jump, as with trees."""
        return True

    def predict_with_embeddings(
        self, images: ImageSequence
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `predict_proba`, and from the same pass the embeddings if the model has any."""
        return self.predict_proba(images), None

    def compute_heat_map(self, image: ImageArray, class_index: int) -> HeatMap:
        """Occlusion works for any model. One with a faster method overrides this."""

        def compute_log_odds(images: ImageSequence) -> np.ndarray:
            probabilities = self.predict_proba(images).astype(float)
            others = np.delete(probabilities, class_index, axis=1).sum(axis=1)
            return np.log(probabilities[:, class_index] + 1e-30) - np.log(others + 1e-30)

        return HeatMap("occlusion", compute_occlusion_map(image, compute_log_odds))


class EmbeddingModel(FittedModel):
    """A model that predicts from one vector per image. Out-of-distribution detection needs one."""

    @abstractmethod
    def embed_images(self, images: ImageSequence) -> np.ndarray:
        """Return floats of shape (image_count, feature_count)."""

    @abstractmethod
    def classify_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return probabilities of shape (image_count, class_count)."""

    def predict_proba(self, images: ImageSequence) -> np.ndarray:
        return self.predict_with_embeddings(images)[0]

    def predict_with_embeddings(self, images: ImageSequence) -> tuple[np.ndarray, np.ndarray]:
        embeddings = self.embed_images(images)
        return self.classify_embeddings(embeddings), embeddings


class Featurizer(ABC):
    """Maps preprocessed images to features. Unlike an `Extractor`, it may be fitted to a fold."""

    history: TrainingHistory = ()

    @abstractmethod
    def extract_features(self, images: ImageSequence) -> np.ndarray:
        """Return float32 of shape (image_count, feature_count)."""

    @abstractmethod
    def save(self, model_directory: Path) -> SavedModel: ...

    def create_encoder(self) -> Encoder | None:
        """Return one differentiable network that gives all the features, if there is one."""
        return None

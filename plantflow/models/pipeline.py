"""The fitted model that chains a featurizer, a feature transformer and a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from plantflow.features.base import Extractor, extract_features
from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.models.classifiers.base import Classifier
from plantflow.models.classifiers.fitted import DenseClassifier, FittedClassifier, load_classifier
from plantflow.models.fitted import EmbeddingModel, Featurizer, HeatMap, SavedModel, TrainingHistory
from plantflow.runtime.parallel import map_in_threads

if TYPE_CHECKING:
    from plantflow.features.networks.encoder import Encoder

_TRANSFORMER_FILE = "reduction.npz"


class FrozenFeaturizer(Featurizer):
    """Concatenates the features of extractors."""

    def __init__(self, extractors: Sequence[Extractor]) -> None:
        self.extractors = extractors

    def extract_features(self, images: ImageSequence) -> np.ndarray:
        return extract_features(self.extractors, images)

    def save(self, model_directory: Path) -> SavedModel:
        return SavedModel([extractor.export(model_directory) for extractor in self.extractors])

    def create_encoder(self) -> Encoder | None:
        return self.extractors[0].create_encoder() if len(self.extractors) == 1 else None


class _LoadedFeaturizer(FrozenFeaturizer):
    """Loads its extractors once, since it is called for one image at a time."""

    def __init__(self, extractors: Sequence[Extractor]) -> None:
        super().__init__(extractors)
        self._functions = [extractor.load_function() for extractor in extractors]

    def extract_features(self, images: ImageSequence) -> np.ndarray:
        def extract(index: int) -> np.ndarray:
            image = images.get_image(index)
            return np.concatenate([function(image) for function in self._functions])

        return np.stack(list(map_in_threads(extract, range(len(images)))))


@dataclass(frozen=True, eq=False)
class FeaturePipeline(EmbeddingModel):
    featurizer: Featurizer
    transformer: FeatureTransformer
    classifier: FittedClassifier
    classifier_method: Classifier | None = None  # what fitted `classifier`
    validation_probabilities: np.ndarray | None = None

    def embed_images(self, images: ImageSequence) -> np.ndarray:
        return self.featurizer.extract_features(images)

    def classify_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        return self.classifier.predict_proba(self.transformer.transform(embeddings))

    @property
    def history(self) -> TrainingHistory:
        return self.featurizer.history

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.classifier, DenseClassifier)

    def compute_heat_map(self, image: ImageArray, class_index: int) -> HeatMap:
        """Use Grad-CAM if gradients reach from the class score back to one network."""
        classifier = self.classifier
        if not (
            isinstance(classifier, DenseClassifier)
            and (encoder := self.featurizer.create_encoder())
        ):
            return super().compute_heat_map(image, class_index)
        from plantflow.features.networks.grad_cam import compute_grad_cam

        features = self.embed_images(ImageSequence.from_arrays([image]))
        gradient = classifier.compute_gradient(self.transformer.transform(features)[0], class_index)
        gradient = self.transformer.backpropagate_gradient(gradient, features.shape[1])
        return HeatMap("Grad-CAM", compute_grad_cam(encoder, image, gradient))

    def save(self, model_directory: Path) -> SavedModel:
        self.transformer.save(model_directory / _TRANSFORMER_FILE)
        self.classifier.save(model_directory)
        saved_model, method = self.featurizer.save(model_directory), self.classifier_method
        return replace(saved_model, classifier=method if method and method.has_own_loader else None)

    @classmethod
    def load(cls, model_directory: Path, saved_model: SavedModel) -> Self:
        extractors = [
            extractor.bind_directory(model_directory) for extractor in saved_model.extractors
        ]
        method = saved_model.classifier
        return cls(
            _LoadedFeaturizer(extractors),
            FeatureTransformer.load(model_directory / _TRANSFORMER_FILE),
            method.load(model_directory) if method else load_classifier(model_directory),
        )

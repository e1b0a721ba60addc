"""Features of the lesions alone, segmented by symptom colors that are fitted to a fold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from plantflow.features.base import Extractor
from plantflow.images.arrays import ImageIdentity, ImageSequence
from plantflow.models.data import ImageDataset
from plantflow.models.fitted import SavedModel
from plantflow.models.pipeline import FrozenFeaturizer
from plantflow.preprocessing.lesions import DeltaE, fit_symptom_colors
from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.files import read_json, write_json
from plantflow.runtime.options import Options

_MAX_IMAGES_TO_FIT = 150


class LesionConfig(Options):
    """ΔE segmentation with fitted colors. To give the colors yourself, use the step `delta_e`."""

    colours: int = Field(8, ge=1, le=64, description="The number of symptom colors to fit.")
    tolerance: float = Field(12, gt=0, description="The largest ΔE that counts as such a color.")

    def fit_featurizer(
        self, extractors: Sequence[Extractor], train: ImageDataset
    ) -> LesionFeaturizer:
        def fit_colors(directory: Path) -> None:
            images = train.images[np.arange(len(train))[:_MAX_IMAGES_TO_FIT]]
            write_json(directory / "colors.json", fit_symptom_colors(images, self.colours))

        key = compute_cache_key(__name__, self.colours, train.compute_cache_key())
        colors = read_json(memo.get_or_compute("colors", key, fit_colors) / "colors.json")
        return LesionFeaturizer(extractors, DeltaE(colours=colors, tolerance=self.tolerance))


class LesionFeaturizer(FrozenFeaturizer):
    def __init__(self, extractors: Sequence[Extractor], segmentation: DeltaE) -> None:
        super().__init__(extractors)
        self.segmentation = segmentation

    def extract_features(self, images: ImageSequence) -> np.ndarray:
        identity = images.identity and ImageIdentity(
            images.identity.ids,
            compute_cache_key(__name__, images.identity.cache_key, self.segmentation),
        )
        lesions = ImageSequence(
            len(images), lambda i: self.segmentation(images.get_image(i)), identity
        )
        return super().extract_features(lesions)

    def save(self, model_directory: Path) -> SavedModel:
        return replace(super().save(model_directory), steps=[self.segmentation])

    def create_encoder(self) -> None:
        return None

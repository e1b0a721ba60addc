"""A classifier on features that are not trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from plantflow.features.base import AnyExtractor, Extractor, extract_features
from plantflow.features.selection.base import AnySelector, FeatureTransformer, SelectionData
from plantflow.models.balancing_result import BalancingResult, Output
from plantflow.models.base import CLASSIFIER_INPUTS, Model, fit_pipeline
from plantflow.models.classifiers.base import CLASSIFIERS, AnyClassifier
from plantflow.models.data import FitData
from plantflow.models.fitted import Featurizer, FittedModel
from plantflow.models.lesions import LesionConfig
from plantflow.models.pipeline import FrozenFeaturizer
from plantflow.runtime import memo
from plantflow.runtime.code_fingerprint import compute_cache_key
from plantflow.runtime.registry import register


@register
class FeatureModel(Model):
    """Features that are computed once, standardized per fold and passed to a classifier."""

    name = "features"
    features: tuple[AnyExtractor, ...] = Field(
        min_length=1, description="Extractors, concatenated."
    )
    lesions: LesionConfig | None = Field(
        None, description="Extract features of the lesions only, segmented by fitted colors."
    )
    select: tuple[AnySelector, ...] = Field((), description="Selectors, applied in order.")
    classifier: AnyClassifier = Field(
        default_factory=lambda: CLASSIFIERS.parse("logistic"), description="The classifier."
    )

    @model_validator(mode="after")
    def _check_selectors(self) -> Self:
        for position, selector in enumerate(self.select, 1):
            selector.check_position(self._extractor_names, is_last=position == len(self.select))
        return self

    @property
    def consumes(self) -> Output:
        return CLASSIFIER_INPUTS

    @property
    def stored_extractors(self) -> Sequence[Extractor]:
        return () if self.lesions else self.features

    @property
    def reference_extractors(self) -> Sequence[Extractor]:
        return self.features

    @property
    def tolerance(self) -> float:
        return max(extractor.tolerance for extractor in self.features)

    @property
    def has_shared_work(self) -> bool:
        return bool(self.select)

    def resolve_config(self, image_size: int) -> Self:
        features = tuple(extractor.resolve_config(image_size) for extractor in self.features)
        return self.model_copy(update={"features": features})

    def fit_featurizer(self, data: FitData) -> Featurizer:
        if self.lesions:
            return self.lesions.fit_featurizer(self.features, (data.inner_split or data).train)
        return FrozenFeaturizer(self.features)

    def run_shared_work(self, data: FitData) -> None:
        self._get_or_select_features(data)

    def fit(self, data: FitData, balancing: BalancingResult) -> FittedModel:
        featurizer, transformer = self.fit_featurizer(data), self._get_or_select_features(data)
        return fit_pipeline(self.classifier, featurizer, data, balancing, transformer)

    @property
    def _extractor_names(self) -> list[str]:
        return [extractor.name for extractor in self.features]

    def _get_or_select_features(self, data: FitData) -> FeatureTransformer | None:
        """Once per fold, for all experiments that differ only in their balancer or classifier."""
        if not self.select:
            return None
        data = data.inner_split or data

        def select_features(directory: Path) -> None:
            train = data.train
            features = self.fit_featurizer(data).extract_features(train.images)
            first_image = train.images[np.arange(1)]
            widths = [
                extract_features([extractor], first_image).shape[1] for extractor in self.features
            ]
            selection_data = SelectionData(
                features,
                train.targets,
                train.groups,
                np.arange(len(widths)).repeat(widths),
                self._extractor_names,
                data.seed,
            )
            transformer = FeatureTransformer.fit_standardizer(features)
            for selector in self.select:
                transformer = selector.select_features(transformer, selection_data)
            transformer.save(directory / "transformer.npz")

        extractors = [extractor.get_cache_inputs() for extractor in self.features]
        images = data.train.compute_cache_key(), data.train.groups.tolist(), data.seed
        key = compute_cache_key(__name__, extractors, self.lesions, self.select, images)
        directory = memo.get_or_compute("selections", key, select_features)
        return FeatureTransformer.load(directory / "transformer.npz")

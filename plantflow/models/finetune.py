"""A pretrained network, fine-tuned on the images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field

from plantflow.features.backbone import BackboneConfig
from plantflow.features.base import Extractor
from plantflow.features.pretrained import PretrainedExtractor
from plantflow.models.balancing_result import BalancingResult, Output
from plantflow.models.base import CLASSIFIER_INPUTS, NetworkModel, fit_pipeline
from plantflow.models.classifiers.base import CLASSIFIERS, AnyClassifier
from plantflow.models.data import FitData
from plantflow.models.finetune_config import FineTuneConfig
from plantflow.models.fitted import FittedModel
from plantflow.runtime.cost import Cost
from plantflow.runtime.registry import register

if TYPE_CHECKING:
    from plantflow.models.networks.classification import FineTunedFeaturizer

_NETWORK_INPUTS = Output.SAMPLE_WEIGHT | Output.IMAGES | Output.BATCH_HOOK


@register
class FineTuneModel(FineTuneConfig, NetworkModel):
    """Fine-tunes a timm network, and keeps the epoch with the lowest validation loss."""

    name = "finetune"
    classifier: AnyClassifier | None = Field(
        None,
        description="Fine-tune without balancing, then balance and fit this classifier on the "
        "network's features. `mlp` with SMOTE and its variants, if not given.",
    )

    @property
    def consumes(self) -> Output:
        return CLASSIFIER_INPUTS if self.classifier else _NETWORK_INPUTS

    @property
    def stored_extractors(self) -> Sequence[Extractor]:
        return ()

    @property
    def reference_extractors(self) -> Sequence[Extractor]:
        return [
            PretrainedExtractor(
                **{name: getattr(self, name) for name in BackboneConfig.model_fields}
            )
        ]

    @property
    def config(self) -> FineTuneConfig:
        return FineTuneConfig.model_validate(self.model_dump(exclude={"classifier"}))

    def adapt_to_outputs(self, outputs: Output) -> Self:
        if Output.FEATURES not in outputs or self.classifier:
            return self
        return self.model_copy(update={"classifier": CLASSIFIERS.parse("mlp")})

    def fit(self, data: FitData, balancing: BalancingResult) -> FittedModel:
        if self.classifier:
            return fit_pipeline(self.classifier, self.fit_featurizer(data), data, balancing)
        return self.fit_network(data, balancing).to_pipeline()

    def fit_network(self, data: FitData, balancing: BalancingResult) -> FineTunedFeaturizer:
        from plantflow.models.networks.training import fine_tune_network

        return fine_tune_network(self.config, data, balancing)

    def estimate_cost(self, image_count: int, sample_count: int) -> Cost:
        from plantflow.models.networks.cost import estimate_fine_tuning_cost

        total_count = image_count + (0 if self.classifier else sample_count)
        return estimate_fine_tuning_cost(self.config, total_count)

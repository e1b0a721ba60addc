"""The contract of a model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from plantflow.features.base import DEFAULT_TOLERANCE, Extractor
from plantflow.features.selection.base import FeatureTransformer
from plantflow.models.balancing_result import BalancingResult, Output
from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.data import FitData
from plantflow.models.fitted import Featurizer, FittedModel
from plantflow.models.pipeline import FeaturePipeline
from plantflow.runtime.cost import Cost
from plantflow.runtime.errors import format_unknown_name
from plantflow.runtime.options import Method
from plantflow.runtime.registry import Registry

if TYPE_CHECKING:
    from plantflow.models.networks.classification import FineTunedFeaturizer

# What `fit_pipeline` can use.
CLASSIFIER_INPUTS = Output.SAMPLE_WEIGHT | Output.FEATURES | Output.IMAGES


class Model(Method):
    """The `model` of an experiment. Its `name` is the key that selects it there."""

    @property
    @abstractmethod
    def consumes(self) -> Output:
        """The outputs of a balancer that `fit` can use."""

    @property
    @abstractmethod
    def stored_extractors(self) -> Sequence[Extractor]:
        """What the `features` stage computes for this model."""

    @property
    @abstractmethod
    def reference_extractors(self) -> Sequence[Extractor]:
        """Features that were not fitted to the images, in which synthetic images are measured."""

    @abstractmethod
    def resolve_config(self, image_size: int) -> Self:
        """Return a copy with every default looked up. Raise UserError if it cannot run."""

    @abstractmethod
    def fit_featurizer(self, data: FitData) -> Featurizer:
        """Return the features that the classifier, and so SMOTE, works on. Memoized if slow."""

    @abstractmethod
    def fit(self, data: FitData, balancing: BalancingResult) -> FittedModel: ...

    @property
    def refits_with_validation(self) -> bool:
        """Whether a fold refits it with the validation images, to score the test split."""
        return True

    @property
    def tolerance(self) -> float:
        """How far a probability may differ between machines, as between a GPU and a CPU."""
        return DEFAULT_TOLERANCE

    @property
    def has_shared_work(self) -> bool:
        """Whether `run_shared_work` does anything."""
        return False

    def run_shared_work(self, data: FitData) -> None:
        """Memoize what experiments share, so that `train` times the classifier alone."""

    def adapt_to_outputs(self, outputs: Output) -> Self:
        """Return a variant that consumes `outputs`, if its settings leave that open."""
        return self

    def estimate_cost(self, image_count: int, sample_count: int) -> Cost:
        """Of one fit, if that takes long."""
        return Cost()

    def to_spec(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class NetworkModel(Model):
    """A model that trains a network. Only such a model can consume a batch hook."""

    @abstractmethod
    def fit_network(self, data: FitData, balancing: BalancingResult) -> FineTunedFeaturizer: ...

    def fit_featurizer(self, data: FitData) -> Featurizer:
        return self.fit_network(data, BalancingResult())

    @property
    def refits_with_validation(self) -> bool:
        return False


def fit_pipeline(
    classifier: Classifier,
    featurizer: Featurizer,
    data: FitData,
    balancing: BalancingResult,
    transformer: FeatureTransformer | None = None,
) -> FeaturePipeline:
    """Fit `classifier` on the images and samples. Without a transformer, standardize them."""
    features = featurizer.extract_features(data.train.images)
    transformer = transformer or FeatureTransformer.fit_standardizer(features)
    rows = transformer.transform(features)
    if balancing.samples:
        rows = np.vstack([rows, balancing.samples.compute_rows(featurizer, transformer, rows)])
    feature_data = FeatureData(
        rows,
        balancing.get_targets(data.train),
        balancing.get_groups(data.train),
        balancing.sample_weight,
        data.task,
        data.seed,
        sample_count=len(rows) - len(features),
    )
    return FeaturePipeline(featurizer, transformer, classifier.fit(feature_data), classifier)


class _ModelRegistry(Registry[Model]):
    def parse(self, spec: Any) -> Model:
        """A model is spelt as its options, one of which has the model's name as its key."""
        if isinstance(spec, Model):
            return spec
        keys, classes = list(spec) if isinstance(spec, Mapping) else [], self.builtin_classes
        if len(names := [name for name in classes if name in keys]) == 1:
            return classes[names[0]].model_validate(spec)
        valid_keys = {key for model_class in classes.values() for key in model_class.list_keys()}
        if unknown_keys := [key for key in keys if key not in valid_keys]:
            raise ValueError(format_unknown_name("key", unknown_keys[0], valid_keys))
        raise ValueError("write either {features: [name]} or {finetune: name}")


MODELS = _ModelRegistry("model", Model)
AnyModel = Annotated[Model, MODELS]

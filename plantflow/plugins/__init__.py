"""What a plug-in imports. docs/architecture.md has an example, and `checks` tests a plug-in."""

from plantflow.balancing.base import Balancer, BaseOverSampler
from plantflow.features.base import Extractor
from plantflow.features.handcrafted import HandcraftedExtractor
from plantflow.features.selection.base import FeatureTransformer, SelectionData, Selector
from plantflow.images.arrays import ImageArray, ImageSequence
from plantflow.models.balancing_result import (
    BalancingResult,
    FeatureSamples,
    ImageSamples,
    InterpolatedSamples,
    Output,
)
from plantflow.models.base import Model
from plantflow.models.classifiers.base import Classifier, FeatureData, SklearnClassifier
from plantflow.models.classifiers.fitted import DenseClassifier, FittedClassifier, SklearnEstimator
from plantflow.models.data import FitData, ImageDataset
from plantflow.preprocessing.base import LeafNotFoundError, Step
from plantflow.runtime.registry import register

__all__ = [
    "Balancer",
    "BalancingResult",
    "BaseOverSampler",
    "Classifier",
    "DenseClassifier",
    "Extractor",
    "FeatureData",
    "FeatureSamples",
    "FeatureTransformer",
    "FitData",
    "FittedClassifier",
    "HandcraftedExtractor",
    "ImageArray",
    "ImageDataset",
    "ImageSamples",
    "ImageSequence",
    "InterpolatedSamples",
    "LeafNotFoundError",
    "Model",
    "Output",
    "SelectionData",
    "Selector",
    "SklearnClassifier",
    "SklearnEstimator",
    "Step",
    "register",
]

"""The contract of a classifier of features."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

from plantflow.models.classifiers.array_models import ArrayClassifier
from plantflow.models.classifiers.fitted import FittedClassifier, SklearnEstimator, load_classifier
from plantflow.runtime.options import Method
from plantflow.runtime.registry import Registry
from plantflow.tasks.base import Task


@dataclass(frozen=True, eq=False)
class FeatureData:
    """A classifier's input: a row for each training image, then one for each synthetic sample.

    Attributes:
        features: Standardized float32 of shape (row_count, feature_count).
        targets: Shape (row_count,). Every class has at least one row.
        groups: Integers of shape (row_count, 2): the groups of a sample's two parents, an image's
            own group twice, or -1 for a sample without parents. To leave a group out of a fit,
            leave out every row that has it in either column.
        sample_weight: Shape (row_count,), or None for equal weights.
        sample_count: The number of rows that are synthetic samples.
    """

    features: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    sample_weight: np.ndarray | None
    task: Task
    seed: int
    sample_count: int = 0

    @property
    def indicators(self) -> np.ndarray:
        """The targets as 0 or 1, of shape (row_count, class_count)."""
        return self.task.to_indicators(self.targets).astype(float)

    @property
    def image_count(self) -> int:
        return len(self.targets) - self.sample_count

    def get_weights(self) -> np.ndarray:
        """Return `sample_weight`, or ones if it is None."""
        return np.ones(len(self.targets)) if self.sample_weight is None else self.sample_weight


class Classifier(Method):
    """Subclass `SklearnClassifier` instead if scikit-learn can do the fitting."""

    @abstractmethod
    def fit(self, data: FeatureData) -> FittedClassifier:
        """Return a `DenseClassifier`, a `SklearnEstimator`, or an object that `load` can load."""

    def load(self, model_directory: Path) -> FittedClassifier:
        """Read what a fitted classifier's `save` wrote. Override it for a class of your own."""
        return load_classifier(model_directory)

    @property
    def has_own_loader(self) -> bool:
        return type(self).load is not Classifier.load


class SklearnClassifier(Classifier):
    # If set, the fitted estimator is converted to it, and an exported model needs no scikit-learn.
    array_class: ClassVar[type[ArrayClassifier] | None] = None

    @abstractmethod
    def create_estimator(self, data: FeatureData) -> Any:
        """Return an unfitted scikit-learn classifier."""

    def fit(self, data: FeatureData) -> FittedClassifier:
        estimator = self.fit_estimator(data)
        return (self.array_class.from_estimator if self.array_class else SklearnEstimator)(
            estimator
        )

    def fit_estimator(self, data: FeatureData) -> Any:
        from sklearn.utils.validation import has_fit_parameter

        estimator, weights = self.create_estimator(data), data.sample_weight
        if weights is None:
            return estimator.fit(data.features, data.targets)
        if has_fit_parameter(estimator, "sample_weight"):
            return estimator.fit(data.features, data.targets, sample_weight=weights)
        # Systematic resampling: each class's rows are repeated, or thinned, to its total weight.
        order = np.argsort(data.targets, kind="stable")
        indices = order.repeat(np.diff(np.ceil(weights[order].cumsum()), prepend=0).astype(int))
        return estimator.fit(data.features[indices], data.targets[indices])


CLASSIFIERS = Registry[Classifier]("classifier", Classifier)
AnyClassifier = Annotated[Classifier, CLASSIFIERS]

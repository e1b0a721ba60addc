"""Logistic regression."""

from pydantic import Field

from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.runtime.registry import register


@register
class Logistic(Classifier):
    """Multinomial logistic regression with an L2 penalty."""

    name = "logistic"
    c: float = Field(0.1, gt=0, description="The inverse regularization strength.")

    def fit(self, data: FeatureData) -> DenseClassifier:
        from sklearn.linear_model import LogisticRegression

        return DenseClassifier.from_linear_model(
            LogisticRegression(C=self.c, max_iter=1000).fit(
                data.features, data.targets, data.sample_weight
            )
        )

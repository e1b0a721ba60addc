"""Support vector machines."""

from typing import Any, Literal

from pydantic import Field

from plantflow.models.classifiers.array_models import KernelMachine
from plantflow.models.classifiers.base import FeatureData, SklearnClassifier
from plantflow.runtime.registry import register


@register
class Svm(SklearnClassifier):
    """A one-vs-one support vector machine."""

    name = "svm"
    array_class = KernelMachine
    presets = {
        **{f"{kernel}_svm": {"kernel": kernel} for kernel in ("linear", "quadratic", "cubic")},
        "medium_gaussian_svm": {},
        "coarse_gaussian_svm": {"scale": 4},
    }
    kernel: Literal["linear", "quadratic", "cubic", "gaussian"] = Field(
        "gaussian", description="The kernel."
    )
    scale: float = Field(
        1, gt=0, description="The kernel's scale, in square roots of the number of features."
    )
    c: float = Field(1, gt=0, description="The box constraint.")

    def create_estimator(self, data: FeatureData) -> Any:
        from sklearn.svm import SVC

        gamma = 1 / (self.scale**2 * data.features.shape[1])
        if self.kernel == "gaussian":
            return SVC(C=self.c, gamma=gamma)
        degree = ("linear", "quadratic", "cubic").index(self.kernel) + 1
        return SVC(C=self.c, kernel="poly", degree=degree, gamma=gamma, coef0=1)

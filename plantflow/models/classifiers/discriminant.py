"""The subspace discriminant ensemble."""

import numpy as np
from pydantic import Field

from plantflow.models.classifiers.base import Classifier, FeatureData
from plantflow.models.classifiers.fitted import DenseClassifier
from plantflow.runtime.registry import register


@register
class SubspaceDiscriminant(Classifier):
    """Linear discriminants on random feature subspaces (Ho, 1998), with their scores averaged."""

    name = "subspace_discriminant"
    learners: int = Field(30, ge=1, description="The number of discriminants.")
    share: float = Field(0.5, gt=0, le=1, description="The fraction of features per subspace.")
    shrinkage: float = Field(
        0.1, gt=0, le=1, description="The shrinkage of the covariance toward the identity."
    )

    def fit(self, data: FeatureData) -> DenseClassifier:
        from scipy.linalg import solve

        features, sample_weight = data.features, data.get_weights()
        class_membership = data.indicators.T * sample_weight / sample_weight.sum()
        priors = class_membership.sum(axis=1)
        means = (class_membership @ features / priors[:, None]).astype(np.float32)
        # One pooled covariance serves all learners, where scikit-learn would compute one for each.
        sqrt_weights = np.sqrt(sample_weight / sample_weight.sum())[:, None].astype(np.float32)
        residuals = (features - means[data.targets]) * sqrt_weights
        covariance = (1 - self.shrinkage) * (residuals.T @ residuals)
        covariance[np.diag_indices_from(covariance)] += self.shrinkage

        rng, coef = np.random.default_rng(data.seed), np.zeros_like(means.T)
        for _ in range(self.learners):
            columns = np.sort(rng.permutation(len(coef))[: max(1, round(self.share * len(coef)))])
            coef[columns] += solve(
                covariance[np.ix_(columns, columns)], means.T[columns], assume_a="pos"
            )
        coef /= self.learners
        return DenseClassifier([coef], [np.log(priors) - (means * coef.T).sum(axis=1) / 2])

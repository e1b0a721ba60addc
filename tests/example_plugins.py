"""Plug-ins of each kind but the step, which the manual has."""

from pathlib import Path

OTHER_KINDS_SOURCE = """
import numpy as np

from plantflow.plugins import (
    BalancingResult, BaseOverSampler, Classifier, FeatureSamples, HandcraftedExtractor, Output,
    register,
)


@register
class Percentiles(HandcraftedExtractor):
    name = "percentiles"

    def extract_features(self, image):
        return np.percentile(image, [1, 50, 99], axis=(0, 1)).ravel()


@register
class Jitter(BaseOverSampler):
    name = "jitter"
    produces = Output.FEATURES

    def balance(self, data, model):
        indices, _ = self.choose_parents(data)
        features = model.fit_featurizer(data).extract_features(data.train.images[indices])
        features = features * np.random.default_rng(data.seed).normal(1, 0.01, features.shape)
        targets = data.train.targets[indices]
        return BalancingResult(
            FeatureSamples(targets=targets, parent_indices=indices, features=features)
        )


class FittedCentroids:
    def __init__(self, centroids):
        self.centroids = centroids

    def predict_proba(self, features):
        similarities = 1 / (1e-6 + np.square(features[:, None] - self.centroids).sum(axis=2))
        return similarities / similarities.sum(axis=1, keepdims=True)

    def save(self, directory):
        np.save(directory / "centroids.npy", self.centroids)


@register
class Centroids(Classifier):
    name = "centroids"

    def fit(self, data):
        return FittedCentroids((data.indicators / data.indicators.sum(axis=0)).T @ data.features)

    def load(self, directory):
        return FittedCentroids(np.load(directory / "centroids.npy"))
"""
OTHER_KINDS_EXPERIMENT = {
    "preprocess": "raw",
    "balance": "jitter",
    "model": {"features": ["percentiles"], "classifier": "centroids"},
}


def write_plugin(source, name="gamma.py", project_directory="."):
    file = Path(project_directory, "plugins", name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(source)
    return file

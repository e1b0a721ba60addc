"""Quality metrics of synthetic samples, with validation images as the baseline."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from plantflow.evaluation.sample_table import SHEETS_DIRECTORY
from plantflow.features.selection.base import FeatureTransformer
from plantflow.images.arrays import ImageSequence
from plantflow.images.contact_sheets import encode_jpeg, make_contact_sheet
from plantflow.models.balancing_result import SyntheticSamples
from plantflow.models.base import Model
from plantflow.models.data import FitData, ImageDataset
from plantflow.models.fitted import Featurizer
from plantflow.models.pipeline import FrozenFeaturizer

QUALITY_FILE = "quality.parquet"

_SAMPLES_PER_CLASS = 100
_IMAGES_PER_CLASS = 300
# The duplicate threshold, as a fraction of the real images' median nearest-neighbor distance.
_DUPLICATE_DISTANCE_FRACTION = 0.5
_SHEET_COLUMNS, _SHEET_CLASSES, _SHEET_CELL_SIZE = 8, 4, 112


def write_quality_report(
    data: FitData, model: Model, samples: SyntheticSamples, output_directory: Path
) -> None:
    """Write the quality table and, for image samples, a contact sheet per class."""
    train, parent_indices = data.train, samples.get_nearest_parents()
    sample_indices = _select_first_per_class(samples.targets, _SAMPLES_PER_CLASS)
    real_indices = _select_first_per_class(train.targets, _IMAGES_PER_CLASS)
    if parent_indices is not None:
        real_indices = np.union1d(real_indices, parent_indices[sample_indices])
    featurizer: Featurizer
    if images := samples.get_images():
        _write_contact_sheets(train, images, samples.targets, output_directory / SHEETS_DIRECTORY)
        featurizer = FrozenFeaturizer(model.reference_extractors)
        sample_features = featurizer.extract_features(images[sample_indices])
        real_features = featurizer.extract_features(train.images[real_indices])
    else:
        featurizer = model.fit_featurizer(data)
        features = featurizer.extract_features(train.images)
        identity = FeatureTransformer(np.arange(features.shape[1]), np.zeros(1), np.ones(1))
        sample_features = samples.compute_rows(featurizer, identity, features)[sample_indices]
        real_features = features[real_indices]

    evaluator = SampleEvaluator(
        real_features, train.targets[real_indices], train.groups[real_indices]
    )
    groups = (
        sample_indices.astype(str)
        if parent_indices is None
        else train.groups[parent_indices[sample_indices]]
    )
    tables = {
        "synthetic": evaluator.compute_metrics(
            sample_features, samples.targets[sample_indices], groups
        )
    }
    if validation := data.validation:
        validation = validation[_select_first_per_class(validation.targets, _SAMPLES_PER_CLASS)]
        features = featurizer.extract_features(validation.images)
        tables["real"] = evaluator.compute_metrics(features, validation.targets, validation.groups)
    table = pd.concat(tables, names=["kind", "label"]).reset_index()
    table = table[table.label.isin(samples.targets)].sort_values(["label", "kind"])
    table["label"] = data.task.decode_targets(table.label.to_numpy())
    table.to_parquet(output_directory / QUALITY_FILE)


class SampleEvaluator:
    """Compares samples with the real training images that it is fitted on."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
        self.scaler = StandardScaler().fit(features)
        self.features, self.labels, self.groups = self.scaler.transform(features), labels, groups
        self.classifier = _create_classifier().fit(self.features, labels)
        distances = pairwise_distances(self.features[:3000])
        distances[groups[:3000, None] == groups[:3000]] = np.inf
        self.duplicate_threshold = _DUPLICATE_DISTANCE_FRACTION * np.median(distances.min(axis=1))

    def compute_metrics(
        self, features: np.ndarray, labels: np.ndarray, parent_groups: np.ndarray
    ) -> pd.DataFrame:
        """Return one row of metrics per class. `parent_groups` has each sample's parent's group."""
        features = self.scaler.transform(features)
        table = {}
        for label in np.unique(labels):
            samples, real = features[labels == label], self.features[self.labels == label]
            is_duplicate = pairwise_distances(samples) < self.duplicate_threshold
            nearest_distances = pairwise_distances(samples, self.features).min(axis=1)
            is_earlier = np.tri(len(samples), k=-1, dtype=bool)
            groups = np.r_[self.groups[self.labels == label], parent_groups[labels == label]]
            table[label] = {
                "measured": len(samples),
                "distance": _compute_energy_distance(samples, real),
                "recognised": np.mean(self.classifier.predict(samples) == label),
                "repeated": (is_duplicate & is_earlier).any(axis=1).mean(),
                "copied": np.mean(nearest_distances < self.duplicate_threshold),
                "told_apart": _compute_two_sample_auc(samples, real, groups.astype(str)),
            }
        return pd.DataFrame.from_dict(table, orient="index")


def _create_classifier() -> LogisticRegression:
    return LogisticRegression(C=0.1, class_weight="balanced", max_iter=300)


def _compute_energy_distance(samples: np.ndarray, real: np.ndarray) -> float:
    """Return the unbiased energy distance divided by 2·E‖x − y‖: near 0 for one distribution.

    That is 1 − (E‖x − x'‖ + E‖y − y'‖) / (2·E‖x − y‖), at most 1 (Székely and Rizzo, 2013).
    """
    if min(len(samples), len(real)) < 2:
        return np.nan
    within_distances = [
        pairwise_distances(features).sum() / len(features) / (len(features) - 1)
        for features in (samples, real)
    ]
    return 1 - np.mean(within_distances) / max(pairwise_distances(samples, real).mean(), 1e-12)


def _compute_two_sample_auc(samples: np.ndarray, real: np.ndarray, groups: np.ndarray) -> float:
    """Return the cross-validated AUC of a classifier two-sample test. The chance level is 0.5."""
    is_synthetic = np.arange(len(groups)) >= len(real)
    if min(len(set(groups[is_synthetic])), len(set(groups[~is_synthetic]))) < 3:
        return np.nan
    folds = StratifiedGroupKFold(3)
    scores = cross_val_predict(
        _create_classifier(),
        np.vstack([real, samples]),
        is_synthetic,
        groups=groups,
        cv=folds,
        method="predict_proba",
    )
    return roc_auc_score(is_synthetic, scores[:, 1])


def _select_first_per_class(labels: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(pd.Series(labels).groupby(labels).cumcount() < count)


def _write_contact_sheets(
    train: ImageDataset, sample_images: ImageSequence, labels: np.ndarray, directory: Path
) -> None:
    directory.mkdir()
    for label in sorted(np.unique(labels), key=lambda c: train.class_counts[c])[:_SHEET_CLASSES]:
        image_rows = [
            images[np.flatnonzero(targets == label)[:_SHEET_COLUMNS]]
            for images, targets in ((train.images, train.targets), (sample_images, labels))
        ]
        (directory / f"{label}.jpg").write_bytes(
            encode_jpeg(make_contact_sheet(image_rows, _SHEET_CELL_SIZE))
        )

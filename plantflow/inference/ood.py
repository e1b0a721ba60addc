"""Out-of-distribution detection: whether an image is like the training images at all."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plantflow.models.classifiers.array_models import compute_squared_distances

_OOD_FILE = "familiar.npz"
_MAX_REFERENCES, _MAX_FITTED_IMAGES = 1500, 4500
# In robust standard deviations of the log distance, from a class's median.
_THRESHOLD_DEVIATIONS, _OUTLIER_DEVIATIONS = 3.5, 5
_MIN_DEVIATION = 0.1
# Outliers are found by their third-nearest reference, so that a few cannot hide one another.
_OUTLIER_NEIGHBOR_RANK = 3


@dataclass(frozen=True, eq=False)
class OodDetector:
    """Thresholds min_r ‖(x − mean) / scale − r‖² over references r (Sun et al., 2022, k = 1)."""

    mean: np.ndarray
    scale: np.ndarray
    references: np.ndarray
    threshold: float

    @classmethod
    def fit(cls, embeddings: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> OodDetector:
        """Fit on each image's distance to the other groups, which is that of a new image.

        Outliers, such as a misfiled landscape, are dropped first. The threshold lies above the
        distances of the class that has the largest, which is usually the rarest.
        """
        # Round robin over the strata, so that a rare class keeps all its images.
        ranks = np.empty(len(strata))
        for stratum in np.unique(strata):
            ranks[strata == stratum] = np.arange(np.count_nonzero(strata == stratum))
        order = np.argsort(ranks, kind="stable")[:_MAX_FITTED_IMAGES]
        embeddings, strata, groups = embeddings[order], strata[order], groups[order]

        detector, distances = cls._fit_references(embeddings, groups)
        if not np.isfinite(distances[:, 0]).all():  # there is only one group
            return detector
        outlier_distances = np.where(np.isfinite(distances), distances, -np.inf).max(axis=1)
        medians, deviation = _summarize_strata(outlier_distances, strata)
        is_inlier = outlier_distances <= medians + _OUTLIER_DEVIATIONS * deviation
        if not is_inlier.all() and len(set(groups[is_inlier])) > 1:
            detector, distances = cls._fit_references(embeddings[is_inlier], groups[is_inlier])
            strata = strata[is_inlier]
        medians, deviation = _summarize_strata(distances[:, 0], strata)
        threshold = np.exp(medians.max() + _THRESHOLD_DEVIATIONS * deviation)
        return replace(detector, threshold=float(threshold))

    @classmethod
    def _fit_references(
        cls, embeddings: np.ndarray, groups: np.ndarray
    ) -> tuple[OodDetector, np.ndarray]:
        """Return a detector with no threshold, and the least log distances to other groups."""
        deviation = embeddings.std(axis=0)
        # The floor keeps a nearly constant feature from dominating the distance.
        mean, scale = embeddings.mean(axis=0), deviation + 0.1 * np.median(deviation) + 1e-6
        rows = (embeddings - mean) / scale
        references = rows[:_MAX_REFERENCES].astype(np.float16).astype(np.float32)
        distances = compute_squared_distances(rows, references)
        codes = np.unique(groups, return_inverse=True)[1]
        distances[codes[:, None] == codes[:_MAX_REFERENCES]] = np.inf
        least_distances = np.sort(distances, axis=1)[:, :_OUTLIER_NEIGHBOR_RANK]
        return cls(mean, scale, references, np.inf), np.log(least_distances.clip(1e-6))

    def is_in_distribution(self, embeddings: np.ndarray) -> np.ndarray:
        """Map (image_count, feature_count) to booleans of shape (image_count,)."""
        rows = (embeddings - self.mean) / self.scale
        return compute_squared_distances(rows, self.references).min(axis=1) <= self.threshold

    def save(self, model_directory: Path) -> None:
        arrays = {
            "mean": self.mean,
            "scale": self.scale,
            "half": self.references.astype(np.float16),
        }
        np.savez(model_directory / _OOD_FILE, limit=self.threshold, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, model_directory: Path) -> OodDetector:
        with np.load(model_directory / _OOD_FILE, allow_pickle=False) as arrays:
            references = arrays["half"].astype(np.float32)
            return cls(arrays["mean"], arrays["scale"], references, arrays["limit"].item())


def _summarize_strata(values: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the median of each value's stratum, and a standard deviation from the pooled MAD."""
    medians = np.empty(len(values))
    for stratum in np.unique(strata):
        medians[strata == stratum] = np.median(values[strata == stratum])
    return medians, max(1.4826 * float(np.median(np.abs(values - medians))), _MIN_DEVIATION)

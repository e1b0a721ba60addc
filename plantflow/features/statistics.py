"""Statistics of the gray levels and of their co-occurrence matrix."""

import cv2
import numpy as np

from plantflow.features.handcrafted import HandcraftedExtractor, compute_histogram, compute_moments
from plantflow.images.arrays import ImageArray
from plantflow.runtime.registry import register

_LEVEL_COUNT = 8


@register
class Statistics(HandcraftedExtractor):
    """14 statistics of the grayscale image.

    Mean, standard deviation, variance, skewness, kurtosis, median, entropy, RMS and smoothness;
    then energy, contrast, correlation, homogeneity and inverse difference moment of horizontal
    neighbors at eight levels.
    """

    name = "statistics"

    def extract_features(self, image: ImageArray) -> np.ndarray:
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        histogram = compute_histogram(gray)
        mean, _, variance, *_ = moments = compute_moments(histogram)
        median = np.searchsorted(histogram.cumsum(), 0.5) / 255
        entropy = -histogram[histogram > 0] @ np.log2(histogram[histogram > 0])
        rms, smoothness = np.sqrt(mean**2 + variance), 1 - 1 / (1 + variance)
        return np.r_[moments, median, entropy, rms, smoothness, _compute_glcm_features(gray)]


def _compute_glcm_features(gray: np.ndarray) -> list[float]:
    """Return five statistics of the gray-level co-occurrence matrix (Haralick et al., 1973)."""
    quantized = gray // (256 // _LEVEL_COUNT)
    glcm = compute_histogram(quantized[:, :-1] * _LEVEL_COUNT + quantized[:, 1:])[: _LEVEL_COUNT**2]
    left, right = np.divmod(np.arange(_LEVEL_COUNT**2), _LEVEL_COUNT)
    difference = np.abs(left - right)
    left, right = left - glcm @ left, right - glcm @ right
    std_product = np.sqrt((glcm @ left**2) * (glcm @ right**2))
    correlation = glcm @ (left * right) / std_product if std_product > 1e-9 else 1
    homogeneities = glcm @ (1 / (1 + difference)), glcm @ (1 / (1 + difference**2))
    return [glcm @ glcm, glcm @ difference**2, correlation, *homogeneities]

"""The base class of extractors that are a formula, and the statistics that they share."""

from abc import abstractmethod

import cv2
import numpy as np

from plantflow.features.base import ExtractFunction, Extractor
from plantflow.images.arrays import ImageArray


class HandcraftedExtractor(Extractor):
    """An extractor with nothing to load."""

    @abstractmethod
    def extract_features(self, image: ImageArray) -> np.ndarray:
        """Map RGB bytes of shape (height, width, 3) to numbers of shape (feature_count,)."""

    def load_function(self) -> ExtractFunction:
        return lambda image: np.asarray(self.extract_features(image), np.float32)


def compute_histogram(channel: np.ndarray) -> np.ndarray:
    """Return the fraction of pixels at each of the 256 levels."""
    return cv2.calcHist([channel], [0], None, [256], [0, 256]).ravel().astype(float) / channel.size


def compute_moments(histogram: np.ndarray) -> np.ndarray:
    """Return the mean, standard deviation, variance, skewness and kurtosis of levels from 0 to 1.

    With central moments m_k, skewness is m_3 / m_2^1.5 and kurtosis is m_4 / m_2².
    """
    levels = np.linspace(0, 1, len(histogram))
    mean = histogram @ levels
    variance, third, fourth = (histogram @ (levels - mean) ** power for power in (2, 3, 4))
    shape = (third / variance**1.5, fourth / variance**2) if variance > 1e-12 else (0, 0)
    return np.array([mean, np.sqrt(variance), variance, *shape])

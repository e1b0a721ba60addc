"""Grayscale conversion and denoising, as in the wavelet-Bayes paper."""

import cv2
import numpy as np
from pydantic import Field

from plantflow.images.arrays import ImageArray
from plantflow.preprocessing.base import Step
from plantflow.runtime.registry import register

_GRAY_WEIGHTS = np.array([[0.333, 0.5, 0.1666]] * 3)
_MAD_OF_NORMAL = 0.6745


@register
class Grayscale(Step):
    """0.333 R + 0.5 G + 0.1666 B, in all three channels."""

    name = "grey"

    def __call__(self, image: ImageArray) -> ImageArray:
        return cv2.transform(image, _GRAY_WEIGHTS)


@register
class Denoise(Step):
    """Soft-thresholds the details of a Haar wavelet transform at the universal threshold."""

    name = "denoise"
    levels: int = Field(3, ge=1, le=5, description="Levels of the transform.")

    def __call__(self, image: ImageArray) -> ImageArray:
        red, *others = channels = cv2.split(image)
        if all(np.array_equal(red, other) for other in others):
            return cv2.merge([self._denoise_channel(red)] * 3)
        return cv2.merge([self._denoise_channel(channel) for channel in channels])

    def _denoise_channel(self, channel: np.ndarray) -> np.ndarray:
        """Apply VisuShrink (Donoho and Johnstone, 1994), with the threshold sigma √(2 ln n)."""
        import pywt

        approximation, *details = pywt.wavedec2(
            channel.astype(np.float32), "haar", level=self.levels
        )
        finest = np.abs(details[-1][2])
        if not (finest > 1e-3).any():
            return channel
        sigma = np.median(finest[finest > 1e-3]) / _MAD_OF_NORMAL
        threshold = sigma * np.sqrt(2 * np.log(channel.size))
        thresholded = [
            tuple(band - band.clip(-threshold, threshold) for band in level) for level in details
        ]
        result = pywt.waverec2([approximation, *thresholded], "haar")[
            : channel.shape[0], : channel.shape[1]
        ]
        return result.round().clip(0, 255).astype(np.uint8)

"""Sharpening."""

import cv2
import numpy as np
from pydantic import Field

from plantflow.images.arrays import ImageArray
from plantflow.preprocessing.base import Step
from plantflow.runtime.registry import register

_SMOOTHING_KERNEL = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_IDENTITY_KERNEL = np.pad(np.ones((1, 1), np.float32), 1)


@register
class Sharpen(Step):
    """Computes smoothed + factor × (image − smoothed), as Pillow's `Sharpness` does."""

    name = "sharpen"
    factor: float = Field(4, ge=0, description="1 is the identity; a larger value sharpens.")

    def __call__(self, image: ImageArray) -> ImageArray:
        return cv2.filter2D(
            image, -1, _SMOOTHING_KERNEL + self.factor * (_IDENTITY_KERNEL - _SMOOTHING_KERNEL)
        )

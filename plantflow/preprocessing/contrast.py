"""Histogram equalization of the CIELAB lightness only, which preserves lesion colors."""

from collections.abc import Callable

import cv2
import numpy as np
from pydantic import Field

from plantflow.images.arrays import ImageArray
from plantflow.preprocessing.base import Step
from plantflow.runtime.registry import register


def _transform_lightness(
    image: ImageArray, transform: Callable[[np.ndarray], np.ndarray]
) -> ImageArray:
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    lab[..., 0] = transform(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)


@register
class Clahe(Step):
    """Contrast-limited adaptive histogram equalisation of the lightness."""

    name = "clahe"
    clip: float = Field(2, gt=0, description="Limit on a histogram bin, in mean bin heights.")
    grid: int = Field(10, ge=1, le=64, description="Tiles along each axis.")

    def __call__(self, image: ImageArray) -> ImageArray:
        return _transform_lightness(image, cv2.createCLAHE(self.clip, (self.grid, self.grid)).apply)


@register
class Ahe(Step):
    """Adaptive histogram equalisation of the lightness: CLAHE with no clip limit."""

    name = "ahe"
    grid: int = Field(10, ge=1, le=64, description="Tiles along each axis.")

    def __call__(self, image: ImageArray) -> ImageArray:
        return _transform_lightness(image, cv2.createCLAHE(0, (self.grid, self.grid)).apply)


@register
class Equalize(Step):
    """Histogram equalisation of the whole image's lightness."""

    name = "equalise"

    def __call__(self, image: ImageArray) -> ImageArray:
        return _transform_lightness(image, cv2.equalizeHist)

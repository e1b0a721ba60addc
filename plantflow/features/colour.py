"""Color histograms."""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from plantflow.features.handcrafted import HandcraftedExtractor, compute_histogram, compute_moments
from plantflow.images.arrays import ImageArray
from plantflow.runtime.registry import register

_CONVERSIONS = {"hsv": cv2.COLOR_RGB2HSV_FULL, "lab": cv2.COLOR_RGB2Lab}

ColorSpace = Literal["rgb", "hsv", "lab"]


@register
class ColorHistogram(HandcraftedExtractor):
    """A histogram of 256 bins for each channel of each color space."""

    name = "colour"
    presets = {
        f"{space}_histogram": {"spaces": [space], "moments": False} for space in ("rgb", "hsv")
    }
    spaces: tuple[ColorSpace, ...] = Field(
        ("rgb", "hsv", "lab"), min_length=1, description="Any of rgb, hsv and lab."
    )
    channels: tuple[Literal[0, 1, 2], ...] = Field(
        (0, 1, 2), min_length=1, description="The zero-based channel indices in each color space."
    )
    moments: bool = Field(True, description="Add mean, deviation, variance, skewness and kurtosis.")

    def extract_features(self, image: ImageArray) -> np.ndarray:
        blocks = []
        for space in self.spaces:
            converted = image if space == "rgb" else cv2.cvtColor(image, _CONVERSIONS[space])
            for channel in self.channels:
                histogram = compute_histogram(cv2.extractChannel(converted, channel))
                blocks += [histogram, compute_moments(histogram)] if self.moments else [histogram]
        return np.concatenate(blocks)

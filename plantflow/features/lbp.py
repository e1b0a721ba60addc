"""Local binary patterns of each pixel's eight neighbors (Ojala et al., 2002)."""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from plantflow.features.handcrafted import HandcraftedExtractor, compute_histogram
from plantflow.images.arrays import ImageArray
from plantflow.runtime.registry import register

_NEIGHBOR_OFFSETS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_CODES = np.arange(256, dtype=np.uint8)
_IS_UNIFORM = np.bitwise_count(_CODES ^ (_CODES << 1 | _CODES >> 7)) <= 2


def compute_lbp_codes(channel: np.ndarray) -> np.ndarray:
    """Return codes of shape (height − 2, width − 2).

    Bit n is set if the nth neighbor, clockwise from the top left, is at least the center's value.
    """
    center = channel[1:-1, 1:-1]
    height, width = center.shape
    codes = np.zeros_like(center)
    for bit, (y, x) in enumerate(_NEIGHBOR_OFFSETS):
        is_set = channel[y : y + height, x : x + width] >= center
        codes |= is_set.view(np.uint8) * np.uint8(1 << bit)
    return codes


@register
class UniformLbp(HandcraftedExtractor):
    """59 bins of the grayscale image: one for each uniform pattern, and one for all others."""

    name = "uniform_lbp"

    def extract_features(self, image: ImageArray) -> np.ndarray:
        histogram = compute_histogram(compute_lbp_codes(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)))
        return np.r_[histogram[_IS_UNIFORM], histogram[~_IS_UNIFORM].sum()]


@register
class ChannelLbp(HandcraftedExtractor):
    """256 bins for each RGB channel."""

    name = "channel_lbp"
    channels: tuple[Literal[0, 1, 2], ...] = Field(
        (0, 1, 2), min_length=1, description="The channel indices: 0 is red, 1 green and 2 blue."
    )

    def extract_features(self, image: ImageArray) -> np.ndarray:
        planes = (cv2.extractChannel(image, channel) for channel in self.channels)
        return np.concatenate([compute_histogram(compute_lbp_codes(plane)) for plane in planes])

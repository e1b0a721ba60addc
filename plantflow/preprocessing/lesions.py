"""Lesion segmentation by hue, and by the color difference ΔE in CIELAB."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from plantflow.images.arrays import ImageArray
from plantflow.preprocessing.base import LeafNotFoundError, Step
from plantflow.preprocessing.masks import compute_leaf_mask
from plantflow.runtime.registry import register

HexColor = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]

_MIN_HUE_SHIFT, _MAX_HUE_THRESHOLD = 8, 22  # degrees from the leaf's hue toward red
_PIXELS_PER_IMAGE = 200


def _convert_to_lab(image: ImageArray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


@register
class DeltaE(Step):
    """Sets to black each pixel whose CIE76 ΔE from all `colours` exceeds `tolerance`."""

    name = "delta_e"
    colours: tuple[HexColor, ...] = Field(
        ("#c8902a", "#7a4a28", "#3c2818"), min_length=1, description="Symptom colours, in quotes."
    )
    tolerance: float = Field(15, gt=0, description="The largest ΔE that counts as that colour.")

    def __call__(self, image: ImageArray) -> ImageArray:
        red, green, blue = cv2.split(image >> 2)
        cells = red.astype(np.int32) << 12 | green.astype(np.int32) << 6 | blue
        mask = _build_lookup_table(self.colours, self.tolerance).take(cells)
        return cv2.bitwise_and(image, image, mask=mask)


@lru_cache(maxsize=64)
def _build_lookup_table(colors: tuple[str, ...], tolerance: float) -> np.ndarray:
    """Return a mask of shape (64³,): the RGB cells centered within `tolerance` of a color."""
    cells = _convert_to_lab(np.mgrid[:64, :64, :64].reshape(3, 1, -1).T * 4 + 1.5)
    symptom_colors = _convert_to_lab(
        np.array([[list(bytes.fromhex(color[1:])) for color in colors]])
    )
    squared_distances = np.square(cells - symptom_colors).sum(axis=2).min(axis=1)
    return (squared_distances <= tolerance**2).view(np.uint8)


def compute_lesion_mask(image: ImageArray, leaf_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the leaf pixels whose hue is shifted from the leaf's green toward red."""
    lab = _convert_to_lab(cv2.GaussianBlur(image, (3, 3), 0))
    hue = np.degrees(np.arctan2(lab[..., 2], lab[..., 1] + 1e-3) + np.pi / 2) % 360 - 90
    interior = cv2.erode(leaf_mask, np.ones((5, 5), np.uint8)) > 0
    if not interior.any():
        return interior
    leaf_hue = max(np.percentile(hue[interior], 60), 100)  # the floor handles an all-brown leaf
    hue_shift = np.where(interior, leaf_hue - hue, 0)
    # The threshold scales with the peak shift, to include faint rust but not a dark lesion's halo.
    peak_shift = (
        np.percentile(hue_shift[hue_shift > _MIN_HUE_SHIFT], 90)
        if hue_shift.max() > _MIN_HUE_SHIFT
        else 0
    )
    threshold = np.clip(0.4 * peak_shift, _MIN_HUE_SHIFT, _MAX_HUE_THRESHOLD)
    kernel = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return cv2.morphologyEx((hue_shift > threshold).view(np.uint8), cv2.MORPH_OPEN, kernel) > 0


def measure_severity(image: ImageArray) -> float | None:
    """Return the diseased fraction of the leaf's area, or None if no leaf is found."""
    try:
        leaf_mask = compute_leaf_mask(image)
    except LeafNotFoundError:
        return None
    return float(compute_lesion_mask(image, leaf_mask).sum() / leaf_mask.sum())


def fit_symptom_colors(images: Iterable[ImageArray], count: int) -> tuple[str, ...]:
    """Return `count` hex colors: the k-means centers of the lesion pixels in CIELAB.

    No label is used. With fewer than `count` distinct pixels, return the defaults of `DeltaE`.
    """
    from sklearn.cluster import KMeans

    samples = [np.empty((0, 3), np.uint8)]
    for image in images:
        with suppress(LeafNotFoundError):
            pixels = image[compute_lesion_mask(image, compute_leaf_mask(image))]
            samples.append(pixels[:: max(1, len(pixels) // _PIXELS_PER_IMAGE)])
    pixels = np.concatenate(samples)
    if len(np.unique(pixels, axis=0)) < count:
        return DeltaE().colours
    centers = KMeans(count, random_state=0).fit(_convert_to_lab(pixels[None])[0]).cluster_centers_
    rgb = cv2.cvtColor(centers[None], cv2.COLOR_Lab2RGB)[0]
    return tuple("#" + bytes(color).hex() for color in (255 * rgb).round().astype(np.uint8))

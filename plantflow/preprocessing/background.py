"""Removing a leaf's background, and replacing it for training."""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from plantflow.images.arrays import ImageArray
from plantflow.preprocessing.base import LeafNotFoundError, Step
from plantflow.preprocessing.masks import compute_edge_mask, compute_leaf_mask
from plantflow.runtime.registry import register


def _composite_layers(
    foreground: np.ndarray, mask: np.ndarray, background: np.ndarray | int
) -> np.ndarray:
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0)[..., None]
    return foreground * alpha + background * (1 - alpha)


@register
class RemoveBackground(Step):
    """Sets the background to white. An image with no detected leaf is unchanged, and counted."""

    name = "remove_background"
    method: Literal["colour", "edges"] = Field(
        "colour", description="`edges` is the paper's Canny mask; `colour` also handles clutter."
    )

    def __call__(self, image: ImageArray) -> ImageArray:
        mask = compute_leaf_mask(image) if self.method == "colour" else compute_edge_mask(image)
        return _composite_layers(image, mask, 255).round().astype(np.uint8)


@register
class ReplaceBackground(Step):
    """Adds training views of each image: its leaf, rotated and scaled, on synthetic foliage.

    The original image is unchanged, and views are never used for validation or testing.
    """

    name = "replace_background"
    views: int = Field(3, ge=1, le=20, description="Views of each image.")

    def __call__(self, image: ImageArray) -> ImageArray:
        return image

    @property
    def view_count(self) -> int:
        return self.views

    def create_view(self, image: ImageArray, rng: np.random.Generator) -> ImageArray:
        try:
            mask = compute_leaf_mask(image)
        except LeafNotFoundError:
            mask = np.ones(image.shape[:2], np.uint8)
        size = np.array(image.shape[1::-1])
        color_grid = rng.uniform(10, (130, 170, 110), (6, 6, 3)).astype(np.float32)
        scene = cv2.resize(color_grid, size, interpolation=cv2.INTER_CUBIC)

        def paste_leaf(scale: float, max_shift: float, gain: float) -> np.ndarray:
            transform = cv2.getRotationMatrix2D(size / 2, rng.uniform(0, 360), scale)
            transform[:, 2] += rng.uniform(-max_shift, max_shift, 2) * size
            leaf, warped_mask = (cv2.warpAffine(layer, transform, size) for layer in (image, mask))
            return _composite_layers(leaf.astype(np.float32) * gain, warped_mask, scene)

        # The foliage consists of copies of this leaf, so a view depends on no other image.
        for _ in range(5):
            scene = paste_leaf(rng.uniform(0.4, 1.1), 0.55, rng.uniform(0.5, 1.1))
        scene = cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.5, 4))
        scene = paste_leaf(rng.uniform(0.6, 1.6), 0.15, rng.uniform(0.9, 1.3))
        return (scene * rng.uniform(0.9, 1.1, 3)).clip(0, 255).astype(np.uint8)

"""Heat maps of the image regions that contribute to a prediction."""

from collections.abc import Callable

import cv2
import numpy as np

from plantflow.images.arrays import ImageArray, ImageSequence

_GRID_SIZE = 6


def compute_occlusion_map(
    image: ImageArray, compute_scores: Callable[[ImageSequence], np.ndarray]
) -> np.ndarray:
    """Compute the occlusion sensitivity (Zeiler and Fergus, 2014), of shape (6, 6).

    Each value is the decrease in the score when that grid cell is filled with the median color.
    `compute_scores` maps images to scores of shape (image_count,).
    """
    height, width = image.shape[:2]
    fill_color = np.median(image[height // 4 : -height // 4, width // 4 : -width // 4], axis=(0, 1))

    def occlude_cell(cell_index: int) -> ImageArray:
        occluded = image.copy()
        if cell_index < _GRID_SIZE**2:
            row, column = divmod(cell_index, _GRID_SIZE)
            top, left = row * height // _GRID_SIZE, column * width // _GRID_SIZE
            bottom, right = (row + 1) * height // _GRID_SIZE, (column + 1) * width // _GRID_SIZE
            occluded[top:bottom, left:right] = fill_color
        return occluded

    *occluded_scores, original_score = compute_scores(
        ImageSequence(_GRID_SIZE**2 + 1, occlude_cell)
    )
    return original_score - np.reshape(occluded_scores, (_GRID_SIZE, _GRID_SIZE))


def overlay_heat_map(image: ImageArray, heat_map: np.ndarray) -> ImageArray:
    """Blend `image` with the positive part of the 2-D `heat_map`, resized and color-mapped."""
    heat_map = cv2.resize(
        heat_map.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_CUBIC
    )
    heat_map = heat_map.clip(0) / max(heat_map.max(), 1e-12)
    colors = cv2.applyColorMap((255 * heat_map).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return cv2.addWeighted(image, 0.5, np.ascontiguousarray(colors), 0.6, 0)

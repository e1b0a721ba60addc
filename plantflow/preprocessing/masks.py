"""Leaf segmentation. A mask has shape (height, width), and is 1 on the leaf and 0 elsewhere."""

import cv2
import numpy as np

from plantflow.images.arrays import ImageArray, resize_image
from plantflow.preprocessing.base import LeafNotFoundError

_MIN_LEAF_FRACTION, _MAX_LEAF_FRACTION = 0.03, 0.97
_MIN_PLANT_COLOR_FRACTION = 0.3
_GRABCUT_SIZE = 96


def _make_disk_kernel(diameter: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))


def _fill_largest_contour(mask: np.ndarray, convex: bool = False) -> np.ndarray:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        largest = max(contours, key=cv2.contourArea)
        cv2.drawContours(filled, [cv2.convexHull(largest) if convex else largest], 0, 1, cv2.FILLED)
    return filled


def _compute_green_index(image: ImageArray) -> np.ndarray:
    """Return the normalized green-blue difference, which is high for green, yellow and brown."""
    green, blue = (image[..., channel].astype(np.float32) for channel in (1, 2))
    return ((green - blue) / (green + blue + 24) * 255 + 64).clip(0, 255).astype(np.uint8)


def _compute_plant_mask(image: ImageArray) -> np.ndarray:
    return cv2.inRange(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), (20, 35, 20), (95, 255, 255)) > 0


def _is_leaf(image: ImageArray, mask: np.ndarray) -> bool:
    if not _MIN_LEAF_FRACTION < mask.mean() < _MAX_LEAF_FRACTION:
        return False
    return _compute_plant_mask(image)[mask > 0].mean() > _MIN_PLANT_COLOR_FRACTION


def compute_edge_mask(image: ImageArray) -> np.ndarray:
    """Return the convex hull of the largest closed Canny contour, or raise LeafNotFoundError.

    This is the background-removal paper's mask. A region that is not plant-colored is treated as an
    occluder, such as a hand: it is subtracted, and the search is repeated once.
    """
    gray = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    edges = cv2.Canny(gray, 15, 150)
    for _ in range(2):
        closed = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, _make_disk_kernel(7))
        mask = _fill_largest_contour(closed, convex=True)
        if _is_leaf(image, mask):
            return mask
        occluder = mask & ~_compute_plant_mask(image)
        edges[cv2.dilate(occluder, _make_disk_kernel(5)) > 0] = 0
        plant = cv2.morphologyEx(
            _compute_plant_mask(image).view(np.uint8), cv2.MORPH_OPEN, _make_disk_kernel(5)
        )
        edges |= cv2.Canny(255 * (plant & mask), 15, 150)  # the occluder's boundary on the leaf
    raise LeafNotFoundError


def compute_leaf_mask(image: ImageArray) -> np.ndarray:
    """Segment by threshold if the background is uniform, and by GrabCut otherwise.

    Raise LeafNotFoundError if the mask's area or color is implausible for a leaf.
    """
    green_index = cv2.GaussianBlur(_compute_green_index(image), (3, 3), 0)
    otsu, _ = cv2.threshold(green_index, 0, 1, cv2.THRESH_OTSU)
    # Below Otsu's threshold, so that the mask includes dark lesions and specular highlights.
    background_level = (
        np.median(green_index[green_index <= otsu]) if green_index.min() <= otsu else otsu
    )
    foreground = (green_index > background_level + 0.6 * (otsu - background_level)).view(np.uint8)
    border = np.ones(foreground.shape, bool)
    border[4:-4, 4:-4] = False
    is_uniform = foreground[border].mean() < 0.1
    if is_uniform:
        mask = _fill_largest_contour(
            cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, _make_disk_kernel(9))
        )
    if not is_uniform or not _is_leaf(image, mask):
        mask = _run_grabcut(image)
    if not _is_leaf(image, mask):
        raise LeafNotFoundError
    return mask


def _run_grabcut(image: ImageArray) -> np.ndarray:
    """Run GrabCut (Rother et al., 2004), seeded with the border and the central green pixels."""
    height, width = image.shape[:2]
    scale = _GRABCUT_SIZE / np.sqrt(height * width)
    downscaled = resize_image(image, round(width * scale), round(height * scale))
    y, x = np.ogrid[-1 : 1 : downscaled.shape[0] * 1j, -1 : 1 : downscaled.shape[1] * 1j]
    radius = np.hypot(x, y)
    labels = np.where(radius < 0.7, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    labels[(radius < 0.2) & _compute_plant_mask(downscaled)] = cv2.GC_FGD
    labels[np.maximum(np.abs(x), np.abs(y)) > 0.97] = cv2.GC_BGD
    cv2.setRNGSeed(0)  # GrabCut's k-means uses this thread's generator
    cv2.grabCut(downscaled, labels, None, None, None, 3, cv2.GC_INIT_WITH_MASK)
    foreground = cv2.morphologyEx(labels % 2, cv2.MORPH_OPEN, _make_disk_kernel(3))
    return (cv2.resize(255 * _fill_largest_contour(foreground), (width, height)) > 127).view(
        np.uint8
    )

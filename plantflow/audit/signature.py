"""Per-image measurements for the audit: keypoints, quality statistics and border colors."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from plantflow.images.arrays import ImageArray, resize_image, resize_to_square
from plantflow.images.store import ArrayStore, StoreEntry, build_store
from plantflow.runtime.parallel import map_in_threads

KEYPOINT_DTYPE = np.dtype(
    [("position", "<f4", 2), ("descriptor", "u1", 32), ("mirrored_descriptor", "u1", 32)]
)

_REFERENCE_SIZE = 256
_MAX_KEYPOINT_COUNT = 400
_PATCH_SIZE = 21
_BORDER_CELL_INDICES = [0, 8, 15]


def convert_to_scaled_gray(image: ImageArray) -> np.ndarray:
    """Convert to grayscale and resize so that the non-black area is at most about 256² pixels."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    scale = min(np.sqrt(min(_REFERENCE_SIZE**2, gray.size) / (np.count_nonzero(gray > 3) + 1)), 1.5)
    return resize_image(gray, *(round(length * scale) for length in gray.shape[::-1]))


def compute_signatures(images: ArrayStore, output_directory: Path) -> ArrayStore:
    """Write a store of each image's keypoints, as bytes, with its statistics as metadata."""

    def compute_entries(ids: Sequence[str]) -> Iterator[StoreEntry]:
        return map_in_threads(lambda id: _compute_signature(images[id]), ids)

    return build_store(
        output_directory, images.ids, images.cache_key, compute_entries, "Computing signatures"
    )


def _compute_signature(image: ImageArray) -> StoreEntry:
    gray = convert_to_scaled_gray(image)
    cells = resize_to_square(image, 16)[_BORDER_CELL_INDICES][:, _BORDER_CELL_INDICES].reshape(9, 3)
    metadata = {
        **_measure_quality(gray),
        "border_colors": np.delete(cells, 4, axis=0).ravel().tolist(),
    }
    return StoreEntry(_detect_keypoints(gray).view(np.uint8), metadata)


def _measure_quality(gray: np.ndarray) -> dict[str, float]:
    cumulative = np.bincount(gray.ravel(), minlength=256).cumsum() / gray.size
    darkest, brightest = np.searchsorted(cumulative, [0.02, 0.98]) / 255
    values = gray.astype(np.float32)
    fine, coarse = (
        cv2.meanStdDev(cv2.Laplacian(cv2.GaussianBlur(values, (0, 0), sigma), cv2.CV_32F))[1].item()
        for sigma in (0.8, 1.6)
    )
    # Additional blur lowers the Laplacian's deviation more in a sharp image than in a blurred one.
    return {
        "sharpness": 1 - coarse / fine if fine else 0,
        "darkest": darkest,
        "brightest": brightest,
    }


def _detect_keypoints(gray: np.ndarray) -> np.ndarray:
    """Return ORB keypoints (Rublee et al., 2011), strongest first, with mirrored descriptors."""
    orb = cv2.ORB_create(
        _MAX_KEYPOINT_COUNT, 1.25, 6, edgeThreshold=12, patchSize=_PATCH_SIZE, fastThreshold=25
    )
    # Exclude the boundary of the black padding that a rotation adds.
    mask = cv2.erode((gray > 3).astype(np.uint8), np.ones((9, 9), np.uint8))
    gray = _normalize_contrast(gray)
    points, descriptors = orb.detectAndCompute(gray, mask)
    if not points:
        return np.empty(0, KEYPOINT_DTYPE)
    positions = cv2.KeyPoint_convert(points)
    for index, point in enumerate(points):
        point.pt = gray.shape[1] - 1 - point.pt[0], point.pt[1]
        point.angle, point.class_id = (180 - point.angle) % 360, index
    points, mirrored = orb.compute(cv2.flip(gray, 1), points)
    retained_indices = [point.class_id for point in points]
    keypoints = np.empty(len(retained_indices), KEYPOINT_DTYPE)
    if retained_indices:
        keypoints["position"] = positions[retained_indices]
        keypoints["descriptor"] = descriptors[retained_indices]
        keypoints["mirrored_descriptor"] = mirrored
    return keypoints[np.argsort([-point.response * point.size for point in points], kind="stable")]


def _normalize_contrast(gray: np.ndarray) -> np.ndarray:
    """Normalize the local contrast, so that keypoints lie on veins and lesions.

    Otherwise they lie on the outline, which is similar in all leaves.
    """
    high_pass = gray.astype(np.float32) - cv2.stackBlur(gray, (19, 19))
    contrast = cv2.stackBlur(np.abs(high_pass), (15, 15))
    return (128 + 40 * high_pass / (contrast + 1.5)).clip(0, 255).astype(np.uint8)

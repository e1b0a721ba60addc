"""Geometric verification of an image pair: affine alignment, then photometric correlation."""

from dataclasses import dataclass

import cv2
import numpy as np

from plantflow.audit.signature import convert_to_scaled_gray
from plantflow.images.arrays import ImageArray

_MIN_POINT_COUNT = 6
_MAX_HAMMING_DISTANCE = 64
_MIN_OVERLAP_FRACTION = 0.3


@dataclass(frozen=True)
class AlignmentScore:
    points: int = 0  # distinct keypoint matches that are inliers of one affine transform
    correlation: float = 0  # of the texture in the overlap, weighted toward the leaf


def score_alignment(
    images: tuple[ImageArray, ImageArray],
    keypoints: tuple[np.ndarray, np.ndarray],
    mirrored: bool,
) -> AlignmentScore:
    """Align the first image, reflected if `mirrored`, with the second, and score the result.

    `keypoints` holds two arrays of `KEYPOINT_DTYPE`. Descriptors are matched with the ratio test
    (Lowe, 2004), and the transform is estimated with RANSAC (Fischler and Bolles, 1981).
    """
    first, second = keypoints
    if min(len(first), len(second)) < _MIN_POINT_COUNT:
        return AlignmentScore()
    descriptors = np.ascontiguousarray(first["mirrored_descriptor" if mirrored else "descriptor"])
    distances, nearest = cv2.batchDistance(
        descriptors,
        np.ascontiguousarray(second["descriptor"]),
        cv2.CV_32S,
        normType=cv2.NORM_HAMMING,
        K=2,
    )
    is_match = (distances[:, 0] <= _MAX_HAMMING_DISTANCE) & (
        distances[:, 0] < 0.88 * distances[:, 1]
    )
    if is_match.sum() < _MIN_POINT_COUNT:
        return AlignmentScore()
    reflection = np.array([-1 if mirrored else 1, 1], np.float32)
    sources = first["position"][is_match] * reflection
    targets = second["position"][nearest[is_match, 0]]
    transform, inliers = cv2.estimateAffine2D(
        sources, targets, ransacReprojThreshold=4, maxIters=600
    )
    if transform is None or not _is_plausible_transform(transform):
        return AlignmentScore()
    inliers = inliers[:, 0] > 0
    # ORB detects a corner at several scales, so count distinct 6-pixel cells.
    points = min(
        len(set(map(tuple, (positions[inliers] // 6).tolist()))) for positions in (sources, targets)
    )
    if points < _MIN_POINT_COUNT:
        return AlignmentScore(points)
    transform[:, :2] *= reflection
    return AlignmentScore(points, _compute_correlation(*images, transform))


def _is_plausible_transform(transform: np.ndarray) -> bool:
    """Bound the scale and the anisotropy, allowing for an image that was resized to a square."""
    if not np.isfinite(transform).all():
        return False
    max_scale, min_scale = np.linalg.svd(transform[:, :2], compute_uv=False)
    return min_scale > 0.25 and max_scale < 4 and max_scale < 2.2 * min_scale


def _compute_correlation(first: ImageArray, second: ImageArray, transform: np.ndarray) -> float:
    """Return the weighted normalized cross-correlation Σwab / √(Σwa² Σwb²) of two textures.

    `transform` maps `first` to `second`. The image of higher resolution is the one warped.
    """
    if abs(np.linalg.det(transform[:, :2])) > 1:
        first, second, transform = second, first, cv2.invertAffineTransform(transform)
    source, target = convert_to_scaled_gray(first), convert_to_scaled_gray(second)
    size = target.shape[::-1]
    warped = cv2.warpAffine(source, transform, size)
    overlap = cv2.erode(((warped > 3) & (target > 3)).astype(np.uint8), np.ones((11, 11), np.uint8))
    if overlap.mean() < _MIN_OVERLAP_FRACTION * min((warped > 3).mean(), (target > 3).mean()):
        return 0
    # Weight green, yellow and central pixels, since different leaves may have the same background.
    colors = cv2.resize(second, size, interpolation=cv2.INTER_NEAREST)
    green_excess = cv2.subtract(colors[..., 1], colors[..., 2]).astype(np.float32) + 2
    row_weights, column_weights = (
        cv2.getGaussianKernel(length, length / 6, cv2.CV_32F) for length in target.shape
    )
    weights = overlap * green_excess * (row_weights * column_weights.T)
    a, b = _extract_texture(warped), _extract_texture(target)
    norm = np.sqrt((weights * a**2).sum() * (weights * b**2).sum())
    return float((weights * a * b).sum() / norm) if norm else 0


def _extract_texture(gray: np.ndarray) -> np.ndarray:
    """Apply a band-pass filter and normalize the local contrast, to suppress the leaf outline."""
    values = gray.astype(np.float32)
    band = cv2.GaussianBlur(values, (7, 7), 1.2) - cv2.blur(values, (9, 9))
    return band / (cv2.blur(np.abs(band), (11, 11)) + 0.7)

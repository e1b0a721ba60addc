"""The built-in sample dataset: synthetic leaves with imbalanced classes and varied severity."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from plantflow.images.decode import GENERATED_MARK

DEFAULT_CLASS_COUNTS = {"healthy": 140, "rust": 50, "blight": 30, "mosaic": 16}
_IMAGE_SIZE = 256


def write_sample(
    output_directory: Path, counts: dict[str, int] = DEFAULT_CLASS_COUNTS, seed: int = 0
) -> None:
    """Write `counts[label]` JPEG files to `output_directory/<label>`, for each label."""
    for class_index, (label, count) in enumerate(counts.items()):
        (output_directory / label).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = draw_leaf(label, np.random.default_rng([seed, class_index, index]))
            file = output_directory / label / f"{label}-{index:03}.jpg"
            Image.fromarray(image).save(file, quality=75, comment=GENERATED_MARK)


def draw_leaf(label: str, rng: Generator) -> np.ndarray:
    """Render a leaf of class `label` as RGB bytes of shape (256, 256, 3)."""
    longitudinal, lateral = _sample_leaf_coordinates(rng)
    half_width = rng.uniform(0.5, 0.7) * (1 - longitudinal**2).clip(0) * (1 - 0.3 * longitudinal)
    leaf_mask = np.abs(lateral) < half_width * (
        1 + 0.04 * np.sin(longitudinal * rng.uniform(25, 45))
    )

    green = rng.normal((68, 122, 52), (10, 12, 8))
    leaf = green * (1 + 0.06 * _sample_noise(rng, 6) + 0.03 * _sample_noise(rng, 64))[..., None]
    lateral_veins = np.cos((longitudinal - 0.9 * np.abs(lateral)) * rng.uniform(18, 26)) > 0.975
    leaf = _blend_layers(leaf, green * 1.35, 0.6 * (lateral_veins | (np.abs(lateral) < 0.015)))
    leaf = _blend_layers(
        leaf, (105, 90, 70), 0.6 * _draw_spots(rng, leaf_mask, rng.poisson(3), 1, 3)
    )  # soil
    leaf = _draw_symptoms(label, leaf, leaf_mask, rng)

    background = rng.normal((104, 88, 70), 4) * (1 + 0.12 * _sample_noise(rng, 24))[..., None]
    scene = _blend_layers(background, leaf, leaf_mask)
    illumination = rng.uniform(0.5, 1.2) * (1 + 0.12 * _sample_noise(rng, 3))[..., None]
    return (scene * illumination + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)


def _draw_symptoms(
    label: str, leaf: np.ndarray, leaf_mask: np.ndarray, rng: Generator
) -> np.ndarray:
    severity = rng.uniform(0.15, 1)
    if label == "rust":
        pustules = _draw_spots(rng, leaf_mask, round(3 + 22 * severity), 1, 3)
        return _blend_layers(leaf, (175, 108, 42), (0.45 + 0.45 * severity) * pustules)
    if label == "blight":
        lesions = _draw_spots(rng, leaf_mask, int(rng.integers(1, 5)), 2, round(3 + 10 * severity))
        leaf = _blend_layers(leaf, (165, 160, 62), severity * cv2.blur(lesions, (13, 13)))
        return _blend_layers(leaf, (80, 60, 40), 0.8 * lesions)
    if label == "mosaic":
        return _blend_layers(leaf, (150, 168, 72), 0.45 * severity * (_sample_noise(rng, 22) > 0.4))
    return leaf


def _sample_leaf_coordinates(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's longitudinal and lateral coordinates. The leaf spans [-1, 1]."""
    y, x = np.mgrid[-1 : 1 : _IMAGE_SIZE * 1j, -1 : 1 : _IMAGE_SIZE * 1j]
    position = x + 1j * y - complex(*rng.normal(0, 0.06, 2))
    position *= np.exp(1j * rng.uniform(0, 2 * np.pi)) / rng.uniform(0.8, 1.05)
    return position.real, position.imag + rng.normal(0, 0.1) * position.real**2


def _sample_noise(rng: Generator, grid_size: int) -> np.ndarray:
    coarse = rng.normal(size=(grid_size, grid_size))
    return cv2.resize(coarse, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)


def _draw_spots(
    rng: Generator, leaf_mask: np.ndarray, count: int, min_radius: int, max_radius: int
) -> np.ndarray:
    mask = np.zeros(leaf_mask.shape, np.float32)
    for y, x in rng.choice(np.argwhere(leaf_mask), count).tolist():
        radii = rng.integers(min_radius, max_radius + 1, 2).tolist()
        cv2.ellipse(mask, (x, y), radii, rng.uniform(0, 180), 0, 360, 1.0, -1)
    return mask


def _blend_layers(
    background: np.ndarray, foreground: np.ndarray | tuple, opacity: np.ndarray
) -> np.ndarray:
    alpha = cv2.GaussianBlur(opacity.astype(np.float32), (3, 3), 0)[..., None]
    return background * (1 - alpha) + np.asarray(foreground) * alpha

"""Finding the images that look most alike, which are often shots of one leaf.

Shots from different angles can rarely be proven to match, but are usually mutual nearest neighbors.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import pandas as pd

from plantflow.images.arrays import ImageArray, resize_to_square
from plantflow.images.store import ArrayStore, StoreEntry, update_memo_store
from plantflow.runtime.parallel import map_in_threads

_IMAGE_SIZE = 128
_BLUR_SIGMAS = 0.6, 1.5, 3, 6
_COMPONENT_COUNT, _NEIGHBOR_COUNT = 300, 3
_DISTANCES_PER_CHUNK = 2**23
# A Gaussian window, since the leaf is usually near the center.
_WINDOW = np.exp(
    -np.square((np.indices((_IMAGE_SIZE,) * 2) + 0.5) / _IMAGE_SIZE - 0.5).sum(0) / 0.14
)


def find_neighbor_pairs(rows: pd.DataFrame, images: ArrayStore) -> list[tuple[str, str]]:
    """Return the ids of mutual nearest neighbors within a `label` of `rows`, the closest first."""

    def compute_entries(ids: Sequence[str]) -> Iterator[StoreEntry]:
        return map_in_threads(lambda id: StoreEntry(compute_appearance(images[id])), ids)

    if len(rows) < 2:
        return []
    rows = rows.sort_values(["id", "label"]).drop_duplicates("id").reset_index(drop=True)
    store = update_memo_store(rows.id, images.cache_key, compute_entries, "Comparing appearance")
    embeddings = _whiten_descriptors(np.stack([store[id] for id in rows.id]))
    pairs = [
        (distance, members.id.iat[first], members.id.iat[second])
        for _, members in rows.groupby("label")
        for distance, first, second in _find_mutual_neighbors(embeddings[members.index])
    ]
    return [(first, second) for _, first, second in sorted(pairs)]


def compute_appearance(image: ImageArray) -> np.ndarray:
    """Return rotation-invariant histograms of log chromaticity and of Lab band-pass responses."""
    pixels = resize_to_square(image, _IMAGE_SIZE).astype(np.float32)
    red, green, blue = np.moveaxis(np.log(pixels + 8), 2, 0)
    blocks = [_compute_histogram((red - green, -0.8, 0.8, 32), (blue - green, -1.4, 0.4, 32))]
    lab = cv2.cvtColor(pixels / 255, cv2.COLOR_RGB2Lab) * np.float32([0.5, 1, 1])
    blurred = np.stack([cv2.GaussianBlur(lab, (0, 0), sigma) for sigma in _BLUR_SIGMAS])
    responses = np.moveaxis(np.arcsinh(2 * np.diff(blurred, axis=0)), 3, 1)
    for response in responses.reshape(-1, _IMAGE_SIZE, _IMAGE_SIZE):
        blocks.append(2 / 3 * _compute_histogram((response, -4, 4, 12), (lab[..., 2], -20, 60, 4)))
    return np.concatenate(blocks).astype(np.float32)


def _compute_histogram(*axes: tuple[np.ndarray, float, float, int]) -> np.ndarray:
    """Return the root of the joint frequencies. An axis is (values, low, high, bin_count)."""
    bins, total_count = np.zeros(_WINDOW.shape, int), 1
    for values, low, high, count in axes:
        bins = bins * count + ((values - low) * (count / (high - low))).clip(0, count - 1).astype(
            int
        )
        total_count *= count
    return np.sqrt(np.bincount(bins.ravel(), _WINDOW.ravel(), total_count) / _WINDOW.sum())


def _whiten_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Return unit rows of principal components, each divided by the root of its singular value."""
    centered = np.subtract(descriptors, descriptors.mean(axis=0), out=descriptors)
    if len(centered) < centered.shape[1]:
        eigenvalues, vectors = np.linalg.eigh((centered @ centered.T).astype(float))
        components = vectors * eigenvalues.clip(0) ** 0.25
    else:
        eigenvalues, vectors = np.linalg.eigh((centered.T @ centered).astype(float))
        projection = (vectors / eigenvalues.clip(1e-9) ** 0.25)[:, -_COMPONENT_COUNT:]
        components = centered @ projection.astype(np.float32)
    components = components[:, -_COMPONENT_COUNT:].astype(np.float32)
    return components / np.linalg.norm(components, axis=1, keepdims=True).clip(1e-12)


def _find_mutual_neighbors(embeddings: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """Yield the cosine distance and the two row indices of each pair."""
    count = min(_NEIGHBOR_COUNT, len(embeddings) - 1)
    neighbors: list[list[int]] = []
    chunk_size = 1 + _DISTANCES_PER_CHUNK // len(embeddings)
    for start in range(0, len(embeddings), chunk_size):
        distances = 1 - embeddings[start : start + chunk_size] @ embeddings.T
        np.fill_diagonal(distances[:, start:], np.inf)
        neighbors += np.argpartition(distances, count, axis=1)[:, :count].tolist()
    for first, candidates in enumerate(neighbors):
        for second in candidates:
            if first < second and first in neighbors[second]:
                yield float(1 - embeddings[first] @ embeddings[second]), first, second

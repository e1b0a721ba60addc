"""Selecting candidate pairs for geometric verification, in O(n log n) for n keypoints.

Descriptors are sorted by random subsets of their bytes, a form of locality-sensitive hashing. Two
nearby descriptors within `_MAX_HAMMING_DISTANCE` are one vote for their pair of images.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.audit.signature import KEYPOINT_DTYPE
from plantflow.images.store import ArrayStore
from plantflow.runtime.progress import track_progress

_MAX_KEYPOINTS_PER_IMAGE = 250
_MAX_TOTAL_KEYPOINTS = 20_000_000  # bounds the memory
_SORT_COUNT = 24
_MAX_HAMMING_DISTANCE = 40
_MIN_VOTE_COUNT = 2
_CANDIDATES_PER_IMAGE = 4
_CHUNK_SIZE = 1_000_000


def find_candidate_pairs(
    signatures: ArrayStore, ids: Sequence[str], temporary_directory: Path
) -> pd.DataFrame:
    """Return a table of `first` and `second` (indices into `ids`) and `mirrored` (0 or 1)."""
    limit = min(_MAX_KEYPOINTS_PER_IMAGE, _MAX_TOTAL_KEYPOINTS // max(len(ids), 1))
    counts = [min(len(signatures[id]) // KEYPOINT_DTYPE.itemsize, limit) for id in ids]
    if not sum(counts):
        return pd.DataFrame({"first": [], "second": [], "mirrored": []}, dtype=int)
    with (temporary_directory / "descriptors").open("wb") as file:
        for id in ids:
            keypoints = signatures[id].view(KEYPOINT_DTYPE)[:limit]
            file.write(
                np.hstack([keypoints["descriptor"], keypoints["mirrored_descriptor"]]).tobytes()
            )
    # Even rows are the original descriptors, and odd rows the mirrored ones.
    descriptors = np.memmap(temporary_directory / "descriptors", np.uint8, "r").reshape(-1, 32)
    image_indices = np.arange(len(ids), dtype=np.int32).repeat(2 * np.array(counts))

    rng = np.random.default_rng(0)
    matches = np.empty(0, np.int64)
    for _ in track_progress(range(_SORT_COUNT), "Searching for copies", _SORT_COUNT):
        matches = _sort_unique(
            np.r_[
                matches, _find_neighbor_pairs(descriptors, image_indices, rng.permutation(32)[:5])
            ]
        )
    first_rows, second_rows = np.divmod(matches, len(descriptors))
    pairs = (
        image_indices[first_rows].astype(np.int64) * len(ids) + image_indices[second_rows]
    ) * 2 + (first_rows + second_rows) % 2
    pairs, votes = np.unique(pairs, return_counts=True)
    pairs, votes = pairs[votes >= _MIN_VOTE_COUNT], votes[votes >= _MIN_VOTE_COUNT]
    first, second = np.divmod(pairs // 2, len(ids))
    table = pd.DataFrame({"first": first, "second": second, "mirrored": pairs % 2})
    table = table.iloc[np.argsort(-votes, kind="stable")]
    endpoints = pd.Series(table[["first", "second"]].to_numpy().ravel())
    min_ranks = endpoints.groupby(endpoints).cumcount().to_numpy().reshape(-1, 2).min(axis=1)
    return table[min_ranks < _CANDIDATES_PER_IMAGE]


def _sort_unique(values: np.ndarray) -> np.ndarray:
    values.sort()
    return values[np.diff(values, prepend=-1) > 0]


def _find_neighbor_pairs(
    descriptors: np.ndarray, image_indices: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the similar descriptor pairs that are near each other when sorted by `columns`.

    The pair of rows (i, j) is encoded as i * len(descriptors) + j.
    """
    row_bits = len(descriptors).bit_length()
    keys = np.zeros(len(descriptors), np.uint64)
    for start in range(0, len(descriptors), _CHUNK_SIZE):
        chunk = keys[start : start + _CHUNK_SIZE]
        chunk.view(np.uint8).reshape(-1, 8)[:, 3:] = descriptors[start : start + _CHUNK_SIZE][
            :, columns
        ]
        chunk >>= row_bits
        chunk <<= row_bits
        chunk |= np.arange(start, start + len(chunk), dtype=np.uint64)
    keys.sort()
    keys &= 2**row_bits - 1
    encoded_pairs = []
    for start in range(0, len(descriptors), _CHUNK_SIZE):
        rows = keys[start : start + _CHUNK_SIZE + 2].astype(np.int64)
        words, row_images = np.asarray(descriptors).view(np.uint64)[rows], image_indices[rows]
        for offset in (1, 2):
            distances = np.bitwise_count(words[offset:] ^ words[:-offset]).sum(axis=1)
            match_indices = np.flatnonzero(
                (distances <= _MAX_HAMMING_DISTANCE) & (row_images[offset:] != row_images[:-offset])
            )
            first_rows, second_rows = np.sort(
                [rows[match_indices], rows[match_indices + offset]], axis=0
            )
            # Mirroring both descriptors gives an equivalent pair, so make the first row even.
            parity = first_rows % 2
            encoded_pairs.append((first_rows ^ parity) * len(descriptors) + (second_rows ^ parity))
    return np.concatenate(encoded_pairs)

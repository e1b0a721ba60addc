"""Finding the image pairs that are near-duplicates or that show the same leaf."""

from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.audit.alignment import AlignmentScore, score_alignment
from plantflow.audit.candidates import find_candidate_pairs
from plantflow.audit.signature import KEYPOINT_DTYPE
from plantflow.images.store import ArrayStore
from plantflow.runtime.parallel import map_in_threads
from plantflow.runtime.progress import track_progress

_DUPLICATE_THRESHOLD = AlignmentScore(points=10, correlation=0.6)
_SAME_LEAF_THRESHOLD = AlignmentScore(points=8, correlation=0.25)
# A burst, two images captured within `_BURST_SECONDS`, has a lower threshold.
_BURST_THRESHOLD = AlignmentScore(points=6, correlation=0.17)
_BURST_SECONDS = 30

NO_MATCHES = pd.DataFrame(columns=["points", "correlation", "first", "second", "kind"])


def find_matches(
    manifest: pd.DataFrame, images: ArrayStore, signatures: ArrayStore, temporary_directory: Path
) -> pd.DataFrame:
    """Return one row per matching pair, by descending correlation.

    The columns are `first` and `second` (image ids), `kind` (`copy` or `leaf`), and the fields of
    `AlignmentScore`.
    """
    capture_times = manifest[manifest.status == "ok"].groupby("id").taken.first()
    ids, times = capture_times.index.tolist(), capture_times.to_numpy()
    pairs = pd.concat(
        [find_candidate_pairs(signatures, ids, temporary_directory), _find_burst_pairs(times)]
    )
    pairs = pairs.drop_duplicates()

    def score_pair(pair: list[int]) -> AlignmentScore:
        first_id, second_id = ids[pair[0]], ids[pair[1]]
        keypoints = (
            signatures[first_id].view(KEYPOINT_DTYPE),
            signatures[second_id].view(KEYPOINT_DTYPE),
        )
        return score_alignment((images[first_id], images[second_id]), keypoints, bool(pair[2]))

    results = track_progress(
        map_in_threads(score_pair, pairs.to_numpy().tolist()), "Comparing", len(pairs)
    )
    scores = pd.DataFrame(map(vars, results), columns=["points", "correlation"])
    first, second, mirrored = pairs.to_numpy().T

    def meets_threshold(threshold: AlignmentScore) -> pd.Series:
        return (scores.points >= threshold.points) & (scores.correlation >= threshold.correlation)

    is_burst = np.abs(times[first] - times[second]) <= _BURST_SECONDS
    is_duplicate = meets_threshold(_DUPLICATE_THRESHOLD)
    is_same_leaf = meets_threshold(_SAME_LEAF_THRESHOLD) | (
        is_burst & (mirrored == 0) & meets_threshold(_BURST_THRESHOLD)
    )
    matches = scores.assign(
        first=capture_times.index[first],
        second=capture_times.index[second],
        kind=np.where(is_duplicate, "copy", "leaf"),
    )
    matches = matches[is_duplicate | is_same_leaf].sort_values(
        "correlation", ascending=False, kind="stable"
    )
    return matches.drop_duplicates(["first", "second"], ignore_index=True)


def _find_burst_pairs(times: np.ndarray) -> pd.DataFrame:
    order = np.argsort(times, kind="stable")
    pairs = np.vstack([np.c_[order[:-offset], order[offset:]] for offset in (1, 2)])
    first, second = np.sort(pairs[np.diff(times[pairs])[:, 0] <= _BURST_SECONDS]).T
    return pd.DataFrame({"first": first, "second": second, "mirrored": 0})

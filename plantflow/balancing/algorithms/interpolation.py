"""Recovers each sample's parents from imbalanced-learn, which does not expose them.

The sampler gets one-hot rows instead of features, with a neighbor search that looks up the
features. Each interpolated row then holds the sample's weights on its two parents.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances_chunked

from plantflow.features.selection.base import FeatureTransformer

type _Rows = tuple[np.ndarray, np.ndarray]  # features and group codes


class _OneHotNeighbors(BaseEstimator):
    """Finds each image itself, as imbalanced-learn expects, then its neighbors in other groups."""

    # A function, since imbalanced-learn clones its estimators and would copy an array each time.
    def __init__(self, get_rows: Callable[[Any], _Rows], n_neighbors: int) -> None:
        self.get_rows = get_rows
        self.n_neighbors = n_neighbors

    def fit(self, one_hot: Any) -> Self:
        self.candidates_ = one_hot
        return self

    def kneighbors(self, one_hot: Any, return_distance: bool = False) -> np.ndarray:
        (features, groups), (candidate_features, candidate_groups) = map(
            self.get_rows, (one_hot, self.candidates_)
        )

        def find_nearest(distances: np.ndarray, start: int) -> np.ndarray:
            rows = slice(start, start + len(distances))
            distances[groups[rows, None] == candidate_groups] = np.inf
            distances[one_hot.indices[rows, None] == self.candidates_.indices] = -1
            return np.argsort(distances, axis=1, kind="stable")[:, : self.n_neighbors].copy()

        chunks = pairwise_distances_chunked(
            features, candidate_features, reduce_func=find_nearest, working_memory=64
        )
        return np.vstack(list(chunks))

    def kneighbors_graph(self, one_hot: Any) -> Any:
        """imbalanced-learn requires this method, and never calls it for these samplers."""
        raise NotImplementedError


def choose_interpolations(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    sample_counts: np.ndarray,
    variant: str,
    neighbor_count: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose `sample_counts[c]` interpolations for each class c.

    The parents of a sample are in different `groups`, so they are not duplicates or shots of one
    leaf. In a class with a single group, they are any two images that differ.

    Return the first parent's index, the second parent's index and the first parent's weight, each
    of shape (sample_count,).
    """
    standardized = FeatureTransformer.fit_standardizer(features).transform(features)
    one_hot = sparse.identity(len(labels), format="csr")
    rng = np.random.default_rng(seed)

    group_codes = np.unique(groups, return_inverse=True)[1]
    for label in np.unique(labels):
        if len(set(group_codes[is_member := labels == label])) == 1:
            image_codes = np.unique(features[is_member], axis=0, return_inverse=True)[1]
            group_codes[is_member] = group_codes.max() + 1 + image_codes

    def create_search(neighbor_count: int, candidates: np.ndarray) -> _OneHotNeighbors:
        available_count = len(candidates) - np.bincount(group_codes[candidates]).max()
        return _OneHotNeighbors(
            lambda rows: (standardized[rows.indices], group_codes[rows.indices]),
            1 + min(neighbor_count, int(available_count)),
        )

    def sample_class(variant: str, label: int, sample_count: int) -> sparse.csr_matrix:
        member_indices = np.flatnonzero(labels == label)
        neighbor_search = create_search(neighbor_count, member_indices)
        if neighbor_search.n_neighbors == 1 or not sample_count:
            return one_hot[member_indices[:1].repeat(sample_count)]
        options = {
            "sampling_strategy": {label: len(member_indices) + sample_count},
            "random_state": rng.integers(2**31),
        }
        if variant == "smote":
            smote = SMOTE(k_neighbors=neighbor_search, **options)
            return smote.fit_resample(one_hot, labels)[0][len(labels) :]
        if variant == "adasyn":
            sampler = ADASYN(n_neighbors=neighbor_search, **options)
        else:
            sampler = BorderlineSMOTE(
                k_neighbors=neighbor_search,
                m_neighbors=create_search(10, np.arange(len(labels))),
                **options,
            )
        try:
            samples = sampler.fit_resample(one_hot, labels)[0][len(labels) :]
        except (RuntimeError, ValueError) as error:
            if "ADASYN is not suited" not in str(error) and "No samples" not in str(error):
                raise
            samples = one_hot[:0]
        samples = samples[rng.permutation(samples.shape[0])[:sample_count]]
        return sparse.vstack(
            [samples, sample_class("smote", label, sample_count - samples.shape[0])], format="csr"
        )

    blocks = [
        sample_class(variant, label, sample_count)
        for label, sample_count in enumerate(sample_counts)
    ]
    parent_weights = sparse.vstack(blocks, format="csr")
    starts, ends = parent_weights.indptr[:-1], parent_weights.indptr[1:] - 1
    return parent_weights.indices[starts], parent_weights.indices[ends], parent_weights.data[starts]

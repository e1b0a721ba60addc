"""Trees, SVMs and nearest neighbors as plain arrays, which no version of scikit-learn affects.

Each `from_estimator` takes a fitted scikit-learn estimator, or any object with its attributes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np

from plantflow.tasks.multiclass import compute_softmax

ARRAYS_FILE = "classifier.npz"
_CHUNK_SIZE = 512


class ArrayClassifier(ABC):
    @classmethod
    @abstractmethod
    def from_estimator(cls, estimator: Any) -> Self: ...

    @abstractmethod
    def _predict_chunk(self, features: np.ndarray) -> np.ndarray: ...

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        chunks = np.array_split(features, 1 + len(features) // _CHUNK_SIZE)
        return np.vstack([self._predict_chunk(chunk) for chunk in chunks])

    def save(self, model_directory: Path) -> None:
        np.savez(model_directory / ARRAYS_FILE, kind=type(self).__name__, **vars(self))

    @classmethod
    def load(cls, model_directory: Path) -> ArrayClassifier:
        with np.load(model_directory / ARRAYS_FILE, allow_pickle=False) as file:
            fields = {name: array if array.ndim else array.item() for name, array in file.items()}
        classes: dict[str, Any] = {each.__name__: each for each in cls.__subclasses__()}
        return classes[fields.pop("kind")](**fields)


@dataclass(frozen=True, eq=False)
class TreeEnsemble(ArrayClassifier):
    """Sums the `values` of the leaves that a row reaches. All trees share the node arrays."""

    roots: np.ndarray  # (tree_count,)
    children: np.ndarray  # (node_count, 2); a leaf has itself twice
    columns: np.ndarray  # (node_count,)
    thresholds: np.ndarray  # (node_count,); a greater feature goes to the second child
    values: np.ndarray  # (node_count, class_count)
    is_boosted: bool  # the sum is then a logit, and otherwise a probability

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Convert a decision tree, a random forest, or AdaBoost's SAMME (Zhu et al., 2009)."""
        trees = [each.tree_ for each in getattr(estimator, "estimators_", [estimator])]
        sizes = [len(tree.feature) for tree in trees]
        roots, nodes = np.cumsum([0, *sizes[:-1]]), np.arange(sum(sizes))
        children = np.vstack([np.c_[tree.children_left, tree.children_right] for tree in trees])
        values = np.vstack([tree.value[:, 0] for tree in trees])
        if is_boosted := hasattr(estimator, "estimator_weights_"):
            weights = estimator.estimator_weights_ / estimator.estimator_weights_.sum()
            other_count = values.shape[1] - 1
            is_vote = values.argmax(axis=1)[:, None] == np.arange(values.shape[1])
            values = np.where(is_vote, 1, -1 / other_count) / other_count
            values *= weights[: len(trees)].repeat(sizes)[:, None]
        else:
            values = values / values.sum(axis=1, keepdims=True).clip(1e-300) / len(trees)
        return cls(
            roots,
            np.where(children < 0, nodes[:, None], children + roots.repeat(sizes)[:, None]),
            np.concatenate([tree.feature for tree in trees]).clip(0),
            np.concatenate([tree.threshold for tree in trees]),
            values,
            is_boosted,
        )

    def _predict_chunk(self, features: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, (len(features), 1))
        while (self.children[nodes, 0] != nodes).any():
            tested = np.take_along_axis(features, self.columns[nodes], axis=1).astype(np.float32)
            nodes = self.children[nodes, (tested > self.thresholds[nodes]).astype(int)]
        sums = self.values[nodes].sum(axis=1)
        return compute_softmax(sums) if self.is_boosted else sums


@dataclass(frozen=True, eq=False)
class KernelMachine(ArrayClassifier):
    """A one-vs-one SVM, with libsvm's layout of the coefficients.

    The kernel is (gamma·x·v + 1)^degree, or exp(−gamma·‖x − v‖²) if `degree` is 0. A class's logit
    is its number of votes, plus its summed decision values squashed into (−1/3, 1/3).
    """

    support_vectors: np.ndarray  # (vector_count, feature_count), ordered by class
    vector_counts: np.ndarray  # (class_count,)
    coefficients: np.ndarray  # (class_count − 1, vector_count)
    intercepts: np.ndarray  # one per pair of classes
    gamma: float
    degree: int

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        return cls(
            estimator.support_vectors_.astype(np.float32),
            estimator.n_support_,
            estimator.dual_coef_,
            estimator.intercept_,
            estimator.gamma,
            estimator.degree if estimator.kernel == "poly" else 0,
        )

    def _predict_chunk(self, features: np.ndarray) -> np.ndarray:
        if self.degree:
            products = (features @ self.support_vectors.T).astype(float)
            kernel = (self.gamma * products + 1) ** self.degree
        else:
            kernel = np.exp(-self.gamma * compute_squared_distances(features, self.support_vectors))
        if len(self.vector_counts) == 2:
            decisions = kernel @ self.coefficients[0] + self.intercepts[0]
            return compute_softmax(np.c_[-decisions, decisions])
        bounds = self.vector_counts.cumsum()[:-1]
        blocks = zip(np.hsplit(kernel, bounds), np.hsplit(self.coefficients, bounds), strict=True)
        terms = [block @ coefficients.T for block, coefficients in blocks]
        votes, sums = np.zeros((2, len(features), len(terms)))
        pairs = combinations(range(len(terms)), 2)
        for (first, second), intercept in zip(pairs, self.intercepts, strict=True):
            decisions = terms[first][:, second - 1] + terms[second][:, first] + intercept
            votes[:, [first, second]] += np.c_[decisions >= 0, decisions < 0]
            sums[:, [first, second]] += np.c_[decisions, -decisions]
        return compute_softmax(votes + sums / (3 * (np.abs(sums) + 1)))


@dataclass(frozen=True, eq=False)
class NeighborVote(ArrayClassifier):
    references: np.ndarray  # (reference_count, feature_count)
    targets: np.ndarray  # (reference_count,)
    neighbor_count: int
    is_cosine: bool  # the distance is otherwise the squared Euclidean one
    is_weighted: bool  # by the inverse distance

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        is_cosine, is_weighted = estimator.metric == "cosine", estimator.weights == "distance"
        return cls(estimator._fit_X, estimator._y, estimator.n_neighbors, is_cosine, is_weighted)

    def _predict_chunk(self, features: np.ndarray) -> np.ndarray:
        if self.is_cosine:
            norms = np.outer(*(np.linalg.norm(x, axis=1) for x in (features, self.references)))
            distances = 1 - features @ self.references.T / norms.clip(1e-30)
        else:
            distances = compute_squared_distances(features, self.references)
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : self.neighbor_count]
        weights = np.take_along_axis(distances, nearest, axis=1).clip(1e-12) ** -int(
            self.is_weighted
        )
        indicators = self.targets[nearest, None] == np.arange(self.targets.max() + 1)
        votes = np.einsum("ij,ijk->ik", weights.astype(float), indicators)
        return votes / votes.sum(axis=1, keepdims=True)


def compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return ‖a − b‖² for all pairs of rows, of shape (len(first), len(second))."""
    first_norms, second_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (first, second))
    return (first_norms[:, None] + second_norms - 2 * first @ second.T).clip(0)

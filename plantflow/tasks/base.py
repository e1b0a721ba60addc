"""The contract of a task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from plantflow.runtime.code_fingerprint import compute_cache_key

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """What is predicted for an image, and how a prediction is judged.

    A *label* is the text in a table. A *target* is its numeric form, one row per image. A *table of
    predictions* has the columns `label`, `predicted`, `group` and `p_<class>`.
    """

    classes: tuple[str, ...]
    # The overall score that selects an experiment. Higher is better.
    primary_metric: ClassVar[str]

    @abstractmethod
    def encode_labels(self, labels: pd.Series) -> np.ndarray:
        """Return the targets of shape (image_count, ...)."""

    @abstractmethod
    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return the labels of shape (image_count,)."""

    @abstractmethod
    def to_indicators(self, targets: np.ndarray) -> np.ndarray:
        """Return booleans of shape (image_count, class_count): whether an image shows a class."""

    @abstractmethod
    def get_strata(self, labels: pd.Series) -> pd.Series:
        """Return each image's stratum. Folds get equal fractions of every stratum."""

    @abstractmethod
    def decide_targets(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the predicted targets for `probabilities` of shape (image_count, class_count)."""

    @abstractmethod
    def compute_confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability of each decision, of shape (image_count,)."""

    @abstractmethod
    def apply_temperature(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        """Return the probabilities that result from dividing the logits by `temperature`."""

    @abstractmethod
    def evaluate_logits(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's differentiable loss, and whether its decision is correct."""

    @abstractmethod
    def mark_correct(self, predictions: pd.DataFrame) -> pd.Series:
        """Return whether each row of a table of predictions is correct."""

    @abstractmethod
    def compute_scores(self, predictions: pd.DataFrame) -> tuple[dict[str, float], pd.DataFrame]:
        """Return the overall scores, and a table of scores with one row per class."""

    @abstractmethod
    def compute_interval(self, predictions: pd.DataFrame) -> tuple[float, float]:
        """Return the 95% confidence interval of the primary metric."""

    @abstractmethod
    def compute_class_intervals(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return the columns `recall`, `low` and `high`, with one row per class."""

    @abstractmethod
    def compute_confusion_matrix(self, predictions: pd.DataFrame) -> np.ndarray:
        """Return counts, with a row per true class and a column per predicted class."""

    def count_classes(self, targets: np.ndarray) -> np.ndarray:
        """Return the number of images of each class, of shape (class_count,)."""
        return self.to_indicators(targets).sum(axis=0)

    def compute_cache_key(self) -> str:
        return compute_cache_key(type(self).__module__, len(self.classes))

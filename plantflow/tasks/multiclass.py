"""The task of giving each image exactly one class."""

from typing import TYPE_CHECKING

import numpy as np

from plantflow.tasks.base import Task

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return exp(logits) / Σ exp(logits), row by row."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


class MulticlassTask(Task):
    """A target is an index into `classes`, or -1 for a label that is not among them.

    Scoring imports pandas only when it is called, since prediction does not need it.
    """

    primary_metric = "aca"

    def encode_labels(self, labels: pd.Series) -> np.ndarray:
        import pandas as pd

        return pd.Index(self.classes).get_indexer(labels)

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes)[targets]

    def to_indicators(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, None] == np.arange(len(self.classes))

    def get_strata(self, labels: pd.Series) -> pd.Series:
        return labels

    def decide_targets(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def compute_confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1)

    def apply_temperature(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        return compute_softmax(np.log(probabilities.astype(float) + 1e-12) / temperature)

    def evaluate_logits(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets, reduction="none"), logits.argmax(1) == targets

    def mark_correct(self, predictions: pd.DataFrame) -> pd.Series:
        return predictions.label == predictions.predicted

    def compute_scores(self, predictions: pd.DataFrame) -> tuple[dict[str, float], pd.DataFrame]:
        from plantflow.tasks.multiclass_scores import compute_scores

        return compute_scores(self, predictions)

    def compute_interval(self, predictions: pd.DataFrame) -> tuple[float, float]:
        from plantflow.tasks.intervals import compute_aca_interval

        return compute_aca_interval(predictions, self.mark_correct(predictions))

    def compute_class_intervals(self, predictions: pd.DataFrame) -> pd.DataFrame:
        from plantflow.tasks.intervals import compute_recall_intervals

        return compute_recall_intervals(predictions, self.mark_correct(predictions))

    def compute_confusion_matrix(self, predictions: pd.DataFrame) -> np.ndarray:
        class_count = len(self.classes)
        true, predicted = map(self.encode_labels, (predictions.label, predictions.predicted))
        counts = np.bincount(true * class_count + predicted, minlength=class_count**2)
        return counts.reshape(class_count, class_count)

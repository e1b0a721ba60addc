"""Multiclass scores of a table of predictions. An undefined score is NaN, never 0."""

import numpy as np
import pandas as pd

from plantflow.tasks.base import Task
from plantflow.tasks.predictions import get_indicators, get_probability_columns

_MIN_PROBABILITY = 1e-7


def compute_scores(task: Task, predictions: pd.DataFrame) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the overall scores, and a table of one-vs-rest scores with one row per class.

    Overall scores are macro averages over the classes that have images, except accuracy and MCC
    (Gorodkin, 2004), which have multiclass definitions. As in scikit-learn, precision and F1 also
    cover a class that is only predicted, and one that is never predicted has precision 0.
    AUC is the Mann-Whitney U statistic divided by positives × negatives.
    """
    classes = task.classes
    confusion = task.compute_confusion_matrix(predictions).astype(float)
    total, true_positives = confusion.sum(), confusion.diagonal()
    support, predicted = confusion.sum(axis=1), confusion.sum(axis=0)
    true_negatives = total - support - predicted + true_positives
    probabilities = predictions[get_probability_columns(classes)]
    indicators = get_indicators(predictions)
    rank_sums = (probabilities.rank().to_numpy() * indicators).sum(axis=0)
    negative_log_likelihood = -np.log(probabilities.to_numpy().clip(_MIN_PROBABILITY))

    with np.errstate(divide="ignore", invalid="ignore"):
        mcc_denominator = np.sqrt(support * predicted * (total - support) * (total - predicted))
        by_class = pd.DataFrame(
            {
                "accuracy": (true_positives + true_negatives) / total,
                "precision": true_positives / predicted,
                "recall": true_positives / support,
                "specificity": true_negatives / (total - support),
                "false_negative_rate": 1 - true_positives / support,
                "f1": 2 * true_positives / (support + predicted),
                "mcc": (total * true_positives - support * predicted) / mcc_denominator,
                "auc": (rank_sums - support * (support + 1) / 2) / (support * (total - support)),
                "log_loss": (negative_log_likelihood * indicators).sum(axis=0) / support,
            },
            index=pd.Index(classes, name="label"),
        )
        mcc = (total * true_positives.sum() - support @ predicted) / np.sqrt(
            (total**2 - predicted @ predicted) * (total**2 - support @ support)
        )
    means = by_class[support > 0].mean().to_dict()
    means |= by_class.loc[support + predicted > 0, ["precision", "f1"]].fillna(0).mean().to_dict()
    accuracy = true_positives.sum() / total
    return {"aca": means["recall"], **means, "accuracy": accuracy, "mcc": mcc}, by_class

"""95% intervals that count a group once, and stay wide for a small class with 100% recall."""

import numpy as np
import pandas as pd

Z_95 = 1.959964


def _compute_group_fractions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each group's fraction of each class's images, of shape (group_count, class_count)."""
    sizes = predictions.groupby(["group", "label"]).size().unstack(fill_value=0)
    return sizes / sizes.sum()


def compute_recall_intervals(predictions: pd.DataFrame, is_correct: pd.Series) -> pd.DataFrame:
    """Return each class's `recall`, with the `low` and `high` bounds of Wilson's (1927) interval.

    The sample size is the effective number of groups, 1 / Σ_g w_g² (Kish, 1965), where w_g is group
    g's fraction of the class's images.
    """
    recall = is_correct.groupby(predictions.label).mean()
    group_count = 1 / (_compute_group_fractions(predictions) ** 2).sum()
    center = (recall + Z_95**2 / (2 * group_count)) / (1 + Z_95**2 / group_count)
    margin = Z_95 * np.sqrt(recall * (1 - recall) / group_count + Z_95**2 / (4 * group_count**2))
    margin /= 1 + Z_95**2 / group_count
    low, high = (center - margin).clip(0, recall), (center + margin).clip(recall, 1)
    return pd.DataFrame({"recall": recall, "low": low, "high": high})


def compute_aca_interval(predictions: pd.DataFrame, is_correct: pd.Series) -> tuple[float, float]:
    """Return the bounds of the ACA, from the classes' intervals by MOVER (Zou and Donner, 2008).

    Each margin is ‖D m‖ / class_count, where m holds the classes' margins on that side and D their
    group fractions as unit columns. Errors within a group are thus assumed to be correlated across
    classes.
    """
    recalls = compute_recall_intervals(predictions, is_correct)
    fractions = _compute_group_fractions(predictions).to_numpy()
    directions = fractions / np.linalg.norm(fractions, axis=0)
    lower_margin, upper_margin = (
        np.linalg.norm(directions @ margin.to_numpy()) / len(recalls)
        for margin in (recalls.recall - recalls.low, recalls.high - recalls.recall)
    )
    aca = recalls.recall.mean()
    return float(aca - lower_margin), float(aca + upper_margin)

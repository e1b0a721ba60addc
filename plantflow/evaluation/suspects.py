"""Probable label errors, from out-of-fold predictions."""

import numpy as np
import pandas as pd

from plantflow.tasks.predictions import get_probability_columns, get_task


def rank_suspect_labels(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row per tested image, by descending `suspicion`.

    suspicion = max_{c ≠ label} p_c − p_label, with p averaged over all experiments.
    """
    classes = pd.Index(get_task(predictions).classes)
    test = predictions[predictions.part == "test"]
    mean_probabilities = test.groupby(["path", "label"])[get_probability_columns(classes)].mean()
    table = mean_probabilities.index.to_frame(index=False)
    probabilities = mean_probabilities.to_numpy(copy=True)
    label_indices = np.arange(len(table)), classes.get_indexer(table.label)
    table["label_probability"] = probabilities[label_indices]
    probabilities[label_indices] = -1
    table["suggested"] = classes[probabilities.argmax(axis=1)]
    table["suspicion"] = probabilities.max(axis=1) - table.label_probability
    return table.sort_values("suspicion", ascending=False, kind="stable", ignore_index=True)

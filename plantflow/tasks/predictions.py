"""The layout of a table of predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from plantflow.tasks.base import Task
from plantflow.tasks.factory import create_task

_PROBABILITY_PREFIX = "p_"


def get_probability_columns(classes: Sequence[str]) -> list[str]:
    return [_PROBABILITY_PREFIX + name for name in classes]


def get_task(predictions: pd.DataFrame) -> Task:
    """Return the task that a table of predictions was made for."""
    columns = (name for name in predictions if name.startswith(_PROBABILITY_PREFIX))
    return create_task(name.removeprefix(_PROBABILITY_PREFIX) for name in columns)


def get_probabilities(predictions: pd.DataFrame) -> np.ndarray:
    """Return floats of shape (row_count, class_count)."""
    return predictions[get_probability_columns(get_task(predictions).classes)].to_numpy(float)


def get_indicators(predictions: pd.DataFrame) -> np.ndarray:
    """Return booleans of shape (row_count, class_count): the true classes."""
    task = get_task(predictions)
    return task.to_indicators(task.encode_labels(predictions.label))


def mark_correct(predictions: pd.DataFrame) -> pd.Series:
    return get_task(predictions).mark_correct(predictions)


def create_prediction_table(
    images: pd.DataFrame, task: Task, probabilities: np.ndarray
) -> pd.DataFrame:
    decisions = images[["path", "group", "label"]].assign(
        predicted=pd.array(task.decode_targets(task.decide_targets(probabilities)), "str"),
        confidence=task.compute_confidence(probabilities).astype(np.float32),
    )
    columns = get_probability_columns(task.classes)
    return pd.concat(
        [decisions, pd.DataFrame(probabilities, images.index, columns, np.float32)], axis=1
    )


def select_known_classes(predictions: pd.DataFrame) -> pd.DataFrame:
    """Drop the holdout images whose class no model was trained on."""
    return predictions[get_indicators(predictions).any(axis=1)]

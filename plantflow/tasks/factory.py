"""Creating the task of a data set."""

from collections.abc import Iterable

from plantflow.tasks.base import Task
from plantflow.tasks.multiclass import MulticlassTask


def create_task(labels: Iterable[str]) -> Task:
    """Return the task whose classes are the distinct `labels`, in sorted order."""
    return MulticlassTask(tuple(sorted(set(labels))))

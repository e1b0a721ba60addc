"""What a fit is given. It gets no test images, so it cannot see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from plantflow.images.arrays import ImageIdentity, ImageSequence
from plantflow.images.store import VIEW_SEPARATOR, ArrayStore
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.tasks.base import Task


@dataclass(frozen=True, eq=False)
class ImageDataset:
    """Preprocessed images with their labels and groups. An array of indices selects a subset."""

    table: pd.DataFrame  # id, path, label, group
    task: Task
    image_store: ArrayStore
    feature_stores: Mapping[str, ArrayStore] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(self, table=self.table.iloc[indices])

    @cached_property
    def targets(self) -> np.ndarray:
        """Shape (image_count,), as the task encodes the labels."""
        return self.task.encode_labels(self.table.label)

    @property
    def groups(self) -> np.ndarray:
        """Shape (image_count,). An image's duplicates and views have its group."""
        return self.table.group.to_numpy()

    @property
    def class_counts(self) -> np.ndarray:
        """Shape (class_count,)."""
        return self.task.count_classes(self.targets)

    @property
    def images(self) -> ImageSequence:
        ids = self.table.id.to_numpy()
        identity = ImageIdentity(ids, self.image_store.cache_key, self.feature_stores)
        return ImageSequence(len(ids), lambda index: self.image_store[ids[index]], identity)

    def add_views(self) -> Self:
        """Return these images followed by their training views, if the chain created any."""
        tables, first_id = [self.table], self.table.id.iat[0]
        while first_id + (suffix := f"{VIEW_SEPARATOR}{len(tables)}") in self.image_store:
            tables.append(
                self.table.assign(id=self.table.id + suffix, path=self.table.path + suffix)
            )
        return replace(self, table=pd.concat(tables, ignore_index=True))

    def compute_cache_key(self) -> str:
        """Hash the images, their targets, and which of them share a group."""
        group_codes = pd.factorize(self.table.group)[0]
        content = self.table.id.tolist(), self.targets.tolist(), group_codes.tolist()
        return compute_fingerprint(
            content, self.task.compute_cache_key(), self.image_store.cache_key
        )


@dataclass(frozen=True, eq=False)
class FitData:
    """The input of one fit of a balancer and a model.

    Attributes:
        name: Such as `fold-3`.
        train: The images to fit on, with their targets and groups.
        validation: The images for early stopping, if any.
        seed: The source of all randomness in the fit.
        unlabelled: Images without a label, if any. Their targets are meaningless.
        artifact_directory: Where `get_or_create_artifact` stores files.
        thread_count: For a network on the CPU.
        last_epoch: Where a network stops if there is no validation split.
        inner_split: If `train` includes a fold's validation images, that fold's fit without them.
            What is expensive to fit twice can be fitted on it and reused.
        fit_count: The number of such fits in the stage, which share a compiled network.
    """

    name: str
    train: ImageDataset
    validation: ImageDataset | None
    seed: int
    unlabelled: ImageDataset | None = None
    artifact_directory: Path = Path()
    thread_count: int = 1
    last_epoch: int | None = None
    inner_split: FitData | None = None
    fit_count: int = 1

    @property
    def task(self) -> Task:
        return self.train.task

    @property
    def title(self) -> str:
        return self.name.replace("-", " ")

    def get_or_create_artifact(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return a file that the `synthesize` stage writes once and the `train` stage reads."""
        file = self.artifact_directory / name
        if not file.exists():
            write(file)
        return file

    def compute_cache_key(self) -> str:
        datasets = self.train, self.validation, self.unlabelled
        keys = [dataset.compute_cache_key() if dataset else None for dataset in datasets]
        return compute_fingerprint(keys, self.seed, self.thread_count, self.last_epoch)

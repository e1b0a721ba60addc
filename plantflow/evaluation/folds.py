"""Stratified, grouped folds that are stable when images are added.

The images are partitioned into as many blocks as there are folds. Fold k tests on block k and
validates on the next; larger splits take the blocks that follow.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from plantflow.runtime.errors import UserError, format_names
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.runtime.options import Options

SPLIT_NAMES = ("train", "validation", "test")


class SplitSettings(Options):
    """How images are split. All experiments use the same folds."""

    folds: int = Field(10, ge=3, le=100, description="Number of folds.")
    run: int | None = Field(None, ge=1, description="Run only the first N folds.")
    test: float | None = Field(
        None, gt=0, lt=1, description="Test fraction of each fold. Defaults to 1/folds."
    )
    validation: float | None = Field(
        None, gt=0, lt=1, description="Validation fraction of each fold. Defaults to 1/folds."
    )
    given: bool = Field(
        False, description="Use the collection's train, val and test directories as the only fold."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the folds and all training.")

    @model_validator(mode="after")
    def _check_split_sizes(self) -> Self:
        for name, fraction in (("test", self.test), ("validation", self.validation)):
            if fraction and abs(fraction * self.folds - self._count_blocks(fraction)) > 0.02:
                raise ValueError(
                    f"{name} must be a multiple of 1/folds ({1 / self.folds:.3g}), got {fraction}"
                )
        if self.test_block_count + self.validation_block_count >= self.folds:
            raise ValueError(
                "test + validation must be less than 1, got "
                f"{self.test_block_count}/{self.folds} + {self.validation_block_count}/{self.folds}"
            )
        if self.run and self.run > self.folds:
            raise ValueError(f"run must be at most folds ({self.folds}), got {self.run}")
        return self

    def _count_blocks(self, fraction: float | None) -> int:
        return max(1, round((fraction or 0) * self.folds))

    @property
    def fit_count(self) -> int:
        return 1 if self.given else self.run or self.folds

    @property
    def test_block_count(self) -> int:
        return self._count_blocks(self.test)

    @property
    def validation_block_count(self) -> int:
        return self._count_blocks(self.validation)


@dataclass(frozen=True, eq=False)
class Fold:
    """The row indices of each split of one fold."""

    number: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def make_folds(labels: pd.Series, groups: pd.Series, settings: SplitSettings) -> list[Fold]:
    """Return the first `settings.run` folds. `labels` and `groups` have one row per image."""
    blocks = _assign_blocks(labels, groups, settings)
    folds = [
        _make_fold(number, blocks, labels, groups, settings) for number in range(settings.folds)
    ]
    return folds[: settings.run]


def make_given_fold(
    labels: pd.Series, groups: pd.Series, given_splits: pd.Series, settings: SplitSettings
) -> Fold:
    """Return the fold that `given_splits` defines, with one split name per image.

    A group that spans several splits moves to the earliest of them. If no validation image remains,
    the validation split is drawn from the training split.
    """
    if given_splits.isna().any() or not {"train", "test"} <= set(given_splits):
        raise UserError(
            "split.given requires every image to be in a train, val or test directory, and both "
            "train and test to be non-empty. Remove split.given to pool the images."
        )
    split_indices = (
        given_splits.map(SPLIT_NAMES.index).groupby(groups).transform("min").to_numpy(copy=True)
    )
    if missing_classes := set(labels) - set(labels[split_indices == 0]):
        raise UserError(
            f"The train directory has no image of {format_names(sorted(missing_classes))}. "
            "Add some."
        )
    if not (split_indices == 2).any():
        raise UserError(
            "Every test image shares its group with a training image. Add images of other leaves."
        )
    if not (split_indices == 1).any():
        train = np.flatnonzero(split_indices == 0)
        labels_and_groups = labels.iloc[train], groups.iloc[train]
        is_validation = (
            _assign_blocks(*labels_and_groups, settings) < settings.validation_block_count
        )
        is_validation = _exclude_rare_classes(is_validation, ~is_validation, *labels_and_groups)
        split_indices[train[is_validation]] = 1
    return Fold(0, *(np.flatnonzero(split_indices == index) for index in range(len(SPLIT_NAMES))))


def _make_fold(
    number: int, blocks: np.ndarray, labels: pd.Series, groups: pd.Series, settings: SplitSettings
) -> Fold:
    offsets = (blocks - number) % settings.folds
    test = offsets < settings.test_block_count
    validation = ~test & (offsets < settings.test_block_count + settings.validation_block_count)
    if missing_classes := set(labels[test].unique()) - set(labels[~test].unique()):
        raise UserError(
            f"Fold {number} has every group of class {format_names(sorted(missing_classes))} "
            "in its test split. Add images of other leaves of that class, or exclude the class."
        )
    validation = _exclude_rare_classes(validation, ~test & ~validation, labels, groups)
    return Fold(number, *map(np.flatnonzero, (~test & ~validation, validation, test)))


def _exclude_rare_classes(
    validation: np.ndarray, train: np.ndarray, labels: pd.Series, groups: pd.Series
) -> np.ndarray:
    """Return the mask `validation` without the groups of classes that `train` lacks."""
    is_required = validation & ~labels.isin(labels[train].unique())
    return validation & ~groups.isin(groups[is_required]).to_numpy()


def _assign_blocks(labels: pd.Series, groups: pd.Series, settings: SplitSettings) -> np.ndarray:
    """Return each image's block index, of shape (image_count,).

    A group is assigned to the block that its name hashes to if that has capacity for its class, and
    otherwise to the block with the fewest images of the class. Unlike with a shuffle, adding an
    image therefore moves few others.
    """
    class_indices, _ = pd.factorize(labels, sort=True)
    group_indices, group_names = pd.factorize(groups, sort=True)
    hashes = [int(compute_fingerprint(settings.seed, name), 16) for name in group_names.tolist()]
    class_counts = np.zeros((len(group_names), class_indices.max() + 1), np.int32)
    np.add.at(class_counts, (group_indices, class_indices), 1)

    group_blocks = np.full(len(group_names), -1)
    image_counts = np.zeros((settings.folds, class_counts.shape[1]), int)
    group_counts = np.zeros_like(image_counts)

    def assign_group(group: int, block: int) -> None:
        group_blocks[group] = block
        image_counts[block] += class_counts[group]
        group_counts[block] += class_counts[group] > 0

    for class_index in np.argsort(np.count_nonzero(class_counts, axis=0), kind="stable"):
        sizes = class_counts[:, class_index]
        members = np.flatnonzero(sizes)
        image_capacity = sizes.sum() / settings.folds
        group_capacity = len(members) // settings.folds
        overflow_groups = []
        for group in sorted(members[group_blocks[members] < 0], key=hashes.__getitem__):
            block = hashes[group] % settings.folds
            has_capacity = image_counts[block, class_index] + sizes[group] <= image_capacity
            if has_capacity and group_counts[block, class_index] < group_capacity:
                assign_group(group, block)
            else:
                overflow_groups.append(group)
        for group in sorted(overflow_groups, key=lambda group: -sizes[group]):
            block = np.lexsort((image_counts.sum(axis=1), image_counts[:, class_index]))[0]
            assign_group(group, block)
    return group_blocks[group_indices]

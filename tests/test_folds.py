import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantflow.evaluation.folds import SPLIT_NAMES, SplitSettings, make_folds, make_given_fold
from plantflow.runtime.errors import UserError
from tests.factories import make_labels


def create_folds(labels, groups=None, **split):
    groups = np.arange(len(labels)) if groups is None else groups
    return make_folds(pd.Series(labels), pd.Series(groups).astype("str"), SplitSettings(**split))


def get_test_fold_numbers(folds):
    return pd.concat(pd.Series(fold.number, fold.test) for fold in folds).sort_index()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    sizes=st.lists(st.lists(st.integers(1, 30), min_size=2, max_size=25), min_size=2, max_size=5),
    fold_count=st.integers(3, 12),
    seed=st.integers(0, 99),
)
def test_groups_are_disjoint_and_every_class_is_in_training(sizes, fold_count, seed):
    rows = [
        (f"c{label}", f"{label}-{group}")
        for label, group_sizes in enumerate(sizes)
        for group, size in enumerate(group_sizes)
        for _ in range(size)
    ]
    labels, groups = map(np.array, zip(*rows, strict=True))
    folds = create_folds(labels, groups, folds=fold_count, seed=seed)
    assert get_test_fold_numbers(folds).index.tolist() == list(range(len(rows)))
    for fold in folds:
        splits = [set(groups[getattr(fold, split_name)]) for split_name in SPLIT_NAMES]
        assert sum(map(len, splits)) == len(set(groups)) == len(set.union(*splits))
        assert set(labels[fold.train]) == set(labels)
        for label, group_sizes in enumerate(sizes):
            assert len(group_sizes) < fold_count or f"c{label}" in labels[fold.test]


@pytest.mark.parametrize(
    ("split", "sizes"), [({}, (80, 10, 10)), ({"test": 0.2, "validation": 0.2}, (60, 20, 20))]
)
def test_splits_are_stratified(split, sizes):
    labels = make_labels([500, 100])
    for fold in create_folds(labels, **split):
        for split_name, size in zip(SPLIT_NAMES, sizes, strict=True):
            counts = pd.Series(labels[getattr(fold, split_name)]).value_counts()
            assert counts.to_dict() == {"a": 5 * size, "b": size}


def test_group_with_several_classes_is_not_split():
    labels, groups = np.tile(list("aaab"), 60), np.arange(240) // 12
    for fold in create_folds(labels, groups):
        assert len(fold.test) == 24
        assert not set(groups[fold.test]) & set(groups[np.r_[fold.train, fold.validation]])


def test_adding_images_moves_under_10_percent_of_assignments():
    labels = make_labels([1000, 1000, 152])
    before = get_test_fold_numbers(create_folds(labels))
    after = get_test_fold_numbers(create_folds(np.r_[labels, make_labels([8, 8, 4])]))[before.index]
    assert (before != after).mean() < 0.1


def test_seed_changes_folds_and_run_selects_a_prefix():
    labels = make_labels([50, 50])
    assert (
        get_test_fold_numbers(create_folds(labels))
        != get_test_fold_numbers(create_folds(labels, seed=1))
    ).mean() > 0.5
    first = create_folds(labels, run=2)
    assert [fold.test.tolist() for fold in first] == [
        fold.test.tolist() for fold in create_folds(labels)[:2]
    ]


def test_single_group_class_is_rejected_by_name():
    with pytest.raises(UserError, match="class 'b'"):
        create_folds(make_labels([20, 4]), [*range(20), 99, 99, 99, 99])


def test_given_splits_are_preserved_unless_they_divide_a_group():
    labels = pd.Series(list("ab") * 30)
    splits = pd.Series(["train"] * 40 + ["test"] * 20)
    groups = pd.Series([*map(str, range(59)), "1"])
    fold = make_given_fold(labels, groups, splits, SplitSettings(given=True))
    assert fold.test.tolist() == list(range(40, 59))
    assert set(labels[fold.validation]) == {"a", "b"}
    assert (1 in fold.train) == (59 in fold.train)
    with pytest.raises(UserError, match="no image of 'c'"):
        make_given_fold(
            pd.Series([*labels[:58], "c", "b"]), groups, splits, SplitSettings(given=True)
        )

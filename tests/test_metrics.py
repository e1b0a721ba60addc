import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from plantflow.tasks.intervals import compute_aca_interval
from plantflow.tasks.predictions import get_task
from tests.factories import compute_interval, compute_scores, make_labels, make_predictions


def test_scores_match_sklearn():
    rng = np.random.default_rng(0)
    labels = make_labels([60, 25, 10])
    odds = rng.integers(1, 5, (95, 3)) + 2 * (labels[:, None] == np.array(list("abc")))
    table = make_predictions(labels, odds / odds.sum(axis=1, keepdims=True))
    overall, by_class = compute_scores(table)
    pair = labels, table.predicted
    assert overall["aca"] == pytest.approx(sklearn_metrics.balanced_accuracy_score(*pair))
    assert overall["accuracy"] == pytest.approx(sklearn_metrics.accuracy_score(*pair))
    assert overall["mcc"] == pytest.approx(sklearn_metrics.matthews_corrcoef(*pair))
    assert overall["f1"] == pytest.approx(sklearn_metrics.f1_score(*pair, average="macro"))
    for label, row in by_class.iterrows():
        is_true, is_predicted = labels == label, table.predicted == label
        assert row.precision == pytest.approx(
            sklearn_metrics.precision_score(is_true, is_predicted)
        )
        assert row.recall == pytest.approx(sklearn_metrics.recall_score(is_true, is_predicted))
        assert row.false_negative_rate == pytest.approx(1 - row.recall)
        assert row.specificity == pytest.approx(
            sklearn_metrics.recall_score(~is_true, ~is_predicted)
        )
        assert row.mcc == pytest.approx(sklearn_metrics.matthews_corrcoef(is_true, is_predicted))
        assert row.auc == pytest.approx(sklearn_metrics.roc_auc_score(is_true, table[f"p_{label}"]))


def test_class_without_images_has_nan_recall_and_is_excluded_from_aca():
    overall, by_class = compute_scores(make_predictions(["a", "b"], np.eye(3)[:2]))
    assert overall["aca"] == 1
    assert np.isnan(by_class.recall["c"])


def test_recall_interval_matches_wilson():
    table = make_predictions(["a"] * 10, np.eye(2)[[0] * 8 + [1] * 2])
    assert get_task(table).compute_class_intervals(table).loc["a"].tolist() == pytest.approx(
        [0.8, 0.4902, 0.9433], 1e-3
    )


@pytest.mark.parametrize("mixed_groups", [False, True])
def test_aca_interval_has_coverage_with_correlated_errors(mixed_groups):
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 4
    targets = np.arange(120) % 2 if mixed_groups else (groups >= 22) * 1
    covered = []
    for _ in range(150):
        is_correct = (rng.random(30) < 0.8)[groups]
        probabilities = np.eye(2)[np.where(is_correct, targets, 1 - targets)]
        low, high = compute_interval(
            make_predictions(np.array(["a", "b"])[targets], probabilities, groups)
        )
        covered.append(low <= 0.8 <= high)
    assert np.mean(covered) >= 0.92


def test_macro_scores_cover_a_class_that_is_only_predicted():
    table = make_predictions(list("aaabbb"), np.eye(3)[[0, 0, 2, 1, 1, 1]])
    overall, pair = compute_scores(table)[0], (table.label, table.predicted)
    assert overall["f1"] == pytest.approx(sklearn_metrics.f1_score(*pair, average="macro"))
    assert overall["precision"] == pytest.approx(2 / 3)
    assert overall["aca"] == pytest.approx(5 / 6)


@pytest.mark.parametrize("group_counts", [(60, 20, 10), (60, 20, 3)])
def test_aca_interval_covers_the_truth_with_imbalanced_groups(group_counts):
    rng, recalls, is_covered = np.random.default_rng(0), np.array([0.95, 0.85, 0.7]), []
    group_targets = np.arange(3).repeat(group_counts)
    for _ in range(500):
        # Each group has a size and a recall of its own, so its errors are correlated.
        groups = np.arange(len(group_targets)).repeat(rng.integers(1, 9, len(group_targets)))
        group_recalls = rng.beta(recalls[group_targets], 1 - recalls[group_targets])
        labels = np.array(list("abc"))[group_targets[groups]]
        is_correct = pd.Series(rng.random(len(groups)) < group_recalls[groups])
        table = pd.DataFrame({"label": labels, "group": groups})
        low, high = compute_aca_interval(table, is_correct)
        is_covered.append(low <= recalls.mean() <= high)
    assert np.mean(is_covered) >= 0.93

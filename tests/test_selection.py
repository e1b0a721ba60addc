from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from plantflow.features.selection.base import SELECTORS, FeatureTransformer, SelectionData
from plantflow.features.selection.genetic import FitnessEvaluator, Genetic
from plantflow.models.feature_model import FeatureModel
from tests.factories import make_dataset, make_dataset_folds, make_labels, make_runner, run_fold


@pytest.fixture
def selection_data():
    """Ninety noise features of `colour`, and ten informative features of `other`."""
    labels = np.arange(200) % 2
    features = np.random.default_rng(0).normal(size=(200, 100)).astype(np.float32)
    features[:, 90:] += 20 + 0.8 * labels[:, None]
    features[:, :30] += 5
    return SelectionData(
        features, labels, np.arange(200), np.repeat([0, 1], [90, 10]), ["colour", "other"], 0
    )


def apply_selector(selector, selection_data):
    return SELECTORS.parse(selector).select_features(
        FeatureTransformer.fit_standardizer(selection_data.features), selection_data
    )


def test_mean_threshold_filters_only_its_extractor(selection_data):
    assert apply_selector("mean_threshold", selection_data).columns.tolist() == [
        *range(30),
        *range(90, 100),
    ]


def test_max_mean_fusion_orders_extractors_by_descending_mean(selection_data):
    assert apply_selector("max_mean_fusion", selection_data).columns.tolist() == [
        *range(90, 100),
        *range(90),
    ]


def test_pca_retains_requested_variance_after_save_and_load(selection_data):
    apply_selector({"pca": {"variance": 0.5}}, selection_data).save(Path("r.npz"))
    features = FeatureTransformer.load(Path("r.npz")).transform(selection_data.features)
    assert 15 < features.shape[1] < 40
    np.testing.assert_allclose(np.corrcoef(features.T), np.eye(features.shape[1]), atol=1e-4)


def test_incrementally_updated_error_matches_sklearn_knn(selection_data):
    evaluator = FitnessEvaluator(
        selection_data.features, selection_data.targets, selection_data.groups
    )
    genes = np.random.default_rng(0).random(100) < 0.5
    child_genes = genes ^ (np.arange(100) % 9 == 0)
    folds = [
        (features[child_genes].T, labels)
        for features, labels in zip(evaluator.fold_features, evaluator.labels, strict=True)
    ]
    accuracies = [
        KNeighborsClassifier(5).fit(*train).score(*test) for train, test in (folds, folds[::-1])
    ]
    assert evaluator.evaluate_genes(
        child_genes, evaluator.evaluate_genes(genes)
    ).error == pytest.approx(1 - np.mean(accuracies))


def test_genetic_selects_informative_features_and_drops_noise(selection_data):
    columns = apply_selector({"genetic": {"generations": 150}}, selection_data).columns
    assert np.count_nonzero(columns >= 90) >= 8
    assert np.count_nonzero(columns < 90) < 45


@pytest.mark.parametrize(
    ("select", "message"), [(["pca", "genetic"], "must come last"), (["mean_threshold"], "colour")]
)
def test_invalid_selector_configuration_is_rejected(select, message):
    with pytest.raises(ValueError, match=message):
        FeatureModel(features=["statistics"], select=select)


def test_selection_is_fitted_once_on_training_split(monkeypatch):
    fitted_groups, select_features = [], Genetic.select_features

    def record_and_select(self, transformer, selection_data):
        fitted_groups.append(set(selection_data.groups))
        return select_features(self, transformer, selection_data)

    monkeypatch.setattr(Genetic, "select_features", record_and_select)
    dataset = make_dataset(make_labels([20, 20]))
    fold = make_dataset_folds(dataset, folds=4)[0]
    for classifier in ("logistic", "fine_knn"):
        model = {"features": ["statistics"], "lesions": {}, "classifier": classifier}
        model["select"] = [{"genetic": {"generations": 2}}]
        predictions = run_fold(make_runner(dataset, model=model), fold)
        assert set(predictions.path[predictions.part == "test"]) == set(
            dataset[fold.test].table.path
        )
    assert fitted_groups == [set(dataset[fold.train].table.group)]

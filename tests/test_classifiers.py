from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from plantflow.models.classifiers.base import CLASSIFIERS
from plantflow.models.classifiers.bayesian import TanhNetwork
from plantflow.models.classifiers.fitted import DenseClassifier, SklearnEstimator, load_classifier
from plantflow.models.classifiers.least_squares import RidgeSolution
from plantflow.plugins.checks import check_classifier
from tests.factories import make_feature_data

FAST_OPTIONS = {"bagged_trees": {"learners": 20}, "boosted_trees": {"learners": 20}}
FAST_OPTIONS |= {
    "bayesian_network": {"hidden": 3},
    "sklearn": {"estimator": "sklearn.svm.LinearSVC"},
}


def make_blobs(class_count, seed=0, row_count=120, separation=4):
    labels = np.arange(row_count) % class_count
    features = (
        np.random.default_rng(seed).normal(size=(row_count, 5)) + separation * np.eye(5)[labels]
    )
    return (features / 2).astype(np.float32), labels


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS.builtin_classes)
def test_builtin_classifier_passes_contract_checks(name, class_count):
    check_classifier(CLASSIFIERS.parse({name: FAST_OPTIONS.get(name)}), class_count)


@pytest.mark.parametrize(
    "name", {method.name: None for method in CLASSIFIERS.builtin_classes.values()}
)
def test_sample_weight_raises_class_probability(name):
    features, labels = make_blobs(2, row_count=300, separation=0)
    options = {"tree": {"splits": 2}, "boosted_trees": {"splits": 1}, "mlp": {"epochs": 4}}
    classifier = CLASSIFIERS.parse({name: FAST_OPTIONS.get(name, {}) | options.get(name, {})})
    mean_probabilities = [
        classifier.fit(make_feature_data(features, labels, 1.0 + 5 * (labels == upweighted_class)))
        .predict_proba(make_blobs(2, seed=1, separation=0)[0])[:, 1]
        .mean()
        for upweighted_class in (0, 1)
    ]
    assert mean_probabilities[1] > mean_probabilities[0] + 0.05


def test_single_full_subspace_discriminant_matches_sklearn_lda():
    features, labels = make_blobs(3, row_count=100, separation=1)
    classifier = CLASSIFIERS.parse(
        {"subspace_discriminant": {"learners": 1, "share": 1, "shrinkage": 1e-9}}
    )
    expected = (
        LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels).predict_proba(features)
    )
    np.testing.assert_allclose(
        classifier.fit(make_feature_data(features, labels)).predict_proba(features),
        expected,
        atol=1e-4,
    )


@pytest.mark.parametrize("feature_count", [8, 60], ids=["more rows", "more features"])
def test_ridge_coefficients_and_leave_one_out_scores_match_sklearn(feature_count):
    rng, targets = np.random.default_rng(0), np.eye(3)[np.arange(30) % 3]
    features, sample_weight = (
        rng.normal(1, 1, (30, feature_count)).astype(np.float32),
        rng.uniform(0.3, 3, 30),
    )
    solution = RidgeSolution(features, targets, sample_weight, penalty=5)

    def fit_reference(selection):
        return Ridge(5).fit(features[selection], targets[selection], sample_weight[selection])

    np.testing.assert_allclose(solution.coef, fit_reference(np.arange(30)).coef_.T, atol=1e-4)
    np.testing.assert_allclose(
        solution.intercept, fit_reference(np.arange(30)).intercept_, atol=1e-4
    )
    expected = [
        fit_reference(np.arange(30) != index).predict(features)[index] for index in range(30)
    ]
    np.testing.assert_allclose(solution.score_leave_one_out(), expected, atol=1e-3)
    for rows in (np.array([2, 3, 17]), np.arange(5, 19)):
        expected = fit_reference(np.setdiff1d(np.arange(30), rows)).predict(features[rows])
        np.testing.assert_allclose(solution.score_left_out(rows), expected, atol=1e-3)


@pytest.mark.parametrize("balancer", ["oversample", "smote", "without parents"])
def test_ridge_recalls_a_rare_class_as_well_with_samples_as_with_class_weights(balancer):
    rng = np.random.default_rng(0)

    def draw_features(targets):
        return (rng.normal(size=(len(targets), 400)) + 0.2 * targets[:, None]).astype(np.float32)

    targets, test_targets = np.repeat([0, 1], [150, 15]), np.repeat([0, 1], 500)
    data = make_feature_data(draw_features(targets), targets)
    first, second = rng.integers(150, 165, (2, 135))
    second = first if balancer == "oversample" else second
    parent_groups = np.full((135, 2), -1) if balancer == "without parents" else np.c_[first, second]
    sampled = replace(
        data,
        features=np.r_[data.features, (data.features[first] + data.features[second]) / 2],
        targets=np.r_[targets, targets[first]],
        groups=np.r_[data.groups, parent_groups],
        sample_count=135,
    )
    test_features = draw_features(test_targets)
    actual, expected = (
        (
            CLASSIFIERS.parse("ridge").fit(each).predict_proba(test_features).argmax(1)
            == test_targets
        ).mean()
        for each in (sampled, replace(data, sample_weight=1.0 + 9 * targets))
    )
    assert expected > 0.75
    assert actual > expected - 0.03


def test_ridge_recalls_a_class_that_is_mostly_in_one_group():
    rng, class_means = np.random.default_rng(0), 1.2 * np.eye(4).repeat(10, axis=1)

    def draw_features(targets):
        features = rng.normal(size=(len(targets), 600)).astype(np.float32)
        features[:, :40] += class_means[targets]
        return features

    targets, test_targets = np.arange(4).repeat([100, 15, 15, 15]), np.arange(4).repeat(300)
    data = make_feature_data(draw_features(targets), targets, 1 / np.bincount(targets)[targets])
    groups = data.groups.copy()
    groups[100:109], groups[115:124] = 100, 115
    test_features = draw_features(test_targets)
    grouped_aca, ungrouped_aca = (
        np.mean(
            CLASSIFIERS.parse("ridge").fit(each).predict_proba(test_features).argmax(1)
            == test_targets
        )
        for each in (replace(data, groups=groups), data)
    )
    assert grouped_aca > ungrouped_aca - 0.03 > 0.6


def test_ridge_is_not_confident_on_noise_with_repeated_shots():
    rng, groups = np.random.default_rng(0), np.arange(160) // 4
    features = rng.normal(size=(40, 300))[groups] + rng.normal(0, 0.1, (160, 300))
    data = replace(
        make_feature_data(features.astype(np.float32), groups % 2), groups=np.c_[groups, groups]
    )
    probabilities = CLASSIFIERS.parse("ridge").fit(data).predict_proba(rng.normal(size=(200, 300)))
    assert probabilities.max(axis=1).mean() < 0.65


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "name",
    [
        name
        for name, each in CLASSIFIERS.builtin_classes.items()
        if getattr(each, "array_class", None)
    ],
)
def test_array_classifier_matches_sklearn_and_is_saved_without_it(name, class_count):
    classifier = CLASSIFIERS.parse({name: FAST_OPTIONS.get(name)})
    data = make_feature_data(*make_blobs(class_count, separation=1))
    features, _ = make_blobs(class_count, seed=1, separation=1)
    classifier.fit(data).save(Path())
    assert [file.name for file in Path().iterdir()] == ["classifier.npz"]
    expected = SklearnEstimator(classifier.fit_estimator(data)).predict_proba(features)
    np.testing.assert_allclose(load_classifier(Path()).predict_proba(features), expected, atol=1e-4)


def test_normal_equations_match_numerical_jacobian():
    rng, (features, labels) = np.random.default_rng(0), make_blobs(3, row_count=12)
    network = TanhNetwork(features, np.eye(3)[labels], rng.uniform(0.5, 2, 12), hidden_size=4)
    weights = rng.normal(size=network.weight_count)
    jacobian = approx_fprime(weights, lambda w: network.compute_residuals(w).ravel())
    hessian, gradient = network.compute_normal_equations(weights)
    np.testing.assert_allclose(hessian, jacobian.T @ jacobian, atol=1e-4)
    np.testing.assert_allclose(
        gradient, jacobian.T @ network.compute_residuals(weights).ravel(), atol=1e-4
    )


@pytest.mark.parametrize("noise_std", [0.05, 0.3])
def test_bayesian_network_estimates_noise_and_effective_weight_count(noise_std):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-2, 2, (300, 1))
    network = TanhNetwork(
        inputs, np.sin(2 * inputs) + rng.normal(0, noise_std, (300, 1)), np.ones(300), 20
    )
    estimate = network.fit(200, rng)
    assert (2 * estimate.noise_precision) ** -0.5 == pytest.approx(noise_std, rel=0.12)
    assert 3 < estimate.effective_weight_count < network.weight_count / 3


@pytest.mark.parametrize("activation", ["tanh", "leaky_relu"])
def test_dense_classifier_gradient_matches_numerical_gradient(activation):
    rng, shapes = np.random.default_rng(0), [(5, 4), (4, 6), (6, 3)]
    classifier = DenseClassifier(
        [rng.normal(size=s) for s in shapes], [rng.normal(size=s[1]) for s in shapes], activation
    )

    def compute_score(features):
        log_probabilities = np.log(classifier.predict_proba(features[None])[0])
        return log_probabilities[1] - log_probabilities.mean()

    features = rng.normal(size=5)
    np.testing.assert_allclose(
        classifier.compute_gradient(features, 1), approx_fprime(features, compute_score), atol=1e-4
    )

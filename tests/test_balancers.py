import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from sklearn.preprocessing import StandardScaler

from plantflow.balancing.algorithms.interpolation import choose_interpolations
from plantflow.balancing.base import BALANCERS
from plantflow.features.base import extract_features
from plantflow.features.statistics import Statistics
from plantflow.models.data import FitData
from plantflow.plugins.checks import check_balancer
from tests.factories import (
    STORED_EXTRACTOR,
    TINY_GAN,
    make_dataset,
    make_dataset_folds,
    make_labels,
    make_runner,
    make_tiny_network,
    run_fold,
)


def run_balancer(balance, class_counts, images=None):
    runner = make_runner(make_dataset(make_labels(class_counts), images), balance)
    data = FitData("fit", runner.dataset, None, 0)
    return runner.dataset, runner.experiment.balance.balance(data, runner.experiment.model)


OVERSAMPLER_NAMES = [
    name
    for name, balancer_class in BALANCERS.builtin_classes.items()
    if "share" in balancer_class.model_fields
]


@pytest.mark.parametrize("name", OVERSAMPLER_NAMES)
@pytest.mark.parametrize(
    ("class_counts", "options", "expected_counts"),
    [
        ([30, 12, 2, 1], {}, [0, 18, 28, 29]),
        ([30, 24, 8], {"share": 2 / 3}, [0, 0, 12]),
        ([30, 24, 8], {"cap": 10}, [0, 6, 10]),
        ([8, 8], {}, [0, 0]),
    ],
)
def test_oversamplers_reach_the_target_class_weights(name, class_counts, options, expected_counts):
    gan_options = TINY_GAN if name == "dcgan" else {}
    dataset, result = run_balancer({name: options | gan_options}, class_counts)
    class_weights = np.bincount(result.get_targets(dataset), result.sample_weight)
    assert class_weights - class_counts == pytest.approx(expected_counts)


@pytest.mark.parametrize("name", ["borderline_smote", "adasyn"])
def test_smote_variants_prefer_borderline_parents(name):
    # Twelve minority images are far from the majority class, and four are at its border.
    gray_levels = np.r_[np.arange(40), 39, 41, 43, 45, np.arange(200, 212)].astype(np.uint8)
    images = np.broadcast_to(gray_levels[:, None, None, None], (56, 32, 32, 3))
    _, result = run_balancer({name: {"neighbours": 3}}, [40, 16], images)
    assert (result.samples.parent_indices[:, 0] < 44).mean() > 0.8


def test_flip_samples_are_distinct_mirrored_images():
    dataset, result = run_balancer("flip", [12, 3])
    assert len({image.tobytes() for image in result.samples.images}) == 9
    first_parent = dataset.images.get_image(result.samples.parent_indices[0])
    assert np.array_equal(result.samples.images.get_image(0), first_parent[:, ::-1])


def test_generated_weight_fraction_is_equal_for_all_classes():
    dataset, result = run_balancer("dcgan", [60, 30, 6])
    targets, real_count = result.get_targets(dataset), len(dataset)
    generated_weights = np.bincount(targets[real_count:], result.sample_weight[real_count:])
    assert generated_weights / np.bincount(targets, result.sample_weight) == pytest.approx(
        [0.3] * 3
    )


def test_smote_matches_imbalanced_learn():
    dataset, result = run_balancer("smote", [30, 12])
    features = StandardScaler().fit_transform(extract_features([STORED_EXTRACTOR], dataset.images))
    seed = np.random.default_rng(0).integers(2**31)
    expected = SMOTE(random_state=seed).fit_resample(features, dataset.targets)[0][42:]
    np.testing.assert_allclose(
        result.samples.compute_rows(None, None, features), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", BALANCERS.builtin_classes)
def test_builtin_balancer_passes_contract_checks(name):
    balancer = BALANCERS.parse({name: TINY_GAN if name == "dcgan" else {}})
    check_balancer(balancer, make_tiny_network() if name == "m2m" else None)


def test_sample_groups_include_both_parents():
    dataset, result = run_balancer("smote", [12, 4])
    groups = result.get_groups(dataset)
    assert groups[:16].tolist() == [[index, index] for index in range(16)]
    assert np.array_equal(groups[16:], result.samples.parent_indices)


def test_flip_features_are_computed_once_for_all_folds(monkeypatch):
    images, original_extract = [], Statistics.extract_features
    monkeypatch.setattr(
        Statistics,
        "extract_features",
        lambda self, image: images.append(image.tobytes()) or original_extract(self, image),
    )
    dataset = make_dataset(make_labels([30, 6]))
    runner = make_runner(dataset, "flip", {"features": ["statistics"]})
    for fold in make_dataset_folds(dataset, folds=3):
        run_fold(runner, fold)
    assert len(images) == len(set(images)) == 36 + 3 * 6


@pytest.mark.parametrize("variant", ["smote", "borderline_smote", "adasyn"])
@pytest.mark.parametrize("has_one_group", [False, True])
def test_smote_never_interpolates_between_duplicates(variant, has_one_group):
    image_indices = np.r_[np.arange(40), np.arange(40, 43).repeat(4)]
    features, targets = (
        np.random.default_rng(0).normal(size=(43, 5))[image_indices],
        image_indices // 40,
    )
    groups = image_indices.clip(max=40) if has_one_group else image_indices
    first, second, _ = choose_interpolations(
        features, targets, groups, np.array([0, 28]), variant, 5, 0
    )
    assert len(first) == 28
    assert (targets[first] & targets[second]).all()
    assert (image_indices[first] != image_indices[second]).all()

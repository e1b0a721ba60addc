"""The rules of evaluation, as docs/evaluation.md numbers them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plantflow.balancing.base import BALANCERS
from plantflow.evaluation import comparison
from tests.factories import (
    compute_interval,
    compute_scores,
    make_dataset,
    make_dataset_folds,
    make_images,
    make_labels,
    make_predictions,
    make_runner,
    run_fold,
)
from tests.project import assert_same_results

parametrize_balancers = pytest.mark.parametrize("balancer", BALANCERS.builtin_classes)


def compute_cross_validated_aca(runner, folds):
    predictions = pd.concat(run_fold(runner, fold) for fold in folds)
    return compute_scores(predictions[predictions.part == "test"])[0]["aca"]


@parametrize_balancers
@pytest.mark.slow
def test_1_aca_is_at_chance_only_with_shuffled_labels(balancer):
    labels = make_labels([180, 60])
    images = make_images(labels)
    dataset = make_dataset(labels, images)
    shuffled = make_dataset(np.random.default_rng(0).permutation(labels), images)
    assert (
        compute_cross_validated_aca(
            make_runner(dataset, balancer), make_dataset_folds(dataset, folds=3, run=1)
        )
        > 0.85
    )
    shuffled_aca = compute_cross_validated_aca(
        make_runner(shuffled, balancer), make_dataset_folds(shuffled, folds=3)
    )
    assert shuffled_aca == pytest.approx(0.5, abs=0.1)  # nearly three standard errors


@parametrize_balancers
@pytest.mark.slow
def test_1_test_images_do_not_affect_the_fit(balancer):
    labels = make_labels([30, 15, 9])
    images = make_images(labels)
    probe = make_dataset(labels[::6], make_images(labels[::6], seed=5))
    fold = make_dataset_folds(make_dataset(labels, images), folds=3)[0]

    def get_fit_outputs(changed_indices):
        changed_images, changed_labels = images.copy(), labels.copy()
        changed_images[changed_indices] = 255 - changed_images[changed_indices]
        changed_labels[changed_indices] = changed_labels[changed_indices][::-1]
        runner = make_runner(make_dataset(changed_labels, changed_images), balancer, holdout=probe)
        probabilities = run_fold(runner, fold).query("part != 'test'").filter(like="p_").to_numpy()
        files = sorted(path for path in runner.artifact_directory.rglob("*") if path.is_file())
        return probabilities.tolist(), [path.read_bytes() for path in files]

    expected = get_fit_outputs([])
    assert get_fit_outputs(fold.test) == expected
    assert get_fit_outputs(fold.train) != expected


def test_2_samples_derive_from_training_images_and_are_not_scored(finished_project):
    folds = pd.read_parquet(finished_project / "work/split/folds.parquet").set_index("path")
    labels_by_path = (
        finished_project.read_table("images").query("source == 'images'").set_index("path").label
    )
    files = list((finished_project / "work/synthesize/smote").glob("*/samples.parquet"))
    assert len(files) == 6
    for file in files:
        samples = pd.read_parquet(file)
        fit = samples.fit.iloc[0]
        allowed = {"train", "validation"} if fit.endswith("with-validation") else {"train"}
        for parents in (samples.parent, samples.second_parent):
            assert set(folds[f"fold_{fit.split('-')[1]}"][parents]) <= allowed
            assert labels_by_path[parents].tolist() == samples.label.tolist()
    scored = finished_project.read_table("predictions").query("part != 'holdout'")
    assert set(scored.path) == set(labels_by_path.index)


def test_3_intervals_count_each_group_once():
    labels = make_labels([20, 20])
    probabilities = np.eye(2)[np.r_[[0] * 17, [1] * 3, [1] * 16, [0] * 4]]
    once = make_predictions(labels, probabilities)
    groups = np.arange(40).repeat(4)
    four_times = make_predictions(labels.repeat(4), probabilities.repeat(4, axis=0), groups)
    assert compute_interval(four_times) == pytest.approx(compute_interval(once))


def test_3_small_class_with_perfect_recall_has_wide_interval():
    labels = make_labels([1000, 3])
    low, high = compute_interval(make_predictions(labels, np.eye(2)[(labels == "b") * 1]))
    assert low < 0.75
    assert high == 1


def test_4_experiments_test_each_image_once_in_the_same_fold(finished_project):
    test = finished_project.read_table("predictions").query("part == 'test'")
    folds = test.pivot(index="path", columns="experiment", values="fold")
    assert len(folds) == 33
    assert (folds.plain == folds.smote).all()


def make_random_predictions(seed, experiment_count):
    """Return random predictions. An experiment's prediction for an image is equal in all folds."""
    rng = np.random.default_rng(seed)
    labels, block = make_labels([50, 50]), np.arange(100) % 10
    tables = []
    for index in range(experiment_count):
        table = make_predictions(labels, rng.dirichlet([1, 1], 100)).assign(experiment=f"e{index}")
        tables.append(table.assign(part="test", fold=block))
        tables.append(table.assign(part="validation", fold=(block - 1) % 10))
    return pd.concat(tables, ignore_index=True)


@pytest.mark.slow
def test_5_headline_of_60_experiments_on_shuffled_labels_is_at_chance():
    labels = np.random.default_rng(0).permutation(make_labels([100, 100]))
    tables = []
    for index in range(60):  # each has different features, all independent of the labels
        dataset = make_dataset(labels, make_images(make_labels([200]), seed=index))
        runner = make_runner(dataset)
        tables += [
            run_fold(runner, fold).assign(experiment=f"e{index}")
            for fold in make_dataset_folds(dataset, folds=4)
        ]
    predictions = pd.concat(tables, ignore_index=True)
    headline = comparison.select_headline_predictions(predictions)
    test = predictions[predictions.part == "test"]
    best = max(compute_scores(rows)[0]["aca"] for _, rows in test.groupby("experiment"))
    assert sorted(headline.path) == sorted(set(test.path))
    assert compute_scores(headline)[0]["aca"] == pytest.approx(0.5, abs=0.07)  # two standard errors
    assert best > 0.57


@pytest.mark.slow
def test_5_selected_experiment_has_selection_bias_and_headline_does_not():
    selected_acas, headline_acas = [], []
    for seed in range(4):
        predictions = make_random_predictions(seed, 20)
        selected = predictions[predictions.experiment == comparison.select_experiment(predictions)]
        selected_acas.append(compute_scores(selected[selected.part == "test"])[0]["aca"])
        headline_acas.append(
            compute_scores(comparison.select_headline_predictions(predictions))[0]["aca"]
        )
    assert np.mean(selected_acas) > 0.57
    assert np.mean(headline_acas) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("split", ["test", "holdout"])
def test_5_and_6_selection_uses_only_validation_predictions(split):
    predictions = make_random_predictions(0, 3)
    selected = comparison.select_experiment(predictions)
    perfect = predictions[(predictions.experiment != selected) & (predictions.part == "test")]
    perfect = pd.concat([perfect.assign(part=split, predicted=perfect.label)] * 5)
    assert comparison.select_experiment(pd.concat([predictions, perfect])) == selected


def test_6_holdout_does_not_affect_the_fit():
    dataset = make_dataset(make_labels([20, 10]))
    fold, runner = make_dataset_folds(dataset, folds=3)[0], make_runner(dataset, "smote")
    holdout_runner = replace(
        runner, holdout=make_dataset(make_labels([5, 5]), make_images(make_labels([10])))
    )
    with_holdout = run_fold(holdout_runner, fold).query("part != 'holdout'")
    pd.testing.assert_frame_equal(with_holdout, run_fold(runner, fold), check_exact=True)


def test_6_fold_models_and_exported_model_score_the_holdout(finished_project):
    holdout = finished_project.read_table("predictions").query("part == 'holdout'")
    assert holdout.groupby(["experiment", "fold"]).size().tolist() == [8] * 6
    assert sorted(finished_project.read_table("holdout").path) == sorted(set(holdout.path))


def test_7_scores_are_independent_of_file_names_workers_and_caches(finished_project, fresh_project):
    image_files = sorted((fresh_project / "photos").glob("*/*.jpg"))
    original_paths = {}
    for index, image_file in enumerate(reversed(image_files)):
        original_paths[f"{image_file.parent.name}/{index:02}.jpg"] = (
            f"{image_file.parent.name}/{image_file.name}"
        )
        image_file.rename(image_file.with_name(f"{index:02}.jpg"))
    # A first run on half the images leaves the memo with different shards from finished_project's.
    hidden = {
        path: path.with_name(f".{path.name}")
        for path in sorted((fresh_project / "photos").glob("*/*"))[::2]
    }
    for image_file, hidden_path in hidden.items():
        image_file.rename(hidden_path)
    fresh_project.run_repro("features@smote", env={"PLANTFLOW_WORKERS": "5"})
    for image_file, hidden_path in hidden.items():
        hidden_path.rename(image_file)
    fresh_project.run_repro("evaluate", env={"PLANTFLOW_WORKERS": "1"})

    renamed = fresh_project.read_table("predictions")
    renamed["path"] = renamed.path.replace(original_paths)
    (fresh_project / "reports/predictions.parquet").unlink()
    renamed.to_parquet(fresh_project / "reports/predictions.parquet")
    assert_same_results(finished_project, fresh_project)

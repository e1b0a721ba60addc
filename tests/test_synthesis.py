"""The GAN, M2m and the sample quality metrics."""

import numpy as np
import pandas as pd
import pytest
import torch

from plantflow.balancing.gan import training
from plantflow.balancing.gan.networks import apply_diff_augment
from plantflow.balancing.gan.sampling import generate_images
from plantflow.balancing.gan.settings import GanConfig
from plantflow.evaluation.sample_quality import SampleEvaluator
from plantflow.models.data import FitData
from plantflow.runtime.errors import DivergenceError
from tests.factories import (
    make_dataset,
    make_dataset_folds,
    make_labels,
    make_runner,
    make_tiny_network,
    run_fold,
)


@pytest.fixture
def fit_data():
    return FitData("fold-0", make_dataset(make_labels([24, 8])), None, 0)


def make_gan_settings(**options):
    return GanConfig(**{"size": 32, "width": 8, "batch_size": 8, "epochs": 4, **options})


@pytest.mark.parametrize("loss", ["standard", "least_squares", "wgan_gp"])
def test_generator_learns_class_colors_with_each_loss(fit_data, loss):
    settings = make_gan_settings(loss=loss, epochs=75, learning_rate=2e-3)
    weights_file, seeds = training.get_or_train_generator(settings, fit_data), np.arange(16)
    mean_colors = [
        np.mean(list(generate_images(settings, weights_file, np.full(16, label), seeds)), (0, 1, 2))
        for label in (0, 1)
    ]
    assert (
        mean_colors[0][0] > mean_colors[0][1] + 15
    )  # the first class is red, and the second green
    assert mean_colors[1][1] > mean_colors[1][0] + 15


@pytest.mark.usefixtures("frequent_checkpoints")
def test_resumed_gan_matches_uninterrupted_gan(fit_data, monkeypatch):
    monkeypatch.setattr(training, "STEPS_PER_ROUND", 5)
    expected = training.get_or_train_generator(make_gan_settings(), fit_data).read_bytes()
    monkeypatch.setenv("PLANTFLOW_MEMO", "another-memo")
    steps, run_step = [], training.GanTrainer.run_step

    def run_step_or_interrupt(self):
        steps.append(1)
        if len(steps) == 12:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(training.GanTrainer, "run_step", run_step_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        training.get_or_train_generator(make_gan_settings(), fit_data)
    assert training.get_or_train_generator(make_gan_settings(), fit_data).read_bytes() == expected
    assert len(steps) == 12 + 6


def test_diverging_gan_raises_divergence_error(fit_data):
    with pytest.raises(DivergenceError, match="GAN"):
        training.get_or_train_generator(
            make_gan_settings(loss="least_squares", learning_rate=1e30), fit_data
        )


def test_diff_augment_is_differentiable():
    pixels = torch.rand(4, 3, 32, 32, requires_grad=True)
    augmented = apply_diff_augment(pixels, torch.rand(6, 4, generator=torch.manual_seed(0)))
    augmented.square().sum().backward()
    assert not torch.allclose(augmented, pixels)
    assert pixels.grad.abs().mean() > 0.1


@pytest.mark.parametrize(("step_size", "min_rate", "max_rate"), [(1e-6, 0, 0), (1, 0.5, 1)])
def test_m2m_accepts_only_confident_translations(step_size, min_rate, max_rate):
    dataset = make_dataset(make_labels([90, 24]))
    balance = {"m2m": {"beta": 0.5, "step_size": step_size, "begins": 0.5}}
    runner, fold = (
        make_runner(dataset, balance, make_tiny_network()),
        make_dataset_folds(dataset, folds=3)[0],
    )
    run_fold(runner, fold)
    attempts = pd.read_parquet(runner.score_fold(fold) / "samples.parquet")
    assert min_rate <= attempts.accepted.mean() <= max_rate
    assert attempts.label.tolist() == ["b"] * 22  # one epoch of oversampled images
    majority_images = dataset[fold.train].table.query("label == 'a'")
    assert set(attempts.parent) <= set(majority_images.path)


def test_sample_metrics_detect_mislabeled_repeated_copied_and_shifted_samples():
    rng = np.random.default_rng(0)

    def draw_features(label, count=80):
        return rng.normal(size=(count, 30)) + 3 * np.eye(30)[label] * 2

    real = np.vstack([draw_features(0), draw_features(1)])
    evaluator = SampleEvaluator(real, np.repeat([0, 1], 80), np.arange(160))

    def compute_metrics(features, parent_groups=None):
        parent_groups = np.arange(1000, 1080) if parent_groups is None else parent_groups
        return evaluator.compute_metrics(features, np.zeros(80, int), parent_groups).iloc[0]

    baseline = compute_metrics(draw_features(0))
    assert abs(baseline.distance) < 0.01
    assert (baseline.recognised, baseline.repeated, baseline.copied) == (1, 0, 0)
    assert baseline.told_apart == pytest.approx(0.5, abs=0.15)
    assert compute_metrics(draw_features(1)).recognised == 0
    assert compute_metrics(draw_features(0, 4).repeat(20, axis=0)).repeated == 0.95
    assert compute_metrics(real[:80] + 0.01, np.arange(80)).copied == 1
    shifted = compute_metrics(draw_features(0) + 5 * np.eye(30)[9])
    assert shifted.told_apart > 0.99
    assert shifted.distance > 0.05

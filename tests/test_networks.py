from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from plantflow.features.backbone import SHORT_NAMES, BackboneConfig
from plantflow.features.networks.loading import build_network
from plantflow.models.finetune_config import AugmentationConfig
from plantflow.models.networks import batches, training
from plantflow.models.networks.classification import ClassificationNetwork
from plantflow.models.networks.training import cross_validate_epoch
from plantflow.models.networks.whitening import Whitening
from plantflow.runtime import checkpoint, devices, tensors
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.errors import DivergenceError, UserError
from plantflow.runtime.gpu_check import GpuCheck
from tests.factories import (
    make_dataset,
    make_dataset_folds,
    make_labels,
    make_runner,
    make_tiny_network,
    run_fold,
)


@pytest.fixture
def dataset():
    return make_dataset(make_labels([36, 12]))


def train_fold(dataset, balance="none", **options):
    runner = make_runner(dataset, balance, make_tiny_network(**options))
    fold = make_dataset_folds(dataset, folds=3)[0]
    predictions = run_fold(runner, fold)
    return predictions, pd.read_parquet(runner.score_fold(fold) / "curves.parquet")


def switch_to_empty_memo(monkeypatch):
    monkeypatch.setenv("PLANTFLOW_MEMO", "another-memo")


@pytest.mark.parametrize("name", SHORT_NAMES)
def test_short_name_builds_network_with_trainable_blocks(name):
    network, size = SHORT_NAMES[name]
    with torch.device("meta"):
        backbone = build_network(BackboneConfig(network=network, size=size))
        parameter_counts = [
            sum(
                p.numel()
                for p in ClassificationNetwork(backbone, size, 3, blocks).parameters()
                if p.requires_grad
            )
            for blocks in (0, 1, 2, None)
        ]
    assert parameter_counts == sorted(set(parameter_counts))
    assert name == "dinov2_small" or backbone.pretrained_cfg["input_size"][-1] == size


@pytest.mark.parametrize("optimizer", ["adamw", "nadam", "sgd"])
def test_optimizer_reduces_loss_at_default_learning_rate(dataset, optimizer):
    no_augmentation = {"flip": False, "zoom": 0, "shift": 0, "rotate": 0}
    _, curve = train_fold(
        dataset, optimizer=optimizer, epochs=6, batch_size=4, augment=no_augmentation
    )
    assert curve.train_loss.iloc[-1] < 0.8 * curve.train_loss.iloc[0]


def test_early_stopping_restores_best_epoch():
    noise_dataset = make_dataset(make_labels([30, 30]))
    noise_dataset.table["label"] = np.random.default_rng(0).permutation(noise_dataset.table.label)
    predictions, curve = train_fold(noise_dataset, epochs=40, patience=2, learning_rate=0.01)
    best_row = curve[curve.kept].iloc[0]
    assert best_row.validation_loss == curve.validation_loss.min()
    assert len(curve) == best_row.epoch + 2 < 40
    validation = predictions[predictions.part == "validation"]
    loss = -np.log(validation.p_a.where(validation.label == "a", validation.p_b))
    assert loss.mean() == pytest.approx(best_row.validation_loss, abs=0.03)


def interrupt_training(epoch_count, monkeypatch):
    """Interrupt training after `epoch_count` epochs. Return the list of started epochs."""
    started_epochs, train_one_epoch = [], training.FineTuneTrainer.train_one_epoch

    def record_and_train_epoch(self, epoch):
        started_epochs.append(epoch)
        if len(started_epochs) == epoch_count + 1:
            raise KeyboardInterrupt
        return train_one_epoch(self, epoch)

    monkeypatch.setattr(training.FineTuneTrainer, "train_one_epoch", record_and_train_epoch)
    return started_epochs


@pytest.mark.parametrize(
    ("balance", "epoch_count", "expected_epochs"),
    [("none", 2, [0, 1, 2, 2]), ({"m2m": {"begins": 0.4, "beta": 0.5}}, 5, [0, 1, 2, 0, 1, 2, 2])],
)
@pytest.mark.usefixtures("frequent_checkpoints")
def test_resumed_training_matches_uninterrupted_training(
    dataset, monkeypatch, balance, epoch_count, expected_epochs
):
    expected = train_fold(dataset, balance, epochs=3)
    switch_to_empty_memo(monkeypatch)
    started_epochs = interrupt_training(epoch_count, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train_fold(dataset, balance, epochs=3)
    for actual_table, expected_table in zip(
        train_fold(dataset, balance, epochs=3), expected, strict=True
    ):
        pd.testing.assert_frame_equal(actual_table, expected_table, check_exact=True)
    assert started_epochs == expected_epochs


def test_epochs_without_checkpoint_are_rerun(dataset, monkeypatch):
    expected, _ = train_fold(dataset, epochs=3)
    switch_to_empty_memo(monkeypatch)
    monkeypatch.setattr(checkpoint, "MIN_WORK_TO_SAVE_RATIO", 1e9)
    started_epochs = interrupt_training(2, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train_fold(dataset, epochs=3)
    pd.testing.assert_frame_equal(train_fold(dataset, epochs=3)[0], expected, check_exact=True)
    assert started_epochs == [0, 1, 2, 1, 2]


@pytest.mark.parametrize("changed_input", ["data", "settings", "code"])
def test_checkpoint_is_ignored_after_inputs_change(dataset, monkeypatch, changed_input):
    started_epochs = interrupt_training(2, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train_fold(dataset, epochs=3)
    if changed_input == "data":
        dataset = replace(dataset, table=dataset.table.assign(id=list(dataset.table.id)[::-1]))
    if changed_input == "code":
        monkeypatch.setattr(training, "compute_code_fingerprint", lambda _: "other")
    train_fold(dataset, epochs=3, momentum=0.8 if changed_input == "settings" else 0.9)
    assert started_epochs[3:] == [0, 1, 2]


def test_streamed_images_match_cached_images(dataset, monkeypatch):
    expected, _ = train_fold(dataset, "dcgan")
    switch_to_empty_memo(monkeypatch)
    monkeypatch.setattr(tensors, "get_free_memory", lambda _: 0)
    pd.testing.assert_frame_equal(train_fold(dataset, "dcgan")[0], expected, check_exact=True)


def test_out_of_memory_preserves_effective_batch_size(dataset, monkeypatch, capsys):
    monkeypatch.setattr(tensors, "get_half_dtype", lambda _: None)
    expected = train_fold(dataset, optimizer="sgd", learning_rate=0.02)[1]
    switch_to_empty_memo(monkeypatch)
    forward = ClassificationNetwork.forward

    def forward_with_limit(self, pixels):
        if len(pixels) > 5 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError
        return forward(self, pixels)

    monkeypatch.setattr(ClassificationNetwork, "forward", forward_with_limit)
    curve = train_fold(dataset, optimizer="sgd", learning_rate=0.02)[1]
    pd.testing.assert_frame_equal(curve, expected, rtol=1e-3)
    assert "micro-batches of 4" in capsys.readouterr().err


def test_divergence_error_names_fold_epoch_and_learning_rate(dataset):
    with pytest.raises(DivergenceError, match=r"fold 0, epoch 1 .* Lower learning_rate"):
        train_fold(dataset, learning_rate=1e6)


def test_cuda_device_without_gpu_raises_user_error(monkeypatch):
    monkeypatch.setenv("PLANTFLOW_DEVICE", "cuda")
    monkeypatch.setattr(devices, "check_gpus", GpuCheck)
    with pytest.raises(UserError, match="no CUDA device"):
        get_device_type()


def test_augmentation_applies_only_enabled_transformations():
    pixels = torch.rand(1, 3, 16, 16).expand(40, -1, -1, -1)
    augmentation = batches.draw_augmentation(40, torch.Generator().manual_seed(0))
    reflections = torch.cat([pixels[:1].flip(axes) for axes in ([], [2], [3], [2, 3])])
    flipped = batches.apply_augmentation(
        pixels, AugmentationConfig(zoom=0, shift=0, rotate=0), augmentation
    )
    nearest = (flipped[:, None] - reflections).abs().amax((2, 3, 4)).min(dim=1)
    assert nearest.values.max() < 1e-4
    assert len(nearest.indices.unique()) == 4
    for transformation in ("zoom", "shift", "rotate"):
        options = AugmentationConfig(
            **{"flip": False, "zoom": 0, "shift": 0, "rotate": 0, transformation: 0.5}
        )
        assert len(batches.apply_augmentation(pixels, options, augmentation).unique(dim=0)) == 40


def test_whitening_decorrelates_adjacent_pixels():
    noise = torch.randn(32, 3, 48, 48, generator=torch.Generator().manual_seed(0))
    smooth = torch.nn.functional.avg_pool2d(noise, 3, 1) + 0.3 * noise[..., 1:-1, 1:-1]
    whitening = Whitening(1e-6)
    whitening.fit(smooth)

    def compute_adjacent_correlation(pixels):
        return np.corrcoef(pixels[..., 1:].ravel(), pixels[..., :-1].ravel())[0, 1]

    assert compute_adjacent_correlation(smooth) > 0.5
    assert abs(compute_adjacent_correlation(whitening(smooth))) < 0.1


def test_validation_predictions_gain_nothing_from_selecting_the_epoch():
    validation, accuracies = make_dataset(make_labels([10, 10])), []
    generator = torch.Generator().manual_seed(0)
    for _ in range(60):
        epoch_logits = list(torch.randn(30, 20, 2, generator=generator))
        predicted = cross_validate_epoch(epoch_logits, validation).argmax(axis=1)
        accuracies.append((predicted == validation.targets).mean())
    assert np.mean(accuracies) < 0.56  # the epoch with the lowest loss scores about 0.68
    epoch_logits[7] = 5 * torch.eye(2)[validation.targets]
    assert (
        cross_validate_epoch(epoch_logits, validation).argmax(axis=1).tolist()
        == validation.targets.tolist()
    )

"""The CUDA path: on simulated GPUs everywhere, and on a real one where there is one."""

import itertools
import math
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from plantflow.balancing.gan import training as gan_training
from plantflow.balancing.gan.settings import GanConfig
from plantflow.features import pretrained
from plantflow.features.base import EXTRACTORS
from plantflow.features.networks import gpu_encoder
from plantflow.features.networks.encoder import Encoder
from plantflow.features.networks.loading import Normalize
from plantflow.images.sample import draw_leaf
from plantflow.models.data import FitData
from plantflow.models.networks import compilation, steps, training
from plantflow.runtime import cuda_graph, devices, gpu_check, gpu_slots, tensors
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.errors import UserError
from plantflow.runtime.parallel import map_folds
from plantflow.stages.runner import guard_stage
from tests.factories import (
    TINY_GAN,
    make_dataset,
    make_dataset_folds,
    make_labels,
    make_runner,
    make_tiny_network,
    run_fold,
)
from tests.simulated_cuda import simulate_cuda

M2M = {"m2m": {"beta": 0.5, "begins": 0.5, "steps": 3, "step_size": 1}}
LEAVES = [draw_leaf("rust", np.random.default_rng(seed)) for seed in range(5)]

simulated_only = pytest.mark.parametrize("cuda", ["simulated"], indirect=True)
real_only = pytest.mark.parametrize(
    "cuda", [pytest.param("real", marks=pytest.mark.gpu)], indirect=True
)


def clear_device_caches():
    compilation._is_compiled.clear()
    for function in (
        gpu_check.check_gpus,
        gpu_slots._get_stream,
        devices._log_once,
        tensors.get_half_dtype,
        pretrained._load_gpu_encoder,
    ):
        function.cache_clear()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch):
    monkeypatch.setenv("PLANTFLOW_DEVICE", "cuda")
    monkeypatch.setenv("PLANTFLOW_WORKERS", "4")
    monkeypatch.setattr(steps, "MIN_STEPS_TO_COMPILE", math.inf)
    if request.param == "real":
        if not devices.count_gpus():
            pytest.skip("needs a GPU")
        yield
        return
    clear_device_caches()
    with simulate_cuda(monkeypatch):
        yield
    clear_device_caches()


@pytest.fixture
def replays(cuda, monkeypatch):
    """A list with one entry per CUDA graph replay."""
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: [graphs.append(1), replay(g)])
    return graphs


@pytest.fixture
def dataset():
    return make_dataset(make_labels([42, 15]))


@pytest.fixture
def fold_trainer(cuda, dataset, monkeypatch):
    """A function that trains one fold with an empty memo, and returns its results."""
    memo_numbers = itertools.count()

    def train_fold(balance="none", **options):
        monkeypatch.setenv("PLANTFLOW_MEMO", f"memo-{next(memo_numbers)}")
        runner = make_runner(dataset, balance, make_tiny_network(**{"batch_size": 4, **options}))
        fold = make_dataset_folds(dataset, folds=3)[0]
        predictions = run_fold(runner, fold)
        return predictions, pd.read_parquet(runner.score_fold(fold) / "curves.parquet")

    return train_fold


def disable_graphs(monkeypatch):
    monkeypatch.setattr(cuda_graph.CudaGraph, "_capture", lambda *_: None)


def assert_results_equal(actual, expected, **tolerances):
    for actual_table, expected_table in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(
            actual_table, expected_table, check_exact=not tolerances, **tolerances
        )


def limit_batch_size(monkeypatch, module_type, max_size):
    forward = module_type.forward

    def forward_with_limit(self, batch, *args):
        if len(batch) > max_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, batch, *args)

    monkeypatch.setattr(module_type, "forward", forward_with_limit)


@pytest.mark.parametrize(
    ("run_invalid_operation", "message"),
    [
        (lambda tensor: tensor + torch.ones(3), "same device"),
        (lambda tensor: torch.ones(3)[tensor.long()], "same device|indices should be"),
        (lambda tensor: tensor.numpy(), "can't convert"),
        (lambda tensor: tensor.uniform_(generator=torch.Generator()), "device type for generator"),
    ],
)
def test_simulation_rejects_operations_that_a_gpu_rejects(cuda, run_invalid_operation, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        run_invalid_operation(torch.ones(3, device=tensors.prepare_device(1)))


@pytest.mark.parametrize(
    "synchronize", [lambda tensor: tensor.sum().item(), lambda tensor: tensor[tensor > 0].sum()]
)
def test_uncapturable_function_runs_eagerly(replays, capsys, synchronize):
    total, graph = (
        torch.zeros(3, device=tensors.prepare_device(1)),
        cuda_graph.CudaGraph(enabled=True),
    )
    for _ in range(4):
        graph.run(lambda ones: total.add_(synchronize(ones)), torch.ones_like(total))
    assert total.tolist() == [12] * 3
    assert not replays
    assert capsys.readouterr().err.count("CUDA graph capture failed") == 1


def test_graph_replay_reads_new_inputs_without_running_python(replays):
    total, graph = (
        torch.zeros(2, device=tensors.prepare_device(1)),
        cuda_graph.CudaGraph(enabled=True),
    )
    for value in (1, 10, 100, 1000):
        graph.run(lambda x, factor=value: total.add_(x * factor), torch.full_like(total, value))
    assert total.tolist() == [1 + 10 * (10 + 100 + 1000)] * 2
    assert len(replays) == 3


@pytest.mark.parametrize(
    ("balance", "options"),
    [
        ("none", {"optimizer": "adamw"}),
        ("class_weights", {"optimizer": "sgd", "blocks": 2}),
        ("smote", {"optimizer": "nadam"}),
        (M2M, {}),
        ({"dcgan": TINY_GAN | {"epochs": 4}}, {}),
        ({"dcgan": TINY_GAN | {"epochs": 4, "loss": "wgan_gp"}}, {}),
    ],
    ids=["adamw", "sgd", "nadam", "m2m", "dcgan", "wgan_gp"],
)
def test_graph_results_match_eager_results(
    fold_trainer, replays, monkeypatch, capsys, balance, options
):
    results = predictions, _ = fold_trainer(balance, **options)
    assert "failed" not in capsys.readouterr().err
    assert len(replays) >= 9
    assert (predictions.label == predictions.predicted).mean() > 0.8
    disable_graphs(monkeypatch)
    assert_results_equal(fold_trainer(balance, **options), results, atol=1e-4)


@simulated_only
def test_batch_padding_does_not_change_gradients(fold_trainer, monkeypatch):
    options = {"optimizer": "sgd", "learning_rate": 0.02, "batch_size": 16}
    padded = fold_trainer(**options)
    monkeypatch.setattr(steps, "pad_batch", lambda batch, _: batch)
    assert_results_equal(fold_trainer(**options), padded, atol=1e-4)


@real_only
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "nadam"])
def test_gpu_without_bfloat16_trains_in_float16(fold_trainer, monkeypatch, capsys, optimizer):
    monkeypatch.setattr(tensors, "get_half_dtype", lambda _: torch.float16)
    _, curve = fold_trainer(optimizer=optimizer, epochs=6)
    assert curve.train_loss.iloc[-1] < curve.train_loss.iloc[0]
    assert "failed" not in capsys.readouterr().err


@pytest.mark.usefixtures("frequent_checkpoints")
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "nadam"])
def test_resumed_training_matches_uninterrupted_training(
    fold_trainer, dataset, monkeypatch, optimizer
):
    expected = fold_trainer(epochs=3, optimizer=optimizer)
    evaluate, epochs = training.FineTuneTrainer.evaluate, []

    def evaluate_or_fail(*arguments):
        epochs.append(1)
        if len(epochs) == 2:
            raise torch.OutOfMemoryError
        return evaluate(*arguments)

    monkeypatch.setattr(training.FineTuneTrainer, "evaluate", evaluate_or_fail)
    monkeypatch.setenv("PLANTFLOW_MEMO", "interrupted")
    runner = make_runner(
        dataset, model=make_tiny_network(batch_size=4, epochs=3, optimizer=optimizer)
    )
    fold = make_dataset_folds(dataset, folds=3)[0]
    predictions = gpu_slots.run_in_slot(lambda: run_fold(runner, fold), slot_count=2)
    assert len(epochs) == 4  # only the failed epoch ran again
    assert_results_equal([predictions], expected[:1])


def test_concurrent_folds_use_all_gpus_and_match_sequential_results(cuda, dataset, monkeypatch):
    runner, folds = (
        make_runner(dataset, M2M, make_tiny_network()),
        make_dataset_folds(dataset, folds=4),
    )
    expected = [run_fold(runner, fold) for fold in folds]
    monkeypatch.setenv("PLANTFLOW_MEMO", "concurrent")
    all_started, devices = threading.Barrier(len(folds), timeout=60), set()

    def run_concurrently(fold):
        all_started.wait()
        devices.add(tensors.prepare_device(1).index)
        return run_fold(runner, fold)

    assert_results_equal(map_folds(run_concurrently, folds, "", runner.get_concurrency), expected)
    assert devices == set(range(min(torch.cuda.device_count(), len(folds))))


@simulated_only
def test_slot_count_includes_memory_reserved_by_torch(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (100, 10_000))
    assert gpu_slots.count_slots(fold_bytes=300) == 1
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 900)
    assert gpu_slots.count_slots(fold_bytes=300) == 2
    assert gpu_slots.count_slots(fold_bytes=1) == gpu_slots.MAX_SLOTS_PER_GPU


@simulated_only
def test_training_scoring_and_m2m_recover_from_out_of_memory(fold_trainer, monkeypatch, capsys):
    options = {"optimizer": "sgd", "batch_size": 16}
    expected = fold_trainer(M2M, **options)
    limit_batch_size(monkeypatch, Normalize, 5)
    assert_results_equal(fold_trainer(M2M, **options), expected, atol=1e-3)
    assert "micro-batches of 4" in capsys.readouterr().err


@real_only
def test_training_recovers_from_real_out_of_memory_error(cuda, capsys):
    dataset = make_dataset(make_labels([600, 300]))
    runner = make_runner(dataset, model=make_tiny_network(batch_size=512, epochs=3))
    model = runner.experiment.model.model_copy(update={"size": 256})
    runner = replace(runner, experiment=runner.experiment.model_copy(update={"model": model}))
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + 1.2e9
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        predictions = run_fold(runner, make_dataset_folds(dataset, folds=10)[0])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "micro-batches" in capsys.readouterr().err
    assert (predictions.label == predictions.predicted).mean() > 0.9


@simulated_only
def test_failed_compilation_falls_back_to_eager_mode_once(fold_trainer, monkeypatch, capsys):
    expected = fold_trainer()

    def compile_without_compiler(function, **_):
        def raise_error(*_):
            raise RuntimeError("Failed to find C compiler.")

        return raise_error

    monkeypatch.setattr(steps, "MIN_STEPS_TO_COMPILE", 1)
    monkeypatch.setattr(torch, "compile", compile_without_compiler)
    for _ in range(2):
        assert_results_equal(fold_trainer(), expected)
    assert capsys.readouterr().err.count("Compilation failed (Failed to find C compiler.)") == 1


@real_only
def test_concurrent_folds_compile_once(cuda, dataset, monkeypatch, capsys):
    monkeypatch.setattr(steps, "MIN_STEPS_TO_COMPILE", 1)
    runner, folds = (
        make_runner(dataset, model=make_tiny_network(batch_size=4)),
        make_dataset_folds(dataset, folds=6),
    )
    counters = torch._dynamo.utils.counters["stats"]
    graph_count = counters["unique_graphs"]
    results = map_folds(lambda fold: run_fold(runner, fold), folds, "", runner.get_concurrency)
    messages, predictions = capsys.readouterr().err, pd.concat(results)
    assert messages.count("Compiling") == 1
    assert "failed" not in messages
    assert 0 < counters["unique_graphs"] - graph_count <= 4
    assert (predictions.label == predictions.predicted).mean() > 0.9


@pytest.mark.usefixtures("frequent_checkpoints")
def test_resumed_gan_ends_with_uninterrupted_weights(cuda, dataset, monkeypatch):
    monkeypatch.setattr(gan_training, "STEPS_PER_ROUND", 4)
    settings, fit_data = GanConfig(size=32, width=4, steps=10), FitData("0", dataset, None, 0)
    expected = torch.load(gan_training.get_or_train_generator(settings, fit_data))
    monkeypatch.setenv("PLANTFLOW_MEMO", "interrupted")
    run_step, step_numbers = gan_training.GanTrainer.run_step, itertools.count()

    def run_step_or_fail(self):
        if next(step_numbers) == 6:
            raise torch.OutOfMemoryError
        run_step(self)

    monkeypatch.setattr(gan_training.GanTrainer, "run_step", run_step_or_fail)
    file = gpu_slots.run_in_slot(lambda: gan_training.get_or_train_generator(settings, fit_data), 2)
    torch.testing.assert_close(torch.load(file), expected)


def create_extractor(**options):
    weights = {key: make_tiny_network()[key] for key in ("weights", "size")}
    return EXTRACTORS.parse(
        {"timm": {"network": "test_resnet", **weights, **options}}
    ).resolve_config(32)


def test_frozen_features_match_the_exported_graph_and_load_once(cuda, monkeypatch):
    extractor = create_extractor(views=2)
    expected = np.stack(list(map(extractor.load_function(), LEAVES)))
    limit_batch_size(monkeypatch, Encoder, 3)
    pretrained._load_gpu_encoder.cache_clear()
    batch_features = np.stack(list(extractor.extract_all(LEAVES)))
    np.testing.assert_allclose(batch_features, expected, atol=5e-3, rtol=5e-3)
    np.testing.assert_array_equal(next(extractor.extract_all(LEAVES[3:])), batch_features[3])
    assert pretrained._load_gpu_encoder.cache_info().misses == 1


@pytest.mark.parametrize(("relative_error", "is_used"), [(1e-6, True), (0.1, False)])
def test_float16_is_used_only_within_error_tolerance(cuda, monkeypatch, relative_error, is_used):
    encode = gpu_encoder.GpuEncoder._encode
    monkeypatch.setattr(
        gpu_encoder.GpuEncoder,
        "_encode",
        lambda self, images, half: encode(self, images, False) * (1 + half * relative_error),
    )
    encoder = gpu_encoder.GpuEncoder(create_extractor().create_encoder(), tensors.prepare_device(1))
    assert encoder.half_precision == is_used


def test_gpu_network_supports_grad_cam_and_export(cuda, dataset):
    runner = make_runner(dataset, model=make_tiny_network(zca=0.1))
    model, image = runner.fit_final_model(last_epoch=1), dataset.images.get_image(0)
    features, heat_map = model.embed_images(dataset.images)[0], model.compute_heat_map(image, 0)
    assert heat_map.method == "Grad-CAM"
    assert np.isfinite(heat_map.values).all()
    (extractor,) = model.save(Path()).extractors
    np.testing.assert_allclose(extractor.load_function()(image), features, atol=1e-3)


@simulated_only
@pytest.mark.parametrize(
    ("function_name", "error", "message"),
    [
        ("cuda.init", AssertionError("Torch not compiled with CUDA enabled"), "a CUDA build"),
        ("cuda.init", RuntimeError("The NVIDIA driver on your system is too old"), "Update the"),
        ("conv2d", RuntimeError("CUDA error: no kernel image is available"), "architecture"),
    ],
)
def test_unusable_gpu_is_reported_with_its_cause(
    cuda, monkeypatch, capsys, function_name, error, message
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(f"torch.{function_name}", raise_error)
    with pytest.raises(UserError, match=f"{error}.*{message}"):
        get_device_type()
    monkeypatch.setenv("PLANTFLOW_DEVICE", "auto")
    assert get_device_type() == "cpu"
    assert str(error) in capsys.readouterr().err


@simulated_only
def test_unusable_gpu_is_skipped_if_another_is_usable(cuda, monkeypatch):
    conv2d = torch.conv2d

    def fail_on_first_gpu(batch, weights):
        if batch.device.index == 0:
            raise RuntimeError("CUDA error: no kernel image is available")
        return conv2d(batch, weights)

    monkeypatch.setattr(torch, "conv2d", fail_on_first_gpu)
    assert tensors.prepare_device(1) == torch.device("cuda", 1)


def test_unrecoverable_out_of_memory_raises_user_error():
    with (
        pytest.raises(UserError, match="GPU is out of memory"),
        guard_stage(ProjectContext.create("."), "train"),
    ):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

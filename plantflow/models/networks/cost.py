"""Cost estimation by timing a few training steps on this machine."""

import platform
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from plantflow.features.networks.loading import build_network
from plantflow.models.finetune_config import FineTuneConfig
from plantflow.models.networks.batches import MICRO_BATCH_SIZES, Batch
from plantflow.models.networks.classification import ClassificationNetwork
from plantflow.models.networks.steps import TrainingStep
from plantflow.runtime import memo, tensors
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.cost import Cost
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.files import read_json, write_json
from plantflow.runtime.fingerprint import compute_fingerprint
from plantflow.tasks.factory import create_task

# The parameters, their gradients, two moments, the best epoch's copy and the checkpoint's.
_PARAMETER_COPY_COUNT = 6


def estimate_fine_tuning_cost(config: FineTuneConfig, image_count: int) -> Cost:
    """Estimate the cost of fine-tuning on `image_count` images, without early stopping."""

    def measure_image_cost(device: torch.device) -> Cost:
        network = ClassificationNetwork(
            build_network(config), config.image_size, 2, config.blocks
        ).move_to_device(device)
        training_step = TrainingStep(network, config, create_task("01"), device, total_step_count=0)
        batch_size = config.batch_size if device.type == "cuda" else min(config.batch_size, 8)
        pixels = torch.rand(batch_size, 3, config.image_size, config.image_size, device=device)
        targets = torch.zeros(batch_size, dtype=torch.long, device=device)
        batch = Batch(pixels, targets, targets + 1.0, targets)
        step_cost = measure_step_cost(
            lambda: training_step.run(batch, 0), training_step.parameters, device
        )
        activation_bytes = (
            step_cost.memory * min(config.batch_size, MICRO_BATCH_SIZES["cpu"]) / batch_size
        )
        memory = activation_bytes + _PARAMETER_COPY_COUNT * step_cost.disk
        return replace(step_cost, seconds=step_cost.seconds / batch_size, memory=memory)

    image_cost = get_or_measure_cost(
        measure_image_cost, config.network, config.image_size, config.blocks, config.batch_size
    )
    # Head initialization and scoring take about one more epoch.
    return replace(image_cost, seconds=image_cost.seconds * image_count * (config.epochs + 1))


def get_or_measure_cost(measure_cost: Callable[[torch.device], Cost], *settings: object) -> Cost:
    """Return the result of `measure_cost`, memoized by `settings`, host and device type."""
    key = compute_fingerprint(
        settings, platform.node(), get_device_type(), compute_code_fingerprint(__name__)
    )

    def write_cost(directory: Path) -> None:
        write_json(directory / "cost.json", vars(measure_cost(tensors.prepare_device(1))))

    return Cost(**read_json(memo.get_or_compute("costs", key, write_cost) / "cost.json"))


def measure_step_cost(
    run_step: Callable[[], object], parameters: Iterable[Tensor], device: torch.device
) -> Cost:
    """Measure one call of `run_step`.

    `memory` is the bytes saved in RAM for the backward pass, and `disk` the bytes of `parameters`.
    """
    saved_bytes: dict[int, int] = {}

    def record_saved_tensor(tensor: Tensor) -> Tensor:
        saved_bytes[tensor.data_ptr()] = tensor.nbytes if device.type == "cpu" else 0
        return tensor.detach()

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
        run_step()
    durations = []
    for _ in range(2):
        start_time = time.perf_counter()
        run_step()
        torch.get_device_module(device).synchronize()
        durations.append(time.perf_counter() - start_time)
    parameter_bytes = sum(tensor.nbytes for tensor in parameters)
    # A CUDA graph's activations are in a memory pool separate from that of eager calls.
    gpu_bytes = 2 * torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
    return Cost(min(durations), sum(saved_bytes.values()), parameter_bytes, gpu_bytes)
